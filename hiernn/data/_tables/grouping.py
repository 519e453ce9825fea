"""A long table's flat rows, in any order: parsing their times, sorting them, and nesting them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    RESERVED,
    ROW_RANK,
    SAMPLE_ID,
    Block,
    Column,
    ReadLog,
    common_schema,
    concat,
    first_equal,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.dates import local_to_utc
from hiernn.data._parse.names import as_keys
from hiernn.data._spool import Spool
from hiernn.data._tables.layout import LevelKey, TableLayout, ordering_columns
from hiernn.errors import HiernnError

PARSED = f"{RESERVED}seconds."  # Before a column's name: its times, parsed.
TABLE_GROUP = f"{RESERVED}group."  # Before an inner key's name: that key, within its event table.
SAMPLE_NUMBER = f"{RESERVED}sample"  # It rises in the order of the samples' first rows.

_RUN_BYTES = 64 << 20
_HELD_BYTES = 256 << 20
_PIECE_ROWS = 4_096
_BLOCK_ROWS = 200_000


class Grouping:
    """Applies a layout to rows, whether they are a file's, a request's or a stream's.

    Attributes:
        timed: the columns that order rows or put them in buckets.
        event_columns: those of them that give an event's time.
        fallbacks: for each ordering column that may have missing values, where those rows go.
    """

    def __init__(self, layout: TableLayout, settings: ReadingSettings) -> None:
        self.layout, self.order = layout, ordering_columns(settings)
        self.levels = list(map(LevelKey.parse, layout.levels))
        buckets = [key.column for key in self.levels if key.count]
        self.timed = list(dict.fromkeys([*self.order, *buckets]))
        self.event_columns = layout.event_time.columns(self.order)
        self.event_format = layout.time_format(self.event_columns[0] if self.order else "")
        # A table of `data.events` may lack the columns that break ties. Its rows then come last.
        self.fallbacks = dict.fromkeys(self.order[1:] if layout.events else (), np.inf)
        # In MEDS a row with no time is a static fact, which comes before every event.
        self.fallbacks |= dict.fromkeys(self.order[:1] if settings.meds else (), -np.inf)

    def parsed(self, rows: Block, log: ReadLog) -> Block:
        """With the seconds of each timed column that the rows have, and of the events."""
        present, seconds = rows.column_names, {}
        for name in (name for name in self.timed if name in present):
            column = single_column(rows, name, log)
            times = self.layout.time_format(name).parse(column)
            if name in self.fallbacks:
                times = np.where(np.isnan(times), self.fallbacks[name], times)
            column.refuse(np.isnan(times), "is missing, so its row has no place in the order")
            rows, seconds[name] = rows.append_column(PARSED + name, pa.array(times)), times
        if not self.order or not seconds.keys() >= set(self.event_columns):
            return rows
        times, *clock = (seconds[name] for name in self.event_columns)
        if clock:  # The sum is taken on the wall clock, because not every day is 24 hours long.
            writing = self.event_format
            times = local_to_utc(writing.wall_clock(times) + clock[0], writing.zone)
        return rows.append_column(EVENT_TIME, pa.array(times))

    def cutoff_key(self, name: str) -> str:
        """Its name among the formats, since one of the events' columns may have the same."""
        return f"labels:{name}" if name in self.order else name

    def cutoffs(self, column: Column) -> np.ndarray:
        """Their seconds. Cutoffs that training did not have are read as the events' times are."""
        seconds = self.layout.times.get(self.cutoff_key(column.name), self.event_format).parse(
            column
        )
        column.refuse(np.isnan(seconds), "is missing, but it is the cutoff")
        return seconds

    def nested(
        self,
        rows: Block,
        numbers: range,
        levels: Sequence[LevelKey],
        names: Iterable[str],
        log: ReadLog,
    ) -> dict[str, pa.Array]:
        """Some columns of parsed rows, as a list for each of the samples `numbers`.

        The lists are grouped by the inner `levels`. Rows with no `SAMPLE_NUMBER` are of sample 0.
        """
        present, samples = rows.column_names, np.zeros(len(rows), np.int32)
        if SAMPLE_NUMBER in present:
            samples = to_numpy(rows[SAMPLE_NUMBER])
        keys = [to_numpy(rows[PARSED + name]) for name in self.order if PARSED + name in present]
        by_time = np.lexsort([*reversed(keys), samples])  # Rows that tie keep their order.
        samples = groups = samples[by_time]
        if self.layout.event_time.place and EVENT_TIME in present:
            self._check_order(rows.select([EVENT_TIME, ORIGIN]).take(by_time), samples, log)
        starts = [samples.searchsorted(np.arange(numbers.start, numbers.stop + 1))]
        ranks = np.arange(len(rows), dtype=np.int32)
        for level in levels:
            firsts = first_equal(groups, self._keys(rows, level, log).take(by_time[ranks]))
            regrouped = np.argsort(firsts, kind="stable")  # Groups go by their earliest row.
            ranks, groups = ranks[regrouped], firsts[regrouped]
            starts.append(np.append(np.flatnonzero(np.diff(groups, prepend=-1)), len(groups)))
        offsets = [inner.searchsorted(outer) for outer, inner in pairwise(starts)] + starts[-1:]

        wanted = {ORIGIN, EVENT_TIME, *names}
        kept = rows.select([name for name in present if {name, name.removeprefix(ORIGIN)} & wanted])
        if ((order := by_time[ranks])[1:] < order[:-1]).any():
            kept = kept.take(order)
        columns = dict(zip(kept.column_names, kept.columns, strict=True))
        columns[ROW_RANK] = pa.array(ranks)
        for bounds in (pa.array(it.astype(np.int32)) for it in reversed(offsets)):
            columns = {name: pa.ListArray.from_arrays(bounds, it) for name, it in columns.items()}
        return columns

    def _keys(self, rows: Block, level: LevelKey, log: ReadLog) -> pa.Array:
        name = level.column
        if level.count:
            seconds = to_numpy(rows[PARSED + name])
            is_static = np.isinf(seconds)  # Rows with no time have a bucket of their own.
            buckets = level.buckets(np.where(is_static, 0, seconds), self.layout.time_format(name))
            return pa.array(np.where(is_static, seconds, buckets))
        if TABLE_GROUP + name in rows.column_names:
            return rows[TABLE_GROUP + name]
        if name in self.fallbacks:
            return rows[PARSED + name]
        return as_keys(single_column(rows, name, log))

    def _check_order(self, rows: Block, samples: np.ndarray, log: ReadLog) -> None:
        """What a cutoff sees must be the start of a history, so sorted rows may not go back in time."""
        goes_back = (np.diff(to_numpy(rows[EVENT_TIME])) < 0) & (np.diff(samples) == 0)
        for row in np.flatnonzero(goes_back)[:1]:
            first, second = map(log.describe, rows[ORIGIN][row : row + 2].to_pylist())
            time = self.event_columns[0]
            raise HiernnError(
                f"{second} comes after {first} by '{self.order[0]}', but its '{time}' is earlier. "
                f"With cutoffs, rows go in time order, so put '{time}' first in data.order_by."
            )


def single_column(rows: Block, name: str, log: ReadLog) -> Column:
    column = Column.of(rows, name, log)
    if pa.types.is_list(column.values.type):
        column.fail(0, "holds lists, so it cannot group or order rows")
    return column


class SortedRows:
    """An external merge sort, which brings each sample's rows together in their own order.

    Building it reads all the rows, and keeps them as runs that are each sorted by sample. Iterating
    merges the runs into blocks of whole samples, which have `SAMPLE_NUMBER` in place of `SAMPLE_ID`.
    Each comes with the range of its samples' numbers.

    Attributes:
        ids: that of each sample, by its number. Those that are given come first, and may have no rows.
    """

    def __init__(
        self, blocks: Iterable[Block], scratch: Path | None, ids: Sequence[str] = ()
    ) -> None:
        self.ids, self._sizes = pa.array(ids, pa.string()), np.zeros(0, np.int64)
        self._pieces, self._schemas = Spool(scratch, _HELD_BYTES), set[pa.Schema]()
        self._bounds: list[tuple[int, int]] = []  # each piece's first and last sample
        run, size = [], 0
        for block in blocks:
            run.append(block)
            if (size := size + block.nbytes) > _RUN_BYTES:
                self._add(run)
                size = 0
        if run:
            self._add(run)

    def _add(self, run: list[Block]) -> None:
        rows = concat(run, "The table")
        run.clear()
        keys = pa.chunked_array([self.ids, rows[SAMPLE_ID]]).dictionary_encode().chunks[-1]
        self.ids, samples = keys.dictionary, to_numpy(keys.indices)
        sizes = np.bincount(samples, minlength=len(self.ids))
        sizes[: len(self._sizes)] += self._sizes
        self._sizes = sizes
        rows = rows.drop_columns([SAMPLE_ID]).append_column(SAMPLE_NUMBER, keys.indices)
        self._schemas.add(rows.schema)
        # With each place in the low bits, NumPy can use its much faster sort that is not stable.
        order = np.sort(samples.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        for places in np.split(order, range(_PIECE_ROWS, len(order), _PIECE_ROWS)):
            self._pieces.append(rows.take(places))
            self._bounds.append((samples[places[0]], samples[places[-1]]))

    def __iter__(self) -> Iterator[tuple[Block, range]]:
        if not self._bounds:
            return
        schema, ends = common_schema(self._schemas, "The table"), self._sizes.cumsum()
        cuts = np.searchsorted(ends, np.arange(0, ends[-1], _BLOCK_ROWS), "right")
        firsts, lasts = np.array(self._bounds).T
        for start, stop in pairwise(np.unique([0, *cuts[cuts > cuts[0]], len(ends)]).tolist()):
            slices = []
            for index in np.flatnonzero((lasts >= start) & (firsts < stop)).tolist():
                piece = self._pieces[index]
                piece = piece[slice(*to_numpy(piece[SAMPLE_NUMBER]).searchsorted([start, stop]))]
                slices.append(piece if piece.schema == schema else piece.cast(schema))
            yield pa.concat_batches(slices), range(start, stop)
