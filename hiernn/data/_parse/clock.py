"""Spans and single times that a user gives or is shown, on the clock of a table's events."""

import datetime
import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from hiernn._validation import as_list
from hiernn.data._blocks import UNTYPED, Column, ReadLog
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.numbers import plainest
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)

SECONDS = {"": 1, "s": 1, "min": 60, "h": 3_600, "d": DAY, "w": 7 * DAY}
MONTHS = {"mo": 1, "y": 12}
CALENDAR_UNITS = {"d", "w", *MONTHS}
UNITS = "s, min, h, d, w, mo or y"

_PATTERN = r"(\d*\.?\d+(?:e[+-]?\d+)?) ?([a-zA-Z]*)"
_MEAN_MONTH = 365.25 / 12 * DAY
_NAMES = {
    "": "time unit",
    "s": "second",
    "min": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "mo": "month",
    "y": "year",
}
_EPOCH = datetime.datetime(1970, 1, 1)
_ROUND_STEPS = (DAY, 3_600, 60, 1)
_MONTHLY = 31 * DAY  # As a resolution, it says that all times are the starts of months.
_CALENDAR_STEPS: dict[float, str] = {DAY: "d", _MONTHLY: "mo"}
_LONGEST_READING = 400 * DAY  # Times that all lie closer to zero are readings, such as 47:30.
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800
_SPANS = ((2 * DAY, DAY, "days"), (7_200, 3_600, "hours"), (120, 60, "minutes"))


class Duration(Plain):
    """With no unit it is a plain number, for times that are plain numbers."""

    count: float = 0
    unit: str = ""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = re.fullmatch(_PATTERN, text)
        if not found or (unit := found[2].lower()) not in SECONDS | MONTHS:
            return None
        is_whole = unit not in MONTHS or (float(found[1]) * MONTHS[unit]).is_integer()
        return cls(count=float(found[1]), unit=unit) if is_whole else None

    @property
    def seconds(self) -> float:
        """Months differ in length, so this takes a mean one."""
        return self.count * (SECONDS.get(self.unit) or MONTHS[self.unit] * _MEAN_MONTH)

    def after(self, times: np.ndarray, repeats: np.ndarray | int = 1) -> np.ndarray:
        """A month later is the same day of the next month, or its last day if it is shorter."""
        if self.unit not in MONTHS:
            return _as_decimals(times + repeats * self.seconds)
        days = (times // DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        later = months + repeats * round(self.count * MONTHS[self.unit])
        moved = np.minimum(later + (days - months), (later + 1).astype("datetime64[D]") - 1)
        return times + (moved - days).astype(np.int64) * DAY

    def in_words(self) -> str:
        return f"{self.count:,.12g} {_NAMES[self.unit]}{'' if self.count == 1 else 's'}"

    def __str__(self) -> str:
        return f"{self.count:.12g}{self.unit}"


def _as_decimals(sums: np.ndarray) -> np.ndarray:
    """In floats, 0.1 + 0.2 is above 0.3. An event at 0.3 would then fall in the wrong window."""
    rounded = sums.round(9)
    return np.where(np.abs(rounded - sums) < 1e-11, rounded, sums)


class Coverage(NamedTuple):
    """The times of a source's first and last events, and the largest round step that all lie on."""

    first: float = math.inf
    last: float = -math.inf
    resolution: float = _MONTHLY

    def including(self, times: np.ndarray, writing: TimeFormat) -> "Coverage":
        times = times[np.isfinite(times)]
        readings = writing.wall_clock(times)
        round_steps = (1,) if writing.unit == "plain" else (_MONTHLY, *_ROUND_STEPS)
        finer = [step for step in round_steps if step <= self.resolution]
        resolution = next((step for step in finer if _are_round(readings, step)), 0)
        first, last = times.min(initial=self.first), times.max(initial=self.last)
        return Coverage(float(first), float(last), resolution)


def _are_round(readings: np.ndarray, step: int) -> bool:
    if any(np.count_nonzero(some % min(step, DAY)) for some in (readings[:1], readings)):
        return False
    if step != _MONTHLY:
        return True
    days = np.unique(readings // DAY).astype("datetime64[D]")
    return bool((days == days.astype("datetime64[M]")).all())


def as_texts(times: object) -> list[str]:
    """One time or several, from Python, NumPy or pandas, as they would be typed in a command."""
    if times is None:
        return []
    if isinstance(times, np.ndarray):
        times = times.ravel()
    several = times if isinstance(times, Iterable) and not isinstance(times, str) else [times]
    return [str(time).strip() for time in several]


def just_after(time: float) -> float:
    """The first cutoff that sees an event: a second or a step later, if its time is a whole one."""
    return time + 1 if time.is_integer() else math.ceil(time * 1000 + 0.5) / 1000


def limits_of(cutoffs: np.ndarray, *, is_inclusive: bool) -> np.ndarray:
    """A cutoff sees the events whose times are below its limit."""
    return np.nextafter(cutoffs, np.inf) if is_inclusive else cutoffs


@dataclass(frozen=True)
class Clock:
    """The events' times are dates if `has_dates`, and else plain numbers or readings such as 47:30."""

    format: TimeFormat
    has_dates: bool

    @classmethod
    def of(cls, writing: TimeFormat, coverage: Coverage) -> Self:
        reach = max(abs(coverage.first), abs(coverage.last))
        is_far = reach > _LONGEST_READING and (writing.nature == "dates" or reach < _YEAR_10000)
        return cls(writing, writing.unit != "plain" and is_far)

    def parse(self, values: Sequence[object], key: str) -> np.ndarray:
        """The seconds of times that are written as the events' are, or in any clear way."""
        return _given_times(self, tuple(as_texts(values)), key).copy()

    def spell(self, seconds: float) -> str | float:
        """A date in ISO 8601, with its zone if the events have one; or else the number itself."""
        if not self.has_dates:
            return int(seconds) if round(seconds, 9).is_integer() else float(seconds)
        local = self._wall_clock(seconds)
        if not _YEAR_1 < local < _YEAR_10000:  # Python's dates end there, and NumPy's do not.
            return str(np.datetime64(int(local), "s")).removesuffix("T00:00:00")
        moment = _EPOCH + datetime.timedelta(seconds=local)
        if self.format.zone and round(local - seconds):
            zone = datetime.timezone(datetime.timedelta(seconds=round(local - seconds)))
            return moment.replace(tzinfo=zone).isoformat()
        return moment.isoformat().removesuffix("T00:00:00")

    def spell_all(self, times: Sequence[float] | np.ndarray) -> str:
        """One or two cutoffs by name, and more by their number and their range."""
        first, last = self.spell(times[0]), self.spell(times[-1])
        if len(times) > 2:
            return f"{len(times):,} cutoffs from {first} to {last}"
        return f"{first} and {last}" if len(times) == 2 else str(first)

    def spell_range(self, coverage: Coverage) -> str:
        return f"from {self.spell(coverage.first)} to {self.spell(coverage.last)}"

    def end_of(self, coverage: Coverage) -> float:
        """The end of the last event's month, day or other step, if all events lie on such steps."""
        unit = _CALENDAR_STEPS.get(coverage.resolution)
        step = Duration(count=1, unit=unit) if unit else Duration(count=coverage.resolution)
        return float(self.moved(np.array([coverage.last]), step)[0])

    def moved(self, times: np.ndarray, span: Duration, repeats: np.ndarray | int = 1) -> np.ndarray:
        """Days and longer units follow the wall clock, so a day in which it is changed is one day."""
        if span.unit not in CALENDAR_UNITS:
            return span.after(times, repeats)
        return self.format.from_wall_clock(span.after(self.format.wall_clock(times), repeats))

    def rounded_down(self, time: float, span: Duration) -> float:
        """To the largest of a day, an hour, a minute and one that is no longer than `span`."""
        steps = _ROUND_STEPS if span.unit else (1,)
        step = next((step for step in steps if step <= span.seconds), 0)
        if not step:
            return time
        reading = self._wall_clock(time)
        if step < DAY:
            return time - reading % step
        return float(self.format.from_wall_clock(np.array([reading - reading % DAY]))[0])

    def check_span(self, span: Duration, key: str) -> None:
        """As in time buckets, plain numbers may be taken for seconds, and seconds for plain numbers."""
        if not span.unit and self.has_dates and self.format.unit != "s":
            raise HiernnError(
                f"{key}={span} needs a unit, as in {span}d, since the times are dates."
            )
        if span.unit and self.format.unit == "plain":
            _log.info(
                f"{key}={span} has a unit, so the times, which are plain numbers, count as seconds."
            )

    def _wall_clock(self, time: float) -> float:
        return float(self.format.wall_clock(np.array([time]))[0])


@lru_cache(maxsize=16)  # A refitted model reads a request's times twice.
def _given_times(clock: Clock, texts: tuple[str, ...], key: str) -> np.ndarray:
    writing = clock.format
    log, cells = ReadLog(), pa.array(texts, UNTYPED)
    column = Column(key, cells, pa.repeat(log.open("The times given", ""), len(cells)), log)
    # Among dates, a number must show by its own size that it is one.
    own = writing.updated(unit=None) if clock.has_dates and writing.unit else writing
    seconds = own.parse(column)
    column.refuse(np.isnan(seconds), "is {}, which is not a time")
    return seconds


def spelled_times(seconds: np.ndarray, writing: TimeFormat) -> list[str | float | None]:
    """Dates such as 2024-12-31 23:59, readings such as 47:30, or plain numbers as they are."""
    known = np.unique(seconds[np.isfinite(seconds)]).tolist()
    spellings = {time: spelled_time(time, writing) for time in known}
    return list(map(spellings.get, seconds.tolist()))


def spelled_span(seconds: float, writing: TimeFormat) -> str:
    if writing.unit == "plain":
        return f"{round(float(seconds), 6):.5g}"
    for least, size, unit in _SPANS:
        if seconds >= least:
            count = seconds / size
            return f"{count:.2g} {unit}" if count < 10 else f"{count:,.0f} {unit}"
    return "1 second" if round(seconds, 3) == 1 else f"{round(seconds, 3):g} seconds"


def spelled_time(time: float, writing: TimeFormat) -> str | float | None:
    if not math.isfinite(time):
        return None
    if writing.unit == "plain":
        return plainest(time)
    if writing.nature == "dates" or Clock.of(writing, Coverage(time, time)).has_dates:
        text = str(Clock(writing, has_dates=True).spell(time))
    else:
        minutes, seconds = divmod(round(abs(time), 6), 60)
        sign = "-" if time < 0 else ""
        text = f"{sign}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        text = text.rstrip("0").removesuffix(".")
    return re.sub(r"(\d:\d\d):00(?![.\d])", r"\1", text.replace("T", " "), count=1)


def span_as_text(span: object) -> object:
    """A `timedelta` as it would be typed, in the largest unit that divides it."""
    if not isinstance(span, datetime.timedelta):
        return span
    seconds = span.total_seconds()
    unit = next((unit for unit in ("d", "h") if not seconds % SECONDS[unit]), "s")
    return f"{seconds / SECONDS[unit]:.15g}{unit}"


def spans_as_texts(spans: object) -> list[str]:
    is_several = isinstance(spans, Iterable) and not isinstance(spans, str)
    given: Any = spans if is_several else as_list(span_as_text(spans))
    return [text.strip() for span in given for text in str(span_as_text(span)).split(",")]
