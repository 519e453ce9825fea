"""The columns of one source that order rows, put them in buckets or cut them off.

Times from two columns can be compared only if they are on one clock: of one nature, in one zone.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column
from hiernn.data._parse.dates import UTC
from hiernn.data._parse.stats import Evidence
from hiernn.data._parse.times import DIGITS, TimeFormat
from hiernn.data._read import Request
from hiernn.data._tables.layout import TableLayout
from hiernn.errors import HiernnError

_SPELLED = {"dates": "dates", "durations": "durations or times of day", "numbers": "plain numbers"}


class TimeColumns:
    """Survey all of a column's values first, and then ask for its format."""

    def __init__(self, trained: TableLayout | None, request: Request) -> None:
        self._trained, self._request = trained, request
        self._evidence: dict[str, Evidence] = {}
        self.is_trained = trained is not None
        self.formats: dict[str, TimeFormat] = {}

    def survey(self, column: Column, name: str | None = None) -> None:
        """`name` stands in for the column's own, where two tables' columns may share that."""
        if pa.types.is_list(column.values.type):
            column.fail(0, "holds lists, so it cannot group or order rows")
        name = name or column.name
        fresh = Evidence(name, self._request.settings, self._request.journal)
        self._evidence.setdefault(name, fresh).update(column.values)

    def format(self, name: str) -> TimeFormat:
        if name not in self.formats:
            evidence, trained = self._evidence[name], self._trained
            found = evidence.adapt(trained.time_format(name)) if trained else evidence.time_format()
            self.formats[name] = found
        return self.formats[name]

    def holds_numbers(self, name: str) -> bool:
        """Whether it has numbers, and not dates or clock readings."""
        return self.format(name).unit not in (None, *DIGITS)

    def align(self, names: Sequence[str]) -> None:
        """Put some columns on one clock, or refuse them."""
        natures = {name: nature for name in names if (nature := self.format(name).nature)}
        for (one, its), (other, theirs) in pairwise(natures.items()):
            if its != theirs:
                raise HiernnError(
                    f"'{one}' holds {_SPELLED[its]} and '{other}' holds {_SPELLED[theirs]}, so their "
                    "times cannot be compared. Write both the same way."
                )
        self._share_zone(names)

    def _share_zone(self, names: Sequence[str]) -> None:
        """Dates that name no zone are read in the one that the other columns name."""
        zones = {zone for name in names for zone in self._zones(name)}
        if zones <= {UTC}:
            return
        for name in (name for name in names if self.format(name).lacks_zone):
            if len(zones) == 1:
                self.formats[name] = self.format(name).updated(zone=min(zones))
                outcome = f"so they are read in {min(zones)}, like those they are compared with"
            else:
                outcome = "and those they are compared with name several, so they are read in UTC"
            self._request.journal.warn(
                f"The times in '{name}' name no zone, {outcome}. Set data.timezone to be sure."
            )

    def _zones(self, name: str) -> set[str]:
        """A model's formats already hold the zone that its columns shared."""
        return set() if self.is_trained else self._evidence[name].zones


def as_times(seconds: np.ndarray, like: TimeFormat) -> pa.Array:
    """Parsed times as Arrow values of the nature and in the zone of `like`. NaN becomes null."""
    is_missing = np.isnan(seconds)
    if like.nature == "numbers":
        return pa.array(seconds, mask=is_missing)
    # Whole seconds are scaled as integers, so that they stay exact however far off they are.
    whole, part = np.divmod(np.nan_to_num(seconds), 1)
    counts = whole.astype(np.int64) * 10**6 + np.round(part * 10**6).astype(np.int64)
    unit = pa.duration("us") if like.nature == "durations" else pa.timestamp("us", like.zone)
    return pa.array(counts, unit, mask=is_missing)
