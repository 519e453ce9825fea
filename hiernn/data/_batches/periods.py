"""How far in time a split reaches, so that a run can tell if the one that it starts from saw too much."""

import numpy as np

from hiernn.data._batches.splits import Split
from hiernn.data._encode import ROW_TIMES
from hiernn.data._samples import (
    FIRST_SCORED,
    GROUP_ENDS,
    GROUP_STARTS,
    TIMES,
    field_owner,
    part_column,
)
from hiernn.ragged import offsets_of


def learned_until(train: Split) -> float | None:
    """The time of the last event that the samples or their labels can reveal, if they have times."""
    if train.histories:
        layout, end = train.histories.schema.cutoffs, train.histories.last_limits.max()
        if layout and (schedule := layout.schedule):
            windows = schedule.windows(np.array(schedule.cutoffs["train"]), layout.clock)
            end = schedule.limits(windows[1]).max()
        return float(np.nextafter(end, -np.inf))
    samples = train.samples.beside(train.store.shown.as_parts())
    fields = enumerate(train.store.manifest.inferred.fields)
    inputs = [part_column(field_owner(index), TIMES) for index, field in fields if field.depth]
    for column in (name for name in (GROUP_ENDS, ROW_TIMES, *inputs) if name in samples.columns):
        ends = (np.fmax.reduce(one.column(column), initial=-np.inf) for one in samples.pieces())
        if np.isfinite(latest := max(ends, default=-np.inf)):
            return float(latest)
    return None


def scored_since(split: Split) -> float | None:
    """When the first of its labels begins, if they are all about what happens after some time."""
    samples = split.samples
    if split.histories:
        return split.histories.first_limit
    if FIRST_SCORED not in samples.columns or GROUP_STARTS not in samples.columns:
        return None
    firsts = offsets_of(samples.counts(1))[:-1] + samples.column(FIRST_SCORED)
    return float(np.fmin.reduce(samples.column(GROUP_STARTS)[firsts], initial=np.inf))
