"""What the tasks with classes share, and the task of one class for each target."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn._validation import is_positive
from hiernn.data import Outputs, Schema, Target
from hiernn.errors import HiernnError, abridge, suggest
from hiernn.nn import CRF
from hiernn.ragged import UNLABELLED, Batch
from hiernn.tasks._areas import Areas
from hiernn.tasks._metrics import F1, Accuracy, Loss, Metric, Reliability, chance_of_truth
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._ranking import BaselineRecall, Ranking, Seen
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._spans import Spans, are_span_tags
from hiernn.tasks._task import Task, to_numpy, widened

FEW_CLASSES = 30  # A forecast among more classes than this is a ranking, and is judged as one.


class Classification(Task):
    """Its outputs are probabilities. They can be calibrated, weighed and, in a forecast, ranked.

    Attributes:
        ranks: how many classes `Predictions.ranked` has for each target.
    """

    can_calibrate = True

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.ranks = min(max(self.ks, default=0), target.outputs)
        # Recall at 10 is the usual one.
        self._recalls = [f"recall@{k}" for k in sorted(self.ks, key=lambda k: (k != 10, -k))]

    @abstractmethod
    def _choose(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """`Predictions.chosen`, given probabilities that are free of the class `weights`."""

    @abstractmethod
    def _chances(self, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """(targets, outcomes): the probabilities of what came true. It is NaN if that has no loss."""

    def with_outputs(self, table: Predictions, outputs: Outputs) -> Predictions:
        values, chosen = outputs.values, outputs.path
        chosen = self._choose(values, None) if chosen is None else chosen
        ranked = torch.from_numpy(values).topk(self.ranks)[1].numpy() if self.ranks else None
        return replace(table, values=values, chosen=chosen, ranked=ranked)

    def with_values(self, table: Predictions, values: np.ndarray) -> Predictions:
        """Class weights say what a mistake costs, so they sway a rival's choices as the model's."""
        table = self.with_outputs(table, Outputs(values, self._weighed(values)))
        return replace(table, losses=self.losses_of(values, table.truth))

    def losses_of(self, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """A probability that was rounded to zero counts as the smallest float."""
        return -np.log(self._chances(values, truth).clip(min=np.finfo(np.float32).tiny)).sum(1)

    def _outputs(self, probabilities: Tensor) -> Outputs:
        """Only calibration takes the class weights out of the probabilities."""
        values = to_numpy(probabilities)
        return Outputs(values, self._weighed(values) if self.calibration else None)

    def _weighed(self, values: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self._choose(values, to_numpy(self.weights))

    def unanswered(self, batch: Batch, rows: np.ndarray) -> Predictions:
        table = super().unanswered(batch, rows)
        if not self.target.is_ranked or not self.ranks:
            return table
        seen = self._seen(batch, rows, len(table.classes))
        favourites = seen.favourites(len(rows), *self._popular, self.ranks)
        return replace(table, is_repeat=seen.repeats_in(table.truth), baseline=favourites)

    def _seen(self, batch: Batch, rows: np.ndarray, classes: int) -> Seen:
        unshifted = batch.labels(self.name).unshifted
        assert unshifted is not None
        own = to_numpy(unshifted)
        marks = own == 1 if own.ndim > 1 else own[:, None] == np.arange(classes)
        return Seen.in_groups(marks, batch.offsets[0].numpy(), rows)

    @cached_property
    def _popular(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes, the most frequent in training first; and each one's place among those."""
        order = np.argsort(-np.array(self.target.class_counts), kind="stable")
        return order, np.argsort(order)

    def _ranking_metrics(self) -> list[Metric]:
        return [Ranking(self.ks), BaselineRecall(self.ks)] if self.ks else []

    def _given_weights(self, balanced: Tensor) -> Tensor | None:
        if (entries := self.settings.class_weights) == ["balanced"]:
            return balanced
        return named_weights(entries, self.target) if entries else None


def named_weights(entries: Sequence[str], target: Target) -> Tensor:
    """Each entry is `label:weight`, and other classes weigh 1; or there is a number for each class."""
    classes = target.classes
    if not all(":" in entry for entry in entries):
        weights = list(map(_weight, entries))
        if len(weights) != len(classes):
            raise HiernnError(
                f"task.class_weights has {len(weights)} numbers for the {len(classes)} classes "
                f"{abridge(classes)}."
            )
        return torch.tensor(weights)
    weights = [1.0] * len(classes)
    for name, weight in (entry.rsplit(":", 1) for entry in entries):
        if (place := target.class_named(name)) is None:
            raise HiernnError(
                f"task.class_weights: there is no class '{name}'. {suggest(name, classes)}"
            )
        weights[place] = _weight(weight)
    return torch.tensor(weights)


def _weight(text: str) -> float:
    if not is_positive(text):
        raise HiernnError(
            f"task.class_weights cannot hold '{text}'. It is balanced, positive numbers, or a list "
            f"such as rare:5,common:1."
        )
    return float(text)


class ClassTask(Classification):
    """A softmax over exclusive classes, or a CRF over sequences of them.

    A label that training never saw counts as a mistake, and its infinite loss is left out.
    """

    monitorable = ("loss", "accuracy", "f1_macro", "f1_weighted", "auroc", "auprc", "span_f1")

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        counts = torch.tensor(target.class_counts)
        if (weights := self._given_weights(1 / counts)) is not None:
            # This scales them so that the average training target weighs 1.
            self.weights = weights * counts.sum() / (weights * counts).sum()
        recalls = self._recalls if target.outputs > FEW_CLASSES else []
        self.headlines = ["span_f1", *(["auroc"] if self.is_binary else recalls), "accuracy"]
        self._has_spans = (
            target.has_column and target.model_depth > 0 and are_span_tags(target.classes)
        )
        if settings.monitor == "val/span_f1" and not self._has_spans:
            raise HiernnError(
                "task.monitor=val/span_f1 needs a tag such as B-PER, I-PER or O for each group or "
                f"item. Here each {schema.node_name(target.model_depth)} has one of "
                f"{abridge(target.classes)}."
            )

    def usual_logits(self) -> Tensor:
        counts = torch.tensor(self.target.class_counts).clamp(min=1)
        return (counts * (1 if self.weights is None else self.weights)).float().log().log_softmax(0)

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        logits, labels = widened(logits), batch.labels(self.name).values
        if crf:
            total = crf.loss(logits, batch, labels)
        else:
            weights = None if self.weights is None else self.weights.to(logits.dtype)
            smoothing = self.settings.label_smoothing
            total = functional.cross_entropy(
                logits, labels, weights, reduction="sum", label_smoothing=smoothing
            )
        return total, (labels != UNLABELLED).sum()

    def learnable(self, batch: Batch) -> Batch:
        labels = batch.labels(self.name).values
        is_unseen = labels >= self.target.outputs
        return self.with_labels(batch, labels.masked_fill(is_unseen, UNLABELLED))

    def decode(
        self,
        logits: Tensor,
        batch: Batch,
        crf: CRF | None,
        top_k: int | None = None,
        rows: np.ndarray | None = None,
    ) -> Outputs:
        if not crf:
            return super().decode(logits, batch, crf, top_k, rows)
        wanted = slice(None) if rows is None else rows
        marginals = crf.marginals(logits, batch)[wanted]
        if self.calibration:
            marginals = self._calibrated(marginals.log()).softmax(1)
        return Outputs(to_numpy(marginals), to_numpy(crf.viterbi(logits, batch)[wanted]))

    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs:
        return self._outputs(self._calibrated(logits).softmax(1))

    def logits_of(self, values: Tensor) -> Tensor:
        return values.clamp(min=torch.finfo(values.dtype).tiny).log()

    def _metrics(self) -> list[Metric]:
        spans = [Spans()] if self._has_spans else []
        choices = Accuracy(), F1(are_exclusive=True), *spans
        of_chances = Areas(is_binary=self.is_binary), Reliability()
        return [Loss(), *choices, *of_chances, *self._ranking_metrics()]

    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        known = self.learnable(batch).labels(self.name).values
        if crf:
            losses = crf.shared_losses(logits, batch, known)
        else:
            losses = functional.cross_entropy(self._calibrated(logits), known, reduction="none")
        return losses.masked_fill(known == UNLABELLED, torch.nan)[rows]

    def _choose(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return (values if weights is None else values * weights).argmax(1)

    def _chances(self, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.where(truth < values.shape[1], chance_of_truth(values, truth), np.nan)[:, None]
