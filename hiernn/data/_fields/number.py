"""A number, or a vector of a fixed number of them; and how all fields of numbers are scaled."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np

from hiernn.data._arrays import FieldArrays
from hiernn.data._data_settings import DataSettings
from hiernn.data._drift import Drift
from hiernn.data._fields.field import SHOWN, Field, Originals
from hiernn.data._nesting import Nesting
from hiernn.data._parse.names import Dictionary
from hiernn.data._parse.numbers import NumberFormat, as_written
from hiernn.data._samples import Parts, Stored
from hiernn.ragged import FieldSpec

_NORMAL_SPREAD = 2.563  # A standard normal's 10th and 90th percentiles are so far apart.
_MOST_EMBEDDED = 2  # A time may have two numbers: its gap, and what is left until the cutoff.
_KNOT_LEVELS = (0.001, 0.02, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.98, 0.999)
_WIDEST_SUMMARISED = 64  # A wider vector is an embedding or a signal, not a row of amounts.


class ScaledField(Field):
    """Numbers that are centred and scaled as training found them.

    Attributes:
        centers, scales: one for each of the numbers at a place.
        marks_missing: training had missing numbers, so a 0-or-1 mark follows for each number.
        knots: some quantiles of each scaled number, unless they are the parts of a long vector.
    """

    learned: ClassVar[tuple[str, ...]] = ("centers", "scales", "marks_missing", "knots")

    centers: list[float] = []
    scales: list[float] = []
    marks_missing: bool = False
    knots: tuple[tuple[float, ...], ...] = ()

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        return self._fitted_to(train.some()["numbers"], train.missing_numbers() > 0)

    def _fitted_to(self, numbers: np.ndarray, marks_missing: bool) -> Self:
        field = self.updated(**fit_scaling(numbers.T), marks_missing=marks_missing)
        if numbers.shape[1] > _MOST_EMBEDDED:
            return field
        values = scaled((numbers - field.centers) / field.scales, marks_missing=False)
        known = (own[~np.isnan(raw)] for own, raw in zip(values.T, numbers.T, strict=True))
        return field.updated(knots=tuple(map(_knots, known)))

    def continuing(self, earlier: Self, settings: DataSettings) -> Self | None:
        is_as_wide = len(self.centers) == len(earlier.centers)
        return super().continuing(earlier, settings) if is_as_wide else None

    def spec(self, depth: int) -> FieldSpec:
        return FieldSpec(self.name, "vector", len(self.centers) * (1 + self.marks_missing), depth)

    def arrays(self, parts: Parts) -> FieldArrays:
        return scaled((parts["numbers"] - self.centers) / self.scales, self.marks_missing)

    def drifts(self, stored: Stored) -> list[Drift]:
        if self.marks_missing:
            return []
        what = f"missing values of '{self.name}', but training had none"
        total = sum(numbers.size for numbers in stored.pieces("numbers"))
        return [Drift(what, "They get its median", stored.missing_numbers(), total)]

    def readable(self, arrays: FieldArrays) -> list[str]:
        rows = np.asarray(arrays)
        more = " ..." if rows.shape[1] > SHOWN else ""
        return [f"({' '.join(map('{:.2f}'.format, row))}{more})" for row in rows[:, :SHOWN]]

    def _with_marks(self, description: str) -> str:
        return f"{description} (missing values marked)" if self.marks_missing else description


class Number(ScaledField):
    """`width` is the size of its vectors, or zero if its numbers are single."""

    key = "numeric"

    kind: str = "number"
    width: int = 0
    format: NumberFormat

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        numbers = self.format.parse(nesting.values(self.name, self.depth, self.width))
        return {"numbers": numbers.reshape(-1, self.width or 1)}

    @property
    def amount_count(self) -> int:
        return max(self.width, 1) if self.width <= _WIDEST_SUMMARISED else 0

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        rows = parts["numbers"]
        return {self.name: list(map(as_written, rows)) if self.width else as_written(rows[:, 0])}

    def typical(self, parts: Parts, ids: np.ndarray | None) -> Parts:
        return {"numbers": np.array([self.centers], parts["numbers"].dtype)}

    def describe(self) -> str:
        return self._with_marks(f"vector of {self.width} numbers" if self.width else "number")


def fit_scaling(series: Iterable[np.ndarray]) -> dict[str, list[float]]:
    """Each series' median, and a spread that outliers do not move unless most values are equal."""
    centers, scales = [], []
    for values in series:
        known = values[~np.isnan(values)].astype(np.float64)
        known = known if len(known) else np.zeros(1)
        # Sorting is much quicker than the selection that NumPy would do by itself.
        low, median, high = np.percentile(np.sort(known), [10, 50, 90], overwrite_input=True)
        centers.append(float(median))
        scales.append(float((high - low) / _NORMAL_SPREAD or known.std() or 1))
    return {"centers": centers, "scales": scales}


def _knots(values: np.ndarray) -> tuple[float, ...]:
    """Rounding merges those that are nearly equal, between which a step would be too steep."""
    knots = values
    if len(values):
        knots = np.unique(np.quantile(np.sort(values), _KNOT_LEVELS, overwrite_input=True).round(2))
    return tuple(round(float(knot), 2) for knot in knots) if len(knots) > 1 else (0.0, 1.0)


def scaled(standard: np.ndarray, marks_missing: bool) -> np.ndarray:
    """`arcsinh` leaves usual values much as they are, and tames outliers without clipping them."""
    values = np.arcsinh(np.minimum(np.maximum(standard, -1e30), 1e30).astype(np.float32))
    is_missing = np.isnan(values)
    values[is_missing] = 0
    return np.concatenate([values, is_missing], 1) if marks_missing else values
