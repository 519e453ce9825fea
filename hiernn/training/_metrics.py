"""Metrics that torchmetrics lacks, or defines otherwise than scikit-learn."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_auroc, binary_average_precision
from torchmetrics.utilities import dim_zero_cat

_log = logging.getLogger(__name__)

_MOST_SCORES = 100_000_000  # kept by each rank: 400 MB


class Ratio(Metric):
    """A sum over a count, so that batches and ranks weigh what their targets do."""

    total: Tensor
    count: Tensor

    def __init__(self, power: float = 1) -> None:
        super().__init__()
        self._power = power
        self.add_state("total", torch.zeros((), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), "sum")

    def update(self, total: Tensor, count: Tensor) -> None:
        self.total += total
        self.count += count

    def compute(self) -> Tensor:
        return (self.total / self.count) ** self._power


class RankingAreas(Metric):
    """AUROC and AUPRC of each class against the rest, averaged over those for which they are defined.

    torchmetrics scores an absent class as zero, which drags down a perfect model's average. Of two
    exclusive classes only the second is scored, as is usual.
    """

    scores: list[Tensor]
    labels: list[Tensor]
    omitted: Tensor

    def __init__(self, classes: int, *, are_exclusive: bool) -> None:
        super().__init__()
        self._classes, self._are_exclusive, self._kept = classes, are_exclusive, 0
        # Flat and of one type, which is what a rank with no samples contributes too.
        self.add_state("scores", [], "cat")
        self.add_state("labels", [], "cat")
        self.add_state("omitted", torch.zeros(()), "sum")

    def update(self, probabilities: Tensor, labels: Tensor) -> None:
        """`labels` are indices if the classes are exclusive, and else a mark for each class."""
        self._kept += probabilities.numel() + labels.numel()
        if self._kept > _MOST_SCORES:
            self.omitted += 1
            probabilities, labels = probabilities[:0], labels[:0]
        self.scores.append(probabilities.flatten().float())
        self.labels.append(labels.flatten().float())

    def compute(self) -> dict[str, Tensor]:
        if self.omitted:
            _log.warning(
                "AUROC and AUPRC are left out: they would keep over %s numbers.",
                f"{_MOST_SCORES:,}",
            )
            return {}
        areas = [
            torch.stack(
                [
                    area(scores, is_it.long(), validate_args=False)
                    for area in (binary_auroc, binary_average_precision)
                ]
            )
            for scores, is_it in self._each_class()
            if 0 < is_it.sum() < len(is_it)
        ]
        return (
            dict(zip(("auroc", "auprc"), torch.stack(areas).mean(0), strict=True)) if areas else {}
        )

    def _each_class(self) -> Iterator[tuple[Tensor, Tensor]]:
        scores, labels = (
            dim_zero_cat(self.scores).view(-1, self._classes),
            dim_zero_cat(self.labels),
        )
        if not self._are_exclusive:
            yield from zip(scores.T, labels.view_as(scores).T, strict=True)
            return
        present = labels.unique().long().tolist()
        for label in [1] if self._classes == 2 and present == [0, 1] else present:
            is_known = label < self._classes
            yield scores[:, label] if is_known else torch.zeros_like(labels), labels == label

    def reset(self) -> None:
        super().reset()
        self._kept = 0


class SetF1(Metric):
    """F1 over sets of labels. The macro average leaves out a class that is neither wanted nor predicted."""

    tallies: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.add_state("tallies", torch.zeros(3, classes, dtype=torch.float64), "sum")

    def update(self, predicted: Tensor, wanted: Tensor) -> None:
        self.tallies += torch.stack([predicted & wanted, predicted, wanted]).sum(1)

    def compute(self) -> dict[str, Tensor]:
        hits, predicted, wanted = self.tallies
        each = 2 * hits / (predicted + wanted)
        return {
            "f1_micro": 2 * hits.sum() / (predicted + wanted).sum(),
            "f1_macro": each.nanmean(),
            "f1_weighted": (each * wanted).nansum() / wanted.sum(),
        }


class R2(Metric):
    """Averaged over the outputs that vary, each on the targets that have it."""

    sums: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(4, outputs, dtype=torch.float64), "sum")

    def update(self, errors: Tensor, targets: Tensor, is_known: Tensor) -> None:
        """Both are zero where the target is not known."""
        self.sums += torch.stack(
            [errors.square(), targets, targets.square(), is_known.double()]
        ).sum(1)

    def compute(self) -> Tensor:
        errors, total, squares, count = self.sums
        variation = squares - total**2 / count
        return (1 - errors / variation)[variation > 1e-12 * squares].mean()
