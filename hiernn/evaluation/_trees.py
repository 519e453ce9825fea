"""Gradient-boosted trees on a table: the summaries of each history, and each target's own fields."""

from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from scipy import special
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)

from hiernn.data import Arrays
from hiernn.evaluation._estimator import Estimator, Examples, Features, key_folds, token_ids

# A cell is one column of one row, counted once for each series of trees.
_MOST_CELLS, _MOST_ITEMS = 25_000_000, 10_000_000
_MOST_WORK = 1_100_000_000  # cells times rounds
_FEWEST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 20, 600, 30
_MANY_KEYS = 20_000
_LEAST_CHANCE = 1e-6

# A table of more cells keeps only its most useful columns, as judged on a few of its rows.
_CELLS_OF_ALL_COLUMNS, _KEPT_COLUMNS, _ROWS_TRIED = 4_000_000, 64, 8_000

# Of samples with one shape, more numbers than this give way to their principal components.
_MOST_PLAIN_NUMBERS, _COMPONENTS = 128, 40
_MOST_PLAIN_ITEMS = 50_000_000

_FOLDS = 5
_PRIOR_ROWS = 10  # A category's mean is drawn to the overall mean as if by so many rows.

# Fitted trees; or the label itself, if training had only one.
_Series: TypeAlias = HistGradientBoostingClassifier | HistGradientBoostingRegressor | float
_Labelled = tuple[np.ndarray, np.ndarray]  # a table and its labels


class Trees(Estimator):
    name = "boosted trees on summaries"

    _kept: np.ndarray | slice = slice(None)

    def _prepare(self) -> None:
        self._add_summaries()
        self._choose_columns()

    def _choose_columns(self) -> None:
        tried = self._examples(self._sample("train", _ROWS_TRIED, _MOST_ITEMS))
        (numbers, categories), labels = tried.features, self._as_numbers(tried.truth)
        cells = numbers.shape[1] * self._target.labelled * self._models
        if cells > _CELLS_OF_ALL_COLUMNS and numbers.shape[1] > _KEPT_COLUMNS and len(numbers):
            forest = RandomForestRegressor(
                30, min_samples_leaf=20, max_features="sqrt", max_samples=0.5, random_state=0
            )
            forest.fit(numbers, labels if self._models > 1 else labels[:, 0])
            self._kept = np.argsort(-forest.feature_importances_, kind="stable")[:_KEPT_COLUMNS]
        self._width = numbers[:, self._kept].shape[1] + categories.shape[1] * (1 + self._models)

    def _limits(self) -> tuple[int, int]:
        return _MOST_CELLS // (max(self._width, 1) * self._models), _MOST_ITEMS

    def _features(self, arrays: Arrays) -> Features:
        """The own numbers that are kept, and the id of each own category."""
        numbers = self._own_numbers(arrays)[:, self._kept]
        categories = [np.zeros((len(numbers), 0), np.int64)]
        for spec, nodes in self._own_fields(arrays):
            if spec.kind in ("token", "measurement"):
                categories.append(token_ids(spec, arrays)[nodes, None])
        return numbers, np.hstack(categories)

    def _train(self, train: Examples, tuning: Examples) -> np.ndarray:
        table, held_out = self._tables(train, tuning)
        settings = tree_settings(table, self._models, train.keys)
        pairs = zip(self._columns(train.truth), self._columns(tuning.truth), strict=True)
        self._series = [
            self._boosted(settings, (_at(table, rows), wanted), (_at(held_out, held_rows), held))
            for (rows, wanted), (held_rows, held) in pairs
        ]
        self._quantile_series = [
            self._boosted(
                settings | {"loss": "quantile", "quantile": float(share)},
                (table, train.truth[:, 0]),
                (held_out, tuning.truth[:, 0]),
            )
            for share in getattr(self._target, "quantiles", ())
        ]
        return self._scores(tuning.features)

    def _tables(self, train: Examples, tuning: Examples) -> tuple[np.ndarray, np.ndarray]:
        categories, labels = train.features[1], self._as_numbers(train.truth)
        self._means = _CategoryMeans(categories, labels)
        means = _means_of_other_keys(categories, labels, train.keys)
        return _table(train.features, means), self._table(tuning.features)

    def _table(self, features: Features) -> np.ndarray:
        return _table(features, self._means.of(features[1]))

    def _quantiles(self, features: Features) -> np.ndarray | None:
        table = self._table(features)
        columns = [self._scores_of(series, table) for series in self._quantile_series]
        return self._values(np.sort(np.hstack(columns), 1), None) if columns else None

    def _scores(self, features: Features) -> np.ndarray:
        table = self._table(features)
        return np.hstack([self._scores_of(series, table) for series in self._series])

    def _as_numbers(self, truth: np.ndarray) -> np.ndarray:
        """(targets, models). Numbers are standardised, and a missing one counts as the mean."""
        if self._is_numeric:
            return np.nan_to_num((truth - self._target.centers) / self._target.scales)
        if self._is_exclusive:
            return 1.0 * (truth[:, None] == np.arange(self._target.outputs)[-self._models :])
        return 1.0 * truth[:, : self._models]

    def _boosted(self, settings: dict[str, Any], train: _Labelled, tuning: _Labelled) -> _Series:
        (table, wanted), (held_out, held) = train, tuning
        is_amount = self._target.usual_loss in ("poisson", "tweedie")
        if is_amount:  # Rounding can leave a zero just below zero.
            wanted, held = wanted.clip(min=0), held.clip(min=0)
        if len(distinct := np.unique(wanted)) < 2:
            return float(distinct.sum())
        if self._is_numeric:
            loss = "poisson" if is_amount else "squared_error"
            loss = "absolute_error" if self._task.settings.loss == "absolute" else loss
            trees = HistGradientBoostingRegressor(tol=0, **{"loss": loss} | settings)
        else:
            trees = HistGradientBoostingClassifier(**settings)
            known = np.flatnonzero(np.isin(held, distinct))
            held_out, held = _at(held_out, known), held[known]
        if not len(held) or (is_amount and not held.any()):
            return trees.set_params(early_stopping=False).fit(table, wanted)
        return trees.set_params(early_stopping=True).fit(table, wanted, X_val=held_out, y_val=held)

    def _scores_of(self, series: _Series, table: np.ndarray) -> np.ndarray:
        if self._is_numeric:
            is_fixed = isinstance(series, float)
            return np.full((len(table), 1), series) if is_fixed else at_best_round(series, table)
        chances = np.zeros((len(table), self._target.outputs if self._is_exclusive else 2))
        if isinstance(series, float):
            chances[:, int(series)] = 1
        else:
            chances[:, series.classes_.astype(int)] = class_chances(series, table)
        chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return np.log(chances) if self._is_exclusive else special.logit(chances[:, 1:])


class TreesOnVectors(Trees):
    """For samples of one shape that hold only numbers, such as images. Position means something there."""

    name = "boosted trees on the numbers"

    _components: PCA | None = None

    def _prepare(self) -> None:
        tried = self._sample("train", _ROWS_TRIED, _MOST_ITEMS)
        width = self._as_they_lie(tried.select(slice(1)).batch()).shape[1]
        if width <= _MOST_PLAIN_NUMBERS:
            self._add_summaries()
        else:
            tried = self._sample("train", min(_ROWS_TRIED, _MOST_CELLS // width), _MOST_ITEMS)
            rows = np.vstack([self._as_they_lie(arrays) for arrays in tried.batches()])
            # Rows that are all the same have no variance for a component to have a share of.
            with np.errstate(invalid="ignore"):
                self._components = PCA(min(_COMPONENTS, len(rows)), random_state=0).fit(rows)
        self._choose_columns()

    def _limits(self) -> tuple[int, int]:
        return super()._limits()[0], _MOST_PLAIN_ITEMS

    def _own_numbers(self, arrays: Arrays) -> np.ndarray:
        plain = self._as_they_lie(arrays)
        plain = self._components.transform(plain) if self._components else plain
        return np.hstack([super()._own_numbers(arrays), plain], dtype=np.float32)

    def _as_they_lie(self, arrays: Arrays) -> np.ndarray:
        """(samples, numbers): all the numbers within each sample."""
        nested = (arrays.fields[spec.name] for spec in self.schema.field_specs if spec.depth)
        return np.hstack([np.reshape(values, (len(arrays.ids), -1)) for values in nested])


class _CategoryMeans:
    """Each category's mean label. Trees can make little of an id, but much of that.

    It takes (rows, fields) ids and (rows, outputs) labels. An id that they lack gets the overall mean.
    """

    def __init__(self, categories: np.ndarray, labels: np.ndarray) -> None:
        centred = labels - labels.sum(0) / max(len(labels), 1)
        self._tables = []
        for ids in categories.T:
            size = ids.max(initial=0) + 2
            sums = np.stack([np.bincount(ids, column, size) for column in centred.T], 1)
            self._tables.append(sums / (np.bincount(ids, minlength=size)[:, None] + _PRIOR_ROWS))

    def of(self, categories: np.ndarray) -> np.ndarray:
        """(rows, fields * outputs)"""
        pairs = zip(self._tables, categories.T, strict=True)
        found = (table.take(ids, axis=0, mode="clip") for table, ids in pairs)
        return np.hstack([np.zeros((len(categories), 0)), *found])


def _means_of_other_keys(
    categories: np.ndarray, labels: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """For the training rows themselves, which would otherwise find their own labels in the means.

    scikit-learn's TargetEncoder folds by row, and so would show a row the labels of its own key.
    """
    means = np.zeros((len(labels), categories.shape[1] * labels.shape[1]), np.float32)
    folds = key_folds(keys, _FOLDS)
    for is_member in (folds == fold for fold in range(_FOLDS)):
        others = _CategoryMeans(categories[~is_member], labels[~is_member])
        means[is_member] = others.of(categories[is_member])
    return means


def at_best_round(trees: Any, table: np.ndarray) -> np.ndarray:
    """Numbers or logits. scikit-learn's own `predict` also uses the rounds after the best."""
    scores = trees.validation_score_[1:]  # The first is that of no round.
    best = int(np.argmax(scores)) if len(scores) else trees.n_iter_ - 1
    rounds = getattr(trees, "staged_decision_function", trees.staged_predict)(table)
    return next(islice(rounds, best, None)).reshape(len(table), -1)


def class_chances(trees: HistGradientBoostingClassifier, table: np.ndarray) -> np.ndarray:
    """Those of `trees.classes_`, at the best round."""
    logits = at_best_round(trees, table)
    if logits.shape[1] == 1:  # Of two classes, only the second has a logit.
        logits = np.pad(logits, [(0, 0), (1, 0)])
    return special.softmax(logits, 1)[:, : len(trees.classes_)]


def _table(features: Features, means: np.ndarray) -> np.ndarray:
    """The last column is constant, and keeps the table from being empty.

    It has scikit-learn's own type, which would otherwise make a copy.
    """
    columns = [*features, means.astype(np.float32), np.zeros((len(means), 1))]
    return np.hstack(columns, dtype=np.float64)


def _at(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return table if len(rows) == len(table) else table[rows]


def tree_settings(table: np.ndarray, models: int, keys: np.ndarray) -> dict[str, Any]:
    """Small trees and slow learning suit the usual few thousand keys. More keys bear larger trees.

    A very small or a very large table gets fewer rounds, and learns faster to make up for that.
    """
    rows, columns = table.shape
    affordable = min(rows // 4, _MOST_WORK // (rows * columns * models))
    rounds = int(np.clip(affordable, _FEWEST_ROUNDS, _MOST_ROUNDS))
    return {
        "max_iter": rounds,
        "learning_rate": float(np.clip(15 / rounds, 0.04, 0.3)),
        "max_leaf_nodes": 31 if len(np.unique(keys)) >= _MANY_KEYS else 8,
        "min_samples_leaf": int(np.clip(rows // 20, 1, 40)),
        "max_features": float(np.clip(10 / columns, 0.2, 1)),
        "max_bins": 63,
        "l2_regularization": 1,
        "n_iter_no_change": _PATIENCE,
        "random_state": 0,
    }
