"""Holding out whole samples: at random, by time, or as a column marks them."""

import logging

import numpy as np

from hiernn.data._data_settings import SPLITS, DataSettings
from hiernn.data._parse.names import mix
from hiernn.data._samples import (
    CONTENT,
    CUTOFFS,
    INPUTS,
    KEY,
    SPLIT_GROUP,
    SPLIT_NUMBER,
    SPLIT_PART,
    SPLIT_TIME,
    Samples,
)
from hiernn.data._splits.columns import are_times
from hiernn.data._splits.state import Members, Membership
from hiernn.data._splits.strata import Units, strata_of
from hiernn.data._store import Store
from hiernn.errors import HiernnError, abridge

_log = logging.getLogger(__name__)

_TOO_FEW = (
    "There are too few labelled samples, or values of data.split_by, to hold any out. "
    "Give data.val, or set data.val_fraction=0."
)


def hold_out_samples(store: Store, pool: Samples, settings: DataSettings, seed: int) -> Membership:
    holdout = _Holdout(store, pool, settings, seed)
    if SPLIT_PART in pool.columns:
        return holdout.as_marked(pool.column(SPLIT_PART))
    if SPLIT_TIME in pool.columns:
        return holdout.by_time(pool.column(SPLIT_TIME))
    draws = settings.folds or settings.holds_out_val
    has_cutoffs = draws and CUTOFFS in pool.columns and not settings.split_by
    if has_cutoffs and len(np.unique(cutoffs := pool.column(CUTOFFS))) > 1:
        return holdout.by_time(cutoffs)
    if SPLIT_NUMBER not in pool.columns:
        return holdout.at_random(np.ones(len(pool), bool))
    if not are_times(numbers := pool.column(SPLIT_NUMBER), has_folds=bool(settings.folds)):
        raise HiernnError(
            f"The numbers of data.split_by={settings.split_by} could be times, of which the latest "
            "validate, or could name groups that stay together. Set data.split_as to time or groups."
        )
    return holdout.by_time(numbers)


class _Holdout:
    def __init__(self, store: Store, pool: Samples, settings: DataSettings, seed: int) -> None:
        self._pool, self._settings, self._seed = pool, settings, seed
        self._has_ids, targets = store.manifest.has_ids, store.manifest.inferred.targets.values()
        self._strata = strata_of(targets, pool)
        self._target = next((target.name for target in targets if target.has_column), "")
        self._is_labelled = self._strata.is_labelled(len(pool))

    def at_random(self, is_left: np.ndarray) -> Membership:
        """Divides the samples that `is_left` marks."""
        pool, settings, held_out = self._pool, self._settings, {}
        if not (settings.holds_out_val or settings.folds):
            return {"train": Members.of(pool, is_left)}
        units = Units.of(self._together(), self._strata, self._seed)
        manner = f", stratified by '{self._target}'" if self._target else ""
        if SPLIT_GROUP in pool.columns:
            manner += f", with each '{settings.split_by}' kept together"
        if settings.folds:
            if (count := units.count(is_left)) < settings.folds:
                raise HiernnError(
                    f"data.folds is {settings.folds}, but there are only {count} labelled samples "
                    "or groups to deal."
                )
            is_left = units.folds(settings.folds) != settings.fold
            origin = f"fold {settings.fold} of {settings.folds}{manner}"
            held_out["test"] = Members.of(pool, ~is_left, origin)
        if settings.holds_out_val:
            if units.count(is_left) < 2:
                raise HiernnError(_TOO_FEW)
            is_val = is_left & units.drawn(is_left, settings.val_fraction)
            held_out["val"] = self._val(is_val, f"drawn at random{manner}")
            is_left = is_left & ~is_val
        return {"train": Members.of(pool, is_left), **held_out}

    def by_time(self, times: np.ndarray) -> Membership:
        pool, name = self._pool, self._settings.split_by or self._settings.cutoff
        if self._settings.folds:
            raise HiernnError(
                f"data.folds cannot follow a split by the times in '{name}': the folds would train on "
                "the future. To deal groups of samples, name them in data.split_by, and set "
                "data.split_as=groups."
            )
        # A sample with no events has nothing that could come from the future.
        is_untimed = np.isinf(times) & (pool.counts(pool.levels) > 0)
        if count := np.count_nonzero(is_untimed & self._is_labelled):
            _log.warning(
                f"{count:,} labelled samples have no '{name}', so they are left out: they could be "
                "later than the validation samples."
            )
        self._log_unused(is_untimed)
        start = threshold(times[self._is_labelled & ~is_untimed], self._settings.val_fraction)
        key = "split_by" if self._settings.split_by else "cutoff"
        origin = f"the latest samples by '{name}' (data.{key})"
        return {
            "train": Members.of(pool, (times < start) & ~is_untimed),
            "val": self._val(times >= start, origin, is_by_time=True),
        }

    def as_marked(self, marks: np.ndarray) -> Membership:
        settings, name = self._settings, self._settings.split_by
        if settings.folds:
            raise HiernnError(
                f"'{name}' says which part each sample is in, so leave out data.folds or data.split_by."
            )
        if count := np.count_nonzero((marks < 0) & self._is_labelled):
            raise HiernnError(
                f"{count:,} labelled samples have no value in '{name}', where data.split_by "
                "expects train, val or test."
            )
        is_train, is_val, is_test = (marks == place for place in range(len(SPLITS)))
        if not is_train.any():
            raise HiernnError(f"'{name}' says which part each sample is in, but none is in train.")
        for part, is_member in (("val", is_val), ("test", is_test)):
            if is_member.any() and getattr(settings, part) is not None:
                raise HiernnError(
                    f"'{name}' marks samples as {part}, and data.{part} is given too. Leave out one."
                )
        self._log_unused(marks < 0)
        origin = f"marked in '{name}'"
        if is_val.any():
            val = self._val(is_val, origin, is_drawn=False)
            membership = {"train": Members.of(self._pool, is_train), "val": val}
        else:
            membership = self.at_random(is_train)
        if is_test.any():
            membership["test"] = Members.of(self._pool, is_test, origin, is_drawn=False)
        return membership

    def _together(self) -> np.ndarray:
        """A hash for each sample, equal for those that must stay together."""
        pool = self._pool
        if SPLIT_GROUP not in pool.columns:
            return pool.column(KEY) if self._has_ids else content_hashes(pool, INPUTS)
        groups = pool.column(SPLIT_GROUP)
        return _joined(groups, pool.column(KEY)) if self._has_ids else groups

    def _val(
        self, is_val: np.ndarray, origin: str, *, is_drawn: bool = True, is_by_time: bool = False
    ) -> Members:
        samples, codes, names = self._strata
        absent = np.setdiff1d(codes, codes[is_val[samples]])
        if listed := sorted(repr(names[code]) for code in absent[absent < len(names)]):
            _log.info(f"val has no sample of {len(listed):,} of the classes ({abridge(listed)})")
        return Members.of(self._pool, is_val, origin, is_drawn=is_drawn, is_by_time=is_by_time)

    def _log_unused(self, is_unused: np.ndarray) -> None:
        if count := is_unused.sum():
            name = self._settings.split_by
            _log.info(f"train: {count:,} samples have no '{name}', and are in no split")


def content_hashes(pool: Samples, column: str) -> np.ndarray:
    """Equal for copies, unless repeats are the rule: then they are separate observations."""
    hashes = pool.column(column)
    if 2 * len(np.unique(hashes)) < len(hashes):
        hashes = pool.column(CONTENT)
        order = np.argsort(hashes, kind="stable")
        hashes[order] = mix(hashes[order], np.arange(len(hashes)))
    return hashes


def threshold(places: np.ndarray, fraction: float) -> np.generic:
    """The place from which on the samples come nearest to `fraction`, leaving some on each side."""
    distinct, counts = np.unique(places, return_counts=True)
    if len(distinct) < 2:
        raise HiernnError(_TOO_FEW)
    held_out = len(places) - counts.cumsum()[:-1]
    return distinct[1 + np.abs(held_out - fraction * len(places)).argmin()]


def _joined(groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The groups, with those that share an id made one, unless that joins most of the samples."""
    group_hashes, group_of = np.unique(groups, return_inverse=True)
    id_hashes, id_of = np.unique(ids, return_inverse=True)
    if len(id_hashes) == len(ids):
        return groups
    # Each group takes the first group that any of its ids is in, until nothing changes.
    firsts, before = np.arange(len(group_hashes)), np.zeros(0, int)
    while not np.array_equal(firsts, before):
        before, of_ids = firsts.copy(), np.full(len(id_hashes), len(firsts))
        np.minimum.at(of_ids, id_of, firsts[group_of])
        np.minimum.at(firsts, group_of, of_ids[id_of])
        firsts = firsts[firsts]
    joined = firsts[group_of]
    return groups if 2 * np.bincount(joined).max() > len(ids) else group_hashes[joined]
