"""The fields that come from times: gaps, the calendar, and the time until a cutoff."""

import calendar
from collections.abc import Sequence
from typing import Self

import numpy as np

from hiernn.data._arrays import FieldArrays
from hiernn.data._blocks import EVENT_TIME, stable_order
from hiernn.data._data_settings import DataSettings
from hiernn.data._fields.field import Field, Moments, Originals
from hiernn.data._fields.number import ScaledField
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import spelled_times
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.names import Dictionary
from hiernn.data._parse.times import TimeFormat
from hiernn.data._samples import TIMES, Parts, Stored
from hiernn.ragged import FieldSpec

_THURSDAY = 3  # 1970 began on one, and weeks begin on Monday.


class Time(ScaledField):
    """The model gets the gap since the time before it.

    With `counts_down`, and if samples have cutoffs, it also gives the time that is left until them.
    With `shares_gaps`, a group's rows at one time all have the first one's gap, so none stands out.
    """

    key, is_time = "time", True

    kind: str = "time"
    format: TimeFormat
    counts_down: bool = True
    shares_gaps: bool = False

    def for_single_pass(self) -> Field:
        return self.updated(counts_down=not self.depth)

    def handed_on(self) -> Self:
        """A model that was trained with no cutoffs has no weights for the time left until one."""
        return self.unfitted().updated(counts_down=len(self.centers) > 1 or not self.depth)

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        """The time since the sample's previous one and, with cutoffs, until its own; on a log scale."""
        column, seconds = nesting.values(self.name, self.depth), nesting.seconds.get(self.name)
        if seconds is None or len(seconds) != len(column.array):
            seconds = self.format.parse(column)
        owners = column.owners()
        gaps = seconds  # A sample's lone time has nothing before it, and counts from 1970.
        if self.depth:
            is_timed = nesting.is_history and nesting.has(EVENT_TIME)
            event_times = nesting.event_times(self.depth) if is_timed else None
            gaps = self._gaps(seconds, owners, event_times, nesting.clocks)
        parts = {"numbers": _on_log_scale(gaps), TIMES: seconds}
        if self.counts_down and (cutoffs := nesting.cutoffs) is not None:
            return self.as_of(parts | {"seconds": seconds}, Moments(cutoffs[owners]))
        return parts | {"seconds": seconds} if self.counts_down and nesting.is_history else parts

    def as_of(self, parts: Parts, moments: Moments) -> Parts:
        if "seconds" not in parts:
            return parts
        remaining = moments.cutoffs - parts["seconds"]
        remaining[np.isinf(remaining)] = np.nan
        numbers = np.hstack([parts["numbers"], _on_log_scale(remaining)], dtype=np.float32)
        return {name: parts[name] for name in parts.keys() - {"seconds"}} | {"numbers": numbers}

    def _fitted_to(self, numbers: np.ndarray, marks_missing: bool) -> Self:
        if self.shares_gaps and numbers[:, 0].any():  # Nearly all of the zeros will be replaced.
            numbers = numbers[numbers[:, 0] != 0]
        return super()._fitted_to(numbers, marks_missing)

    def in_groups(self, parts: Parts, offsets: np.ndarray) -> Parts:
        if not self.shares_gaps:
            return parts
        numbers = parts["numbers"].copy()
        is_first = np.append(numbers[:, 0] != 0, True)
        is_first[offsets] = True
        firsts = np.flatnonzero(is_first)
        numbers[:, 0] = numbers[firsts[:-1], 0].repeat(np.diff(firsts))
        return parts | {"numbers": numbers}

    def among(self, parts: Parts, owners: np.ndarray, event_times: np.ndarray | None) -> Parts:
        seconds, numbers = parts[TIMES], parts["numbers"].copy()
        numbers[:, :1] = _on_log_scale(self._gaps(seconds, owners, event_times, {}))
        return parts | {"numbers": numbers} | ({"seconds": seconds} if "seconds" in parts else {})

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        return {self.name: [*spelled_times(parts[TIMES], self.format)]}

    def typical(self, parts: Parts, ids: np.ndarray | None) -> Parts:
        """Of a sample's lone time, which counts from 1970."""
        numbers = np.array([self.centers[: parts["numbers"].shape[1]]], parts["numbers"].dtype)
        seconds = _in_seconds(np.array(self.centers[:1]))
        return {name: numbers if name == "numbers" else seconds for name in parts}

    def gaps(self, parts: Parts) -> np.ndarray:
        return _in_seconds(parts["numbers"][:, 0])

    def waits(self, parts: Parts) -> np.ndarray | None:
        knows_cutoff = self.depth and parts["numbers"].shape[1] > 1
        return _in_seconds(parts["numbers"][:, 1]) if knows_cutoff else None

    def describe(self) -> str:
        return self._with_marks("time, as gaps")

    def _gaps(
        self,
        seconds: np.ndarray,
        owners: np.ndarray,
        event_times: np.ndarray | None,
        clocks: dict[str, float],
    ) -> np.ndarray:
        gaps, (order,) = seconds.copy(), np.nonzero(~np.isnan(seconds))
        if event_times is not None:  # Groups may overlap, and the row before may be a later event.
            order = order[stable_order(owners[order], event_times[order])]
        if len(times := seconds[order]):
            gaps[order[1:]] = (times[1:] - times[:-1]) * (owners[order[1:]] == owners[order[:-1]])
            gaps[order[0]] = times[0] - clocks.get(self.name, times[0])
            clocks[self.name] = float(times[-1])
        return gaps


class Calendar(Field):
    """A time's place in the day, the week and the year, as a clock in the column's zone shows it.

    The model gets each of the three as a point on a circle, so that 23:59 is close to 00:01.
    """

    key, is_derived, priority = "calendar", True, -1
    is_time = True

    kind: str = "calendar"
    format: TimeFormat

    @property
    def title(self) -> str:
        return f"{self.name} (calendar)"

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        """How much of its day, its week and its year has passed, each from 0 to 1."""
        seconds = self.format.parse(nesting.values(self.name, self.depth))
        days = self.format.wall_clock(seconds) / DAY
        years = np.floor(np.nan_to_num(days)).astype("datetime64[D]").astype("datetime64[Y]")
        start, end = (year.astype("datetime64[D]").astype(float) for year in (years, years + 1))
        weekdays = (np.floor(days) + _THURSDAY) % 7
        shares = np.stack([days % 1, weekdays / 7, (days - start) / (end - start)], 1)
        return {"numbers": shares, TIMES: seconds}

    def spec(self, depth: int) -> FieldSpec:
        return FieldSpec(self.title, "vector", 6, depth)

    def arrays(self, parts: Parts) -> FieldArrays:
        """A missing time is at the centre of each circle."""
        angles = 2 * np.pi * parts["numbers"]
        return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], 1))

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        return {self.name: [*spelled_times(parts[TIMES], self.format)]}

    def describe(self) -> str:
        return f"hour, weekday and time of year, in {self.format.zone or 'its own zone'}"

    def readable(self, arrays: FieldArrays) -> list[str]:
        points = np.asarray(arrays, float)
        shares = np.arctan2(points[:, :3], points[:, 3:]) / (2 * np.pi) % 1
        return [
            _spelled(*row) if point.any() else "<missing>"
            for row, point in zip(shares.tolist(), points, strict=True)
        ]


class Elapsed(ScaledField):
    """How long before a cutoff a history's last event was, and its first.

    A model that answers at every cutoff in one pass cannot tell its events how far off the cutoff
    is, so its head is told this instead. The log scale is flat below `unit`, so a cutoff just after
    an event is much like training's closest.
    """

    learned = (*ScaledField.learned, "unit")

    kind: str = "elapsed"
    name: str = "time since the last and the first event"
    depth: int = 0
    unit: float = 1

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    @property
    def usual(self) -> float:
        """The median time since the last event, at the training cutoffs."""
        return float(np.expm1(self.centers[0]) * self.unit)

    def as_of(self, parts: Parts, moments: Moments) -> Parts:
        is_known = np.isfinite(moments.cutoffs) & np.isfinite(moments.latest)
        spans = np.full((len(is_known), 2), np.nan, np.float32)
        for column, times in enumerate((moments.latest, moments.first)):
            spans[is_known, column] = moments.cutoffs[is_known] - times[is_known]
        return {"numbers": spans}

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        """A cutoff before all of a history's events has neither, so there is always a mark for that."""
        spans = train.some()["numbers"]
        since_last = spans[spans[:, 0] > 0, 0]
        unit = float(np.percentile(since_last, 5)) if len(since_last) else 1
        return self._fitted_to(np.log1p(spans / unit), marks_missing=True).updated(unit=unit)

    def arrays(self, parts: Parts) -> FieldArrays:
        return super().arrays({"numbers": np.log1p(parts["numbers"] / self.unit)})

    def waits(self, parts: Parts) -> np.ndarray:
        return parts["numbers"][:, 0]

    def describe(self) -> str:
        return "added by hiernn"


class Weekday(Field):
    """That of the cutoff. It says on which day of a wait a weekly habit falls."""

    kind: str = "weekday"
    name: str = "weekday of the cutoff"
    depth: int = 0
    times: TimeFormat

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    def as_of(self, parts: Parts, moments: Moments) -> Parts:
        days = self.times.wall_clock(np.nan_to_num(moments.cutoffs, posinf=0)) // DAY
        return {"numbers": np.eye(7, dtype=np.float32)[(days.astype(np.int64) + _THURSDAY) % 7]}

    def spec(self, depth: int) -> FieldSpec:
        return FieldSpec(self.title, "vector", 7, depth)

    def arrays(self, parts: Parts) -> FieldArrays:
        return parts["numbers"]

    def readable(self, arrays: FieldArrays) -> list[str]:
        return [calendar.day_abbr[day] for day in np.argmax(arrays, 1).tolist()]

    def describe(self) -> str:
        return "added by hiernn"


def _on_log_scale(spans: np.ndarray) -> np.ndarray:
    return (np.sign(spans) * np.log1p(np.abs(spans)))[:, None]


def _in_seconds(logs: np.ndarray) -> np.ndarray:
    return np.sign(logs) * np.expm1(np.abs(logs), dtype=np.float64)


def _spelled(day: float, week: float, year: float) -> str:
    hour, minute = divmod(round(day * 1440) % 1440, 60)
    weekday = calendar.day_abbr[round(week * 7) % 7]
    return f"({weekday} {hour:02}:{minute:02}, {year:.0%} of the year)"
