"""Any number of classes at once: a sigmoid for each."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn.data import Outputs, Schema, Target
from hiernn.nn import CRF
from hiernn.ragged import Batch
from hiernn.tasks._areas import Areas
from hiernn.tasks._classes import Classification
from hiernn.tasks._metrics import F1, Accuracy, Loss, Metric, Reliability
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import widened


class SetTask(Classification):
    """A target's loss is the sum over its classes: a mean would shrink as they grew in number."""

    monitorable = ("loss", "accuracy", "f1_micro", "f1_macro", "f1_weighted", "auroc", "auprc")

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        present = torch.tensor(target.class_counts).clamp(1, max(1, target.labelled - 1))
        odds_against = (target.labelled - present).clamp(min=1) / present
        self.weights = weights = self._given_weights(odds_against)
        self.headlines = [*self._recalls, "auroc", "f1_micro"]
        self.initial_bias = -odds_against.log() + (0 if weights is None else weights.log())

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        labels = batch.labels(self.name).values
        is_labelled, marks = ~labels[:, :1].isnan(), labels[:, : logits.shape[1]].nan_to_num()
        losses = entropies(widened(logits), marks, self.weights, self.settings.label_smoothing)
        return (losses * is_labelled).sum(), is_labelled.sum()

    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs:
        return self._outputs(self._calibrated(logits).sigmoid())

    def logits_of(self, values: Tensor) -> Tensor:
        """They are finite even for 0 and 1."""
        limits = torch.finfo(values.dtype)
        return values.clamp(limits.tiny, 1 - limits.eps).logit()

    def _metrics(self) -> list[Metric]:
        choices = Accuracy(), F1(are_exclusive=False)
        return [Loss(), *choices, Areas(), Reliability(), *self._ranking_metrics()]

    def truth_of(self, labels: np.ndarray) -> np.ndarray:
        return labels == 1

    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        marks = batch.labels(self.name).values[rows, : logits.shape[1]]
        return entropies(self._calibrated(logits[rows]), marks).sum(1)

    def _choose(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return values >= 0.5 if weights is None else values * weights >= 1 - values

    def _chances(self, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.where(truth[:, : values.shape[1]], values, 1 - values)


def entropies(
    logits: Tensor, marks: Tensor, weights: Tensor | None = None, smoothing: float = 0
) -> Tensor:
    """Each logit's binary cross entropy. `weights` are of a class's presence against its absence."""
    smoothed = (marks.to(logits.dtype) * (1 - smoothing) + smoothing / 2).expand_as(logits)
    return functional.binary_cross_entropy_with_logits(
        logits, smoothed, pos_weight=weights, reduction="none"
    )
