"""What the heads for the next set and the next item share. No array has a cell for every target and class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from hiernn.errors import HiernnError
from hiernn.ragged import NO_CLASS, Batch, Repeats, on_host, send


class RankingHead(nn.Module, ABC):
    """Called on the targets' contexts, it gives the queries that `scores` takes.

    Attributes:
        prior: for each class, a logit from how often training has it.
        probabilities: those of some logits.
    """

    prior: Tensor
    probabilities: Callable[[Tensor], Tensor]

    def scores(self, queries: Tensor, batch: Batch) -> "Scores[Self]":
        if batch._repeats is None:
            raise HiernnError(
                "A model that ranks what comes next needs its own DataModule's batches."
            )
        return self._scores(queries, torch.arange(len(queries)), batch._repeats)

    @abstractmethod
    def _scores(self, queries: Tensor, rows: Tensor, history: Repeats) -> "Scores[Self]": ...


_Head = TypeVar("_Head", bound=RankingHead, covariant=True)


@dataclass(frozen=True)
class Scores(ABC, Generic[_Head]):
    """Stands for a head's (targets, classes) logits, and computes those that are asked for.

    `rows` are its targets' places in the batch, whose repeats are in `history`.
    """

    head: _Head
    queries: Tensor
    rows: Tensor
    history: Repeats

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, index: int | slice | Tensor) -> Self:
        """The scores of some targets."""
        index = on_host(index) if isinstance(index, Tensor) else index
        chosen = torch.arange(len(self))[index].view(-1)
        return replace(self, queries=self.queries[self.sent(chosen)], rows=self.rows[chosen])

    def sent(self, tensor: Tensor) -> Tensor:
        return send(tensor, self.device)

    @property
    def device(self) -> torch.device:
        return self.queries.device

    @property
    def outputs(self) -> int:
        return len(self.head.prior)

    def sum(self) -> Tensor:
        """A number that is not finite if a target's context is not."""
        return self.queries.sum()

    @abstractmethod
    def at(self, classes: Tensor) -> Tensor:
        """The logits of some (targets, n) classes."""

    @abstractmethod
    def _blocks(self) -> Iterator[tuple[slice, int, Tensor]]: ...

    def blocks(self) -> Iterator[tuple[slice, int, Tensor]]:
        """All the logits, a block at a time: its targets, its first class, and its cells.

        A class that the ranking must leave out has minus infinity.
        """
        for rows, first, logits in self._blocks():
            yield rows, first, self.shortlisted(rows, first, logits)

    def shortlisted(self, rows: slice, first: int, logits: Tensor) -> Tensor:
        """One block's cells, changed in place."""
        if barred := self.history.barred:
            marks = barred(self.rows[rows].numpy(), range(first, first + logits.shape[1]))
            logits.masked_fill_(self.sent(torch.from_numpy(marks)), -torch.inf)
        return logits

    def whole(self) -> Tensor:
        """All the logits at once, which suits few targets or few classes."""
        whole = self._filled(self.outputs)
        for rows, first, logits in self.blocks():
            whole[rows, first : first + logits.shape[1]] = logits
        return whole

    def top(self, k: int) -> tuple[Tensor, Tensor]:
        """Each target's k greatest logits and their classes, the greatest first, or else `NO_CLASS`."""
        best = self._filled(min(k, self.outputs))
        classes = torch.zeros_like(best, dtype=torch.int64)
        for rows, first, logits in self.blocks():
            values, places = logits.topk(min(k, logits.shape[1]))
            best[rows], winners = torch.cat([best[rows], values], 1).topk(best.shape[1])
            classes[rows] = torch.cat([classes[rows], places + first], 1).gather(1, winners)
        return best, classes.masked_fill_(best.isneginf(), NO_CLASS)

    def _filled(self, columns: int) -> Tensor:
        dtype = torch.promote_types(self.queries.dtype, torch.float32)
        return self.queries.new_full((len(self), columns), -torch.inf, dtype=dtype)
