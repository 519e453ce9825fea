"""How training chooses the formats of the columns that order rows, bucket them or cut them off.

Times from two columns can be compared only if they are on one clock: of one nature, in one zone.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from hiernn.data._blocks import Block, Column, ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import SECONDS
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._parse.times import TimeFormat
from hiernn.data._parse.zones import UTC, local_to_utc
from hiernn.data._tables.layout import EventTime, single_column
from hiernn.errors import HiernnError

_SPELLED = {"dates": "dates", "durations": "durations or times of day", "numbers": "plain numbers"}


class TimeColumns:
    """Survey all of a column's values first, and then ask for its format."""

    def __init__(self, settings: ReadingSettings, log: ReadLog) -> None:
        self._settings, self._log = settings, log
        self._stats: dict[str, ColumnStats] = {}
        self.formats: dict[str, TimeFormat] = {}

    def survey(self, column: Column, key: str) -> None:
        """`key` names the format, since two tables' columns may have one name."""
        stats = self._stats.setdefault(key, ColumnStats(key, self._settings, self._log))
        stats.update(column.array)

    def format(self, key: str) -> TimeFormat:
        if key not in self.formats:
            self.formats[key] = self._stats[key].time_format()
        return self.formats[key]

    def align(self, keys: Sequence[str]) -> None:
        """Put some columns on one clock, or refuse them."""
        natures = {key: nature for key in keys if (nature := self.format(key).nature)}
        for (one, its), (other, theirs) in pairwise(natures.items()):
            if its != theirs:
                raise HiernnError(
                    f"'{one}' holds {_SPELLED[its]} and '{other}' holds {_SPELLED[theirs]}, so their "
                    "times cannot be compared. Write both the same way."
                )
        zones = {zone for key in keys for zone in self._zones(key)}
        for key in (key for key in keys if zones - {UTC} and self.format(key).lacks_zone):
            if len(zones) > 1:
                raise HiernnError(
                    f"The times in '{key}' name no zone, and those they are compared with name "
                    "several. Set data.timezone to theirs."
                )
            self.formats[key] = self.format(key).updated(zone=min(zones))
            self._log.warn(
                f"The times in '{key}' name no zone, so they are read in {min(zones)}, like those "
                "they are compared with. Set data.timezone to be sure."
            )

    def refuse_summer_time(self, key: str) -> None:
        """Two offsets an hour apart are those of one place, whose days do not begin at UTC's midnight."""
        zones = sorted(self._zones(key))
        midnights = [local_to_utc(np.zeros(1), zone)[0] for zone in zones]
        if len(zones) == 2 and abs(midnights[0] - midnights[1]) == SECONDS["h"]:
            raise HiernnError(
                f"'{key}' has the offsets {zones[0]} and {zones[1]}, which do not say when its days "
                "begin. Set data.timezone to a name such as Europe/Paris, or to UTC."
            )

    def _zones(self, key: str) -> Iterable[str]:
        """The merged times of several tables are not surveyed again."""
        if key in self._stats:
            return self._stats[key].zones
        return filter(None, [self.formats[key].zone])

    def event_time(
        self, order: Sequence[str], cutoff: str | None, rows: Iterable[Block], *, needs_dates: bool
    ) -> EventTime:
        """The first column of the cutoffs' nature. With no label table, that is dates if there are any."""
        natures = [self.format(name).nature for name in order]
        wanted = self.format(cutoff).nature if cutoff else "dates"
        place = natures.index(wanted) if needs_dates and wanted in natures else 0
        has_clock = (
            natures[place : place + 2] == ["dates", "durations"]
            and self.are_days(order[place], rows)
            and all((hours <= DAY).all() for hours in self._readings(order[place + 1], rows))
        )
        chosen = EventTime(place=place, has_clock=has_clock)
        if needs_dates and len(order) > 1:
            columns = " and ".join(f"'{name}'" for name in chosen.columns(order))
            self._log.note(f"time among data.order_by, in {columns}, that says when each event was")
        return chosen

    def are_days(self, name: str, rows: Iterable[Block], key: str = "") -> bool:
        return not any((days % DAY).any() for days in self._readings(name, rows, key))

    def _readings(self, name: str, rows: Iterable[Block], key: str = "") -> Iterator[np.ndarray]:
        writing = self.format(key or name)
        for block in rows:
            seconds = writing.parse(single_column(block, name, self._log))
            yield writing.wall_clock(seconds[np.isfinite(seconds)])
