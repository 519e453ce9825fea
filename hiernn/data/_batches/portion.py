"""A split, or a fixed random part of it, to be read outside of training.

A *unit* is what a sampler deals: a sample, a history with its cutoffs, or a window of plain text.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.splits import Split
from hiernn.data._samples import CONTENT, INPUTS, KEY, cut_into_pieces
from hiernn.data._schema import Schema
from hiernn.data._splits.holdout import content_hashes

_ITEMS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Portion:
    """It holds whole outermost keys, and depends on neither the seed nor the order of the file.

    Attributes:
        units: its places in the split, in rising order.
        keys: the number of each one's key. Keys are numbered in a random order.
        sizes: about how many items and targets each has.
        share: how much of the split's targets it has.
        build: makes a batch of any of the split's units.
    """

    units: np.ndarray
    keys: np.ndarray
    sizes: np.ndarray
    share: float
    split: Split
    batcher: Batcher
    build: Callable[[np.ndarray, Batcher], Arrays]

    @classmethod
    def of_samples(cls, split: Split, batcher: Batcher, most_targets: int, most_items: int) -> Self:
        histories, depth = split.histories, batcher.schema.target_depth
        total, keys = split.count(depth), _numbered_keys(split)
        if histories:
            targets, items = histories.cutoffs, histories.costs(is_shared=histories.can_share)
        else:
            targets, items = split.samples.counts(depth), split.samples.counts(split.samples.levels)
        order = np.argsort(keys, kind="stable")
        fits = (targets[order].cumsum() <= most_targets) & (items[order].cumsum() <= most_items)
        units = np.sort(order[: max(1, np.count_nonzero(fits))])

        def build(units: np.ndarray, batcher: Batcher) -> Arrays:
            return split.arrays(units, batcher, is_shared=bool(histories and histories.can_share))

        share = targets[units].sum() / max(total, 1)
        return cls(units, keys[units], (items + targets)[units], share, split, batcher, build)

    def arrays(self, units: np.ndarray) -> Arrays:
        return self.build(units, self.batcher)

    def pieces(self) -> Iterator[tuple[np.ndarray, Arrays]]:
        """A few units at a time, with their batch."""
        for piece in cut_into_pieces(self.sizes.cumsum(), _ITEMS_AT_ONCE):
            yield self.units[piece], self.arrays(self.units[piece])

    def read_as(self, schema: Schema) -> Self:
        """With the batches of another schema, which differs only in what is derived from the fields."""
        return replace(self, batcher=Batcher(schema, self.split.samples.dictionaries))


def cut_short(split: Split, most_groups: int) -> Split:
    """Without the groups of any sample that come after so many."""
    groups = split.samples.counts(1)
    if split.histories or groups.max(initial=0) <= most_groups:
        return split
    everyone, kept = np.arange(len(groups)), np.minimum(groups, most_groups)
    return replace(split, samples=split.samples.windows(everyone, 0 * everyone, kept))


def _numbered_keys(split: Split) -> np.ndarray:
    """Samples that have no ids are keys of their own, but copies go together."""
    units = split.units
    hashes = units.column(KEY) if split.store.manifest.has_ids else content_hashes(units, INPUTS)
    distinct, keys = np.unique(hashes, return_inverse=True)
    # Ids may be the names of files. Ordering the keys by content gives every format the same order.
    contents = np.zeros(len(distinct), np.uint64)
    if CONTENT in units.columns:
        np.maximum.at(contents, keys, units.column(CONTENT))
    numbers = np.empty(len(distinct), np.int64)
    numbers[np.argsort(contents, kind="stable")] = np.random.default_rng(0).permutation(
        len(distinct)
    )
    return numbers[keys]
