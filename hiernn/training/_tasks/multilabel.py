"""Any number of classes at once: a sigmoid for each."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric

from hiernn.data import Schema
from hiernn.nn import CRF
from hiernn.ragged import UNSHIFTED_TARGET, Batch
from hiernn.training._metrics import RankingAreas, Ratio, Reliability, SetF1, set_reliability
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Decoded, Scores, Task, target_of, widened
from hiernn.training._tasks.forecast import Hits, Ranking, dense_hits
from hiernn.training._tasks.weights import named_weights


class Multilabel(Task):
    """A target's loss is the sum over its classes: a mean would shrink as they grew in number."""

    target_kind: ClassVar[str] = "set"
    monitorable = ("loss", "accuracy", "f1_micro", "f1_macro", "f1_weighted", "auroc", "auprc")
    can_calibrate: ClassVar[bool] = True

    def __init__(self, schema: Schema, settings: TaskSettings) -> None:
        super().__init__(schema, settings)
        labelled = schema.target.labelled
        present = torch.tensor(schema.target.class_counts).clamp(1, max(1, labelled - 1))
        odds_against = (labelled - present).clamp(min=1) / present
        weights = None
        if settings.class_weights == ["balanced"]:
            weights = odds_against
        elif settings.class_weights:
            weights = named_weights(settings.class_weights, schema.target)
        self.weights = weights
        self.initial_bias = -odds_against.log() + (0 if weights is None else weights.log())

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        target, smoothing = target_of(batch), self._settings.label_smoothing
        return _losses(logits, target, self.weights, smoothing).sum(), _is_labelled(target).sum()

    def decode(self, logits: Tensor, batch: Batch, crf: CRF | None) -> Decoded:
        probabilities = self.calibrated(logits).sigmoid()
        return Decoded(probabilities, self.weighed(probabilities) if self.calibration else None)

    def logits_of(self, values: Tensor) -> Tensor:
        return log_odds(values)

    def weighed(self, probabilities: Tensor) -> Tensor | None:
        return None if self.weights is None else probabilities * self.weights >= 1 - probabilities

    def metrics(self) -> dict[str, Metric]:
        return self._class_metrics() | {"reliability": Reliability()} | self._ranking_metrics()

    def _class_metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": Ratio(),
            "f1": SetF1(self._schema.outputs),
            "areas": RankingAreas(self._schema.outputs, are_exclusive=False),
        }

    def _ranking_metrics(self) -> dict[str, Metric]:
        return {"recall": Ranking(self._ks)} if self._ks else {}

    def terms(self, logits: Tensor, batch: Batch, crf: CRF | None) -> dict[str, Tensor]:
        logits = self.calibrated(logits)
        rankings = self._hits(logits, batch)[0].scores(self._ks) if self._ks else {}
        return {"loss": _losses(logits, target_of(batch), None, 0).sum(1), **rankings}

    def update(self, scores: Scores, logits: Tensor, batch: Batch, crf: CRF | None) -> None:
        target, logits = target_of(batch), self.calibrated(logits)
        is_labelled = _is_labelled(target)
        scores.tally(is_labelled)
        scores.add("loss", _losses(logits, target, None, 0).sum(), is_labelled.sum())
        labelled, wanted = logits[is_labelled], target[is_labelled] == 1
        self._update_by_class(scores, labelled, wanted)
        scores.add(
            "reliability", *set_reliability(labelled.sigmoid(), wanted[:, : logits.shape[1]])
        )
        if self._ks:
            scores.add("recall", *self._hits(logits, batch))

    def _hits(self, logits: Tensor, batch: Batch) -> tuple[Hits, Hits]:
        wanted, seen = target_of(batch) == 1, batch.fields[UNSHIFTED_TARGET] == 1
        counts = self._schema.class_counts
        return dense_hits(logits, wanted, seen, batch.offsets[0], counts, max(self._ks))

    def _update_by_class(self, scores: Scores, logits: Tensor, wanted: Tensor) -> None:
        """Of labelled targets. `wanted` also has a column for each label that training never saw."""
        outputs, probabilities = logits.shape[1], widened(logits).sigmoid()
        weighed = self.weighed(probabilities) if self.calibration else None
        chosen = logits >= 0 if weighed is None else weighed
        predicted = functional.pad(chosen, (0, wanted.shape[1] - outputs))
        scores.add("accuracy", (predicted == wanted).all(1).sum(), len(wanted))
        scores.add("f1", predicted[:, :outputs], wanted)
        scores.add("areas", probabilities, wanted[:, :outputs])


def log_odds(probabilities: Tensor) -> Tensor:
    """They are finite even for 0 and 1."""
    limits = torch.finfo(probabilities.dtype)
    return probabilities.clamp(limits.tiny, 1 - limits.eps).logit()


def _is_labelled(target: Tensor) -> Tensor:
    return ~target[:, 0].isnan()


def _losses(logits: Tensor, target: Tensor, weights: Tensor | None, smoothing: float) -> Tensor:
    """That of each class of each target. It is zero where the target is unlabelled."""
    logits = widened(logits)
    marks = target[:, : logits.shape[1]].nan_to_num().to(logits.dtype)
    losses = functional.binary_cross_entropy_with_logits(
        logits, marks * (1 - smoothing) + smoothing / 2, reduction="none", pos_weight=weights
    )
    return losses * _is_labelled(target).unsqueeze(1)
