"""What the tasks of the next set and the next item share. Their networks give `Scores` for logits."""

# mypy: disable-error-code="override"

import math
from abc import ABC
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hiernn.data import Outputs, RankedTarget
from hiernn.nn import Scores
from hiernn.ragged import Batch
from hiernn.tasks._classes import Classification
from hiernn.tasks._ranking import Seen
from hiernn.tasks._task import to_numpy


class RankedTask(Classification, ABC):
    can_calibrate = False
    target: RankedTarget

    def _decoded(self, scores: Scores[Any], top_k: int | None) -> Outputs:
        """The best classes. With no `top_k`, each class of a small catalogue has its column."""
        scores, probabilities = self.conditioned(scores), scores.head.probabilities
        if top_k := top_k or self.target.usual_top_k or (scores.history.barred and scores.outputs):
            best, classes = scores.top(top_k)
            return Outputs(to_numpy(probabilities(best)), classes=to_numpy(classes))
        return Outputs(to_numpy(probabilities(scores.whole())))

    @property
    def _surprise_of_unknown(self) -> float:
        """A class that the model lacks counts as one that training had half a time."""
        return math.log(2 * self.target.labelled)

    def _seen(self, batch: Batch, rows: np.ndarray, classes: int) -> Seen:
        assert batch._repeats is not None
        pairs = batch._repeats.pairs(rows)
        return Seen(np.searchsorted(rows, pairs.targets), pairs.classes, pairs.counts)

    def _drawn(self, draws: int, phase: float) -> tuple[Tensor, Tensor]:
        """Some distinct classes of training in rising order, and how many each stands for.

        The draws are evenly spaced along the classes' shares, which makes them vary little.
        """
        shares, cumulative = self._shares
        if len(shares) <= draws:
            return torch.arange(len(shares)), torch.ones(len(shares), dtype=torch.float32)
        spacing = cumulative[-1].double() / draws
        points = (torch.arange(draws, dtype=torch.float64) + phase) * spacing
        found = torch.searchsorted(cumulative, points.long(), right=True).unique()
        return found, (spacing / shares[found]).clamp(min=1).float()

    @cached_property
    def _shares(self) -> tuple[Tensor, Tensor]:
        """Popular classes add the most to the loss, but rare ones must be drawn now and then too.

        These are no buffers, so they stay on the host, where a step chooses what to score.
        """
        counts = torch.tensor(self.target.class_counts[: getattr(self.target, "trained", None)])
        shares = (16 * (counts + 1) ** 0.75).long()
        return shares, shares.cumsum(0)
