"""Changing loaded samples, so that a model can be asked what a change does to its answer.

A change gives what the same change to the user's file would give. So all that is derived from the
values follows by itself: gaps between times, the time since the last event, and running summaries.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._cutoffs.histories import HistoryDataset
from hiernn.data._cutoffs.timeline import Copies, Timeline
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._dataset import Dataset
from hiernn.data._fields.field import Field
from hiernn.data._fields.time import Elapsed
from hiernn.data._fields.tokens import Category
from hiernn.data._samples import (
    CUTOFFS,
    EVENT_TIMES,
    HISTORY,
    Part,
    Parts,
    Samples,
    Span,
    lengths_column,
    part_column,
    taken,
)
from hiernn.data._schema import Schema
from hiernn.data._tables.layout import ordering_columns
from hiernn.ragged import offsets_of, ranges


@dataclass(frozen=True)
class EditableSamples:
    """A node is a sample, a group or an item, and is named by its place among all at its depth.

    Attributes:
        source: the dataset that the samples were loaded from, and that batches them.
        target_depth: that of the target in question. No edit takes a node from that depth or above.
        time_column: the column that gives a long table's rows their time.
    """

    samples: Samples
    source: Dataset
    target_depth: int
    time_column: str | None

    @classmethod
    def load(cls, dataset: Dataset, target: str, settings: ReadingSettings) -> Self:
        schema = dataset.schema
        time_column = next(iter(schema.table.event_time.columns(ordering_columns(settings))), None)
        dataset = _with_commonest(dataset)
        return cls(dataset.load(), dataset, schema.targets[target].model_depth, time_column)

    def __len__(self) -> int:
        return len(self.samples)

    def as_dataset(self) -> Dataset:
        return self.source.holding(self.samples)

    def batch_of_copies(self, originals: np.ndarray, same_groups: np.ndarray) -> Arrays:
        """Where a model can, it reads only once the groups that copies of one sample begin with."""
        dataset = self.as_dataset()
        if isinstance(dataset, HistoryDataset) and self.schema.is_single_pass:
            return dataset.batch(Copies(originals, same_groups))
        return dataset.batch()

    def groups_before(self, depth: int) -> np.ndarray:
        """For each node: how many of its sample's leading groups no change to that node can reach."""
        if not depth:
            return self.samples.counts(1)
        if not self.schema.is_single_pass:
            return np.zeros(self.count(depth), np.int64)
        return Timeline(self.samples).over(self.ancestors(depth), self.event_times(depth))

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def levels(self) -> int:
        return self.samples.levels

    @cached_property
    def fields(self) -> dict[str, Field]:
        """By owner, the fields that are read from a column."""
        return {owner: field for owner, field in self.schema.owned_fields.items() if field.columns}

    @cached_property
    def inputs(self) -> dict[str, list[str]]:
        """The owners of each input's fields. A time's calendar is one input with that time."""
        inputs: dict[str, list[str]] = {}
        for owner, field in self.fields.items():
            inputs.setdefault(field.name, []).append(owner)
        return inputs

    @cached_property
    def input_depths(self) -> dict[str, int]:
        return {name: self.depth_of(owners[0]) for name, owners in self.inputs.items()}

    @property
    def elapsed(self) -> Elapsed | None:
        return next((field for field in self.schema.fields if isinstance(field, Elapsed)), None)

    def depth_of(self, owner: str) -> int:
        return self._depths[owner]

    @cached_property
    def _depths(self) -> dict[str, int]:
        extents = {owner: self.samples.extent_of(owner) or "0" for owner in self.schema.owners}
        return {owner: 0 if it == HISTORY else int(it) for owner, it in extents.items()}

    def count(self, depth: int) -> int:
        return int(self.samples.counts(depth).sum())

    def lengths(self, depth: int) -> np.ndarray:
        """How many children each node at `depth` has."""
        return self.samples.columns[lengths_column(depth)] if depth else self.samples.counts(1)

    def ancestors(self, depth: int, above: int = 0) -> np.ndarray:
        """For each node at `depth`, the node at the depth `above` that it lies in."""
        nodes = np.arange(self.count(above))
        for level in range(above, depth):
            nodes = nodes.repeat(self.lengths(level))
        return nodes

    def event_times(self, depth: int) -> np.ndarray:
        """In a history, the time of each node at `depth`: that of its event, or of its first."""
        times, events = self.samples.columns[EVENT_TIMES], int(self.samples.extents[EVENT_TIMES])
        if depth >= events:
            return times[self.ancestors(depth, events)]
        return times[np.searchsorted(self.ancestors(events, depth), np.arange(self.count(depth)))]

    def since_last_event(self) -> np.ndarray:
        """The time from each history's last event to its cutoff. It is infinite if there is none."""
        latest, depth = np.full(len(self), -np.inf), int(self.samples.extents[EVENT_TIMES])
        np.maximum.at(latest, self.ancestors(depth), self.samples.columns[EVENT_TIMES])
        return self.samples.columns[CUTOFFS] - latest

    def select(self, index: Iterable[int]) -> Self:
        return replace(self, samples=self.samples.select(np.fromiter(index, np.int64)).load())

    def with_parts(self, owner: str, parts: Parts) -> Self:
        return replace(self, samples=self.samples.with_parts(owner, parts))

    def with_nodes(self, depth: int, nodes: np.ndarray) -> Self:
        """With only these nodes at `depth`, which are sorted and may repeat. An emptied group goes too."""
        samples = _with_nodes(self.samples, depth, nodes)
        for above in range(depth - 1, self.target_depth, -1):
            is_kept = (samples.lengths(above) > 0) | (self.lengths(above) == 0)
            if is_kept.all():
                break
            samples = _with_nodes(samples, above, np.flatnonzero(is_kept))
        return replace(self, samples=samples).with_new_gaps()

    def leaving_out(self, depth: int, is_marked: np.ndarray) -> Self:
        """Without the marked nodes. One that has targets keeps its place, and loses its values."""
        if depth > self.target_depth:
            return self.with_nodes(depth, np.flatnonzero(~is_marked))
        own = [name for name, at in self.input_depths.items() if at == depth]
        emptied = self.blanking(depth, dict.fromkeys(own, is_marked))
        if depth == self.levels:
            return emptied
        return emptied.leaving_out(depth + 1, is_marked.repeat(self.lengths(depth)))

    def blanking(self, depth: int, marks: Mapping[str, np.ndarray]) -> Self:
        """With the values of some inputs missing, at the nodes that each marks and under them."""
        changed = self
        for owner, field in self.fields.items():
            if field.name in marks and self.depth_of(owner) >= depth:
                is_known = ~marks[field.name][self.ancestors(self.depth_of(owner), depth)]
                parts = taken(self.samples.parts(owner), np.arange(len(is_known)), is_known)
                changed = changed.with_parts(owner, parts)
        return changed.with_new_gaps()

    def typical(self, owner: str) -> Parts | None:
        """The parts of the typical value of a field of the whole sample."""
        ids = self.source.batcher.ids.get(owner)
        return self.fields[owner].typical(self.samples.parts(owner), ids)

    def made_typical(self, marks: Mapping[str, np.ndarray]) -> Self:
        """With typical values for some inputs, in the samples that each marks; or else missing ones."""
        changed = self
        for name in (name for name in marks if self.input_depths.get(name) == 0):
            # A time's calendar stays as it is, since no hour or weekday is typical.
            owner, is_marked = self.inputs[name][0], marks[name]
            if (typical := self.typical(owner)) is None:
                changed = changed.blanking(0, {name: is_marked})
                continue
            parts = {part: values.copy() for part, values in self.samples.parts(owner).items()}
            for part, value in typical.items():
                parts[part][is_marked] = value
            changed = changed.with_parts(owner, parts)
        return changed

    def asked_after(self, span: float) -> Self:
        """With each cutoff so long after its history's last event."""
        latest = self.samples.columns[CUTOFFS] - self.since_last_event()
        cutoffs = np.maximum(latest + span, np.nextafter(latest, np.inf))
        return replace(self, samples=self.samples.beside({CUTOFFS: Part("0", cutoffs)}))

    def with_new_gaps(self) -> Self:
        """The time fields follow a change in which nodes there are, or in their times."""
        changed = self
        for owner, field in self.fields.items():
            if field.is_time and (depth := self.depth_of(owner)):
                times = self.event_times(depth) if self.schema.cutoffs else None
                parts = field.among(self.samples.parts(owner), self.ancestors(depth), times)
                changed = changed.with_parts(owner, parts)
        return changed


def _with_commonest(dataset: Dataset) -> Dataset:
    """Its dictionaries get the commonest category of each field of the whole sample, if they lack it."""
    schema, samples, added = dataset.schema, dataset.samples, {}
    for owner, field in schema.owned_fields.items():
        if isinstance(field, Category) and not field.depth and 1 not in dataset.batcher.ids[owner]:
            column = part_column(owner, "codes")
            added[column] = [*samples.dictionaries[column], *field.vocabulary[:1]]
    if not added:
        return dataset
    samples = replace(samples, dictionaries=samples.dictionaries | added)
    return replace(dataset, samples=samples).with_schema(schema)


def _with_nodes(samples: Samples, depth: int, nodes: np.ndarray) -> Samples:
    """Some nodes at `depth`, with all that is under them, in columns and spans that still agree."""
    kept = {str(depth): nodes}
    for name, child in samples.nestings():
        if (parents := kept.get(samples.extents[name])) is not None:
            sizes = samples.columns[name]
            kept[child] = ranges(offsets_of(sizes)[parents], sizes[parents])
    columns, spans = dict(samples.columns), dict(samples.spans)
    for name, values in samples.columns.items():
        if (places := kept.get(samples.extents[name])) is not None:
            columns[name] = values.take(places, axis=0)
    if depth > 1:
        columns[lengths_column(depth - 1)] = _kept_in_each(samples.lengths(depth - 1), nodes)
    for extent, places in kept.items():
        spans[extent] = Span.of(_kept_in_each(samples.spans[extent].counts, places))
    return replace(samples, columns=columns, spans=spans)


def _kept_in_each(lengths: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.diff(np.searchsorted(kept, offsets_of(lengths)))
