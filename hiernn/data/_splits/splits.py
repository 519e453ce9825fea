"""The splits of a run. They depend on the seed, never on the order of rows, and are drawn only once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from hiernn.data._data_settings import SPLITS, DataSettings
from hiernn.data._samples import (
    CONTENT,
    FIRST_SCORED,
    KEY,
    ORPHAN,
    SCORED,
    SPLIT_PART,
    UNCUT,
    Part,
    Samples,
)
from hiernn.data._splits.holdout import hold_out_samples
from hiernn.data._splits.latest import hold_out_groups, in_order_of_ids
from hiernn.data._splits.marked import hold_out_marked, marked_parts
from hiernn.data._splits.state import DataState, Members, Membership
from hiernn.data._store import Store
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """Some or all of a store's samples.

    Attributes:
        origin: if they were held out of the training source, words that follow "val is".
        is_drawn: hiernn chose them, so that any change in the source could change the choice.
        is_by_time: they were held out as the latest, on a clock that all samples share.
        membership: of the training split, how its source was divided.
    """

    store: Store
    samples: Samples
    origin: str = ""
    is_drawn: bool = False
    is_by_time: bool = False
    membership: Membership | None = None

    @property
    def fingerprint(self) -> str:
        """The same only for the same parts of the same samples, in the same order."""
        samples, digest = self.samples, sha256(self.store.fingerprint.encode())
        for span in (samples.spans["0"], samples.spans["1"]):
            digest.update(np.stack([span.starts, span.counts]).tobytes())
        if FIRST_SCORED in samples.columns:
            digest.update(samples.column(FIRST_SCORED).tobytes())
        return digest.hexdigest()


def make_splits(
    stores: Mapping[str, Store],
    settings: DataSettings,
    seed: int,
    stored: DataState | None = None,
    *,
    keeps_orphans: bool = False,
) -> dict[str, Split]:
    """A split for each store, and those that the settings hold out of the training source.

    Args:
        stored: the state of a run, whose membership serves unless its training source has changed.
        keeps_orphans: with no training source, labels that have no events are empty samples.
    """
    if "train" not in stores:
        return {name: _scored_alone(name, store, keeps_orphans) for name, store in stores.items()}
    store = stores["train"]
    given = {name: Split(one, _with_events(one)) for name, one in stores.items() if name != "train"}
    pool = _without_others_labels(store.samples, given)
    membership = stored.membership_in(store, pool, settings, seed) if stored else None
    membership = membership or hold_out(store, _uncut(store, pool), settings, seed)
    splits = {"train": Split(store, _training(store, membership["train"]), membership=membership)}
    parts = marked_parts(store, settings)
    for name in ("val", "test"):
        if name in given:
            splits[name] = given[name]
        elif members := membership.get(name):
            scored = parts and parts._replace(values=parts.values == SPLITS.index(name))
            samples = scored_from(store, members.places, members.groups, scored)
            splits[name] = Split(
                store, samples, members.origin, members.is_drawn, members.is_by_time
            )
    return splits


def hold_out(store: Store, pool: Samples, settings: DataSettings, seed: int) -> Membership:
    """Draw the membership of `pool`: the samples of `store` that no other source claims."""
    if parts := marked_parts(store, settings):
        return hold_out_marked(store, pool, parts, settings)
    draws = settings.folds or settings.holds_out_val
    if settings.split_by and not draws and SPLIT_PART not in pool.columns:
        raise HiernnError(
            "data.split_by has nothing to split: data.val is given or data.val_fraction is 0."
        )
    divides_samples = settings.split_by or settings.folds or settings.cutoff
    if draws and store.manifest.inferred.is_forecast and not divides_samples:
        return hold_out_groups(store, pool, settings, seed)
    return hold_out_samples(store, pool, settings, seed)


def _uncut(store: Store, pool: Samples) -> Samples:
    """Known by what the source holds, so that another way of tokenising draws the same split."""
    names = {name: own for name, own in UNCUT.items() if own in pool.columns}
    return pool.beside({name: Part("0", store.samples.column(own)) for name, own in names.items()})


def _training(store: Store, members: Members) -> Samples:
    """In an order that depends on neither the format of the source nor the order of its rows."""
    samples = store.samples.select(members.places)
    if members.groups is None:
        return samples.select(np.argsort(samples.column(CONTENT), kind="stable"))
    order = in_order_of_ids(store, samples)
    return samples.windows(order, np.zeros_like(order), members.groups[order])


def scored_from(
    store: Store, places: np.ndarray, groups: np.ndarray | None, scored: Part | None = None
) -> Samples:
    """The samples at `places`. Each one's first `groups` are only the past of those that are scored.

    Args:
        scored: marks the store's groups or items that are, if that is not all of the later ones.
    """
    if groups is None or not (scored or groups.any()):
        return store.samples.select(places)
    firsts = np.zeros(len(store.samples), np.int64)
    firsts[places] = groups
    columns = {FIRST_SCORED: Part("0", firsts)} | ({SCORED: scored} if scored else {})
    return store.samples.beside(columns).select(places)


def _scored_alone(name: str, store: Store, keeps_orphans: bool) -> Split:
    samples = _with_events(store)
    if orphans := len(store.samples) - len(samples):
        fate = "empty samples" if keeps_orphans else "left out, as belonging to training"
        _log.info(f"{name}: {orphans:,} labels with no events are {fate}")
    return Split(store, store.samples if keeps_orphans else samples)


def _with_events(store: Store) -> Samples:
    """Without the labels that this source has no events for."""
    if ORPHAN not in store.samples.columns:
        return store.samples
    return store.samples.select(np.flatnonzero(~store.samples.column(ORPHAN)))


def _without_others_labels(pool: Samples, others: Mapping[str, Split]) -> Samples:
    """A label whose events are in another source belongs to that source's split."""
    if ORPHAN not in pool.columns:
        return pool
    keys = [split.samples.column(KEY) for split in others.values()]
    is_elsewhere = np.isin(pool.column(KEY), np.concatenate([np.zeros(0, np.uint64), *keys]))
    pool = pool.select(np.flatnonzero(~(pool.column(ORPHAN) & is_elsewhere)))
    if orphans := pool.column(ORPHAN).sum():
        _log.info(f"train: {orphans:,} labels with no events are empty samples")
    return pool
