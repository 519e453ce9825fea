"""A fused layer's forward and backward pass, on the arrays behind its tensors.

Axes: rows (steps of sequences, in the order of the inputs), directions, sequences, hidden.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.nn._fused import buffers, ops
from hiernn.nn._fused.call import Arguments, Call
from hiernn.nn._packed import by_role
from hiernn.ragged import offsets_of

CELLS = {
    "LSTM": kernels.LSTM,
    "GRU": kernels.GRU,
    "RNN_TANH": kernels.RNN_TANH,
    "RNN_RELU": kernels.RNN_RELU,
}


class Tape(NamedTuple):
    """What forward records for backward. `Layer` describes each."""

    gates: np.ndarray
    previous: np.ndarray
    kept: np.ndarray
    peaks: np.ndarray


def forward(call: Call, arguments: Arguments, threads: int) -> tuple[list[np.ndarray], Tape]:
    """The steps, the two parts of the final state, and the maxima."""
    inputs, has_state = ops.array(arguments.inputs), arguments.hidden is not None
    directions, sequences, size = call.state_shape
    input_weights, recurrent_weights, *biases = _weights_by_role(call, arguments)
    width, rows = len(input_weights[0]), len(call.terms.places if call.terms else inputs)
    recorded = rows if call.wants_gradients else 0
    recovers_previous = call.mode == "LSTM" and not has_state

    projections = ops.linear(inputs, input_weights, threads, transpose=True)
    projections = projections.reshape(-1, directions, width)
    tape = Tape(
        gates=buffers.empty(rows, directions, width) if call.terms else projections,
        previous=buffers.empty(0 if recovers_previous else recorded, directions, size),
        kept=buffers.empty(recorded if call.mode in ("LSTM", "GRU") else 0, directions, size),
        peaks=_filled((directions * call.wanted.maxima, sequences, 2, size), None),
    )
    # Only sequences that have a step start from -inf, so an empty one's maximum stays zero.
    tape.peaks[:, : call.step_sizes.numpy()[0], 0] = -np.inf
    steps = buffers.empty(rows * call.wanted.steps, directions * size)
    state = [_filled(call.state_shape, part) for part in (arguments.hidden, arguments.memory)]
    bias = np.hstack(biases) if biases else np.zeros((directions, 2 * width), np.float32)

    panels = ops.panels_of(recurrent_weights, transpose=True)
    layer = _layer(call, has_state, panels, tape, steps, state)._replace(bias=bias)
    if call.terms:
        sources, scales = ops.array(call.terms.places), ops.array(call.terms.scales.float())
        layer = layer._replace(projections=projections, sources=sources, scales=scales)
    ops.time_loop(layer, threads, backward=False)
    return [steps, *state, tape.peaks[:, :, 0].copy()], tape


def backward(
    call: Call,
    tape: Tape,
    arguments: Arguments,
    gradients: Sequence[Tensor | None],
    needed: Sequence[bool],
    threads: int,
) -> list[np.ndarray | None]:
    """The gradients of the arguments, from those of the results. It writes over the tape."""
    inputs, has_state = ops.array(arguments.inputs), arguments.hidden is not None
    d_steps, d_hidden, d_memory, d_maxima = gradients
    directions, _, size = call.state_shape
    input_weights, recurrent_weights, *biases = _weights_by_role(call, arguments)

    d_state = [_filled(call.state_shape, part) for part in (d_hidden, d_memory)]
    tape.peaks[:, :, 0] = 0 if d_maxima is None else ops.array(d_maxima)
    panels = ops.panels_of(recurrent_weights, transpose=False)
    d_outputs = inputs[:0] if d_steps is None else ops.array(d_steps)
    ops.time_loop(_layer(call, has_state, panels, tape, d_outputs, d_state), threads, backward=True)

    d_gates, trains = tape.gates, any(needed[3:])
    if trains:
        previous = tape.previous if len(tape.previous) else tape.kept
        d_recurrent, d_recurrent_bias = ops.linear_gradients(
            previous, d_gates, threads, has_bias=True
        )
    if call.mode == "GRU":
        # The candidate gate has a different gradient on the input's side. torch copies on all threads.
        torch.from_numpy(d_gates)[..., -size:] = torch.from_numpy(tape.kept)
    if call.terms:
        d_gates = ops.sum_rows(d_gates, call.terms, len(inputs), threads)

    d_inputs = None
    if needed[0]:
        d_flat = d_gates.reshape(len(d_gates), -1)
        d_inputs = ops.linear(d_flat, input_weights, threads, transpose=False)
    d_weights: list[np.ndarray | None] = [None] * len(arguments.weights)
    if trains:
        d_input, _ = ops.linear_gradients(inputs[:, None], d_gates, threads, has_bias=False)
        d_input_bias = d_recurrent_bias.copy()
        if call.mode == "GRU":
            d_input_bias[:, -size:] = torch.from_numpy(tape.kept).sum(0).numpy()
        roles = [d_input, d_recurrent, d_input_bias, d_recurrent_bias][: 2 + len(biases)]
        d_weights = [role[direction] for direction in range(directions) for role in roles]
    return [
        d_inputs,
        *(d if need else None for d, need in zip(d_state, needed[1:3], strict=True)),
        *d_weights,
    ]


def _weights_by_role(call: Call, arguments: Arguments) -> list[Sequence[np.ndarray]]:
    return by_role(list(map(ops.array, arguments.weights)), call.state_shape[0])


def _layer(
    call: Call,
    has_state: bool,
    panels: np.ndarray,
    tape: Tape,
    steps: np.ndarray,
    state: Sequence[np.ndarray],
) -> kernels.Layer:
    directions, _, size = call.state_shape
    places = np.empty(0, np.int64) if call.order is None else ops.array(call.order)
    return kernels.Layer(
        cell=CELLS[call.mode],
        has_state=has_state,
        starts=offsets_of(call.step_sizes.numpy()),
        panels=panels,
        outputs=steps.reshape(len(steps), directions, size),
        hidden=state[0],
        memory=state[1],
        places=places,
        output_places=places if call.wanted.unpacked else places[:0],
        **tape._asdict(),
    )


def _filled(shape: tuple[int, ...], source: Tensor | None) -> np.ndarray:
    """A copy, or else zeros, for the kernels to update in place."""
    array = buffers.empty(*shape)
    array[...] = 0 if source is None else source.numpy(force=True)
    return array
