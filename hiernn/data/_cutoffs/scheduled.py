"""Cutoffs that follow a schedule. Neither they nor their labels are stored: each batch finds its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hiernn.data._cutoffs.histories import Asked, Histories
from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._cutoffs.timeline import Timeline
from hiernn.data._excerpts.editing import with_parts
from hiernn.data._samples import CUTOFFS, HISTORY, KEY, Part, Parts, Samples, Span
from hiernn.data._schema import Schema
from hiernn.ragged import ranges


class ScheduledHistories(Histories):
    """Its units are the histories that are asked at one or more of a split's cutoffs."""

    def __init__(self, schema: Schema, layout: Cutoffs, histories: Samples, split: str) -> None:
        super().__init__(schema.updated(cutoffs=layout))
        _, schedule = layout.question
        self._outcomes = {outcome.owner: outcome for outcome in layout.outcomes}
        times = np.array(schedule.cutoffs[split])
        self._limits = schedule.limits(times)
        self._windows = tuple(map(schedule.limits, schedule.windows(times, layout.clock)))
        self._active_from = schedule.active_from(times, layout.clock)
        self._is_selective = schedule.active is not None
        if split == "train":  # Training then does not depend on the order of the file.
            histories = histories.select(np.argsort(histories.column(KEY), kind="stable"))
        elif len(times) > 1:
            self.periods = self._limits

        self.units, self.cutoffs = histories, np.full(len(histories), len(times))
        counts, lasts = np.zeros((2, len(histories)), np.int64)
        for units, _, timeline in self._pieces():
            asked = self.ask(units, timeline)
            counts[units] = np.bincount(asked.owners, minlength=len(units))
            np.maximum.at(lasts, units[asked.owners], asked.places)
        kept = np.flatnonzero(counts)
        self.units, self.cutoffs = histories.select(kept), counts[kept]
        self.last_limits = self._limits[lasts[kept]]

    def ask(self, units: np.ndarray, timeline: Timeline) -> Asked:
        firsts = np.searchsorted(self._limits, timeline.beginnings, "right")
        counts = len(self._limits) - firsts
        owners, places = np.arange(len(units)).repeat(counts), ranges(firsts, counts)
        if self._is_selective:
            is_active = timeline.latest(owners, self._limits[places]) >= self._active_from[places]
            owners, places = owners[is_active], places[is_active]
        return Asked(owners, self._limits[places], places)

    def listed(self, units: np.ndarray, shown: Mapping[str, Part]) -> Samples:
        histories = self.units.beside(shown).select(units)
        loaded = histories.load()
        asked = self.ask(units, Timeline(loaded))
        rows, count = histories.select(asked.owners), len(asked.owners)
        # What the store has once for a sample, a list of cutoffs has once for a history.
        extents = {name: HISTORY if own == "0" else own for name, own in rows.extents.items()}
        spans = rows.spans | {HISTORY: rows.spans["0"], "0": Span.of(np.ones(count, np.int64))}
        rows = replace(rows, extents=extents, spans=spans)
        rows = rows.beside({CUTOFFS: Part("0", asked.limits)})
        for owner, outcome in self._outcomes.items():
            rows = with_parts(rows, owner, self._labels(outcome, loaded, asked), "0")
        return rows

    def _own_parts(self, owner: str, loaded: Samples, asked: Asked) -> Parts | None:
        outcome = self._outcomes.get(owner)
        return self._labels(outcome, loaded, asked) if outcome else None

    def _labels(self, outcome: Outcome, loaded: Samples, asked: Asked) -> Parts:
        return outcome.labels(loaded, asked.owners, *(edge[asked.places] for edge in self._windows))

    def _ids(self, loaded: Samples, asked: Asked) -> list[str]:
        return np.array(loaded.ids(), object)[asked.owners].tolist()

    def _columns_for(self, owner: str) -> set[str]:
        if outcome := self._outcomes.get(owner):
            return self.units.columns.keys() & outcome.stored_columns
        return super()._columns_for(owner)
