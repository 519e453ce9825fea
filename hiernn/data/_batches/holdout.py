"""The ways to hold samples out of the training source: at random, by time, or as a column says."""

import logging
import re
from typing import NamedTuple

import numpy as np

from hiernn.data._data_settings import DataSettings
from hiernn.data._parse.times import DIGITS, shown_unit
from hiernn.data._samples import (
    INPUTS,
    KEY,
    SPLIT_GROUP,
    SPLIT_NUMBER,
    SPLIT_PART,
    SPLIT_TIME,
    TARGET,
    Samples,
    Stored,
)
from hiernn.data._splits.columns import PARTS
from hiernn.data._splits.holdout import content_hashes, threshold
from hiernn.data._splits.strata import Units
from hiernn.data._store.files import Manifest
from hiernn.errors import HiernnError, abridge

_log = logging.getLogger(__name__)

UNUSED = "unused"  # These samples are in no split.

_TIME_WORDS = r"(?i:time|stamp|date|year|quarter|month|week|day|hour|period)"
_YEARS = (1900, 2100)
_TOO_FEW = (
    "There are too few labelled samples, or values of data.split_by, to hold any out. "
    "Give data.val, or set data.val_fraction=0."
)


class HeldOut(NamedTuple):
    """Whether each sample is in one part. `Split` explains the other two."""

    is_member: np.ndarray
    origin: str
    is_drawn: bool = True


class Holdout:
    """Divides the samples of the training source, as the settings and `data.split_by` ask."""

    def __init__(
        self, pool: Samples, manifest: Manifest, settings: DataSettings, seed: int
    ) -> None:
        self._pool, self._settings, self._seed = pool, settings, seed
        self._has_ids, self._target = manifest.has_ids, manifest.inferred.targets[0]
        self._labels = manifest.inferred.target.strata(Stored(pool, TARGET))
        self._is_labelled = self._labels.is_labelled(len(pool))
        self._wants_val = settings.val is None and settings.val_fraction > 0

    def parts(self) -> dict[str, HeldOut]:
        """The parts "val", "test" and `UNUSED`, where there are any. All the other samples train."""
        pool, everything = self._pool, np.ones(len(self._pool), bool)
        if SPLIT_PART in pool.columns:
            parts = self._as_marked(pool.column(SPLIT_PART))
        elif SPLIT_TIME in pool.columns:
            parts = self._by_time(pool.column(SPLIT_TIME))
        elif SPLIT_GROUP in pool.columns:
            parts = self._at_random(everything, pool.column(SPLIT_GROUP))
        elif SPLIT_NUMBER not in pool.columns:
            parts = self._at_random(everything)
        elif self._are_times(numbers := pool.column(SPLIT_NUMBER)):
            parts = self._by_time(numbers)
        else:
            parts = self._at_random(everything, (numbers + 0).view(np.uint64))
        if "val" in parts:
            self._warn_of_absent_classes(parts["val"].is_member)
        return parts

    def _at_random(
        self, is_left: np.ndarray, groups: np.ndarray | None = None
    ) -> dict[str, HeldOut]:
        settings, parts = self._settings, {}
        if not (self._wants_val or settings.folds):
            return {}
        units = Units.of(self._together(groups), self._labels, self._seed)
        manner = f", stratified by '{self._target.name}'" if self._target.name else ""
        manner += "" if groups is None else f", with each '{settings.split_by}' kept together"
        if settings.folds:
            check_folds(settings.folds, units.count(is_left), is_by_time=False)
            is_left = units.folds(settings.folds) != settings.fold
            parts["test"] = HeldOut(~is_left, f"fold {settings.fold} of {settings.folds}{manner}")
        if self._wants_val:
            if units.count(is_left) < 2:
                raise HiernnError(_TOO_FEW)
            is_val = is_left & units.drawn(is_left, settings.val_fraction)
            parts["val"] = HeldOut(is_val, f"drawn at random{manner}")
        return parts

    def _together(self, groups: np.ndarray | None) -> np.ndarray:
        """A hash for each sample, equal for those that must stay together."""
        if not self._has_ids:
            return content_hashes(self._pool, INPUTS) if groups is None else groups
        return self._pool.column(KEY) if groups is None else _joined(groups, self._pool.column(KEY))

    def _by_time(self, times: np.ndarray) -> dict[str, HeldOut]:
        settings, name = self._settings, self._settings.split_by
        if settings.folds:
            check_folds(settings.folds, len(times), is_by_time=True)
        # A sample with no events has nothing that could come from the future.
        is_untimed = np.isinf(times) & (self._pool.counts(self._pool.levels) > 0)
        if count := np.count_nonzero(is_untimed & self._is_labelled):
            _log.warning(
                f"{count:,} labelled samples have no '{name}', so they are left out: they could be "
                "later than the validation samples."
            )
        start = threshold(times[self._is_labelled & ~is_untimed], settings.val_fraction)
        latest = HeldOut(times >= start, f"the latest samples by '{name}'")
        return {"val": latest, UNUSED: HeldOut(is_untimed, f"have no '{name}'")}

    def _are_times(self, numbers: np.ndarray) -> bool:
        """Whether the numbers of `data.split_by` are times, and not the names of groups."""
        name, known = self._settings.split_by or "", numbers[np.isfinite(numbers)]
        distinct = np.unique(known)
        if len(distinct) < 2:
            return False
        unit = shown_unit(distinct)
        is_a_date = unit != "plain" and shown_unit(distinct[:1]) == unit
        # Long ids can be as large as a count of seconds. Times that often repeat are round ones.
        is_round = unit in DIGITS or not (np.diff(distinct) % 60).any()
        if is_a_date and (is_round or 2 * len(distinct) >= len(known)):
            return True
        # Numbers that never repeat keep no samples together, so only their order can be meant.
        if len(distinct) == len(known) and not self._settings.folds:
            return True
        are_years = _YEARS[0] <= distinct[0] and distinct[-1] <= _YEARS[1]
        is_likely = is_a_date or are_years or bool(re.search(_TIME_WORDS, name))
        are_times = is_likely and not self._settings.folds
        taken = "times, and the latest validate" if are_times else "groups, and split at random"
        _log.warning(
            f"The numbers of data.split_by={name} could be times or could name groups. They are "
            f"taken for {taken}. Set data.split_as to time or groups to settle it."
        )
        return are_times

    def _as_marked(self, marks: np.ndarray) -> dict[str, HeldOut]:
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
        marked = {
            part: marks == place for place, part in enumerate(PARTS) if (marks == place).any()
        }
        if (is_train := marked.pop("train", None)) is None:
            raise HiernnError(f"'{name}' says which part each sample is in, but none is in train.")
        parts = {} if "val" in marked else self._at_random(is_train)
        for part, is_member in marked.items():
            if getattr(settings, part) is not None:
                raise HiernnError(
                    f"'{name}' marks samples as {part}, and data.{part} is given too. Leave out one."
                )
            parts[part] = HeldOut(is_member, f"marked in '{name}'", is_drawn=False)
        return parts | {UNUSED: HeldOut(marks < 0, f"have no '{name}'")}

    def _warn_of_absent_classes(self, is_val: np.ndarray) -> None:
        samples, codes, names = self._labels
        absent = np.setdiff1d(codes, codes[is_val[samples]])
        if listed := sorted(repr(names[code]) for code in absent[absent < len(names)]):
            _log.warning(
                f"val has no sample of {len(listed):,} of the classes ({abridge(listed)}), so its "
                "scores say nothing about them."
            )


def check_folds(folds: int, units: int, *, is_by_time: bool) -> None:
    if is_by_time:
        raise HiernnError(
            "data.folds cannot follow a split by time: the folds would train on the future. If "
            "data.split_by names groups of samples, set data.split_as=groups."
        )
    if units < folds:
        raise HiernnError(
            f"data.folds is {folds}, but there are only {units} labelled samples or groups to deal."
        )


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
