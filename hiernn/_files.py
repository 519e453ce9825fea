"""Writing files that are safe to open: whole or not at all, and with text that stays text."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hiernn.errors import HiernnError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is written. Until then any old one stands."""
    # Beside its target, since a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise HiernnError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def inert(cell: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula. Numbers stay as they are."""
    if (
        isinstance(cell, str)
        and re.match(r"\s*[=+@-]", cell)
        and not re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", cell)
    ):
        return f"'{cell}"
    return cell
