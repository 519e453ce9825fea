"""A forecast's splits when each target has a part: by `data.split_by`, or by `data.hold_out=last`."""

import logging

import numpy as np

from hiernn.data._blocks import sum_within
from hiernn.data._data_settings import SPLITS, DataSettings
from hiernn.data._samples import GROUP_PARTS, Part, Samples
from hiernn.data._splits.state import Members, Membership
from hiernn.data._store import Store
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, owners_of, ranges

_log = logging.getLogger(__name__)

_VAL = SPLITS.index("val")


def marked_parts(store: Store, settings: DataSettings) -> Part | None:
    """For each group or item of the store, the place of its part in `SPLITS`."""
    samples, schema = store.samples, store.manifest.inferred
    wanted = {"test": settings.test is None, "val": settings.holds_out_val}
    if GROUP_PARTS in samples.columns:
        marks, bounds = samples.column(GROUP_PARTS).copy(), offsets_of(samples.counts(1))
        if wanted["val"] and not (marks == _VAL).any():
            # Each sample gives its last training group.
            held_out = np.append(np.flatnonzero(marks), len(marks))
            stops = np.minimum(held_out[held_out.searchsorted(bounds[:-1])], bounds[1:])
            marks[stops[stops > bounds[:-1] + 1] - 1] = _VAL
        return Part("1", marks)
    if not settings.hold_out:
        return None
    if not schema.is_forecast:
        raise HiernnError(
            "data.hold_out=last is for samples that go on: task=next_item without task.ends, or "
            "data.target_shift=1."
        )
    counts = samples.counts(schema.deepest_target)
    marks, ends = np.zeros(counts.sum(), np.int8), counts.cumsum()
    for back, name in enumerate(filter(wanted.__getitem__, wanted), 1):
        marks[ends[counts > back] - back] = SPLITS.index(name)  # A sample's first is no target.
    return Part(str(schema.deepest_target), marks)


def hold_out_marked(store: Store, pool: Samples, parts: Part, settings: DataSettings) -> Membership:
    """Training gets each sample up to its first held-out target, so that it never reads one."""
    samples, marks, name = store.samples, parts.values, settings.split_by
    if missing := np.count_nonzero(marks < 0):
        raise HiernnError(
            f"{missing:,} groups have no value in '{name}', where data.split_by expects train, val or test."
        )
    groups, sizes = np.arange(samples.counts(1).sum()), samples.counts(1)
    for depth in range(1, int(parts.extent)):
        groups = groups.repeat(samples.lengths(depth))
    owners = owners_of(offsets_of(sizes))[groups]
    places, in_pool = ranges(np.zeros_like(sizes), sizes)[groups], pool.spans["0"].starts

    def first_group(is_marked: np.ndarray) -> np.ndarray:
        firsts = sizes.copy()
        np.minimum.at(firsts, owners[is_marked], places[is_marked])
        return firsts

    kept = first_group(marks > 0)
    if not kept.any():
        raise HiernnError(
            "Every sample begins with a held-out group, so nothing is left to train on."
        )
    is_late = (marks == 0) & (places > kept[owners])
    if late := np.count_nonzero(is_late):
        _log.info(
            f"train: {late:,} groups come after a held-out one, and are only read as the past"
        )
    is_trained = (kept > 0) | (sizes == 0)
    membership = {"train": Members.of(pool, is_trained[in_pool], groups=kept[in_pool])}
    for part in ("val", "test"):
        is_marked = marks == SPLITS.index(part)
        if is_marked.any() and getattr(settings, part) is not None:
            raise HiernnError(
                f"'{name}' marks groups as {part}, and data.{part} is given too. Leave out one."
            )
        has_some = sum_within(is_marked, samples.counts(int(parts.extent)))[in_pool] > 0
        which = f"the groups marked in '{name}'" if name else "a target at the end of each sample"
        origin, firsts = f"{which}, each with its whole past", first_group(is_marked)[in_pool]
        if has_some.any():
            membership[part] = Members.of(pool, has_some, origin, is_drawn=not name, groups=firsts)
    return membership
