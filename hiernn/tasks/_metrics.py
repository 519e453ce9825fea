"""One definition of each metric. They equal scikit-learn's.

The libraries' own functions take all targets at once, with one weighting. Validation has its targets
a batch and a rank at a time, and the bootstrap has a thousand weightings.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hiernn.tasks._predictions import MANY_WEIGHTINGS, Predictions, Weights, members_of

Figures = dict[str, np.ndarray]  # Each metric has a figure for each weighting.
# Given one rank's value, it returns that of every rank. All ranks must call it together.
Gather = Callable[[Any], list[Any]]

_BINS = 10  # of the calibration error, of equal width


def is_minimized(metric: str) -> bool:
    return metric.endswith(("loss", "error", "mae", "rmse", "brier", "ece", "pinball"))


def alone(value: Any) -> list[Any]:
    """The `Gather` of a single process."""
    return [value]


class Metric(ABC):
    """Some figures of all the tables that it is given.

    Attributes:
        column: that of a table which it needs, beside `truth`.
    """

    column: ClassVar[str]
    names: Sequence[str]

    @abstractmethod
    def update(self, table: Predictions, weights: Weights) -> None: ...

    @abstractmethod
    def compute(self, gather: Gather = alone) -> Figures:
        """Over all ranks. An undefined figure is NaN, or is left out."""


class Summed(Metric):
    """It follows from *totals*, which add up over batches and ranks. So it keeps no rows."""

    _total: np.ndarray | None = None

    @abstractmethod
    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        """Its first axis is that of the weightings."""

    @abstractmethod
    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        """One for each of `names`."""

    def update(self, table: Predictions, weights: Weights) -> None:
        self._total = self.totals(table, weights) + (0 if self._total is None else self._total)

    def compute(self, gather: Gather = alone) -> Figures:
        if not (totals := [total for total in gather(self._total) if total is not None]):
            return {}
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return dict(zip(self.names, self.figures(np.sum(totals, 0)), strict=True))


class Mean(Summed):
    """Each figure is the mean of the terms that are not NaN."""

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        """For each of `names`, a term for each target, or a row of terms."""
        return [getattr(table, self.column)]

    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        each = [terms.reshape(len(table), -1) for terms in self.terms(table)]
        sums = [np.nansum(terms, 1, np.float64) for terms in each]
        counts = [(~np.isnan(terms)).sum(1) for terms in each]
        return weights.sums(np.stack([*sums, *counts]).T)

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        sums, counts = np.split(totals.T, 2)
        return list(sums / counts)


class Loss(Mean):
    column, names = "losses", ("loss",)


class LogLikelihood(Mean):
    column, names = "log_likelihoods", ("log_likelihood",)


class TokenLoss(Loss):
    names = ("loss", "bits_per_token", "perplexity")  # type: ignore[assignment]

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        (loss,) = super().figures(totals)
        return loss, loss / math.log(2), np.exp(loss)


class Accuracy(Mean):
    """A set must be right as a whole."""

    column, names = "chosen", ("accuracy",)

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        assert table.chosen is not None
        if table.chosen.ndim == 1:
            return [table.chosen == table.truth]
        rows, _, is_hit = _hits(table)
        found, wanted = (np.bincount(rows, each, len(table)) for each in (is_hit, None))
        return [(found == wanted) & (found == table.chosen.sum(1))]


class F1(Summed):
    """From three counts for each class. A class that is neither wanted nor predicted is left out.

    Of exclusive classes, the micro average would be the accuracy.
    """

    column = "chosen"

    def __init__(self, *, are_exclusive: bool) -> None:
        self.wanted = np.zeros(0)  # After `compute`, how many labels each class has.
        self.names = ["f1_macro", "f1_weighted"]
        if not are_exclusive:
            self.names.insert(0, "f1_micro")

    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        """(weightings, 3, classes): the hits, the predictions and the wanted labels."""
        rows, wanted, is_hit = _hits(table)
        chosen_rows, chosen = members_of(np.asarray(table.chosen))
        size = len(table.classes)
        if len(weights.matrix) >= MANY_WEIGHTINGS:  # Absent classes would only cost time.
            present, numbers = np.unique(np.append(wanted, chosen), return_inverse=True)
            size, (wanted, chosen) = len(present), np.split(numbers, [len(wanted)])
        counted = [(rows[is_hit], wanted[is_hit]), (chosen_rows, chosen), (rows, wanted)]
        return np.stack([weights.where(own).counts(cells, size) for own, cells in counted], 1)

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        hits, predicted, wanted = totals.swapaxes(0, 1)
        self.wanted, both = wanted[0], predicted + wanted
        each = 2 * hits / both.clip(min=1)
        micro, macro = 2 * hits.sum(1) / both.sum(1), each.sum(1) / (both > 0).sum(1)
        return [micro, macro, (each * wanted).sum(1) / wanted.sum(1)][-len(self.names) :]


def _hits(table: Predictions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and the class of each true label, and whether it was chosen."""
    (rows, classes), chosen = members_of(table.truth), np.asarray(table.chosen)
    if chosen.ndim == 1:
        return rows, classes, chosen == classes
    is_known = classes < chosen.shape[1]
    return rows, classes, is_known & chosen[rows, classes * is_known]


class Reliability(Summed):
    """Whether probabilities can be taken at their word.

    The calibration error judges the second of two classes, the likeliest of more, and every class
    of a set.
    """

    column, names = "values", ("brier", "ece")

    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        values, truth, rows = np.asarray(table.values), table.truth, np.arange(len(table))
        briers = None
        if truth.ndim > 1:
            judged, outcomes = values, truth[:, : values.shape[1]]
        elif values.shape[1] == 2:
            judged, outcomes = values[:, 1:], truth[:, None] == 1
        else:
            best = values.argmax(1)
            judged, outcomes = values[rows, best, None], (best == truth)[:, None]
            squares = np.einsum("tc,tc->t", values, values).astype(np.float64)
            briers = (squares - 2 * chance_of_truth(values, truth) + 1).clip(min=0)
        errors = judged - outcomes
        briers = np.square(errors).mean(1) if briers is None else briers
        cells = (judged * _BINS).astype(np.int64).clip(0, _BINS - 1) + _BINS * rows[:, None]
        gaps = np.bincount(cells.ravel(), errors.ravel(), _BINS * len(rows)).reshape(-1, _BINS)
        return weights.sums(np.column_stack([np.ones(len(rows)), briers, gaps / judged.shape[1]]))

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        count, briers = totals[:, 0], totals[:, 1]
        return briers / count, np.abs(totals[:, 2:]).sum(1) / count


def chance_of_truth(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Of exclusive classes. A label that training never saw has none."""
    is_known = truth < values.shape[1]
    return values[np.arange(len(truth)), truth * is_known] * is_known


class Errors(Summed):
    """Those of numbers. `r2` is averaged over the outputs that vary.

    Args:
        centers: taking these off first keeps the precision of numbers that vary little for their size.
    """

    column, names = "values", ("mae", "rmse", "r2")

    def __init__(self, centers: Sequence[float]) -> None:
        self._centers = centers

    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        is_known = ~np.isnan(table.truth)
        errors = np.where(is_known, table.values - table.truth, 0)
        actual = np.where(is_known, table.truth - self._centers, 0)
        terms = is_known, np.abs(errors), errors**2, actual, actual**2
        return np.stack([weights.sums(each) for each in terms], 1)

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        counts, distances, squares, sums, spread = totals.swapaxes(0, 1)
        variation = spread - sums**2 / counts
        varies = variation > 1e-12 * spread
        return (
            distances.sum(1) / counts.sum(1),
            np.sqrt(squares.sum(1) / counts.sum(1)),
            np.where(varies, 1 - squares / variation, 0).sum(1) / varies.sum(1),
        )


class BaselineError(Mean):
    column, names = "baseline", ("baseline_mae",)

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        return [np.abs(table.baseline - table.truth)]
