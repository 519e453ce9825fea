"""The one table of predictions. The model, its rival and an ensemble each yield it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from hiernn.data import Places
from hiernn.ragged import NO_CLASS

# So many are the bootstrap's. Only their spread is used, so their figures may be approximate.
MANY_WEIGHTINGS = 1_000


@dataclass(frozen=True)
class Predictions:
    """Each array has a row for each labelled target. One that does not apply is None.

    Attributes:
        classes: the names of the model's classes, and then of any labels that training never saw.
        places: where each target comes from.
        truth: a class; a mark for each class of a set; the classes of a next set, filled up with
            -1; or numbers in the user's units, with NaN for the missing ones; or a wait and its kind.
        is_repeat: shaped as `truth`. In a forecast, whether the sample has had that label before.
        baseline: in a forecast, what a simple rule predicts: the sample's own favourite classes,
            or its latest numbers.
        values: (targets, outputs) probabilities, or numbers in the user's units.
        chosen: the predicted class; or for a set, a mark for each class.
        ranked: (targets, ranks) the most probable classes, best first.
        quantiles: (targets, quantiles) those of a number, in the user's units.
        log_likelihoods: of a wait, the logarithm of its density, or of its chance if it is censored.
        losses: each target's, or that of each of its numbers. It is NaN where there is none.
    """

    classes: Sequence[str]
    places: Places
    truth: np.ndarray
    is_repeat: np.ndarray | None = None
    baseline: np.ndarray | None = None
    values: np.ndarray | None = None
    chosen: np.ndarray | None = None
    ranked: np.ndarray | None = None
    quantiles: np.ndarray | None = None
    log_likelihoods: np.ndarray | None = None
    losses: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: column for name, column in found.items() if isinstance(column, np.ndarray)}

    def where(self, rows: np.ndarray) -> Self:
        """Some of the targets, given as a mask or as their rows."""
        columns: dict[str, Any] = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, places=self.places.where(rows), **columns)

    def without_answers(self) -> "Predictions":
        return Predictions(self.classes, self.places, self.truth, self.is_repeat, self.baseline)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        places = Places(*map(np.concatenate, zip(*(part.places for part in parts), strict=True)))
        columns: dict[str, Any] = {
            name: _stacked([getattr(part, name) for part in parts]) for name in parts[0].columns
        }
        return replace(parts[0], places=places, **columns)


def members_of(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the class of each label in `Predictions.truth` or `.chosen`, whatever its form."""
    rows, columns = is_member(labels).reshape(len(labels), -1).nonzero()
    return rows, columns if labels.dtype == bool else labels[labels >= 0]


def is_member(labels: np.ndarray) -> np.ndarray:
    """Which cells of `labels` hold a label."""
    return labels if labels.dtype == bool else labels >= 0


def _stacked(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A batch of next sets is only as wide as its own largest set."""
    if len({column.shape[1:] for column in columns}) > 1:
        widest = max(column.shape[1] for column in columns)
        filling = False if columns[0].dtype == bool else NO_CLASS
        columns = [
            np.pad(column, [(0, 0), (0, widest - column.shape[1])], constant_values=filling)
            for column in columns
        ]
    return np.concatenate(columns)


@dataclass(frozen=True)
class Weights:
    """Several ways to weigh the targets of a table. A metric has a figure for each *weighting*.

    Validation has one weighting for all targets, and one for each cutoff. The bootstrap has one for
    each resample. Targets are weighed by the block, so all weightings are one matrix product.

    Attributes:
        blocks: (targets) the block that each is in.
        matrix: (weightings, blocks) the weights.
    """

    blocks: np.ndarray
    matrix: np.ndarray

    @classmethod
    def equal(cls, targets: int) -> Self:
        return cls(np.zeros(targets, np.int64), np.ones((1, 1)))

    def where(self, rows: np.ndarray) -> Self:
        return replace(self, blocks=self.blocks[rows])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(weightings, columns) from (targets, columns)."""
        count = self.matrix.shape[1]
        by_block = [np.bincount(self.blocks, column, count) for column in values.T]
        return self.matrix @ np.stack(by_block, 1)

    def counts(self, cells: np.ndarray, size: int) -> np.ndarray:
        """(weightings, size): the weight of the targets in each of some numbered cells."""
        count = self.matrix.shape[1]
        by_block = np.bincount(self.blocks * size + cells, minlength=count * size)
        return self.matrix @ by_block.reshape(count, size)
