"""What a schema keeps about a model whose samples are histories as of a cutoff."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._parse.clock import MONTHS, Clock, Duration, limits_of
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain

ONE_DAY = Duration(count=1, unit="d")


def moved_by(times: np.ndarray, span: Duration, clock: Clock, repeats: int = 1) -> np.ndarray:
    """Months lead from one month's last day to another's, so that monthly bills fall one to a window."""
    moved = clock.moved(times, span, repeats)
    if span.unit not in MONTHS:
        return moved
    next_day = clock.moved(clock.moved(times, ONE_DAY), span, repeats)
    return np.maximum(moved, clock.moved(next_day, ONE_DAY, -1))


class Schedule(Plain):
    """The `future.*` keys, worked out for some data.

    Attributes:
        cutoffs: by split, in order.
        is_inclusive: an event at a cutoff is seen, and so one at the start of a window is not in it.
        data_end: the end of the period that the training data covers.
        resolution: the largest round step that all of its times lie on.
        censored_at: the windows of earlier cutoffs end here at the latest. Only waits can bear that.
        given_test, given_end: `future.test` and `future.end`, as they were given.
    """

    horizon: Duration
    gap: Duration = Duration()
    active: Duration | None = None
    is_inclusive: bool = False
    cutoffs: dict[str, list[float]] = {}
    data_end: float = 0
    resolution: float = 0
    censored_at: float | None = None
    given_test: list[str] = []
    given_end: list[str] = []

    def windows(self, cutoffs: np.ndarray, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
        """Where each cutoff's window starts, and where it ends."""
        starts = moved_by(cutoffs, self.gap, clock)
        ends, last = moved_by(starts, self.horizon, clock), self.censored_at
        return starts, ends if last is None else np.where(cutoffs < last, ends.clip(max=last), ends)

    def window_in_words(self) -> str:
        horizon = self.horizon.in_words()
        if self.gap.count:
            return f"in the {horizon} that begin {self.gap.in_words()} later"
        return f"in the next {horizon}"

    def limits(self, times: np.ndarray) -> np.ndarray:
        """An event counts as before a time if it is below that time's limit."""
        return limits_of(times, is_inclusive=self.is_inclusive)

    def active_from(self, cutoffs: np.ndarray, clock: Clock) -> np.ndarray | None:
        """A history is asked at a cutoff only if it has an event from this time on."""
        return self.limits(clock.moved(cutoffs, self.active, -1)) if self.active else None


class Cutoffs(Plain):
    """The cutoffs come from a label table or, for a question about the future, from a schedule.

    Attributes:
        is_single_pass: the model is causal, so it answers at all of a history's cutoffs in one pass.
        format, has_dates: those of the events' times.
        outcomes: for a question about the future, that of each target.
    """

    learned = ("schedule",)

    is_single_pass: bool
    format: TimeFormat
    has_dates: bool
    outcomes: tuple[Outcome, ...] = ()
    schedule: Schedule | None = None

    def asking(self, outcomes: Iterable[Outcome]) -> Self:
        return self.updated(outcomes=tuple(outcomes))

    @property
    def clock(self) -> Clock:
        return Clock(self.format, self.has_dates)
