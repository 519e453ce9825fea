"""The head for the next item, out of a catalogue of any size.

A class's logit is its popularity, plus the product of a query and its vector. A class that the sample
has had gets a further term, from how often and how lately it came.

The next item may go on with the current group, or open a new one, and those are different questions.
Each such *way* has a query of its own. Training knows the way, and a prediction mixes them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.nn._rnn import Dropout
from hiernn.nn._scores import RankingHead, Scores
from hiernn.nn._softmax_loss import Cells, block_rows, linear, softmax_loss
from hiernn.ragged import (
    RECENT_ITEMS,
    REPEAT_FEATURES,
    ItemRepeats,
    Repeats,
    offsets_of,
    ranges,
    send,
)

_AS_IF_NEW = 0.3  # the share of the classes that a training step knows by their attributes alone


class ClassVectors(nn.Module):
    """A class's vector is that of its own token, plus the mean vector of each of its attributes.

    Args:
        tables: the encoders of those inputs, so that a vector learns from its every use.
        tokens: for each table, the classes' tokens, and the offsets that divide them by class.
        end: the class that stands for the end of a sample, if one does.
    """

    def __init__(
        self,
        tables: Sequence[nn.Embedding],
        tokens: Sequence[tuple[np.ndarray, np.ndarray]],
        end: int | None,
    ) -> None:
        super().__init__()
        self.tables, self._tokens, self._end = nn.ModuleList(tables), tokens, end
        self.size = tables[0].embedding_dim
        self.end = None if end is None else nn.Parameter(torch.zeros(self.size))

    def forward(self, classes: np.ndarray) -> Tensor:
        """A class that the model lacks has a vector of zeros."""
        device, terms = next(self.parameters()).device, []
        for table, (ids, bounds) in zip(self.tables, self._tokens, strict=True):
            assert isinstance(table, nn.Embedding)
            starts, stops = (bounds.take(at, mode="clip") for at in (classes, classes + 1))
            bags = ids[ranges(starts, stops - starts)], offsets_of(stops - starts)[:-1]
            members, offsets = (send(torch.from_numpy(part), device) for part in bags)
            terms.append(
                functional.embedding_bag(members, table.weight, offsets, sparse=table.sparse)
            )
        if self.training and len(terms) > 1:
            terms[0] = terms[0] * (torch.rand(len(classes), 1, device=device) > _AS_IF_NEW)
        if self.end is not None:
            terms.append(send(torch.from_numpy(classes == self._end), device)[:, None] * self.end)
        return sum(terms[1:], terms[0])


class ItemHead(RankingHead):
    """
    Args:
        size: the context's features.
        ways: the number of levels. Way 0 stays in the innermost group, and way n ends n groups.
        wait_size: the outputs for the wait before the next item, which depend on its class and its way.
    """

    probabilities = staticmethod(torch.exp)

    def __init__(
        self,
        size: int,
        vectors: ClassVectors,
        prior: Tensor,
        ways: int,
        dropout: float,
        wait_size: int = 0,
    ) -> None:
        super().__init__()
        self.vectors, self.ways, width = vectors, ways, vectors.size
        self.register_buffer("prior", prior, persistent=False)
        self.project, self.dropout = nn.Linear(size, width), Dropout(dropout)
        self.lag_weights = nn.Parameter(
            torch.ones(width) / torch.arange(1, RECENT_ITEMS + 1)[:, None]
        )
        self.state_norm, self.query_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.way_shifts = nn.Parameter(torch.randn(ways, 2 * width) / 2)
        self.way_logits = nn.Linear(width, ways)
        self.repeat_weights = nn.Linear(2 * width, REPEAT_FEATURES)
        nn.init.zeros_(self.repeat_weights.weight)
        if wait_size:
            self.wait_hidden = nn.Linear(2 * width, 2 * width)
            self.wait_output = nn.Linear(2 * width, wait_size)

    def ignore_history(self) -> None:
        """A repeat is then scored as any other class."""
        for weight in self.repeat_weights.parameters():
            nn.init.zeros_(weight).requires_grad_(False)

    def forward(self, context: Tensor) -> Tensor:
        return self.project(context)

    def _scores(self, queries: Tensor, rows: Tensor, history: Repeats) -> "ItemScores":
        assert isinstance(history, ItemRepeats)
        # The latest items say most about the next, so they also have a path around the RNN.
        classes, places = np.unique(history.recent(), return_inverse=True)
        index = send(torch.from_numpy(places).view(-1, RECENT_ITEMS), queries.device)
        recent = (functional.embedding(index, self.vectors(classes)) * self.lag_weights).sum(1)
        states = self.state_norm(queries + self.dropout(recent))
        return ItemScores(self, states, rows, history)

    def asked(self, states: Tensor, ways: Tensor | int) -> tuple[Tensor, Tensor]:
        """Given each target's way: its query, and its weight for each feature of a repeat."""
        hidden = functional.gelu(self.expand(states) + self.way_shifts[ways])
        queries = self.query_norm(states + self.dropout(self.contract(self.dropout(hidden))))
        return queries, self.repeat_weights(hidden)


@dataclass(frozen=True)
class ItemScores(Scores[ItemHead]):
    """Its logits are log probabilities. They are those given one `way`, if it is set."""

    way: int | None = None

    def loss(self, truth: np.ndarray, ways: Tensor, classes: np.ndarray, weights: Tensor) -> Tensor:
        """The negative log likelihood of the targets' classes and ways, summed.

        Args:
            classes: the softmax is over these, in rising order. They include the truth and all repeats.
            weights: how many classes each of those stands for.
        """
        head, ways = self.head, self.sent(ways)
        queries, repeat_weights = head.asked(self.queries, ways)
        cells, added = self._repeats(repeat_weights)
        columns = np.zeros(self.outputs, np.int64)
        columns[classes] = np.arange(len(classes))
        biases = head.prior[self.sent(torch.from_numpy(classes))] + self.sent(weights.log())
        wanted = self.sent(torch.from_numpy(columns[truth]))
        cells = cells._replace(classes=columns[cells.classes])
        # Rare classes are otherwise learned by heart.
        vectors = head.dropout(head.vectors(classes))
        of_classes = softmax_loss(queries, vectors, biases, wanted, cells, added)
        return of_classes + functional.nll_loss(self.way_logits(), ways, reduction="sum")

    def wait_outputs(self, classes: np.ndarray, ways: Tensor | int) -> Tensor:
        head, vectors = self.head, self.head.vectors(classes)
        both = torch.cat([self.queries, functional.layer_norm(vectors, vectors.shape[1:])], 1)
        return head.wait_output(
            head.dropout(functional.gelu(head.wait_hidden(both) + head.way_shifts[ways]))
        )

    @property
    def ways(self) -> Sequence[int]:
        return range(self.head.ways) if self.way is None else [self.way]

    def given(self, way: int) -> Self:
        return replace(self, way=way)

    def way_logits(self) -> Tensor:
        """(targets, ways) log probabilities."""
        return self.head.way_logits(self.queries).log_softmax(1, self._filled(0).dtype)

    def at(self, classes: Tensor) -> Tensor:
        found = self._filled(classes.shape[1])
        for rows, _, logits in self._blocks():
            found[rows] = logits.gather(1, self.sent(classes[rows]))
        return found

    def _blocks(self) -> Iterator[tuple[slice, int, Tensor]]:
        vectors = self.head.vectors(np.arange(self.outputs))
        size = block_rows(self.outputs, self.device)
        ways = self.ways
        # Listing repeats takes a pass over the batch's history, so that is done for many blocks at once.
        for first in range(0, len(self), 16 * size):
            part = self[first : first + 16 * size]
            shares, described = part.way_logits(), self.history.described(part.rows.numpy())
            asked = [self.head.asked(part.queries, way) for way in ways]
            repeats = [part._repeats(weights, described) for _, weights in asked]
            for start in range(0, len(part), size):
                rows, total = slice(start, start + size), None
                for way, (queries, _), (cells, added) in zip(ways, asked, repeats, strict=True):
                    own = slice(*np.searchsorted(cells.targets, [start, start + size]))
                    flat = (cells.targets[own] - start) * self.outputs + cells.classes[own]
                    logits = linear(queries[rows], vectors, self.head.prior)
                    logits = logits.to(shares.dtype)
                    logits.view(-1).index_add_(0, self.sent(torch.from_numpy(flat)), added[own])
                    logits = logits.log_softmax(1)
                    if len(ways) > 1:
                        logits += shares[rows, way, None]
                    total = logits if total is None else total.logaddexp(logits)
                assert total is not None
                yield slice(first + start, first + start + len(total)), 0, total

    def _repeats(
        self, weights: Tensor, described: tuple[np.ndarray, ...] = ()
    ) -> tuple[Cells, Tensor]:
        """The cells of the classes that the targets have had, and what is added to their logits."""
        targets, classes, features = described or self.history.described(self.rows.numpy())
        weights = weights.to(self._filled(0).dtype)
        own = weights.index_select(0, self.sent(torch.from_numpy(targets)))
        return Cells(targets, classes), (own * self.sent(torch.from_numpy(features))).sum(1)
