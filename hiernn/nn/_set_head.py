"""The head for a set that is yet to come, out of a catalogue of any size.

A class that the sample has not had gets the RNN's *taste* for it: the product of a query and the
class's vector. A *repeat* gets its logit from a small network instead, which reads how often and
how lately the class came. No array here has a cell for every target and class.

Indices are worked out on the host and then sent, so that a GPU never has to report a size.

Axes: targets, classes, repeats, features.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.nn._scores import RankingHead, Scores
from hiernn.ragged import Repeats, on_host, send

_VECTOR_SIZE = 32
_HIDDEN_SIZE = 32
# A catalogue is scanned in blocks of this many targets by this many classes.
BLOCK_TARGETS, BLOCK_CLASSES = 256, 16_384


class ClassTable(nn.Embedding):
    """For each class: its vector, its bias, and its leaning to be repeated."""


class SetHead(RankingHead):
    """
    Args:
        size, outputs: the context's features, and the number of classes.
        prior: each class's log odds of being in a training set.
        features: how many numbers describe a repeat, or 0 to take every class for new.
        reads_context: if not, the RNN has no say.
    """

    # A query is a taste, and then the context's say in repeats. A taste is a vector, a weight on
    # popularity, a level that all new classes share, and a shift that repeats share too.
    vector_size, taste_size = _VECTOR_SIZE, _VECTOR_SIZE + 3
    probabilities = staticmethod(torch.sigmoid)

    def __init__(
        self, size: int, outputs: int, *, prior: Tensor, features: int, reads_context: bool = True
    ) -> None:
        super().__init__()
        self.reads_context, self.reads_history = reads_context, features > 0
        self.register_buffer("prior", prior, persistent=False)
        self._usual_prior = float((prior.softmax(0) * prior).sum())
        rows = torch.empty(outputs, _VECTOR_SIZE + 2).normal_(std=0.01)
        self.table = ClassTable.from_pretrained(rows, freeze=False)
        self.query = nn.Linear(size, self.taste_size + _HIDDEN_SIZE * self.reads_history)
        if self.reads_history:
            self.repeat_in = nn.Linear(features + 3, _HIDDEN_SIZE)
            self.repeat_out = nn.Linear(_HIDDEN_SIZE, 1)
            # Training starts from the features' own first guess, which is a fair ranking already.
            for weight in self.repeat_out.parameters():
                nn.init.zeros_(weight)

    def forward(self, context: Tensor) -> Tensor:
        # Multiplying by zero keeps the RNN's weights in the graph, which DDP expects.
        return self.query(context if self.reads_context else context * 0)

    def _scores(self, queries: Tensor, rows: Tensor, history: Repeats) -> "SetScores":
        return SetScores(self, queries, rows, history)

    def of_new(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's vector and constant. Its logit is that vector times a taste, plus the constant."""
        vectors, bias, _, popularity = self._look_up(classes)
        vectors = torch.cat([vectors, popularity / 4, torch.ones_like(bias).expand(-1, 2)], 1)
        return vectors, (bias + popularity + self._usual_prior)[:, 0]

    def of_repeats(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's vector, and the traits that join the features of its repeats."""
        vectors, _, leaning, popularity = self._look_up(classes)
        return vectors, torch.cat([popularity / 2, leaning], 1)

    def repeat_logits(
        self, queries: Tensor, targets: Tensor, classes: Tensor, features: Tensor
    ) -> Tensor:
        if not self.reads_history:
            return queries.new_zeros(0)
        vectors, traits = self.of_repeats(classes)
        taste = queries[:, :_VECTOR_SIZE].index_select(0, targets)
        gate = queries[:, self.taste_size :].index_select(0, targets)
        liking = (taste * vectors).sum(1, keepdim=True)
        inputs = torch.cat([features.to(liking.dtype), traits, liking], 1)
        logits = self.repeat_out(functional.relu(self.repeat_in(inputs) + gate))[:, 0]
        return features[:, -1] + logits + queries[:, self.taste_size - 1].index_select(0, targets)

    def _look_up(self, classes: Tensor) -> tuple[Tensor, ...]:
        """The parts of each class's row, and its popularity against the usual."""
        found = on_host(classes).unique(return_inverse=True)
        distinct, index = (send(part, self.prior.device) for part in found)
        rows = self.table(distinct).index_select(0, index)
        popularity = (self.prior[distinct][index, None] - self._usual_prior).to(rows.dtype)
        return *rows.split([_VECTOR_SIZE, 1, 1], 1), popularity


class ScoredRepeats(NamedTuple):
    """By target, and then by class."""

    targets: Tensor
    classes: Tensor
    logits: Tensor


@dataclass(frozen=True)
class SetScores(Scores[SetHead]):
    @property
    def tastes(self) -> Tensor:
        return self.queries[:, : self.head.taste_size]

    @property
    def shifts(self) -> Tensor:
        """The part of each target's logits that all classes share. It leaves their order alone."""
        return self.tastes[:, -1]

    @cached_property
    def repeats(self) -> ScoredRepeats:
        rows = self.rows if self.head.reads_history else self.rows[:0]
        described = self.history.described(rows.numpy())
        targets, classes, features = (self.sent(torch.from_numpy(part)) for part in described)
        logits = self.head.repeat_logits(self.queries, targets, classes, features)
        return ScoredRepeats(targets, classes, logits)

    def find(self, targets: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """On the host: which of some pairs of a target and a class are repeats, and their places."""
        keys = on_host(self.repeats.targets) * self.outputs + on_host(self.repeats.classes)
        return places_in(keys, on_host(targets) * self.outputs + on_host(classes))

    def of_pairs(self, targets: Tensor, classes: Tensor) -> Tensor:
        vectors, constants = self.head.of_new(classes)
        logits = (self.tastes.index_select(0, self.sent(targets)) * vectors).sum(1) + constants
        is_repeat, places = self.find(targets, classes)
        repeated = self.repeats.logits[self.sent(places)].to(logits.dtype)
        return logits.index_copy(0, self.sent(is_repeat.nonzero()[:, 0]), repeated)

    def at(self, classes: Tensor) -> Tensor:
        targets = torch.arange(len(self)).repeat_interleave(classes.shape[1])
        return self.of_pairs(targets, classes.flatten()).view(classes.shape)

    def as_new(self, classes: Tensor) -> Tensor:
        """The (targets, n) logits that n classes would have if they were new to every target."""
        return functional.linear(self.tastes, *self.head.of_new(classes))

    def _blocks(self) -> Iterator[tuple[slice, int, Tensor]]:
        repeats = self.repeats
        starts = torch.arange(0, len(self) + BLOCK_TARGETS, BLOCK_TARGETS, device=self.device)
        bounds = list(pairwise(torch.searchsorted(repeats.targets, starts).tolist()))
        for first in range(0, self.outputs, BLOCK_CLASSES):
            stop = min(first + BLOCK_CLASSES, self.outputs)
            vectors, constants = self.head.of_new(torch.arange(first, stop))
            for start, own in zip(range(0, len(self), BLOCK_TARGETS), bounds, strict=True):
                rows = slice(start, start + BLOCK_TARGETS)
                logits = functional.linear(self.tastes[rows], vectors, constants)
                targets, classes, values = (column[slice(*own)] for column in repeats)
                is_within = (classes >= first) & (classes < stop)
                cells = targets[is_within] - start, classes[is_within] - first
                yield rows, first, logits.index_put_(cells, values[is_within].to(logits.dtype))


def places_in(rising: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Which of `values` are among some distinct `rising` ones, and the places of those."""
    places = torch.searchsorted(rising, values.contiguous())
    is_found = functional.pad(rising, (0, 1), value=-1)[places] == values
    return is_found, places[is_found]
