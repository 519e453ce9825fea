"""Giving a block's histories their cutoffs, and leaving out the events that no cutoff sees."""

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    CUTOFF,
    CUTOFF_ROWS,
    EVENT_TIME,
    SAMPLE_ID,
    Block,
    Column,
    Journal,
    descendants,
    nest,
    sum_within,
    to_numpy,
)
from hiernn.ragged import offsets_of

SHOWN_CUTOFF = f"{CUTOFF}.shown"  # as a prediction spells it


def events_before(block: Block, limits: np.ndarray) -> Block:
    """Only the events before each sample's limit, and only the groups that still have one."""
    times = Column.of(block, EVENT_TIME, Journal()).leaves()
    if not times.depth:  # No sample here has any events.
        return block
    is_kept = to_numpy(times.values) < np.repeat(limits, descendants(times.lengths))
    if is_kept.all() and all(level.all() for level in times.lengths):
        return block
    lengths = [sum_within(is_kept, times.lengths[-1])]
    for level in reversed(times.lengths[:-1]):
        is_left = lengths[0] > 0
        lengths[:1] = [sum_within(is_left, level), lengths[0][is_left]]
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    for name, rows in columns.items():
        if pa.types.is_list(rows.type):  # Any other column has one value per sample.
            for _ in lengths:
                rows = rows.flatten()
            columns[name] = nest(rows.filter(is_kept), lengths)
    return pa.record_batch(columns)


def with_cutoffs(histories: Block, rows: Block, counts: np.ndarray) -> Block:
    """`rows` has `counts` rows for each history, each with a cutoff. A history with none is left out."""
    if not counts.all():
        histories, counts = histories.filter(counts > 0), counts[counts > 0]
    firsts = offsets_of(counts)[:-1]
    last_cutoffs = np.maximum.reduceat(to_numpy(rows[CUTOFF]), firsts)
    listed = nest(rows.to_struct_array(), [counts])
    return events_before(histories, last_cutoffs).append_column(CUTOFF_ROWS, listed)


def at_times(
    histories: Block, limits: np.ndarray, active_from: np.ndarray, shown: pa.Array
) -> Block:
    """Each history is asked at each limit before which it has an event, if that is recent enough."""
    events = Column.of(histories, EVENT_TIME, Journal()).leaves()
    times, sizes = to_numpy(events.values), descendants(events.lengths)
    windows = zip(active_from, limits, strict=True)
    recent = [sum_within((start <= times) & (times < stop), sizes) for start, stop in windows]
    is_asked = np.stack(recent, 1) > 0
    owners, places = is_asked.nonzero()
    rows = {
        SAMPLE_ID: histories[SAMPLE_ID].take(owners),
        CUTOFF: limits[places],
        SHOWN_CUTOFF: shown.take(places),
    }
    return with_cutoffs(histories, pa.record_batch(rows), is_asked.sum(1))
