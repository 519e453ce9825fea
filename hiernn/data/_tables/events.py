"""`data.events`: several tables of events, each parsed in its own way and merged into one long table."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn._files import is_on_server
from hiernn.data._blocks import ORIGIN, Block, Column, file_numbers, nest, to_numpy, trimmed
from hiernn.data._data_settings import Source, is_paths, loosely
from hiernn.data._parse.names import as_keys
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._read import Records, Request, find, require
from hiernn.data._read.files import uncompressed_name
from hiernn.data._read.finding import DUCKDB_SUFFIXES
from hiernn.data._read.request import without_empty_keys
from hiernn.data._tables.joins import open_side_table
from hiernn.data._tables.layout import (
    TABLE_GROUP,
    EventTable,
    LevelKey,
    TableLayout,
    inner_keys,
    ordering_columns,
    single_column,
)
from hiernn.data._tables.sorting import Spool
from hiernn.data._tables.times import TimeColumns
from hiernn.errors import HiernnError, abridge, suggest

TABLE = "table"  # This field names the table that a row came from.

_Row = dict[str, object]

# A column's name may have colons too. The path ends at its last part's suffix, or else at a colon.
_ENTRY = re.compile(r"((?:.*[/\\])?(?:[^/\\]*?\.\w+|[^:/\\]*)):([^/\\]+)")
_WILDCARD = re.compile(r"[*?\[].*")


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
    path, _, time = str(entry).rpartition(":")
    if ":" in path and time and os.path.exists(path):  # noqa: PTH110  (It takes any text.)
        return path, time
    if (parts := _ENTRY.fullmatch(str(entry))) and parts[1]:
        return parts[1], parts[2]
    raise HiernnError(
        f"data.events has '{entry}', but each entry is {first}:TIME_COLUMN, as in {entry}:time."
    )


def _name(pattern: str) -> str:
    """A file's stem or a folder's name. For a glob, it is what comes before the first wildcard."""
    path = Path(_WILDCARD.sub("", pattern)).absolute()
    if is_on_server(pattern) or path.parent.suffix in DUCKDB_SUFFIXES:
        return path.name.rpartition(".")[2]  # What is before a dot is the table's schema.
    return uncompressed_name(path).stem.rstrip("-_ ")


def table_of(row: Mapping[str, object], layout: TableLayout) -> EventTable:
    """The table that a row names; or else the only one whose time column it has."""
    tables = {table.name: table for table in layout.events}
    if (named := row.get(TABLE)) is not None:
        if named not in list(tables):
            raise HiernnError(f"There is no event table '{named}'. {suggest(str(named), tables)}")
        return tables[str(named)]
    timed = [table for table in layout.events if row.get(table.time) is not None]
    if len(timed) != 1:
        raise HiernnError(f"Give each row the field '{TABLE}', which is one of {abridge(tables)}.")
    return timed[0]


def by_table(rows: Sequence[_Row], layout: TableLayout) -> dict[str, list[_Row]]:
    """Rows that all have the same fields, under the `NAME:TIME_COLUMN` of each of a model's tables."""
    found: dict[str, list[_Row]] = {table.name: [] for table in layout.events}
    for row in rows:
        found[table_of(row, layout).name].append({it: row[it] for it in row if it != TABLE})
    # Rows that are merged already have every time in the first table's column.
    first = layout.events[0].time
    times = (
        it.time if it.time in rows[0] or first not in rows[0] else first for it in layout.events
    )
    return {f"{name}:{time}": found[name] for name, time in zip(found, times, strict=True)}


class EventTables:
    """The source, and then the tables of `data.events`. `layout` is a model's, or empty in training."""

    def __init__(
        self, source: Source, records: Records, layout: TableLayout, request: Request
    ) -> None:
        self._request, self._settings, self._log = request, request.settings, request.log
        self._is_training = not layout.events
        others = event_sources(self._settings.events)
        if layout.events:
            others = _paired(others, layout.events[1:])
        levels = list(map(LevelKey.parse, self._settings.levels))
        order = ordering_columns(self._settings)
        _check(levels, order, records)
        self._key, self._time = levels[0].column, order[0]
        self._inner_keys = inner_keys(levels)
        first = EventSource(source, _name(source[0]) if is_paths(source) else "data", self._time)
        self._sources, self._records = [first, *others], [records]
        for other in others:
            mentioned = replace(request, mentioned=[*request.mentioned, other.time])
            self._records.append(open_side_table(other.source, mentioned))
        self.name = ", ".join(records.name for records in self._records)
        # A table with no rows shows no fields, but a model knows them.
        trained = [(self._key, self._time, *table.fields) for table in layout.events]
        self.fields = _distinct([*(records.fields for records in self._records), *trained])
        self.own_fields = _distinct(records.own_fields for records in self._records)

    def read(self, names: Sequence[str], layout: TableLayout) -> Iterator[Block]:
        """The merged rows, by the formats that training chose."""
        return self._merged(self._tables(names, layout)[1], names, layout)

    def survey(
        self, names: Sequence[str], layout: TableLayout, times: TimeColumns, scratch: Path | None
    ) -> tuple[Iterator[Block], TableLayout]:
        """For training: the merged rows, and the layout with the formats that they show."""
        tables = [EventTable(name=source.name, time=source.time) for source in self._sources]
        if twice := [one.name for one in tables if sum(one.name == it.name for it in tables) > 1]:
            raise HiernnError(
                f"Two event tables are named '{twice[0]}'. A table is named after its file or folder, "
                "so rename one; or, if they are parts of one table, give them as one folder or glob."
            )
        layout = layout.updated(events=tables, takes_own_keys=self._settings.has_several_sources)
        tables, blocks = self._tables(names, layout)
        spools = [Spool(scratch) for _ in tables]
        for table, own, spool in zip(tables, blocks, spools, strict=True):
            for rows in map(spool.append, own):
                times.survey(single_column(rows, table.time, self._log), table.time_key)
        filled = [table.time_key for table, spool in zip(tables, spools, strict=True) if spool]
        times.align(filled)
        if filled:
            times.formats[self._time] = times.format(filled[0])
        if self._settings.cutoff and filled and times.format(filled[0]).nature == "dates":
            each = zip(tables, spools, strict=True)
            has_days = any(own and times.are_days(it.time, own, it.time_key) for it, own in each)
            layout = layout.updated(has_whole_days=has_days)
        tables = self._with_numbers(tables, spools)
        layout = layout.updated(events=tuple(tables), times=dict(times.formats))
        return self._merged(spools, names, layout), layout

    def _tables(
        self, names: Sequence[str], layout: TableLayout
    ) -> tuple[list[EventTable], list[Iterator[Block]]]:
        """Each table with those of `names` that it has, and its rows, which are to be read in turn."""
        # A field that a model was trained on comes from the same tables as it did then.
        settled = {self._key, self._time, TABLE}.union(*(table.fields for table in layout.events))
        for name in (name for name in names if name not in settled):
            require(name, self.fields, self.name)
        tables, blocks, own_keys = [], [], set[str]()
        for table, source, records in zip(layout.events, self._sources, self._records, strict=True):
            if TABLE in names and find(TABLE, records.own_fields):
                raise HiernnError(
                    f"{records.name} has a column '{TABLE}', but with data.events that field names "
                    "each row's table. Rename the column."
                )
            new = {name for name in names if name not in settled and find(name, records.fields)}
            fields = tuple(name for name in names if name in new or name in table.fields)
            tables.append(table.updated(fields=fields))
            blocks.append(self._rows(records, source.time, fields, own_keys, layout))
        return tables, blocks

    def _rows(
        self,
        records: Records,
        time: str,
        fields: Sequence[str],
        own_keys: set[str],
        layout: TableLayout,
    ) -> Iterator[Block]:
        """The source's rows fill `own_keys`. Other rows, if their key is not one, are counted."""
        first, keys = self._records[0], [self._key, *(k for k in self._inner_keys if k in fields)]
        known, rows, strangers = pa.array(own_keys, pa.string()), 0, 0
        # An empty list of dicts has no columns either.
        for given in records.read([self._key, time, *fields]) if records.own_fields else ():
            block = without_empty_keys(given, keys, self._request, layout.refused_keys)
            ids = trimmed(as_keys(single_column(block, self._key, self._log)))
            if records is first:
                own_keys.update(ids.unique().to_pylist())
            elif own_keys or layout.takes_own_keys:
                is_known = pc.is_in(ids, known)
                rows, strangers = rows + len(block), strangers + is_known.false_count
                block = block.filter(is_known) if layout.takes_own_keys else block
            if len(block):
                yield block
        outcome = "left out" if layout.takes_own_keys else "in samples of their own"
        self._log.note(
            f"rows of {records.name} whose '{self._key}' is not in {first.name}, {outcome}",
            strangers,
        )
        if self._is_training and own_keys and strangers == rows > 0:
            raise HiernnError(
                f"No '{self._key}' of {records.name} is in {first.name}. "
                "Check that both write it the same way."
            )

    def _merged(
        self, blocks: Sequence[Iterable[Block]], names: Sequence[str], layout: TableLayout
    ) -> Iterator[Block]:
        for index, (table, source) in enumerate(zip(layout.events, self._sources, strict=True)):
            for rows in blocks[index]:
                files = np.unique(file_numbers(to_numpy(rows[ORIGIN])))
                self._log.tables |= dict.fromkeys(files.tolist(), index)
                time, present = single_column(rows, source.time, self._log), rows.schema.names
                seconds = layout.time_format(table.time_key).parse(time)
                if index:  # Only the first table may have rows with no time, as MEDS does.
                    time.refuse(
                        np.isnan(seconds), "is missing, so its row has no place in the order"
                    )
                columns = {it: rows[it] if it in present else pa.nulls(len(rows)) for it in names}
                for name in table.numbers.keys() & present:
                    cells = Column.of(rows, name, self._log).leaves()
                    numbers = pa.array(table.numbers[name].parse(cells), from_pandas=True)
                    columns[name] = nest(numbers, cells.lengths)
                if TABLE in names:
                    columns[TABLE] = pa.repeat(table.name, len(rows))
                columns[self._time] = layout.time_format(self._time).typed(seconds)
                columns[ORIGIN] = rows[ORIGIN]
                columns[self._key] = as_keys(Column.of(rows, self._key, self._log))
                for key in self._inner_keys:
                    if key in present and key != self._time:
                        groups = trimmed(as_keys(single_column(rows, key, self._log)))
                    else:  # The table's rows at one time then form a group.
                        groups = pa.array(seconds).cast(pa.string())
                    within_table = pc.binary_join_element_wise(str(index), groups, ":")
                    columns[TABLE_GROUP + key] = within_table
                yield pa.record_batch(columns)

    def _with_numbers(self, tables: list[EventTable], spools: list[Spool]) -> list[EventTable]:
        """A field has one format, so numbers are parsed before the merge if a table writes commas."""
        settings, numbers = self._settings, [dict[str, NumberFormat]() for _ in tables]
        names = {name for table in tables for name in table.fields}
        for name in sorted(names - {*self._inner_keys, *settings.text, *settings.categorical}):
            if len(holders := [at for at, table in enumerate(tables) if name in table.fields]) < 2:
                continue
            stats = {at: ColumnStats(name, settings, self._log) for at in holders}
            for at in holders:
                for rows in spools[at]:
                    stats[at].update(Column.of(rows, name, self._log).leaves().values)
            if all(own.is_numeric for own in stats.values()):
                formats = {at: own.number_format() for at, own in stats.items()}
                if any(writing.decimal == "comma" for writing in formats.values()):
                    for at, writing in formats.items():
                        numbers[at][name] = writing
        return [table.updated(numbers=own) for table, own in zip(tables, numbers, strict=True)]


def _paired(given: list[EventSource], trained: Sequence[EventTable]) -> list[EventSource]:
    """The source for each of a model's tables: the one with its name, or else the next in order."""
    if len(given) != len(trained):
        example = ",".join(f"{table.name}.csv:{table.time}" for table in trained)
        raise HiernnError(
            f"This model also reads the event tables {abridge(table.name for table in trained)}. "
            f"Give each of them, as in data.events={example}"
        )
    names = [source.name for source in given]
    named = {table.name: names.index(table.name) for table in trained if table.name in names}
    others = [source for place, source in enumerate(given) if place not in named.values()]
    return [given[named[it.name]] if it.name in named else others.pop(0) for it in trained]


def _check(levels: Sequence[LevelKey], order: Sequence[str], records: Records) -> None:
    if not levels or not order:
        raise HiernnError(
            "data.events joins tables by a key and a time, so set data.levels and data.order_by, "
            "as in: data.levels=customer data.order_by=time"
        )
    if records.is_file_field(levels[0].column):
        raise HiernnError(
            f"With data.events, the first of data.levels is a column that all of the tables have, "
            f"and cannot be '{levels[0].column}'."
        )
    for key in levels:
        if key.count and key.column != order[0]:
            raise HiernnError(
                f"With data.events, a bucket is one of '{order[0]}', the first of data.order_by, "
                f"because only that column has every table's times. It cannot be of '{key.column}'."
            )


def _distinct(by_table: Iterable[Sequence[str]]) -> list[str]:
    """Tables may spell one column's name in different ways, and the first spelling stands for all."""
    spellings: dict[str, str] = {}
    for names in (*by_table, [TABLE]):
        for name in names:
            spellings.setdefault(loosely(name), name)
    return list(spellings.values())
