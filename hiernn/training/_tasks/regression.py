"""One or more numbers. A batch has them standardised, and the metrics are in the user's units."""

import math

from torch import Tensor
from torchmetrics import Metric

from hiernn.data import Schema
from hiernn.nn import CRF
from hiernn.ragged import UNSHIFTED_TARGET, Batch
from hiernn.training._metrics import R2, Ratio
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Decoded, Scores, Task, target_of, widened
from hiernn.training._tasks.number_losses import Deviance, number_loss


class Regression(Task):
    target_kind = "number"
    monitorable = ("loss", "mae", "rmse", "r2")

    def __init__(self, schema: Schema, settings: TaskSettings) -> None:
        super().__init__(schema, settings)
        self._loss = number_loss(settings.loss_for(schema.target), schema.target)
        self.has_log_logits = isinstance(self._loss, Deviance)

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        target = target_of(batch)
        is_known = ~target.isnan()
        terms = self._loss.terms(widened(logits), target.nan_to_num())
        return (terms * is_known).sum(), is_known.sum()

    def decode(self, logits: Tensor, batch: Batch, crf: CRF | None) -> Decoded:
        # Apple's GPU has no float64.
        return Decoded(self._loss.in_units((logits.cpu() if logits.is_mps else logits).double()))

    def logits_of(self, values: Tensor) -> Tensor:
        return self._loss.logits_of(values)

    def metrics(self) -> dict[str, Metric]:
        return {
            "mae": Ratio(),
            "rmse": Ratio(power=0.5),
            "r2": R2(self._schema.outputs),
            **({"baseline_mae": Ratio()} if self._schema.target.shift else {}),
        }

    def terms(self, logits: Tensor, batch: Batch, crf: CRF | None) -> dict[str, Tensor]:
        target = target_of(batch)
        losses = self._loss.terms(logits.double(), target.nan_to_num())
        return {"loss": losses.masked_fill(target.isnan(), math.nan).nanmean(1)}

    def update(self, scores: Scores, logits: Tensor, batch: Batch, crf: CRF | None) -> None:
        target = target_of(batch).double()
        errors, is_known = _errors(self._standardised(logits), target)
        count, scales = is_known.sum(), errors.new_tensor(self._schema.target_scales)
        scores.tally(is_known.any(1))
        scores.add("loss", *self.loss(logits.double(), batch, crf))
        scores.add("mae", (errors * scales).abs().sum(), count)
        scores.add("rmse", (errors * scales).square().sum(), count)
        scores.add("r2", errors, target.nan_to_num(), is_known)
        if "baseline_mae" in scores:
            # The baseline repeats the group's own value, or the mean if the group has none.
            repeated, _ = _errors(batch.fields[UNSHIFTED_TARGET].nan_to_num(), target)
            scores.add("baseline_mae", (repeated * scales).abs().sum(), count)

    def _standardised(self, logits: Tensor) -> Tensor:
        """The predictions, on the scale of a batch's target."""
        values, target = self._loss.in_units(logits.double()), self._schema.target
        return (values - values.new_tensor(target.centers)) / values.new_tensor(target.scales)


def _errors(predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The errors, which are zero where the target is missing, and a mask of the known targets."""
    is_known = ~target.isnan()
    return (predicted - target.nan_to_num()) * is_known, is_known
