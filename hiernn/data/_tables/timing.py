"""Putting one source's events and its cutoffs on one clock, so that no cutoff sees a later event."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column, Journal, to_numpy
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.times import TimeFormat
from hiernn.data._tables.event_time import EventTime
from hiernn.data._tables.time_columns import TimeColumns
from hiernn.errors import HiernnError

_LAST_MINUTE = DAY - 60  # A cutoff at 23:59 is a way to write the end of a day.

# Gives a column's seconds, a block at a time.
Reread = Callable[[str], Iterable[np.ndarray]]


class Timing:
    """Show it any cutoffs, and survey the rows. Then `settle` it, and ask for either's seconds.

    Args:
        order: the columns that order rows.
        trained: a model's choice among those, unless this is its training data.
        has_events: the first of them holds the times of several tables, and is the only one that does.
    """

    def __init__(
        self,
        order: Sequence[str],
        times: TimeColumns,
        trained: EventTime | None,
        journal: Journal,
        *,
        has_events: bool,
    ) -> None:
        self.order, self._times, self._journal = order, times, journal
        self._is_chosen, self._has_events = trained is not None, has_events
        self._cutoffs: Column | None = None
        self.event_time = trained or EventTime()
        self.is_needed = False  # Whether the events will be compared with cutoffs of any kind.

    def show_cutoffs(self, column: Column) -> None:
        self._cutoffs, self.is_needed = column, True
        self._times.survey(column, self._cutoff_key)

    @property
    def format(self) -> TimeFormat:
        """That of the events' times."""
        return self._times.format(self._time)

    def settle(self, reread: Reread) -> None:
        if self._has_events:
            self._refuse_separate_clock()
        elif self.is_needed and not self._is_chosen:
            self.event_time = self._choose(reread)
        if self._cutoffs is None:
            return
        self._times.align([self._time, self._cutoff_key])
        if not self.format.nature or not self._times.format(self._cutoff_key).nature:
            self._refuse_numbers_beside_text()
        elif self.format.nature == "dates" and not self.event_time.has_clock:
            self._warn_of_whole_days(reread)

    def events(self, parsed: Mapping[str, np.ndarray]) -> np.ndarray:
        """The seconds of some rows, given those of each column that orders them."""
        return self.event_time.seconds(parsed, self.order, self.format)

    def cutoffs(self) -> np.ndarray:
        assert self._cutoffs is not None
        seconds = self._times.format(self._cutoff_key).parse(self._cutoffs)
        self._cutoffs.refuse(np.isnan(seconds), "is missing, but it is the cutoff")
        return seconds

    def check_order(self, seconds: pa.Array, samples: pa.Array, origins: pa.Array) -> None:
        """What a cutoff sees must be the start of a history, so sorted rows may not go back in time."""
        if not self.event_time.place:
            return
        goes_back = (np.diff(to_numpy(seconds)) < 0) & (np.diff(to_numpy(samples)) == 0)
        for row in np.flatnonzero(goes_back)[:1]:
            first, second = map(self._journal.describe, origins[row : row + 2].to_pylist())
            raise HiernnError(
                f"{second} comes after {first} by "
                f"'{self.order[0]}', but its '{self._time}' is earlier. With cutoffs, rows go in "
                f"time order, so put '{self._time}' first in data.order_by."
            )

    @property
    def _time(self) -> str:
        return self.event_time.columns(self.order)[0]

    @property
    def _cutoff_key(self) -> str:
        """The label table's column may have the name of one of the events' columns."""
        assert self._cutoffs is not None
        name = self._cutoffs.name
        return f"labels:{name}" if name in self.order else name

    def _choose(self, reread: Reread) -> EventTime:
        """The first column of the cutoffs' nature. With no label table, that is dates if there are any."""
        natures = [self._times.format(name).nature for name in self.order]
        wanted = self._times.format(self._cutoff_key).nature if self._cutoffs else "dates"
        place = natures.index(wanted) if wanted in natures else 0
        has_clock = (
            natures[place : place + 2] == ["dates", "durations"]
            and self._are_days(self.order[place], reread)
            and all((seconds <= DAY).all() for seconds in reread(self.order[place + 1]))
        )
        chosen = EventTime(place=place, has_clock=has_clock)
        if len(self.order) > 1:
            columns = " and ".join(f"'{name}'" for name in chosen.columns(self.order))
            self._journal.note(
                f"time among data.order_by, in {columns}, that cutoffs are set against"
            )
        return chosen

    def _are_days(self, name: str, reread: Reread) -> bool:
        readings = (
            self._times.format(name).wall_clock(seconds[np.isfinite(seconds)])
            for seconds in reread(name)
        )
        return not any((reading % DAY).any() for reading in readings)

    def _warn_of_whole_days(self, reread: Reread) -> None:
        times_of_day = self.format.wall_clock(self.cutoffs()) % DAY
        cuts_a_day = ((times_of_day > 0) & (times_of_day < _LAST_MINUTE)).any()
        if cuts_a_day and self._are_days(self._time, reread):
            self._journal.warn(
                f"'{self._time}' holds whole days, but some cutoffs have a time of day, and so see "
                "all of that day's events, even later ones. If another column has the time of day, "
                f"written like 13:45, put it after '{self._time}' in data.order_by."
            )

    def _refuse_separate_clock(self) -> None:
        natures = [self._times.format(name).nature for name in self.order[:2]]
        if natures == ["dates", "durations"]:
            raise HiernnError(
                f"With data.events, each table has its times in one column, so join "
                f"'{self.order[0]}' and '{self.order[1]}' into one."
            )

    def _refuse_numbers_beside_text(self) -> None:
        """The formats of older models do not say what their columns held."""
        if self._times.holds_numbers(self._time) != self._times.holds_numbers(self._cutoff_key):
            raise HiernnError(
                f"One of '{self._time}' and the cutoff '{self._cutoff_key}' holds plain numbers "
                "and the other times, so they cannot be compared. Write both the same way."
            )
