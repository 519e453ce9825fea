"""A forecast's validation split: the latest groups of all samples, and not some whole samples."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiernn.data._blocks import sum_within
from hiernn.data._data_settings import DataSettings
from hiernn.data._parse.clock import Clock, Coverage
from hiernn.data._parse.names import mix
from hiernn.data._samples import CONTENT, GROUP_ENDS, GROUP_STARTS, KEY, Samples
from hiernn.data._splits.columns import GroupTimes
from hiernn.data._splits.holdout import threshold
from hiernn.data._splits.state import Members, Membership
from hiernn.data._store import Store
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, ranges

_log = logging.getLogger(__name__)

_TIMES_SAMPLED = 2_000_000
# If a larger share of groups begin before the group before them, the column is not their time.
_MOST_DISORDER = 0.1
_INSTEAD = "Give data.val, set data.val_fraction=0, or hold out whole samples with data.split_by."


class _Groups(NamedTuple):
    """The groups of a few samples, which are the `rows` of the pool."""

    rows: slice
    samples: Samples
    places: np.ndarray  # within their samples
    is_target: np.ndarray

    def tally(self, is_counted: np.ndarray) -> np.ndarray:
        return sum_within(is_counted, self.samples.counts(1))

    def spread(self, by_sample: np.ndarray) -> np.ndarray:
        return by_sample.repeat(self.samples.counts(1))

    def so_far(self, is_counted: np.ndarray) -> np.ndarray:
        """For each group, how many of its sample's groups up to and including it are counted."""
        totals = offsets_of(is_counted)
        return totals[1:] - totals[np.arange(len(self.places)) - self.places]


class _Pool(NamedTuple):
    """The samples to divide. They are read a piece at a time, as their groups may not fit in memory."""

    store: Store
    samples: Samples

    def pieces(self) -> Iterator[_Groups]:
        done = 0
        for piece in self.samples.pieces():
            places = ranges(np.zeros(len(piece), np.int64), piece.counts(1))
            is_labelled = np.zeros(len(places), bool)
            for target in self.store.manifest.inferred.targets.values():
                if target.has_column:
                    own = piece.only(piece.columns_of([target.owner])).load()
                    is_labelled |= target.is_labelled(own.parts(target.owner)) & (places > 0)
                else:  # Even a sample's first group has items that follow others.
                    is_labelled |= (places > 0) | (target.model_depth > 1)
            yield _Groups(slice(done, done + len(piece)), piece, places, is_labelled)
            done += len(piece)

    def targets_before(self, places: np.ndarray) -> np.ndarray:
        counts = np.zeros_like(places)
        for groups in self.pieces():
            is_before = groups.places < groups.spread(places[groups.rows])
            counts[groups.rows] = groups.tally(groups.is_target & is_before)
        return counts


def hold_out_groups(
    store: Store, samples: Samples, settings: DataSettings, seed: int
) -> Membership:
    """Training gets each sample cut short. Validation gets it whole, and scores only its end."""
    pool, sizes = _Pool(store, samples), samples.counts(1)
    targets = pool.targets_before(sizes)
    if targets.sum() < 2:
        raise HiernnError(f"There are too few targets to hold any out. {_INSTEAD}")
    times = GroupTimes.find(store.manifest.inferred, settings)
    starts = _target_times(pool, times, int(targets.sum())) if times else None
    if times and starts is not None:
        start = float(threshold(starts, settings.val_fraction))
        first, begin, last = map(_clock(times, starts).spell, (starts.min(), start, starts.max()))
        where = f"from {begin} on by '{times.name}', whose targets run from {first} to {last}"
        kept, first_scored = _cut_at(pool, start)
    else:
        where = "at the end of each sample"
        kept = first_scored = _cut_in_order(pool, targets, settings.val_fraction, seed)

    trained, scored = pool.targets_before(kept), targets - pool.targets_before(first_scored)
    if not (trained.any() and scored.any()):
        raise HiernnError(f"Groups overlap so much that no time divides them. {_INSTEAD}")
    if spanning := int((targets - trained - scored).sum()):
        _log.info(f"train: {spanning:,} targets span the start of val, and are in no split")
    unit = "targets" if store.manifest.inferred.deepest_target == 1 else "groups of targets"
    origin = (
        f"the groups {where}: {scored.sum():,} {unit}, each with its whole past. "
        f"The {trained.sum():,} before them train"
    )
    return {
        # A sample that begins after the cut is left out, and so are its own fields.
        "train": Members.of(samples, (kept > 0) | (sizes == 0), groups=kept),
        "val": Members.of(
            samples, scored > 0, origin, is_by_time=starts is not None, groups=first_scored
        ),
    }


def in_order_of_ids(store: Store, samples: Samples, seed: int | None = None) -> np.ndarray:
    """An order that does not depend on that of the file and, given ids, not on later groups."""
    names = samples.column(KEY if store.manifest.has_ids else CONTENT)
    return np.lexsort((samples.column(CONTENT), names if seed is None else mix(names, seed)))


def _target_times(pool: _Pool, times: GroupTimes, targets: int) -> np.ndarray | None:
    """When some or all targets begin; or None, unless all samples share one clock."""
    found, openings, backward, step = [], [], 0, 1 + targets // _TIMES_SAMPLED
    for groups in pool.pieces():
        starts = groups.samples.column(GROUP_STARTS)
        goes_back = (starts < np.roll(starts, 1)) & (groups.places > 0)
        backward += int((goes_back & groups.is_target).sum())
        # Copy, so that the large array can be freed.
        found.append(starts[groups.is_target & np.isfinite(starts)][::step].copy())
        openings.append(starts[groups.places == 0])
    starts, firsts = np.concatenate(found), np.concatenate(openings)
    if len(np.unique(starts)) < 2 or backward > _MOST_DISORDER * targets:
        _log.info(f"train: '{times.name}' does not order the groups, so val goes by position")
        return None
    # Numbers that start alike in most samples count from each one's start, as visit 1, 2, 3.
    is_own_count = 2 * np.unique(firsts, return_counts=True)[1].max() > len(firsts)
    return None if is_own_count and not _clock(times, starts).has_dates else starts


def _cut_at(pool: _Pool, time: float) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many leading groups train, and the first group that validation scores.

    A group that has no time goes with the group before it.
    """
    kept, first_scored = np.zeros((2, len(pool.samples)), np.int64)
    for groups in pool.pieces():
        is_over = groups.so_far(groups.samples.column(GROUP_ENDS) >= time) == 0
        kept[groups.rows] = groups.tally(is_over)
        has_begun = is_over | (groups.samples.column(GROUP_STARTS) < time)
        owners = groups.spread(np.arange(len(groups.samples)))
        np.maximum.at(first_scored[groups.rows], owners, (groups.places + 1) * has_begun)
    return kept, first_scored


def _cut_in_order(pool: _Pool, targets: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Each sample gives its share of targets. The seed decides whose share is rounded up."""
    order, total = in_order_of_ids(pool.store, pool.samples, seed), int(targets.sum())
    wanted = int(np.clip(round(fraction * total), 1, total - 1))
    trained, kept = targets.copy(), np.zeros_like(targets)
    trained[order] -= np.diff(offsets_of(targets[order]) * wanted // total)
    for groups in pool.pieces():
        most = groups.spread(trained[groups.rows])
        kept[groups.rows] = groups.tally(groups.so_far(groups.is_target) <= most)
    return kept


def _clock(times: GroupTimes, seconds: np.ndarray) -> Clock:
    return Clock.of(times.format, Coverage(seconds.min(), seconds.max()))
