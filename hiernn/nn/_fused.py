"""One RNN layer on the compiled kernels, as a differentiable function.

Axes: rows (steps of sequences, in packed order), directions, sequences, hidden.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn.errors import HiernnError
from hiernn.kernels import cells
from hiernn.kernels.launch import launch
from hiernn.kernels.matmul import PANEL, fill_panels
from hiernn.kernels.recurrence import Layer
from hiernn.nn import _buffers

_CELLS = {
    "LSTM": cells.LSTM,
    "GRU": cells.GRU,
    "RNN_TANH": cells.RNN_TANH,
    "RNN_RELU": cells.RNN_RELU,
}


class _Call(NamedTuple):
    """The arguments that have no gradient."""

    mode: str
    step_sizes: Tensor
    sequences: int
    directions: int
    wants_outputs: bool
    wants_gradients: bool


def fused_layer(
    mode: str,
    inputs: Tensor,
    step_sizes: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    *,
    sequences: int,
    directions: int,
    wants_outputs: bool,
) -> tuple[Tensor, list[Tensor]]:
    """Run one layer in all of its directions.

    Args:
        mode: torch's name for the cell.
        inputs: (rows, features).
        step_sizes: (steps), how many sequences have each step.
        state: the initial (directions, sequences, hidden) tensors; none for zeros.
        weights: in the order of torch's parameters.
        sequences: how many there are. Those beyond `step_sizes[0]` are empty.

    Returns:
        The (rows, directions * hidden) outputs, with no rows unless wanted, and the final state.
    """
    _check_shapes(mode, weights, directions, state)
    wants_gradients = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (inputs, *state, *weights)
    )
    call = _Call(mode, step_sizes, sequences, directions, wants_outputs, wants_gradients)
    hidden, memory = (*state, None, None)[:2]
    outputs, hidden, memory = _FusedLayer.apply(call, inputs, hidden, memory, *weights)
    return outputs, [hidden, memory] if mode == "LSTM" else [hidden]


def _check_shapes(
    mode: str, weights: Sequence[Tensor], directions: int, state: Sequence[Tensor]
) -> None:
    """The kernels trust these sizes, and anyone can assign to a module's weights."""
    size = (state[0] if state else weights[1]).shape[-1]
    width = {"LSTM": 4, "GRU": 3}.get(mode, 1) * size
    one_way = [(width, weights[0].shape[-1]), (width, size), (width,), (width,)][
        : len(weights) // directions
    ]
    if (shapes := [tuple(weight.shape) for weight in weights]) != one_way * directions:
        raise HiernnError(
            f"The weights of this {mode} should have shapes {one_way * directions}, not {shapes}."
        )


class _FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: _Call,
        inputs: Tensor,
        hidden: Tensor | None,
        memory: Tensor | None,
        *weights: Tensor,
    ) -> tuple[Tensor, ...]:
        results, tape = _forward(call, inputs, hidden, memory, *weights)
        ctx.call, ctx.tape_is_spent = call, False
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tape, inputs, hidden, memory, *weights)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        tape, arguments = _Tape(*saved[:3]), saved[3:]
        needed = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():  # create_graph=True
            return None, *_differentiable_backward(ctx.call, arguments, gradients, needed)
        if ctx.tape_is_spent:  # retain_graph=True: the last backward wrote over the gates
            _, tape = _forward(ctx.call, *arguments)
        ctx.tape_is_spent = True
        with torch.autocast("cpu", enabled=False):
            return None, *_backward(ctx.call, tape, arguments, gradients, needed)


class _Tape(NamedTuple):
    """What forward records for backward; each is (rows, directions, ...)."""

    gates: Tensor
    previous: Tensor
    kept: Tensor


def _forward(
    call: _Call, inputs: Tensor, hidden: Tensor | None, memory: Tensor | None, *weights: Tensor
) -> tuple[tuple[Tensor, ...], _Tape]:
    input_weights, recurrent_weights, *biases = _by_role(weights, call.directions)
    rows, (width, size) = len(inputs), recurrent_weights[0].shape
    recorded = rows if call.wants_gradients else 0
    tape = _Tape(
        gates=_buffers.empty(rows, call.directions, width),
        previous=_buffers.empty(recorded, call.directions, size),
        kept=_buffers.empty(recorded if call.mode in ("LSTM", "GRU") else 0, call.directions, size),
    )
    torch.mm(inputs, _joined(input_weights).T, out=tape.gates.flatten(1))

    if biases:
        bias = torch.cat([vector for pair in zip(*biases, strict=True) for vector in pair])
    else:
        bias = inputs.new_zeros(2 * call.directions * width)
    outputs = _buffers.empty(rows if call.wants_outputs else 0, call.directions * size)
    state = _working_state(call, hidden, memory, like=recurrent_weights[0])
    panels = _panels(recurrent_weights, transpose=True)
    _run(call, hidden is not None, panels, bias, tape, outputs, state, backward=False)
    return (outputs, *state), tape


def _backward(
    call: _Call,
    tape: _Tape,
    arguments: Sequence[Any],
    gradients: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    inputs, hidden, _, *weights = arguments
    input_weights, recurrent_weights, *biases = _by_role(weights, call.directions)
    d_state = _working_state(call, *gradients[1:], like=recurrent_weights[0])
    d_outputs = inputs.new_empty(0) if gradients[0] is None else gradients[0]
    if not d_outputs.is_contiguous():
        d_outputs = _buffers.empty(*d_outputs.shape).copy_(d_outputs)
    panels = _panels(recurrent_weights, transpose=False)
    _run(
        call,
        hidden is not None,
        panels,
        inputs.new_empty(0),
        tape,
        d_outputs,
        d_state,
        backward=True,
    )

    # The gates now hold their gradients. Through `.data`, autograd still lets the tape be unpacked.
    d_gates, trains = tape.gates.data, any(needed[3:])
    if trains:
        d_recurrent = [d_gates[:, way].T @ tape.previous[:, way] for way in range(call.directions)]
        d_recurrent_bias = d_gates.sum(0)
    if call.mode == "GRU":  # its candidate gate has another gradient on the input's side
        d_gates[..., -tape.kept.shape[2] :] = tape.kept

    d_inputs = None
    if needed[0]:
        d_inputs = torch.mm(
            d_gates.flatten(1), _joined(input_weights), out=_buffers.empty(*inputs.shape)
        )
    d_weights: list[Tensor | None] = [None] * len(weights)
    if trains:
        roles = [(d_gates.flatten(1).T @ inputs).chunk(call.directions), d_recurrent]
        if biases:
            d_input_bias = d_gates.sum(0) if call.mode == "GRU" else d_recurrent_bias.clone()
            roles += [d_input_bias, d_recurrent_bias]
        d_weights = [role[way] for way in range(call.directions) for role in roles]
    return [
        d_inputs,
        *(d if need else None for d, need in zip(d_state, needed[1:3], strict=True)),
        *d_weights,
    ]


def _differentiable_backward(
    call: _Call,
    arguments: Sequence[Any],
    gradients: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """The same gradients from torch's own layer, which can be differentiated again."""
    # Views keep gradients apart where one argument was computed from, or is, another.
    arguments = [None if tensor is None else tensor.view_as(tensor) for tensor in arguments]
    inputs, hidden, memory, *weights = arguments
    running = int(call.step_sizes[0])
    zeros = inputs.new_zeros(call.directions, call.sequences, weights[1].shape[1])
    state = [zeros if part is None else part for part in (hidden, memory)]
    initial = [part[:, :running] for part in state]
    has_bias = len(weights) == 4 * call.directions
    outputs, *final = getattr(torch, call.mode.lower())(
        *(inputs, call.step_sizes, initial if call.mode == "LSTM" else initial[0], weights),
        *(has_bias, 1, 0.0, True, call.directions == 2),
    )
    final = [
        torch.cat([ran, part[:, running:]], 1) for ran, part in zip(final, state, strict=False)
    ]
    pairs = [
        pair for pair in zip([outputs, *final], gradients, strict=False) if pair[1] is not None
    ]
    sources = [tensor for tensor, need in zip(arguments, needed, strict=True) if need]
    results, d_results = zip(*pairs, strict=True)
    found = iter(
        torch.autograd.grad(results, sources, d_results, create_graph=True, allow_unused=True)
    )
    return [next(found) if need else None for need in needed]


def _run(
    call: _Call,
    has_state: bool,
    panels: np.ndarray,
    bias: Tensor,
    tape: _Tape,
    outputs: Tensor,
    state: Sequence[Tensor],
    *,
    backward: bool,
) -> None:
    starts = np.zeros(len(call.step_sizes) + 1, np.int64)
    np.cumsum(call.step_sizes.numpy(), out=starts[1:])
    layer = Layer(
        _CELLS[call.mode],
        has_state,
        starts,
        panels,
        _array(bias).reshape(call.directions, -1),
        *map(_array, tape),
        _array(outputs).reshape(len(outputs), *tape.previous.shape[1:]),
        *map(_array, state),
    )
    threads = torch.get_num_threads()
    launch(layer, backward=backward, threads=threads)
    if torch.get_num_threads() != threads:  # Numba resets the shared OpenMP pool as it starts
        torch.set_num_threads(threads)


def _by_role(weights: Sequence[Tensor], directions: int) -> list[Sequence[Tensor]]:
    """Input weights, recurrent weights, then any biases: each with one tensor per direction."""
    roles = len(weights) // directions
    return [weights[role::roles] for role in range(roles)]


def _joined(matrices: Sequence[Tensor]) -> Tensor:
    if len(matrices) == 1:
        return matrices[0]
    rows, columns = matrices[0].shape
    return torch.cat(list(matrices), out=_buffers.empty(len(matrices) * rows, columns))


def _panels(matrices: Sequence[Tensor], *, transpose: bool) -> np.ndarray:
    depth, columns = (matrices[0].T if transpose else matrices[0]).shape
    panels = _buffers.empty(len(matrices), -(-columns // PANEL), depth, PANEL).numpy()
    for target, matrix in zip(panels, matrices, strict=True):
        fill_panels(target, _array(matrix.contiguous()), transpose)
    return panels


def _working_state(call: _Call, *parts: Tensor | None, like: Tensor) -> list[Tensor]:
    """Copies for the kernels to update in place."""
    shape = (call.directions, call.sequences, like.shape[1])
    return [
        like.new_zeros(shape) if part is None else like.new_empty(shape).copy_(part)
        for part in parts
    ]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()
