"""The period that a source's events wholly cover, within which a backtest's windows must lie."""

import logging

import numpy as np

from hiernn.data._cutoffs.future_settings import FutureSettings
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._parse.clock import Coverage
from hiernn.data._samples import EVENT_TIMES, Samples
from hiernn.data._store import Store
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)

_TIMES_SAMPLED = 2_000_000
_SPARSE = 1 / 20  # With less than this share of the usual rate of events, a stretch is not covered.
_SLOW_START = 200  # Data often begins slowly, so a start that lacks fewer events than this is kept.


def period_of(store: Store, layout: Cutoffs, future: FutureSettings) -> Coverage:
    """`future.start` and `future.end`, or else the bulk of the events and of those that give labels."""
    whole, horizon, clock = store.manifest.coverage, future.duration("horizon"), layout.clock
    assert whole
    assert horizon
    period = whole
    for column in (EVENT_TIMES, *(outcome.stored_columns[0] for outcome in layout.outcomes)):
        period = _bulk_of(_some(store.samples, column), period, horizon.seconds / 4)
    starts_late, ends_early = period.first > whole.first, period.last < whole.last
    if (starts_late and not future.start) or (ends_early and not future.end):
        _log.info(
            f"The events run {clock.spell_range(whole)}, but the bulk of those that give labels run "
            f"{clock.spell_range(period)}, so the windows lie there (future.start, future.end)."
        )
    if future.start:
        period = period._replace(first=float(clock.parse(future.start, "future.start")[0]))
    if future.end:  # With no resolution, the last time vouches for nothing after it.
        period = Coverage(period.first, float(clock.parse(future.end, "future.end")[0]), 0)
    if period.first > period.last:
        raise HiernnError(
            f"future.start and future.end leave no period: it would run {clock.spell_range(period)}."
        )
    return period


def check_tables(period: Coverage, layout: Cutoffs, future: FutureSettings) -> None:
    """A table that ends before the others was exported earlier or was retired. Its rows cannot say."""
    horizon, spell = future.duration("horizon"), layout.clock.spell
    assert horizon
    tables = (entry for one in layout.outcomes for entry in one.table_ends.items())
    for name, (end, silence) in tables:
        if not future.end and period.last - end > _telling(silence, horizon.seconds / 2):
            raise HiernnError(
                f"The table '{name}' gives labels, but it ends at {spell(end)}, and the others go on "
                f"to {spell(period.last)}. Set future.end to the time up to which all are complete, "
                "or count only some tables, as in future.where=table:NAME."
            )


def _telling(longest_silence: float, most: float) -> float:
    """How long some events must be silent to have stopped."""
    return min(most, max(2 * longest_silence, most / 5))


def _bulk_of(times: np.ndarray, coverage: Coverage, slack: float) -> Coverage:
    """The coverage without a sparse stretch at either end. One that is longer than `slack` is no pause.

    Stray rows, birth dates, and the time after one table's export all leave such a stretch. Each
    event counts 1 for a period and each moment a little against it, and the best period wins.
    """
    inside = times[(coverage.first <= times) & (times <= coverage.last)]
    times = np.sort(np.append(inside, (coverage.first, coverage.last)))
    low, high = len(times) // 4, 3 * len(times) // 4
    usual_rate = (high - low) / max(times[high] - times[low], 4 * slack)
    gains = np.arange(len(times)) - _SPARSE * usual_rate * (times - times[low])
    first, last = times[gains[: low + 1].argmin()], times[high + gains[high:].argmax()]
    is_late = first - coverage.first > max(slack, _SLOW_START / usual_rate)
    silence = _telling(np.diff(times[low : high + 1]).max(initial=0), slack)
    return coverage._replace(
        first=float(first) if is_late else coverage.first,
        last=float(last) if coverage.last - last > silence else coverage.last,
    )


def _some(samples: Samples, column: str) -> np.ndarray:
    step = 1 + len(samples.columns[column]) // _TIMES_SAMPLED
    return np.concatenate([piece.column(column)[::step].copy() for piece in samples.pieces()])
