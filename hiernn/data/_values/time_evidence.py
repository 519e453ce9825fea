"""What all of a column's values show about how it writes times."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._data_settings import ReadingSettings
from hiernn.data._values.dates import Readings
from hiernn.data._values.days import ORDERS, DateOrder
from hiernn.data._values.times import (
    DIGITS,
    EPOCH_UNITS,
    Nature,
    TimeFormat,
    Unit,
    nature_of_type,
    nature_of_unit,
    shown_unit,
)
from hiernn.data._values.zones import UTC, zones_meant

_Times = TypeVar("_Times", bound=TimeFormat)


class TimeEvidence:
    """The part of `Evidence` that is about times. Text is counted by its distinct values."""

    def __init__(self, name: str, settings: ReadingSettings, warn: Callable[[str], None]) -> None:
        self._name, self._settings, self._warn = name, settings, warn
        self.times = self.periods = 0  # Periods are among the times. An example is 2024-03.
        self._natures: Counter[Nature] = Counter()
        self._units: set[Unit] = set()
        self.zones: set[str] = set()
        self._readable: Counter[DateOrder] = Counter()
        self._extremes = dict.fromkeys(ORDERS, (np.inf, -np.inf))
        self._differs_from_dmy: set[DateOrder] = set()

    def update_temporal(self, values: pa.Array) -> None:
        self._natures[nature_of_type(values.type)] += len(values)
        if zone := getattr(values.type, "tz", None):
            self.zones.update(zones_meant(zone) or [zone])

    def update_numbers(self, numbers: np.ndarray) -> None:
        self._units.add(shown_unit(numbers))

    def update_text(self, readings: Readings) -> None:
        is_time = np.zeros_like(readings.is_date)
        for order, seconds in readings.seconds.items():
            is_read = ~np.isnan(seconds)
            is_time |= is_read
            self._readable[order] += int(is_read.sum())
            least, most = self._extremes[order]
            self._extremes[order] = (
                seconds[is_read].min(initial=least),
                seconds[is_read].max(initial=most),
            )
            if not np.array_equal(seconds, readings.seconds["dmy"], equal_nan=True):
                self._differs_from_dmy.add(order)
        self._natures["dates"] += int((is_time & readings.is_date).sum())
        self._natures["durations"] += int((is_time & ~readings.is_date).sum())
        self.periods += int((is_time & readings.is_period).sum())
        if readings.zones:
            names = pc.value_counts(readings.zones().filter(~is_time | readings.is_date))
            for name, count in zip(*(part.to_pylist() for part in names.flatten()), strict=True):
                if len(zones := zones_meant(name)) == 1:
                    self.zones.update(zones)
                elif zones and not self._settings.timezone:
                    self.times += count  # They cannot be read yet, and will be refused by name.
        self.times += int(is_time.sum())

    def first_format(self, *, is_numeric: bool) -> TimeFormat:
        """For the training source, to be adapted. If all of its times name one zone, that is its own."""
        zone = min(self.zones, default=None) if len(self.zones) < 2 else UTC
        if is_numeric and self._units:
            unit = self._shown_unit()
            return TimeFormat(
                nature=nature_of_unit(unit), zone=UTC if unit in EPOCH_UNITS else None
            )
        natures = +self._natures
        return TimeFormat(nature=max(natures, key=natures.__getitem__, default=None), zone=zone)

    def adapt(self, trained: _Times, *, is_numeric: bool) -> _Times:
        settings = self._settings
        return trained.updated(
            order=settings.date_order or self._order(trained),
            unit=trained.unit_for(self._shown_unit()) if is_numeric else None,
            zone=settings.timezone or self._zone(trained),
            has_local_buckets=trained.has_local_buckets or bool(settings.timezone),
        )

    def _shown_unit(self) -> Unit:
        if self._units & {*DIGITS}:  # Dates such as 20241231 must all be dates.
            return max(self._units) if self._units <= {*DIGITS} else "plain"
        units = self._units - {"plain"}  # Early times look plain beside later ones.
        return min(units) if len(units) == 1 else "plain"

    def _zone(self, trained: TimeFormat) -> str | None:
        if not trained.lacks_zone or not (named := self.zones - {UTC}):
            return trained.zone
        self._warn(
            f"'{self._name}' has times in the zone {min(named)}, but those in training named no "
            "zone, and are taken to be in UTC. If they were local, set data.timezone to their zone."
        )
        return UTC

    def _order(self, trained: TimeFormat) -> DateOrder | None:
        """The order that reads the most dates. That of training holds unless another reads more."""
        orders = [order for order in ORDERS if order != "ymd" or trained.finds_year_first]
        most = max(self._readable[order] for order in orders)
        best = [order for order in orders if self._readable[order] == most]
        if not self._differs_from_dmy & {*orders} or (trained.order and trained.order in best):
            return trained.order
        if "dmy" in best and "mdy" in best:
            if "mdy" in self._differs_from_dmy or "ymd" not in best:
                return None
            best.remove("mdy")
        shown = self._year_first_or(best[0]) if len(best) > 1 else best[0]
        if trained.order:
            self._warn(
                f"'{self._name}' cannot be read with data.date_order={trained.order} as in "
                f"training, so it is read with data.date_order={shown}. Set that key to be sure."
            )
        return shown

    def _year_first_or(self, usual: DateOrder) -> DateOrder:
        """Days of the month that are misread as years spread the dates over decades."""
        spans = {order: most - least for order, (least, most) in self._extremes.items()}
        shown: DateOrder = "ymd" if 2 * spans["ymd"] < spans[usual] else usual
        other = usual if shown == "ymd" else "ymd"
        self._warn(
            f"'{self._name}' has years of two digits, and is read with data.date_order={shown}. "
            f"It could also be read with data.date_order={other}. Set that key to be sure."
        )
        return shown
