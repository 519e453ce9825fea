"""Files, local or behind a URL, that are written whole or not at all and keep text as text."""

import csv
import io
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hiernn.errors import HiernnError

# fsspec chains file systems with "::", as in simplecache::s3://bucket/key.
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")


def is_url(name: str | os.PathLike[str]) -> bool:
    return _URL.match(_as_text(name)) is not None


def is_on_server(name: str) -> bool:
    """Whether it is a table of a database's server, and so no file."""
    return name.startswith(("postgresql://", "postgres://"))


def as_path(name: str | os.PathLike[str]) -> Path:
    """The file or folder that a user named by a path or an fsspec URL.

    For a remote file this is a `UPath`, which has the methods of `Path` but no `__fspath__`.
    """
    text = _as_text(name)
    if not is_url(text):
        return Path(text).expanduser()
    if is_on_server(text):
        raise HiernnError(f"{text} is a database's table, and a file or a folder is needed here.")
    from upath import UPath  # noqa: PLC0415

    from hiernn._urls import WholeUrl  # noqa: PLC0415

    try:
        path = UPath(text)
        path.fs.invalidate_cache()  # fsspec's listings never expire, and would miss new files.
        path.exists()  # This finds a missing package or missing credentials before any work.
    except Exception as error:  # Each of fsspec's file systems has its own kinds of error.
        raise HiernnError(f"Cannot use {text}: {str(error).rstrip('.')}.") from None
    if path.protocol in ("file", "local"):
        return Path(path.path)
    has_host = path.storage_options.keys() & {"host", "account_name"}
    return cast("Path", WholeUrl(path) if has_host else path)


def _as_text(name: str | os.PathLike[str]) -> str:
    return os.fspath(name) if isinstance(name, os.PathLike) else str(name)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is written. Until then any old one stands."""
    # It is written beside its target, because a rename is atomic only within one file system.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                if not is_url(path):
                    file.flush()
                    os.fsync(file.fileno())
            if is_url(path):
                partial.rename(path)  # fsspec's rename overwrites, and UPath has no `replace`.
            else:
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, NotImplementedError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "its file system is read-only"
        raise HiernnError(f"Cannot write {path}: {reason}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """It has a column for each key that any row has."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)
    write_text(path, text.getvalue())


def inert(cell: object) -> object:
    """A CSV cell that a spreadsheet will not run as a formula. Numbers stay as they are."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
