"""A fused layer's forward and backward pass, on the arrays behind its tensors.

Axes: rows (steps of sequences, in the order of the inputs), directions, sequences, hidden.
"""

import math
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.kernels import PANEL
from hiernn.nn._packed import Terms, Wanted, by_role
from hiernn.ragged import offsets_of

CELLS = {
    "LSTM": kernels.LSTM,
    "GRU": kernels.GRU,
    "RNN_TANH": kernels.RNN_TANH,
    "RNN_RELU": kernels.RNN_RELU,
}
# A thread that joins in one sequence's step must have this much of the product to repay the wait.
_WEIGHTS_PER_THREAD = 80_000
# Threads that share out the rows of a weight's gradient each need a copy of it. So many rows repay that.
_ROWS_PER_FEATURE = 16
_ALIGNMENT = 64  # bytes in a cache line
_SMALLEST_POOLED = 1 << 16  # bytes; the allocator reuses smaller blocks by itself
_MOST_IDLE = 24  # blocks; the least recently used go back to the system
# Finalisers append to this from any thread, so only atomic deque operations touch it.
_idle: deque[np.ndarray] = deque(maxlen=_MOST_IDLE)


class Call(NamedTuple):
    """The arguments that have no gradient."""

    mode: str
    step_sizes: Tensor
    terms: Terms | None
    order: Tensor | None
    state_shape: tuple[int, int, int]
    wanted: Wanted
    wants_gradients: bool


class Arguments(NamedTuple):
    """The arguments that may have a gradient. A state of None is zeros."""

    inputs: Tensor
    hidden: Tensor | None
    memory: Tensor | None
    weights: Sequence[Tensor]

    @classmethod
    def of(cls, flat: Sequence[Tensor]) -> "Arguments":
        """From the flat list that autograd handles."""
        inputs, hidden, memory, *weights = flat
        return cls(inputs, hidden, memory, weights)


class Tape(NamedTuple):
    """What forward records for backward. `Layer` describes each."""

    gates: np.ndarray
    previous: np.ndarray
    kept: np.ndarray
    peaks: np.ndarray


def forward(call: Call, arguments: Arguments, threads: int) -> tuple[list[np.ndarray], Tape]:
    """The steps, the two parts of the final state, and the maxima."""
    inputs, has_state = array(arguments.inputs), arguments.hidden is not None
    directions, sequences, size = call.state_shape
    input_weights, recurrent_weights, *biases = _weights_by_role(call, arguments)
    width, rows = len(input_weights[0]), len(call.terms.places if call.terms else inputs)
    recorded = rows if call.wants_gradients else 0
    recovers_previous = call.mode == "LSTM" and not has_state

    projections = _linear(inputs, input_weights, threads, transpose=True)
    projections = projections.reshape(-1, directions, width)
    tape = Tape(
        gates=_empty(rows, directions, width) if call.terms else projections,
        previous=_empty(0 if recovers_previous else recorded, directions, size),
        kept=_empty(recorded if call.mode in ("LSTM", "GRU") else 0, directions, size),
        peaks=_filled((directions * call.wanted.maxima, sequences, 2, size), None),
    )
    # Only sequences that have a step start from -inf, so an empty one's maximum stays zero.
    tape.peaks[:, : call.step_sizes.numpy()[0], 0] = -np.inf
    steps = _empty(rows * call.wanted.steps, directions * size)
    state = [_filled(call.state_shape, part) for part in (arguments.hidden, arguments.memory)]
    bias = np.hstack(biases) if biases else np.zeros((directions, 2 * width), np.float32)

    panels = panels_of(recurrent_weights, transpose=True)
    layer = _layer(call, has_state, panels, tape, steps, state)._replace(bias=bias)
    if call.terms:
        sources, scales = array(call.terms.places), array(call.terms.scales.float())
        layer = layer._replace(projections=projections, sources=sources, scales=scales)
    _time_loop(layer, threads, backward=False)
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
    inputs, has_state = array(arguments.inputs), arguments.hidden is not None
    d_steps, d_hidden, d_memory, d_maxima = gradients
    directions, _, size = call.state_shape
    input_weights, recurrent_weights, *biases = _weights_by_role(call, arguments)

    d_state = [_filled(call.state_shape, part) for part in (d_hidden, d_memory)]
    tape.peaks[:, :, 0] = 0 if d_maxima is None else array(d_maxima)
    panels = panels_of(recurrent_weights, transpose=False)
    d_outputs = inputs[:0] if d_steps is None else array(d_steps)
    _time_loop(_layer(call, has_state, panels, tape, d_outputs, d_state), threads, backward=True)

    d_gates, trains = tape.gates, any(needed[3:])
    if trains:
        previous = tape.previous if len(tape.previous) else tape.kept
        d_recurrent, d_recurrent_bias = _linear_gradients(previous, d_gates, threads, has_bias=True)
    if call.mode == "GRU":
        # The candidate gate has a different gradient on the input's side. torch copies on all threads.
        torch.from_numpy(d_gates)[..., -size:] = torch.from_numpy(tape.kept)
    if call.terms:
        d_gates = _sum_rows(d_gates, call.terms, len(inputs), threads)

    d_inputs = None
    if needed[0]:
        d_flat = d_gates.reshape(len(d_gates), -1)
        d_inputs = _linear(d_flat, input_weights, threads, transpose=False)
    d_weights: list[np.ndarray | None] = [None] * len(arguments.weights)
    if trains:
        d_input, _ = _linear_gradients(inputs[:, None], d_gates, threads, has_bias=False)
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
    return by_role(list(map(array, arguments.weights)), call.state_shape[0])


def _layer(
    call: Call,
    has_state: bool,
    panels: np.ndarray,
    tape: Tape,
    steps: np.ndarray,
    state: Sequence[np.ndarray],
) -> kernels.Layer:
    directions, _, size = call.state_shape
    places = np.empty(0, np.int64) if call.order is None else array(call.order)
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
    filled = _empty(*shape)
    filled[...] = 0 if source is None else source.numpy(force=True)
    return filled


def array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, unless it has to be copied to be contiguous."""
    return tensor.contiguous().numpy(force=True)


def panels_of(matrices: Sequence[np.ndarray], *, transpose: bool) -> np.ndarray:
    """(matrices, panels, depth, PANEL): the form in which the kernels multiply by each."""
    depth, columns = matrices[0].shape[:: -1 if transpose else 1]
    panels = _aligned(len(matrices), math.ceil(columns / PANEL), depth, PANEL)
    for target, matrix in zip(panels, matrices, strict=True):
        kernels.fill_panels(target, matrix, transpose)
    return panels


def _linear(
    rows: np.ndarray, matrices: Sequence[np.ndarray], threads: int, *, transpose: bool
) -> np.ndarray:
    """`rows @ np.concatenate(matrices)`, or with the transpose of that."""
    weights = np.concatenate(matrices) if len(matrices) > 1 else matrices[0]
    out = _empty(len(rows), weights.shape[0 if transpose else 1])
    kernels.multiply(out, rows, panels_of([weights], transpose=transpose)[0], threads)
    return out


def _linear_gradients(
    inputs: np.ndarray, d_outputs: np.ndarray, threads: int, *, has_bias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each direction's weight and bias gradient, from (rows, directions, ...) inputs and gradients."""
    (rows, directions, width), features = d_outputs.shape, inputs.shape[2]
    weights = _empty(directions, width, features)
    biases = _empty(directions * has_bias, width)
    slices = min(threads // math.gcd(threads, directions), rows // (_ROWS_PER_FEATURE * features))
    kernels.correlate(weights, biases, inputs, d_outputs, max(slices, 1), threads)
    return weights, biases


def _sum_rows(rows: np.ndarray, terms: Terms, count: int, threads: int) -> np.ndarray:
    """From the gradients of rows built by `terms`, those of the `count` values that built them."""
    out, places, scales = _empty(count, *rows.shape[1:]), *map(array, terms)
    kernels.sum_rows(out.reshape(count, -1), rows.reshape(len(rows), -1), places, scales, threads)
    return out


def _time_loop(layer: kernels.Layer, threads: int, *, backward: bool) -> None:
    run, directions = kernels.run_backward if backward else kernels.run_forward, len(layer.hidden)
    shares = kernels.share_out(layer.starts, directions, threads // math.gcd(threads, directions))
    product_threads = min(threads, layer.panels.size // _WEIGHTS_PER_THREAD)
    if len(shares) == 1 and product_threads > 1 and kernels.can_split_steps():
        run(layer, shares, 1, product_threads)
    else:
        run(layer, shares, min(threads, len(shares)), 1)


@contextmanager
def threads_for(work: int) -> Iterator[int]:
    """As many of torch's threads as products of `work` multiply-adds can use."""
    most = torch.get_num_threads()
    with kernels.borrowed_threads(most, work) as threads:
        yield threads
    # Numba resets the OpenMP pool that it shares with torch as it starts.
    if torch.get_num_threads() != most:
        torch.set_num_threads(most)


def _empty(*shape: int) -> np.ndarray:
    """Uninitialised floats. The memory of a large array is reused once nothing refers to it.

    The system allocator hands big blocks back to the kernel, and touching fresh pages can cost as
    much as the matrix product that fills them.
    """
    if 4 * math.prod(shape) < _SMALLEST_POOLED:
        return np.empty(shape, np.float32)
    return _aligned(*shape)


def _aligned(*shape: int) -> np.ndarray:
    """The same, from the start of a cache line however small it is."""
    size = 4 * math.prod(shape) + _ALIGNMENT
    block = _take(size) if size >= _SMALLEST_POOLED else np.empty(size, np.uint8)
    # Views of an array that is made from a memoryview keep that array alive, and not just the block.
    flat = np.frombuffer(block.data, np.float32, math.prod(shape), -block.ctypes.data % _ALIGNMENT)
    if size >= _SMALLEST_POOLED:
        weakref.finalize(flat, _idle.append, block).atexit = False
    return flat.reshape(shape)


def _take(size: int) -> np.ndarray:
    for _ in range(len(_idle)):
        try:
            block = _idle.popleft()
        except IndexError:  # Another thread took the last one.
            break
        if size <= len(block) <= 2 * size:
            return block
        _idle.append(block)
    # Batches vary in size. The headroom costs nothing until it is touched.
    return np.empty(size + size // 4, np.uint8)
