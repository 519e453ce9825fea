"""A linear model on TF-IDF of tokens and their pairs: a support vector machine, or ridge regression."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from hiernn.data import Arrays
from hiernn.evaluation._estimator import (
    Estimator,
    Examples,
    Features,
    sparse_marks,
    token_counts,
    token_ids,
)
from hiernn.ragged import FieldSpec, offsets_of, owners_of, ranges
from hiernn.tasks import Classification

_MOST_TARGETS, _MOST_ITEMS = 500_000, 8_000_000
_MOST_WORK = 100_000_000  # values in the table, times models
_MOST_NUMBERS = 10_000_000
_MOST_WEIGHTS = 10_000_000
# The first is the usual best. The others are tried if the work stays within the limit.
_STRENGTHS = (0.3, 1.0, 0.1)
_LARGEST_NUMBER = 5  # standard deviations
_PAIR_COLUMNS = 2**21
_PAIR_MULTIPLIER = 1_000_003
_POSITIONS = 10  # Places in a sequence are told apart up to this far from its ends.


class Linear(Estimator):
    name = "a linear model on TF-IDF"

    def _prepare(self) -> None:
        depth = self._target.model_depth
        has_numbers = (
            spec.kind in ("vector", "measurement") and (spec.depth or 0) > depth
            for spec in self.schema.field_specs
        )
        if any(has_numbers):
            self._add_summaries()

    def _limits(self) -> tuple[int, int]:
        work, summaries = _MOST_WORK // self._models, self.schema.summaries
        columns = 1 + (len(summaries.columns) if summaries else 0)
        columns += sum(spec.size for spec in self.schema.field_specs if spec.kind == "vector")
        targets = min(_MOST_TARGETS, self._task.most_kept * 20, min(work, _MOST_NUMBERS) // columns)
        items = min(_MOST_ITEMS, work)
        if self.schema.cutoffs:
            # Each cutoff has counts of its own, though the history is read once.
            train = self._datasets["train"]
            copied = replace(train, is_single_pass=False).costs.sum()
            items = items * train.costs.sum() // max(copied, 1)
        return targets, items

    def _features(self, arrays: Arrays) -> Features:
        """The counts of own tokens, of those within a target and of their pairs; and own numbers."""
        numbers, depth = self._own_numbers(arrays), self._target.model_depth
        leader = self.schema.leading_field.title
        blocks = [sparse.csr_array((len(numbers), 1), dtype=np.float32)]
        for spec in (spec for spec in self.schema.field_specs if spec.kind != "vector"):
            assert spec.depth is not None
            counts = token_counts(spec, arrays)
            if spec.depth > depth:
                if spec.kind == "token" and spec.name == leader:
                    counts = sparse.hstack([counts, _pairs(spec, arrays)], "csr")
                blocks.append(_within(arrays, depth, spec.depth) @ counts)
            else:
                blocks.append(counts[self._holders(arrays, spec.depth)])
            if spec.depth == depth > 0:
                steps = (-1, 1) if self._sees_later else (-1,)
                blocks += [_neighbours(arrays.offsets[depth - 1], step) @ counts for step in steps]
        if depth:
            blocks += _positions(arrays.offsets[depth - 1], sees_later=self._sees_later)
        return sparse.hstack(blocks, "csr"), numbers

    def _train(self, train: Examples, tuning: Examples) -> np.ndarray:
        counts = train.features[0]
        # A term that one target has teaches nothing. Column 0 is kept, so that there always is one.
        holders = np.zeros(counts.shape[1], np.int64)
        np.add.at(holders, counts.indices, 1)
        terms = np.flatnonzero(holders > 1)
        common = terms[np.argsort(-holders[terms], kind="stable")]
        self._terms = np.union1d(common[: _MOST_WEIGHTS // self._models], [0])
        self._weighting = TfidfTransformer(sublinear_tf=True)
        # This is what `fit` would find, on a copy of the counts.
        self._weighting.idf_ = 1 + np.log((1 + counts.shape[0]) / (1 + holders[self._terms]))
        table, held_out = self._table(train.features), self._table(tuning.features)
        tries = int(np.clip(_MOST_WORK // max(1, 4 * table.nnz * self._models), 1, len(_STRENGTHS)))
        fits = [self._fitted(table, train.truth, strength) for strength in _STRENGTHS[:tries]]
        costs = [self._cost(_applied(weights, held_out), tuning.truth) for weights in fits]
        self._weights = fits[np.argmin(costs)]
        return _applied(self._weights, held_out)

    def _scores(self, features: Features) -> np.ndarray:
        return _applied(self._weights, self._table(features))

    def _table(self, features: Features) -> sparse.csr_array:
        """The numbers together weigh about as much as the terms, whose rows have length 1."""
        counts, numbers = features
        numbers = numbers.clip(-_LARGEST_NUMBER, _LARGEST_NUMBER) / max(numbers.shape[1], 1) ** 0.5
        terms = self._weighting.transform(counts[:, self._terms].astype(np.float64), copy=False)
        return sparse.hstack([terms, sparse.csr_array(numbers)], "csr") if numbers.size else terms

    def _fitted(self, table: sparse.csr_array, truth: np.ndarray, strength: float) -> np.ndarray:
        """(columns + 1, outputs): the weights, and then the intercepts."""
        weights = np.zeros((table.shape[1] + 1, self._target.outputs))
        for place, (rows, wanted) in enumerate(self._columns(truth)):
            own = table if len(rows) == len(truth) else table[rows]
            if self._is_exclusive:
                _fit_classes(weights, own, wanted, strength)
            elif self._is_numeric and len(rows):
                ridge = Ridge(alpha=1 / strength, solver="lsqr").fit(own, wanted)
                weights[:, place] = np.append(ridge.coef_, ridge.intercept_)
            elif not self._is_numeric:
                both = np.zeros((len(weights), 2))
                _fit_classes(both, own, wanted.astype(np.int64), strength)
                weights[:, place] = both[:, 1]
        return weights

    def _cost(self, scores: np.ndarray, truth: np.ndarray) -> float:
        if not isinstance(self._task, Classification):
            return float(np.nansum(((scores - truth) / self._target.scales) ** 2))
        values = self._values(scores, self._calibrated(scores, truth))
        return float(np.nansum(self._task.losses_of(values, truth)))


def _fit_classes(
    weights: np.ndarray, table: sparse.csr_array, wanted: np.ndarray, strength: float
) -> None:
    """Fill in a column of `weights` for each class. One that `wanted` lacks gets the margin -1."""
    present = np.unique(wanted)
    weights[-1] = np.where(np.isin(np.arange(weights.shape[1]), present), 1, -1)
    if len(present) < 2:
        return
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # The tolerance is liblinear's own default, which is several times as fast as scikit-learn's.
        machine = LinearSVC(C=strength, dual=True, tol=0.1, max_iter=50, random_state=0)
        machine.fit(table, wanted)
    found = np.vstack([machine.coef_.T, machine.intercept_])
    weights[:, present] = np.hstack([-found, found]) if len(present) == 2 else found


def _applied(weights: np.ndarray, table: sparse.csr_array) -> np.ndarray:
    return table @ weights[:-1] + weights[-1]


def _pairs(spec: FieldSpec, arrays: Arrays) -> sparse.csr_array:
    """(nodes, hashed pairs): each token with the one before it in its sequence."""
    assert spec.depth
    ids, owners = token_ids(spec, arrays), owners_of(arrays.offsets[spec.depth - 1])
    has_previous = np.diff(owners, prepend=-1) == 0
    pairs = (np.roll(ids, 1).astype(np.int64) * _PAIR_MULTIPLIER + ids) % _PAIR_COLUMNS
    return sparse_marks(pairs[has_previous], offsets_of(has_previous), _PAIR_COLUMNS)


def _within(arrays: Arrays, above: int, depth: int) -> sparse.csr_array:
    """(targets, nodes): the nodes at `depth` that each target holds, at the depth `above`."""
    paths = arrays.paths
    bounds = np.arange(arrays.offsets[above][-1] + 1)
    for offsets in arrays.offsets[above + 1 : depth]:
        bounds = offsets[bounds]
    children, sizes = np.arange(len(bounds) - 1), np.diff(arrays.offsets[above])
    if paths:
        children = paths.groups[ranges(paths.offsets[paths.of_samples], paths.seen)]
        sizes = paths.seen
    counts = np.diff(bounds)[children]
    nodes = ranges(bounds[children], counts)
    return sparse_marks(nodes, offsets_of(counts)[offsets_of(sizes)], bounds[-1])


def _neighbours(offsets: np.ndarray, step: int) -> sparse.csr_array:
    """(nodes, nodes): the node that is one step along the same sequence, if there is one."""
    owners = owners_of(offsets)
    others = np.arange(len(owners)) + step
    is_there = (offsets[owners] <= others) & (others < offsets[owners + 1])
    return sparse_marks(others[is_there], offsets_of(is_there), len(owners))


def _positions(offsets: np.ndarray, *, sees_later: bool) -> list[sparse.csr_array]:
    owners = owners_of(offsets)
    nodes, rows = np.arange(len(owners)), np.arange(len(owners) + 1)
    distances = [nodes - offsets[owners]]
    if sees_later:
        distances.append(offsets[owners + 1] - 1 - nodes)
    return [sparse_marks(each.clip(max=_POSITIONS - 1), rows, _POSITIONS) for each in distances]
