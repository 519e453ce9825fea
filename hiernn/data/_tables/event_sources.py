"""The entries of `data.events`, the names of their tables, and what a schema keeps about each."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hiernn.data._data_settings import Source, is_paths
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._plain import Plain
from hiernn.data._read.files import uncompressed_name
from hiernn.errors import HiernnError, abridge

TABLE = "table"  # This field names the table that a row came from.

_ENTRY = re.compile(r"(.+):([^:/\\]+)")
_WILDCARD = re.compile(r"[*?\[].*")


class EventTable(Plain):
    """One table of a model's training data.

    Attributes:
        name: its value in the field `table`.
        time: the column of its times.
        fields: the other columns that were read from it.
        numbers: the formats of those that are parsed before the tables are merged.
    """

    name: str
    time: str
    fields: tuple[str, ...] = ()
    numbers: dict[str, NumberFormat] = {}

    @property
    def time_key(self) -> str:
        """The name under which the format of its times is kept."""
        return f"{self.name}:{self.time}"


class EventSource(NamedTuple):
    source: Source  # one path in a list, or a table in memory
    name: str
    time: str


def event_sources(events: Source) -> list[EventSource]:
    """`events` lists `PATH:TIME_COLUMN`, or maps `NAME:TIME_COLUMN` to a table in memory."""
    if isinstance(events, Mapping) and not any(isinstance(t, str | Path) for t in events.values()):
        return [EventSource(table, *_split(entry, "NAME")) for entry, table in events.items()]
    if events is not None and not is_paths(events):
        raise HiernnError(
            "data.events is a list of PATH:TIME_COLUMN or, for tables in memory, a dict such as "
            '{"visits:time": frame}.'
        )
    entries = (_split(entry, "PATH") for entry in events or ())
    return [EventSource([path], _name(path), time) for path, time in entries]


def _split(entry: str, first: str) -> tuple[str, str]:
    if parts := _ENTRY.fullmatch(str(entry)):
        return parts[1], parts[2]
    raise HiernnError(
        f"data.events has '{entry}', but each entry is {first}:TIME_COLUMN, as in {entry}:time."
    )


def _name(pattern: str) -> str:
    """A file's stem or a folder's name. For a glob, it is what comes before the first wildcard."""
    path = Path(_WILDCARD.sub("", pattern)).absolute()
    return uncompressed_name(path).stem.rstrip("-_ ")


def table_names(source: Source, others: Sequence[EventSource]) -> list[str]:
    """The source's name, and then those of the others."""
    names = [_name(source[0]) if is_paths(source) else "data", *(other.name for other in others)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise HiernnError(
            f"Two event tables are named '{twice[0]}'. A table is named after its file or folder, "
            "so rename one; or, if they are parts of one table, give them as one folder or glob."
        )
    return names


def paired(given: Sequence[EventSource], trained: Sequence[EventTable]) -> list[EventSource]:
    """The source for each of a model's tables: the one with its name, or else the next in order."""
    if not trained:
        raise HiernnError("This model was trained on one table, so leave out data.events.")
    if len(given) != len(trained):
        example = ",".join(f"{table.name}.csv:{table.time}" for table in trained)
        raise HiernnError(
            f"This model also reads the event tables {abridge(table.name for table in trained)}. "
            f"Give each of them, as in data.events={example}"
        )
    others = list(given)
    named = [_take(others, table.name) for table in trained]
    return [source or others.pop(0) for source in named]


def _take(sources: list[EventSource], name: str) -> EventSource | None:
    places = [place for place, source in enumerate(sources) if source.name == name]
    return sources.pop(places[0]) if places else None
