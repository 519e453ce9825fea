"""Whether the end of an input to predict for tells what time it is."""

import numpy as np

from hiernn.data._cutoffs.activity import Activity
from hiernn.data._cutoffs.outcome import EACH_ROW, Outcome
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import Coverage
from hiernn.data._parse.names import Dictionary
from hiernn.data._schema import Schema
from hiernn.data._tables.events import TABLE


class InputEnd:
    """Its events must go on to that end, and so must those that would give labels.

    Attributes:
        outcomes: these count such events, by the columns that the input has to have anyway.
    """

    def __init__(self, schema: Schema) -> None:
        schedule = schema.schedule
        self._covered = schedule.data_end if schedule else -np.inf
        self._horizon = schedule.horizon.seconds if schedule else 0
        given = {name for field in schema.fields for name in field.columns}
        given |= {TABLE} if schema.table.events else set()
        every, self.outcomes = Outcome.parse("count", []), []
        for outcome in schema.outcomes:
            where = {name: own for name, own in outcome.where.items() if name in given}
            counted = outcome if outcome.column in given else every
            self.outcomes.append(
                counted.updated(where=where, spellings=outcome.spellings, per=EACH_ROW)
            )
            for name, end in outcome.table_ends.items() if schema.table.events else ():
                if end.time > self._covered - self._horizon:  # It was not retired in training.
                    self.outcomes.append(every.updated(where={TABLE: [name]}))
        self.outcomes = [it for it in self.outcomes if it.column or it.where]
        self._activities: list[Activity] = []

    def add(self, nesting: Nesting, times: np.ndarray, counts: np.ndarray) -> None:
        """A block, with the times of its events and how many each history has."""
        if not self._activities:
            if not len(known := times[np.isfinite(times)]):
                return
            horizon = self._horizon or np.ptp(np.quantile(known, [0.25, 0.75])) / 5 or np.inf
            self._activities = [Activity(horizon) for _ in range(1 + len(self.outcomes))]
        self._activities[0].add(times, counts)
        for outcome, activity in zip(self.outcomes, self._activities[1:], strict=True):
            parts, counts = outcome.read(nesting, Dictionary(), Dictionary(), has_dates=False)
            activity.add(parts[outcome.stored_columns[0]].values, counts)

    def thins_at(self, coverage: Coverage) -> float | None:
        times = [one.within(coverage).thins_at(self._covered) for one in self._activities]
        return min((time for time in times if time is not None), default=None)
