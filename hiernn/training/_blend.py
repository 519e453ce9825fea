"""Choosing the RNN's share of each blend, in the same pass over validation that scores it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor, distributed

from hiernn.nn import Head
from hiernn.ragged import Batch
from hiernn.tasks import Task

_SHARES = [eighths / 8 for eighths in range(9)]
_LEAST_GAIN = 0.0005  # An RNN that lowers the loss by a smaller part of it gets no share.
# Summaries that beat a constant by less have found nothing, so only the RNN can.
_LEAST_EXPLAINED = 0.02
_MOST_HELD = 4_000_000  # items and logits


class ShareChoice:
    """It holds both halves' logits until the shares are known, and they can be blended.

    Args:
        heads: those that have summaries, by target.
    """

    def __init__(
        self, heads: Mapping[str, Head], tasks: Mapping[str, Task], device: torch.device
    ) -> None:
        self._heads, self._tasks = heads, tasks
        # last, a constant's
        self._losses = torch.zeros(len(heads), len(_SHARES) + 1, device=device)
        self._held: list[tuple[str, Tensor, Tensor, Batch]] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        """Of a very large split, the batches so far have to choose."""
        return self._size > _MOST_HELD

    def add(self, batch: Batch, rnn_logits: Mapping[str, Tensor]) -> None:
        for losses, (name, head) in zip(self._losses, self._heads.items(), strict=True):
            task, nets, theirs = self._tasks[name], head.summary_nets, rnn_logits[name]
            assert nets
            own, scored = nets(batch).mean(0, keepdim=True), task.learnable(task.scored(batch))
            usual = task.usual_logits()
            constant = torch.zeros_like(theirs) + (0 if usual is None else usual.to(theirs))
            tried = [*(nets.blend(own, theirs, share) for share in _SHARES), constant]
            losses += torch.stack([task.loss(one, scored, head.crf)[0] for one in tried])
            self._held.append((name, own, theirs, replace(batch, fields={})))
            self._size += 2 * theirs.numel()
        self._size += batch.count(len(batch.offsets))

    def choose(self, world_size: int) -> tuple[dict[str, float], bool]:
        """The shares with the least loss over all ranks, and whether the summaries can do alone."""
        if world_size > 1:
            distributed.all_reduce(self._losses)
        shares, suffice = {}, True
        each = self._losses.nan_to_num(torch.inf).tolist()
        for name, (*losses, constant) in zip(self._heads, each, strict=True):
            has_gain = min(losses) < losses[0] - _LEAST_GAIN * abs(min(losses))
            shares[name] = _SHARES[losses.index(min(losses))] if has_gain else 0
            suffice &= not has_gain and losses[0] < constant - _LEAST_EXPLAINED * abs(constant)
        return shares, suffice

    def blended(self) -> Iterator[tuple[str, Tensor, Batch]]:
        """Each target's logits for each batch, at the shares that the heads now have."""
        for name, own, theirs, batch in self._held:
            nets = self._heads[name].summary_nets
            assert nets
            yield name, nets.blend(own, theirs), batch
