"""The files that a path, a glob or a URL names, and what their paths say about them."""

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hiernn._files import as_path, is_on_server, is_url
from hiernn.data._read.files import uncompressed_name
from hiernn.errors import HiernnError, abridge, suggest

FILE_FIELDS = ("file", "folder")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DUCKDB_SUFFIXES = (".duckdb", ".ddb")
DATABASE_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".db3", *DUCKDB_SUFFIXES)
DATASET_INFO = "dataset_info.json"  # Hugging Face's description of the fields
JSON_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# Spark and Hadoop write one table as many files with names like this.
PART = re.compile(r"part-(\w-)?\d{5}\b.*")

_CLUTTER = re.compile(
    r"""\..* | ~\$.* | __MACOSX | Thumbs\.db | desktop\.ini  # from operating systems and Office
    | _SUCCESS | _(common_)?metadata | _temporary | _logs | _tmp\..*  # from Spark, Hadoop and Hive
    | _(started|committed)_\w+ | .*_\$folder\$ | .*\._COPYING_
    | .*\.(db|sqlite)3?-(wal|shm|journal) | .*\.(duck|d)?db\.wal  # from SQLite and DuckDB""",
    re.VERBOSE,
)
# In these kinds of table, only the log that a folder holds says which of its files are current.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}
_ICEBERG_VERSION = re.compile(r"v?\d+(-.*)?\.metadata\.json")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def locate(pattern: str) -> list[Path]:
    """The files or folders that a path, a glob or a URL names. A server's table has none."""
    return [] if is_on_server(pattern) else [split_table(path)[0] for path in _matches(pattern)]


def list_files(patterns: Sequence[str]) -> list[Path]:
    """Every file under `patterns`, once, with numbered files in numeric order."""
    return list(dict.fromkeys(split_table(path)[0] for path in _list(patterns, _children)))


def list_tables(patterns: Sequence[str]) -> list[Path]:
    """The files under `patterns` that hold their rows, in the order in which they are read.

    A sheet or a database's table that a pattern names is given as in `shop.xlsx/orders`.
    """
    return _list(patterns, _children_with_rows)


def _list(patterns: Sequence[str], children: Callable[[Path], list[Path]]) -> list[Path]:
    def walk(path: Path) -> Iterator[Path]:
        if path.is_dir():
            for child in children(path):
                yield from walk(child)
        elif not _is_empty_part(path):
            yield path

    try:
        found = [file for pattern in patterns for path in _matches(pattern) for file in walk(path)]
    except OSError as error:
        raise HiernnError(f"Cannot list the files in {abridge(patterns)}: {error}.") from None
    if not found:
        raise HiernnError(f"There are no files in {abridge(patterns)}.")
    return list(dict.fromkeys(found))


def split_table(path: Path) -> tuple[Path, str | None]:
    """The file that holds a table, and the table's name if the path gives one."""
    parent = path.parent
    return (parent, path.name) if _may_hold_tables(parent) and parent.is_file() else (path, None)


def _may_hold_tables(path: Path) -> bool:
    suffixes = (*WORKBOOK_SUFFIXES, *DATABASE_SUFFIXES)
    return "." in path.name and uncompressed_name(path).suffix.lower() in suffixes


def _matches(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if matches := _glob(path):
        return matches
    holders = _glob(path.parent) if _may_hold_tables(path.parent) else []
    if tables := [holder / path.name for holder in holders if holder.is_file()]:
        return tables
    siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = f" {suggest(path.name, siblings)}" if siblings else ""
    raise HiernnError(f"There is no file or folder '{pattern}'.{hint}")


def _glob(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    if is_url(pattern):
        matches = list(map(pattern.with_segments, pattern.fs.glob(pattern.path)))  # type: ignore[attr-defined]
    else:
        # Path.glob refuses absolute patterns.
        matches = list(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207

    # Clutter is read only if the pattern spells out its first character, as in `_temp*`.
    spelled_out = [part for part in pattern.parts if part[0] != "*"]

    def is_clutter(name: str) -> bool:
        return bool(_CLUTTER.fullmatch(name)) and not any(fnmatch(name, s) for s in spelled_out)

    wanted = [match for match in matches if not any(map(is_clutter, match.parts))]
    return sorted(wanted, key=_natural_order)


def _children(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if not _CLUTTER.fullmatch(child.name))
    return sorted(children, key=_natural_order)


def _children_with_rows(folder: Path) -> list[Path]:
    refuse_logged_table(folder)
    return _shards(folder) or _children(folder)


def _is_empty_part(path: Path) -> bool:
    """Spark writes an empty file, without even a header, for a part that has no rows."""
    return bool(PART.fullmatch(path.name)) and path.is_file() and not path.stat().st_size


def refuse_logged_table(folder: Path) -> None:
    """Refuse a folder that is a table which keeps old versions of its files."""
    kinds = [kind for log, kind in _LOGS.items() if (folder / log).is_dir()]
    versions = (folder / "metadata").iterdir() if (folder / "metadata").is_dir() else ()
    kinds += ["Iceberg" for version in versions if _ICEBERG_VERSION.fullmatch(version.name)]
    if kinds:
        raise HiernnError(
            f"{folder} is a table in the {kinds[0]} format, whose files can hold rows that were "
            "deleted or replaced. Export it as plain Parquet, or load it in Python and pass the table."
        )


def _natural_order(path: Path) -> list[int | str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def file_fields(path: Path) -> dict[str, str]:
    file = split_table(path)[0]
    if is_url(file) and "?" in str(file):  # A query is no part of a name, and may hold a token.
        file = Path(urlsplit(str(file)).path)
    return {"file": uncompressed_name(file).stem, "folder": file.absolute().parent.name}


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that the folders above a file give it, with names like `day=2024-03-01`."""
    pairs = (part.split("=", 1) for part in path.absolute().parts[:-1] if "=" in part[1:])
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def _shards(folder: Path) -> list[Path]:
    """The data of a folder that Hugging Face's `save_to_disk` wrote. Other folders have none."""
    splits_file, state_file = folder / "dataset_dict.json", folder / "state.json"
    try:
        if splits_file.is_file():
            names = json.loads(splits_file.read_bytes())["splits"]
            if len(names) > 1:
                raise HiernnError(
                    f"{folder} holds the splits {abridge(names)}. Name one, as in {folder / names[0]}."
                )
        elif state_file.is_file() and (folder / DATASET_INFO).is_file():
            state = json.loads(state_file.read_bytes())
            if state.get("_indices_data_files"):
                raise HiernnError(f"{folder} is in an old format. Load it and save it again.")
            names = [entry["filename"] for entry in state["_data_files"]]
        else:
            return []
        children = {child.name: child for child in folder.iterdir()}
        if missing := [name for name in names if name not in children]:
            raise HiernnError(f"{folder} lacks {missing[0]!r}, which is part of its data set.")
        return [children[name] for name in names]
    except HiernnError:
        raise
    except JSON_DAMAGE as error:
        raise HiernnError(f"The list of the shards in {folder} is damaged: {error!r}.") from None
