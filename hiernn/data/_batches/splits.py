"""Which samples train, validate and test. A split depends on the seed, never on the order of rows."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.format1_splits import held_out_as_format_1
from hiernn.data._batches.holdout import UNUSED, Holdout
from hiernn.data._batches.latest import LatestGroups
from hiernn.data._cutoffs.histories import Histories
from hiernn.data._data_settings import DataSettings
from hiernn.data._samples import CONTENT, FIRST_SCORED, KEY, ORPHAN, SPLIT_PART, Samples, Stored
from hiernn.data._schema import Schema
from hiernn.data._store.files import Store
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """Some or all of a store's samples.

    Attributes:
        origin: if they were held out of the training source, words that follow "val is".
        is_drawn: hiernn chose them, so that any change in the source could change the choice.
        histories: if the samples are cutoffs. All that the split says is then of what those see.
    """

    store: Store
    samples: Samples
    origin: str = ""
    is_drawn: bool = False
    histories: Histories | None = None

    @property
    def units(self) -> Samples:
        """What batches are made of: its samples, or the histories that they share."""
        return self.histories.units if self.histories else self.samples

    @property
    def fingerprint(self) -> str:
        """The same only for the same parts of the same samples, in the same order."""
        samples, digest = self.samples, sha256(self.store.fingerprint.encode())
        for span in (samples.spans["0"], samples.spans["1"]):
            digest.update(np.stack([span.starts, span.counts]).tobytes())
        if FIRST_SCORED in samples.columns:
            digest.update(samples.column(FIRST_SCORED).tobytes())
        return digest.hexdigest()

    def stored(self, owner: str) -> Stored:
        return self.histories.stored(owner) if self.histories else Stored(self.samples, owner)

    def held_out(self, owner: str) -> Stored:
        """Like `stored`, but without the groups that are only the past of those that are scored."""
        samples = self.samples
        if FIRST_SCORED not in samples.columns:
            return self.stored(owner)
        firsts = samples.column(FIRST_SCORED)
        scored = samples.windows(np.arange(len(samples)), firsts, samples.counts(1) - firsts)
        return Stored(scored, owner)

    def count(self, depth: int) -> int:
        return (
            self.histories.counts[depth]
            if self.histories
            else int(self.samples.counts(depth).sum())
        )

    def lengths(self, depth: int) -> np.ndarray:
        if self.histories:
            return np.concatenate([lengths[depth] for lengths in self.histories.seen_lengths()])
        return self.samples.lengths(depth)

    def arrays(
        self,
        units: np.ndarray,
        batcher: Batcher,
        only: int | None = None,
        *,
        is_shared: bool = False,
    ) -> Arrays:
        """The samples of some units, or `only` the one at that place. See `Histories.arrays`."""
        if self.histories:
            return self.histories.arrays(
                units, self.units.select(units), batcher, only=only, is_shared=is_shared
            )
        return batcher(self.samples.select(units if only is None else units[[only]]))


def make_splits(stores: Mapping[str, Store], settings: DataSettings, seed: int) -> dict[str, Split]:
    """Given "train", and perhaps "val" and "test", hold out those that are missing and asked for."""
    splits = {
        name: Split(store, _with_events(store.samples))
        for name, store in stores.items()
        if name != "train"
    }
    store = stores["train"]
    pool = _without_others_labels(store.samples, splits)
    holds_out = settings.folds or ("val" not in splits and settings.val_fraction > 0)
    if settings.split_by and not holds_out and SPLIT_PART not in pool.columns:
        raise HiernnError(
            "data.split_by has nothing to split: data.val is given or data.val_fraction is 0."
        )
    if holds_out and _holds_out_groups(store.manifest.inferred, settings):
        latest = LatestGroups(store, pool, settings, seed)
        val = Split(store, latest.val, latest.origin, is_drawn=True)
        return {"train": Split(store, latest.train), "val": val, **splits}
    if store.manifest.inferred.splits_as_format_1:
        parts = held_out_as_format_1(pool, settings, seed, has_ids=store.manifest.has_ids)
    else:
        parts = Holdout(pool, store.manifest, settings, seed).parts()

    is_train = np.ones(len(pool), bool)
    for name, (is_member, origin, is_drawn) in parts.items():
        is_train &= ~is_member
        if name != UNUSED:
            splits[name] = Split(store, pool.select(np.flatnonzero(is_member)), origin, is_drawn)
        elif count := is_member.sum():
            _log.info(f"train: {count:,} samples {origin}, and are in no split")
    # Ordered by content, so that training does not depend on the format or the order of the file.
    train = pool.select(np.flatnonzero(is_train))
    splits["train"] = Split(store, train.select(np.argsort(train.column(CONTENT), kind="stable")))
    return {name: splits[name] for name in ("train", "val", "test") if name in splits}


def scored_split(name: str, store: Store, keeps_orphans: bool) -> Split:
    """All of a store, to be scored with no training data at hand."""
    samples = _with_events(store.samples)
    if orphans := len(store.samples) - len(samples):
        fate = "empty samples" if keeps_orphans else "left out, as belonging to training"
        _log.info("%s: %s labels with no events are %s", name, f"{orphans:,}", fate)
    return Split(store, store.samples if keeps_orphans else samples)


def _holds_out_groups(schema: Schema, settings: DataSettings) -> bool:
    """A forecast does, unless the settings divide whole samples or copy them for each cutoff."""
    is_by_sample = settings.split_by or settings.folds or settings.cutoff
    return schema.target.shift and not (is_by_sample or schema.splits_as_format_1)


def _with_events(samples: Samples) -> Samples:
    """Without the labels that this source has no events for."""
    if ORPHAN not in samples.columns:
        return samples
    return samples.select(np.flatnonzero(~samples.column(ORPHAN)))


def _without_others_labels(pool: Samples, others: Mapping[str, Split]) -> Samples:
    """A label whose events are in another split belongs to that one."""
    if ORPHAN not in pool.columns:
        return pool
    keys = [split.samples.column(KEY) for split in others.values()]
    is_elsewhere = np.isin(pool.column(KEY), np.concatenate([np.zeros(0, np.uint64), *keys]))
    pool = pool.select(np.flatnonzero(~(pool.column(ORPHAN) & is_elsewhere)))
    if orphans := pool.column(ORPHAN).sum():
        _log.info("train: %s labels with no events are empty samples", f"{orphans:,}")
    return pool
