"""What a task is: all that training and evaluation must know of one kind of target."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, TypeVar

import numpy as np
import torch
from pydantic import FiniteFloat, PositiveFloat
from torch import Tensor, nn

from hiernn._plugins import Plugin
from hiernn.data import Outputs, Places, Plain, Schema, Target
from hiernn.errors import HiernnError
from hiernn.nn import CRF
from hiernn.ragged import UNLABELLED, Batch, on_host, owners_of
from hiernn.tasks._metrics import Figures, Metric
from hiernn.tasks._own_parts import OwnLoss, OwnMetric
from hiernn.tasks._predictions import Predictions, Weights
from hiernn.tasks._settings import TaskSettings

# Of a very large split, at most so many targets are kept, and so many numbers of their answers.
MOST_KEPT_TARGETS, _MOST_KEPT_NUMBERS = 500_000, 5_000_000

_Logits = TypeVar("_Logits")


class Calibration(Plain):
    """Each logit is multiplied by `scale`, and then its class's shift is added."""

    scale: PositiveFloat
    shifts: list[FiniteFloat]


class Task(nn.Module, ABC):
    """A module only so that its constants follow the model to its device.

    Attributes:
        settings: the `task.*` keys, as they would be if the model had no other target.
        weight: that of its loss among those of several targets.
        prefix: what the names of its metrics begin with: `spend/` of several targets, and else "".
        headlines: the metrics that could sum up the task, the most telling first.
        most_kept: the bootstrap and the report get at most so many targets of a split.
        ks: each k at which a forecast's ranking is scored.
        weights: those of the classes, in the loss.
        calibration: evaluation and prediction apply it.
        initial_bias: that of the head, if zero is far from the answer.
        has_log_logits: a logit is the logarithm of a multiple of the target's mean.
    """

    monitorable: ClassVar[tuple[str, ...]]
    can_calibrate = False

    weights: Tensor | None
    headlines: Sequence[str] = ("loss",)
    _most_rows = sys.maxsize  # of one table

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__()
        self.name, self.target, self.settings = target.name, target, settings
        self.prefix, self.weight = schema.prefix(target.name), 1.0
        self.is_binary = target.kind == "class" and target.outputs == 2
        affordable = max(1, _MOST_KEPT_NUMBERS // max(1, target.outputs))
        self.most_kept = min(MOST_KEPT_TARGETS, affordable)
        self.ks = settings.recall_ks(target.outputs) if target.is_ranked else []
        self.register_buffer("weights", None, persistent=False)
        self.calibration: Calibration | None = None
        self.initial_bias: Tensor | None = None
        self.has_log_logits = False
        self._classes = target.classes
        # `data.group_size` cuts a sequence at any place, so its groups do not count as sequences.
        self._is_folded = bool(schema.group_size) and target.model_depth == schema.levels
        if isinstance(settings.loss, Plugin):
            self.loss = OwnLoss(settings.loss, target)  # type: ignore[method-assign]

    @abstractmethod
    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        """The training loss summed over the labelled targets, and their number."""

    def decode(
        self,
        logits: Tensor,
        batch: Batch,
        crf: CRF | None,
        top_k: int | None = None,
        rows: np.ndarray | None = None,
    ) -> Outputs:
        """Those of all targets, or of some `rows`. They may leave out all but the `top_k` classes."""
        return self._decoded(logits if rows is None else logits[torch.from_numpy(rows)], top_k)

    @abstractmethod
    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs: ...

    @abstractmethod
    def logits_of(self, values: Tensor) -> Tensor:
        """The logits that `decode` turns into these values, with no CRF and no calibration."""

    @abstractmethod
    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        """`Predictions.losses`: calibrated, and with no weights or smoothing."""

    @abstractmethod
    def _metrics(self) -> list[Metric]: ...

    @property
    def verdict_metrics(self) -> list[str]:
        """The first that is defined sums up a run. A loss means little to a reader, so it comes last."""
        monitored = {self.settings.monitor.removeprefix("val/")} - {"loss", *self.settings.metrics}
        return [*monitored, *self.headlines, "loss"]

    def usual_logits(self) -> Tensor | None:
        """Those of a model that knows only the training labels, if they are not zero."""
        return self.initial_bias

    def _calibrated(self, logits: Tensor) -> Tensor:
        logits = widened(logits)
        if self.calibration is None:
            return logits
        return logits * self.calibration.scale + logits.new_tensor(self.calibration.shifts)

    def with_labels(self, batch: Batch, values: Tensor) -> Batch:
        """The batch with other labels of this target, and with none of any other."""
        labels = batch.labels(self.name)._replace(values=values)
        return replace(batch, targets={self.name: labels})

    def scored(self, batch: Batch) -> Batch:
        """The batch as an evaluation takes it: with `task.score=last`, a sample has one label left."""
        if self.settings.score != "last" or not self.target.model_depth:
            return batch
        rows, bounds = self.labelled_rows(batch), batch.offsets[0]
        for offsets in batch.offsets[1 : self.target.model_depth]:
            bounds = offsets[bounds]
        earlier = rows[:-1][np.diff(owners_of(bounds.numpy())[rows]) == 0]
        values = batch.labels(self.name).values.clone()
        values[earlier] = torch.nan if values.is_floating_point() else UNLABELLED
        return self.with_labels(batch, values)

    def conditioned(self, logits: _Logits) -> _Logits:
        """The logits, given anything that the task's question takes for granted."""
        return logits

    def surprise(self, logits: Tensor, batch: Batch) -> np.ndarray:
        """How unlikely each item or group was, given its past, in nats. A sample's first has NaN."""
        raise HiernnError(
            "surprise is for a model of the next item, or a forecast of the next set."
        )

    def learnable(self, batch: Batch) -> Batch:
        """Without any labels that `loss` cannot take, because training never saw them."""
        return batch

    def predictions(self, logits: Tensor, batch: Batch, crf: CRF | None) -> Iterator[Predictions]:
        """The model's, for the targets that an evaluation scores. There may be several tables, or none."""
        batch = self.scored(batch)
        labelled = self.labelled_rows(batch)
        for start in range(0, len(labelled), self._most_rows):
            rows = labelled[start:][: self._most_rows]
            losses = to_numpy(self._losses(logits, batch, crf, rows))
            table = replace(self.unanswered(batch, rows), losses=losses)
            yield replace(self._answered(table, logits, batch, crf, rows), losses=losses)

    def with_outputs(self, table: Predictions, outputs: Outputs) -> Predictions:
        """With `values`, and with the other answers that follow from those."""
        return replace(table, values=outputs.values)

    def with_values(self, table: Predictions, values: np.ndarray) -> Predictions:
        """The same for a rival, which has no logits and has not learned any class weights."""
        return self.with_outputs(table, Outputs(values))

    def kept(self, table: Predictions) -> Predictions:
        """What the bootstrap and the report get of a table."""
        return table

    def metrics(
        self,
        table: Predictions,
        weights: Weights | None = None,
        names: Collection[str] | None = None,
    ) -> Figures:
        """Each metric that `table` allows, or at least those among `names`. An undefined one is NaN."""
        found: Figures = {}
        for metric in self.new_metrics(names):
            if metric.column in table.columns:
                metric.update(table, weights or Weights.equal(len(table)))
                found |= metric.compute()
        return found

    def new_metrics(self, names: Collection[str] | None = None) -> list[Metric]:
        return [one for one in self._metrics() if names is None or set(names) & set(one.names)]

    def users_metrics(self) -> list[Metric]:
        """Those of `task.metrics`. They are too slow for the bootstrap, and need `trust_code`."""
        taken = {"count", *(name for metric in self._metrics() for name in metric.names)}
        for name in taken & self.settings.metrics.keys():
            raise HiernnError(f"task.metrics.{name} has the name of a built-in metric. Rename it.")
        return [OwnMetric(name, self.settings, self.target) for name in self.settings.metrics]

    def labelled_rows(self, batch: Batch) -> np.ndarray:
        return np.flatnonzero(self.target.has_label(to_numpy(batch.labels(self.name).values)))

    def unanswered(self, batch: Batch, rows: np.ndarray) -> Predictions:
        """The table of some labelled `rows`, with no answers yet."""
        labels, offsets = batch.labels(self.name), [level.numpy() for level in batch.offsets]
        samples = batch._places or unknown_places(len(batch))
        places = samples.at(offsets, self.target.model_depth, is_folded=self._is_folded)
        classes = [*self._classes, *labels.unseen] if labels.unseen else self._classes
        truth = self.truth_of(to_numpy(labels.values)[rows])
        return Predictions(classes, places.where(rows), truth)

    def truth_of(self, labels: np.ndarray) -> np.ndarray:
        """From some of a batch's labels, `Predictions.truth`."""
        return labels

    def _answered(
        self, table: Predictions, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray
    ) -> Predictions:
        return self.with_outputs(table, self.decode(logits, batch, crf, rows=rows))


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def to_numpy(values: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so half precision is widened."""
    values = (values if values.is_cpu else on_host(values)).detach()
    return (widened(values) if values.is_floating_point() else values).numpy()


def unknown_places(samples: int) -> Places:
    """Those of a batch that a user built. Each sample is a key of its own."""
    each = np.arange(samples)
    return Places.of_samples(each, each, np.zeros_like(each))
