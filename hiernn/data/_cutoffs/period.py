"""The period that a source's events wholly cover, within which a backtest's windows must lie."""

import logging
import math

from hiernn.data._cutoffs.activity import Activity, telling_silence
from hiernn.data._cutoffs.future_settings import FutureSettings
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._parse.clock import Coverage
from hiernn.data._samples import EVENT_TIMES
from hiernn.data._store import Store
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)


def period_of(store: Store, layout: Cutoffs, future: FutureSettings) -> Coverage:
    """`future.start` and `future.end`, or else the bulk of the events and of those that give labels."""
    whole, horizon, clock = store.manifest.coverage, future.duration("horizon"), layout.clock
    assert whole
    assert horizon
    columns = EVENT_TIMES, *(outcome.stored_columns[0] for outcome in layout.outcomes)
    period, activities = whole, [_activity(store, column, horizon.seconds) for column in columns]
    for activity in activities:
        bulk = activity.within(period)
        period = period._replace(first=bulk.first, last=bulk.last)
    covered = layout.schedule.data_end if layout.schedule else -math.inf
    for activity in () if future.end else activities:
        if (thin := activity.within(period).thins_at(covered)) is None:
            continue
        if not layout.schedule:
            raise HiernnError(
                f"The events that give labels go on to {clock.spell(period.last)}, but they are "
                f"suddenly few after {clock.spell(thin)}. Set future.end to the time up to which "
                "they are complete."
            )
        # Newer data is scored where that is sure.
        period = period._replace(last=max(thin, covered))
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
        if not future.end and period.last - end > telling_silence(silence, horizon.seconds / 2):
            raise HiernnError(
                f"The table '{name}' gives labels, but it ends at {spell(end)}, and the others go on "
                f"to {spell(period.last)}. Set future.end to the time up to which all are complete, "
                "or count only some tables, as in future.where=table:NAME."
            )


def _activity(store: Store, column: str, horizon: float) -> Activity:
    activity = Activity(horizon)
    for piece in store.samples.pieces():
        activity.add(piece.column(column), piece.spans[piece.extents[column]].counts)
    return activity
