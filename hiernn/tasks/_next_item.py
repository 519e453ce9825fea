"""The next item: a softmax over a catalogue, of which a step computes at most a few thousand classes."""

# Its network gives `ItemScores` where the other tasks have a tensor of logits.
# mypy: disable-error-code="override, arg-type, misc"

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hiernn.data import NextItemTarget, Outputs, Schema
from hiernn.errors import HiernnError
from hiernn.nn import CRF, ItemScores
from hiernn.ragged import GROUP_CLASSES, UNLABELLED, WAITS, Batch
from hiernn.tasks._classes import FEW_CLASSES, ClassTask
from hiernn.tasks._metrics import Accuracy, LogLikelihood, Metric, TokenLoss
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._ranked import RankedTask
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import MOST_KEPT_TARGETS, to_numpy
from hiernn.tasks._waits import OF_ITEMS, Hazards

DRAWS = 2_048  # Up to so many classes, the softmax is exact.


class NextItemTask(RankedTask, ClassTask):
    """The classes in a batch are scored exactly. Of the others a step draws a sample, and weighs
    each by the inverse of its chance of being drawn, so the softmax's sum is estimated with no bias.
    """

    monitorable = ("loss", "accuracy", "log_likelihood")  # type: ignore[assignment]
    target: NextItemTarget
    _most_rows = 8_192

    def __init__(self, target: NextItemTarget, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.headlines = [*(self._recalls if target.outputs > FEW_CLASSES else ()), "accuracy"]
        self.most_kept = MOST_KEPT_TARGETS
        if settings.timed != target.is_timed:
            raise HiernnError("task.timed needs a DataModule that is given timed too.")
        if settings.monitor == "val/log_likelihood" and not target.bins:
            raise HiernnError("task.monitor=val/log_likelihood needs task.timed=true.")
        self.hazards = Hazards(target.bins, OF_ITEMS) if target.bins else None
        self.is_within = settings.score == "within" and target.model_depth > 1

    def loss(self, logits: ItemScores, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        truth, trained = to_numpy(batch.labels(self.name).values), self.target.trained
        rows = np.flatnonzero((truth >= 0) & (truth < trained))
        drawn, stands_for = self._drawn(DRAWS, float(torch.rand(())))
        present = np.append(truth[rows], to_numpy(batch.fields[GROUP_CLASSES][0]))
        weights = stands_for.new_zeros(self.target.outputs + 1).index_copy_(0, drawn, stands_for)
        weights[present[present >= 0]] = 1
        classes = np.flatnonzero(weights[:-1])
        ways = torch.from_numpy(ways_of([level.numpy() for level in batch.offsets])[rows])
        scores = logits[torch.from_numpy(rows)]
        total = scores.loss(truth[rows], ways, classes, weights[classes])
        if self.hazards:
            waits = self._waits(batch, rows)
            outputs = scores.wait_outputs(truth[rows], logits.sent(ways))
            losses = self.hazards.losses(outputs, waits.nan_to_num(), torch.zeros_like(waits))
            total = total + (losses * ~waits.isnan()).sum()
        return total, logits.sent(torch.tensor(len(rows)))

    def _waits(self, batch: Batch, rows: np.ndarray) -> Tensor:
        """Those after some items. An end has none, nor has an item that is out of order."""
        waits = batch.fields[WAITS].roll(-1)[rows]
        is_end = batch.labels(self.name).values[rows] == (self.target.end or -1)
        return waits.masked_fill(is_end | (waits < 0), torch.nan)

    def wait_chances(self, scores: ItemScores, classes: np.ndarray) -> Tensor:
        """Given each target's class. That says which way is likely, and each way has its own wait."""
        assert self.hazards
        each = [self.hazards.chances(scores.wait_outputs(classes, way)) for way in scores.ways]
        if len(each) == 1:
            return each[0]
        wanted = torch.from_numpy(classes.clip(0, scores.outputs - 1))[:, None]
        given_way = torch.cat([scores.given(way).at(wanted) for way in scores.ways], 1)
        joint = scores.way_logits() + given_way
        return (joint.softmax(1).T[..., None] * torch.stack(each)).sum(0)

    def _wait_losses(self, scores: ItemScores, batch: Batch, rows: np.ndarray) -> np.ndarray:
        """Minus the log density of the wait after each of `rows`, or 0 if it has none."""
        assert self.hazards
        waits, truth = self._waits(batch, rows), to_numpy(batch.labels(self.name).values)[rows]
        outputs = self.hazards.outputs_of(self.wait_chances(scores, truth).double())
        label = waits.nan_to_num(), torch.zeros_like(waits)
        losses = self.hazards.losses(outputs, *label) + self.hazards.log_widths(*label)
        return to_numpy(losses * ~waits.isnan())

    def _decoded(self, scores: ItemScores, top_k: int | None) -> Outputs:
        outputs = super()._decoded(scores, top_k)
        if not self.hazards:
            return outputs
        best = outputs.values.argmax(1) if outputs.classes is None else outputs.classes[:, 0]
        waits = self.wait_chances(self.conditioned(scores), best)
        return outputs._replace(details=to_numpy(waits))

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
        scores = logits[torch.from_numpy(rows)]
        losses = -to_numpy(scores.at(wanted))[:, 0]
        found, is_known = np.full(len(truth), np.nan), truth[rows] < self.target.outputs
        found[rows + 1] = np.where(is_known, losses, self._surprise_of_unknown)
        if self.hazards:
            found[rows + 1] += self._wait_losses(scores, batch, rows)
        return found

    def _metrics(self) -> list[Metric]:
        return [TokenLoss(), LogLikelihood(), Accuracy(), *self._ranking_metrics()]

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
        scores = self.conditioned(logits[torch.from_numpy(rows)])
        ranked = to_numpy(scores.top(max(self.ranks, 1))[1])
        if self.hazards:
            of_both = self._wait_losses(scores, batch, rows) + table.losses
            table = replace(table, log_likelihoods=-of_both)
        return replace(table, chosen=ranked[:, 0], ranked=ranked)


def ways_of(offsets: list[np.ndarray]) -> np.ndarray:
    """For each item, how many of the groups that hold it end with it."""
    ways, bounds = np.zeros(offsets[-1][-1], np.int64), np.arange(offsets[-1][-1] + 1)
    for level in reversed(offsets[1:]):
        bounds = bounds[level]
        ways[bounds[1:][np.diff(bounds) > 0] - 1] += 1
    return ways
