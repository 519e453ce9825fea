"""Levels that are stacks of layers of one width: a Transformer, a CNN, or any cell with residuals.

Each layer maps packed rows to packed rows. The state of an attention or a convolution is some earlier
steps, (steps, sequences, features), so it has one only where all sequences are of one length.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.nn._backends import Backend
from hiernn.nn._level import Level, LevelSpec, Noise, ProjectingLevel, plain_level, projected
from hiernn.nn._packed import Outputs, Rows, State, Wanted
from hiernn.nn._rnn import Dropout
from hiernn.ragged import Layout, Plan, offsets_of, owners_of, send

_HEADS = 4
_WIDENING = 2  # of a Transformer's feed-forward layer
_LONGEST_WAVE = 1_000  # The slowest pair of features turns by a radian in about so many steps.
_SPARE_CELLS = 256  # Attention costs the square of a length, so its buckets have little padding.


def build_level(input_size: int, spec: LevelSpec, noise: Noise, backend: Backend) -> Level:
    if spec.is_stack:
        level: Level = Stack(input_size, spec, noise, backend)
    else:
        level = plain_level(input_size, spec, noise, backend)
    level.units = spec.output_size * spec.num_layers
    return level


class Stack(ProjectingLevel):
    """With residuals, each layer reads a normalised copy of the rows, and its output is added to them."""

    def __init__(self, input_size: int, spec: LevelSpec, noise: Noise, backend: Backend) -> None:
        super().__init__()
        size, is_residual = spec.output_size, spec.residual or spec.cell == "transformer"
        self.entry, self.dropout = nn.Linear(input_size, size), Dropout(noise.dropout)
        self.layers = nn.ModuleList()
        for index in range(spec.num_layers):
            if spec.cell == "transformer":
                self.layers.extend([SelfAttention(size, spec.bidirectional), FeedForward(size)])
            elif spec.cell == "cnn":
                self.layers.append(Convolution(size, 2**index, spec.bidirectional))
            else:
                self.layers.append(plain_level(size, replace(spec, num_layers=1), noise, backend))
        count = (len(self.layers) + 1) * is_residual
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(count))
        self._depth = spec.num_layers

    def forward(
        self, rows: Rows | Sequence[Rows], plan: Plan, state: State, wanted: Wanted
    ) -> Outputs:
        steps, each = projected(rows, self.entry), len(state) // self._depth
        final: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            inputs = (
                self.norms[index](steps) if self.norms else self.dropout(steps) if index else steps
            )
            outputs = layer(Rows(inputs), plan, state[len(final) :][:each], Wanted())
            steps = steps + self.dropout(outputs.steps) if self.norms else outputs.steps
            final += outputs.state
        return Outputs(self.norms[-1](steps) if self.norms else steps, final)


class FeedForward(Level):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(size, _WIDENING * size)
        self.output = nn.Linear(_WIDENING * size, size)

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        return Outputs(self.output(self.hidden(rows.values).relu()))


class Convolution(Level):
    """A step reads itself and two others, `dilation` apart: one on each side, or else both before it."""

    def __init__(self, size: int, dilation: int, bidirectional: bool) -> None:
        super().__init__()
        self.shifts = dilation * (np.arange(3) - (1 if bidirectional else 2))
        self.linear = nn.Linear(len(self.shifts) * size, size)

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        values, sizes = rows.values, plan.step_sizes.numpy()
        if state:
            values = torch.cat([state[0].flatten(0, 1), values])
            sizes = np.append([plan.sequences] * len(state[0]), sizes)
        starts = offsets_of(sizes)
        new = np.arange(len(values) - len(rows.values), len(values))
        steps = owners_of(starts)[new, None]
        ranks, others = new[:, None] - starts[steps], (steps + self.shifts).clip(-1, len(sizes))
        # Row 0 stands for a step that a sequence does not have.
        index = np.where(ranks < np.append(sizes, 0)[others], 1 + starts[others] + ranks, 0)
        places = send(torch.from_numpy(index.ravel()), values.device)
        windows = functional.pad(values, (0, 0, 1, 0)).index_select(0, places)
        outputs = self.linear(windows.view(len(new), self.linear.in_features)).relu()
        if not _is_even(plan):
            return Outputs(outputs, state)
        return Outputs(outputs, [values.unflatten(0, (-1, plan.sequences))[self.shifts[0] :]])


class SelfAttention(Level):
    """Positions are rotary, so a step's weight depends on how far off it is, and not on where it is."""

    def __init__(self, size: int, bidirectional: bool) -> None:
        super().__init__()
        self.is_causal = not bidirectional
        self.heads = _HEADS
        self.pairs = math.ceil(size / _HEADS / 2)
        width = self.heads * 2 * self.pairs
        self.inputs, self.output = nn.Linear(size, 3 * width), nn.Linear(width, size)
        self.rates = _LONGEST_WAVE ** -(np.arange(self.pairs) / self.pairs)

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        projections = self.inputs(rows.values)
        if not len(projections):
            return Outputs(self.output(projections.chunk(3, 1)[0]), state)
        if _is_even(plan):
            mixed, known = self._attend(projections.unflatten(0, (-1, plan.sequences)), state)
            return Outputs(self.output(mixed), [known])
        # Only the attention itself is padded, and in buckets of similar lengths.
        layout = Layout.of(plan.step_sizes, plan.sequences, _SPARE_CELLS).sent_to(
            projections.device
        )
        areas, cells = [steps * count for steps, count in layout.buckets], layout.cells
        if len(cells):
            padded = projections.new_zeros(sum(areas), projections.shape[1])
            projections = padded.index_copy_(0, cells, projections)
        parts, first = [], 0
        for grid, (steps, count) in zip(projections.split(areas), layout.buckets, strict=True):
            lengths = layout.lengths[first : (first := first + count)]
            parts.append(self._attend(grid.unflatten(0, (steps, count)), (), lengths)[0])
        mixed = torch.cat(parts)
        return Outputs(self.output(mixed.index_select(0, cells) if len(cells) else mixed))

    def _attend(
        self, grid: Tensor, state: State, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """For a (steps, sequences, features) grid: its flat outputs, and all keys and values so far."""
        past = len(state[0]) if state else 0
        queries, keys, values = grid.unflatten(2, (3, self.heads, -1)).unbind(2)
        angles = np.arange(past, past + len(grid))[:, None, None, None] * self.rates
        turns = send(torch.from_numpy(np.exp(1j * angles).astype(np.complex64)), grid.device)
        queries, known = _turned(queries, turns), torch.cat([_turned(keys, turns), values], 2)
        known = torch.cat([state[0], known]) if state else known
        places, mask = torch.arange(len(known), device=grid.device), None
        if state:
            mask = places <= places[past:, None]
        elif lengths is not None and not self.is_causal:  # A causal step never reaches the padding.
            mask = (places < lengths[:, None])[:, None, None]
        queries, keys, values = (part.permute(1, 2, 0, 3) for part in (queries, *known.chunk(2, 2)))
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=self.is_causal and mask is None
        )
        return mixed.permute(2, 0, 1, 3).flatten(2).flatten(0, 1), known


def _turned(features: Tensor, turns: Tensor) -> Tensor:
    """Each pair of features is a complex number, which is turned by its step's angle."""
    wide = features.to(torch.promote_types(features.dtype, torch.float32))
    pairs = torch.view_as_complex(wide.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(features.dtype)


def _is_even(plan: Plan) -> bool:
    return bool(len(plan.step_sizes) and plan.step_sizes[-1] == plan.sequences)
