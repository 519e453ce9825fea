"""A forecast's validation split: the latest groups of all samples, and not some whole samples."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hiernn.data._blocks import sum_within
from hiernn.data._data_settings import DataSettings
from hiernn.data._parse.clock import Clock, Coverage
from hiernn.data._parse.names import mix
from hiernn.data._samples import CONTENT, FIRST_SCORED, GROUP_ENDS, GROUP_STARTS, KEY, Samples
from hiernn.data._splits.columns import GroupTimes
from hiernn.data._splits.holdout import threshold
from hiernn.data._store.files import Store
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, ranges

_log = logging.getLogger(__name__)

_TIMES_SAMPLED = 2_000_000
_MOST_DISORDER = (
    0.1  # If more groups than this begin before the last, the column is not their time.
)
_INSTEAD = "Give data.val, set data.val_fraction=0, or hold out whole samples with data.split_by."


class _Cut(NamedTuple):
    """For each sample: how many leading groups train, and the first group that validation scores."""

    trained: np.ndarray
    first_scored: np.ndarray


class _Groups(NamedTuple):
    """The groups of a few samples."""

    samples: Samples
    places: np.ndarray  # within their samples
    is_target: np.ndarray

    def tally(self, is_counted: np.ndarray) -> np.ndarray:
        return sum_within(is_counted, self.samples.counts(1))

    def spread(self, by_sample: np.ndarray) -> np.ndarray:
        return by_sample.repeat(self.samples.counts(1))

    def after_last(self, is_marked: np.ndarray) -> np.ndarray:
        """For each sample, the place after its last marked group, or zero."""
        found = np.zeros(len(self.samples), np.int64)
        np.maximum.at(found, self.spread(np.arange(len(found))), (self.places + 1) * is_marked)
        return found


class LatestGroups:
    """Divides the groups of `pool`, which are samples of the training source.

    Attributes:
        train: each sample, cut short before its first held-out group.
        val: the samples that have held-out targets. They are whole, but only those are labelled.
        origin: words that follow "val is".
    """

    def __init__(self, store: Store, pool: Samples, settings: DataSettings, seed: int) -> None:
        self._store, self._pool, self._fraction = store, pool, settings.val_fraction
        self._targets, self._seed = store.manifest.inferred.targets, seed
        targets = self._targets_before(pool.counts(1))
        times = GroupTimes.find(store.manifest.inferred, settings)
        if targets.sum() < 2:
            raise HiernnError(f"There are too few targets to hold any out. {_INSTEAD}")
        if times and (starts := self._target_times(times, int(targets.sum()))) is not None:
            start = float(threshold(starts, self._fraction))
            first, begin, last = map(
                _clock(times, starts).spell, (starts.min(), start, starts.max())
            )
            where = f"from {begin} on by '{times.name}', whose targets run from {first} to {last}"
            cut = self._cut_at(start)
        else:
            cut, where = self._cut_in_order(targets), "at the end of each sample"

        trained = self._targets_before(cut.trained)
        scored = targets - self._targets_before(cut.first_scored)
        if not (trained.any() and scored.any()):
            raise HiernnError(f"Groups overlap so much that no time divides them. {_INSTEAD}")
        if spanning := int((targets - trained - scored).sum()):
            _log.info(f"train: {spanning:,} targets span the start of val, and are in no split")
        self.train, self.val = self._shortened(cut.trained), self._scored(cut.first_scored, scored)
        self.origin = (
            f"the groups {where}: {scored.sum():,} targets, each with its whole past. "
            f"The {trained.sum():,} before them train"
        )

    def _target_times(self, times: GroupTimes, targets: int) -> np.ndarray | None:
        """When some or all targets begin; or None, unless all samples share one clock."""
        found, openings, backward, step = [], [], 0, 1 + targets // _TIMES_SAMPLED
        for groups in self._pieces():
            starts = groups.samples.column(GROUP_STARTS)
            backward += int(((starts < np.roll(starts, 1)) & groups.is_target).sum())
            # A copy lets go of the piece.
            found.append(starts[groups.is_target & np.isfinite(starts)][::step].copy())
            openings.append(starts[groups.places == 0])
        starts, firsts = np.concatenate(found), np.concatenate(openings)
        if len(np.unique(starts)) < 2 or backward > _MOST_DISORDER * targets:
            _log.info(f"train: '{times.name}' does not order the groups, so val goes by position")
            return None
        # Numbers that start alike in most samples count from each one's start, as visit 1, 2, 3.
        is_own_count = 2 * np.unique(firsts, return_counts=True)[1].max() > len(firsts)
        return None if is_own_count and not _clock(times, starts).has_dates else starts

    def _cut_at(self, time: float) -> _Cut:
        """A group that has no time goes with the group before it."""
        trained, first_scored = [], []
        for groups in self._pieces():
            counts = groups.samples.counts(1)
            late = offsets_of(groups.samples.column(GROUP_ENDS) >= time)
            is_over = late[1:] == groups.spread(late[offsets_of(counts)[:-1]])
            trained.append(groups.tally(is_over))
            has_begun = is_over | (groups.samples.column(GROUP_STARTS) < time)
            first_scored.append(groups.after_last(has_begun))
        return _Cut(np.concatenate(trained), np.concatenate(first_scored))

    def _cut_in_order(self, targets: np.ndarray) -> _Cut:
        """Each sample gives its share of targets. The seed decides whose share is rounded up."""
        names = self._names()
        order = np.lexsort((self._pool.column(CONTENT), mix(names, self._seed)))
        total = int(targets.sum())
        wanted = int(np.clip(round(self._fraction * total), 1, total - 1))
        kept = targets.copy()
        kept[order] -= np.diff(offsets_of(targets[order]) * wanted // total)
        trained, done = [], 0
        for groups in self._pieces():
            so_far, counts = offsets_of(groups.is_target), groups.samples.counts(1)
            most = so_far[offsets_of(counts)[:-1]] + kept[done : done + len(counts)]
            trained.append(groups.tally(so_far[1:] <= groups.spread(most)))
            done += len(counts)
        return _Cut(np.concatenate(trained), np.concatenate(trained))

    def _targets_before(self, places: np.ndarray) -> np.ndarray:
        counts, done = [np.zeros(0, np.int64)], 0
        for groups in self._pieces():
            limits = groups.spread(places[done : done + len(groups.samples)])
            counts.append(groups.tally(groups.is_target & (groups.places < limits)))
            done += len(groups.samples)
        return np.concatenate(counts)

    def _pieces(self) -> Iterator[_Groups]:
        for piece in self._pool.pieces():
            counts = piece.counts(1)
            places = ranges(np.zeros_like(counts), counts)
            is_labelled = np.zeros(len(places), bool)
            for target in self._targets:
                own = piece.only(piece.columns_of([target.owner])).load()
                is_labelled |= target.is_labelled(own.parts(target.owner))
            yield _Groups(piece, places, is_labelled & (places > 0))

    def _shortened(self, groups: np.ndarray) -> Samples:
        """A sample that begins after the cut is left out, and so are its own fields."""
        order = np.lexsort((self._pool.column(CONTENT), self._names()))
        order = order[((groups > 0) | (self._pool.counts(1) == 0))[order]]
        return self._pool.windows(order, np.zeros_like(order), groups[order])

    def _scored(self, first_scored: np.ndarray, targets: np.ndarray) -> Samples:
        pool, column = self._pool, np.zeros(len(self._store.samples), np.int64)
        column[pool.spans["0"].starts] = first_scored
        columns, extents = pool.columns | {FIRST_SCORED: column}, pool.extents | {FIRST_SCORED: "0"}
        return replace(pool, columns=columns, extents=extents).select(np.flatnonzero(targets))

    def _names(self) -> np.ndarray:
        """Hashes that do not depend on the order of the file and, given ids, not on later groups."""
        return self._pool.column(KEY if self._store.manifest.has_ids else CONTENT)


def _clock(times: GroupTimes, seconds: np.ndarray) -> Clock:
    return Clock.of(times.format, Coverage(seconds.min(), seconds.max()))
