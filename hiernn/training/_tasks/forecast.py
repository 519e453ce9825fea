"""Recall at k of a forecast, beside that of repeating the sample's most frequent items."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric


class Recall(Metric):
    """The share of a target's items that rank in the first k, averaged over targets that have any."""

    totals: Tensor
    count: Tensor

    def __init__(self, ks: Sequence[int], class_counts: Sequence[int]) -> None:
        super().__init__()
        self._ks = list(dict.fromkeys(ks))
        self._popularity = torch.tensor(class_counts, dtype=torch.float64) / (1 + max(class_counts))
        self.add_state("totals", torch.zeros(2, len(self._ks), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), "sum")

    def update(
        self, logits: Tensor, wanted: Tensor, sizes: Tensor, seen: Tensor, offsets: Tensor
    ) -> None:
        """`sizes` count each target's items, unknown ones too. `seen` marks each group's own."""
        running = functional.pad(seen.cumsum(0), (0, 0, 1, 0))
        starts = offsets[:-1].repeat_interleave(offsets.diff()).to(seen.device)
        # Popularity is below 1: it breaks ties, and fills the places that a short history leaves.
        baseline = running[1:] - running[starts] + self._popularity.to(seen.device)
        ks = [min(k, logits.shape[1]) for k in self._ks]
        for totals, ranking in zip(self.totals, (logits, baseline), strict=True):
            hits = wanted.gather(1, ranking.topk(max(ks)).indices).cumsum(1)[:, [k - 1 for k in ks]]
            totals += (hits / sizes.long().clamp(min=1).unsqueeze(1)).sum(0)
        self.count += (sizes > 0).sum()

    def compute(self) -> dict[str, Tensor]:
        return {
            f"{prefix}recall@{k}": total / self.count
            for prefix, totals in zip(("", "baseline_"), self.totals, strict=True)
            for k, total in zip(self._ks, totals, strict=True)
        }
