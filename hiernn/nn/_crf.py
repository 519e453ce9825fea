"""A linear-chain conditional random field, on packed rows.

Axes: rows (targets, in packed order), sequences (longest first), classes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hiernn.ragged import UNLABELLED, Batch, Plan

_ILLEGAL = 1e4  # what an illegal step takes from a path's score


class _Scores(NamedTuple):
    transitions: Tensor
    start: Tensor
    end: Tensor

    def forward(
        self,
        steps: Sequence[Tensor],
        over_paths: Callable[[Tensor, int], Tensor],
        *,
        is_relative: bool = False,
    ) -> list[Tensor]:
        """For each step, the score of the paths that reach each class there.

        Relative scores keep their precision in a chain of any length.
        """
        scores = [steps[0] + self.start]
        for step in steps[1:]:
            earlier = scores[-1][: len(step)]
            if is_relative:
                earlier = earlier - earlier.amax(-1, keepdim=True)
            scores.append(step + over_paths(earlier.unsqueeze(-1) + self.transitions, -2))
        return scores

    def or_ending(self, going_on: Tensor, sequences: int) -> Tensor:
        """The scores of the sequences that have another step, then `end` for those that have not."""
        return torch.cat([going_on, self.end.expand(sequences - len(going_on), -1)])


class CRF(nn.Module):
    """Scores the labels of a sequence together. `HierarchicalRNN(..., crf=True)` has one as `crf`.

    A path's score is the sum of its logits, of `transitions[earlier, later]` between neighbours,
    and of `start` and `end`. Each chain is the targets that share a parent. Every method takes the
    model's (targets, classes) logits, and the batch that they came from.

    Attributes:
        is_legal: `[earlier, later]`, where the last row is a chain's start and the last column its end.
            `viterbi` and `marginals` keep to it. The loss does not, so a faulty label does no harm.
    """

    is_legal: Tensor

    def __init__(self, classes: int, target_depth: int) -> None:
        super().__init__()
        self._level = target_depth - 1
        self.transitions = nn.Parameter(torch.zeros(classes, classes))
        self.start = nn.Parameter(torch.zeros(classes))
        self.end = nn.Parameter(torch.zeros(classes))
        self.register_buffer(
            "is_legal", torch.ones(classes + 1, classes + 1).bool(), persistent=False
        )

    def _scores(self, *, keeps_legal: bool) -> _Scores:
        costs = ~self.is_legal * (_ILLEGAL * keeps_legal)
        return _Scores(
            self.transitions - costs[:-1, :-1],
            self.start - costs[-1, :-1],
            self.end - costs[:-1, -1],
        )

    def loss(self, logits: Tensor, batch: Batch, target: Tensor) -> Tensor:
        """The negative log-likelihood, summed over chains. A target of -100 may be any class."""
        plan, rows = self._packed(logits, batch)
        if not len(rows):
            # An empty sum joins each weight to the graph, so it gets a zero gradient and not None.
            return rows.sum() + sum(weight[:0].sum() for weight in self.parameters())
        return self._chain_losses(rows, plan, plan.pack(target)).sum()

    def shared_losses(self, logits: Tensor, batch: Batch, target: Tensor) -> Tensor:
        """(targets): each chain's loss, divided equally among its labelled targets."""
        plan, rows = self._packed(logits, batch)
        if not len(rows):
            return rows.sum(1)
        labels = plan.pack(target)
        losses = self._chain_losses(rows, plan, labels)
        chains = torch.cat([torch.arange(size) for size in plan.step_sizes.tolist()]).to(
            rows.device
        )
        is_labelled = labels != UNLABELLED
        counts = torch.bincount(chains[is_labelled], minlength=len(losses)).clamp(min=1)
        return plan.unpack((losses / counts)[chains] * is_labelled)

    def _chain_losses(self, rows: Tensor, plan: Plan, labels: Tensor) -> Tensor:
        """The longest chain's comes first."""
        labels, classes = labels.unsqueeze(1), torch.arange(rows.shape[1], device=rows.device)
        is_ruled_out = (labels != classes) & (labels != UNLABELLED)
        both = torch.stack([rows, rows.masked_fill(is_ruled_out, -torch.inf)], 1)
        scores = self._scores(keeps_legal=False)
        finals = _finals(scores.forward(_by_step(both, plan), torch.logsumexp))
        all_paths, labelled_paths = (finals + scores.end).logsumexp(-1).unbind(1)
        return all_paths - labelled_paths

    def marginals(self, logits: Tensor, batch: Batch) -> Tensor:
        """(targets, classes): the probability of each class, over all paths."""
        plan, rows = self._packed(logits, batch)
        if not len(rows):
            return rows
        steps, scores = _by_step(rows, plan), self._scores(keeps_legal=True)
        futures = [scores.end.expand_as(steps[-1])]
        for step, later in zip(steps[-2::-1], steps[:0:-1], strict=True):
            going_on = (scores.transitions + (later + futures[-1]).unsqueeze(1)).logsumexp(2)
            futures.append(scores.or_ending(going_on - going_on.amax(1, keepdim=True), len(step)))
        pasts = scores.forward(steps, torch.logsumexp, is_relative=True)
        return plan.unpack((torch.cat(pasts) + torch.cat(futures[::-1])).softmax(1))

    @torch.no_grad()
    def viterbi(self, logits: Tensor, batch: Batch) -> Tensor:
        """(targets): the classes of each chain's best path."""
        plan, rows = self._packed(logits, batch)
        path = [torch.zeros(0, dtype=torch.int64, device=rows.device)]
        if len(rows):
            scores = self._scores(keeps_legal=True)
            for best in reversed(
                scores.forward(_by_step(rows, plan), torch.amax, is_relative=True)
            ):
                onward = scores.or_ending(scores.transitions.T[path[-1]], len(best))
                path.append((best + onward).argmax(1))
        return plan.unpack(torch.cat(path[::-1]))

    def _packed(self, logits: Tensor, batch: Batch) -> tuple[Plan, Tensor]:
        plan = batch._plans[self._level]
        return plan, plan.pack(logits.to(torch.promote_types(logits.dtype, torch.float32)))


def _by_step(rows: Tensor, plan: Plan) -> Sequence[Tensor]:
    return rows.split(plan.step_sizes.tolist())


def _finals(scores: Sequence[Tensor]) -> Tensor:
    """Each sequence's row at its last step, the longest first."""
    going_on = [*map(len, scores[1:]), 0]
    ending = [
        step[count:] for step, count in zip(scores, going_on, strict=True) if count < len(step)
    ]
    return torch.cat(ending[::-1])
