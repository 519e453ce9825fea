"""What `data.join` and `data.labels` share: a table in memory, whose rows are found by a key."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    ORIGIN,
    SAMPLE_ID,
    Block,
    Column,
    ReadLog,
    concat,
    first_equal,
    nest,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._parse.names import KEY_FORMAT, NameFormat, as_keys
from hiernn.data._read import Records, Request
from hiernn.errors import HiernnError

_SHARED_WITH_THE_DATA = {"encoding", "decimal", "date_order", "timezone", "axes"}
_defaults = cache(ReadingSettings)


def open_side_table(source: Source, request: Request) -> Records:
    """`data.columns`, `data.delimiter` and `data.reader` describe the data, not these tables."""
    shared = {key: getattr(request.settings, key) for key in _SHARED_WITH_THE_DATA}
    return Records(source, replace(request, settings=_defaults().model_copy(update=shared)))


def keyed_rows(
    blocks: Iterable[Block],
    key: str | None,
    table: str,
    log: ReadLog,
    naming: NameFormat = KEY_FORMAT,
) -> Block:
    """A whole table, with each row's key as `SAMPLE_ID`. With no `key`, that is its number from zero."""
    if not (filled := list(filter(len, blocks))):
        raise HiernnError(f"{table} has no rows.")
    rows = concat(filled, table)
    keys = as_keys(Column.of(rows, key, log), naming) if key else pa.array(np.arange(len(rows)))
    return rows.append_column(SAMPLE_ID, keys.cast(pa.string()))


def without_repeats(
    rows: Block, keys: Sequence[str], names: Sequence[str], table: str, log: ReadLog
) -> Block:
    """Rows that are equal in `keys` are used once, and are refused if they differ in `names`."""
    firsts = np.zeros(len(rows), np.int64)
    for key in keys:
        firsts = first_equal(firsts, rows[key])
    is_first = firsts == np.arange(len(rows))
    repeats = np.flatnonzero(~is_first)
    for column in (Column.of(rows, name, log) for name in names):
        later, earlier = (column.values.take(at).to_pylist() for at in (repeats, firsts[repeats]))
        for row, one, other in zip(repeats.tolist(), later, earlier, strict=True):
            if repr(one) != repr(other):
                key, place = rows[SAMPLE_ID][row], column.locate(firsts[row])
                column.fail(row, f"is {one!r} for the key '{key}', but {place} gives {other!r}")
    log.note(f"repeated rows of {table}, used once", len(repeats))
    return rows.filter(is_first)


def add_rows(
    block: Block,
    table: Block,
    names: Sequence[str],
    rows: np.ndarray,
    lengths: tuple[np.ndarray, ...] = (),
    first_origin: int = 0,
) -> Block:
    """`block` with some fields of a table's `rows`, nested by `lengths`. Row -1 gives nulls."""
    taken = table.take(pa.array(rows, pa.int64(), mask=rows < 0))
    origins = nest(pa.array(first_origin + to_numpy(taken[ORIGIN].fill_null(0))), lengths)
    for name in names:
        block = block.append_column(name, nest(taken[name], lengths))
        block = block.append_column(ORIGIN + name, origins)
    return block
