"""The next item: a softmax over a catalogue, of which a step computes at most a few thousand classes."""

# Its network gives `ItemScores` where the other tasks have a tensor of logits.
# mypy: disable-error-code="override, arg-type, misc"

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hiernn.data import NextItemTarget, Schema
from hiernn.nn import CRF, ItemScores
from hiernn.ragged import SIGHTINGS, UNLABELLED, Batch
from hiernn.tasks._classes import FEW_CLASSES, ClassTask
from hiernn.tasks._metrics import Accuracy, Metric, TokenLoss
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._ranked import RankedTask
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import MOST_KEPT_TARGETS, to_numpy

DRAWS = 4_096  # Up to so many classes, the softmax is exact.


class NextItemTask(RankedTask, ClassTask):
    """The classes in a batch are scored exactly. Of the others a step draws a sample, and weighs
    each by the inverse of its chance of being drawn, so the softmax's sum is estimated with no bias.
    """

    target_kind = "next_item"
    monitorable = ("loss", "accuracy")  # type: ignore[assignment]
    target: NextItemTarget
    _most_rows = 8_192

    def __init__(self, target: NextItemTarget, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.headlines = [*(self._recalls if target.outputs > FEW_CLASSES else ()), "accuracy"]
        self.most_kept = MOST_KEPT_TARGETS
        self.is_within = settings.score == "within" and target.model_depth > 1

    def loss(self, logits: ItemScores, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        truth, trained = to_numpy(batch.labels(self.name).values), self.target.trained
        rows = np.flatnonzero((truth >= 0) & (truth < trained))
        drawn, stands_for = self._drawn(DRAWS, float(torch.rand(())))
        present = np.append(truth[rows], to_numpy(batch.fields[SIGHTINGS][0]))
        weights = stands_for.new_zeros(self.target.outputs + 1).index_copy_(0, drawn, stands_for)
        weights[present[present >= 0]] = 1
        classes = np.flatnonzero(weights[:-1])
        ways = torch.from_numpy(ways_of([level.numpy() for level in batch.offsets])[rows])
        scores = logits[torch.from_numpy(rows)]
        total = scores.loss(truth[rows], ways, classes, weights[classes])
        return total, logits.sent(torch.tensor(len(rows)))

    def conditioned(self, logits: ItemScores) -> ItemScores:
        return logits.given(0) if self.is_within and isinstance(logits, ItemScores) else logits

    def scored(self, batch: Batch) -> Batch:
        if not self.is_within:
            return super().scored(batch)
        values = batch.labels(self.name).values.clone()
        values[np.flatnonzero(ways_of([level.numpy() for level in batch.offsets]))] = UNLABELLED
        return self.with_labels(batch, values)

    def surprise(self, logits: ItemScores, batch: Batch) -> np.ndarray:
        truth = to_numpy(batch.labels(self.name).values)
        rows = np.flatnonzero((truth >= 0) & (truth != self.target.end))
        wanted = torch.from_numpy(truth[rows, None].clip(max=self.target.outputs - 1))
        losses = -to_numpy(logits[torch.from_numpy(rows)].at(wanted))[:, 0]
        found = np.full(len(truth), np.nan)
        found[rows + 1] = np.where(
            truth[rows] < self.target.outputs, losses, self._surprise_of_unknown
        )
        return found

    def _metrics(self) -> list[Metric]:
        return [TokenLoss(), Accuracy(), *self._ranking_metrics()]

    def _losses(
        self, logits: ItemScores, batch: Batch, crf: CRF | None, rows: np.ndarray
    ) -> Tensor:
        truth = batch.labels(self.name).values[rows, None]
        scores = self.conditioned(logits[torch.from_numpy(rows)])
        losses = -scores.at(truth.clamp(max=self.target.outputs - 1))
        return losses.masked_fill(truth >= self.target.outputs, torch.nan)[:, 0]

    def _answered(
        self,
        table: Predictions,
        logits: ItemScores,
        batch: Batch,
        crf: CRF | None,
        rows: np.ndarray,
    ) -> Predictions:
        ranked = self.decode(logits, batch, crf, max(self.ranks, 1), rows).classes
        assert ranked is not None
        return replace(table, chosen=ranked[:, 0], ranked=ranked)


def ways_of(offsets: list[np.ndarray]) -> np.ndarray:
    """For each item, how many of the groups that hold it end with it."""
    ways, bounds = np.zeros(offsets[-1][-1], np.int64), np.arange(offsets[-1][-1] + 1)
    for level in reversed(offsets[1:]):
        bounds = bounds[level]
        ways[bounds[1:][np.diff(bounds) > 0] - 1] += 1
    return ways
