"""Times as seconds: since 1970 in UTC for dates, and since zero for clock readings such as 47:30."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column, is_text, to_numpy
from hiernn.data._plain import Plain
from hiernn.data._values.dates import (
    PER_SECOND,
    Readings,
    in_seconds,
    read_dates,
    read_iso_dates,
    temporal_seconds,
)
from hiernn.data._values.days import DateOrder
from hiernn.data._values.missing import without_missing
from hiernn.data._values.numbers import NumberFormat
from hiernn.data._values.zones import UTC, local_to_utc, utc_to_local, zones_meant

# What a number means: a count since 1970, a date such as 20241231, one such as 202412 or
# 20241231235959, or just itself.
Unit = Literal["s", "ms", "us", "ns", "digits", "other_digits", "plain"]
Nature = Literal["dates", "durations", "numbers"]

DIGITS: tuple[Unit, ...] = ("digits", "other_digits")
EPOCH_UNITS: tuple[Unit, ...] = ("s", "ms", "us", "ns")

_FEW = 100
_RECENT = (6e8, 5e9)  # These are the years 1989 and 2128, in seconds since 1970.
_CENTURIES = (1e4, 1e6, 1e10, 1e12)  # A century adds this to a date of 6, 8, 12 or 14 digits.

_EXAMPLES = "Times are written like 2024-12-31 23:59, 31/12/2024, 31 Dec 2024 or 47:30"
_DOUBTFUL_ORDER = (
    "is {}, which may have the day, the month or the year first. "
    "Set data.date_order to dmy, mdy or ymd"
)
_SHARED_ABBREVIATION = (
    "is {}, and several zones have that abbreviation. "
    "Set data.timezone to the one that is meant, such as America/Chicago"
)
_NEW_ZONE = "is {}, but the times in training named no zone. Set data.timezone to theirs"
_ADVICE: dict[Nature, str] = {
    "dates": "Write it as a date, such as 2024-12-31 23:59",
    "durations": "Write it as a duration, such as 47:30",
    "numbers": "Write it as a number in the same unit",
}


class TimeFormat(Plain):
    """How a column writes times.

    Attributes:
        nature: what it held in training. The three share no scale, so the others are refused.
        order: of day, month and year. If it is None, a date that depends on it is refused.
        unit: what its numbers mean, or None if it has text or timestamps.
        zone: that of a date which names none. If it is None, such a date counts as UTC.
        has_local_buckets: buckets of time follow `zone`, and not UTC.
        finds_epochs: large numbers may count parts of a second, or be `other_digits`.
        finds_year_first: a date such as 24-03-01 may begin with its year.
    """

    nature: Nature | None = None
    order: DateOrder | None = None
    unit: Unit | None = None
    zone: str | None = None
    has_local_buckets: bool = False
    numbers: NumberFormat = NumberFormat()
    finds_epochs: bool = True
    finds_year_first: bool = True

    def parse(self, column: Column) -> np.ndarray:
        """Seconds, or plain numbers as they are, with NaN for those that are missing."""
        values = column.values
        if pa.types.is_temporal(values.type):
            return self._from_temporal(column)
        if is_text(values) and self.unit is None:
            return self._from_text(column)
        numbers = self.numbers.parse(column)
        unit = self.unit_for(shown_unit(numbers))
        if self.nature not in (None, nature_of_unit(unit)):
            column.refuse(~np.isnan(numbers), self._other_nature)
        if unit in DIGITS:
            seconds = _from_digits(numbers)
            is_bad = np.isnan(seconds) & ~np.isnan(numbers)
            column.refuse(is_bad, "is {}, which is not a time such as 20241231")
            return local_to_utc(seconds, self.zone)
        if unit == "ns":
            # A float cannot hold so many digits, and must not round to before a cutoff.
            numbers, unit = np.round(numbers / 1000), "us"
        return numbers if unit in ("s", "plain") else in_seconds(numbers, unit)

    def unit_for(self, shown: Unit) -> Unit:
        """The stored unit holds, unless the numbers are clearly dates that are written another way."""
        if shown != "digits" and not self.finds_epochs:
            shown = "plain"
        return self.unit if self.unit and "plain" in (self.unit, shown) else shown

    def wall_clock(self, seconds: np.ndarray) -> np.ndarray:
        """What a clock in the column's zone reads at these times, in seconds since its own 1970."""
        return utc_to_local(seconds, self.zone) if self.nature in (None, "dates") else seconds

    def from_wall_clock(self, readings: np.ndarray) -> np.ndarray:
        """The times at which a clock in the column's zone has these readings."""
        return local_to_utc(readings, self.zone) if self.nature in (None, "dates") else readings

    @property
    def lacks_zone(self) -> bool:
        """Training's dates named no zone, so nothing says how they relate to dates that name one."""
        return self.nature == "dates" and self.zone is None

    def _from_temporal(self, column: Column) -> np.ndarray:
        kind = column.values.type
        nature = nature_of_type(kind)
        if self.nature not in (None, nature):
            column.refuse(column.values.is_valid(), self._other_nature)
        seconds, zone = temporal_seconds(column.values), getattr(kind, "tz", None)
        if zone and self.lacks_zone and zones_meant(zone) != (UTC,):
            column.refuse(column.values.is_valid(), _NEW_ZONE)
        return local_to_utc(seconds, self.zone) if nature == "dates" and not zone else seconds

    def _from_text(self, column: Column) -> np.ndarray:
        cells, places = without_missing(column.values, self.numbers.missing), None
        readings = None if cells.null_count else read_iso_dates(cells, self.zone)
        if readings is None or readings.zones:
            if len(cells) > _FEW or cells.null_count:  # Each distinct cell is read only once.
                encoded = cells.dictionary_encode()
                cells, places = encoded.dictionary, to_numpy(encoded.indices.fill_null(-1))
            readings = read_dates(cells, self.zone)
        seconds = readings.seconds[self.order or "dmy"]
        for is_bad, reason in self._faults(readings):
            if np.count_nonzero(is_bad):
                column.refuse(
                    is_bad if places is None else np.append(is_bad, False)[places], reason
                )
        return seconds if places is None else np.append(seconds, np.nan)[places]

    def _faults(self, readings: Readings) -> Iterator[tuple[np.ndarray, str]]:
        """Each reason to refuse a cell, with the cells that it applies to."""
        by_order = readings.seconds
        seconds = by_order[self.order or "dmy"]
        is_unread = np.isnan(seconds)
        if readings.zones and is_unread.any():
            names = readings.zones().to_pylist()
            is_doubtful = np.array([len(zones_meant(name)) > 1 for name in names])
            yield is_unread & is_doubtful, _SHARED_ABBREVIATION
        order = f" in the order {self.order}" if self.order else ""
        yield is_unread, f"is {{}}, which is not a time{order}. {_EXAMPLES}"
        if not self.order and by_order["mdy"] is not seconds:
            is_doubtful = by_order["mdy"] != seconds
            if self.finds_year_first:
                is_doubtful |= (by_order["ymd"] != seconds) & ~np.isnan(by_order["ymd"])
            yield is_doubtful, _DOUBTFUL_ORDER
        if self.nature:
            is_alike = readings.is_date if self.nature == "dates" else ~readings.is_date
            yield ~is_alike | (self.nature == "numbers"), self._other_nature
        if readings.zones and self.lacks_zone:
            names = readings.zones().to_pylist()
            yield np.array([zones_meant(name) not in ((), (UTC,)) for name in names]), _NEW_ZONE

    @property
    def _other_nature(self) -> str:
        assert self.nature
        return f"is {{}}, but in training it held {self.nature}. {_ADVICE[self.nature]}"


def nature_of_unit(unit: Unit) -> Nature:
    return "numbers" if unit == "plain" else "dates"


def nature_of_type(kind: pa.DataType) -> Nature:
    return "dates" if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else "durations"


def shown_unit(numbers: np.ndarray) -> Unit:
    """What the size of these numbers suggests that they mean."""
    known = numbers[~np.isnan(numbers)]
    largest = known.max(initial=0)
    may_be_date = any(19 * scale < largest < 21 * scale for scale in _CENTURIES)
    if may_be_date and not np.isnan(_from_digits(known, checks_month_ends=False)).any():
        return "digits" if known.min() > 19e6 and largest < 21e6 else "other_digits"
    unit = _epoch_unit(largest)
    # The largest may be a time in the year 9999, which stands for one that has not come yet.
    return _epoch_unit(np.median(known)) if unit == "plain" and largest > _RECENT[1] else unit


def _epoch_unit(count: float) -> Unit:
    recent = (unit for unit in EPOCH_UNITS if _RECENT[0] < count / PER_SECOND[unit] < _RECENT[1])
    return next(recent, "plain")


def _from_digits(numbers: np.ndarray, *, checks_month_ends: bool = True) -> np.ndarray:
    """The seconds of numbers such as 202412, 20241231, 202412312359 or 20241231235959, or NaN."""
    has_width = [(numbers > 19 * scale) & (numbers < 21 * scale) for scale in _CENTURIES]
    padded = [numbers * 1e8 + 1e6, numbers * 1e6, numbers * 100, numbers]
    digits = np.where(numbers % 1 == 0, np.select(has_width, padded, 0), 0).astype(np.int64)
    month, day, hour, minute, second = (digits // 100**place % 100 for place in (4, 3, 2, 1, 0))
    months = (12 * (digits // 100**5 - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60)
    if checks_month_ends:
        is_valid &= days.astype("datetime64[M]") == months
    seconds = days.astype("datetime64[s]").astype(np.int64) + 3600 * hour + 60 * minute + second
    return np.where(is_valid, seconds, np.nan)
