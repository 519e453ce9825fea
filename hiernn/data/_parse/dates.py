"""The known spellings of a date and of a duration, as tables that Arrow tries."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import to_numpy
from hiernn.data._data_settings import loosely
from hiernn.data._parse.zones import named_to_utc
from hiernn.errors import HiernnError

DateOrder = Literal["dmy", "mdy", "ymd"]
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
DAY = 86_400
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# A pattern is a regular expression for a whole cell, with the shorthands of `_SHORTHANDS`.
_IN_ANY_ORDER = "%a%d %m, %y%t"
_DATES = (
    "%a%Y %m, %d%t",
    _IN_ANY_ORDER,
    "%a%d %b, %y%s",
    "%a%d %b, %Y:%X%z",
    "%a%d %b[-/]%y:%X%z",
    "%a%b %d, %y%s",
    "%a%b %d, %Y:%X%z",
    "%a%Y %b, %d%t",
    "%a%b %d %X%z %Y",
    "%d%b%y%t",
    "%Y年%m月%d日%t",
    "%Y-?W%V-?%u%t",
    "%Y%0m%0d%T%X%z",
    "%Y%0m%0d%T%0X%z",
    "%Y-%0m-%0d%T%H%z",
)
# Each stands for its first day. Codes can look like these.
_PERIODS = (
    "%Y[-/M]%0m",
    "%Y年%m月?",
    "%m[-/]%Y",
    "%Y %b",
    "%b, %Y",
    "%Y%_W%V",
    "%Y%_Q%q",
    "Q%q%_%Y",
)
# A clock reading such as 47:30 or 2:31 PM, the durations of pandas and Postgres, and ISO's.
_WHOLE_DAYS = r"(?P<days>-?\d+)\sdays?"
_DURATIONS = (
    rf"(?:{_WHOLE_DAYS},?\s)?(?P<sign>[-+])?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?",
    _WHOLE_DAYS,
    r"(?P<hours>\d\d?):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?%p",
    r"P(?:(?P<days>-?\d+)D)?T\B(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?"
    r"(?:(?P<seconds>\d+(?:\.\d+)?)S)?",
)

_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_HALF = r"[ \x{a0}\x{202f}]*(?P<half>[ap])\.?m\b\.?"
_CLOCK = rf"(?P<hours>\d\d?):(?P<minutes>\d\d?)(?::(?P<seconds>\d\d?){_FRACTION})?(?:{_HALF})?"
_ZONE = r" *(?P<zone>[-+a-z\[].{0,70}?)?"
_SHORTHANDS = {
    ", ": r"[-/., ]+",
    " ": r"[-/. ]+",
    "%_": r"[-/ ]?",
    "%a": r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[^ -@]*\.?,? +)?",
    "%Y": r"(?P<year>\d{4})",
    "%y": r"(?P<year>\d{4}|\d\d?)",
    "%q": r"(?P<quarter>[1-4])",
    "%b": r"(?P<name>[a-z]{3,9})",
    "%m": r"(?P<month>\d\d?)",
    "%0m": r"(?P<month>\d\d)",
    "%V": r"(?P<week>\d\d)",
    "%u": r"(?P<weekday>[1-7])",
    "%d": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "%0d": r"(?P<day>\d\d)",
    "%T": r"(?:[T_:, ]| at ) *",
    "%H": r"(?P<hours>\d\d)",
    "%X": _CLOCK,
    "%0X": rf"(?P<hours>\d\d)(?P<minutes>\d\d)(?:(?P<seconds>\d\d){_FRACTION})?",
    "%p": _HALF,
    "%z": _ZONE,
    # A time of day, if there is one. `%s` takes no colon first, or "Mar 1 15:05:00" would be in 2015.
    "%t": rf"\.?(?:(?:[T_:, ]| at ) *{_CLOCK}{_ZONE}|[T,])?",
    "%s": rf"\.?(?:(?:[T_, ]| at ) *{_CLOCK}{_ZONE}|[T,])?",
}
_PATTERNS = {
    pattern: "(?i)^ *" + re.sub(r"%0?.|,? ", lambda found: _SHORTHANDS[found[0]], pattern) + " *$"
    for pattern in (*_DATES, *_DURATIONS, *_PERIODS)
}
# What each of strptime's directives matches, in a pattern that `data.time_format` gives.
_DIRECTIVES = {
    **{letter: _SHORTHANDS[f"%{letter}"] for letter in "Ymbp"},
    **dict.fromkeys("HI", r"(?P<hours>\d\d?)"),
    **dict.fromkeys("aA", r"\pL+"),
    **dict.fromkeys("zZ", r"(?P<zone>\S+)"),
    "B": _SHORTHANDS["%b"],
    "y": r"(?P<year>\d\d)",
    "d": r"(?P<day>\d\d?)",
    "M": r"(?P<minutes>\d\d?)",
    "S": r"(?P<seconds>\d\d?)",
    "f": r"(?P<fraction>\d+)",
    "%": "%",
}
# Dates in nothing but digits, which only `data.time_format` can tell from numbers.
_IN_DIGITS = [
    day + clock
    for day in ("%d%m%Y", "%m%d%Y", "%y%m%d", "%d%m%y", "%m%d%y")
    for clock in ("", "%H%M", "%H%M%S")
]
_FEWEST_DATES = 8  # Fewer numbers may all be dates by chance.
_MOST_YEARS = 30

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {"sept": 9} | {
    name[:size]: number for number, name in enumerate(_NAMES.split(), 1) for size in (3, None)
}
# Every pattern begins so. One look for this rules out most columns of names.
TIME_OPENING = rf"(?i)^ *([-+pq]*\d|pt|mon|tue|wed|thu|fri|sat|sun|{'|'.join(_MONTHS)})"
_LAST_SHORT_YEAR = 68  # As in POSIX, 68 is 2068 and 69 is 1969.


class Readings(NamedTuple):
    """What some cells say, if they are times.

    Attributes:
        seconds: in each order of day, month and year; NaN where a cell cannot be read so.
        is_date: the cell is a date, and not a duration.
        is_period: it names no day and no clock reading, as with 2024-03 or 3 days.
        zones: each cell's zone as it is written, or an empty string; None if no cell has one.
        patterns: those that matched.
    """

    seconds: dict[DateOrder, np.ndarray]
    is_date: np.ndarray
    is_period: np.ndarray
    zones: pa.Array | None
    patterns: tuple[str, ...] = ()
    depend_on_order: bool = False


@lru_cache(maxsize=64)
def _translated(pattern: str) -> str:
    """A regular expression for a pattern of strptime. Parts that touch have both of their digits."""
    pieces = re.split(r"%-?(.?)", pattern)  # Literal text and directives take turns.
    letters, written = pieces[1::2], re.escape(pieces[0])
    if not _DIRECTIVES.keys() >= {*letters} or len({*letters}) < len(letters):
        known = " ".join(f"%{letter}" for letter in sorted(_DIRECTIVES))
        raise HiernnError(
            f"data.time_format has '{pattern}'. A pattern may have each of {known} once."
        )
    are_touching = not all(pieces[2:-1:2])
    for letter, literal in zip(letters, pieces[2::2], strict=True):
        # A date that was stored as a number has lost its first zero.
        part, is_padded = _DIRECTIVES[letter], are_touching and letter != letters[0]
        written += part.replace(r"\d\d?", r"\d\d") if is_padded and letter in "mdHMS" else part
        written += re.escape(literal)
    return f"(?i)^ *{written} *$"


def own_pattern(entries: Collection[str], name: str) -> str | None:
    """The regular expression that `data.time_format` gives a column, whose name may follow its table's."""
    for entry in entries:
        if not (found := re.fullmatch(r"(.+?):([^:%]*%.*)", entry)):
            raise HiernnError(
                f"data.time_format has '{entry}'. Write COLUMN:PATTERN, as in time:%d%m%Y."
            )
        if loosely(f":{name}").endswith(loosely(f":{found[1]}")):
            return _translated(found[2])
    return None


def digit_patterns(numbers: Collection[str]) -> list[str]:
    """Those that read all of these different numbers as dates. Any may have lost a first zero."""

    def reads(pattern: str) -> bool:
        with suppress(ValueError):
            dates = [datetime.strptime(digits, pattern) for digits in padded]
            years = {date.year for date in dates}
            # A counter's last digits would give most of its numbers a year of their own.
            is_likely = len(years) <= min(len(dates) / 2, _MOST_YEARS) or "%Y" in pattern
            is_likely &= min(years) >= 1900 and max(years) < 2100
            return is_likely and [date.strftime(pattern) for date in dates] == padded
        return False

    if len(numbers) < _FEWEST_DATES or (width := max(map(len, numbers))) < len("yymmdd"):
        return []
    padded = [number.zfill(width + width % 2) for number in numbers]
    return list(filter(reads, _IN_DIGITS))


def read_by_patterns(
    cells: pa.Array, zone: str | None = None, likely: Collection[str] = (), own: str | None = None
) -> Readings:
    """`cells` has no nulls. A date that names no zone is in `zone`, or else in UTC.

    A column's `own` pattern comes first. No two of the others read a cell differently, so trying the
    `likely` ones next only saves time.
    """
    count, matched = len(cells), []
    seconds, zones = np.full((len(ORDERS), count), np.nan), np.full(count, "", object)
    is_date, is_period, unread = np.zeros(count, bool), np.zeros(count, bool), np.arange(count)
    for pattern in filter(None, [own, *sorted(_PATTERNS, key=lambda known: known not in likely)]):
        if not len(cells):
            break
        expression = _PATTERNS.get(pattern, pattern)
        is_match = to_numpy(pc.match_substring_regex(cells, expression))
        if not is_match.any():  # Matching is many times faster than extracting.
            continue
        found = pc.extract_regex(cells.filter(is_match).cast(pa.string()), expression)
        parts = _Parts(zip(found.type.names, found.flatten(), strict=True))
        places, unread, cells = unread[is_match], unread[~is_match], cells.filter(~is_match)
        matched.append(pattern)
        is_period[places] = pattern in (*_PERIODS, _WHOLE_DAYS)
        if parts.keys().isdisjoint({"year", "day"}):
            seconds[:, places] = _durations(parts)
        else:
            seconds[:, places] = _dates(parts, zone, is_in_any_order=pattern == _IN_ANY_ORDER)
            is_date[places], zones[places] = True, to_numpy(parts["zone"])
    named = pa.array(zones, pa.string()) if zones.any() else None
    by_order = dict(zip(ORDERS, seconds, strict=True))
    return Readings(by_order, is_date, is_period, named, (*matched,), _IN_ANY_ORDER in matched)


class _Parts(dict[str, pa.Array]):
    """The named groups of a pattern. One that the pattern lacks is empty in every cell."""

    def __missing__(self, name: str) -> pa.Array:
        return pa.repeat("", len(next(iter(self.values()))))

    def number(self, name: str, default: str = "0") -> np.ndarray:
        return to_numpy(pc.utf8_lpad(self[name], 1, default).cast(pa.float64()))

    def width(self, name: str) -> np.ndarray:
        return to_numpy(pc.binary_length(self[name]))


def _dates(parts: _Parts, home: str | None, *, is_in_any_order: bool) -> np.ndarray:
    """Seconds since 1970, with a row for each of the `ORDERS` or one for all."""
    clock = clock_seconds(_hours(parts), parts.number("minutes"), parts.number("seconds"))
    times = DAY * np.array(_days(parts, is_in_any_order)) + clock
    zones = parts["zone"].dictionary_encode()
    for code, name in enumerate(zones.dictionary.to_pylist()):
        is_here = to_numpy(zones.indices) == code
        times[:, is_here] = [named_to_utc(row, name, home) for row in times[:, is_here]]
    return times + _fraction(parts)


def _hours(parts: _Parts) -> np.ndarray:
    hours, half = parts.number("hours"), pc.ascii_lower(parts["half"])
    is_am, is_pm = (to_numpy(pc.equal(half, letter)) for letter in "ap")
    of_twelve = np.where((hours >= 1) & (hours <= 12), hours % 12 + 12 * is_pm, np.nan)
    return np.where(is_am | is_pm, of_twelve, hours)


def _fraction(parts: _Parts) -> np.ndarray:
    nanoseconds = pc.utf8_rpad(pc.utf8_slice_codeunits(parts["fraction"], 0, 9), 9, "0")
    return to_numpy(nanoseconds.cast(pa.int64())) / PER_SECOND["ns"]


def _days(parts: _Parts, is_in_any_order: bool) -> list[np.ndarray]:
    last, month, day = parts.number("year"), parts.number("month", "1"), parts.number("day", "1")
    is_short = (parts.width("year") <= 2) & ("year" in parts)
    year = np.where(is_short, _in_full(last), last)
    if is_in_any_order:
        first_year = np.where(is_short & (parts.width("day") == 2), _in_full(day), 0)
        readings = ((year, month, day), (year, day, month), (first_year, month, last))
        return [calendar_days(*reading) for reading in readings]
    if "week" in parts:  # ISO's first week has 4 January, and its last has 28 December.
        fourth, weeks = calendar_days(year, 1, 4), parts.number("week") - 1
        monday = fourth - (fourth + 3) % 7 + 7 * weeks
        is_valid = (weeks >= 0) & (monday <= calendar_days(year, 12, 28))
        return [np.where(is_valid, monday + parts.number("weekday", "1") - 1, np.nan)]
    if "quarter" in parts:
        month = 3 * parts.number("quarter") - 2
    elif "name" in parts:
        places = pc.index_in(pc.ascii_lower(parts["name"]), pa.array(list(_MONTHS)))
        month = np.array([*_MONTHS.values(), 0])[to_numpy(places.fill_null(-1))]
    return [calendar_days(year, month, day)]


def _in_full(short_year: np.ndarray) -> np.ndarray:
    return short_year + np.where(short_year <= _LAST_SHORT_YEAR, 2000, 1900)


def calendar_days(year: np.ndarray, month: np.ndarray | int, day: np.ndarray | int) -> np.ndarray:
    """Days since 1970, or NaN where there is no such date. A year has four digits."""
    months = (12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + day - 1
    is_in_month = (day >= 1) & (days < (months + 1).astype("datetime64[D]").astype(np.int64))
    return np.where((year >= 1000) & (month >= 1) & (month <= 12) & is_in_month, days, np.nan)


def clock_seconds(hours: np.ndarray, minutes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Seconds since midnight, or NaN where no clock reads so."""
    is_valid = (hours < 24) & (minutes < 60) & (seconds < 60)
    return np.where(is_valid, 3600 * hours + 60 * minutes + seconds, np.nan)


def _durations(parts: _Parts) -> np.ndarray:
    whole = 3600 * _hours(parts) + 60 * parts.number("minutes") + parts.number("seconds")
    clock = whole + _fraction(parts)
    is_negative = to_numpy(pc.equal(parts["sign"], "-"))
    return DAY * parts.number("days") + np.where(is_negative, -clock, clock)
