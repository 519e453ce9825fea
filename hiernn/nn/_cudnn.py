"""One RNN layer in the form that suits cuDNN, through torch's own operators.

torch picks cuDNN's persistent kernels, which keep the weights on chip, only for dense input. So
equal lengths are not packed, and unequal ones are padded into buckets where those kernels apply.
Each call is a single layer with no dropout, because cuDNN's own dropout makes the host wait for
the GPU after every reseeding.

Axes: rows (packed), cells (see `Layout`), directions, sequences, size (the hidden size).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from hiernn.nn._packed import Outputs, Rows, State, Wanted, by_role, check_shapes, state_parts
from hiernn.ragged import Layout

MOST_STEPS = 65_535  # in one call
DEVICES = ("cuda",)
# The largest hidden sizes for which torch picks the persistent kernels.
_PERSISTENT_FORWARD, _PERSISTENT_BACKWARD = 192, 128
# What padding adds to each gate, in torch's order. It shuts an LSTM's input gate and opens its
# forget gate, or opens a GRU's update gate. A sigmoid of this much is exactly 0 or 1.
_HOLDING = {"LSTM": (-1e4, 1e4, 0.0, 0.0), "GRU": (0.0, 1e4, 0.0)}
_ALIGNMENT = 8  # Tensor cores want a number of input features that is a multiple of this.


def cudnn_layer(
    mode: str,
    rows: Rows,
    layout: Layout,
    state: State,
    weights: Sequence[Tensor],
    state_shape: tuple[int, int, int],
    wanted: Wanted,
    *,
    stays_packed: bool = False,
) -> Outputs:
    """Run one layer in all of its directions. The arguments are those of `fused_layer`."""
    inputs, dtype = rows.expanded(), weights[0].dtype
    check_shapes(mode, inputs, weights, state, state_shape)
    trains = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (inputs, *state, *weights)
    )
    (directions, sequences, _), running = state_shape, int(layout.step_sizes[0])
    inner, has_state = _arithmetic(dtype), bool(state)
    with torch.autocast("cuda", enabled=False):
        inputs, state = inputs.to(inner), [part.to(inner) for part in state]
        state = state or [inputs.new_zeros(state_shape)] * state_parts(mode)
        cell = _Cell(mode, by_role(weights, directions), inner, trains)
        form = _packed if stays_packed else _best_form(cell, layout, has_state)
        steps, final = form(cell, inputs, layout, [part[:, :running] for part in state])
    if running < sequences:
        final = _updated(state, final)
    return Outputs(steps.to(dtype), [part.to(dtype) for part in final])


def call_unnarrowed(rnn: Callable[..., Any], packed: PackedSequence, *state: Any) -> Any:
    """`rnn(packed, *state)`, in float32 if autocast would run it in a float16 that nobody asked for."""
    is_narrowed = packed.data.device.type in DEVICES and torch.is_autocast_enabled("cuda")
    if not is_narrowed or torch.get_autocast_dtype("cuda") == torch.float16:
        return rnn(packed, *state)
    with torch.autocast("cuda", enabled=False):
        return rnn(packed.float(), *map(_in_float32, state))


def allows_tf32() -> bool:
    # This is `torch.backends.cudnn.rnn.fp32_precision`, which a submodule hides in torch 2.11.
    return torch._C._get_fp32_precision_getter("cuda", "rnn") == "tf32"


def _in_float32(state: Tensor | tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
    return state.float() if isinstance(state, Tensor) else tuple(part.float() for part in state)


def _arithmetic(dtype: torch.dtype) -> torch.dtype:
    """Autocast can give cuDNN float16 when bfloat16 was asked for, and so no loss is being scaled."""
    if dtype != torch.float64 and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
    return torch.float32 if dtype == torch.bfloat16 else dtype


@dataclass
class _Cell:
    mode: str
    roles: list[Sequence[Tensor]]  # See `by_role`.
    dtype: torch.dtype
    trains: bool

    @property
    def size(self) -> int:
        return self.roles[1][0].shape[1]

    @property
    def is_bidirectional(self) -> bool:
        return len(self.roles[0]) == 2

    def holding(self, extra: int) -> Self:
        """With `extra` more input features. Where the last is 1, the cell's memory stays as it is."""
        columns = self.roles[0][0].new_zeros(len(_HOLDING[self.mode]), self.size, extra)
        for gate, push in zip(columns, _HOLDING[self.mode], strict=True):
            if push:
                gate[:, -1].fill_(push)
        widened = [torch.cat([matrix, columns.flatten(0, 1)], 1) for matrix in self.roles[0]]
        return replace(self, roles=[widened, *self.roles[1:]])

    def bound(self) -> Callable[..., tuple[Tensor, State]]:
        """A function of the inputs, their step sizes if they are packed, and the state."""
        weights = self._flat_weights()

        def run(inputs: Tensor, step_sizes: Tensor | None, state: State) -> tuple[Tensor, State]:
            state = [part.contiguous() for part in state]
            # After the weights: it has biases, one layer and no dropout.
            options = (True, 1, 0.0, self.trains, self.is_bidirectional)
            arguments = (state if self.mode == "LSTM" else state[0], weights, *options)
            operator = getattr(torch, self.mode.lower())
            if step_sizes is None:
                steps, *final = operator(inputs, *arguments, False)
            else:
                steps, *final = operator(inputs, step_sizes, *arguments)
            return steps.flatten(0, -2), final

        return run

    def _flat_weights(self) -> list[Tensor]:
        """Views of one buffer in cuDNN's layout, without which each call would warn and copy them."""
        projecting, recurrent, *biases = self.roles
        biases = biases or [[matrix.new_zeros(len(matrix)) for matrix in recurrent]] * 2
        # cuDNN has all the matrices first. torch lists one direction's weights after the other's.
        pairs = [*zip(projecting, recurrent, strict=True), *zip(*biases, strict=True)]
        parts = [part for pair in pairs for part in pair]
        flat = torch.cat([part.flatten() for part in parts]).to(self.dtype)
        pieces = flat.split([part.numel() for part in parts])
        views = [piece.view_as(part) for piece, part in zip(pieces, parts, strict=True)]
        return [views[i] for i in (0, 1, 4, 5, 2, 3, 6, 7)] if self.is_bidirectional else views


_Form = Callable[[_Cell, Tensor, Layout, State], tuple[Tensor, State]]


def _best_form(cell: _Cell, layout: Layout, has_state: bool) -> _Form:
    if len(layout.step_sizes) > MOST_STEPS:
        return _packed
    if not len(layout.cells):
        return _dense
    persists = cell.size <= (_PERSISTENT_BACKWARD if cell.trains else _PERSISTENT_FORWARD)
    # The reverse direction reads the padding first, and an LSTM holds only its memory through that.
    would_forget = cell.mode == "LSTM" and cell.is_bidirectional and has_state
    can_pad = cell.mode in _HOLDING and not would_forget
    return _bucketed if can_pad and persists and cell.dtype != torch.float64 else _packed


def _dense(cell: _Cell, inputs: Tensor, layout: Layout, state: State) -> tuple[Tensor, State]:
    return cell.bound()(inputs.unflatten(0, layout.buckets[0]), None, state)


def _bucketed(cell: _Cell, inputs: Tensor, layout: Layout, state: State) -> tuple[Tensor, State]:
    """One more input feature marks the padding, so both directions are exact in a single call."""
    extra = _ALIGNMENT - inputs.shape[1] % _ALIGNMENT
    areas = [steps * sequences for steps, sequences in layout.buckets]
    cells = inputs.new_zeros(sum(areas), inputs.shape[1] + extra)
    cells[:, -1].fill_(1)
    cells.index_copy_(0, layout.cells, functional.pad(inputs, (0, extra)))

    run, widths = cell.holding(extra).bound(), [sequences for _, sequences in layout.buckets]
    states = zip(*(part.split(widths, 1) for part in state), strict=True)
    buckets = zip(cells.split(areas), layout.buckets, states, strict=True)
    outputs, finals = zip(
        *(run(grid.unflatten(0, shape), None, own) for grid, shape, own in buckets), strict=True
    )
    steps = torch.cat(outputs).index_select(0, layout.cells)
    final = [torch.cat(parts, 1) for parts in zip(*finals, strict=True)]
    if cell.mode == "LSTM":
        # Padding held the memory but not the output, so that is taken from each last step.
        ahead = steps[:, : cell.size].index_select(0, layout.last_rows)
        final[0] = torch.cat([ahead[None], final[0][1:]])
    return steps, final


def _packed(cell: _Cell, inputs: Tensor, layout: Layout, state: State) -> tuple[Tensor, State]:
    run = cell.bound()
    if len(layout.step_sizes) <= MOST_STEPS:
        return run(inputs, layout.step_sizes, state)
    sizes = layout.step_sizes.split(MOST_STEPS)
    spans = list(zip(inputs.split([int(own.sum()) for own in sizes]), sizes, strict=True))

    def sweep(spans: list[tuple[Tensor, Tensor]], state: State) -> tuple[list[Tensor], State]:
        outputs = []
        for span, own in spans:
            steps, final = run(span, own, [part[:, : int(own[0])] for part in state])
            outputs.append(steps)
            state = _updated(state, final)
        return outputs, state

    outputs, final = sweep(spans, state)
    if not cell.is_bidirectional:
        return torch.cat(outputs), final
    # torch cannot run the reverse direction alone, so each sweep runs both and keeps one.
    reverse_outputs, reverse_final = sweep(spans[::-1], state)
    halves = torch.cat(outputs)[:, : cell.size], torch.cat(reverse_outputs[::-1])[:, cell.size :]
    pairs = zip(final, reverse_final, strict=True)
    return torch.cat(halves, 1), [torch.stack([ahead[0], behind[1]]) for ahead, behind in pairs]


def _updated(state: State, leading: State) -> State:
    """`state`, with new values for its first sequences."""
    pairs = zip(leading, state, strict=True)
    return [torch.cat([new, old[:, new.shape[1] :]], 1) for new, old in pairs]
