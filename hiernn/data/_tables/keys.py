"""The entries of `data.levels`: a key column, or a bucket of time such as `time:1h`."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import MONTHS, SECONDS, UNITS
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.times import TimeFormat
from hiernn.errors import HiernnError

_HOUR = SECONDS["h"]
_FIRST_MONDAY = 4 * DAY  # 1970 began on a Thursday.


@dataclass(frozen=True)
class LevelKey:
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


def order_fallbacks(settings: ReadingSettings, *, has_events: bool) -> dict[str, float]:
    """The ordering columns in which a value may be missing, and what stands in for it."""
    order = ordering_columns(settings)
    # A table of `data.events` may lack the columns that break ties. Its rows then come last.
    fallbacks = dict.fromkeys(order[1:] if has_events else (), np.inf)
    # In MEDS a row with no time is a static fact, which comes before every event.
    return fallbacks | dict.fromkeys(order[:1] if settings.meds else (), -np.inf)
