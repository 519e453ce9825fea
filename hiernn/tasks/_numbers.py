"""One or more numbers. A batch has them standardised, and predictions are in the user's units."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from hiernn.data import NumberTarget, Outputs, Schema
from hiernn.errors import HiernnError
from hiernn.nn import CRF
from hiernn.ragged import Batch, on_host, send
from hiernn.tasks._metrics import BaselineError, Errors, Loss, Mean, Metric
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import Calibration, Task, to_numpy, widened

# It lies between 1 and 2. Higher powers weigh large amounts less, and predicted them worse.
_TWEEDIE_POWER = 1.2
_OFFSET = 0.25  # as a share of the mean
_QUANTILE_WEIGHT = 2


class NumberTask(Task):
    """With a squared error, a logit is the standardised prediction itself.

    With a deviance, it is the logarithm of the prediction as a multiple of the training mean. The
    deviance is taken of such multiples too, so that it does not depend on the target's unit.

    Any further logits are quantiles. They are on the same scale, but for a small offset that keeps
    zero finite, and are sorted as they are decoded.
    """

    monitorable = ("loss", "mae", "rmse", "r2", "pinball")
    target: NumberTarget
    # Most losses aim at the mean, which is what the squared error rewards.
    headlines: Sequence[str] = ("rmse",)

    def __init__(self, target: NumberTarget, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.loss_name = name = settings.loss_for(target)
        self.has_log_logits = name in ("poisson", "tweedie")
        self.is_never_negative = name != "squared" and target.usual_loss != "squared"
        self.shares = np.array(target.quantiles, float)
        if sorted(map(float, settings.quantiles)) != self.shares.tolist():
            raise HiernnError("task.quantiles needs a DataModule that is given the same quantiles.")
        if name == "absolute":
            self.headlines = ("mae",)
        if len(self.shares):
            normal = map(NormalDist().inv_cdf, self.shares)
            self.initial_bias = torch.tensor([0, *normal], dtype=torch.float32)
        if name not in ("squared", "absolute") and target.usual_loss == "squared":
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
        logits, labels = widened(logits), labels.nan_to_num()
        terms = self._terms(logits[:, : self.target.outputs], labels)
        if len(self.shares):
            errors = self._on_quantile_scale(labels, logits) - logits[:, 1:]
            shares = send(torch.from_numpy(self.shares).to(errors.dtype), errors.device)
            pinball = (errors * (shares - 1.0 * (errors < 0))).sum(1, keepdim=True)
            terms = terms + _QUANTILE_WEIGHT * pinball
        return (terms * is_known).sum(), is_known.sum()

    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs:
        wide, size = to_numpy(self._calibrated(logits.cpu().double())), self.target.outputs
        centers = self.target.centers
        with np.errstate(over="ignore"):
            values = np.exp(wide) * centers if self.has_log_logits else self.truth_of(wide)
        values[:, size:] = np.sort(values[:, size:], 1) - self.offset
        # Only predictions are raised to zero. Clipping in the loss would stop its gradient.
        values = values.clip(min=0) if self.is_never_negative else values
        return Outputs(values[:, :size], details=values[:, size:] if len(self.shares) else None)

    @property
    def offset(self) -> float:
        """What a quantile's logit has added to it, in the user's units."""
        return _OFFSET * self.target.centers[0] * self.has_log_logits

    def logits_of(self, values: Tensor) -> Tensor:
        """Any quantiles follow the numbers."""
        centers, scales = map(values.new_tensor, (self.target.centers, self.target.scales))
        values = values + self.offset * (torch.arange(values.shape[-1]) >= self.target.outputs)
        return (values / centers).log() if self.has_log_logits else (values - centers) / scales

    def with_outputs(self, table: Predictions, outputs: Outputs) -> Predictions:
        return replace(table, values=outputs.values, quantiles=outputs.details)

    def with_quantiles_held(
        self, table: Predictions, level: Calibration | None = None
    ) -> Calibration:
        """It shifts each quantile so that its share of the table's values lie below it.

        Args:
            table: from a model that is not calibrated yet.
            level: what is to be done to the number itself.
        """
        level = level or Calibration(scale=1, shifts=[0] * self.target.outputs)
        if table.quantiles is None:
            return level
        truth = table.truth.clip(min=0) if self.has_log_logits else table.truth
        logits = self.logits_of(torch.from_numpy(np.hstack([truth + 1, truth, table.quantiles])))
        errors = to_numpy(logits[:, 1:2] - level.scale * logits[:, 2:])
        shifts = [np.quantile(own, share) for own, share in zip(errors.T, self.shares, strict=True)]
        return level.updated(shifts=[*level.shifts, *map(float, shifts)])

    def _metrics(self) -> list[Metric]:
        of_quantiles = [Quantiles(self.shares)] if len(self.shares) else []
        return [Loss(), Errors(self.target.centers), *of_quantiles, BaselineError()]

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
        logits = self._calibrated(logits.cpu()[rows].double())[:, : self.target.outputs]
        losses = self._terms(logits, labels.nan_to_num())
        return losses.masked_fill(labels.isnan(), torch.nan)

    def _terms(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each number. No label is NaN."""
        if not self.has_log_logits:
            errors = logits - labels.to(logits.dtype)
            return errors.abs() if self.loss_name == "absolute" else errors.square()
        actual = self._multiples(labels, logits)
        if self.loss_name == "poisson":
            return 2 * (actual.xlogy(actual) - actual * logits - actual + logits.exp())
        low, high = 1 - _TWEEDIE_POWER, 2 - _TWEEDIE_POWER
        fit = (high * logits).exp() / high - actual * (low * logits).exp() / low
        return 2 * (fit + actual.pow(high) / (low * high))

    def _multiples(self, labels: Tensor, like: Tensor) -> Tensor:
        """The labels as multiples of the training mean."""
        # These are rounded as the labels were, so that a label of 0 comes back as exactly 0.
        pairs = zip(self.target.centers, self.target.scales, strict=True)
        zeros = torch.tensor([-center / scale for center, scale in pairs]).to(labels.dtype)
        zeros = send(zeros, labels.device).to(like.dtype)
        return (1 - labels.to(like.dtype) / zeros).clamp(min=0)

    def _on_quantile_scale(self, labels: Tensor, like: Tensor) -> Tensor:
        return (self._multiples(labels, like) + _OFFSET).log() if self.has_log_logits else labels


class Quantiles(Mean):
    """`coverage` is the share from the lowest quantile to the highest, or up to the only one."""

    column, names = "quantiles", ("pinball", "coverage")

    def __init__(self, shares: np.ndarray) -> None:
        self._shares = shares

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        errors = table.truth - table.columns["quantiles"]
        # Standardising in single precision moves a true zero a little to either side.
        slack = 1e-5 * np.abs(errors).mean()
        is_above = errors[:, 0] >= -slack if len(self._shares) > 1 else True
        return [errors * (self._shares - (errors < 0)), is_above & (errors[:, -1] <= slack)]
