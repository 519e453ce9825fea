"""`data.events`: several tables of events, read as one long table.

A first pass learns how each table writes its times. The second gives all rows the same columns,
with every time in the first column of `data.order_by`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import ORIGIN, Block, Column, nest
from hiernn.data._data_settings import loosely
from hiernn.data._parse.names import as_keys
from hiernn.data._read import Records, Request, find, require
from hiernn.data._tables.empty_keys import with_keys
from hiernn.data._tables.event_sources import TABLE, EventTable, event_sources, paired, table_names
from hiernn.data._tables.keys import LevelKey, ordering_columns
from hiernn.data._tables.layout import TableLayout
from hiernn.data._tables.shared_names import SharedNames
from hiernn.data._tables.shared_numbers import SharedNumbers
from hiernn.data._tables.side_tables import open_side_table
from hiernn.data._tables.spool import Spool
from hiernn.data._tables.time_columns import TimeColumns, as_times
from hiernn.errors import HiernnError

_GROUP = "\N{SYMBOL FOR NULL}group."  # This is followed by an inner key's name.


class EventTables:
    """The source, and then the tables of `data.events`.

    Attributes:
        tables: what a schema keeps about each. It is complete once they have been read.
        levels: the keys to group by. An inner key is replaced by one that keeps the tables apart.
        takes_own_keys: rows are taken only for the keys that the source itself has.
    """

    def __init__(
        self,
        source: object,
        records: Records,
        trained: TableLayout | None,
        times: TimeColumns,
        request: Request,
    ) -> None:
        settings, sources = request.settings, event_sources(request.settings.events)
        self._request, self._times, self._journal = request, times, request.journal
        levels, order = list(map(LevelKey.parse, settings.levels)), ordering_columns(settings)
        if trained:
            sources = paired(sources, trained.events[1:])
        _check(levels, order, records)
        self._key, self._time = levels[0].column, order[0]
        self._inner_keys = [key.column for key in levels[1:] if not key.count]
        self.levels = levels[:1] + [
            key if key.count else LevelKey(_GROUP + key.column) for key in levels[1:]
        ]
        self._records = [records]
        for other in sources:
            mentioned = replace(request, mentioned=[*request.mentioned, other.time])
            self._records.append(open_side_table(other.source, mentioned))
        self._time_columns = [self._time, *(other.time for other in sources)]
        self.name = ", ".join(records.name for records in self._records)
        self.takes_own_keys = trained.takes_own_keys if trained else settings.has_several_sources
        self.tables = list(trained.events) if trained else []
        if not trained:
            names = table_names(source, sources)
            self.tables = [
                EventTable(name=name, time=time)
                for name, time in zip(names, self._time_columns, strict=True)
            ]

    @property
    def own_fields(self) -> list[str]:
        names = (name for records in self._records for name in records.own_fields)
        return _distinct([*names, TABLE])

    @property
    def fields(self) -> list[str]:
        return _distinct([*(name for records in self._records for name in records.fields), TABLE])

    def read(self, names: Sequence[str], scratch: Path) -> Iterator[Block]:
        """Blocks of every table's rows, with a column for each of `names` and for each of `levels`."""
        for name in names:
            require(name, self.fields, self.name)
        spools, own_keys = [Spool(scratch) for _ in self.tables], set[str]()
        numbers = SharedNumbers(self._request, is_trained=self._times.is_trained)
        spellings = SharedNames(self._request)
        shared = [name for name in names if self._is_shared(name)]
        for index, spool in enumerate(spools):
            for block in self._with_known_keys(index, self._rows(index, names), own_keys):
                self._times.survey(self._time_column(index, block), self.tables[index].time_key)
                numbers.survey(self.tables[index], block, shared)
                if not self._times.is_trained:  # A trained model counts the names it does not know.
                    spellings.survey(self.tables[index].name, block, shared)
                spool.append(block)
        spellings.warn()
        self.tables = [table.updated(numbers=numbers.formats(table)) for table in self.tables]
        filled = [index for index, spool in enumerate(spools) if spool.schemas]
        self._times.align([self.tables[index].time_key for index in filled])
        for index in filled:
            for block in spools[index]:
                yield self._unified(index, block, names, like=self.tables[filled[0]].time_key)

    def _rows(self, index: int, names: Sequence[str]) -> Iterator[Block]:
        """One table's blocks, with those of `names` that it has."""
        records, time = self._records[index], self._time_columns[index]
        if not records.own_fields:  # An empty list of dicts has no columns either.
            return
        if TABLE in names and find(TABLE, records.own_fields):
            raise HiernnError(
                f"{records.name} has a column '{TABLE}', but with data.events that field names "
                "each row's table. Rename the column."
            )
        own = [name for name in names if self._has(index, name)]
        fields = dict.fromkeys([*self.tables[index].fields, *own])
        self.tables[index] = self.tables[index].updated(fields=tuple(fields))
        keys = [self._key, *(key for key in self._inner_keys if key in own)]
        for block in records.read([self._key, time, *own]):
            yield with_keys(block, keys, self._request)

    def _has(self, index: int, name: str) -> bool:
        """A field that a model was trained on comes from the same tables as it did then."""
        if name in (self._key, self._time, TABLE):
            return False
        if self._times.is_trained and any(name in table.fields for table in self.tables):
            return name in self.tables[index].fields
        return find(name, self._records[index].fields) is not None

    def _is_shared(self, name: str) -> bool:
        holders = sum(self._has(index, name) for index in range(len(self.tables)))
        return holders > 1 and name not in self._inner_keys

    def _with_known_keys(
        self, index: int, blocks: Iterator[Block], own_keys: set[str]
    ) -> Iterator[Block]:
        """The source's blocks fill `own_keys`. Other rows, if their key is not one, are counted."""
        known, rows, strangers = pa.array(own_keys if index else [], pa.string()), 0, 0
        for block in blocks:
            keys = as_keys(Column.of(block, self._key, self._journal))
            if index:
                is_known = pc.is_in(keys, known)
                rows, strangers = rows + len(block), strangers + is_known.false_count
                block = block.filter(is_known) if self.takes_own_keys else block
            else:
                own_keys.update(keys.unique().to_pylist())
            if len(block):
                yield block
        name, source = self._records[index].name, self._records[0].name
        outcome = "left out" if self.takes_own_keys else "in samples of their own"
        self._journal.note(
            f"rows of {name} whose '{self._key}' is not in {source}, {outcome}", strangers
        )
        if own_keys and strangers == rows > 0:
            self._journal.warn(
                f"No '{self._key}' of {name} is in {source}. Check that both write it the same way."
            )

    def _time_column(self, index: int, block: Block) -> Column:
        return Column.of(block, self._time_columns[index], self._journal)

    def _unified(self, index: int, block: Block, names: Sequence[str], like: str) -> Block:
        table, time = self.tables[index], self._time_column(index, block)
        seconds = self._times.format(table.time_key).parse(time)
        if index:  # The source's own rows are checked when they are sorted.
            time.refuse(np.isnan(seconds), "is missing, so its row has no place in the order")
        columns = {
            name: block[name] if name in table.fields else pa.nulls(len(block)) for name in names
        }
        for name, writing in table.numbers.items():
            cells = Column.of(block, name, self._journal).leaves()
            columns[name] = nest(pa.array(writing.parse(cells), from_pandas=True), cells.lengths)
        columns[self._key] = as_keys(Column.of(block, self._key, self._journal))
        columns[self._time] = as_times(seconds, self._times.format(like))
        if TABLE in names:
            columns[TABLE] = pa.repeat(table.name, len(block))
        for key in self._inner_keys:
            if key in table.fields:
                groups = as_keys(Column.of(block, key, self._journal))
            else:  # The table's rows at one time then form a group.
                groups = pa.array(seconds).cast(pa.string())
            columns[_GROUP + key] = pc.binary_join_element_wise(str(index), groups, ":")
        return pa.record_batch({**columns, ORIGIN: block[ORIGIN]})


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


def _distinct(names: Sequence[str]) -> list[str]:
    """Tables may spell one column's name in different ways, and the first spelling stands for all."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(loosely(name), name)
    return list(spellings.values())
