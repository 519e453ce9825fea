"""Datasets whose units are histories, and whose samples are the cutoffs at which those are asked."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import descendants, sum_within
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._cutoffs.timeline import Timeline, View
from hiernn.data._dataset import Dataset
from hiernn.data._encode import Encoded
from hiernn.data._fields.field import Moments
from hiernn.data._parse.clock import limits_of
from hiernn.data._places import Places
from hiernn.data._samples import (
    CUTOFFS,
    EVENT_TIMES,
    HISTORY,
    IDS,
    Part,
    Parts,
    Samples,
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
class HistoryDataset(Dataset, ABC):
    """`samples` has a row for each history. All that it counts or fits on is what the cutoffs see.

    Attributes:
        limits: those of the whole split's cutoffs. An inclusive cutoff's is just after its time.
        counts, last_limits: for each unit of the whole split, how many cutoffs it has, and the last.
        most_groups: a cutoff's copy of its past has only so many of the latest groups.
    """

    limits: np.ndarray
    counts: np.ndarray
    last_limits: np.ndarray
    most_groups: int | None = None

    @abstractmethod
    def _ask(self, timeline: Timeline) -> _Asked: ...

    @abstractmethod
    def _own_parts(self, owner: str, loaded: Samples, asked: _Asked) -> Parts | None:
        """Those of an owner that has a value for each cutoff, and none in the history."""

    @abstractmethod
    def _ids(self, loaded: Samples, asked: _Asked) -> list[str]: ...

    @abstractmethod
    def _times(self, places: np.ndarray) -> np.ndarray:
        """The times of the cutoffs at some places in `limits`."""

    @property
    def layout(self) -> Cutoffs:
        assert self.schema.cutoffs
        return self.schema.cutoffs

    @cached_property
    def cutoffs(self) -> np.ndarray:
        return self._times(np.unique(self.limits, return_index=True)[1])

    @property
    def periods(self) -> dict[float, str]:
        times = self.cutoffs.tolist() if len(self.cutoffs) > 1 else []
        return {time: str(self.layout.clock.spell(time)) for time in times}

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

    def batch(self) -> Arrays:
        timeline = Timeline(loaded := self.samples.load())
        owners, limits, _ = asked = self._ask(timeline)
        if self.is_single_pass:
            runs, sharing = timeline.shared(owners, limits)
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
        return int((self.lengths(depth - 1) if depth else self.sizes(0)).sum())

    def lengths(self, depth: int) -> np.ndarray:
        views = (piece._last_view(timeline) for piece, _, timeline in self._pieces())
        return np.concatenate([view.lengths[depth] for view in views])

    def stored(self, owner: str) -> Stored:
        return self._stored[owner]

    def _seen(self, owner: str) -> Iterator[Parts]:
        """An owner's parts, a piece at a time: at every cutoff, or of what each unit's last sees."""
        if self._kept_parts:
            yield self._kept_parts[owner]
            return
        for piece, loaded, timeline in self._pieces(self._columns_for(owner)):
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

    def _columns_for(self, owner: str) -> set[str]:
        return self.samples.columns_of([owner])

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


@dataclass(frozen=True, eq=False, kw_only=True)
class ListedCutoffs(HistoryDataset):
    """The cutoffs are the `rows` of a label table. `firsts` has each unit's first row."""

    rows: Samples
    firsts: np.ndarray

    @classmethod
    def joining(cls, dataset: Dataset, is_single_pass: bool) -> Self:
        """For a single pass, the rows of a history are one unit. Otherwise each row is a unit."""
        rows, counts = dataset.samples, np.ones(len(dataset), np.int64)
        if is_single_pass:
            starts = rows.spans[HISTORY].starts
            _, firsts, owners = np.unique(starts, return_index=True, return_inverse=True)
            rows = rows.select(np.argsort(firsts[owners], kind="stable"))
            counts = np.bincount(owners)[np.argsort(firsts)]
        firsts, limits = offsets_of(counts)[:-1], rows.column(CUTOFFS)
        own = [owner for owner in dataset.schema.owners if rows.extent_of(owner) == "0"]
        histories = rows.select(firsts).without(own)
        return cls(
            **vars(replace(dataset, samples=histories, is_single_pass=is_single_pass)),
            limits=limits,
            counts=counts,
            last_limits=np.maximum.reduceat(limits, firsts),
            rows=rows.beside(dataset.shown),
            firsts=firsts,
        )

    @property
    def periods(self) -> dict[float, str]:
        most = min(_MOST_PERIODS, len(self.rows) // _FEWEST_PER_PERIOD)
        return super().periods if len(np.unique(self.limits)) <= most else {}

    def _ask(self, timeline: Timeline) -> _Asked:
        counts = self.sizes(0)
        places = ranges(self.firsts[self.units], counts)
        return _Asked(np.arange(len(self)).repeat(counts), self.limits[places], places)

    def _own_parts(self, owner: str, loaded: Samples, asked: _Asked) -> Parts | None:
        if self.rows.extent_of(owner) != "0":
            return None
        return (
            self.rows.only(self.rows.columns_of([owner])).select(asked.places).load().parts(owner)
        )

    def _ids(self, loaded: Samples, asked: _Asked) -> list[str]:
        return self.rows.select(asked.places).ids()

    def _times(self, places: np.ndarray) -> np.ndarray:
        """An inclusive cutoff's limit is the next float after its time, which rounding takes back."""
        distinct, owners = np.unique(self.limits[places], return_inverse=True)
        return np.array([float(f"{limit:.15g}") for limit in distinct.tolist()])[owners]


@dataclass(frozen=True, eq=False, kw_only=True)
class ScheduledCutoffs(HistoryDataset):
    """All histories have the same cutoffs. Labels are not stored: each batch works out its own.

    Attributes:
        active_from: for each cutoff, the time from which a history needs an event to be asked.
        windows: the limits at which each cutoff's window starts and ends, if it has one.
    """

    times: np.ndarray
    active_from: np.ndarray | None
    windows: tuple[np.ndarray, ...]

    @classmethod
    def asking(
        cls, dataset: Dataset, times: np.ndarray, is_inclusive: bool, is_single_pass: bool = True
    ) -> Self:
        """The histories that are asked at one or more of the times."""
        layout, count = dataset.schema.cutoffs, len(dataset)
        assert layout
        limits, schedule = limits_of(times, is_inclusive=is_inclusive), layout.schedule
        edges = schedule.windows(times, layout.clock) if schedule and layout.outcomes else ()
        everyone = cls(
            **vars(replace(dataset, is_single_pass=is_single_pass and layout.is_single_pass)),
            limits=limits,
            times=times,
            counts=np.full(count, len(times)),
            last_limits=np.zeros(0),
            active_from=schedule.active_from(times, layout.clock)
            if schedule and schedule.active
            else None,
            windows=tuple(limits_of(edge, is_inclusive=is_inclusive) for edge in edges),
        )
        counts, lasts = np.zeros((2, count), np.int64)
        for piece, _, timeline in everyone._pieces():
            asked = piece._ask(timeline)
            counts[piece.units] = np.bincount(asked.owners, minlength=len(piece))
            np.maximum.at(lasts, piece.units[asked.owners], asked.places)
        return replace(everyone, counts=counts, last_limits=limits[lasts]).select(counts > 0)

    def _ask(self, timeline: Timeline) -> _Asked:
        firsts = np.searchsorted(self.limits, timeline.beginnings, "right")
        counts = len(self.limits) - firsts
        owners, places = np.arange(len(self)).repeat(counts), ranges(firsts, counts)
        if self.active_from is not None:
            is_active = timeline.latest(owners, self.limits[places]) >= self.active_from[places]
            owners, places = owners[is_active], places[is_active]
        return _Asked(owners, self.limits[places], places)

    def _own_parts(self, owner: str, loaded: Samples, asked: _Asked) -> Parts | None:
        outcome = next((one for one in self.layout.outcomes if one.owner == owner), None)
        if outcome is None or outcome.extent not in loaded.spans:
            return None
        return outcome.labels(loaded, asked.owners, *(edge[asked.places] for edge in self.windows))

    def _ids(self, loaded: Samples, asked: _Asked) -> list[str]:
        return np.array(loaded.ids(), object)[asked.owners].tolist()

    def _times(self, places: np.ndarray) -> np.ndarray:
        return self.times[places]

    def _columns_for(self, owner: str) -> set[str]:
        own = (one.stored_columns for one in self.layout.outcomes if one.owner == owner)
        return super()._columns_for(owner) | (self.samples.columns.keys() & next(own, ()))
