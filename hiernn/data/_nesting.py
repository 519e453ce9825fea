"""A block's fields, opened so that their lists are known to match one another's.

A long table gives a group's value in each of its rows, or in only one. Either is read as the group's.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    CUTOFF,
    CUTOFF_ROWS,
    EVENT_TIME,
    ORIGIN,
    Block,
    Column,
    ReadLog,
    codes_of,
    cutoff_rows,
    descendants,
    file_numbers,
    is_encoded,
    is_text,
    nest,
    run_bounds,
    sum_within,
    to_numpy,
)
from hiernn.data._parse.format import without_missing
from hiernn.data._parse.lists import ListFormat
from hiernn.data._parse.names import NameFormat
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_FEWEST_ORDERS = 20  # So many show a habit, and not chance.
_FEW_ROWS = 100  # Python compares so few, as in a stream's update, sooner than Arrow does.


class Rows(NamedTuple):
    """Which fields have a value for each row, and how deep the rows lie. Nested records have none."""

    fields: Collection[str] = ()
    depth: int = 0
    missing: tuple[str, ...] = ()
    sparse: Collection[str] = ()  # These are targets, which some of a group's rows may leave empty.
    pinned: Collection[str] = ()  # A history takes their earliest value, even if they change.
    headers: Collection[str] = ()  # These are looked up in a table of whole orders or the like.


@dataclass
class Nesting:
    """What fields and targets read a block through. The leader reads first, and sets the lengths.

    Attributes:
        clocks: for a block that continues one sample, the latest time so far in each time field.
        lengths: of the leader's lists at each depth.
        cells: the format of each column that had lists in its cells in training.
        is_history: its rows are read once for all of their cutoffs, so nothing may depend on a later event.
        seconds: the times of any column that was parsed to put the rows in order.
        as_given: if the inputs' rows have moved between groups, the block before that.
    """

    block: Block
    log: ReadLog
    leader: str
    rows: Rows
    clocks: dict[str, float] = field(default_factory=dict)
    lengths: tuple[np.ndarray, ...] = ()
    cells: Mapping[str, ListFormat] = field(default_factory=dict)
    is_history: bool = False
    seconds: Mapping[str, np.ndarray] = field(default_factory=dict)
    as_given: Block | None = None

    def has(self, name: str) -> bool:
        return self.block.schema.get_field_index(name) >= 0

    def of_target(self) -> "Nesting":
        return self if self.as_given is None else replace(self, block=self.as_given)

    @property
    def cutoffs(self) -> np.ndarray | None:
        """Each sample's, in seconds."""
        return to_numpy(self.block[CUTOFF]) if self.has(CUTOFF) else None

    @property
    def samples(self) -> "Nesting":
        """With a row for each sample: the histories' cutoffs, if they are listed, or else itself."""
        return self._of_cutoffs if self.has(CUTOFF_ROWS) else self

    @cached_property
    def _of_cutoffs(self) -> "Nesting":
        return Nesting(cutoff_rows(self.block), self.log, "", Rows(), cells=self.cells)

    def having(self, name: str) -> "Nesting":
        return self.samples if self.samples.has(name) else self

    def event_times(self, depth: int) -> np.ndarray:
        """For each node at `depth`, the time of its row, or of its first row."""
        column = Column.of(self.block, EVENT_TIME, self.log).leaves()
        if not column.depth:  # No history here has any events.
            return np.zeros(0)
        times = to_numpy(column.values)
        if depth < column.depth:
            return times[offsets_of(descendants(column.lengths[depth:]))[:-1]]
        below = self.lengths[column.depth : depth]
        return times.repeat(descendants(below)) if below else times

    def reuse_event_times(self, name: str, depth: int) -> None:
        """Spare the field `name` from parsing the times that ordered the rows."""
        seconds = self.event_times(depth)
        self.seconds = {name: np.where(np.isinf(seconds), np.nan, seconds)}

    def nodes(self, name: str, depth: int) -> Column:
        """What a field has at `depth`, which may be lists."""
        column = Column.of(self.block, name, self.log)
        for level in range(depth):
            expected = self.lengths[level] if level < len(self.lengths) else None
            column = self.lists(column).descend(expected, f"'{self.leader}'")
        if name == self.leader and not self.lengths:
            self.lengths = column.lengths
        return column

    def values(self, name: str, depth: int, width: int = 0) -> Column:
        """A field's single values at `depth` or, given a `width`, those of its vectors there."""
        column = self.nodes(name, depth)
        if name in self.rows.fields and depth < self.rows.depth:
            column = self._once(column)
        if width:
            column = self.lists(column).descend(np.full(len(column.array), width), "each vector")
        return singles(column)

    def lists(self, column: Column) -> Column:
        """Where lists are expected, text is a list in a cell, as a CSV file has to write one."""
        if column.has_lists or not is_text(column.values):
            return column
        return self.cells.get(column.name, ListFormat()).parse(column)

    def _once(self, nodes: Column) -> Column:
        """A long table repeats a sample's or a group's value down its rows. This takes it once."""
        column = nodes
        while column.depth < self.rows.depth:
            column = column.descend()
        column = singles(column)
        if all((lengths == 1).all() for lengths in column.lengths[nodes.depth :]):
            return nodes.holding(column.array)
        is_small = len(nodes.array) == 1 and 0 < len(column.array) < _FEW_ROWS
        is_steady = is_small and len({*column.array.to_pylist()}) == 1
        if is_steady and column.name not in self.rows.sparse:
            return nodes.holding(column.array[:1])
        groups = RowGroups(column, changes(column, self.rows), nodes.depth)
        is_pinned = self.is_history and column.name in self.rows.pinned
        if not is_pinned and (conflict := groups.first_conflict()):
            raise HiernnError(
                f"{conflict} It is read as one value at depth {nodes.depth}. To follow its changes, "
                f"train with data.depths={column.name}:{self.rows.depth}."
            )
        return nodes.holding(groups.values())


def singles(column: Column) -> Column:
    if not column.has_lists:
        return column
    column.refuse(column.array.is_valid(), "is {} where a single value is expected")
    return column.holding(pa.nulls(len(column.array)))


class Changes(NamedTuple):
    """Of the `counted` rows, or of all of them: those `at` which the value differs from the last."""

    counted: np.ndarray | None
    at: np.ndarray


def changes(column: Column, rows: Rows) -> Changes:
    """Values that are only spelled differently, such as 7 and 7.0, are equal."""
    values, counted = column.array, None
    if is_encoded(values) or is_text(values):
        values = NameFormat(missing=rows.missing).parse(values)
    else:
        values = without_missing(values, rows.missing)
    if values.null_count and column.name in rows.sparse:
        values, counted = values.drop_null(), to_numpy(values.is_valid())
    if is_encoded(values) or values.null_count or not len(values):
        return Changes(counted, run_bounds(codes_of(values))[1:-1])
    return Changes(counted, np.flatnonzero(to_numpy(pc.not_equal(values[1:], values[:-1]))) + 1)


class RowGroups:
    """A column taken as the groups at `depth`, to see whether each has one value."""

    def __init__(self, column: Column, found: Changes, depth: int) -> None:
        self._column, self._changes = column, found
        self.sizes = descendants(column.lengths[depth:])
        if found.counted is not None:
            self.sizes = sum_within(found.counted, self.sizes)
        offsets = offsets_of(self.sizes)
        self._starts = offsets[:-1]
        following = found.at.searchsorted(self._starts, "right")
        self._next_changes = np.append(found.at, offsets[-1])[following]
        self.varies = self._next_changes < offsets[1:]

    def values(self) -> pa.Array:
        """Each group's first value, or null."""
        return self._column.array.take(pa.array(self._rows(self._starts), mask=self.sizes == 0))

    def first_conflict(self) -> str:
        if not self.varies.any():
            return ""
        column, group = self._column, self.varies.argmax()
        row, first = self._rows(np.array([self._next_changes[group], self._starts[group]]))
        return (
            f"{column.locate(row)}: field '{column.name}' is {column.array[row].as_py()!r}, but "
            f"{column.locate(first)} gives {column.array[first].as_py()!r} for the same sample or group."
        )

    def _rows(self, places: np.ndarray) -> np.ndarray:
        counted = self._changes.counted
        return places if counted is None else np.append(np.flatnonzero(counted), 0)[places]


def equality_codes(column: Column, rows: Rows) -> np.ndarray:
    """Equal for values that are only spelled differently, such as 7 and 7.0; and -1 for a missing one."""
    values = column.encoded
    distinct = codes_of(NameFormat(missing=rows.missing).parse(values.dictionary))
    return np.append(distinct, -1)[codes_of(values)]


def line_with_value(blocks: Iterable[Block], name: str, rows: Rows, log: ReadLog) -> int:
    """1 if as a rule only the first of an order's lines has a value, -1 if only the last; or else 0."""
    counts = np.zeros((2, 3), np.int64)
    for block in blocks:
        column = Column.of(block, name, log).leaves()
        if column.depth != rows.depth or not len(column.array):
            continue
        is_given, orders = equality_codes(column, rows) >= 0, _orders(block, log)
        is_blank = ~is_given & (np.bincount(orders, is_given) > 0)[orders]
        for own, step in zip(counts, (1, -1), strict=True):
            is_filled = is_blank & (_sources(is_given, orders, step) != np.arange(len(orders)))
            own += len(np.unique(orders[is_filled])), is_filled.sum(), is_blank.sum()
    found = (counts[:, 0] >= _FEWEST_ORDERS) & (
        counts[:, 1] >= (1 - 1 / _FEWEST_ORDERS) * counts[:, 2]
    )
    return int(found[0]) or -int(found[1])


def with_lines_filled(nesting: Nesting, steps: Mapping[str, int]) -> Nesting:
    """A line with no value in these columns gets that of its order's line before it, or after it."""
    block, log = nesting.block, nesting.log
    for name, step in steps.items():
        if nesting.has(name) and (column := Column.of(block, name, log).leaves()).depth:
            sources = _sources(equality_codes(column, nesting.rows) >= 0, _orders(block, log), step)
            filled = nest(column.values.take(sources), column.lengths)
            block = block.set_column(block.schema.get_field_index(name), name, filled)
    return nesting if block is nesting.block else replace(nesting, block=block)


def _orders(block: Block, log: ReadLog) -> np.ndarray:
    """For each row, a number that it shares with its neighbours of one group, time and file."""
    times, origins = (Column.of(block, name, log).leaves() for name in (EVENT_TIME, ORIGIN))
    groups, files = times.owners(times.depth - 1), file_numbers(to_numpy(origins.values))
    is_new = np.any([key[1:] != key[:-1] for key in (groups, to_numpy(times.values), files)], 0)
    return np.append(0, is_new.cumsum())[: len(groups)]


def _sources(is_given: np.ndarray, orders: np.ndarray, step: int) -> np.ndarray:
    """For each row, the nearest in its order that has a value, looking against `step`; or itself."""
    own = np.arange(len(orders))
    latest = np.maximum.accumulate(np.where(is_given[::step], own, 0))
    nearest = own[::step][latest][::step]
    return np.where(is_given[nearest] & (orders[nearest] == orders), nearest, own)


def events_before(block: Block, limits: np.ndarray) -> Block:
    """Only the rows before each sample's limit, so that no later one is ever parsed or surveyed."""
    times = Column.of(block, EVENT_TIME, ReadLog()).leaves()
    if not times.depth:  # No sample here has any events.
        return block
    is_kept = to_numpy(times.values) < np.repeat(limits, descendants(times.lengths))
    if is_kept.all() and all(level.all() for level in times.lengths):
        return block
    lengths = [sum_within(is_kept, times.lengths[-1])]
    for level in reversed(times.lengths[:-1]):
        is_left = lengths[0] > 0
        lengths[:1] = [sum_within(is_left, level), lengths[0][is_left]]
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    for name, rows in columns.items():
        if pa.types.is_list(rows.type):  # Any other column has one value per sample.
            for _ in lengths:
                rows = rows.flatten()
            columns[name] = nest(rows.filter(is_kept), lengths)
    return pa.record_batch(columns)
