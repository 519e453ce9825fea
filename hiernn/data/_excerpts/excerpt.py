"""Some samples in memory that can be changed before they become a batch.

A change gives what the same change to the user's file would give. So all that is derived from the
values follows by itself: gaps between times, the time since the last event, and running summaries.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._cutoffs.labelled import ListedHistories
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._excerpts.editing import ancestors, pruned_to, with_parts
from hiernn.data._fields.field import Field
from hiernn.data._fields.time import Elapsed
from hiernn.data._samples import (
    CUTOFFS,
    EVENT_TIMES,
    HISTORY,
    Part,
    Parts,
    Samples,
    field_owner,
    taken,
)
from hiernn.data._schema import Schema
from hiernn.data._tables.layout import ordering_columns
from hiernn.ragged import offsets_of


@dataclass(frozen=True)
class Excerpt:
    """`samples` are loaded. If they are cutoffs, each has its own copy of just what it sees.

    Attributes:
        time_column: the column that gives a long table's rows their time.
    """

    samples: Samples
    batcher: Batcher
    time_column: str | None

    @classmethod
    def of(cls, samples: Samples, batcher: Batcher, settings: ReadingSettings) -> Self:
        samples = samples.load()
        if CUTOFFS in samples.columns:
            depth = int(samples.extents[EVENT_TIMES])
            limits = samples.columns[CUTOFFS].repeat(samples.counts(depth))
            seen = np.flatnonzero(samples.columns[EVENT_TIMES] < limits)
            samples = pruned_to(samples, depth, seen)
        columns = batcher.schema.table.event_time.columns(ordering_columns(settings))
        return cls(samples, batcher, next(iter(columns), None))

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def schema(self) -> Schema:
        return self.batcher.schema

    @property
    def levels(self) -> int:
        return self.samples.levels

    @property
    def has_cutoffs(self) -> bool:
        return CUTOFFS in self.samples.columns

    @cached_property
    def fields(self) -> dict[str, Field]:
        """By owner, those that are read from a column."""
        fields = enumerate(self.schema.fields)
        return {field_owner(index): field for index, field in fields if field.columns}

    @cached_property
    def inputs(self) -> dict[str, list[str]]:
        """The owners of each input's fields. A time's calendar is one input with that time."""
        inputs: dict[str, list[str]] = {}
        for owner, field in self.fields.items():
            inputs.setdefault(field.name, []).append(owner)
        return inputs

    @property
    def elapsed(self) -> Elapsed | None:
        return next((field for field in self.schema.fields if isinstance(field, Elapsed)), None)

    def depth_of(self, owner: str) -> int:
        extent = self.samples.extent_of(owner) or "0"
        return 0 if extent == HISTORY else int(extent)

    def count(self, depth: int) -> int:
        return int(self.samples.counts(depth).sum())

    def ancestors(self, depth: int, above: int = 0) -> np.ndarray:
        """For each node at `depth`, the node at the depth `above` that it lies in."""
        return ancestors(self.samples, depth, above)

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

    def view(self, target: str) -> Self:
        """The same samples, for a model of just one of the targets. See `Schema.views`."""
        if not target:
            return self
        return replace(self, batcher=Batcher(self.schema.views[target], self.samples.dictionaries))

    def arrays(self) -> Arrays:
        if not self.has_cutoffs:
            return self.batcher(self.samples)
        histories = ListedHistories(self.schema, self.samples, joined=False)
        return histories.arrays(np.arange(len(self)), histories.units, self.batcher)

    def pieces(self, items: int) -> list[slice]:
        """Runs of samples that each have about so many items."""
        ends = offsets_of(self.samples.counts(self.levels) + 1)[:-1] // items
        starts = np.flatnonzero(np.diff(ends, prepend=-1)).tolist()
        return list(map(slice, starts, [*starts[1:], len(self)]))

    def select(self, index: np.ndarray | slice) -> Self:
        return replace(self, samples=self.samples.select(index).load())

    def holding(self, owner: str, parts: Parts) -> Self:
        return replace(self, samples=with_parts(self.samples, owner, parts))

    def keeping(self, depth: int, nodes: np.ndarray) -> Self:
        """With only some of the nodes at `depth`, which are sorted. No target is lost with them."""
        samples = pruned_to(self.samples, depth, nodes, fixed_depth=self.schema.target_depth)
        return replace(self, samples=samples).with_new_gaps()

    def leaving_out(self, depth: int, is_marked: np.ndarray) -> Self:
        """Without the marked nodes. One that has targets keeps its place, and loses its values."""
        if depth > self.schema.target_depth:
            return self.keeping(depth, np.flatnonzero(~is_marked))
        own = [owner for owner in self.fields if self.depth_of(owner) == depth]
        emptied = self.blanking(own, depth, is_marked)
        if depth == self.levels:
            return emptied
        return emptied.leaving_out(depth + 1, is_marked.repeat(self.samples.lengths(depth)))

    def blanking(self, owners: Iterable[str], depth: int, is_marked: np.ndarray) -> Self:
        """With some fields' values missing, at the marked nodes and under them."""
        excerpt = self
        for owner in owners:
            is_known = ~is_marked[self.ancestors(self.depth_of(owner), depth)]
            parts = taken(self.samples.parts(owner), np.arange(len(is_known)), is_known)
            excerpt = excerpt.holding(owner, parts)
        return excerpt.with_new_gaps()

    def asked_after(self, span: float) -> Self:
        """With each cutoff so long after its history's last event."""
        latest = self.samples.columns[CUTOFFS] - self.since_last_event()
        cutoffs = np.maximum(latest + span, np.nextafter(latest, np.inf))
        return replace(self, samples=self.samples.beside({CUTOFFS: Part("0", cutoffs)}))

    def with_new_gaps(self) -> Self:
        """The time fields follow a change in which nodes there are, or in their times."""
        excerpt = self
        for owner, field in self.fields.items():
            if field.is_time and (depth := self.depth_of(owner)):
                times = self.event_times(depth) if self.has_cutoffs else None
                parts = field.among(self.samples.parts(owner), self.ancestors(depth), times)
                excerpt = excerpt.holding(owner, parts)
        return excerpt
