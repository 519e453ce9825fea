"""One or more numbers. A batch has them standardised, and predictions are in the user's units."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hiernn.data import Outputs, Schema, Target
from hiernn.errors import HiernnError
from hiernn.nn import CRF
from hiernn.ragged import Batch, on_host, send
from hiernn.tasks._metrics import BaselineError, Errors, Loss, Metric
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import Task, to_numpy, widened

# It lies between 1 and 2. Higher powers weigh large amounts less, and predicted them worse.
_TWEEDIE_POWER = 1.2


class NumberTask(Task):
    """With a squared error, a logit is the standardised prediction itself.

    With a deviance, it is the logarithm of the prediction as a multiple of the training mean. The
    deviance is taken of such multiples too, so that it does not depend on the target's unit.
    """

    target_kind = "number"
    monitorable = ("loss", "mae", "rmse", "r2")
    headlines = ("rmse",)  # Each loss aims at the mean, which is what the squared error rewards.

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.loss_name = name = settings.loss_for(target)
        self.has_log_logits = name in ("poisson", "tweedie")
        if name != "squared" and target.usual_loss == "squared":
            raise HiernnError(
                f"task.loss={name} never predicts below zero, but '{target.name}' has negative "
                "values in training. Set task.loss=squared."
            )
        if self.has_log_logits and not all(target.centers):
            raise HiernnError(
                f"task.loss={name} needs values above zero, but '{target.name}', or one of its "
                "numbers, is always 0 in training. Set task.loss=clipped."
            )

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        labels = batch.labels(self.name).values
        is_known = ~labels.isnan()
        return (self._terms(widened(logits), labels.nan_to_num()) * is_known).sum(), is_known.sum()

    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs:
        wide = to_numpy(self._calibrated(logits.cpu().double()))
        if self.has_log_logits:
            with np.errstate(over="ignore"):
                return Outputs(np.exp(wide) * self.target.centers)
        # Only predictions are raised to zero. Clipping in the loss would stop its gradient.
        values = self.truth_of(wide)
        return Outputs(values.clip(min=0) if self.loss_name == "clipped" else values)

    def logits_of(self, values: Tensor) -> Tensor:
        centers, scales = map(values.new_tensor, (self.target.centers, self.target.scales))
        return (values / centers).log() if self.has_log_logits else (values - centers) / scales

    def _metrics(self) -> list[Metric]:
        return [Loss(), Errors(self.target.centers), BaselineError()]

    def truth_of(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float64) * self.target.scales + self.target.centers

    def unanswered(self, batch: Batch, rows: np.ndarray) -> Predictions:
        """A forecast's baseline repeats the group's own value, or the mean if the group has none."""
        table, own = super().unanswered(batch, rows), batch.labels(self.name).unshifted
        if own is None:
            return table
        return replace(table, baseline=self.truth_of(np.nan_to_num(to_numpy(own)[rows])))

    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        labels = on_host(batch.labels(self.name).values)[rows]
        losses = self._terms(self._calibrated(logits.cpu()[rows].double()), labels.nan_to_num())
        return losses.masked_fill(labels.isnan(), torch.nan)

    def _terms(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each number. No label is NaN."""
        if not self.has_log_logits:
            return (logits - labels.to(logits.dtype)).square()
        # These are rounded as the labels were, so that a label of 0 comes back as exactly 0.
        pairs = zip(self.target.centers, self.target.scales, strict=True)
        zeros = torch.tensor([-center / scale for center, scale in pairs]).to(labels.dtype)
        zeros = send(zeros, labels.device).to(logits.dtype)
        actual = (1 - labels.to(logits.dtype) / zeros).clamp(min=0)
        if self.loss_name == "poisson":
            return 2 * (actual.xlogy(actual) - actual * logits - actual + logits.exp())
        low, high = 1 - _TWEEDIE_POWER, 2 - _TWEEDIE_POWER
        fit = (high * logits).exp() / high - actual * (low * logits).exp() / low
        return 2 * (fit + actual.pow(high) / (low * high))
