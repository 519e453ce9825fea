"""A split's summaries, kept from the first epoch for all later ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._dataset import Dataset, Places, batch_bounds
from hiernn.ragged import SUMMARIES, offsets_of, ranges

_OTHER_BYTES = 80  # about what a row's name, places and label take


class SummaryTable:
    """It fills as units are batched, if it fits in `most_bytes`. A batch is the same either way.

    Attributes:
        has_items: the batches have their groups and items. A model whose RNN is stopped needs none,
            so where labels are per sample, the table then has all that is in a batch.
    """

    def __init__(self, dataset: Dataset, most_bytes: int) -> None:
        schema = dataset.schema
        assert schema.summaries
        self.has_items, self._dataset = True, dataset
        self._is_per_sample = not (schema.summaries.is_per_group or schema.ranked)
        own = (spec for spec in schema.field_specs if not spec.depth)
        self._fields = [SUMMARIES, *(spec.name for spec in own if spec.kind in ("token", "vector"))]
        self._sizes = dataset.sizes(int(schema.summaries.is_per_group))
        self._starts = offsets_of(self._sizes)
        width = len(schema.summaries.columns) + sum(one.outputs for one in schema.targets.values())
        self._fits = self._starts[-1] * (4 * width + _OTHER_BYTES) <= most_bytes
        self._plain = dataset.with_schema(schema.updated(summaries=None)).batcher
        self._is_known = np.zeros(len(dataset), bool)
        self._columns: list[np.ndarray] = []
        self._example = Arrays({}, ())  # It has the targets' names and unseen labels.

    def batch(self, units: np.ndarray, load: Callable[[], Dataset]) -> Arrays:
        """Of the units at some places in the dataset. `load` gives them, if they have to be read."""
        rows = ranges(self._starts[units], self._sizes[units])
        is_bare = self._is_per_sample and not self.has_items
        if len(units) and self._is_known[units].all():
            if is_bare:
                return self._of_rows(rows)
            arrays = replace(load(), batcher=self._plain).batch()
            return arrays._replace(fields=arrays.fields | {SUMMARIES: self._columns[0][rows]})
        arrays = load().batch()
        self._example = Arrays({}, (), targets=arrays.targets)
        columns = self._columns_of(arrays)
        if self._fits and len(units):
            self._columns = self._columns or [
                np.empty((self._starts[-1], *column.shape[1:]), column.dtype) for column in columns
            ]
            for kept, column in zip(self._columns, columns, strict=True):
                kept[rows] = column
            self._is_known[units] = True
        return self._bare(columns) if is_bare else arrays

    @property
    def can_mix(self) -> bool:
        """Whether a batch may be any of the rows, and need not be whole histories."""
        return self._fits and self._is_per_sample and not self.has_items

    def mixed(self, random: np.random.Generator, steps: int, rank: int, world_size: int) -> "Mixed":
        """One rank's batches of an epoch through the rows in a random order.

        A history's cutoffs are nearly copies, so a step learns more from those of many histories.
        """
        dataset, unknown = self._dataset, np.flatnonzero(~self._is_known)
        costs = np.maximum(dataset.costs, self._sizes)[unknown]
        for start, stop in pairwise(batch_bounds(costs, None, dataset.evaluation_items)):
            units = unknown[start:stop]
            self.batch(units, partial(dataset.select, units))
        batches = np.array_split(random.permutation(self._starts[-1]), steps * world_size)
        return Mixed(self, batches[rank::world_size])

    def _of_rows(self, rows: np.ndarray) -> Arrays:
        return self._bare([column.take(rows, 0) for column in self._columns])

    def _columns_of(self, arrays: Arrays) -> list[np.ndarray]:
        if not self._is_per_sample:
            return [np.asarray(arrays.fields[SUMMARIES])]
        assert arrays.places
        fields = (np.asarray(arrays.fields[name]) for name in self._fields)
        labels = (labels.values for labels in arrays.targets.values())
        return [*fields, *labels, np.array(arrays.ids, object), *arrays.places]

    def _bare(self, columns: list[np.ndarray]) -> Arrays:
        """The inverse of `_columns_of`, for samples that have no groups."""
        each, named = iter(columns), self._example.targets.items()
        fields = {name: next(each) for name in self._fields}
        targets = {name: labels._replace(values=next(each)) for name, labels in named}
        sizes = [len(columns[0]), *[0] * (self._dataset.schema.levels - 1)]
        offsets = tuple(np.zeros(size + 1, np.int64) for size in sizes)
        ids = next(each).tolist()
        return Arrays(dict(fields), offsets, ids, targets=targets, places=Places(*each))


@dataclass(frozen=True)
class Mixed:
    table: SummaryTable
    rows: list[np.ndarray]  # of each batch

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> Arrays:
        return self.table._of_rows(self.rows[position])
