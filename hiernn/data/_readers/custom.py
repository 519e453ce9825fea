"""Any other format, through the user's own `module:function`."""

import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from hiernn.data._readers.records import RecordReader
from hiernn.data._readers.request import Reader, Request
from hiernn.errors import HiernnError, suggest


def load_function(reference: str) -> Callable[[Path], Iterable[Any]]:
    module_name, _, function_name = reference.partition(":")
    if not module_name or not function_name:
        raise HiernnError(f"data.reader is written module:function, not '{reference}'.")
    if str(Path.cwd()) not in sys.path:  # an installed command does not look there by itself
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name.removesuffix(".py").replace("/", "."))
    except ModuleNotFoundError as error:
        raise HiernnError(f"data.reader={reference} cannot be imported: {error}.") from None
    if not callable(function := getattr(module, function_name, None)):
        names = [name for name in dir(module) if not name.startswith("_")]
        raise HiernnError(
            f"{module_name} has no function '{function_name}'. {suggest(function_name, names)}"
        )
    return function


def open_custom(path: Path, request: Request) -> Reader:
    read = load_function(request.settings.reader or "")
    return RecordReader(path, "record", lambda: enumerate(read(path), 1), request.journal)
