"""Metrics that torchmetrics lacks, or defines otherwise than scikit-learn."""

import logging

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_auroc
from torchmetrics.utilities import dim_zero_cat

_log = logging.getLogger(__name__)

_MOST_SCORES = 100_000_000  # kept by each rank: 400 MB


class Ratio(Metric):
    """A sum over a count, so that batches and ranks weigh what their targets do."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), "sum")

    def update(self, total: Tensor, count: Tensor) -> None:
        self.total += total
        self.count += count

    def compute(self) -> Tensor:
        return self.total / self.count


class PresentClassAUROC(Metric):
    """One-against-rest AUROC, averaged over the classes that occur; NaN if it is undefined.

    torchmetrics scores an absent class as zero, which drags down a perfect model's average.
    """

    scores: list[Tensor]
    labels: list[Tensor]
    omitted: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes, self._kept = classes, 0
        # Flat and of one type, which is what a rank with no samples contributes too.
        self.add_state("scores", [], "cat")
        self.add_state("labels", [], "cat")
        self.add_state("omitted", torch.zeros(()), "sum")

    def update(self, probabilities: Tensor, labels: Tensor) -> None:
        self._kept += probabilities.numel()
        if self._kept > _MOST_SCORES:
            self.omitted += 1
            probabilities, labels = probabilities[:0], labels[:0]
        self.scores.append(probabilities.flatten().float())
        self.labels.append(labels.float())

    def compute(self) -> Tensor:
        if self.omitted:
            _log.warning(
                "AUROC is left out: targets times classes is above %s.", f"{_MOST_SCORES:,}"
            )
        labels = dim_zero_cat(self.labels)
        present = [int(label) for label in labels.unique()]
        if self.omitted or len(present) < 2:
            return torch.tensor(torch.nan)
        scores = dim_zero_cat(self.scores).view(-1, self._classes)
        return torch.stack(
            [
                binary_auroc(scores[:, label], labels == label, validate_args=False)
                for label in present
            ]
        ).mean()

    def reset(self) -> None:
        super().reset()
        self._kept = 0
