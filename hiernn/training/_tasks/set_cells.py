"""The few pairs of a target and a class from which the loss of a next set is estimated."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from hiernn.nn import SetScores, places_in
from hiernn.ragged import on_host
from hiernn.training._tasks.base import widened


class Cells(NamedTuple):
    """Each repeat and each member of a set is listed. A grid of drawn classes stands for the rest."""

    targets: Tensor  # (listed)
    classes: Tensor  # (listed)
    logits: Tensor  # (listed)
    marks: Tensor  # (listed): 1 for a member of the target's set
    drawn: Tensor  # (drawn)
    grid: Tensor  # (targets, drawn) logits
    stands_for: Tensor  # (targets, drawn): how many classes; 0 if the pair is listed

    @classmethod
    def of(cls, scores: SetScores, sets: Tensor, drawn: Tensor, stands_for: Tensor) -> Self:
        """`drawn` are distinct classes in rising order, and each `stands_for` some number.

        Those two are on the host, where the cells are listed.
        """
        repeats, sets = scores.repeats, on_host(sets)
        is_member = (sets >= 0) & (sets < scores.outputs)
        owners, members = is_member.nonzero()[:, 0], sets[is_member]
        is_repeat, places = scores.find(owners, members)
        owners, new = owners[~is_repeat], members[~is_repeat]
        came_again = torch.zeros(len(repeats.classes)).index_fill_(0, places, 1)

        targets = torch.cat([on_host(repeats.targets), owners])
        classes = torch.cat([on_host(repeats.classes), new])
        logits = torch.cat([widened(repeats.logits), widened(scores.of_pairs(owners, new))])
        marks = torch.cat([came_again, torch.ones(len(new))]).to(logits.dtype)

        stands_for = stands_for.repeat(len(sets), 1)
        is_drawn, columns = places_in(drawn, classes)
        stands_for[targets[is_drawn], columns] = 0
        grid = widened(scores.as_new(drawn))
        return cls(*map(scores.sent, (targets, classes, logits, marks, drawn, grid, stands_for)))

    def losses(
        self,
        shifts: Tensor | None = None,
        *,
        is_fixed: bool = False,
        weights: Tensor | None = None,
        smoothing: float = 0,
    ) -> Tensor:
        """Each target's binary cross entropy, summed over all classes.

        Args:
            shifts: what to add to all of each target's logits.
            is_fixed: the gradient reaches only the `shifts`.
            weights: of each class's presence against its absence.
        """
        logits, grid = (part.detach() if is_fixed else part for part in (self.logits, self.grid))
        if shifts is not None:
            logits, grid = logits + shifts.index_select(0, self.targets), grid + shifts.unsqueeze(1)

        def entropies(logits: Tensor, marks: Tensor, classes: Tensor) -> Tensor:
            smoothed = (marks * (1 - smoothing) + smoothing / 2).expand_as(logits)
            presence = None if weights is None else weights[classes]
            return functional.binary_cross_entropy_with_logits(
                logits, smoothed, pos_weight=presence, reduction="none"
            )

        others = (entropies(grid, grid.new_zeros(()), self.drawn) * self.stands_for).sum(1)
        return others.index_add(0, self.targets, entropies(logits, self.marks, self.classes))
