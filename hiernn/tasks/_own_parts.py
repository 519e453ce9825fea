"""A user's own loss and metrics. Each is built on first use, so that predicting runs neither."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from hiernn._plugins import Plugin, callable_plugin
from hiernn.data import Target
from hiernn.errors import HiernnError
from hiernn.ragged import UNLABELLED, Batch
from hiernn.tasks._metrics import Figures, Gather, Metric, alone, is_minimized
from hiernn.tasks._predictions import Predictions, Weights
from hiernn.tasks._settings import TaskSettings


class OwnLoss:
    """It stands in for `Task.loss`. The user's function sees only the labelled targets."""

    def __init__(self, plugin: Plugin, target: Target) -> None:
        if target.is_sampled or target.may_be_censored or target.kind == "contents":
            raise HiernnError(
                "The next set, the next item, a wait and task=pretrain take no task.loss of your own."
            )
        self._plugin, self._target = plugin, target

    @cached_property
    def _function(self) -> Callable[[Tensor, Tensor], Tensor]:
        function = callable_plugin(self._plugin, "task.loss", reduction="none")
        if isinstance(function, nn.Module) and any(w.requires_grad for w in function.parameters()):
            raise HiernnError("task.loss has weights to learn. They belong in model.head.module.")
        return function

    def __call__(self, logits: Tensor, batch: Batch, crf: object) -> tuple[Tensor, Tensor]:
        labels = batch.labels(self._target.name).values
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if labels.is_floating_point():
            labels = labels[:, : logits.shape[1]].to(logits.dtype)
        is_known = ~labels.isnan() if labels.dim() > 1 else labels[:, None] != UNLABELLED
        rows = is_known.any(1)
        if isinstance(function := self._function, nn.Module):
            function.to(logits)
        losses, is_known = function(logits[rows], labels[rows].nan_to_num()), is_known[rows]
        if losses.shape == is_known.shape:
            count = is_known.sum() if self._target.kind == "number" else rows.sum()
            return (losses * is_known).sum(), count
        if losses.shape != is_known.shape[:1] or not is_known.all():
            raise HiernnError(
                "task.loss must give a loss for each target, or for each number if some are missing. "
                f"For targets of shape {[*labels[rows].shape]} it gave {[*losses.shape]}."
            )
        return losses.sum(), rows.sum()


class OwnMetric(Metric):
    """It keeps its rows, and calls the user's function once on those of all ranks."""

    column = "values"

    def __init__(self, name: str, settings: TaskSettings, target: Target) -> None:
        self.names, self._key, self._kind = [name], f"task.metrics.{name}", target.kind
        if target.kind not in ("class", "set", "number"):
            raise HiernnError(f"{self._key} needs classes, sets of classes or numbers to score.")
        self._function = callable_plugin(settings.metrics[name], self._key)
        rises = getattr(self._function, "higher_is_better", None)
        if settings.monitor == f"val/{name}" and rises == is_minimized(name):
            raise HiernnError(
                f"task.monitor would take {name} the wrong way. Rename it: a metric is minimised "
                "if its name ends in loss or error."
            )
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def update(self, table: Predictions, weights: Weights) -> None:
        values, truth = np.asarray(table.values), table.truth
        if self._kind == "class":  # A label that training never saw has no probability.
            is_known = truth < values.shape[1]
        else:
            truth = truth[:, : values.shape[1]]
            is_known = ~np.isnan(truth).any(1)
        masks = weights.matrix.T[weights.blocks] * is_known[:, None] > 0
        self._parts.append((values, truth, masks))

    def compute(self, gather: Gather = alone) -> Figures:
        if not (parts := list(chain(*gather(self._parts)))):
            return {}
        columns = map(np.concatenate, zip(*parts, strict=True))
        values, truth, masks = map(torch.from_numpy, columns)
        if self._kind == "number":
            values, truth = values.squeeze(1), truth.squeeze(1)
        elif self._kind == "class" and type(self._function).__name__.startswith("Binary"):
            values = values[:, 1]  # Those of torchmetrics take only the second class's.
        truth = truth.long() if self._kind == "set" else truth
        figures = (self._figure(values[m], truth[m]) if m.any() else np.nan for m in masks.T)
        return {self.names[0]: np.fromiter(figures, float)}

    def _figure(self, values: Tensor, truth: Tensor) -> float:
        figure = torch.as_tensor(self._function(values, truth))
        if figure.numel() != 1:
            raise HiernnError(f"{self._key} must give one number, not {[*figure.shape]} of them.")
        return float(figure)
