"""The metrics of a whole split, from its predictions a batch at a time."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import numpy as np

from hiernn.tasks._metrics import F1, Gather, Metric, alone
from hiernn.tasks._predictions import Predictions, Weights
from hiernn.tasks._task import Task


class Scorer:
    """It gives what `Task.metrics` would give for all the tables joined, in bounded memory.

    Args:
        names: the metrics that are wanted; by default all.
        more: metrics beside the task's usual ones.
        periods: the names of the cutoffs that get metrics of their own, by their rising times.
        kept_units: the units whose predictions are kept for `predictions`.
    """

    def __init__(
        self,
        task: Task,
        names: Collection[str] | None = None,
        *,
        more: Sequence[Metric] = (),
        periods: Mapping[float, str] | None = None,
        kept_units: np.ndarray | None = None,
    ) -> None:
        self._task, self._periods, self._kept_units = task, periods or {}, kept_units
        self._metrics = [*task.new_metrics(names), *more]
        # The first weighting is of all targets. Each of the others is of one period.
        count = len(self._periods)
        self._matrix = np.vstack([np.ones(count or 1), np.eye(count, count or 1)])
        self._counts = np.zeros(1 + count)
        self._kept: list[Predictions] = []

    def add(self, table: Predictions) -> None:
        weights = Weights(np.searchsorted(list(self._periods), table.places.cutoffs), self._matrix)
        self._counts += weights.sums(np.ones((len(table), 1)))[:, 0]
        for metric in self._metrics:
            if getattr(table, metric.column) is not None:
                metric.update(table, weights)
        if self._kept_units is not None:
            is_kept = np.isin(table.places.units, self._kept_units)
            if is_kept.any():
                self._kept.append(self._task.kept(table).where(is_kept))

    def scores(self, gather: Gather = alone) -> dict[str, float]:
        """Over all ranks: `count`, and each defined metric. A period's are named as `2011-10-07/auroc`."""
        counts = np.sum(gather(self._counts), 0)
        figures = dict(chain(*(metric.compute(gather).items() for metric in self._metrics)))
        scores: dict[str, float] = {}
        prefixes = ["", *(f"{period}/" for period in self._periods.values())]
        for row, (prefix, count) in enumerate(zip(prefixes, counts, strict=True)):
            found = {prefix + name: float(values[row]) for name, values in figures.items()}
            if count or not prefix:
                scores |= {name: value for name, value in found.items() if math.isfinite(value)}
                scores[f"{prefix}count"] = int(count)
        return scores

    @property
    def absent_classes(self) -> list[str]:
        """After `scores`, the model's classes that no target has. The means over classes then mislead."""
        wanted = next((metric.wanted for metric in self._metrics if isinstance(metric, F1)), ())
        counts = zip(self._task.target.classes, wanted, strict=False)
        return [name for name, count in counts if not count]

    def predictions(self, gather: Gather = alone) -> Predictions | None:
        """Those that all ranks kept, in the order of the split."""
        if not (parts := list(chain(*gather(self._kept)))):
            return None
        table = Predictions.joined(parts)
        return table.where(np.argsort(table.places.ids))
