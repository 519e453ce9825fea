"""Totals of each key's events over all columns of the source, whether or not a model reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Block, Column, ReadLog, codes_of, concat, to_numpy, trimmed
from hiernn.data._data_settings import DataSettings, is_paths
from hiernn.data._parse.names import as_keys
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._read import Records, Request, find
from hiernn.data._tables.events import event_sources
from hiernn.data._tables.joins import open_side_table
from hiernn.data._tables.layout import Grouping, TableLayout
from hiernn.errors import HiernnError

WIDE = 5  # Totals with this standard deviation are still telling when rounded to whole numbers.
_MOST_CLASSES, _MOST_PRODUCTS = 20, 200

# Its words, its value for each key or NaN, and how far from that a rounded copy may be.
Total = tuple[str, np.ndarray, np.ndarray | float]


def counted(what: str, counts: np.ndarray) -> Total:
    """A count of one is known from the first event, so it tells nothing."""
    return f"the count of {what}", np.where(counts > 1, counts, np.nan), 0


def summed(name: str, numbers: np.ndarray, owners: np.ndarray, keys: int) -> Iterator[Total]:
    """The sum and the mean, for the keys whose numbers vary, and whose first does not give those."""
    owners, numbers = owners[np.isfinite(numbers)], numbers[np.isfinite(numbers)]
    known, starts = np.unique(owners, return_index=True)
    firsts = np.full(keys, np.nan)
    firsts[known] = numbers[starts]
    do_vary = np.bincount(owners, numbers != firsts[owners], keys) > 0
    sums = np.where(do_vary, np.bincount(owners, numbers, keys), np.nan)
    for word, total in (("sum", sums), ("mean", sums / np.bincount(owners, minlength=keys))):
        is_wide = do_vary.any() and np.nanstd(total) > WIDE
        rounding = (0.5 if is_wide else 0.005) + 1e-4 * np.abs(total)
        total = np.where(np.abs(total - firsts) > 2 * rounding, total, np.nan)
        yield f"the {word} of {name} over all their events", total, rounding


class SourceRows(NamedTuple):
    """Some keys' rows of one event table, by key. `owners` are places among those keys."""

    table: str
    owners: np.ndarray
    times: np.ndarray
    columns: dict[str, Column]


def read_rows(settings: DataSettings, layout: TableLayout, ids: Sequence[str]) -> list[SourceRows]:
    """From each of training's tables that has keys and times, if they can be read a second time."""
    if settings.meds or not (is_paths(settings.train) or hasattr(settings.train, "__len__")):
        return []
    grouping, keys = Grouping(layout, settings), trimmed(pa.array(ids, pa.string()))
    key, time, found = grouping.levels[0].column, grouping.event_columns[0], []
    request, writing = Request(settings, ReadLog(), [key, time]), grouping.event_format
    tables = [(Records(settings.train, request), time, writing)]
    # The events' keys and times may be those of their orders, in a joined table.
    tables += ((open_side_table([path], request), time, writing) for path in settings.join)
    for other, table in zip(event_sources(settings.events), layout.events[1:], strict=True):
        writing = layout.time_format(table.time_key)
        tables.append((open_side_table(other.source, request), other.time, writing))
    for records, time, writing in tables:
        if not (find(key, records.fields) and find(time, records.fields)):
            continue
        for rows in _readable(records, [key, time], records.own_fields, keys, request.log):
            owners = to_numpy(_places(rows, key, keys, request.log))
            names = [name for name in records.own_fields if name in rows.column_names]
            columns = {name: Column.of(rows, name, request.log) for name in names}
            # A joined table's column of that name may be another thing.
            with suppress(HiernnError):
                seconds = writing.parse(Column.of(rows, time, request.log))
                found.append(SourceRows(records.name, owners, seconds, columns))
    return found


def _places(rows: Block, key: str, keys: pa.Array, log: ReadLog) -> pa.Array:
    return pc.index_in(trimmed(as_keys(Column.of(rows, key, log))).cast(pa.string()), keys)


def _readable(
    table: Records, needed: list[str], names: Sequence[str], keys: pa.Array, log: ReadLog
) -> Iterator[Block]:
    """A column that no run needs may be unreadable. Halving the `names` leaves just that one out."""
    try:
        blocks = table.read([*needed, *names])
        kept = [rows.filter(_places(rows, needed[0], keys, log).is_valid()) for rows in blocks]
        rows = concat(kept, table.name) if kept else None
    except HiernnError:
        for half in (names[: len(names) // 2], names[len(names) // 2 :]) if names[1:] else ():
            yield from _readable(table, needed, half, keys, log)
        return
    if rows:
        yield rows.take(pc.sort_indices(_places(rows, needed[0], keys, log)))


def totals_past(rows: SourceRows, cutoffs: np.ndarray, settings: DataSettings) -> Iterator[Total]:
    """NaN for a key whose rows before its cutoff give the same total, as an honest input would."""
    keys = len(cutoffs)
    earlier = rows._replace(owners=np.where(rows.times < cutoffs[rows.owners], rows.owners, keys))
    both = source_totals(rows, keys, settings), source_totals(earlier, keys + 1, settings)
    for (words, whole, allowed), (_, so_far, _) in zip(*both, strict=True):
        yield words, np.where(np.abs(whole - so_far[:keys]) <= allowed, np.nan, whole), allowed


def source_totals(rows: SourceRows, keys: int, settings: DataSettings) -> Iterator[Total]:
    table, owners, _, columns = rows
    yield counted(f"all their rows in {table}", np.bincount(owners, minlength=keys))
    numbers = {}
    for name, column in columns.items():
        if pa.types.is_nested(column.value_type) or pa.types.is_null(column.value_type):
            continue
        codes = codes_of(column.values)
        pairs = np.unique((owners.astype(np.int64) << 32 | codes)[codes >= 0])
        yield counted(
            f"different '{name}' in all their events", np.bincount(pairs >> 32, None, keys)
        )
        for code in range(codes.max() + 1) if codes.max() < _MOST_CLASSES else ():
            counts = np.bincount(owners[codes == code], minlength=keys)
            yield counted(f"all their events with one value of '{name}'", counts)
        with suppress(HiernnError):
            (stats := ColumnStats(name, settings, column.log)).update(column.array)
            if stats.holds_numbers:
                numbers[name] = stats.number_format().parse(column)
    for name, values in numbers.items():
        yield from summed(f"'{name}'", values, owners, keys)
    for one, other in islice(combinations(numbers, 2), _MOST_PRODUCTS):  # a quantity and a price
        yield from summed(f"'{one}' times '{other}'", numbers[one] * numbers[other], owners, keys)
