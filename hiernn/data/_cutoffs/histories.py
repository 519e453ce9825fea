"""A dataset whose units are histories, and whose samples are the cutoffs at which those are asked.

The cutoffs are either *listed*, as the rows of a label table, or *scheduled*: all histories then have
the same ones, and each batch works out its own labels. Either way a history is stored once.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import descendants, sum_within
from hiernn.data._cutoffs.timeline import Copies, Timeline, View
from hiernn.data._dataset import Dataset, Places
from hiernn.data._encode import Encoded
from hiernn.data._fields.field import Moments
from hiernn.data._parse.clock import limits_of
from hiernn.data._samples import (
    CUTOFFS,
    EVENT_TIMES,
    HISTORY,
    IDS,
    OUTCOMES,
    Part,
    Parts,
    Samples,
    Span,
    Stored,
    cut_into_pieces,
    lengths_column,
    taken,
)
from hiernn.ragged import offsets_of, ranges

_PIECE = 1 << 20
_FEW_ITEMS = 10_000  # What so few items give is kept, since finding it again would cost the most.
_MOST_PERIODS = 24
_FEWEST_PER_PERIOD = 10  # With fewer labels on average, a cutoff's own metrics would say nothing.


class _Asked(NamedTuple):
    """The cutoffs of some loaded histories."""

    owners: np.ndarray  # each one's history
    limits: np.ndarray  # It sees the events before this time.
    places: np.ndarray  # each one's place in `HistoryDataset.limits`


@dataclass(frozen=True, eq=False, kw_only=True)
class HistoryDataset(Dataset):
    """`samples` has a row for each history. All that it counts or fits on is what the cutoffs see.

    Attributes:
        limits: those of all the cutoffs. An inclusive cutoff's limit is just after its time.
        spans: for each unit of the whole split, its cutoffs in `limits`.
        counts, last_limits: for each of those, at how many it is asked, and the last.
        rows: if the cutoffs are listed, a sample for each.
        times: if they are scheduled, their times.
        windows: the limits of those cutoffs' windows, if the histories have what labels are made of.
        active_from: for each cutoff, the time from which a history needs an event to be asked.
        most_groups: a cutoff's copy of its past has only so many of the latest groups.
    """

    limits: np.ndarray
    spans: Span
    counts: np.ndarray
    last_limits: np.ndarray
    rows: Samples | None = None
    times: np.ndarray | None = None
    windows: tuple[np.ndarray, ...] = ()
    active_from: np.ndarray | None = None
    most_groups: int | None = None

    @classmethod
    def listed(cls, dataset: Dataset) -> Self:
        """For a single pass, the rows of a history are one unit. Otherwise each row is a unit."""
        rows, counts = dataset.samples, np.ones(len(dataset), np.int64)
        if dataset.is_single_pass:
            starts = rows.spans[HISTORY].starts
            _, firsts, owners = np.unique(starts, return_index=True, return_inverse=True)
            rows = rows.select(np.argsort(firsts[owners], kind="stable"))
            counts = np.bincount(owners)[np.argsort(firsts)]
        spans, limits = Span.of(counts), rows.column(CUTOFFS)
        own = rows.columns_of(one for one in dataset.schema.owners if rows.extent_of(one) == "0")
        histories = rows.select(spans.starts).only(rows.columns.keys() - own)
        return cls(
            **vars(replace(dataset, samples=histories)),
            limits=limits,
            spans=spans,
            counts=counts,
            last_limits=np.maximum.reduceat(limits, spans.starts),
            rows=rows.beside(dataset.shown),
        )

    @classmethod
    def scheduled(cls, dataset: Dataset, times: np.ndarray, *, is_inclusive: bool) -> Self:
        """The histories that are asked at one or more of the times."""
        layout, limits = dataset.schema.cutoffs, limits_of(times, is_inclusive=is_inclusive)
        assert layout
        schedule, clock = layout.schedule, layout.clock
        has_labels = any(extent.startswith(OUTCOMES) for extent in dataset.samples.spans)
        edges = schedule.windows(times, clock) if schedule and has_labels else ()
        firsts, sizes, counts, lasts = np.zeros((4, len(dataset)), np.int64)
        everyone = cls(
            **vars(dataset),
            limits=limits,
            spans=Span(firsts, sizes),
            counts=np.full(len(dataset), len(times)),
            last_limits=np.zeros(0),
            times=times,
            windows=tuple(limits_of(edge, is_inclusive=is_inclusive) for edge in edges),
            active_from=schedule.active_from(times, clock) if schedule else None,
        )
        for piece, _, timeline in everyone._pieces():
            firsts[piece.units] = np.searchsorted(limits, timeline.beginnings, "right")
            sizes[piece.units] = len(limits) - firsts[piece.units]
            asked = piece._ask(timeline)
            counts[piece.units] = np.bincount(asked.owners, minlength=len(piece))
            np.maximum.at(lasts, piece.units[asked.owners], asked.places)
        return replace(everyone, counts=counts, last_limits=limits[lasts]).select(counts > 0)

    def as_split(self, *, has_ids: bool) -> Self:
        own = {name: getattr(self, name)[self.units] for name in ("spans", "counts", "last_limits")}
        return replace(super().as_split(has_ids=has_ids), **own)

    @cached_property
    def cutoffs(self) -> np.ndarray:
        return self._times(np.unique(self.limits, return_index=True)[1])

    @property
    def periods(self) -> dict[float, str]:
        count, most = len(np.unique(self.limits)), len(self.limits)
        if self.rows:
            most = min(_MOST_PERIODS, most // _FEWEST_PER_PERIOD)
        assert self.schema.cutoffs
        spell = self.schema.cutoffs.clock.spell
        times = self.cutoffs.tolist() if 1 < count <= most else []
        return {time: str(spell(time)) for time in times}

    @cached_property
    def costs(self) -> np.ndarray:
        costs = []
        for piece, _, timeline in self._pieces():
            owners, limits, _ = piece._ask(timeline)
            if self.is_single_pass:
                runs, sharing = timeline.shared(owners, limits)
                work = timeline.items(runs) + np.append(np.zeros(len(piece)), sharing.tail_over)
                owners = np.append(np.arange(len(piece)), sharing.tail_owners)
            else:
                work = timeline.items(timeline.apart(owners, limits))
            costs.append(np.bincount(owners, work, len(piece)) + piece.sizes(0) // 8)
        return np.concatenate(costs).astype(np.int64)

    def sizes(self, depth: int) -> np.ndarray:
        return self.counts[self.units] * self.samples.counts(depth)

    def batch(self, copies: Copies | None = None) -> Arrays:
        """If the units are `copies`, they share what came before their changes, as cutoffs do."""
        timeline = Timeline(loaded := self.samples.load())
        owners, limits, _ = asked = self._ask(timeline)
        if self.is_single_pass or copies:
            runs, sharing = (
                timeline.branching(copies, limits) if copies else timeline.shared(owners, limits)
            )
            view = timeline.view(runs)
            paths = sharing.paths(view.lengths[0])
        else:
            view, paths = timeline.view(timeline.apart(owners, limits, self.most_groups)), None
        encoded = Encoded(view.lengths, self._parts(loaded, timeline, view, asked))
        arrays = self.batcher.arrays(encoded, self._ids(loaded, asked), paths)
        groups, times = timeline.begun(owners, limits), self._times(asked.places)
        places = Places.of_samples(self.keys[owners], self.units[owners], groups, times)
        return arrays._replace(places=places)

    def load(self) -> Samples:
        timeline = Timeline(loaded := super().load())
        asked = self._ask(timeline)
        view = timeline.view(timeline.apart(asked.owners, asked.limits))
        ids, ones = [name.encode() for name in self._ids(loaded, asked)], np.ones_like(asked.owners)
        # What a history has once keeps the extent HISTORY, apart from what each cutoff has.
        top = HISTORY if HISTORY in loaded.spans else "0"
        nodes = {top: asked.owners}
        counts = {"0": ones, HISTORY: ones, IDS: np.array(list(map(len, ids)), np.int64)}
        for depth, seen in enumerate(view.nodes, 1):
            nodes[str(depth)], counts[str(depth)] = seen, descendants(view.lengths[:depth])
        for name, members in loaded.nestings():
            if members not in nodes and (sets := nodes.get(loaded.extents[name])) is not None:
                sizes = loaded.columns[name]
                nodes[members] = ranges(offsets_of(sizes)[sets], sizes[sets])
                counts[members] = sum_within(sizes[sets], counts[loaded.extents[name]])
        columns = {
            name: Part(HISTORY if extent == top else extent, values.take(nodes[extent], axis=0))
            for name, (extent, values) in loaded.as_parts().items()
            if extent in nodes
        }
        for depth in range(1, loaded.levels):
            columns[lengths_column(depth)] = Part(str(depth), view.lengths[depth])
        columns[IDS] = Part(IDS, np.frombuffer(b"".join(ids), np.uint8))
        columns[CUTOFFS] = Part("0", asked.limits)
        rows = Samples.of(columns, counts, loaded.levels, loaded.dictionaries)
        for owner in self.schema.owners:
            if (own := self._own_parts(owner, loaded, asked)) is not None:
                rows = rows.with_parts(owner, own, "0")
        return rows

    def count(self, depth: int) -> int:
        """A node counts once, however many cutoffs see it."""
        return int(self._nodes_seen[depth - 1] if depth else self.sizes(0).sum())

    def lengths(self, depth: int) -> np.ndarray:
        return np.concatenate([lengths[depth] for lengths in self._lengths_seen()])

    def stored(self, owner: str) -> Stored:
        return self._stored[owner]

    def _lengths_seen(self) -> Iterator[tuple[np.ndarray, ...]]:
        return (piece._last_view(timeline).lengths for piece, _, timeline in self._pieces())

    @cached_property
    def _nodes_seen(self) -> np.ndarray:
        return np.sum([[level.sum() for level in lengths] for lengths in self._lengths_seen()], 0)

    def _seen(self, owner: str) -> Iterator[Parts]:
        """An owner's parts, a piece at a time: at every cutoff, or of what each unit's last sees."""
        if self._kept_parts:
            yield self._kept_parts[owner]
            return
        own = next((one.stored_columns for one in self.schema.outcomes if one.owner == owner), ())
        columns = self.samples.columns_of([owner]) | (self.samples.columns.keys() & own)
        for piece, loaded, timeline in self._pieces(columns):
            if self._depth_of(owner):
                yield self._of_nodes(owner, loaded, piece._last_view(timeline))
            else:
                yield self._of_cutoffs(owner, loaded, timeline, piece._ask(timeline))

    @cached_property
    def _stored(self) -> dict[str, Stored]:
        return {
            owner: Stored(self.samples, owner, partial(self._seen, owner))
            for owner in self.schema.owners
        }

    @cached_property
    def _kept_parts(self) -> dict[str, Parts]:
        if not 0 < self._weights.sum() <= _FEW_ITEMS:
            return {}
        timeline = Timeline(loaded := self.samples.load())
        return self._parts(loaded, timeline, self._last_view(timeline), self._ask(timeline))

    @property
    def _weights(self) -> np.ndarray:
        return self.samples.counts(self.samples.levels) + self.sizes(0) + 1

    def _ask(self, timeline: Timeline) -> _Asked:
        spans = self.spans[self.units]
        owners = np.arange(len(self)).repeat(spans.counts)
        places = ranges(spans.starts, spans.counts)
        if self.active_from is not None:
            is_active = timeline.latest(owners, self.limits[places]) >= self.active_from[places]
            owners, places = owners[is_active], places[is_active]
        return _Asked(owners, self.limits[places], places)

    def _times(self, places: np.ndarray) -> np.ndarray:
        """The times of the cutoffs at some places in `limits`."""
        if self.times is not None:
            return self.times[places]
        # An inclusive cutoff's limit is the next float after its time, which rounding takes back.
        distinct, owners = np.unique(self.limits[places], return_inverse=True)
        return np.array([float(f"{limit:.15g}") for limit in distinct.tolist()])[owners]

    def _ids(self, loaded: Samples, asked: _Asked) -> list[str]:
        if self.rows:
            return self.rows.select(asked.places).ids()
        return np.array(loaded.ids(), object)[asked.owners].tolist()

    def _own_parts(self, owner: str, loaded: Samples, asked: _Asked) -> Parts | None:
        """Those of an owner that has a value for each cutoff, and none in the history."""
        if (rows := self.rows) and rows.extent_of(owner) == "0":
            return rows.only(rows.columns_of([owner])).select(asked.places).load().parts(owner)
        for outcome in self.schema.outcomes:
            if outcome.owner == owner and self.windows:
                edges = (edge[asked.places] for edge in self.windows)
                return outcome.labels(loaded, asked.owners, *edges)
        return None

    def _pieces(self, columns: Collection[str] = ()) -> Iterator[tuple[Self, Samples, Timeline]]:
        """A few units at a time, loaded with their lengths, their times and the given columns."""
        names = {EVENT_TIMES, *map(lengths_column, range(1, self.samples.levels)), *columns}
        for piece in map(self.select, cut_into_pieces(self._weights.cumsum(), _PIECE)):
            loaded = piece.samples.only(names).load()
            yield piece, loaded, Timeline(loaded)

    def _last_view(self, timeline: Timeline) -> View:
        return timeline.view(timeline.apart(np.arange(len(self)), self.last_limits[self.units]))

    def _depth_of(self, owner: str) -> int:
        return self.schema.depth_of(self.schema.owners[owner])

    def _parts(
        self, loaded: Samples, timeline: Timeline, view: View, asked: _Asked
    ) -> dict[str, Parts]:
        return {
            owner: self._of_nodes(owner, loaded, view)
            if self._depth_of(owner)
            else self._of_cutoffs(owner, loaded, timeline, asked)
            for owner in self.schema.owners
        }

    def _of_nodes(self, owner: str, loaded: Samples, view: View) -> Parts:
        level = self._depth_of(owner) - 1
        parts = taken(loaded.parts(owner), view.nodes[level])
        return self.schema.owners[owner].as_of(parts, Moments(view.limits[level]))

    def _of_cutoffs(self, owner: str, loaded: Samples, timeline: Timeline, asked: _Asked) -> Parts:
        if (own := self._own_parts(owner, loaded, asked)) is not None:
            return own
        (owners, limits, _), parts = asked, loaded.parts(owner)
        # What all of a history's rows repeat is unknown to a cutoff that sees none of them.
        is_known = timeline.begun(owners, limits) > 0 if parts else None
        moments = Moments(limits, timeline.beginnings[owners], timeline.latest(owners, limits))
        return self.schema.owners[owner].as_of(taken(parts, owners, is_known), moments)
