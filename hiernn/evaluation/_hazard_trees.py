"""The rival for a wait: boosted trees that give the hazard in each of a few periods."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from hiernn.data import WaitTarget, incidences
from hiernn.evaluation._estimator import Examples, Features
from hiernn.evaluation._trees import Trees, class_chances, tree_settings

_PERIODS = 6  # Each is a run of the target's bins, which share its hazard as they do in training.


class HazardTrees(Trees):
    name = "boosted trees on summaries, as hazards"
    _target: WaitTarget

    @property
    def _models(self) -> int:
        return len(self._target.kinds)

    def _as_numbers(self, truth: np.ndarray) -> np.ndarray:
        """How soon each kind of event came: from 1 at once, to 0 if it did not."""
        edges = self._target.bins.edges
        soon = 1 - np.searchsorted(edges, truth[:, :1]) / (len(edges) + 1)
        return soon * (truth[:, 1:] == np.arange(self._models))

    def _limits(self) -> tuple[int, int]:
        targets, items = super()._limits()
        return 2 * targets // _PERIODS, items

    def _train(self, train: Examples, tuning: Examples) -> np.ndarray:
        bins = len(self._target.bins.edges)
        self._periods = np.arange(bins) * min(_PERIODS, bins) // bins  # of each bin
        table, held_out = self._tables(train, tuning)
        table, wanted = self._by_period(table, train.truth)
        held_out, held = self._by_period(held_out, tuning.truth)
        trees = HistGradientBoostingClassifier(**tree_settings(table, self._models, train.keys))
        is_known = np.isin(held, wanted)
        tuned = {"X_val": held_out[is_known], "y_val": held[is_known]} if is_known.any() else {}
        self._trees = trees.set_params(early_stopping=bool(tuned)).fit(table, wanted, **tuned)
        return self._scores(tuning.features)

    def _by_period(self, table: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each period that a wait is known through: 0 if it lasts, or else 1 more than its kind."""
        (waits, kinds), count = truth.T, self._periods[-1] + 1
        last_bins = np.searchsorted(self._periods, range(count), "right") - 1
        ends = np.array(self._target.bins.edges)[last_bins]
        # As in a life table, a wait that is censored within a period counts if it lasted half of it.
        middles = ends - np.diff(ends, prepend=0) / 2
        last = np.where(kinds >= 0, ends.searchsorted(waits), middles.searchsorted(waits) - 1)
        rows, periods = np.nonzero(np.arange(count) <= last[:, None])
        return np.column_stack([table[rows], periods]), (kinds[rows] + 1) * (periods == last[rows])

    def _scores(self, features: Features) -> np.ndarray:
        table, bins = self._table(features), self._target.bins
        count, kinds = self._periods[-1] + 1, self._models
        rows = np.column_stack([table.repeat(count, 0), np.tile(np.arange(count), len(table))])
        chances = np.full((len(rows), 1 + kinds), 1e-6)
        chances[:, self._trees.classes_.astype(int)] = class_chances(self._trees, rows)
        chances = (chances + 1e-6).reshape(len(table), count, -1)[:, self._periods]
        chances /= chances.sum(2, keepdims=True)
        # A period's cumulative hazard is dealt to its bins, and each bin's to the kinds.
        usual = np.diff(-np.log1p(-np.reshape(bins.usual, (kinds, -1)).sum(0)), prepend=0)
        hazards = 1 - chances[..., 0] ** (usual / np.bincount(self._periods, usual)[self._periods])
        of_kinds = chances[..., 1:] * (hazards / (1 - chances[..., 0]))[..., None]
        return incidences(of_kinds.swapaxes(1, 2))

    def _quantiles(self, features: Features) -> None:
        return None
