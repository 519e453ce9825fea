"""A split whose samples are cutoffs: what is asked of each history, and the batches that ask it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._cutoffs.timeline import Timeline, View
from hiernn.data._encode import Encoded
from hiernn.data._fields.field import Moments
from hiernn.data._samples import (
    EVENT_TIMES,
    Part,
    Parts,
    Samples,
    Stored,
    cut_into_pieces,
    lengths_column,
    taken,
)
from hiernn.data._schema import Schema
from hiernn.ragged import PERIOD

_PIECE = 1 << 20
_FEW_ITEMS = 10_000  # What so few items give is kept, since finding it again would cost the most.


def _cutoff_at(limit: float) -> float:
    """An inclusive cutoff's limit is the next float after it, which rounding takes back."""
    return float(f"{limit:.15g}")


class Asked(NamedTuple):
    """The cutoffs of some loaded histories."""

    owners: np.ndarray  # each one's history
    limits: np.ndarray
    places: np.ndarray  # each one's place in the schedule, or in the list of cutoffs

    def only(self, place: int) -> "Asked":
        return Asked(*(values[[place]] for values in self))


class Histories(ABC):
    """A sampler deals the `units`. Each is one history, with one or more of its cutoffs.

    Attributes:
        cutoffs: how many each unit has.
        last_limits: each unit's latest cutoff.
        can_share: a unit's cutoffs may share its groups in a batch.
        periods: the distinct limits, if there are few enough for each to have metrics of its own.
    """

    units: Samples
    cutoffs: np.ndarray
    last_limits: np.ndarray
    periods = np.zeros(0)
    _limits: np.ndarray

    def __init__(self, schema: Schema) -> None:
        self.schema, self.can_share = schema, schema.is_single_pass
        self._stored: dict[str, Stored] = {}

    @abstractmethod
    def ask(self, units: np.ndarray, timeline: Timeline) -> Asked: ...

    @abstractmethod
    def listed(self, units: np.ndarray, shown: Mapping[str, Part]) -> Samples:
        """A sample for each cutoff of some units, as a label table gives. It has the `shown` columns too."""

    @abstractmethod
    def _own_parts(self, owner: str, loaded: Samples, asked: Asked) -> Parts | None:
        """Those of an owner that has a value for each cutoff, and none in the history."""

    @abstractmethod
    def _ids(self, loaded: Samples, asked: Asked) -> list[str]: ...

    def arrays(
        self,
        units: np.ndarray,
        loaded: Samples,
        batcher: Batcher,
        *,
        is_shared: bool = False,
        most_groups: int | None = None,
        only: int | None = None,
    ) -> Arrays:
        """A batch with a sample for each cutoff. Unless it `is_shared`, each has a copy of its past.

        Args:
            most_groups: a copy has only so many of the latest groups.
            only: the place of the one cutoff that is wanted.
        """
        timeline = Timeline(loaded := loaded.load())
        asked = self.ask(units, timeline)
        if only is not None:
            asked = asked.only(only)
        if is_shared:
            runs, sharing = timeline.shared(asked.owners, asked.limits)
        else:
            runs = timeline.apart(asked.owners, asked.limits, most_groups)
        view = timeline.view(runs)
        parts = self._parts(loaded, timeline, view, asked)
        paths = sharing.paths(view.lengths[0]) if is_shared else None
        arrays = batcher.arrays(Encoded(view.lengths, parts), self._ids(loaded, asked), paths)
        if len(self.periods):
            arrays.fields[PERIOD] = np.searchsorted(self.periods, asked.limits)
            arrays = arrays._replace(periods=self._period_names)
        return arrays

    def costs(self, *, is_shared: bool) -> np.ndarray:
        """About how many items and steps the model reads for each unit."""
        costs = []
        for units, _, timeline in self._pieces():
            asked, count = self.ask(units, timeline), len(units)
            owners = asked.owners
            if is_shared:
                runs, sharing = timeline.shared(owners, asked.limits)
                work = timeline.items(runs) + np.append(np.zeros(count), sharing.tail_over)
                run_owners = np.append(np.arange(count), sharing.tail_owners)
            else:
                work, run_owners = timeline.items(timeline.apart(owners, asked.limits)), owners
            costs.append(
                np.bincount(run_owners, work, count) + np.bincount(owners, minlength=count) // 8
            )
        return np.concatenate([np.zeros(0), *costs]).astype(np.int64)

    def seen_by(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each cutoff of some units in rising order: its time, and how many groups it sees."""
        limits, groups = [], []
        for piece, _, timeline in self._pieces():
            asked = self.ask(piece, timeline)
            is_wanted = np.isin(piece, units)[asked.owners]
            limits.append(asked.limits[is_wanted])
            groups.append(timeline.begun(asked.owners, asked.limits)[is_wanted])
        distinct, places = np.unique(np.concatenate(limits), return_inverse=True)
        return np.array(list(map(_cutoff_at, distinct)))[places], np.concatenate(groups)

    @cached_property
    def counts(self) -> list[int]:
        """How many cutoffs there are, and how many nodes they see at each depth. Each counts once."""
        seen = np.zeros(self.units.levels, np.int64)
        for lengths in self.seen_lengths():
            seen += [level.sum() for level in lengths]
        return [int(self.cutoffs.sum()), *seen.tolist()]

    def stored(self, owner: str) -> Stored:
        return self._stored.setdefault(
            owner, Stored(self.units, owner, lambda: self.seen_parts(owner))
        )

    def seen_parts(self, owner: str) -> Iterator[Parts]:
        """An owner's parts, a piece at a time: at every cutoff, or of what each unit's last one sees."""
        if self._kept_parts:
            yield self._kept_parts[owner]
            return
        for units, loaded, timeline in self._pieces(self._columns_for(owner)):
            if self._is_nested(owner):
                yield self._of_nodes(owner, loaded, self._last_view(units, timeline))
            else:
                yield self._of_cutoffs(owner, loaded, timeline, self.ask(units, timeline))

    @cached_property
    def _kept_parts(self) -> dict[str, Parts]:
        if not 0 < (self.units.counts(self.units.levels) + self.cutoffs).sum() <= _FEW_ITEMS:
            return {}
        units, loaded = np.arange(len(self.units)), self.units.load()
        timeline = Timeline(loaded)
        view, asked = self._last_view(units, timeline), self.ask(units, timeline)
        return self._parts(loaded, timeline, view, asked)

    def seen_lengths(self) -> Iterator[tuple[np.ndarray, ...]]:
        """The lengths at each level of what each unit's last cutoff sees, a piece at a time."""
        return (self._last_view(units, timeline).lengths for units, _, timeline in self._pieces())

    @property
    def first_limit(self) -> float:
        return float(self._limits.min())

    @property
    def dates(self) -> str:
        """Its cutoffs, in a few words."""
        assert self.schema.cutoffs
        return self.schema.cutoffs.clock.spell_all(list(map(_cutoff_at, np.unique(self._limits))))

    @cached_property
    def _period_names(self) -> tuple[str, ...]:
        assert self.schema.cutoffs
        cutoffs = map(_cutoff_at, self.periods)
        return tuple(str(self.schema.cutoffs.clock.spell(cutoff)) for cutoff in cutoffs)

    def _columns_for(self, owner: str) -> set[str]:
        return self.units.columns_of([owner])

    def _pieces(
        self, columns: Collection[str] = ()
    ) -> Iterator[tuple[np.ndarray, Samples, Timeline]]:
        """A few units at a time, loaded with their lengths, their times and the given columns."""
        levels = self.units.levels
        light = self.units.only({EVENT_TIMES, *map(lengths_column, range(1, levels)), *columns})
        for piece in cut_into_pieces(np.cumsum(light.counts(levels) + self.cutoffs + 1), _PIECE):
            units = np.arange(piece.start, piece.stop)
            loaded = light.select(units).load()
            yield units, loaded, Timeline(loaded)

    def _last_view(self, units: np.ndarray, timeline: Timeline) -> View:
        return timeline.view(timeline.apart(np.arange(len(units)), self.last_limits[units]))

    def _is_nested(self, owner: str) -> bool:
        return self.schema.depth_of(self.schema.owners[owner]) > 0

    def _parts(
        self, loaded: Samples, timeline: Timeline, view: View, asked: Asked
    ) -> dict[str, Parts]:
        return {
            owner: self._of_nodes(owner, loaded, view)
            if self._is_nested(owner)
            else self._of_cutoffs(owner, loaded, timeline, asked)
            for owner in self.schema.owners
        }

    def _of_nodes(self, owner: str, loaded: Samples, view: View) -> Parts:
        kind = self.schema.owners[owner]
        level = self.schema.depth_of(kind) - 1
        return kind.as_of(
            taken(loaded.parts(owner), view.nodes[level]), Moments(view.limits[level])
        )

    def _of_cutoffs(self, owner: str, loaded: Samples, timeline: Timeline, asked: Asked) -> Parts:
        if (own := self._own_parts(owner, loaded, asked)) is not None:
            return own
        kind, parts = self.schema.owners[owner], loaded.parts(owner)
        # What all of a history's rows repeat is unknown to a cutoff that sees none of them.
        is_known = timeline.begun(asked.owners, asked.limits) > 0 if parts else None
        moments = Moments(
            asked.limits,
            timeline.beginnings[asked.owners],
            timeline.latest(asked.owners, asked.limits),
        )
        return kind.as_of(taken(parts, asked.owners, is_known), moments)
