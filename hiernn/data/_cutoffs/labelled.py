"""Cutoffs that are listed: the rows of a label table, or the times to predict at."""

from collections.abc import Mapping

import numpy as np

from hiernn.data._cutoffs.histories import Asked, Histories
from hiernn.data._cutoffs.timeline import Timeline
from hiernn.data._samples import CUTOFFS, HISTORY, Part, Parts, Samples
from hiernn.data._schema import Schema
from hiernn.ragged import offsets_of, ranges

_MOST_PERIODS = 24
_FEWEST_PER_PERIOD = 10  # With fewer labels on average, a cutoff's own metrics would say nothing.


class ListedHistories(Histories):
    """`rows` has a sample for each cutoff. If they may be `joined`, those of a history are one unit."""

    def __init__(
        self, schema: Schema, rows: Samples, *, joined: bool, has_periods: bool = False
    ) -> None:
        super().__init__(schema)
        self.cutoffs = np.ones(len(rows), np.int64)
        self.can_share &= joined
        if self.can_share:
            _, firsts, kin = np.unique(
                rows.spans[HISTORY].starts, return_index=True, return_inverse=True
            )
            rows = rows.select(np.argsort(firsts[kin], kind="stable"))
            self.cutoffs = np.bincount(kin)[np.argsort(firsts)]
        self._firsts = offsets_of(self.cutoffs)[:-1]
        self._own = [owner for owner in schema.owners if rows.extent_of(owner) == "0"]
        self._rows, self._limits = rows, rows.column(CUTOFFS)
        self.units = rows.select(self._firsts)
        self.last_limits = np.maximum.reduceat(self._limits, self._firsts)
        most = min(_MOST_PERIODS, len(rows) // _FEWEST_PER_PERIOD)
        if has_periods and 1 < len(periods := np.unique(self._limits)) <= most:
            self.periods = periods

    def ask(self, units: np.ndarray, timeline: Timeline) -> Asked:
        counts = self.cutoffs[units]
        places = ranges(self._firsts[units], counts)
        return Asked(np.arange(len(units)).repeat(counts), self._limits[places], places)

    def listed(self, units: np.ndarray, shown: Mapping[str, Part]) -> Samples:
        return self._rows.beside(shown).select(ranges(self._firsts[units], self.cutoffs[units]))

    def _own_parts(self, owner: str, loaded: Samples, asked: Asked) -> Parts | None:
        if owner not in self._own:
            return None
        return (
            self._rows.only(self._rows.columns_of([owner])).select(asked.places).load().parts(owner)
        )

    def _ids(self, loaded: Samples, asked: Asked) -> list[str]:
        return self._rows.select(asked.places).ids()
