"""Columns of each row that were worked out from the rows after it, as SQL's LEAD does."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hiernn.data._blocks import run_bounds, stable_order

_FEWEST, _FEWEST_BROKEN = 10, 3
_LEAST_EQUAL, _LEAST_MARKED = 0.95, 0.98


class Steps(NamedTuple):
    """Some histories' rows, moments or groups, with the least and the greatest value of a column in each."""

    owners: np.ndarray
    times: np.ndarray
    least: np.ndarray
    greatest: np.ndarray

    @classmethod
    def of(cls, owners: np.ndarray, times: np.ndarray, values: np.ndarray) -> Self:
        """Rows in order of time. A missing value is minus infinity."""
        values = np.nan_to_num(values.astype(float), nan=-np.inf, posinf=0)
        rows = np.flatnonzero(np.isfinite(times))
        return cls(owners, times, values, values).take(
            rows[stable_order(owners[rows], times[rows])]
        )

    def take(self, index: np.ndarray) -> Self:
        return type(self)(*(column[index] for column in self))

    def moments(self) -> Self:
        """Rows that tie are one step, since their order is arbitrary."""
        starts = run_bounds(self.owners + 1j * self.times)[:-1]
        least = np.minimum.reduceat(self.least, starts)
        greatest = np.maximum.reduceat(self.greatest, starts)
        return self.take(starts)._replace(least=least, greatest=greatest)

    @property
    def goes_on(self) -> np.ndarray:
        """Whether each step has a later one in its history."""
        return np.diff(self.owners, append=-1) == 0


def marks_last(rows: Steps, *, are_whole: bool = True) -> bool:
    """Whether the last step of every history, and no other, has a gap, the least value or a flag.

    A count of later events does. An event such as a cancellation does not, since some keys go on.
    If the histories are cut short, it can only say that no other step has the mark.
    """
    known = rows.take(rows.least > -np.inf)
    # Among codes that rise with a process's stages, the greatest is that of a real last event.
    is_flag = len(np.unique(known.least)) == 2
    for own, extreme in ((rows, np.min), (known, np.min), (known, np.max)):
        if not len(own.times) or (extreme is np.max and not is_flag):
            continue
        steps, mark = own.moments(), extreme(own.least)
        is_marked, goes_on = (steps.least == mark) | (steps.greatest == mark), steps.goes_on
        is_last = ~goes_on & np.roll(goes_on, 1)
        marked = is_marked & is_last
        # A value of the calendar marks the end of a panel, and a visit's number that of a protocol.
        is_early = steps.times[marked] < steps.times[goes_on].max(initial=-np.inf)
        lengths = np.bincount(steps.owners)[steps.owners[marked]]
        is_telling = is_early.sum() >= _FEWEST and np.ptp(lengths) > 0
        cases = (is_marked & goes_on).sum() + (is_last if are_whole else marked).sum()
        if is_telling and marked.sum() >= _LEAST_MARKED * cases:
            return True
    return False


def foretells_next(rows: Steps, ends: np.ndarray, units: Sequence[float], step: float) -> bool:
    """Whether the values are the time of the next step, or the wait for it in one of some `units`.

    Args:
        ends: for each history, the time up to which its events are known.
        units: none if the values are times.
        step: how far rounding may have moved a value.
    """
    if not len(known := np.flatnonzero(rows.least > -np.inf)):
        return False
    steps, lasts = rows.take(known).moments(), np.full(len(ends), -np.inf)
    np.maximum.at(lasts, rows.owners, rows.times)
    gaps = np.where(steps.goes_on, np.diff(steps.times, append=0), np.nan)
    # A steady wait could have been guessed.
    is_telling = (np.abs(gaps - np.roll(gaps, 1)) > 2 * step) & (gaps > 2 * step)
    waits = (steps.times + steps.greatest * unit for unit in units)
    for promised in waits if units else [steps.greatest]:
        kept = (np.abs(promised - steps.times - gaps)[is_telling] <= step).sum()
        # What was booked in advance is not always kept.
        is_due = (lasts[steps.owners] + step < promised) & (
            promised < ends[steps.owners] - 2 * step
        )
        is_booked = len(np.unique(promised[is_due])) >= _FEWEST_BROKEN
        if kept >= max(_FEWEST, _LEAST_EQUAL * is_telling.sum()) and not is_booked:
            return True
    return False
