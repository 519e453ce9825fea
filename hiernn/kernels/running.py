"""Running statistics of series of numbers, read at any place in a history.

A *table* has a row for each series, which is all that is kept of its numbers so far.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hiernn.kernels.runtime import Kernel, subroutine

# A row. Visits are the distinct times. A faded count and a faded sum follow for each half-life.
_COUNT, _SUM, _SQUARES, _LOWEST, _HIGHEST, _FIRST, _LAST = range(7)
_VISITS, _BEGAN, _ENDED, _GAP_SQUARES, _LONGEST_GAP, _LAST_GAP, _FADED = range(7, 14)

NEVER = 1e30  # the time since something that has not happened
_ROUNDING = 1e-6  # A smaller spread than this, as a share of the mean, is only rounding.


class Statistic(IntEnum):
    COUNT = 0
    SHARE = 1
    RECENT_COUNT = 2
    SUM = 3
    RECENT_SUM = 4
    RECENT_RATE = 5
    SINCE_LAST = 6
    SINCE_FIRST = 7
    MEAN = 8
    RECENT_MEAN = 9
    SPREAD = 10
    LOWEST = 11
    HIGHEST = 12
    FIRST = 13
    LAST = 14
    CHANGE = 15
    RATE = 16
    MEAN_GAP = 17
    GAP_SPREAD = 18
    LONGEST_GAP = 19
    LAST_GAP = 20
    LATENESS = 21


class Events(NamedTuple):
    """The numbers that each group of a batch adds. They lie in several blocks, each in order of groups."""

    series: np.ndarray  # (numbers): each one's row in the table, or -1 if it has none
    numbers: np.ndarray  # (numbers)
    bounds: np.ndarray  # (blocks, groups + 1)
    gaps: np.ndarray  # (groups): the time by which each one moves its history's clock


class Readings(NamedTuple):
    """Where statistics are wanted: after a history's first groups and a tail, and then a wait."""

    starts: np.ndarray  # the history's first group
    stops: np.ndarray
    tail_starts: np.ndarray
    tail_stops: np.ndarray
    waits: np.ndarray
    asked: np.ndarray  # (readings, questions): series that differ from one reading to the next


class Columns(NamedTuple):
    series: np.ndarray  # A negative one, ~n, stands for a reading's question n.
    statistics: np.ndarray
    details: np.ndarray  # which half-life; or, for a share, the series whose sum is the whole


def empty_table(series: int, half_lives: int) -> np.ndarray:
    return np.zeros((series, _FADED + 2 * half_lives))


@Kernel
def read_statistics(
    table: np.ndarray,
    clock: float,
    half_lives: np.ndarray,
    events: Events,
    readings: Readings,
    order: np.ndarray,
    columns: Columns,
    found: np.ndarray,
) -> float:
    """Fill a row of `found` for each reading. `order` sorts the readings by start, and then by stop.

    The first history goes on from `table` and `clock`. The last leaves its state in the table, and
    its clock is returned.
    """
    start = stop = readings.starts[order[0]] if len(order) else 0
    for row in order:
        if readings.starts[row] != start:
            _forget(table, events, start, stop)
            start = stop = readings.starts[row]
            clock = 0.0
        clock = _add_groups(table, clock, half_lives, events, stop, readings.stops[row])
        stop, seen, now = readings.stops[row], table, clock
        first, end = readings.tail_starts[row], readings.tail_stops[row]
        if first < end:  # Later readings see these groups whole, so this one works on a copy.
            seen = table.copy()
            now = _add_groups(seen, clock, half_lives, events, first, end)
        now += readings.waits[row]
        for column, series in enumerate(columns.series):
            own = series if series >= 0 else readings.asked[row, ~series]
            statistic, detail = columns.statistics[column], columns.details[column]
            found[row, column] = _statistic(seen, own, statistic, detail, half_lives, now)
    return clock


@subroutine
def _forget(table: np.ndarray, events: Events, start: int, stop: int) -> None:
    for bounds in events.bounds:
        for series in events.series[bounds[start] : bounds[stop]]:
            if series >= 0:
                table[series, _COUNT] = 0


@subroutine
def _add_groups(
    table: np.ndarray, clock: float, half_lives: np.ndarray, events: Events, start: int, stop: int
) -> float:
    series, numbers, bounds, gaps = events
    for group in range(start, stop):
        clock += gaps[group]
        for block in range(len(bounds)):
            for place in range(bounds[block, group], bounds[block, group + 1]):
                if series[place] >= 0:
                    _add(table[series[place]], numbers[place], clock, half_lives)
    return clock


@subroutine
def _add(row: np.ndarray, number: float, now: float, half_lives: np.ndarray) -> None:
    if not row[_COUNT]:
        for place in range(len(row)):
            row[place] = 0
        row[_LOWEST] = row[_HIGHEST] = row[_FIRST] = number
        row[_VISITS], row[_BEGAN], row[_ENDED] = 1, now, now
    gap = now - row[_ENDED]
    if gap:
        row[_GAP_SQUARES] += _more_squares(gap, row[_VISITS] - 1, row[_ENDED] - row[_BEGAN])
        row[_LONGEST_GAP], row[_LAST_GAP] = max(row[_LONGEST_GAP], gap), gap
        row[_VISITS], row[_ENDED] = row[_VISITS] + 1, now
    for scale in range(len(half_lives)):
        kept, place = np.exp2(-gap / half_lives[scale]) if gap else 1.0, _FADED + 2 * scale
        row[place], row[place + 1] = kept * row[place] + 1, kept * row[place + 1] + number
    row[_SQUARES] += _more_squares(number, row[_COUNT], row[_SUM])
    row[_COUNT], row[_SUM], row[_LAST] = row[_COUNT] + 1, row[_SUM] + number, number
    row[_LOWEST], row[_HIGHEST] = min(row[_LOWEST], number), max(row[_HIGHEST], number)


@subroutine
def _more_squares(number: float, count: float, total: float) -> float:
    """What a number adds to the squared deviations of those before it, by Welford's method."""
    return (number - total / count) ** 2 * count / (count + 1) if count else 0.0


@subroutine
def _spread(squares: float, count: float, total: float) -> float:
    spread = math.sqrt(squares / count)
    return spread if spread > _ROUNDING * abs(total / count) else 0.0


@subroutine
def _statistic(
    table: np.ndarray, series: int, statistic: int, detail: int, half_lives: np.ndarray, now: float
) -> float:
    """It is NaN where there are too few numbers to tell."""
    row = table[series]
    count, faded = row[_COUNT], _FADED + 2 * detail
    if not count:
        if statistic <= Statistic.RECENT_RATE:
            return 0.0
        return NEVER if statistic == Statistic.SINCE_LAST else math.nan
    since_last, gaps, span = now - row[_ENDED], row[_VISITS] - 1, row[_ENDED] - row[_BEGAN]
    match statistic:
        case Statistic.COUNT:
            return count
        case Statistic.SHARE:
            return count / max(table[detail, _SUM], 1.0)
        case Statistic.RECENT_COUNT:
            return row[faded] * np.exp2(-since_last / half_lives[detail])
        case Statistic.SUM:
            return row[_SUM]
        case Statistic.RECENT_SUM:
            return row[faded + 1] * np.exp2(-since_last / half_lives[detail])
        case Statistic.RECENT_RATE:
            # A history counts as a little older than it is, or its first event would be a huge rate.
            age = since_last + span + half_lives[len(half_lives) // 2]
            half_life = half_lives[detail]
            faded_age = (1 - np.exp2(-age / half_life)) * half_life / math.log(2)
            return row[faded + 1] * np.exp2(-since_last / half_life) / faded_age
        case Statistic.SINCE_LAST:
            return since_last
        case Statistic.SINCE_FIRST:
            return since_last + span
        case Statistic.MEAN:
            return row[_SUM] / count
        case Statistic.RECENT_MEAN:
            return row[faded + 1] / row[faded]
        case Statistic.SPREAD:
            return _spread(row[_SQUARES], count, row[_SUM])
        case Statistic.LOWEST:
            return row[_LOWEST]
        case Statistic.HIGHEST:
            return row[_HIGHEST]
        case Statistic.FIRST:
            return row[_FIRST]
        case Statistic.LAST:
            return row[_LAST]
        case Statistic.CHANGE:
            return row[_LAST] - row[_FIRST]
        case Statistic.RATE:
            return row[_SUM] / (since_last + span + half_lives[0])
        case Statistic.MEAN_GAP if gaps:
            return span / gaps
        case Statistic.GAP_SPREAD if gaps:
            return _spread(row[_GAP_SQUARES], gaps, span)
        case Statistic.LONGEST_GAP if gaps:
            return row[_LONGEST_GAP]
        case Statistic.LAST_GAP if gaps:
            return row[_LAST_GAP]
        case Statistic.LATENESS if gaps:
            return since_last * gaps / span
    return math.nan


@Kernel
def interpolate(
    found: np.ndarray, bounds: np.ndarray, knots: np.ndarray, scores: np.ndarray
) -> None:
    """`np.interp` in place, where each column has its own run of the knots. NaN becomes 0."""
    for row in found:
        for column, number in enumerate(row):
            low, high = bounds[column], bounds[column + 1] - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if knots[middle] <= number else (low, middle)
            along = min(max((number - knots[low]) / (knots[high] - knots[low]), 0.0), 1.0)
            score = scores[low] + along * (scores[high] - scores[low])
            row[column] = 0.0 if math.isnan(number) else score
