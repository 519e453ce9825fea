"""How a long table's rows become samples: what the settings say, and what training decided."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import MONTHS, SECONDS, UNITS
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain
from hiernn.data._tables.joins import Lookup
from hiernn.errors import HiernnError

_HOUR = SECONDS["h"]
_FIRST_MONDAY = 4 * DAY  # 1970 began on a Thursday.


@dataclass(frozen=True)
class LevelKey:
    """An entry of `data.levels`: a key column, or a bucket of time such as `time:1h`."""

    column: str
    count: float = 0  # A bucket is so many units long. A plain key has zero.
    unit: str = ""

    @classmethod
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
        moves_late_rows: in a forecast's inputs, a row joins the group during which it happened.
    """

    levels: tuple[str, ...] = ()
    event_time: EventTime = EventTime()
    events: tuple[EventTable, ...] = ()
    takes_own_keys: bool = False
    times: dict[str, TimeFormat] = {}
    other_times: TimeFormat = TimeFormat()
    lookups: tuple[Lookup, ...] = ()
    moves_late_rows: bool = True

    def time_format(self, name: str) -> TimeFormat:
        return self.times.get(name, self.other_times)

    def with_keys(self, settings: ReadingSettings) -> Self:
        """With the formats that keys such as `data.timezone` override."""
        events = tuple(
            table.updated(
                numbers={name: it.with_keys(settings) for name, it in table.numbers.items()}
            )
            for table in self.events
        )
        times = {name: writing.with_keys(settings) for name, writing in self.times.items()}
        return self.updated(
            events=events, times=times, other_times=self.other_times.with_keys(settings)
        )
