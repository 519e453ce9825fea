"""A number, or a vector, at each place. A batch has it standardised, with NaN where it is missing."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Drift
from hiernn.data._fields.field import Field
from hiernn.data._nesting import Nesting
from hiernn.data._parse.lists import ListFormat
from hiernn.data._parse.names import Dictionary
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._samples import Parts, Stored
from hiernn.data._splits.strata import Strata, quantile_strata
from hiernn.data._survey import Survey
from hiernn.data._targets.target import (
    Choices,
    NumberLoss,
    Outputs,
    Question,
    Target,
    depth_of_values,
)
from hiernn.errors import HiernnError

# A count or an amount has at least this skewness, and this standard deviation over its mean.
# A rating has less of the first, and a year or a body temperature less of the second.
_LEAST_SKEW, _LEAST_VARIATION = 0.5, 0.5
# A Poisson count's variance equals its mean. Whole numbers with many times more are amounts.
_MOST_DISPERSION = 10
# Spend is still an amount if it is zero this often, and refunds take back no more than this of it.
_LEAST_ZEROS, _MOST_REFUNDED = 0.2, 0.05

_FEW_VALUES = 10  # Among so few, one may be the sum of the others by chance.

_SHAPES: dict[NumberLoss, str] = {
    "clipped": "never negative",
    "poisson": "a skewed count",
    "tweedie": "a skewed amount",
}


class NumberTarget(Target):
    """`quantiles` are `task.quantiles` in rising order, as they were typed."""

    learned: ClassVar[tuple[str, ...]] = (*Target.learned, "quantiles")
    label_part = "numbers"
    task = "regression"

    kind: str = "number"
    format: NumberFormat
    quantiles: list[str] = []

    @property
    def head_size(self) -> int:
        return self.outputs + len(self.quantiles)

    def asked(self, question: Question) -> Self:
        if question.quantiles and self.width:
            raise HiernnError(f"task.quantiles is for one number, and '{self.name}' is a vector.")
        return self.updated(quantiles=sorted(question.quantiles, key=float))

    @classmethod
    def cells(cls, name: str, survey: Survey, *, beside_lists: bool) -> ListFormat | None:
        stats = survey.stats(name)
        return None if stats.is_numeric else super().cells(name, survey, beside_lists=True)

    @classmethod
    def needs_amounts(cls, name: str, settings: ReadingSettings) -> dict[str, bool]:
        return {name: True}

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        """Innermost lists of one size are vectors, unless the inputs' lists there have that size too."""
        found = survey.fields[name]
        own = found.length_ranges.get(found.depth - 1)
        leaders = survey.fields[leader.name].length_ranges.get(found.depth - 1)
        is_a_level = found.depth <= leader.depth and own == leaders
        width = max(found.widths) if len(found.widths) == 1 and not is_a_level else 0
        depth = depth_of_values(found, survey, leader) - (width > 0)
        writing = found.stats.number_format()
        return cls(name=found.name, depth=depth, width=width, format=writing)

    @classmethod
    def of_outcome(cls, name: str, stats: ColumnStats | None) -> Target:
        return cls(name=name, format=NumberFormat())

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        numbers = self.format.parse(column := nesting.values(self.name, self.depth, self.width))
        if not (self.depth or self.width):
            self._refuse_total(column, numbers)
        return {"numbers": numbers.reshape(-1, self.width or 1)}

    def _refuse_total(self, column: Column, numbers: np.ndarray) -> None:
        """A sheet's row of totals, at either end, is no sample."""
        is_total = np.isclose(2 * numbers, np.nansum(numbers), rtol=1e-6)
        is_total[1:-1] = False
        if len(np.unique(numbers[np.isfinite(numbers)])) > _FEW_VALUES and not (numbers < 0).any():
            column.refuse(is_total, "is {}, the sum of all the others. Remove the row of totals")

    def base_rate(self, stored: Stored, labelled: int) -> str:
        mean = _total(stored, np.positive).sum() / labelled
        zeros = _total(stored, np.logical_not).sum() / labelled
        return f"the mean is {mean:,.4g}, and {zeros:.1%} are zero"

    def strata(self, stored: Stored) -> Strata:
        def find(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
            places = np.flatnonzero(self.is_labelled(parts))
            return places, np.nanmean(parts["numbers"][places], 1)

        return quantile_strata(stored, find, shift=self.shift)

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        counts = _total(train, np.isfinite)
        if not counts.all():
            raise HiernnError(f"The training samples have no values of the target '{self.name}'.")
        centers = _total(train, np.positive) / counts
        spreads = np.sqrt(_total(train, lambda numbers: (numbers - centers) ** 2) / counts)
        return self.updated(
            outputs=len(centers),
            centers=centers.tolist(),
            scales=np.where(spreads > 0, spreads, 1).tolist(),
            usual_loss=_suited_loss(train, counts, centers, spreads),
        )

    def is_labelled(self, parts: Parts) -> np.ndarray:
        return np.asarray(~np.isnan(parts["numbers"]).all(1))

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        return ((parts["numbers"] - self.centers) / self.scales).astype(np.float32)

    def describe(self) -> str:
        form = f"vector of {self.width} numbers" if self.width else "number"
        if shape := _SHAPES.get(self.usual_loss):
            return f"{form} ({shape}, so task.loss defaults to {self.usual_loss})"
        return form

    def drifts(self, stored: Stored) -> list[Drift]:
        if self.usual_loss == "squared":
            return []
        negative = int(_total(stored, lambda numbers: numbers < 0).sum())
        total = int(_total(stored, np.isfinite).sum())
        fate = "Only task.loss=squared can predict one"
        return [Drift(f"negative values of '{self.name}'", fate, negative, total)]

    def readable(self, array: np.ndarray) -> list[str]:
        values = array * self.scales + self.centers
        # Standardising in single precision leaves a trace of the mean on a zero.
        values[np.abs(values) < 1e-6 * np.abs(self.centers)] = 0
        return [
            "/".join("-" if np.isnan(value) else f"{value:.5g}" for value in row) for row in values
        ]

    def results(self, outputs: Outputs, choices: Choices) -> dict[str, list[object]]:
        values = _numbers(outputs, choices)
        found = {"prediction": (values if self.width else values[:, 0]).tolist()}
        if outputs.details is not None:
            rows = outputs.details.tolist()
            found["quantiles"] = [dict(zip(self.quantiles, row, strict=True)) for row in rows]
        return found

    def result_columns(self, outputs: Outputs, choices: Choices) -> list[tuple[str, pa.Array]]:
        names = [f"prediction_{place}" for place in range(self.width)] or ["prediction"]
        names += [f"quantile_{share}" for share in self.quantiles]
        quantiles = () if outputs.details is None else outputs.details.T
        columns = [*_numbers(outputs, choices).T, *quantiles]
        return list(zip(names, map(pa.array, columns), strict=True))


def _numbers(outputs: Outputs, choices: Choices) -> np.ndarray:
    if choices.top_k or choices.threshold is not None:
        raise HiernnError(
            "top_k and threshold apply to probabilities, and this model predicts numbers."
        )
    return outputs.values


def _suited_loss(
    train: Stored, counts: np.ndarray, centers: np.ndarray, spreads: np.ndarray
) -> NumberLoss:
    """The numbers of a vector share one loss, so each of them must suit it."""
    refunded = _total(train, lambda numbers: np.maximum(-numbers, 0))
    skews = _total(train, lambda numbers: (numbers - centers) ** 3) / counts
    if not ((skews > _LEAST_SKEW * spreads**3) & (spreads > _LEAST_VARIATION * centers)).all():
        return "squared" if refunded.any() else "clipped"
    if refunded.any():
        has_zeros = _total(train, np.logical_not) >= _LEAST_ZEROS * counts
        are_refunds = refunded <= _MOST_REFUNDED * (centers * counts + refunded)
        return "tweedie" if (has_zeros & are_refunds).all() else "squared"
    has_fractions = _total(train, lambda numbers: numbers % 1 > 0).any()
    is_dispersed = (spreads**2 > _MOST_DISPERSION * centers).any()
    return "tweedie" if has_fractions or is_dispersed else "poisson"


def _total(stored: Stored, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """For each of a vector's numbers, the sum of a term over the places where it is not missing."""
    sums = (np.nansum(term(numbers), 0, float) for numbers in stored.pieces("numbers"))
    return sum(sums, np.zeros(1))
