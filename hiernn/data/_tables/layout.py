"""How a long table's rows become samples: what training decided, and how rows are nested by it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    RESERVED,
    ROW_RANK,
    SAMPLE_NUMBER,
    TIE_BREAK,
    Block,
    Column,
    ReadLog,
    first_equal,
    run_bounds,
    stable_order,
    to_numpy,
    trimmed,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import MONTHS, SECONDS, UNITS
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.format import Spellings
from hiernn.data._parse.names import as_keys
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain
from hiernn.data._read.request import KEY_GAPS, find
from hiernn.data._tables.lookups import Lookup
from hiernn.errors import HiernnError

SharedOrder = Literal["all", "time", "none"]
Joins = list[tuple[Lookup, list[str]]]  # each lookup, with the fields that it is to add

_LAST_MINUTE = DAY - 60  # A cutoff at 23:59 is a way to write the end of a day.
_HOUR = SECONDS["h"]
_FIRST_MONDAY = 4 * DAY  # 1970 began on a Thursday.

PARSED = f"{RESERVED}seconds."  # Before a column's name: its times, parsed.
TABLE_GROUP = f"{RESERVED}group."  # Before an inner key's name: that key, within its event table.


@dataclass(frozen=True)
class LevelKey:
    """An entry of `data.levels`: a key column, or a bucket of time such as `time:1h`."""

    column: str
    count: float = 0  # A bucket is so many units long. A plain key has zero.
    unit: str = ""

    @classmethod
    @lru_cache
    def parse(cls, entry: str) -> Self:
        bucket = re.fullmatch(r"(.+):(\d+(?:\.\d+)?)([a-zA-Z]*)", entry)
        if bucket is None:
            return cls(entry)
        column, count, unit = bucket[1], float(bucket[2]), bucket[3].lower()
        if unit not in SECONDS | MONTHS or not count:
            raise HiernnError(
                f"data.levels has the bucket '{entry}'. Write a size above zero and one of the units "
                f"{UNITS}; or no unit, for a column of numbers."
            )
        return cls(column, count, unit)

    def buckets(self, seconds: np.ndarray, writing: TimeFormat) -> np.ndarray:
        """A key for each time's bucket. A bucket is one stretch of time, even if clocks go back."""
        if not writing.has_local_buckets:
            return self._numbered(seconds)
        readings = writing.wall_clock(seconds)
        size = self.count * SECONDS.get(self.unit, np.inf)
        if size <= _HOUR:  # With the zone's offset, each pass of a repeated hour has its own keys.
            return self._numbered(readings) - np.round(readings - seconds) / size
        # The second pass stays in the bucket in which the first one ended.
        is_repeat = seconds - writing.from_wall_clock(readings) > 1
        ends_of_hours = readings - readings % _HOUR + _HOUR - 1
        return self._numbered(np.where(is_repeat, ends_of_hours, readings))

    def _numbered(self, seconds: np.ndarray) -> np.ndarray:
        """Weeks begin on Monday, and months and years follow the calendar."""
        if self.unit in MONTHS:
            whole = np.floor(seconds).astype("datetime64[s]")
            months = whole.astype("datetime64[M]").astype(np.int64)
            return np.floor(months / (self.count * MONTHS[self.unit]))
        start = _FIRST_MONDAY if self.unit == "w" else 0
        # Rounding keeps 0.3 out of the bucket below it when buckets are 0.1 wide.
        return np.floor(np.round((seconds - start) / (self.count * SECONDS[self.unit]), 9))


def ordering_columns(settings: ReadingSettings) -> list[str]:
    """`data.order_by`, or else the column of the innermost bucket."""
    buckets = [key.column for key in map(LevelKey.parse, settings.levels) if key.count]
    return settings.order_by or buckets[-1:]


def inner_keys(levels: Sequence[LevelKey]) -> list[str]:
    """The columns that name a sample's groups. A bucket is no key."""
    return [key.column for key in levels[1:] if not key.count]


class EventTime(Plain):
    """Which of the columns that order rows give an event's time.

    It holds places and not names, since a later source may name its columns differently.

    Attributes:
        place: that of the time in `data.order_by`. Any before it, such as a counter, only order rows.
        has_clock: the time is a day, and the next column is the time of day.
    """

    place: int = 0
    has_clock: bool = False

    def columns(self, order: Sequence[str]) -> Sequence[str]:
        """If a later source is ordered by fewer columns, its first is the time."""
        return order[self.place : self.place + 1 + self.has_clock] or order[:1]


class EventTable(Plain):
    """One of several tables of events.

    Attributes:
        name: its value in the field `table`.
        time: the column of its times.
        fields: the other columns that are read from it.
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


class TableLayout(Plain):
    """What a schema keeps about a long table and the tables joined to it.

    Attributes:
        levels: `data.levels`, as given or implied.
        events: with `data.events`, the source and then each of those tables.
        takes_own_keys: those tables give rows only for the keys that the source has.
        times: the format of each column that ordered rows, put them in buckets or cut them off.
        other_times: the format of any other column that is later named for one of those jobs.
        lookups: the used columns of the `data.join` tables.
        id_field: what names the samples, if hiernn chose that.
        refused_keys: the spellings of a gap that no key may have.
        has_whole_days: the events, or those of one table, are dated only by their day.
        pinned: the columns whose earliest value stands for a history's, even if they change.
        filled: the columns that only one line of an order has, such as its status: 1 the first, -1 the last.
        moves_late_rows: where groups overlap in time, rows move so that no forecast sees its future.
        keeps_time_order: they move with their targets, and not only as a forecast's inputs.
        shared_order: how much of `data.order_by` compares the rows of different groups. The rest
            restarts in each group, as steps 1, 2, 3 do.
    """

    levels: tuple[str, ...] = ()
    event_time: EventTime = EventTime()
    events: tuple[EventTable, ...] = ()
    takes_own_keys: bool = False
    times: dict[str, TimeFormat] = {}
    other_times: TimeFormat = TimeFormat()
    lookups: tuple[Lookup, ...] = ()
    id_field: str | None = None
    refused_keys: Spellings = KEY_GAPS
    has_whole_days: bool = False
    pinned: tuple[str, ...] = ()
    filled: dict[str, int] = {}
    moves_late_rows: bool = True
    keeps_time_order: bool = False
    shared_order: SharedOrder = "time"

    @property
    def holds_lookups(self) -> bool:
        """Whether it has lookup tables, and needs none of their files."""
        return bool(self.lookups) and all(lookup.content for lookup in self.lookups)

    @property
    def may_move_rows(self) -> bool:
        return self.moves_late_rows and self.shared_order != "none"

    def time_format(self, name: str) -> TimeFormat:
        return self.times.get(name, self.other_times)

    def joins(self, wanted: Sequence[str], present: Sequence[str]) -> tuple[Joins, list[str]]:
        """The lookups that add those `wanted` fields which are not `present`; and the fields to read."""
        joins: Joins = []
        for lookup in reversed(self.lookups):
            if names := [it for it in lookup.names if it in wanted and not find(it, present)]:
                wanted = [*(name for name in wanted if name not in names), lookup.key]
                joins.insert(0, (lookup, names))
        return joins, list(dict.fromkeys(wanted))

    def with_keys(self, settings: ReadingSettings) -> Self:
        """With the formats that keys such as `data.timezone` override."""

        def overridden(formats: Mapping[str, NumberFormat]) -> dict[str, NumberFormat]:
            return {name: writing.with_keys(settings) for name, writing in formats.items()}

        return self.updated(
            events=tuple(table.updated(numbers=overridden(table.numbers)) for table in self.events),
            times=overridden(self.times),
            other_times=self.other_times.with_keys(settings),
        )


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
        """With the seconds of each timed column, and of the events."""
        seconds = {}
        for name in self.timed:
            column = single_column(rows, name, log)
            times = self.layout.time_format(name).parse(column)
            if name in self.fallbacks:
                times = np.where(np.isnan(times), self.fallbacks[name], times)
            column.refuse(np.isnan(times), "is missing, so its row has no place in the order")
            rows, seconds[name] = rows.append_column(PARSED + name, pa.array(times)), times
        if not self.order:
            return rows
        if len(self.levels) > 1 and self.order[-1] not in self.event_columns:
            rows = rows.append_column(TIE_BREAK, rows[PARSED + self.order[-1]])
        times, *clock = (seconds[name] for name in self.event_columns)
        if clock:  # The sum is taken on the wall clock, because not every day is 24 hours long.
            writing = self.event_format
            times = writing.from_wall_clock(writing.wall_clock(times) + clock[0])
        return rows.append_column(EVENT_TIME, pa.array(times))

    def cutoff_key(self, name: str) -> str:
        """Its name among the formats, since one of the events' columns may have the same."""
        return f"labels:{name}" if name in self.order else name

    def cutoffs(self, column: Column) -> np.ndarray:
        """Their seconds. Cutoffs that training did not have are read as the events' times are."""
        writing = self.layout.times.get(self.cutoff_key(column.name), self.event_format)
        seconds = writing.parse(column)
        column.refuse(np.isnan(seconds), "is missing, but it is the cutoff")
        if self.layout.has_whole_days:
            times_of_day, time = self.event_format.wall_clock(seconds) % DAY, self.event_columns[0]
            dated = "one of the event tables" if self.layout.events else f"'{time}'"
            column.refuse(
                (times_of_day > 0) & (times_of_day < _LAST_MINUTE),
                f"is {{}}, but {dated} holds whole days, so it would see that day's later events. "
                "Give the cutoffs as dates or, if a column has the time of day, put it after "
                f"'{time}' in data.order_by",
            )
        return seconds

    def nested(
        self, rows: Block, numbers: range, names: Iterable[str], log: ReadLog
    ) -> dict[str, pa.Array]:
        """Some columns of parsed rows, in lists by the levels, for each of the samples `numbers`."""
        samples = to_numpy(rows[SAMPLE_NUMBER])
        by_time = stable_order(samples, *(to_numpy(rows[PARSED + name]) for name in self.order))
        samples = groups = samples[by_time]
        if self.layout.event_time.place and self.order:
            self._check_order(rows.select([EVENT_TIME, ORIGIN]).take(by_time), samples, log)
        starts = [samples.searchsorted(np.arange(numbers.start, numbers.stop + 1))]
        ranks = np.arange(len(rows), dtype=np.int32)
        for level in self.levels[1:]:
            firsts = first_equal(groups, self._keys(rows, level, log), by_time[ranks])
            regrouped = np.argsort(firsts, kind="stable")  # Groups go by their earliest row.
            ranks, groups = ranks[regrouped], firsts[regrouped]
            starts.append(run_bounds(groups))
        offsets = [inner.searchsorted(outer) for outer, inner in pairwise(starts)] + starts[-1:]

        wanted = {ORIGIN, EVENT_TIME, TIE_BREAK, *names}
        kept = (name for name in rows.schema.names if {name, name.removeprefix(ORIGIN)} & wanted)
        columns = {name: rows[name] for name in kept}
        if np.count_nonzero((order := by_time[ranks])[1:] < order[:-1]):
            columns = {name: pc.take(it, order, boundscheck=False) for name, it in columns.items()}
        columns[ROW_RANK] = pa.array(ranks)
        for bounds in (pa.array(it.astype(np.int32)) for it in reversed(offsets)):
            columns = {name: pa.ListArray.from_arrays(bounds, it) for name, it in columns.items()}
        return columns

    def _keys(self, rows: Block, level: LevelKey, log: ReadLog) -> pa.Array:
        """Those of an inner level."""
        name = level.column
        if level.count:
            seconds = to_numpy(rows[PARSED + name])
            is_static = np.isinf(seconds)  # Rows with no time have a bucket of their own.
            buckets = level.buckets(np.where(is_static, 0, seconds), self.layout.time_format(name))
            return pa.array(np.where(is_static, seconds, buckets))
        if TABLE_GROUP + name in rows.schema.names:
            return rows[TABLE_GROUP + name]
        if name in self.fallbacks:
            return rows[PARSED + name]
        column = single_column(rows, name, log)
        are_whole = pa.types.is_integer(column.array.type) and not column.array.null_count
        return column.array if are_whole else trimmed(as_keys(column))

    def _check_order(self, rows: Block, samples: np.ndarray, log: ReadLog) -> None:
        """A cutoff or a forecast sees the start of a history, so rows may not go back in time."""
        goes_back = (np.diff(to_numpy(rows[EVENT_TIME])) < 0) & (np.diff(samples) == 0)
        for row in np.flatnonzero(goes_back)[:1]:
            first, second = map(log.describe, rows[ORIGIN][row : row + 2].to_pylist())
            time = self.event_columns[0]
            raise HiernnError(
                f"{second} comes after {first} by '{self.order[0]}', but its '{time}' is earlier. "
                f"A model of the future reads rows in time order, so put '{time}' first in data.order_by."
            )


def single_column(rows: Block, name: str, log: ReadLog) -> Column:
    column = Column.of(rows, name, log)
    if column.has_lists:
        column.fail(0, "holds lists, so it cannot group or order rows")
    return column
