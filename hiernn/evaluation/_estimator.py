"""What a rival is, and what those share that learn from a table with a row for each target.

A target's *own* fields are those at its depth or above. Deeper fields reach it as summaries, as
counts of their tokens or, if every sample has one shape, as they lie.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse, special

from hiernn.data import Arrays, Dataset, Places, fit_summaries, release_freed_memory
from hiernn.evaluation._calibration import fit_calibration, why_unsuited
from hiernn.ragged import SUMMARIES, FieldSpec, owners_of
from hiernn.tasks import Calibration, Task

# A few matrices, dense or sparse, that each have a row for every target.
Features = tuple[Any, ...]

_FEWEST_KEYS = 10
_MOST_HELD_OUT = 5_000
_CROSS_FITTED = range(100, 1_000)  # examples. With fewer, no rival learns much.
_SHIFT_SPREAD = 1.0
_ITEMS_AT_ONCE = 50_000
_COUNTED_MEMBERS = 32


class Rival(ABC):
    """A simple model of one target, fitted on the model's own training split.

    Args:
        sees_later: the model may read the groups and items after a target, so the rival may too.
    """

    name: ClassVar[str]

    def __init__(self, datasets: Mapping[str, Dataset], task: Task, *, sees_later: bool) -> None:
        self._datasets, self._sees_later = datasets, sees_later
        self._task, self._target = task, task.target
        # It reads batches by this schema, whether or not the model has summaries.
        self.schema = datasets["train"].schema.with_targets([task.target]).updated(summaries=None)
        self.class_counts = np.array(task.target.class_counts)  # in training

    @abstractmethod
    def fit(self) -> float:
        """Returns the share of the training targets that it was fitted on."""

    @abstractmethod
    def answer(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Columns of `Predictions`, for some labelled rows. From `values`, the rest follow."""

    def batches(self, dataset: Dataset) -> Iterator[tuple[Arrays, np.ndarray, Places]]:
        """Each batch, with the rows of its labelled targets and their places."""
        for arrays in dataset.with_schema(self.schema).batches(max_items=_ITEMS_AT_ONCE):
            rows = np.flatnonzero(self._target.has_label(self._labels(arrays)))
            assert arrays.places
            places = arrays.places.at(arrays.offsets, self._target.model_depth)
            yield arrays, rows, places.where(rows)

    def _labels(self, arrays: Arrays) -> np.ndarray:
        return arrays.targets[self._target.name].values

    def _sample(self, split: str, most_targets: int, most_items: int) -> Dataset:
        dataset, depth = self._datasets[split].with_schema(self.schema), self._target.model_depth
        return dataset.sample(most_targets, most_items, depth=depth, may_cut=split == "train")


class Examples(NamedTuple):
    features: Features
    truth: np.ndarray
    keys: np.ndarray

    def where(self, rows: np.ndarray) -> "Examples":
        features = tuple(matrix[rows] for matrix in self.features)
        return Examples(features, self.truth[rows], self.keys[rows])


class Estimator(Rival):
    """It is tuned on the validation data. If that does not suit, a fifth of the training keys do.

    A *score* is a logit of any scale, or else a number in the user's units.
    """

    def fit(self) -> float:
        self._prepare()
        limits = self._limits()
        part = self._sample("train", *limits)
        train, val = self._examples(part), None
        if "val" in self._datasets:
            val = self._examples(self._sample("val", *limits))
        if not len(train.truth):
            return 0
        release_freed_memory()  # The examples were gathered in many small pieces.
        is_window = bool(self.schema.cutoffs)
        is_suited = val and not why_unsuited(self._task, val.truth, is_window=is_window)
        pairs = [(train, val)] if val and is_suited else _held_out(train)
        self._fits = [copy.copy(self) for _ in pairs]
        scores = np.vstack([fit._train(*pair) for fit, pair in zip(self._fits, pairs, strict=True)])
        truth = np.concatenate([tuning.truth for _, tuning in pairs])
        self._calibration = None if self._is_numeric else self._calibrated(scores, truth)
        return part.share

    def answer(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        features = tuple(matrix[rows] for matrix in self._features(arrays))
        scores = np.mean([fit._scores(features) for fit in self._fits], 0)
        quantiles = [own for fit in self._fits if (own := fit._quantiles(features)) is not None]
        found = {"values": self._values(scores, self._calibration)}
        return found | {"quantiles": np.mean(quantiles, 0)} if quantiles else found

    def _quantiles(self, features: Features) -> np.ndarray | None:
        """Those of `task.quantiles`, if it has any."""
        return None

    @abstractmethod
    def _prepare(self) -> None:
        """Decide how to read the data."""

    @abstractmethod
    def _limits(self) -> tuple[int, int]:
        """The most targets, and the most items, to learn from."""

    @abstractmethod
    def _features(self, arrays: Arrays) -> Features: ...

    @abstractmethod
    def _train(self, train: Examples, tuning: Examples) -> np.ndarray:
        """Returns the scores of the tuning examples."""

    @abstractmethod
    def _scores(self, features: Features) -> np.ndarray:
        """(targets, outputs)"""

    @property
    def _is_numeric(self) -> bool:
        return not self._target.classes

    @property
    def _is_exclusive(self) -> bool:
        return self._target.kind == "class"

    @property
    def _models(self) -> int:
        """How many linear models or series of trees it takes."""
        return 1 if self._is_exclusive and self._target.outputs == 2 else self._target.outputs

    def _add_summaries(self) -> None:
        train = self._datasets["train"]
        summaries = train.schema.summaries
        # A model of several targets may have them at another depth than this target's.
        if not summaries or summaries.is_per_group != (self._target.model_depth > 0):
            summaries = fit_summaries(train.with_schema(self.schema))
        self.schema = self.schema.updated(summaries=summaries)

    def _columns(self, truth: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each model to fit: the rows that have a label for it, and those labels.

        Exclusive classes are one column. Each member of a set, and each number, is its own.
        """
        columns = [truth] if self._is_exclusive else truth.T[: self._target.outputs]
        for column in columns:
            rows = np.flatnonzero(~np.isnan(column))
            yield rows, column[rows]

    def _calibrated(self, scores: np.ndarray, truth: np.ndarray) -> Calibration:
        return fit_calibration(scores, truth, _SHIFT_SPREAD)

    def _values(self, scores: np.ndarray, calibration: Calibration | None) -> np.ndarray:
        if calibration is None:
            is_never_negative = self._target.usual_loss != "squared"
            return scores.clip(min=0) if is_never_negative else scores
        logits = scores * calibration.scale + calibration.shifts
        chances = special.softmax(logits, 1) if self._is_exclusive else special.expit(logits)
        return chances.astype(np.float32)

    def _examples(self, dataset: Dataset) -> Examples:
        features, labels, keys = [], [], []
        for arrays, rows, places in self.batches(dataset):
            features.append([matrix[rows] for matrix in self._features(arrays)])
            labels.append(self._labels(arrays)[rows])
            keys.append(places.keys)
        stacked = tuple(map(_stacked, zip(*features, strict=True)))
        return Examples(stacked, self._task.truth_of(np.concatenate(labels)), np.concatenate(keys))

    def _own_fields(self, arrays: Arrays) -> Iterator[tuple[FieldSpec, np.ndarray]]:
        """Each own field, and the node at which each target has its value."""
        for spec in self.schema.field_specs:
            assert spec.depth is not None
            if spec.depth <= self._target.model_depth:
                yield spec, self._holders(arrays, spec.depth)

    def _holders(self, arrays: Arrays, above: int = 0) -> np.ndarray:
        """For each target, the node at the depth `above` that holds it."""
        depth = self._target.model_depth
        nodes = np.arange(arrays.offsets[depth - 1][-1] if depth else len(arrays.ids))
        for offsets in reversed(arrays.offsets[above:depth]):
            nodes = owners_of(offsets)[nodes]
        return nodes

    def _own_numbers(self, arrays: Arrays) -> np.ndarray:
        """(targets, columns): the summaries, the own numbers, and the commonest members of own sets."""
        # Summaries have a row for each sample or, if labels lie deeper, for each group.
        holders = self._holders(arrays, 1)
        columns = [np.zeros((len(holders), 0), np.float32)]
        if self.schema.summaries:
            columns.append(np.asarray(arrays.fields[SUMMARIES])[holders])
        for spec, nodes in self._own_fields(arrays):
            values = arrays.fields[spec.name]
            if spec.kind == "bag":
                columns.append(token_counts(spec, arrays)[:, :_COUNTED_MEMBERS].toarray()[nodes])
            elif spec.kind != "token":
                columns.append((values[1] if isinstance(values, tuple) else values)[nodes])
        return np.hstack(columns, dtype=np.float32)


def key_folds(keys: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold. Keys stay whole, unless they are few: then runs of rows take their place."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    if len(distinct) < _FEWEST_KEYS:
        return np.arange(len(keys)) * folds // len(keys)
    return numbers * folds // len(distinct)


def _held_out(examples: Examples) -> list[tuple[Examples, Examples]]:
    """Those to train on and to tune on. Where a fifth would tune by luck, each fifth takes a turn."""
    count = max(5, len(examples.truth) // _MOST_HELD_OUT)
    folds = key_folds(examples.keys, count)
    turns = range(count) if len(examples.truth) in _CROSS_FITTED else [count - 1]
    pairs = []
    for fold in turns:
        if fold in folds:
            train, tuning = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            pairs.append((examples.where(train), examples.where(tuning)))
    return pairs or [(examples, examples)]


def _stacked(matrices: tuple[Any, ...]) -> Any:
    return sparse.vstack(matrices, "csr") if sparse.issparse(matrices[0]) else np.vstack(matrices)


def token_ids(spec: FieldSpec, arrays: Arrays) -> np.ndarray:
    values = arrays.fields[spec.name]
    return values[0] if isinstance(values, tuple) else values


def token_counts(spec: FieldSpec, arrays: Arrays) -> sparse.csr_array:
    """(nodes, vocabulary) at the field's own depth."""
    ids = token_ids(spec, arrays)
    offsets = arrays.fields[spec.name][1] if spec.kind == "bag" else np.arange(len(ids) + 1)
    return sparse_marks(ids, offsets, spec.size)


def sparse_marks(columns: np.ndarray, offsets: np.ndarray, width: int) -> sparse.csr_array:
    """`offsets` divide `columns` into rows. scikit-learn's linear models need 32-bit indices."""
    parts = np.ones(len(columns), np.float32), columns.astype(np.int32), offsets.astype(np.int32)
    return sparse.csr_array(parts, shape=(len(offsets) - 1, width))
