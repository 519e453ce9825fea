"""The one way from encoded samples to batches, for training, prediction, rivals and explanations.

A dataset is a sequence of *units*, and a batch holds whole units. Here a unit is a sample. In the
subclasses it is a history with its cutoffs, or a window of plain text.
"""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._drift import Drift
from hiernn.data._samples import CONTENT, CUTOFFS, FIRST_SCORED, INPUTS, KEY, Part, Samples, Stored
from hiernn.data._schema import Schema
from hiernn.data._splits.holdout import content_hashes
from hiernn.ragged import owners_of

_EVALUATION_ITEMS = 20_000  # Scores do not depend on the batch size, and large batches are faster.
_EVALUATION_LOGITS = 5_000_000


class Places(NamedTuple):
    """A row for each sample of a batch or, after `at`, for each target.

    Attributes:
        keys: the outermost key's number. The numbering does not depend on the file's order.
        units: the place in the split of the sample, the history or the window.
        samples: which of the history's cutoffs it is. Without cutoffs this is 0.
        targets: the place among the targets of that sample.
        cutoffs: the time of the cutoff, or NaN.
        lengths: how many groups the sample has, up to and including any that the target is in.
        sequences: a number that the targets of one sequence share.
    """

    keys: np.ndarray
    units: np.ndarray
    samples: np.ndarray
    targets: np.ndarray
    cutoffs: np.ndarray
    lengths: np.ndarray
    sequences: np.ndarray

    @classmethod
    def of_samples(
        cls,
        keys: np.ndarray,
        units: np.ndarray,
        lengths: np.ndarray,
        cutoffs: np.ndarray | None = None,
    ) -> "Places":
        """The cutoffs of one unit are next to each other."""
        samples = _places_in_runs(units)
        times = np.full(len(units), np.nan) if cutoffs is None else cutoffs
        return cls(keys, units, samples, 0 * samples, times, lengths, _ids(units, samples))

    @property
    def ids(self) -> np.ndarray:
        """A number for each row, which rises in the order of the split."""
        return _ids(self.units, self.samples + self.targets)

    def where(self, rows: np.ndarray) -> "Places":
        return Places(*(column[rows] for column in self))

    def at(self, offsets: Sequence[np.ndarray], depth: int, *, is_folded: bool = False) -> "Places":
        """The places of the batch's nodes at `depth`.

        Args:
            is_folded: `data.group_size` cut the nodes' sequences, so its groups are not sequences.
        """
        if not depth:
            return self
        ancestors = [np.arange(offsets[depth - 1][-1])]  # These end up ordered by depth.
        for level in reversed(offsets[:depth]):
            ancestors.insert(0, owners_of(level)[ancestors[0]])
        samples, groups = ancestors[:2]
        places = self.where(samples)._replace(
            targets=_places_in_runs(samples), lengths=groups - offsets[0][samples] + 1
        )
        in_sequence = _places_in_runs(ancestors[depth - 1 - is_folded])
        return places._replace(sequences=places.ids - in_sequence)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """Some samples, on disk or in memory, with the schema that makes batches of them.

    Attributes:
        shown: columns that are only for people to read. Only `load` reads them.
        selected: the units' places in the whole split, unless this is the whole split.
        all_keys: the number of the outermost key of each unit of the whole split, if units may
            share keys.
        share: how much of the whole split's targets `sample` kept.
        is_single_pass: a history's cutoffs share its groups in a batch, and have no copies of them.
    """

    samples: Samples
    batcher: Batcher
    shown: Mapping[str, Part] = field(default_factory=dict)
    selected: np.ndarray | None = None
    all_keys: np.ndarray | None = None
    share: float = 1.0
    is_single_pass: bool = False

    @staticmethod
    def of(
        samples: Samples,
        schema: Schema,
        *,
        shown: Mapping[str, Part] = {},
        is_single_pass: bool = True,
    ) -> "Dataset":
        """`is_single_pass=False` gives each cutoff its own copy of its past, whatever the model."""
        dataset = Dataset(
            samples=samples,
            batcher=Batcher(schema, samples.dictionaries),
            shown=shown,
            is_single_pass=is_single_pass and schema.is_single_pass,
        )
        return dataset._with_cutoffs()

    @staticmethod
    def at(
        histories: Samples,
        schema: Schema,
        times: np.ndarray,
        *,
        is_inclusive: bool,
        shown: Mapping[str, Part] = {},
        is_single_pass: bool = True,
    ) -> "Dataset":
        """Asks each history at each of the rising `times` before which it has a recent event."""
        from hiernn.data._cutoffs.histories import HistoryDataset  # noqa: PLC0415

        dataset = Dataset.of(histories, schema, shown=shown, is_single_pass=is_single_pass)
        return HistoryDataset.scheduled(dataset, times, is_inclusive=is_inclusive)

    def holding(self, samples: Samples) -> "Dataset":
        """A dataset of other samples that have the same dictionaries, such as an edited `load()`."""
        return Dataset(samples=samples, batcher=self.batcher)._with_cutoffs()

    def with_schema(self, schema: Schema) -> Self:
        """The schema may differ only in what is fitted or derived, or by having fewer targets."""
        return replace(self, batcher=Batcher(schema, self.samples.dictionaries))

    def as_split(self, *, has_ids: bool) -> Self:
        """These units as a whole split, whose keys are numbered in a random order.

        Samples with no ids are keys of their own, but copies are one key.
        """
        samples = self.samples
        hashes = samples.column(KEY) if has_ids else content_hashes(samples, INPUTS)
        distinct, keys = np.unique(hashes, return_inverse=True)
        # Ids may be the names of files. Ordering the keys by content gives every format one order.
        contents, numbers = np.zeros(len(distinct), np.uint64), np.empty(len(distinct), np.int64)
        if CONTENT in samples.columns:
            np.maximum.at(contents, keys, samples.column(CONTENT))
        shuffle = np.random.default_rng(0).permutation(len(distinct))
        numbers[np.argsort(contents, kind="stable")] = shuffle
        return replace(self, selected=None, all_keys=numbers[keys])

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def schema(self) -> Schema:
        return self.batcher.schema

    @property
    def units(self) -> np.ndarray:
        """Each unit's place in the whole split."""
        return np.arange(len(self)) if self.selected is None else self.selected

    @property
    def keys(self) -> np.ndarray:
        return self.units if self.all_keys is None else self.all_keys[self.units]

    @property
    def costs(self) -> np.ndarray:
        """About how many items the model reads for each unit."""
        return self.samples.counts(self.samples.levels)

    @property
    def cutoffs(self) -> np.ndarray:
        """The times of the split's cutoffs, in rising order."""
        return np.zeros(0)

    @property
    def periods(self) -> dict[float, str]:
        """The cutoffs with their names, if they are few enough to have metrics of their own."""
        return {}

    def sizes(self, depth: int) -> np.ndarray:
        """At most how many nodes at `depth` each unit has in `load()`."""
        return self.samples.counts(depth)

    def select(self, index: np.ndarray | slice) -> Self:
        """Some of the units. Nothing is read or copied."""
        return replace(self, samples=self.samples.select(index), selected=self.units[index])

    def groups(self, start: int, stop: int) -> Self:
        """Of one sample, only a run of its groups."""
        return self._windows(*np.array([[0], [start], [stop - start]]))

    def batch(self) -> Arrays:
        """All of the units as one batch."""
        arrays = self.batcher(self.samples)
        places = Places.of_samples(self.keys, self.units, self.samples.counts(1))
        return arrays._replace(places=places)

    def batches(
        self, batch_size: int | None = None, max_items: int | None = None
    ) -> Iterator[Arrays]:
        """The units in order, in batches of at most so many units and items."""
        if len(self) == 1:
            yield self.batch()
            return
        if batch_size is None and max_items is None:
            max_items = self.evaluation_items
        whole = replace(self, selected=self.units)
        costs = np.maximum(self.costs, self.sizes(0))  # Each cutoff has a row of outputs.
        for start, stop in pairwise(batch_bounds(costs, batch_size, max_items)):
            yield whole.select(slice(start, stop)).batch()

    @property
    def evaluation_items(self) -> int:
        """The usual items in a batch: fewer where each short sample has logits for many classes."""
        schema = self.schema
        outputs = sum(
            target.outputs for target in schema.targets.values() if target is not schema.ranked
        )
        items = max(1, self.costs.sum() / max(1, len(self))) * _EVALUATION_LOGITS / max(1, outputs)
        return min(_EVALUATION_ITEMS, math.ceil(items))

    def sample(
        self,
        most_targets: int,
        most_items: int = sys.maxsize,
        *,
        depth: int = 0,
        may_cut: bool = False,
    ) -> Self:
        """All units if they are within these limits, and else those of a fixed random set of keys.

        Args:
            depth: that of the targets.
            may_cut: a sample keeps only its first `most_targets` groups. Training reads a very long
                sample in windows, so it may not fit in memory whole.
        """
        part, groups = self, self.samples.counts(1)
        if may_cut and depth and groups.max(initial=0) > most_targets:
            part = self._windows(np.arange(len(self)), 0 * groups, groups.clip(max=most_targets))
        targets, order = part.sizes(depth), np.argsort(self.keys, kind="stable")
        fits = (targets[order].cumsum() <= most_targets) & (
            part.costs[order].cumsum() <= most_items
        )
        kept = np.sort(order[: max(1, np.count_nonzero(fits))])
        share = targets[kept].sum() / max(self.sizes(depth).sum(), 1)
        return replace(part.select(kept), share=self.share * share)

    def load(self) -> Samples:
        """The samples in memory, with the `shown` columns. A cutoff has a copy of what it sees."""
        return self.samples.beside(self.shown).load()

    def count(self, depth: int) -> int:
        """How many nodes there are at `depth`."""
        return int(self.samples.counts(depth).sum())

    def lengths(self, depth: int) -> np.ndarray:
        """How many children each node at `depth` has."""
        return self.samples.lengths(depth)

    def stored(self, owner: str) -> Stored:
        """The values of a field or a target, to be fitted on or counted."""
        return Stored(self.samples, owner)

    def drifts(self) -> Iterator[Drift]:
        """What training did not prepare the model for, in the groups that are scored."""
        scored = self
        if FIRST_SCORED in self.samples.columns:
            firsts = self.samples.column(FIRST_SCORED)
            scored = self._windows(np.arange(len(self)), firsts, self.samples.counts(1) - firsts)
        for owner, kind in self.schema.owners.items():
            yield from kind.drifts(scored.stored(owner))

    def _with_cutoffs(self) -> "Dataset":
        from hiernn.data._cutoffs.histories import HistoryDataset  # noqa: PLC0415

        return HistoryDataset.listed(self) if CUTOFFS in self.samples.columns else self

    def _windows(self, owners: np.ndarray, firsts: np.ndarray, groups: np.ndarray) -> Self:
        return replace(self, samples=self.samples.windows(owners, firsts, groups))


def batch_bounds(costs: np.ndarray, batch_size: int | None, max_items: int | None) -> np.ndarray:
    """Where each batch of consecutive units starts, and where the last one ends."""
    size = batch_size or len(costs)
    if max_items is None:
        return np.append(np.arange(0, len(costs), size), len(costs))
    # An empty unit counts as one item, and a unit above the budget has a batch to itself.
    totals, bounds = np.append(0, np.maximum(costs, 1).cumsum()), [0]
    while (start := bounds[-1]) < len(costs):
        fitting = int(np.searchsorted(totals, totals[start] + max_items, side="right")) - 1
        bounds.append(min(start + size, max(start + 1, fitting)))
    return np.array(bounds)


def _places_in_runs(values: np.ndarray) -> np.ndarray:
    """Each value's place in its run of equal values."""
    places, is_first = np.arange(len(values)), np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return places - np.maximum.accumulate(places * is_first)


def _ids(units: np.ndarray, places: np.ndarray) -> np.ndarray:
    return (units.astype(np.int64) << 32) + places
