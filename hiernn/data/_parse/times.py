"""Times as seconds: since 1970 in UTC for dates, and since zero for clock readings such as 47:30."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, is_text, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.dates import (
    DAY,
    ORDERS,
    PER_SECOND,
    DateOrder,
    Readings,
    calendar_days,
    clock_seconds,
    own_pattern,
    read_by_patterns,
)
from hiernn.data._parse.format import read_one_way, without_missing
from hiernn.data._parse.numbers import NUMBERS, NumberFormat, undecorated
from hiernn.data._parse.zones import UTC, local_to_utc, utc_to_local, zones_meant
from hiernn.errors import HiernnError

# What a number means: a count since 1970, a date such as 20241231, one such as 202412 or
# 20241231235959, or just itself.
Unit = Literal["s", "ms", "us", "ns", "digits", "other_digits", "plain"]
Nature = Literal["dates", "durations", "numbers"]

DIGITS: tuple[Unit, ...] = ("digits", "other_digits")
EPOCH_UNITS: tuple[Unit, ...] = ("s", "ms", "us", "ns")
RECENT = (6e8, 5e9)  # These are the years 1989 and 2128, in seconds since 1970.

# A century adds this to a date of 6, 8, 10, 12 or 14 digits.
_CENTURIES = (1e4, 1e6, 1e8, 1e10, 1e12)
_CAST = pc.get_function("cast")
_ISO = {kind: pc.CastOptions(kind) for kind in (pa.timestamp("us"), pa.timestamp("ns", UTC))}
_ISO_OPENING = re.compile(r"\d{4}-\d")
_EXAMPLES = (
    "Times are written like 2024-12-31 23:59, 31/12/2024, 31 Dec 2024 or 47:30. "
    "For another spelling, set data.time_format=COLUMN:PATTERN"
)
_SWAPPED = (
    "is {}. Only the days up to 12 are dates here, and the others are text, as when a spreadsheet "
    "swaps the day and the month on opening a file. Export the column again, with its dates as text"
)
_DOUBTFUL_ORDER = (
    "is {}, which may have the day, the month or the year first. "
    "Set data.date_order to dmy, mdy or ymd"
)
_SHARED_ABBREVIATION = (
    "is {}, and several zones have that abbreviation. "
    "Set data.timezone to the one that is meant, such as America/Chicago"
)
_ADVICE: dict[Nature, str] = {
    "dates": "Write it as a date, such as 2024-12-31 23:59",
    "durations": "Write it as a duration, such as 47:30",
    "numbers": "Write it as a number in the same unit",
}


class TimeFormat(NumberFormat):
    """How a column writes times.

    Attributes:
        nature: what it held in training. The three share no scale, so the others are refused. If
            it is None, training did not have the column, and each block shows its own unit.
        patterns: the known spellings that its text had.
        own_patterns: the entries of `data.time_format`.
        order: of day, month and year. If it is None, a date that depends on it is refused.
        orders: those that a source may show to be its own, if `order` cannot read it.
        unit: what its numbers mean, or None if it had text or timestamps.
        units: a number that is no recent date in `unit` is read in the one of these that makes it one.
        zone: that of a date which names none. If it is None, such a date counts as UTC.
        has_local_buckets: buckets of time follow `zone`, and not UTC.
    """

    nature: Nature | None = None
    patterns: tuple[str, ...] = ()
    own_patterns: tuple[str, ...] = ()
    order: DateOrder | None = None
    orders: tuple[DateOrder, ...] = ORDERS
    unit: Unit | None = None
    units: tuple[Unit, ...] = (*DIGITS, *EPOCH_UNITS)
    zone: str | None = None
    has_local_buckets: bool = False

    def with_keys(self, settings: ReadingSettings) -> Self:
        own_patterns = tuple(settings.time_format) or self.own_patterns
        given = super().with_keys(settings).updated(own_patterns=own_patterns)
        if order := settings.date_order:
            given = given.updated(order=order, orders=(order,))
        zone = settings.timezone
        return given.updated(zone=zone, has_local_buckets=True) if zone else given

    def _parse(self, column: Column) -> np.ndarray:
        """Seconds, or plain numbers as they are, with NaN for those that are missing."""
        values = column.values
        if pa.types.is_temporal(values.type):
            return self._from_temporal(column)
        own = own_pattern(self.own_patterns, column.name) if self.own_patterns else None
        if is_text(values) or (own and pa.types.is_integer(values.type)):
            texts = values if is_text(values) else values.cast(pa.string())
            cells = without_missing(texts, self.missing)
            if own or not _begins_with_a_number(cells):
                return self._from_cells(column, cells, own)
        return self._from_numbers(column, super()._parse(column))

    def typed(self, seconds: np.ndarray) -> pa.Array:
        """Parsed times as Arrow values, from which `parse` gives them back. NaN becomes null."""
        is_missing = np.isnan(seconds)
        if self.nature == "numbers":
            return pa.array(seconds, mask=is_missing)
        # Whole seconds are scaled as integers, so that they stay exact however far off they are.
        whole, part = np.divmod(np.nan_to_num(seconds), 1)
        counts = whole.astype(np.int64) * 10**6 + np.round(part * 10**6).astype(np.int64)
        kind = pa.duration("us") if self.nature == "durations" else pa.timestamp("us", self.zone)
        return pa.array(counts, kind, mask=is_missing)

    def wall_clock(self, seconds: np.ndarray) -> np.ndarray:
        """What a clock in the column's zone reads at these times, in seconds since its own 1970."""
        return utc_to_local(seconds, self.zone) if self._has_zone else seconds

    def from_wall_clock(self, readings: np.ndarray) -> np.ndarray:
        """The times at which a clock in the column's zone has these readings."""
        return local_to_utc(readings, self.zone) if self._has_zone else readings

    @property
    def _has_zone(self) -> bool:
        return self.zone is not None and self.nature in (None, "dates")

    @property
    def lacks_zone(self) -> bool:
        """Training's dates named no zone, so nothing says how they relate to dates that name one."""
        return self.nature == "dates" and self.zone is None

    def _from_temporal(self, column: Column) -> np.ndarray:
        nature = nature_of_type(column.values.type)
        if self.nature not in (None, nature):
            column.refuse(column.values.is_valid(), self._other_nature)
        seconds = _temporal_seconds(column.values)
        if zone := getattr(column.values.type, "tz", None):
            self._check_zones(column, zones_meant(zone) or [zone])
            return seconds
        return self.from_wall_clock(seconds) if nature == "dates" else seconds

    def _from_numbers(self, column: Column, numbers: np.ndarray) -> np.ndarray:
        unit = self.unit or (None if self.nature else shown_unit(numbers, self.units))
        if unit == "plain":
            return numbers
        seconds = self._in_unit(numbers, unit) if unit else np.full(len(numbers), np.nan)
        # Each number is judged alone, so that a row in another unit moves no other row.
        is_odd = ~np.isnan(numbers) & ~_is_likely(seconds, unit)
        for other in self.units if self.nature != "durations" and is_odd.any() else ():
            if other in DIGITS and shown_unit(numbers[is_odd]) not in DIGITS:
                continue  # One second in a hundred of the 2030s looks like a date and an hour.
            reading = self._in_unit(numbers, other)
            fits = is_odd & _is_likely(reading, other)
            seconds, is_odd = np.where(fits, reading, seconds), is_odd & ~fits
        reason = "is {}, which is not a time such as 20241231" if unit else self._other_nature
        column.refuse(np.isnan(seconds) & ~np.isnan(numbers), reason)
        return seconds

    def _in_unit(self, numbers: np.ndarray, unit: Unit) -> np.ndarray:
        if unit in DIGITS:
            return local_to_utc(_from_digits(numbers), self.zone)
        if unit == "ns":
            # A float cannot hold so many digits, and must not round to before a cutoff.
            numbers, unit = np.round(numbers / 1000), "us"
        return numbers if unit == "s" else _in_seconds(numbers, unit)

    def _from_cells(self, column: Column, cells: pa.Array, own: str | None) -> np.ndarray:
        readings = None if own or cells.null_count else read_iso_dates(cells, self.zone)
        places = None
        if readings is None:  # Each distinct cell is read only once.
            encoded = cells.dictionary_encode()
            readings = read_dates(encoded.dictionary, self.zone, self.patterns, own)
            places = to_numpy(encoded.indices.fill_null(-1))

        def of_each_cell(values: np.ndarray, if_missing: float) -> np.ndarray:
            return values if places is None else np.append(values, if_missing)[places]

        def refuse(is_bad: np.ndarray, reason: str) -> None:
            if is_bad.any():
                column.refuse(of_each_cell(is_bad, False), reason)

        def read(order: DateOrder | None) -> np.ndarray:
            seconds = readings.seconds[order or "dmy"]
            if readings.zones and (is_unread := np.isnan(seconds)).any():
                is_shared = [len(zones_meant(name)) > 1 for name in readings.zones.to_pylist()]
                refuse(is_unread & is_shared, _SHARED_ABBREVIATION)
            in_order = f" in the order {order}" if order else ""
            refuse(np.isnan(seconds), f"is {{}}, which is not a time{in_order}. {_EXAMPLES}")
            for other in self.orders if readings.depend_on_order and not order else ():
                rival = readings.seconds[other]
                refuse((rival != seconds) & ~(np.isnan(rival) & (other == "ymd")), _DOUBTFUL_ORDER)
            return seconds

        if readings.depend_on_order:
            refuse(self._are_swapped(readings), _SWAPPED)
            seconds = read_one_way(column, "date_order", self.order, self.orders, read)
        else:
            seconds = read(self.order)
        if self.nature:
            is_alike = readings.is_date if self.nature == "dates" else ~readings.is_date
            refuse(~is_alike | (self.nature == "numbers"), self._other_nature)
        if readings.zones and self.lacks_zone:
            names = readings.zones.unique().to_pylist()
            self._check_zones(column, (zone for name in names for zone in zones_meant(name)))
        return of_each_cell(seconds, np.nan)

    def _are_swapped(self, readings: Readings) -> np.ndarray:
        """Which cells are dates of one meaning up to the 12th, if all the others are text past it."""
        by_day, by_month = readings.seconds["dmy"], readings.seconds["mdy"]
        is_fixed = by_day == readings.seconds["ymd"]
        is_late = np.isnan(by_day) != np.isnan(by_month)
        is_fixed &= by_day == by_month
        days = (self.wall_clock(by_day[is_fixed]) // DAY).astype("datetime64[D]")
        are_early = len(days) > 2 and (days - days.astype("datetime64[M]")).astype(int).max() < 12
        return is_fixed & bool(are_early and is_late.any() and (is_fixed | is_late).all())

    def _check_zones(self, column: Column, zones: Iterable[str]) -> None:
        if self.lacks_zone and (named := set(zones) - {UTC}):
            raise HiernnError(
                f"'{column.name}' has times in the zone {min(named)}, but those in training named "
                "none. Set data.timezone to the zone that they were in, or write these without one."
            )

    @property
    def _other_nature(self) -> str:
        assert self.nature
        return f"is {{}}, but in training it held {self.nature}. {_ADVICE[self.nature]}"


def read_dates(
    cells: pa.Array, zone: str | None = None, likely: Collection[str] = (), own: str | None = None
) -> Readings:
    """Arrow's cast is far quicker than the patterns, where it can read all of the cells."""
    return (not own and read_iso_dates(cells, zone)) or read_by_patterns(cells, zone, likely, own)


def read_iso_dates(cells: pa.Array, zone: str | None) -> Readings | None:
    """None unless all of the cells are such dates, and either all of them name a zone or none does."""
    count = len(cells)
    for kind, options in _ISO.items():
        with suppress(pa.ArrowInvalid):
            _CAST.call([cells[:1]], options)  # A cast that fails writes a message for every cell.
            seconds = _temporal_seconds(_CAST.call([cells], options))
            by_order = dict.fromkeys(
                ORDERS, local_to_utc(seconds, zone) if zone and not kind.tz else seconds
            )
            zones = _iso_zones(cells) if kind.tz else None
            return Readings(by_order, np.ones(count, bool), np.zeros(count, bool), zones)
    return None


def _iso_zones(cells: pa.Array) -> pa.Array:
    ends = pc.utf8_slice_codeunits(cells, -len("+00:00")).dictionary_encode()
    return pc.extract_regex(ends.dictionary, r"(?P<zone>Z|[-+][\d:]+)$").field(0).take(ends.indices)


def _temporal_seconds(values: pa.Array) -> np.ndarray:
    """The seconds of Arrow's dates, timestamps, times of day or durations, with NaN for nulls."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    counts = values.view(pa.int32() if pa.types.is_time32(values.type) else pa.int64())
    if not values.null_count:
        return _in_seconds(to_numpy(counts), values.type.unit)
    seconds = _in_seconds(to_numpy(counts.fill_null(0)), values.type.unit)
    return np.where(to_numpy(values.is_valid()), seconds, np.nan)


def _in_seconds(counts: np.ndarray, unit: str) -> np.ndarray:
    """Whole seconds stay exact, so that an event at a cutoff is not taken to be before it."""
    whole, part = np.divmod(counts, PER_SECOND[unit])
    return whole + part / PER_SECOND[unit]


def nature_of_type(kind: pa.DataType) -> Nature:
    return "dates" if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else "durations"


def shown_unit(numbers: np.ndarray, units: Collection[Unit] = (*DIGITS, *EPOCH_UNITS)) -> Unit:
    """Which of `units` the size of these numbers suggests, if any."""
    known = numbers[~np.isnan(numbers)]
    largest = known.max(initial=0)
    unit = _epoch_unit(largest)
    may_be_date = any(19 * scale < largest < 21 * scale for scale in _CENTURIES)
    # A 31 April among such dates is a mistake to report, and no sign that they are plain numbers.
    if may_be_date and not np.isnan(_from_digits(known, checks_month_ends=False)).any():
        unit = "digits" if known.min() > 19e6 and largest < 21e6 else "other_digits"
    elif unit == "plain" and largest > RECENT[1]:
        # The largest may be a time in the year 9999, which stands for one that has not come yet.
        unit = _epoch_unit(np.median(known))
    return unit if unit in units else "plain"


def _epoch_unit(count: float) -> Unit:
    recent = (unit for unit in EPOCH_UNITS if RECENT[0] < count / PER_SECOND[unit] < RECENT[1])
    return next(recent, "plain")


def _is_likely(seconds: np.ndarray, unit: Unit | None) -> np.ndarray:
    return ~np.isnan(seconds) if unit in DIGITS else (seconds > RECENT[0]) & (seconds < RECENT[1])


def _begins_with_a_number(cells: pa.Array) -> bool:
    first = (cells.drop_null() if cells.null_count else cells)[:1]
    if not len(first) or _ISO_OPENING.match(first[0].as_py()):
        return False
    return any(re.match(pattern, undecorated(first)[0].as_py()) for pattern in NUMBERS.values())


def _from_digits(numbers: np.ndarray, *, checks_month_ends: bool = True) -> np.ndarray:
    """The seconds of numbers such as 202412, 20241231, 202412312359 or 20241231235959, or NaN."""
    has_width = [(numbers > 19 * scale) & (numbers < 21 * scale) for scale in _CENTURIES]
    padded = [numbers * 1e8 + 1e6, numbers * 1e6, numbers * 1e4, numbers * 100, numbers]
    digits = np.where(numbers % 1 == 0, np.select(has_width, padded, 0), 0).astype(np.int64)
    month, day, *clock = (digits // 100**place % 100 for place in (4, 3, 2, 1, 0))
    day = day if checks_month_ends else np.where(day > 31, 0, np.minimum(day, 28))
    return DAY * calendar_days(digits // 100**5, month, day) + clock_seconds(*clock)
