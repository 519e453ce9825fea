"""A fused layer's forward and backward pass, on the arrays behind its tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.errors import HiernnError
from hiernn.nn._fused.memory import aligned, array, empty
from hiernn.nn._packed import step_sizes_error

CELLS = {
    "LSTM": kernels.LSTM,
    "GRU": kernels.GRU,
    "RNN_TANH": kernels.RNN_TANH,
    "RNN_RELU": kernels.RNN_RELU,
}
# A thread that joins in one sequence's step must have this much of the product to repay the wait.
_WEIGHTS_PER_THREAD = 80_000

NO_INDEX, _NO_TERMS = np.empty(0, np.int64), np.empty((0, 0), np.int64)
_NO_BIAS, _NO_ROWS, NO_STACK = (np.empty((0,) * axes, np.float32) for axes in (1, 2, 3))
WITHOUT_TERMS = (_NO_TERMS, _NO_ROWS, NO_STACK)

# By the storage of a layer's first weight, and while that lasts: what was packed, and the result.
_kept = WeakKeyDictionary[torch.UntypedStorage, tuple[list[object], kernels.Packed]]()


class Call(NamedTuple):
    """The arguments that have no gradient. Either `step_sizes` or `offsets` arranges the rows."""

    mode: str
    step_sizes: Tensor | None
    offsets: Tensor | None
    order: Tensor | None
    places: Tensor | None  # of `Terms`
    scales: Tensor | None
    directions: int
    sequences: int
    wants_steps: bool
    wants_maxima: bool
    wants_gradients: bool
    threads: int  # at most


class Arguments(NamedTuple):
    """The arguments that may have a gradient. A state of None is zeros."""

    inputs: Tensor
    hidden: Tensor | None
    memory: Tensor | None
    weights: Sequence[Tensor]


def result_shapes(call: Call, arguments: Arguments) -> list[tuple[int, ...]]:
    """The steps, both parts of the final state, and the maxima; then their ticks, and the tape."""
    rows, size = _rows(call, arguments), arguments.weights[1].shape[1]
    directions, taped = call.directions, kernels.padded(kernels.TAPED[CELLS[call.mode]] * size)
    records_ticks = call.wants_maxima and call.wants_gradients
    return [
        (rows * call.wants_steps, directions * size),
        (directions, call.sequences, size),
        (directions * (call.mode == "LSTM"), call.sequences, size),
        (call.sequences * call.wants_maxima, directions, size),
        (call.sequences * records_ticks, directions, size),
        (directions * call.wants_gradients, rows, taped),
    ]


def forward(schedule: kernels.Schedule, call: Call, arguments: Arguments) -> tuple[np.ndarray, ...]:
    steps, *state, tape = (empty(*shape) for shape in result_shapes(call, arguments))
    given = (arguments.hidden, arguments.memory, None, None)
    _run(schedule, call, arguments, steps, given, tuple(state), tape)
    return steps, *state, tape


def gradient_shapes(
    call: Call, arguments: Arguments, of_inputs: bool, of_weights: bool
) -> list[tuple[int, ...]]:
    """Of the inputs, both parts of the initial state, each side's matrices, and the biases."""
    (rows, features), (width, size) = arguments.inputs.shape, arguments.weights[1].shape
    directions, trained = call.directions, call.directions * of_weights
    return [
        (rows * of_inputs, features),
        (directions * (arguments.hidden is not None), call.sequences, size),
        (directions * (arguments.memory is not None), call.sequences, size),
        (trained, width, features),
        (trained, width, size),
        (2, trained, width),
    ]


def backward(
    schedule: kernels.Schedule,
    call: Call,
    arguments: Arguments,
    recorded: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    of_inputs: bool,
    of_weights: bool,
) -> tuple[np.ndarray, ...]:
    """From the last two results of `forward`, and the `gradients` of the others."""
    (ticks, tape), (d_steps, *d_final) = recorded, gradients
    shapes = gradient_shapes(call, arguments, of_inputs, of_weights)
    d_inputs, d_hidden, d_memory, *matrices, biases = results = [empty(*shape) for shape in shapes]
    d_reversed = empty(*shapes[0]) if call.directions == 2 else d_inputs[:0]
    steps = _NO_ROWS if d_steps is None else array(d_steps)
    d_initial = (d_hidden, d_memory, NO_STACK, NO_STACK)
    others = ((d_inputs, d_reversed), tuple(matrices), biases)
    _run(schedule, call, arguments, steps, (*d_final, ticks), d_initial, array(tape), others)
    return tuple(results)


def _run(
    schedule: kernels.Schedule,
    call: Call,
    arguments: Arguments,
    steps: np.ndarray,
    given: Sequence[Tensor | None],
    found: tuple[np.ndarray, ...],
    tape: np.ndarray,
    gradients: tuple[Any, ...] = (),
) -> None:
    """The backward pass if there are `gradients` to fill in, and otherwise the forward pass."""
    inputs, directions = array(arguments.inputs), call.directions
    width, size = arguments.weights[1].shape
    shares = directions * (len(schedule.shares) - 1)

    terms = WITHOUT_TERMS
    if call.places is not None and call.scales is not None:
        projections = empty(shares if gradients else directions, len(inputs), kernels.padded(width))
        terms = (array(call.places), array(call.scales), projections)
    outputs = steps.reshape(len(steps), directions, size)
    has_state = arguments.hidden is not None
    state = tuple(NO_STACK if part is None else array(part) for part in given)
    layer = kernels.Layer(CELLS[call.mode], has_state, inputs, outputs, state, found, tape, *terms)
    # Training changes the weights at every step, so keeping them would only add a copy.
    if call.wants_gradients:
        weights = packed(list(map(array, arguments.weights)), directions, is_forward=not gradients)
    else:
        weights = kept_packed(arguments.weights, directions)

    def run(count: int) -> None:
        threads = kernels.Threads(min(count, shares), 1, 1)
        if shares == 1 and count > 1:
            step = min(count, width * size // _WEIGHTS_PER_THREAD) * kernels.can_split_steps()
            threads = kernels.Threads(1, count, max(step, 1))
        if gradients:
            initial = NO_STACK if arguments.hidden is None else array(arguments.hidden)
            stride, summed = kernels.stride_for(width), shares * bool(gradients[-1].size)
            sums = (aligned(summed, inputs.shape[1] + 1, stride), aligned(summed, size + 1, stride))
            results = kernels.Gradients._make((*gradients, sums))
            kernels.run_backward(layer, initial, results, schedule, weights, threads)
        else:
            kernels.run_forward(layer, schedule, weights, threads)

    most = torch.get_num_threads()
    kernels.with_threads(run, most, _work(call, arguments))
    # Numba resets the OpenMP pool that it shares with torch as it starts.
    if torch.get_num_threads() != most:
        torch.set_num_threads(most)


def _work(call: Call, arguments: Arguments) -> int:
    """The multiply-adds of the larger product."""
    (width, features), size = arguments.weights[0].shape, arguments.weights[1].shape[1]
    return _rows(call, arguments) * call.directions * width * max(size, features)


def _rows(call: Call, arguments: Arguments) -> int:
    return (arguments.inputs if call.places is None else call.places).shape[0]


def shares_per_direction(threads: int, directions: int) -> int:
    return threads // math.gcd(threads, directions)


def plan(call: Call, arguments: Arguments) -> kernels.Schedule:
    """The kernels trust it as addresses, and anyone can build or change a PackedSequence or a Ragged."""
    indices = (call.step_sizes, call.offsets, call.order)
    sizes, offsets, order = (NO_INDEX if index is None else array(index) for index in indices)
    threads = kernels.useful_threads(call.threads, _work(call, arguments))
    rows, shares = _rows(call, arguments), shares_per_direction(threads, call.directions)
    schedule = kernels.plan(sizes, offsets, order, rows, call.sequences, call.directions, shares)
    if len(schedule.shares) > 1:
        return schedule
    if call.offsets is not None:
        raise HiernnError(
            f"Offsets must start at 0, never fall, and end at the {rows} rows of values, "
            f"but they are {call.offsets}."
        )
    raise step_sizes_error(call.step_sizes, rows)


def packed(arrays: Sequence[np.ndarray], directions: int, *, is_forward: bool) -> kernels.Packed:
    """The `arrays` are in the order of torch's parameters."""
    roles = len(arrays) // directions
    pairs = [*zip(arrays[:roles], arrays[-roles:], strict=True), *[(_NO_BIAS, _NO_BIAS)] * 2]
    sides = (kernels.Weights(pairs[0], pairs[2]), kernels.Weights(pairs[1], pairs[3]))
    (width, features), size = arrays[0].shape, arrays[1].shape[1]
    floats, starts, shapes = kernels.packed_shapes(width, features, size, is_forward=is_forward)
    result = kernels.Packed(aligned(directions, floats), starts, shapes)
    kernels.pack(result, sides, is_forward)
    return result


def kept_packed(weights: Sequence[Tensor], directions: int) -> kernels.Packed:
    """For the forward pass. They are packed again only if a byte of them has changed.

    Nothing less could tell, since writes through `.data` or NumPy leave no trace.
    """
    arrays, storage = list(map(array, weights)), weights[0].untyped_storage()
    layout = (directions, arrays[1].shape)
    source, result = _kept.get(storage, (None, None))
    # A bytearray compares itself with an array by `memcmp`.
    if result is None or source != [layout, *arrays]:
        copies = [bytearray(own.data) for own in arrays]
        # The result must match the copies, even if another thread is changing the weights.
        arrays = [
            np.ndarray(own.shape, own.dtype, copy) for own, copy in zip(arrays, copies, strict=True)
        ]
        result = packed(arrays, directions, is_forward=True)
        _kept[storage] = ([layout, *copies], result)
    return result
