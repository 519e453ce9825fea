"""The multiclass task: a softmax over exclusive classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric
from torchmetrics.classification import MulticlassF1Score

from hiernn.ragged._batch import UNLABELLED
from hiernn.training._metrics import PresentClassAUROC, Ratio


def summed_loss(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The loss summed over the labelled targets, and their number."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return functional.cross_entropy(wide, target, reduction="sum"), (target != UNLABELLED).sum()


class MulticlassScores(nn.Module):
    """The metrics of one evaluation.

    Args:
        classes: those of the data. Any beyond the model's are labels that training never saw,
            which count as errors and are left out of the loss, where they would be infinite.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes
        self.loss, self.accuracy, self.auroc = Ratio(), Ratio(), PresentClassAUROC(classes)
        self.f1_macro = MulticlassF1Score(classes, average="macro", validate_args=False)
        self.f1_weighted = MulticlassF1Score(classes, average="weighted", validate_args=False)

    def update(self, logits: Tensor, target: Tensor) -> None:
        is_labelled = target != UNLABELLED
        logits, target = logits[is_labelled].float(), target[is_labelled]
        predicted, known = logits.argmax(1), logits.shape[1]
        self.loss.update(*summed_loss(logits, target.masked_fill(target >= known, UNLABELLED)))
        self.accuracy.update((predicted == target).sum(), is_labelled.sum())
        self.auroc.update(functional.pad(logits.softmax(1), (0, self._classes - known)), target)
        if len(target):
            self.f1_macro.update(predicted, target)
            self.f1_weighted.update(predicted, target)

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
