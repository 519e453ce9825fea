"""The spellings of a date or a duration in text.

Arrow reads ISO dates. Any other date is cut into its day, its clock reading and its zone. A column
has few distinct days and zones, so those are read one at a time.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import to_numpy
from hiernn.data._values.days import ORDERS, DateOrder, read_day
from hiernn.data._values.durations import DAY
from hiernn.data._values.zones import local_to_utc, named_to_utc, zones_meant

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_CAST = pc.get_function("cast")
_ISO = {kind: pc.CastOptions(kind) for kind in (pa.timestamp("us"), pa.timestamp("ns", "UTC"))}

_GAP = r"[ \x{a0}\x{202f}]"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[^ -@]*\.?,? +)?"
_DAY_PART = r"(?:\d{1,4}(?:st|nd|rd|th)?|[a-z]{3,9})"
_WHOLE_DAY = (
    rf"{_DAY_PART}[-/. ]+{_DAY_PART}[-/., ]+\d{{1,4}}\.?|\d\d?[a-z]{{3}}\d\d(?:\d\d)?"
    r"|\d{4}-?w\d\d-?\d|\d{4}年\d\d?月\d\d?日"
)
_PERIOD = (
    r"\d{4}(?:[-/ ]?[mqw]|[-/年])\d\d?月?|\d{4}[-/ ][a-z]{3,9}"
    r"|(?:q[1-4]|\d\d?[-/]|[a-z]{3,9}\.?,?)[-/ ]?\d{4}"
)
_CLOCK = (
    r"(?P<hours>\d\d?):(?P<minutes>\d\d?)(?::(?P<seconds>\d\d?)(?:[.,](?P<fraction>\d+))?)?"
    rf"(?:{_GAP}*(?P<half>[ap])\.?m\b\.?)?"
)
_ZONE = r" *(?P<zone>[-+a-z\[].{0,70}?)?"
# Each of these matches a whole cell. The first is that of C's ctime, which has the year last.
_DATES = (
    rf"{_WEEKDAY}(?P<day>[a-z]{{3}} +\d\d?) {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    rf"{_WEEKDAY}(?P<day>{_WHOLE_DAY}|\d{{8}})(?:(?:[T_:,]| | at ) *{_CLOCK}{_ZONE})",
    rf"{_WEEKDAY}(?P<day>{_WHOLE_DAY}|{_PERIOD})[T,]?",
    r"(?P<day>\d{8})[T_ ](?P<hours>\d\d)(?P<minutes>\d\d)"
    rf"(?:(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?{_ZONE}",
    rf"(?P<day>\d{{4}}-\d\d-\d\d)[T ](?P<hours>\d\d){_ZONE}",
)
# These are a clock reading such as 47:30, the durations of pandas and Postgres, and ISO's.
_DURATIONS = (
    r"(?:(?P<days>-?\d+) days?,? )?(?P<sign>[-+])?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?",
    r"(?P<days>-?\d+) days?",
    r"P(?:(?P<days>-?\d+)D)?T\B(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?"
    r"(?:(?P<seconds>\d+(?:\.\d+)?)S)?",
)


class Readings(NamedTuple):
    """What some cells say, if they are times.

    Attributes:
        seconds: in each order of day, month and year; NaN where a cell cannot be read so.
        is_date: the cell is a date, and not a duration.
        is_period: it names no day and no clock reading, as with 2024-03 or 3 days.
        zones: gives each cell's zone as it is written, or an empty string. It is a function because
            few callers need it, and it is None for ISO dates with no zone.
    """

    seconds: dict[DateOrder, np.ndarray]
    is_date: np.ndarray
    is_period: np.ndarray
    zones: Callable[[], pa.Array] | None


def read_iso_dates(cells: pa.Array, zone: str | None) -> Readings | None:
    """None unless all of the cells are such dates, and either all of them name a zone or none does."""
    count = len(cells)
    for kind, options in _ISO.items():
        with suppress(pa.ArrowInvalid):
            _CAST.call([cells[:1]], options)  # A cast that fails writes a message for every cell.
            seconds = temporal_seconds(_CAST.call([cells], options))
            by_order = dict.fromkeys(ORDERS, seconds if kind.tz else local_to_utc(seconds, zone))
            named = partial(_iso_zones, cells) if kind.tz else None
            return Readings(by_order, np.ones(count, bool), np.zeros(count, bool), named)
    return None


def read_dates(cells: pa.Array, zone: str | None = None) -> Readings:
    """`cells` has no nulls. A date that names no zone is in `zone`, or else in UTC."""
    if iso := read_iso_dates(cells, zone):
        return iso
    count = len(cells)
    seconds, zones = np.full((len(ORDERS), count), np.nan), np.full(count, "", object)
    is_date, is_period, unread = np.zeros(count, bool), np.zeros(count, bool), np.arange(count)
    for pattern in (*_DURATIONS, *_DATES):
        is_match, parts = _matched(cells.take(unread), pattern)
        places, unread = unread[is_match], unread[~is_match]
        if len(places) and pattern in _DATES:
            seconds[:, places], is_period[places] = _dates(parts, zone)
            is_date[places], zones[places] = True, to_numpy(parts["zone"])
        elif len(places):
            seconds[:, places], is_period[places] = _durations(parts), "hours" not in parts
        if not len(unread):
            break
    by_order = dict(zip(ORDERS, seconds, strict=True))
    return Readings(by_order, is_date, is_period, partial(pa.array, zones, pa.string()))


def temporal_seconds(values: pa.Array) -> np.ndarray:
    """The seconds of Arrow's dates, timestamps, times of day or durations, with NaN for nulls."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    counts = values.view(pa.int32() if pa.types.is_time32(values.type) else pa.int64())
    if not values.null_count:
        return in_seconds(to_numpy(counts), values.type.unit)
    seconds = in_seconds(to_numpy(counts.fill_null(0)), values.type.unit)
    return np.where(to_numpy(values.is_valid()), seconds, np.nan)


def in_seconds(counts: np.ndarray, unit: str) -> np.ndarray:
    """Whole seconds stay exact, so that an event at a cutoff is not taken to be before it."""
    whole, part = np.divmod(counts, PER_SECOND[unit])
    return whole + part / PER_SECOND[unit]


class _Parts(dict[str, pa.Array]):
    """The named groups of a pattern. One that the pattern lacks is empty in every cell."""

    def __missing__(self, name: str) -> pa.Array:
        return pa.repeat("", len(next(iter(self.values()))))

    def number(self, name: str) -> np.ndarray:
        return to_numpy(pc.utf8_lpad(self[name], 1, "0").cast(pa.float64()))


def _iso_zones(cells: pa.Array) -> pa.Array:
    return pc.extract_regex(cells, r"(?P<zone>Z|[-+][\d:]+)$").field(0)


def _matched(cells: pa.Array, pattern: str) -> tuple[np.ndarray, _Parts]:
    """Which cells match, and their parts. Matching is many times faster than extracting."""
    whole = f"(?i)^ *{pattern} *$"
    is_match = to_numpy(pc.match_substring_regex(cells, whole))
    if not is_match.any():
        return is_match, _Parts()
    found = pc.extract_regex(cells.filter(is_match).cast(pa.string()), whole)
    return is_match, _Parts(zip(found.type.names, found.flatten(), strict=True))


def _dates(parts: _Parts, home: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The seconds, of shape (orders, cells), and which cells are periods."""
    written = pc.binary_join_element_wise(parts["day"], parts["year"], " ").dictionary_encode()
    days = [read_day(text.strip().lower()) for text in written.dictionary.to_pylist()]
    places = to_numpy(written.indices)
    seconds = DAY * np.array([day.numbers for day in days], float)[places].T + _clock(parts)
    zones = parts["zone"].dictionary_encode()
    for code, name in enumerate(zones.dictionary.to_pylist()):
        is_here = to_numpy(zones.indices) == code
        local = seconds[:, is_here].ravel()
        if not name:
            utc = local_to_utc(local, home)
        else:
            utc = named_to_utc(local, name, home) if zones_meant(name) else local * np.nan
        seconds[:, is_here] = utc.reshape(len(ORDERS), -1)
    nanoseconds = pc.utf8_rpad(pc.utf8_slice_codeunits(parts["fraction"], 0, 9), 9, "0")
    seconds += to_numpy(nanoseconds.cast(pa.int64())) / PER_SECOND["ns"]
    return seconds, np.array([day.is_period for day in days])[places]


def _clock(parts: _Parts) -> np.ndarray:
    """Whole seconds since midnight, or NaN if no clock reads so."""
    hours, minutes, seconds = map(parts.number, ("hours", "minutes", "seconds"))
    half = pc.ascii_lower(parts["half"])
    is_am, is_pm = (to_numpy(pc.equal(half, letter)) for letter in "ap")
    has_hour = np.where(is_am | is_pm, (hours >= 1) & (hours <= 12), hours < 24)
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    is_valid = has_hour & (minutes < 60) & (seconds < 60)
    return np.where(is_valid, 3600 * hours + 60 * minutes + seconds, np.nan)


def _durations(parts: _Parts) -> np.ndarray:
    clock = np.dot([3600, 60, 1], list(map(parts.number, ("hours", "minutes", "seconds"))))
    is_negative = to_numpy(pc.equal(parts["sign"], "-"))
    return DAY * parts.number("days") + np.where(is_negative, -clock, clock)
