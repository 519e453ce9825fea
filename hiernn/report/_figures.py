"""What a page is made of. Each figure is plain data, which the macro of its class's name draws.

The browser lays the charts out, so their text has the same size on any screen. All text, the
user's and ours, passes through the templates' escaping.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hiernn.evaluation import Estimate
from hiernn.report._wording import Term, fixed

TEMPLATES = Environment(
    loader=PackageLoader("hiernn.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

_LINE_CELLS = 300  # A line keeps one point in each cell of a grid with so many to a side.
_MOST_STEPS = 5  # Any more labels on an axis would touch on a phone.
_SUFFIXES = {10**12: "T", 10**9: "B", 10**6: "M", 10**3: "k"}

Values = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Axis:
    """It runs from its first tick to its last.

    Attributes:
        knee: if set, the scale is logarithmic above this value, and nearly linear below it.
    """

    title: str
    ticks: Sequence[float]
    labels: Sequence[str]
    knee: float | None = None

    @classmethod
    def around(
        cls, values: Iterable[float], title: str = "", *, is_share: bool = False, finest: float = 0
    ) -> Self:
        """The shortest axis with round ticks that holds the values. No step is below `finest`.

        >>> Axis.around([0.61, 0.74]).labels
        ['0.60', '0.65', '0.70', '0.75']
        >>> Axis.around([0, 23_000]).labels
        ['0', '5k', '10k', '15k', '20k', '25k']
        """
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        size = max(abs(low), abs(high)) or 1
        # Values that are all but equal get an axis that is short, and yet has distinct labels.
        extent = max(high - low, size / 1000) if high > low else size
        power = 10.0 ** math.floor(math.log10(max(extent / _MOST_STEPS, finest)))
        for step in (power * factor for factor in (1, 2, 5, 10, 20)):
            # Rounding keeps 0.3 / 0.1 from falling just short of 3.
            first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
            if last - first <= _MOST_STEPS:
                break
        ticks = [step * index for index in range(first, max(last, first + 1) + 1)]
        if is_share:
            return cls(title, ticks, [_label(100 * tick, 100 * step) + "%" for tick in ticks])
        return cls(title, ticks, [_label(tick, step) for tick in ticks])

    @classmethod
    def of_shares(cls, title: str) -> Self:
        return cls.around([0, 1], title, is_share=True)

    @classmethod
    def logarithmic(cls, highest: float, title: str) -> Self:
        """Zero, and then up to five powers of ten that reach `highest`.

        >>> Axis.logarithmic(4_000, "").labels
        ['0', '1', '10', '100', '1k', '10k']
        """
        top = math.ceil(math.log10(highest))
        powers = [10.0**power for power in range(top - _MOST_STEPS + 1, top + 1)]
        labels = ["0", *(_label(power, power) for power in powers)]
        return cls(title, [0, *powers], labels, knee=powers[0] / 5)

    def places(self, values: Values) -> np.ndarray:
        """How far along the axis each value lies, in percent."""
        points = np.append([self.ticks[0], self.ticks[-1]], values)
        if self.knee:
            points = np.arcsinh(points / self.knee)
        return 100 * (points[2:] - points[0]) / (points[1] - points[0])

    def place(self, value: float) -> float:
        return round(float(self.places([value])[0]), 2)


def _label(tick: float, step: float) -> str:
    if not tick:
        return "0"
    if not 1e-5 <= step < 1e15:
        return f"{tick:.6g}"
    for size, suffix in _SUFFIXES.items():
        if step >= size:
            return fixed(tick / size, 0) + suffix
    return fixed(tick, max(0, -math.floor(math.log10(step) + 1e-9)))


class Series(NamedTuple):
    """`colour` is a class of the style sheet: model, rival, guide, faint, or a numbered hue."""

    name: str
    x: Values
    y: Values
    colour: str = "model"
    shape: Literal["line", "dots", "dotted line"] = "line"


class Cell(NamedTuple):
    """A text that has a quieter second line."""

    text: str
    detail: str = ""


class Row(NamedTuple):
    """One line of an `IntervalPlot`. The names of its estimates are also their colours."""

    name: str
    detail: str
    model: Estimate | None = None
    rival: Estimate | None = None


@dataclass(frozen=True)
class Figure:
    title: str
    note: str


@dataclass(frozen=True)
class Chart(Figure):
    """Lines or dots on two axes. `mark` is a labelled place on the x axis."""

    x: Axis
    y: Axis
    series: Sequence[Series]
    mark: tuple[str, float] | None = None

    def points(self, series: Series) -> list[tuple[float, float]]:
        """In percent from the top left. A line leaves out the points that no screen could show."""
        points = np.stack([self.x.places(series.x), 100 - self.y.places(series.y)], 1)
        points = points[np.isfinite(points).all(1)]
        if series.shape == "line" and len(points) > _LINE_CELLS:
            has_moved = np.diff(points * _LINE_CELLS // 100, axis=0).any(1)
            points = points[[True, *has_moved[:-1], True]]
        return [(x, y) for x, y in points.round(2).tolist()]


@dataclass(frozen=True)
class IntervalPlot(Figure):
    """Estimates of one metric on a shared axis. A headline has one in each row, in large type."""

    term: Term
    rows: Sequence[Row]
    is_headline: bool = False

    @property
    def columns(self) -> list[str]:
        return ["model", "rival"] if any(row.rival for row in self.rows) else ["model"]

    @property
    def axis(self) -> Axis:
        ends = (end for row in self.rows for end in (*(row.model or ()), *(row.rival or ())))
        return Axis.around([end for end in ends if end is not None], is_share=self.term.is_share)


@dataclass(frozen=True)
class Bars(Figure):
    bars: Sequence[tuple[str, float, str]]  # each one's name, its length from 0 to 1, and its text


@dataclass(frozen=True)
class Table(Figure):
    """The first `text_columns` hold words, and the others figures. Rows past `most_shown` are folded."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    text_columns: int = 1
    most_shown: int = 12


@dataclass(frozen=True)
class Matrix(Figure):
    """For each actual class, the `counts` of what was predicted."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]


class Section(NamedTuple):
    """A page leaves out a section that has no figures."""

    title: str
    lead: str
    figures: Sequence[Figure]


class Banner(NamedTuple):
    """`tone` colours it. It is a verdict's outcome, or empty."""

    headline: str
    text: str
    warnings: Sequence[str] = ()
    tone: str = ""


def estimate_in(metrics: Mapping[str, float], key: str) -> Estimate | None:
    """A score with its interval, by the keys of metrics.json."""
    ends = metrics.get(f"{key}_low"), metrics.get(f"{key}_high")
    return Estimate(metrics[key], *ends) if key in metrics else None
