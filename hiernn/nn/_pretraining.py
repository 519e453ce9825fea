"""A model that learns with no labels, by predicting each group and item from those around it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.errors import HiernnError
from hiernn.nn._contents import Contents
from hiernn.nn._heads import Head
from hiernn.nn._level import LevelSpec
from hiernn.nn._model import HierarchicalRNN, _read_levels
from hiernn.ragged import Batch, FieldSpec, Ragged, owners_of, send

_MOST_ASKED = 2_048  # of a batch's steps, for one question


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
        # From its second layer on, a bidirectional RNN has seen every step.
        is_blind = [not (spec.bidirectional and spec.num_layers > 1) for spec in levels]
        if not is_blind[0]:
            raise HiernnError(
                "A bidirectional outer level of several layers would see what it is to predict."
            )
        self._questions = [_Question(0), _Question(0, is_distant=True)] + [
            _Question(level)
            for level, spec in enumerate(levels)
            if level and is_blind[level] and spec.cell != "none"
        ]
        self.head = nn.ModuleList(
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
