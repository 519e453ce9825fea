"""Names that a package imports on first use, so that nobody waits for a library they do not need."""

import ast
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Imports make a million objects that stay, so the garbage collector would search in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def deferring(name: str, **given: object) -> Iterator[None]:
    """Meanwhile a stand-in takes a module's place. Asking for any name but those `given` imports it."""

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def find(wanted: str) -> object:
        withdraw()
        return getattr(import_module(name), wanted)

    stand_in = ModuleType(name)
    vars(stand_in).update(given, __getattr__=find, __file__=None)  # `inspect` asks for every file.
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        withdraw()


def lazy_exports(package: str) -> Callable[[str], object]:
    """The package's `__getattr__`, which provides what it imports under `if TYPE_CHECKING`.

    So the names are listed once, where editors and type checkers see them too.
    """
    source = ast.parse(Path(str(sys.modules[package].__file__)).read_bytes())
    homes = {
        alias.name: str(line.module)
        for block in source.body
        if isinstance(block, ast.If)
        for line in block.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        if homes[name] == package:
            return import_quickly(f"{package}.{name}")
        return getattr(import_quickly(homes[name]), name)

    return find
