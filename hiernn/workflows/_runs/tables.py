"""DataFrames that a job was given, kept in its folder so that later commands can read them again."""

import logging
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hiernn._files import is_url
from hiernn._validation import as_list, flattened
from hiernn.data import (
    ReadingSettings,
    ReadLog,
    Records,
    Request,
    as_table,
    event_sources,
    is_saved_as,
    is_table,
    loosely,
    save_table,
)
from hiernn.errors import HiernnError
from hiernn.workflows._config.compose import Command
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.cluster import global_rank
from hiernn.workflows._runs.folder import CONFIG, TABLES

_log = logging.getLogger(__name__)

# An event table is named after its file, so its name has to make a plain file name.
_FILE_NAME = re.compile(r"[^\W_]([\w .-]*[^\W_])?")
_LOOKUPS = "data.join"


def without_lookups(sources: Mapping[str, object]) -> dict[str, object]:
    """The sources that a config can hold. A lookup table has to become a file first."""
    return {key: source for key, source in sources.items() if key != _LOOKUPS}


@contextmanager
def as_files(
    sources: Mapping[str, object],
    folder: Path | None = None,
    configs: Sequence[Mapping[str, object]] = (),
    *,
    may_write: bool = True,
) -> Iterator[dict[str, object]]:
    """The same sources, with each table that is kept in `folder` named by its path.

    Any other stays in memory, but for a lookup table, which gets a temporary file.

    Args:
        configs: those of the jobs, as they are stored. Only the columns that they read are kept.
        may_write: if false, only the tables that the folder has already count as kept.
    """
    with ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        keys = _join_keys(sources, configs)
        keys |= {loosely(table.time) for table in event_sources(sources.get("data.events"))}
        kept = _TableFolder(folder, may_write, partial(_is_read, configs, keys))
        undo.callback(kept.clear_if_unused)
        files: dict[str, object] = {}
        for key, source in sources.items():
            if key == _LOOKUPS:
                files[key] = list(_lookup_files(source, kept, scratch))
            elif key == "data.events":
                files[key] = _event_files(source, kept) or source
            else:
                # In the field `table`, the name of a main table in memory is "data".
                name = "data" if key == "data.train" else key.removeprefix("data.")
                path = kept.path_of(source, name)
                files[key] = [path] if path else source
        yield files


def kept_tables(
    command: Command, folder: Path, configs: Sequence[TrainConfig]
) -> AbstractContextManager[dict[str, object]]:
    """Only the first rank writes. `data.reader` passes over a table, but would be given its file."""
    keeps = command.keeps_tables and not configs[0].data.reader and global_rank() == 0
    return as_files(command.sources, folder if keeps else None, [one.stored() for one in configs])


def _is_read(configs: Sequence[Mapping[str, object]], keys: set[str], column: str) -> bool:
    """Whether it is one of `keys`, or a word of a setting, as `amount` is of `sum:amount`."""
    word = re.compile(rf"(^|[:|,\[]){re.escape(loosely(column))}($|[:|,\].])")
    settings = (value for config in configs for _, value in flattened(config))
    texts = (str(entry) for value in settings for entry in as_list(value))
    return loosely(column) in keys or any(word.search(loosely(text)) for text in texts)


def _join_keys(sources: Mapping[str, object], configs: Sequence[Mapping[str, Any]]) -> set[str]:
    """No setting needs to name a lookup's key: it is a column that another table has too."""
    given = [(key, source) for config in configs for key, source in flattened(config)]
    given = [(key, one) for key, many in (*given, *sources.items()) for one in as_list(many)]
    if not any(key == _LOOKUPS for key, _ in given) or not any(is_table(one) for _, one in given):
        return set()
    tables = {
        one if isinstance(one, str) else id(one): one
        for key, one in given
        if key in ("data.train", _LOOKUPS)
    }
    seen: Counter[str] = Counter()
    for table in tables.values():
        with suppress(HiernnError):  # The job will say what is wrong with the table.
            source = [table] if isinstance(table, str) else table
            fields = Records(source, Request(ReadingSettings(), ReadLog(), [])).fields
            seen.update(map(loosely, fields))
    return {name for name, count in seen.items() if count > 1}


class _TableFolder:
    """A folder's tables. No file in it is ever replaced."""

    def __init__(
        self, folder: Path | None, may_write: bool, is_read: Callable[[str], bool]
    ) -> None:
        self._folder = folder if folder is None or is_url(folder) else folder.absolute()
        self._may_write, self._is_read = may_write, is_read
        self._made: list[Path] = []

    def path_of(self, source: object, name: str) -> str | None:
        if self._folder is None or not is_table(source):
            return None
        path = self._folder / TABLES / f"{name}.arrow"
        try:
            table = as_table(source, self._is_read)
        except ValueError as error:
            self.pass_over(name, str(error))
            return None
        if is_saved_as(table, path):
            return str(path)
        if path.exists() or not self._may_write:
            self.pass_over(name, f"{path} holds something else.")
            return None
        self._made += [new for new in (*reversed(path.parents), path) if not new.exists()]
        save_table(table, path)
        return str(path)

    def pass_over(self, name: str, reason: str) -> None:
        if self._folder and self._may_write:
            _log.warning("The table '%s' is not kept for later commands: %s", name, reason)

    def clear_if_unused(self) -> None:
        """A job that was refused before it began leaves nothing behind."""
        if self._folder and not any(self._folder.glob(f"**/{CONFIG}")):
            for path in reversed(self._made):
                with suppress(OSError):  # A folder may hold other files by now.
                    path.unlink() if path.is_file() else path.rmdir()


def _event_files(events: object, kept: _TableFolder) -> list[str] | None:
    """None unless all are kept, because `data.events` cannot mix files with tables in memory."""
    entries = []
    for table, name, time in event_sources(events):
        if not _FILE_NAME.fullmatch(name):
            kept.pass_over(name, "its name cannot be that of a file.")
            return None
        if not (path := kept.path_of(table, f"events/{name}")):
            return None
        entries.append(f"{path}:{time}")
    return entries


def _lookup_files(lookups: object, kept: _TableFolder, scratch: Path) -> Iterator[str]:
    for number, lookup in enumerate(as_list(lookups), 1):
        name = f"lookup-{number}"
        if isinstance(lookup, str):
            yield lookup
        elif not is_table(lookup):
            raise HiernnError(
                f"data.join takes paths, DataFrames and Arrow tables, not a {type(lookup).__name__}."
            )
        elif path := kept.path_of(lookup, name):
            yield path
        else:
            save_table(as_table(lookup), scratch / f"{name}.arrow")
            yield str(scratch / f"{name}.arrow")
