"""A softmax over exclusive classes, or a CRF over sequences of them."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric

from hiernn.data import Schema
from hiernn.errors import HiernnError, abridge
from hiernn.nn import CRF
from hiernn.ragged import UNLABELLED, UNSHIFTED_TARGET, Batch
from hiernn.training._metrics import (
    ClassF1,
    RankingAreas,
    Ratio,
    Reliability,
    SpanF1,
    are_span_tags,
    class_reliability,
)
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Decoded, Scores, Task, target_of, widened
from hiernn.training._tasks.forecast import Hits, Ranking, dense_hits
from hiernn.training._tasks.weights import named_weights


class Multiclass(Task):
    target_kind = "class"
    monitorable: ClassVar[tuple[str, ...]] = (
        "loss",
        "accuracy",
        "f1_macro",
        "f1_weighted",
        "auroc",
        "auprc",
        "span_f1",
    )
    can_calibrate: ClassVar[bool] = True

    def __init__(self, schema: Schema, settings: TaskSettings) -> None:
        super().__init__(schema, settings)
        if settings.class_weights:
            counts = torch.tensor(schema.target.class_counts)
            is_balanced = settings.class_weights == ["balanced"]
            weights = (
                1 / counts if is_balanced else named_weights(settings.class_weights, schema.target)
            )
            # This scales them so that the average training target weighs 1.
            self.weights = weights * counts.sum() / (weights * counts).sum()
        self._has_spans = schema.target_depth > 0 and are_span_tags(schema.classes)
        if settings.monitor == "val/span_f1" and not self._has_spans:
            raise HiernnError(
                "task.monitor=val/span_f1 needs a tag such as B-PER, I-PER or O for each group or "
                f"item. Here each {schema.node_name(schema.target_depth)} has one of "
                f"{abridge(schema.classes)}."
            )

    def usual_logits(self) -> Tensor:
        counts = torch.tensor(self._schema.class_counts).clamp(min=1)
        return (counts * (1 if self.weights is None else self.weights)).float().log().log_softmax(0)

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        logits, target = widened(logits), target_of(batch)
        if crf:
            total = crf.loss(logits, batch, target)
        else:
            weights = None if self.weights is None else self.weights.to(logits.dtype)
            smoothing = self._settings.label_smoothing
            total = functional.cross_entropy(
                logits, target, weights, reduction="sum", label_smoothing=smoothing
            )
        return total, (target != UNLABELLED).sum()

    def decode(self, logits: Tensor, batch: Batch, crf: CRF | None) -> Decoded:
        if crf:
            marginals = crf.marginals(logits, batch)
            if self.calibration:
                marginals = self.calibrated(marginals.log()).softmax(1)
            return Decoded(marginals, crf.viterbi(logits, batch))
        probabilities = self.calibrated(logits).softmax(1)
        return Decoded(probabilities, self.weighed(probabilities) if self.calibration else None)

    def logits_of(self, values: Tensor) -> Tensor:
        return values.clamp(min=torch.finfo(values.dtype).tiny).log()

    def weighed(self, probabilities: Tensor) -> Tensor | None:
        return None if self.weights is None else (probabilities * self.weights).argmax(1)

    def metrics(self) -> dict[str, Metric]:
        schema = self._schema
        return {
            "accuracy": Ratio(),
            "f1": ClassF1(schema.outputs),
            **({"spans": SpanF1(schema.classes)} if self._has_spans else {}),
            "areas": RankingAreas(schema.outputs, are_exclusive=True),
            "reliability": Reliability(),
            **({"recall": Ranking(self._ks)} if self._ks else {}),
        }

    def terms(self, logits: Tensor, batch: Batch, crf: CRF | None) -> dict[str, Tensor]:
        known = _known_labels(batch, logits.shape[1])
        if crf:
            losses = crf.shared_losses(logits, batch, known)
        else:
            losses = functional.cross_entropy(self.calibrated(logits), known, reduction="none")
        rankings = self._hits(logits, batch)[0].scores(self._ks) if self._ks else {}
        return {"loss": losses.masked_fill(known == UNLABELLED, torch.nan), **rankings}

    def update(self, scores: Scores, logits: Tensor, batch: Batch, crf: CRF | None) -> None:
        """A label that training never saw counts as a mistake. Its infinite loss is left out."""
        target = target_of(batch)
        is_labelled = target != UNLABELLED
        known = _known_labels(batch, logits.shape[1])
        if crf:
            loss = crf.loss(logits, batch, known)
        else:
            loss = functional.cross_entropy(self.calibrated(logits), known, reduction="sum")
        scores.add("loss", loss, (known != UNLABELLED).sum())
        probabilities, path, _ = self.decode(logits, batch, crf)
        predicted = probabilities.argmax(1) if path is None else path
        scores.tally(is_labelled)
        scores.add("accuracy", (predicted == target).sum(), is_labelled.sum())
        if "f1" in scores:
            scores.add("f1", predicted[is_labelled], target[is_labelled])
            labelled = probabilities[is_labelled], target[is_labelled]
            scores.add("areas", *labelled)
            scores.add("reliability", *class_reliability(*labelled))
        if "spans" in scores:
            tagged = (predicted, target, self._sequences(batch).to(target.device))
            scores.add("spans", *(part[is_labelled] for part in tagged), batch.unseen_labels)
        if self._ks:
            scores.add("recall", *self._hits(logits, batch))

    def _hits(self, logits: Tensor, batch: Batch) -> tuple[Hits, Hits]:
        classes = torch.arange(logits.shape[1] + len(batch.unseen_labels), device=logits.device)
        wanted, seen = (
            labels.unsqueeze(1) == classes
            for labels in (target_of(batch), batch.fields[UNSHIFTED_TARGET])
        )
        counts, ranks = self._schema.class_counts, max(self._ks)
        return dense_hits(self.calibrated(logits), wanted, seen, batch.offsets[0], counts, ranks)

    def _sequences(self, batch: Batch) -> Tensor:
        """The sequence of tags that each target is in."""
        depth = self._schema.target_depth
        offsets = batch.offsets[depth - 1]
        if self._schema.group_size and depth == self._schema.levels:
            # `data.group_size` cuts a sequence at any place, even inside an entity.
            offsets = offsets[batch.offsets[depth - 2]]
        return torch.repeat_interleave(offsets.diff())


def _known_labels(batch: Batch, classes: int) -> Tensor:
    target = target_of(batch)
    return target.masked_fill(target >= classes, UNLABELLED)
