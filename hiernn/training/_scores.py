"""What the tasks share: cross-entropy, and the frame of one evaluation's metrics."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from hiernn.ragged._batch import UNLABELLED
from hiernn.training._metrics import Ratio


def summed_loss(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The loss summed over the labelled targets, and their number."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return functional.cross_entropy(wide, target, reduction="sum"), (target != UNLABELLED).sum()


class Scores(nn.Module):
    """Loss and accuracy. A task adds its own metrics as attributes, and they are reported by name."""

    def __init__(self) -> None:
        super().__init__()
        self.loss, self.accuracy = Ratio(), Ratio()

    def update(self, logits: Tensor, target: Tensor) -> None:
        """A label that training never saw is an error, but has no loss, which would be infinite."""
        self.loss.update(
            *summed_loss(logits, target.masked_fill(target >= logits.shape[1], UNLABELLED))
        )
        self.accuracy.update((logits.argmax(1) == target).sum(), (target != UNLABELLED).sum())

    def compute(self) -> dict[str, float]:
        """Over all ranks. An undefined metric is NaN."""
        with self.accuracy.sync_context():
            count = int(self.accuracy.count)
        if not count:
            return {"count": 0}
        metrics = {
            name: child for name, child in self.named_children() if isinstance(child, Metric)
        }
        return {name: float(metric.compute()) for name, metric in metrics.items()} | {
            "count": count
        }
