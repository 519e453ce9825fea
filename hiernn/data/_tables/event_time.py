"""Which of the columns that order rows give an event's time."""

from collections.abc import Mapping, Sequence

import numpy as np

from hiernn.data._parse.dates import local_to_utc
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain


class EventTime(Plain):
    """It holds places and not names, since a later source may name its columns differently.

    Attributes:
        place: that of the time in `data.order_by`. Any before it, such as a counter, only order rows.
        has_clock: the time is a day, and the next column is the time of day.
    """

    place: int = 0
    has_clock: bool = False

    def columns(self, order: Sequence[str]) -> Sequence[str]:
        """If a later source is ordered by fewer columns, its first is the time."""
        wanted = order[self.place : self.place + 1 + self.has_clock]
        return wanted or order[:1]

    def seconds(
        self, parsed: Mapping[str, np.ndarray], order: Sequence[str], writing: TimeFormat
    ) -> np.ndarray:
        """`parsed` has the seconds of each column, and `writing` is the format of the time's."""
        time, *clock = self.columns(order)
        if not clock:
            return parsed[time]
        # The sum is taken on the wall clock, because a day on which clocks change is not 24 hours long.
        return local_to_utc(writing.wall_clock(parsed[time]) + parsed[clock[0]], writing.zone)
