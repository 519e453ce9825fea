"""Names that a package imports on first use, so that nobody waits for a library they do not need."""

import ast
import gc
import sys
from collections.abc import Callable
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
