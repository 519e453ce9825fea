"""A set that is yet to come: a sigmoid for each class, of which a step computes only a few."""

# Its network gives `SetScores` where the other tasks have a tensor of logits.
# mypy: disable-error-code="override, arg-type, misc"

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn.data import MOST_CLASSES, NextSetTarget, Schema
from hiernn.errors import HiernnError
from hiernn.nn import BLOCK_TARGETS, CRF, SetScores, places_in
from hiernn.ragged import GROUP_CLASSES, UNLABELLED, Batch, on_host, owners_of
from hiernn.tasks._areas import Areas
from hiernn.tasks._metrics import F1, Accuracy, Loss, Metric
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._ranked import RankedTask
from hiernn.tasks._sets import SetTask, entropies
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import to_numpy, widened

_TRAINING_DRAWS = 1_024
_FEW_CLASSES = 100  # Of so few, each probability matters more than their order.
_SIZE_POWER = 0.7  # At 1, recall gains little more, and the probabilities get worse.
_LEAST_RECENCY = 0.05  # It keeps the early groups of a long history in use.
# A step scores all of a sample's most recent targets, unless that would pass its budget.
_RECENT_TARGETS = 16
_TARGETS_A_STEP = 512
_MEMBERS_KEPT, _MOST_SETS_KEPT = 10, 100_000


class NextSetTask(RankedTask, SetTask):
    """The loss is that of `SetTask`, with an unbiased estimate of what most classes add to it.

    The classes in a target or in its history are scored exactly. Of all the others a step draws a
    sample, and weighs each by the inverse of its chance of being drawn.
    """

    def __init__(self, target: NextSetTarget, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self._is_small = target.outputs <= MOST_CLASSES
        monitored = settings.monitor.removeprefix("val/")
        if not self._is_small and monitored != "loss" and monitored in self.monitorable:
            raise HiernnError(
                f"task.monitor={settings.monitor} is measured for up to {MOST_CLASSES:,} classes, "
                f"and there are {target.outputs:,}. Choose val/loss, val/recall@10 or val/ndcg@10."
            )
        self.headlines, self.most_kept = self._recalls, _MOST_SETS_KEPT
        self.ranks = max(self.ranks, min(_MEMBERS_KEPT, target.outputs))
        if self._is_small:  # Its tables have a cell for each class.
            self._most_rows = BLOCK_TARGETS
        self._usual_size = max(1, sum(target.class_counts) / target.labelled)

    def loss(self, logits: SetScores, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        target = on_host(batch.labels(self.name).values)
        is_labelled, ages = target[:, 0] != UNLABELLED, self._ages(batch)
        count = logits.sent(is_labelled.sum())
        is_kept, stands_for = self._thinned(is_labelled, ages)
        scores, sets = logits[is_kept], target[is_kept]
        drawn = self._drawn(_TRAINING_DRAWS, float(torch.rand(())))
        cells = _Cells.of(scores, sets, *drawn)
        smoothing = self.settings.label_smoothing
        losses = partial(cells.losses, weights=self.weights, smoothing=smoothing)
        if scores.outputs <= _FEW_CLASSES:
            return losses().sum(), count
        # The ranking learns from the emphasised loss. That biases its probabilities, so each
        # target's shift learns from the plain loss, which is also the value that is reported.
        emphasis = logits.sent(self._emphasis(sets, ages[is_kept]) * stands_for)
        stands_for = logits.sent(stands_for)
        emphasised = (losses(-scores.shifts) * emphasis).sum()
        plain = (losses(scores.shifts - scores.shifts.detach(), is_fixed=True) * stands_for).sum()
        return plain + (emphasised - emphasised.detach()), count

    def surprise(self, logits: SetScores, batch: Batch) -> np.ndarray:
        """The mean over a set's members, so that a large set is not odd for its size alone."""
        if not (self.target.shift and self.target.source):
            return super().surprise(logits, batch)
        classes, bounds = map(to_numpy, batch.fields[GROUP_CLASSES])
        groups, classes = np.unique([owners_of(bounds), classes], axis=1)  # A repeat is no member.
        has_past = ~np.isin(groups, batch.offsets[0].numpy())
        is_known = has_past & (classes >= 0) & (classes < self.target.outputs)
        losses = np.full(len(classes), self._surprise_of_unknown)
        pairs = map(torch.from_numpy, (groups[is_known] - 1, classes[is_known]))
        losses[is_known] = to_numpy(functional.softplus(-logits.of_pairs(*pairs)))
        totals = np.bincount(groups, has_past * losses, len(bounds) - 1)
        sizes = np.bincount(groups, has_past, len(bounds) - 1)
        return totals / np.where(sizes > 0, sizes, np.nan)

    def kept(self, table: Predictions) -> Predictions:
        return replace(table, values=None, chosen=None)

    def _metrics(self) -> list[Metric]:
        return [Loss(), Accuracy(), F1(are_exclusive=False), Areas(), *self._ranking_metrics()]

    def truth_of(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def _losses(self, logits: SetScores, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        # The draw is always the same, and a small catalogue is drawn whole.
        sets, drawn = on_host(batch.labels(self.name).values), self._drawn(MOST_CLASSES, phase=0.5)
        blocks = torch.from_numpy(rows).split(BLOCK_TARGETS)
        return torch.cat([_Cells.of(logits[own], sets[own], *drawn).losses() for own in blocks])

    def _answered(
        self, table: Predictions, logits: SetScores, batch: Batch, crf: CRF | None, rows: np.ndarray
    ) -> Predictions:
        if self._is_small and not logits.history.barred:
            return self.with_outputs(table, self.decode(logits, batch, crf, rows=rows))
        return replace(table, ranked=self.decode(logits, batch, crf, self.ranks, rows).classes)

    def _ages(self, batch: Batch) -> Tensor:
        """In a forecast, 1 for a sample's last target, 2 for the one before, and so on. Else 1."""
        target, offsets = batch.labels(self.name).values, batch.offsets[0]
        if not self.target.shift:
            return torch.ones(len(target), dtype=torch.int64)
        ages = offsets[1:].repeat_interleave(offsets.diff()) - 1 - torch.arange(len(target))
        return ages.clamp(min=1)

    def _thinned(self, is_labelled: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """Which targets a step scores, and how many each of those stands for.

        The targets of one long history are much alike, and each has very many repeats.
        """
        if self.target.outputs <= _FEW_CLASSES:
            return is_labelled, torch.ones_like(ages[is_labelled])
        chances = is_labelled * (_RECENT_TARGETS / ages).clamp(max=1)
        chances *= _TARGETS_A_STEP / chances.sum().clamp(min=_TARGETS_A_STEP)
        is_kept = torch.rand_like(chances) < chances
        return is_kept, 1 / chances[is_kept]

    def _emphasis(self, sets: Tensor, ages: Tensor) -> Tensor:
        """How much each target counts in learning to rank.

        A member of a small set is a greater share of its recall. And a sample's latest groups are
        the most like the one that is yet to come.
        """
        sizes = (sets >= 0).sum(1)
        smallness = (sizes > 0) * (self._usual_size / sizes.clamp(min=1)) ** _SIZE_POWER
        return smallness * (1 / ages + _LEAST_RECENCY)


class _Cells(NamedTuple):
    """The few pairs of a target and a class from which the loss is estimated.

    Each repeat and each member of a set is listed. A grid of drawn classes stands for the rest.
    """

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
        presence = (None, None) if weights is None else (weights[self.drawn], weights[self.classes])
        others = entropies(grid, grid.new_zeros(()), presence[0], smoothing) * self.stands_for
        listed = entropies(logits, self.marks, presence[1], smoothing)
        return others.sum(1).index_add(0, self.targets, listed)
