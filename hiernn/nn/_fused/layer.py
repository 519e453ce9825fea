"""One RNN layer on the compiled kernels: as a differentiable function, or frozen for a stream."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.nn._fused import passes
from hiernn.nn._fused.autograd import FusedLayer
from hiernn.nn._fused.memory import array, tensors
from hiernn.nn._fused.passes import CELLS, NO_INDEX, NO_STACK, WITHOUT_TERMS, Arguments, Call
from hiernn.nn._packed import Lists, Outputs, Rows, Wanted, check_shapes

_MOST_STEPS_POOLED = 2**24  # The kernels keep the step of a maximum as a float32.
# Each share sums the gradients of the values behind terms by itself. Beyond this many sums for each
# row, that takes more time and memory than projecting the rows would.
_MOST_SUMS = 2


def fused_layer(
    mode: str,
    rows: Rows,
    steps: Tensor | Lists,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    state_shape: tuple[int, int, int],
    wanted: Wanted,
) -> Outputs:
    """Run one layer in all of its directions. It computes in float32, even under autocast.

    Args:
        mode: torch's name for the cell.
        steps: for packed rows, how many sequences have each step.
        state: the initial tensors; none for zeros.
        weights: in the order of torch's parameters.
        state_shape: (directions, sequences, hidden). Sequences beyond `steps[0]` are empty.
    """
    check_shapes(mode, rows.values, weights, state, state_shape)
    if wanted.means:  # These kernels leave them to the pool.
        wanted = wanted._replace(steps=True)
    if wanted.maxima and len(steps) > _MOST_STEPS_POOLED:
        wanted = Wanted()
    wants_gradients = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (rows.values, *state, *weights)
    )
    (directions, sequences, _), threads = state_shape, _threads()
    if rows.terms and wants_gradients:
        sums = len(rows.values) * passes.shares_per_direction(threads, directions)
        rows = Rows(rows.expanded()) if sums > _MOST_SUMS * len(rows.terms.places) else rows
    call = Call(
        mode=mode,
        step_sizes=None if isinstance(steps, Lists) else steps,
        offsets=steps.offsets if isinstance(steps, Lists) else None,
        order=rows.order,
        places=rows.terms.places if rows.terms else None,
        scales=rows.terms.scales.float() if rows.terms else None,
        directions=directions,
        sequences=sequences,
        wants_steps=wanted.steps,
        wants_maxima=wanted.maxima,
        wants_gradients=wants_gradients,
        threads=threads,
    )
    hidden, memory = (*(part.float() for part in state), None, None)[:2]
    arguments = Arguments(rows.values.float(), hidden, memory, weights)
    outputs, hidden, memory, maxima = _run(call, arguments)
    final = [hidden, memory] if mode == "LSTM" else [hidden]
    return Outputs(outputs, final, maxima.flatten(1) if wanted.maxima else None)


def _run(call: Call, arguments: Arguments) -> Sequence[Tensor]:
    """The steps, both parts of the final state, and the maxima."""
    if torch.compiler.is_compiling():
        from hiernn.nn._fused.operators import rnn_layer  # noqa: PLC0415  (registering takes 0.1 s)

        return rnn_layer(*arguments, *call)[:4]
    if call.wants_gradients:
        return FusedLayer.apply(call, *arguments[:3], *arguments.weights)
    return tensors(passes.forward(passes.plan(call, arguments), call, arguments)[:4])


def _threads() -> int:
    return torch.get_num_threads()


# What `torch.compiler.assume_constant_result` does, without importing the compiler.
_threads._dynamo_marked_constant = True  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def _schedule_of_one(steps: int, directions: int) -> kernels.Schedule:
    return kernels.plan(NO_INDEX, np.array([0, steps]), NO_INDEX, steps, 1, directions, 1)


class FrozenLayer:
    """A layer whose weights are packed once, to read one sequence at a time."""

    def __init__(self, mode: str, weights: Sequence[Tensor], directions: int) -> None:
        self._cell = CELLS[mode]
        self._weights = passes.packed(list(map(array, weights)), directions, is_forward=True)

    def __call__(self, values: np.ndarray, hidden: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The outputs at each step. The state is moved on in place."""
        steps, (directions, _, size) = len(values), hidden.shape
        outputs = np.empty((steps, directions, size), np.float32)
        states = ((hidden, memory, NO_STACK, NO_STACK),) * 2
        layer = kernels.Layer(self._cell, True, values, outputs, *states, NO_STACK, *WITHOUT_TERMS)
        schedule = _schedule_of_one(steps, directions)
        kernels.run_forward(layer, schedule, self._weights, kernels.Threads(1, 1, 1))
        return outputs.reshape(steps, -1)
