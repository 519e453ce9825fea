"""A stream's rows from the tables of `data.events`, put into the columns of one table."""

from typing import TypeVar

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column, Journal, log_notes
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.stats import Evidence
from hiernn.data._parse.times import TimeFormat
from hiernn.data._read.records import to_arrow
from hiernn.data._tables.event_sources import TABLE, EventTable
from hiernn.data._tables.keys import ordering_columns
from hiernn.data._tables.layout import TableLayout
from hiernn.data._tables.time_columns import as_times
from hiernn.errors import HiernnError, abridge, suggest

_Row = dict[str, object]
_Format = TypeVar("_Format", TimeFormat, NumberFormat)


def as_one_table(given: _Row, layout: TableLayout, settings: ReadingSettings) -> _Row:
    """`given` has a list for each column, or one value for all rows. So does the result."""
    rows, time = _rows(given), ordering_columns(settings)[0]
    tables = [_table_of(row, layout.events) for row in rows]
    seconds = np.zeros(len(rows))
    for table in (table for table in layout.events if table in tables):
        places = [place for place, own in enumerate(tables) if own is table]
        # Rows that are merged already have every time in the first table's column.
        name = table.time if table.time in given else time
        if name not in given:
            raise HiernnError(f"The rows of '{table.name}' need their time, '{table.time}'.")
        own_rows = [rows[place] for place in places]
        times = _column(own_rows, name)
        seconds[places] = _parsed(times, layout.time_format(table.time_key), settings)
        for name in table.numbers.keys() & given.keys():
            numbers = _parsed(_column(own_rows, name), table.numbers[name], settings)
            for row, number in zip(own_rows, numbers.tolist(), strict=True):
                row[name] = number
    columns: _Row = {}
    for name in (name for table in layout.events for name in table.fields):
        has_it = [name in table.fields for table in tables]
        if name in given or not any(has_it):  # Otherwise the caller finds that it was left out.
            columns[name] = [
                row[name] if has else None for row, has in zip(rows, has_it, strict=True)
            ]
    columns[time] = as_times(seconds, layout.time_format(time)).to_pylist()
    return given | columns | {TABLE: [table.name for table in tables]}


def _rows(given: _Row) -> list[_Row]:
    sizes = {len(values) for values in given.values() if isinstance(values, list)}
    if len(sizes) > 1:
        raise HiernnError(f"The group's columns have different lengths: {abridge(sorted(sizes))}.")
    return [
        {
            name: values[row] if isinstance(values, list) else values
            for name, values in given.items()
        }
        for row in range(max(sizes, default=1))
    ]


def _table_of(row: _Row, tables: tuple[EventTable, ...]) -> EventTable:
    """The table that a row names; or else the only one whose time column it has."""
    names = [table.name for table in tables]
    if (named := row.get(TABLE)) is not None:
        if named not in names:
            raise HiernnError(f"There is no event table '{named}'. {suggest(str(named), names)}")
        return tables[names.index(str(named))]
    timed = [table for table in tables if row.get(table.time) is not None]
    if len(timed) != 1:
        raise HiernnError(f"Give each row the field '{TABLE}', which is one of {abridge(names)}.")
    return timed[0]


def _column(rows: list[_Row], name: str) -> Column:
    origins = pa.array(np.zeros(len(rows), np.int64))
    place = Column(name, origins, origins, Journal([("The group", "")]))
    return place.holding(to_arrow([row[name] for row in rows], place))


def _parsed(column: Column, trained: _Format, settings: ReadingSettings) -> np.ndarray:
    try:
        return trained.parse(column)
    except HiernnError:  # As a file may, the group may show that it is written another way.
        evidence = Evidence(column.name, settings, column.journal)
    evidence.update(column.values)
    adapted = evidence.adapt(trained)
    log_notes("stream", column.journal.notes)
    return adapted.parse(column)
