"""The multiclass task: a softmax over exclusive classes."""

from torch import Tensor
from torch.nn import functional
from torchmetrics.classification import MulticlassF1Score

from hiernn.ragged._batch import UNLABELLED
from hiernn.training._metrics import PresentClassAUROC
from hiernn.training._scores import Scores


class MulticlassScores(Scores):
    """`classes` counts those of the data, which may have some that the model has not."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes
        self.f1_macro = MulticlassF1Score(classes, average="macro", validate_args=False)
        self.f1_weighted = MulticlassF1Score(classes, average="weighted", validate_args=False)
        self.auroc = PresentClassAUROC(classes)

    def update(self, logits: Tensor, target: Tensor) -> None:
        super().update(logits, target)
        is_labelled = target != UNLABELLED
        logits, target = logits[is_labelled].float(), target[is_labelled]
        self.auroc.update(
            functional.pad(logits.softmax(1), (0, self._classes - logits.shape[1])), target
        )
        if len(target):
            self.f1_macro.update(logits.argmax(1), target)
            self.f1_weighted.update(logits.argmax(1), target)
