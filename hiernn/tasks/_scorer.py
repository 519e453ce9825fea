"""The metrics of a whole split, from its predictions a batch at a time."""

import logging
import math
from collections.abc import Collection, Mapping
from itertools import chain

import numpy as np

from hiernn.tasks._areas import ClassScores, areas
from hiernn.tasks._metrics import F1
from hiernn.tasks._predictions import Figures, Gather, Predictions, Weights, alone
from hiernn.tasks._task import Task

_log = logging.getLogger(__name__)

_MOST_SCORES = 100_000_000  # For the areas, each rank keeps at most this many, which take 400 MB.


class Scorer:
    """It gives what `Task.metrics` would give for all the tables joined, in bounded memory.

    Args:
        names: the metrics that are wanted; by default all.
        periods: the names of the cutoffs that get metrics of their own, by their rising times.
        kept_units: the units whose predictions are kept for `predictions`.

    Attributes:
        absent_classes: after `scores`, the model's classes that no target has.
    """

    def __init__(
        self,
        task: Task,
        names: Collection[str] | None = None,
        *,
        periods: Mapping[float, str] | None = None,
        kept_units: np.ndarray | None = None,
    ) -> None:
        self._task, self._periods, self._kept_units = task, periods or {}, kept_units
        self._metrics, self._has_areas = task.summed_metrics(names), task.has_areas(names)
        # The first weighting is of all targets. Each of the others is of one period.
        count = len(self._periods)
        self._matrix = np.vstack([np.ones(count or 1), np.eye(count, count or 1)])
        self._counts, self._score_count = np.zeros(1 + count), 0
        self._totals: dict[int, np.ndarray] = {}  # by the place of their metric
        self._class_scores: list[ClassScores] = []
        self._kept: list[Predictions] = []
        self.absent_classes: list[str] = []

    def add(self, table: Predictions) -> None:
        weights = Weights(np.searchsorted(list(self._periods), table.places.cutoffs), self._matrix)
        self._counts += weights.sums(np.ones((len(table), 1)))[:, 0]
        for place, metric in enumerate(self._metrics):
            if getattr(table, metric.column) is not None:
                self._totals[place] = metric.totals(table, weights) + self._totals.get(place, 0)
        if self._has_areas and table.values is not None:
            self._score_count += table.values.size
            self._class_scores.append(ClassScores.of(table, weights))
            if self._score_count > _MOST_SCORES:
                self._class_scores.clear()
        if self._kept_units is not None:
            is_kept = np.isin(table.places.units, self._kept_units)
            if is_kept.any():
                self._kept.append(self._task.kept(table).where(is_kept))

    def scores(self, gather: Gather = alone) -> dict[str, float]:
        """Over all ranks: `count`, and each defined metric. A period's are named as `2011-10-07/auroc`."""
        own = self._counts, self._totals, self._score_count
        counts, totals, score_counts = zip(*gather(own), strict=True)
        figures: Figures = {}
        for place, metric in enumerate(self._metrics):
            if parts := [of_rank[place] for of_rank in totals if place in of_rank]:
                figures |= metric.named(total := np.sum(parts, 0))
                if isinstance(metric, F1):
                    pairs = zip(self._task.target.classes, total[0, -1], strict=False)
                    self.absent_classes = [name for name, wanted in pairs if not wanted]
        if max(score_counts) > _MOST_SCORES:
            _log.warning(
                f"AUROC and AUPRC are left out: they would keep over {_MOST_SCORES:,} numbers."
            )
        elif any(score_counts):
            is_binary = self._task.is_binary
            figures |= areas(self._class_scores, self._matrix, is_binary=is_binary, gather=gather)

        scores: dict[str, float] = {}
        prefixes = ["", *(f"{period}/" for period in self._periods.values())]
        for row, (prefix, count) in enumerate(zip(prefixes, np.sum(counts, 0), strict=True)):
            found = {prefix + name: float(values[row]) for name, values in figures.items()}
            if count or not prefix:
                scores |= {name: value for name, value in found.items() if math.isfinite(value)}
                scores[f"{prefix}count"] = int(count)
        return scores

    def predictions(self, gather: Gather = alone) -> Predictions | None:
        """Those that all ranks kept, in the order of the split."""
        if not (parts := list(chain(*gather(self._kept)))):
            return None
        table = Predictions.joined(parts)
        return table.where(np.argsort(table.places.ids))
