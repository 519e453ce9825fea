"""Where events have their bulk, whatever stray rows, birth dates or lone keys lie around it."""

from functools import cached_property

import numpy as np

from hiernn.data._blocks import run_bounds
from hiernn.data._parse.clock import Coverage

_TIMES_KEPT = 2_000_000
# With less than the first share of the usual rate of events, a stretch is not covered. With less
# than the second it may not be.
_SPARSE, _THIN = 1 / 20, 1 / 4
_FAR_DENSER = 10
_SLOW_START = 200  # Data often begins slowly, so a start that lacks fewer events than this is kept.
_BEYOND_CHANCE = 3  # Random events fall so far short of `_THIN` about once in 100,000 times.


def telling_silence(longest_silence: float, most: float) -> float:
    """How long some events must be silent to have stopped."""
    return min(most, max(2 * longest_silence, most / 5))


class Activity:
    """The times of some events. Within a quarter of `horizon`, no key counts for more than a usual one."""

    def __init__(self, horizon: float) -> None:
        self._horizon, self._step = horizon, 1
        self._events = [np.zeros((2, 0))]  # times, and weights

    def add(self, times: np.ndarray, counts: np.ndarray) -> None:
        """Whole histories, which have `counts` events each."""
        owners = np.arange(len(counts)).repeat(counts)[np.isfinite(times)]
        if not len(times := times[np.isfinite(times)]):
            return
        sizes = np.diff(run_bounds(owners + 1j * (times // (self._horizon / 4))))
        weights = np.minimum(1 / sizes, 1 / np.median(sizes)).repeat(sizes)
        self._events.append(np.stack([times[:: self._step], weights[:: self._step] * self._step]))
        if sum(part.shape[1] for part in self._events) > _TIMES_KEPT:
            self._events, self._step = (
                [np.hstack(self._events)[:, ::2] * [[1], [2]]],
                2 * self._step,
            )

    def within(self, coverage: Coverage) -> "Bulk":
        times, weights = np.hstack(self._events)
        is_inside = (coverage.first <= times) & (times <= coverage.last)
        times, places = np.unique(np.append(coverage[:2], times[is_inside]), return_inverse=True)
        return Bulk(times, np.bincount(places[2:], weights[is_inside], len(times)), self._horizon)


class Bulk:
    """The usual rate is that of the *core*: the shortest span that has half of the events.

    Each event counts for a stretch of time, and each moment a little against it. So stray rows,
    birth dates and the time after one table's export all lose more than they gain.
    """

    def __init__(self, times: np.ndarray, weights: np.ndarray, horizon: float) -> None:
        self._times, self._totals, self._horizon = times, weights.cumsum(), horizon
        self._before = self._totals - weights
        half, quarter = self._densest(1 / 2), self._densest(1 / 4)
        # Where most rows are births, any half has some. One busy day is no core, though.
        is_core = (
            quarter[2] > _FAR_DENSER * half[2] and times[quarter[1]] - times[quarter[0]] > horizon
        )
        self._low, self._high, self._rate = quarter if is_core else half

    def _densest(self, share: float) -> tuple[int, int, float]:
        """The first and last places of the shortest span with that share of the events, and its rate."""
        times, weight = self._times, share * self._totals[-1]
        ends = self._totals.searchsorted(self._before + weight)
        low = int((np.append(times, np.inf)[ends] - times).argmin())
        high = max(low, int(ends[low]))
        return low, high, weight / max(times[high] - times[low], self._horizon)

    @property
    def first(self) -> float:
        times = self._times
        first = times[(self._before - self._cost(_SPARSE))[: self._low + 1].argmin()]
        wait = first - times[0]
        is_late = wait > self._horizon / 4 and wait * self._rate > _SLOW_START
        return float(first if is_late else times[0])

    @property
    def last(self) -> float:
        times = self._times
        # A tail whose rate is about `_SPARSE` would end the first of these anywhere in it.
        last, sure = (times[self._peak(self._totals - self._cost(n * _SPARSE))] for n in (1, 2))
        return float(sure if times[-1] - last > self._silence else times[-1])

    def thins_at(self, covered: float = -np.inf) -> float | None:
        """The time after which events are suddenly few, unless that may be chance or a usual pause.

        All up to `covered` is known to be whole, however few its events.
        """
        times, totals, horizon = self._times, self._totals, self._horizon
        start = int(times.searchsorted(self.first))
        for share in (_THIN, _SPARSE):
            gains = totals - self._cost(share)
            peak, core = self._peak(gains), gains[self._low : self._high + 1]
            pause = (np.maximum.accumulate(core) - core).max()
            recent = int(times.searchsorted(times[peak] - horizon))
            # After a busy season, events fall back to the rate that they had before it.
            rate = min(self._rate_over(recent, peak), self._rate_over(start, peak))
            is_sudden = totals[-1] - totals[peak] < _THIN * rate * (times[-1] - times[peak])
            is_deep = gains[peak] - gains[-1] > max(_BEYOND_CHANCE * share / _THIN, 2 * pause)
            is_open = share == _SPARSE or times[peak] > covered - horizon
            is_long = times[-1] - max(times[peak], covered) > self._silence
            if is_sudden and is_deep and is_open and is_long:
                return float(times[peak])
        return None

    def _rate_over(self, first: int, last: int) -> float:
        """That of the events between two places, over at least a horizon."""
        span = max(self._times[last] - self._times[first], self._horizon)
        return (self._totals[last] - self._before[first]) / span

    def _cost(self, share: float) -> np.ndarray:
        return share * self._rate * (self._times - self._times[self._low])

    def _peak(self, gains: np.ndarray) -> int:
        return self._high + int(gains[self._high :].argmax())

    @cached_property
    def _silence(self) -> float:
        gaps = np.diff(self._times[self._low : self._high + 1])
        return telling_silence(gaps.max(initial=0), self._horizon / 4)
