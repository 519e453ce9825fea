"""How kernels are compiled, and cached on disk."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from subprocess import Popen
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba

from hiernn.kernels.simd import WIDTH

_log = logging.getLogger(__name__)

_Arguments = ParamSpec("_Arguments")
_Result_co = TypeVar("_Result_co", covariant=True)
_Function = TypeVar("_Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = f"w{WIDTH}_{hashlib.sha256(_SOURCES).hexdigest()[:12]}"
_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def subroutine(function: _Function) -> _Function:
    """Compile a function that only compiled code calls. It borrows its arrays, and can make none.

    Counting references to them would make every thread write to the same cache lines.
    """
    return cast(_Function, numba.njit(_nrt=False, **_INTERNAL)(function))


def inlined(function: _Function) -> _Function:
    """A small subroutine that always merges into its caller, so vectors stay in registers."""
    return cast(_Function, numba.njit(forceinline=True, **_INTERNAL)(function))


class Kernel(Generic[_Arguments, _Result_co]):
    """A function that Python calls. It is compiled on first use, and once per machine.

    Numba keeps it beside the source, or in the user's cache if that folder is read-only.

    Attributes:
        compiler: a process that is compiling it, which its first use waits for.
    """

    def __init__(self, function: Callable[_Arguments, _Result_co]) -> None:
        # Numba names cache files after the function, and would miss an edit to a callee.
        function.__qualname__ += f"_{_VERSION}"
        self._name = function.__qualname__
        self.compiler: Popen[bytes] | None = None
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        try:
            self._compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder is writable
            self._compiled = numba.njit(**options)(function)
        self._folder: str | None = self._compiled.stats.cache_path

    def __call__(self, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result_co:
        if not self._compiled.overloads:
            self.load(arguments)
        return self._compiled(*arguments, **keywords)

    def can_be_compiled_ahead(self) -> bool:
        return self._folder is not None and not (self.compiler or self._is_cached())

    def load(self, arguments: tuple[object, ...]) -> None:
        if self.compiler:
            self.compiler.wait()
        if not self._is_cached():
            announce(has_cache=self._folder is not None)
        signature = tuple(map(numba.typeof, arguments))
        try:
            self._compiled.compile(signature)
        except Exception:
            # A damaged cache file can raise anything. This empties the cache; a true fault raises again.
            self._compiled.recompile()
            self._compiled.compile(signature)

    def _is_cached(self) -> bool:
        return self._folder is not None and any(Path(self._folder).glob(f"*.{self._name}-*.nbc"))


@cache
def announce(*, has_cache: bool) -> None:
    if has_cache:
        _log.info("Compiling the CPU kernels for this machine. Later runs will not wait for this.")
    else:
        _log.warning(
            "The CPU kernels are compiled on every run, since neither hiernn's folder nor your "
            "cache folder can be written to. Set NUMBA_CACHE_DIR to a folder that can."
        )
