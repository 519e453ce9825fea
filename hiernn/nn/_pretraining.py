"""A model that learns with no labels, by predicting each group and item from those around it.

Axes: nodes (the groups or items that are asked about), places (a field's values within them).

"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.errors import HiernnError
from hiernn.nn._encoder import Encoder, FieldValues
from hiernn.nn._heads import Head
from hiernn.nn._level import LevelSpec
from hiernn.nn._model import HierarchicalRNN, _read_levels
from hiernn.ragged import (
    SOLE_TARGET,
    Batch,
    FieldSpec,
    Ragged,
    offsets_of,
    on_host,
    owners_of,
    ranges,
    send,
)

_MOST_ASKED = 2_048  # of a batch's steps, for one question

# Beside a token's loss in nats, the squared error of a standardised reading is small.
_READING_WEIGHT, _LENGTH_WEIGHT = 4.0, 0.3


class _Question(NamedTuple):
    """Each step of a level is predicted from the step before it, and from that after it if it is read.

    If the question `is_distant`, it is from any earlier step and any later one instead.
    """

    level: int
    is_distant: bool = False


class PretrainingRNN(HierarchicalRNN):
    """Its head asks the questions, so a call gives the mean loss and no logits. `embed` is as usual.

    The forward half of a level's output knows only the steps so far, and the backward half only
    those to come. Taken from either side of a step, they know everything but that step.
    """

    def __init__(
        self, fields: Sequence[FieldSpec], outputs: int, levels: Sequence[LevelSpec], **options: Any
    ) -> None:
        super().__init__(fields, 1, levels, **options)
        # From its second layer on, a bidirectional RNN has seen every step. A stack has from its first.
        is_blind = [
            not (spec.bidirectional and (spec.num_layers > 1 or spec.is_stack)) for spec in levels
        ]
        if not is_blind[0]:
            raise HiernnError(
                "A bidirectional outer level would see what it is to predict, unless it is one plain "
                "layer of an RNN. Set model.outer.bidirectional=false."
            )
        self._questions = [_Question(0), _Question(0, is_distant=True)] + [
            _Question(level)
            for level, spec in enumerate(levels)
            if level and is_blind[level] and spec.is_ordered
        ]
        self.heads[SOLE_TARGET].output = nn.ModuleList(
            Contents(
                list(self.encoders)[level + 1 :],
                levels[level].output_size + (0 if level else self.encoders[0].size),
            )
            for level, _ in self._questions
        )

    def set_heads(self, heads: Mapping[str, Head]) -> None:
        super().set_heads(heads)
        self._wanted = [wanted._replace(steps=True) for wanted in self._wanted]

    def logits(self, inputs: Batch | Ragged | Tensor, *, blend: bool = True) -> dict[str, Tensor]:
        batch = self._as_batch(inputs)
        steps, _ = _read_levels(self, self._stages(batch, keeps_steps=len(self.levels) - 1))
        device = steps[0].device
        # The seed comes from the host's generator, which training sets from its position.
        draw = np.random.default_rng(int(torch.randint(2**31, ())) if self.training else 0)
        of_samples = [rows.expanded() for rows in self.encoders[0](batch)]
        natural = {level: batch._plans[level].unpack(steps[level]) for level, _ in self._questions}
        losses = []
        for (level, is_distant), contents in zip(self._questions, self.head, strict=True):
            offsets = batch.offsets[level].numpy()
            nodes = draw.permutation(offsets[-1])[:_MOST_ASKED]
            owners = owners_of(offsets)[nodes]
            sources = _around(nodes, offsets[owners], offsets[owners + 1], is_distant, draw)
            # Row 0 stands for the missing neighbour of a first or a last step.
            padded = functional.pad(natural[level], (0, 0, 1, 0))
            halves = padded.chunk(1 + self.bridges[level].bidirectional, 1)
            seen = [*zip(halves, sources, strict=False)]
            seen += [] if level else [(values, owners) for values in of_samples]
            parts = [rows.index_select(0, send(torch.from_numpy(at), device)) for rows, at in seen]
            contexts = self.dropout(torch.cat(parts, 1))
            losses.append(contents(list(self.encoders)[level + 1 :], batch, nodes, contexts))
        return dict.fromkeys(self.heads, torch.stack(losses).sum())


def _around(
    nodes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    is_distant: bool,
    draw: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """For each node, an earlier and a later one of its sequence, counted from 1; or 0 if there is none."""
    before, after = nodes - starts, ends - nodes - 1
    back, on = (1 + draw.integers(room.clip(1)) * is_distant for room in (before, after))
    return (1 + nodes - back) * (before > 0), (1 + nodes + on) * (after > 0)


class _Asked(NamedTuple):
    """Some nodes, and the `bounds` that divide a field's places among all the nodes of their depth."""

    contexts: Tensor
    nodes: np.ndarray
    bounds: np.ndarray

    def places(self) -> tuple[Tensor, Tensor]:
        """Each place of these nodes, after the row of its node's context."""
        rows, places = self._on_host()
        return self.on_device(rows), self.on_device(places)

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct ids at those places, which of them each place has, and their counts.

        They are found on the host, since a GPU would make it wait to learn how many there are.
        """
        own = on_host(ids).numpy()[self._on_host()[1]]
        distinct, columns, counts = np.unique(own, return_inverse=True, return_counts=True)
        return self.on_device(distinct), self.on_device(columns), self.on_device(counts)

    def _on_host(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.diff(self.bounds)[self.nodes]
        return np.arange(len(counts)).repeat(counts), ranges(self.bounds[self.nodes], counts)

    def on_device(self, values: np.ndarray) -> Tensor:
        return send(torch.from_numpy(values), self.contexts.device)


class _Numbers(nn.Module):
    """A node's first value is predicted apart, since for a time it says when the node begins."""

    def __init__(self, spec: FieldSpec, size: int, encoder: nn.Module) -> None:
        super().__init__()
        self.output = nn.Linear(size, 2 * spec.size)

    def forward(self, asked: _Asked, values: Tensor, encoder: nn.Module) -> Tensor:
        rows, places = asked.places()
        is_first = functional.pad(rows.diff(), (1, 0), value=1)[: len(rows)] > 0
        guesses = self.output(asked.contexts).unflatten(1, (2, -1))[rows, is_first.long()]
        errors = _error(guesses, values[places].view_as(guesses)).mean(1)
        return _mean(errors, is_first) + _mean(errors, ~is_first)


class _Tokens(nn.Module):
    """A softmax over the tokens that the asked nodes hold, so its cost does not grow with the vocabulary.

    Each logit starts from the token's count among them. The network then learns only what the
    context adds. Tokens are scored by the encoder's own vectors, which so learn from every use.
    """

    _VECTORS_PER_TOKEN = 1

    def __init__(self, spec: FieldSpec, size: int, encoder: nn.Module) -> None:
        super().__init__()
        features = int(encoder.size)  # type: ignore[arg-type]
        self.query = nn.Linear(size, features)
        # A user's own encoder has no table to share.
        rows = spec.size * self._VECTORS_PER_TOKEN
        self.table = None if isinstance(encoder, nn.Embedding) else nn.Embedding(rows, features)

    def forward(self, asked: _Asked, values: FieldValues, encoder: nn.Module) -> Tensor:
        rows, _ = asked.places()
        ids = values if isinstance(values, Tensor) else values[0]
        distinct, columns, counts = asked.distinct(ids)
        table = self.table or encoder
        assert isinstance(table, nn.Embedding)
        vectors = functional.embedding(
            distinct * self._VECTORS_PER_TOKEN, table.weight, sparse=table.sparse
        )
        logits = functional.linear(self.query(asked.contexts), vectors).float() + counts.log()
        return -logits.log_softmax(1)[rows, columns].sum() / max(len(rows), 1)


class _Bags(_Tokens):
    def forward(self, asked: _Asked, values: FieldValues, encoder: nn.Module) -> Tensor:
        members = on_host(values[1]).numpy()[asked.bounds]
        return super().forward(asked._replace(bounds=members), values, encoder)


class _Measurements(_Tokens):
    """Which quantities are measured, and the reading of each. Rare ones count for more than their share."""

    _VECTORS_PER_TOKEN = 3

    def __init__(self, spec: FieldSpec, size: int, encoder: nn.Module) -> None:
        super().__init__(spec, size, encoder)
        self.readings = nn.Parameter(torch.zeros(spec.size, 1 + size))

    def forward(self, asked: _Asked, values: FieldValues, encoder: nn.Module) -> Tensor:
        rows, places = asked.places()
        readings, is_missing = values[1][places].unbind(1)
        distinct, columns, counts = asked.distinct(values[0])
        own = self.readings[distinct]
        guesses = functional.linear(asked.contexts, own[:, 1:], own[:, 0])[rows, columns]
        error = _mean(_error(guesses, readings), (1 - is_missing) * counts[columns].rsqrt())
        return super().forward(asked, values, encoder) + _READING_WEIGHT * error


GUESSES: dict[str, type[_Numbers | _Tokens]] = {
    "token": _Tokens,
    "vector": _Numbers,
    "number": _Numbers,
    "bag": _Bags,
    "spelling": _Bags,
    "measurement": _Measurements,
}


class Contents(nn.Module):
    """The loss of predicting every field within some nodes at one `depth`, and a group's length.

    Args:
        encoders: the model's, from that depth down. They are given again with each call.
        size: the features of a context.
    """

    def __init__(self, encoders: Sequence[Encoder], size: int) -> None:
        super().__init__()
        self.depth = encoders[0].depth
        self.guesses = nn.ModuleList(
            GUESSES[spec.kind](spec, size, field) for _, spec, field in _fields(encoders)
        )
        self.length = nn.Linear(size, 1) if len(encoders) > 1 else None

    def forward(
        self, encoders: Sequence[Encoder], batch: Batch, nodes: np.ndarray, contexts: Tensor
    ) -> Tensor:
        bounds = {self.depth: offsets_of(np.ones(batch.count(self.depth), np.int64))}
        for depth in range(self.depth, len(batch.offsets)):
            bounds[depth + 1] = batch.offsets[depth].numpy()[bounds[depth]]
        losses = [
            guess(_Asked(contexts, nodes, bounds[depth]), batch.fields[spec.name], field)
            for guess, (depth, spec, field) in zip(self.guesses, _fields(encoders), strict=True)
        ]
        if self.length:
            lengths = send(
                torch.from_numpy(np.diff(bounds[self.depth + 1])[nodes]), contexts.device
            )
            errors = _error(self.length(contexts)[:, 0], lengths.log1p())
            losses.append(_LENGTH_WEIGHT * errors.sum() / max(len(nodes), 1))
        return torch.stack(losses).sum()


def _fields(encoders: Sequence[Encoder]) -> list[tuple[int, FieldSpec, nn.Module]]:
    return [
        (encoder.depth, spec, field)
        for encoder in encoders
        for spec, field in zip(encoder.specs, encoder.fields, strict=True)
    ]


def _error(guesses: Tensor, values: Tensor) -> Tensor:
    return functional.huber_loss(guesses.float(), values.float(), reduction="none")


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.float().sum().clamp(min=1)
