"""How kernels are compiled, cached on disk, and run on several threads."""

import hashlib
import logging
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from subprocess import Popen
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from llvmlite import binding, ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from hiernn.kernels.simd import WIDTH, Intrinsic, Values, denormals_flushed

_log = logging.getLogger(__name__)

_Arguments = ParamSpec("_Arguments")
_Result_co = TypeVar("_Result_co", covariant=True)
_Function = TypeVar("_Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = f"w{WIDTH}_{hashlib.sha256(_SOURCES).hexdigest()[:12]}"

# Fewer multiply-adds than this take less time than waking a thread.
_WORK_PER_THREAD = 200_000

# Held while the pool is in use: Numba's fallback pool aborts on concurrent calls.
_pool = threading.Lock()


class _LinkedOnly(JITCodeLibrary):
    """The code of a function that is optimised only as a part of each kernel that calls it.

    Numba would optimise and assemble it by itself too, and again within each caller on the way.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "private"),
        ):
            for function in module.functions:
                if not function.is_declaration and function.linkage != binding.Linkage.internal:
                    function.linkage = linkage
        # That leaves Numba nothing to assemble but the global variables, which it looks up.
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _Internal(Compiler):
    def define_pipelines(self) -> list[object]:
        self.state.library = _LinkedOnly(
            self.state.targetctx.codegen(), self.state.func_id.func_name
        )
        return super().define_pipelines()


_INTERNAL = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Internal,
}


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


if hasattr(os, "register_at_fork"):
    # OpenMP does not survive a fork, so a child takes the lock for good and runs serially.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))

# An entry point takes the address of a tuple of arguments, its part, and the number of parts.
_ENTRY = (types.intp,) * 3


def can_split_steps() -> bool:
    """Whether the pool's idle threads spin, and so can join in a product that lasts microseconds."""
    is_passive = os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive"
    return numba.threading_layer() == "omp" and not is_passive


def useful_threads(most: int, work: int) -> int:
    return max(1, min(most, work // _WORK_PER_THREAD, numba.config.NUMBA_NUM_THREADS))


def with_threads(run: Callable[[int], None], most: int, work: int) -> None:
    """Tell `run` how many threads its `work` multiply-adds may use. One means not to use the pool."""
    threads = useful_threads(most, work)
    if threads <= 1 or not _pool.acquire(blocking=False):
        run(1)
        return
    callers_threads = threads
    try:
        if (callers_threads := numba.get_num_threads()) != threads:
            numba.set_num_threads(threads)
        run(threads)
    finally:
        if callers_threads != threads:
            numba.set_num_threads(callers_threads)
        _pool.release()


@intrinsic
def in_parallel(
    typing: Context, function: types.Type, shared: types.Type, parts: types.Type
) -> Intrinsic:
    """`function(*shared, part, parts)` for each part, all at once. A single part needs no thread.

    The function must not raise, and so must not allocate. Numba optimises all that a `prange` loop
    calls three more times, so there is only one such loop, and it calls through a pointer.
    """
    called = function.get_call_type(typing, (*shared, types.intp, types.intp), {})

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        packed = cgutils.alloca_once_value(builder, arguments[1])
        entry = ir.Function(
            builder.module,
            context.call_conv.get_function_type(types.none, _ENTRY),
            builder.module.get_unique_name("entry"),
        )
        entry.linkage = "internal"
        inside = IRBuilder(entry.append_basic_block())
        location, *counts = context.call_conv.get_arguments(entry)
        unpacked = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(location, packed.type)))
        context.get_function(function, called)(inside, [*unpacked, *counts])
        context.call_conv.return_native_none(inside)

        addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in (entry, packed)]
        context.get_function(numba.typeof(_launch), launching)(builder, [*addresses, arguments[2]])

    launching = numba.typeof(_launch).get_call_type(typing, _ENTRY, {})
    return types.void(function, shared, types.intp), emit


@intrinsic
def _enter(
    _: Context, entry: types.Type, shared: types.Type, part: types.Type, parts: types.Type
) -> Intrinsic:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, arguments: Values) -> None:
        convention = context.call_conv
        pointer = convention.get_function_type(types.none, _ENTRY).as_pointer()
        target = builder.inttoptr(arguments[0], pointer)
        # Gradients decay into denormals, which are many times slower.
        with denormals_flushed(builder):
            convention.call_function(builder, target, types.none, _ENTRY, arguments[1:])

    return types.void(types.intp, *_ENTRY), emit


@numba.njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _launch(entry: int, shared: int, parts: int) -> None:
    if parts == 1:
        _enter(entry, shared, 0, 1)
        return
    for part in numba.prange(parts):
        _enter(entry, shared, part, parts)
