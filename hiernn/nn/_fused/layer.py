"""One RNN layer on the compiled kernels: as a differentiable function, or frozen for a stream."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.nn._backends import obstacle
from hiernn.nn._fused import passes
from hiernn.nn._fused.passes import CELLS, Arguments, Call
from hiernn.nn._packed import Outputs, Rows, Wanted, by_role, check_shapes
from hiernn.ragged import ranges

_MOST_STEPS_POOLED = 2**24  # The kernels keep the step of a maximum as a float32.


class _Context(Protocol):
    """What autograd passes from forward to backward. torch's own type lacks these attributes."""

    call: Call
    tape_is_spent: bool
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...


def fused_layer(
    mode: str,
    rows: Rows,
    step_sizes: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    state_shape: tuple[int, int, int],
    wanted: Wanted,
) -> Outputs:
    """Run one layer in all of its directions.

    Args:
        mode: torch's name for the cell.
        step_sizes: (steps), how many sequences have each step.
        state: the initial tensors; none for zeros.
        weights: in the order of torch's parameters.
        state_shape: (directions, sequences, hidden). Sequences beyond `step_sizes[0]` are empty.
    """
    check_shapes(mode, rows.values, weights, state, state_shape)
    if wanted.means:  # These kernels leave them to the pool.
        wanted = wanted._replace(steps=True)
    if wanted.maxima and len(step_sizes) > _MOST_STEPS_POOLED:
        wanted = Wanted()
    wants_gradients = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (rows.values, *state, *weights)
    )
    call = Call(mode, step_sizes, rows.terms, rows.order, state_shape, wanted, wants_gradients)
    hidden, memory = (*state, None, None)[:2]
    steps, hidden, memory, maxima = _FusedLayer.apply(call, rows.values, hidden, memory, *weights)
    final = [hidden, memory] if mode == "LSTM" else [hidden]
    return Outputs(steps, final, maxima.transpose(0, 1).flatten(1) if wanted.maxima else None)


class _FusedLayer(torch.autograd.Function):
    """From (inputs, hidden, memory, *weights) to (steps, hidden, memory, maxima)."""

    @staticmethod
    def forward(ctx: _Context, call: Call, *flat: Tensor) -> tuple[Tensor, ...]:
        arguments = Arguments.of(flat)
        with _threads_for(call, arguments) as threads:
            results, tape = passes.forward(call, arguments, threads)
        ctx.call, ctx.tape_is_spent = call, False
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(torch.from_numpy, tape), *flat)
        return tuple(map(torch.from_numpy, results))

    @staticmethod
    def backward(ctx: _Context, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved, needed = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        given = (gradient for gradient in gradients if gradient is not None)
        # Gradients are enabled here only by create_graph=True.
        if torch.is_grad_enabled() or obstacle(given):
            return None, *_backward_in_torch(call, saved[4:], gradients, needed)
        # Autograd does not see what is written to these arrays, so it can unpack the tape again.
        tape, arguments = passes.Tape(*map(passes.array, saved[:4])), Arguments.of(saved[4:])
        with _threads_for(call, arguments) as threads:
            # After retain_graph=True, an earlier backward has written over the tape.
            if ctx.tape_is_spent:
                _, tape = passes.forward(call, arguments, threads)
            ctx.tape_is_spent = True
            found = passes.backward(call, tape, arguments, gradients, needed, threads)
        return None, *(None if array is None else torch.from_numpy(array) for array in found)


def _threads_for(call: Call, arguments: Arguments) -> AbstractContextManager[int]:
    rows = (call.terms.places if call.terms else arguments.inputs).shape[0]
    largest = max(weight.numel() for weight in arguments.weights[:2])
    return passes.threads_for(rows * largest * call.state_shape[0])


def _backward_in_torch(
    call: Call,
    arguments: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """Differentiates torch's own layer, for double backward and batched gradients."""
    with torch.enable_grad():
        # If one argument is another, or was computed from it, views keep their gradients apart.
        arguments = [tensor if tensor is None else tensor.view_as(tensor) for tensor in arguments]
        outputs = _torch_forward(call, Arguments.of(arguments))
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if gradient is not None and gradient.numel()
    ]
    results, d_results = zip(*pairs, strict=True)
    sources = [tensor for tensor, need in zip(arguments, needed, strict=True) if need]
    found = torch.autograd.grad(
        results, sources, d_results, create_graph=torch.is_grad_enabled(), allow_unused=True
    )
    in_turn = iter(found)
    return [next(in_turn) if need else None for need in needed]


def _torch_forward(call: Call, arguments: Arguments) -> tuple[Tensor, ...]:
    inputs, hidden, memory, weights = arguments
    (directions, sequences, size), running = call.state_shape, int(call.step_sizes[0])
    state = [
        inputs.new_zeros(call.state_shape) if part is None else part for part in (hidden, memory)
    ]
    initial = [part[:, :running] for part in state]
    packed = (
        Rows(inputs, call.terms, call.order).expanded(),
        call.step_sizes,
        initial if call.mode == "LSTM" else initial[0],
    )
    options = {
        "has_biases": len(weights) == 4 * directions,
        "num_layers": 1,
        "dropout": 0.0,
        "train": True,
        "bidirectional": directions == 2,
    }
    steps, *final = getattr(torch, call.mode.lower())(*packed, weights, **options)
    for index, part in enumerate(final):
        state[index] = torch.cat([part, state[index][:, running:]], 1)

    sizes = call.step_sizes.numpy()
    owners = torch.from_numpy(ranges(np.zeros_like(sizes), sizes)).unsqueeze(1).expand_as(steps)
    lowest = steps.new_full((sequences, directions * size), -torch.inf)
    maxima = lowest.scatter_reduce(0, owners, steps, "amax")
    if call.wanted.unpacked and call.order is not None:
        steps = steps.new_empty(steps.shape).index_copy(0, call.order, steps)
    return steps, *state, maxima.unflatten(1, (directions, size)).transpose(0, 1)


class FrozenLayer:
    """A layer whose weights are laid out for the kernels once, to read one sequence at a time."""

    def __init__(self, mode: str, weights: Sequence[Tensor], directions: int) -> None:
        inputs, recurrent, *biases = by_role(list(map(passes.array, weights)), directions)
        self._cell, self._width = CELLS[mode], len(inputs[0])
        self._input_panels = passes.panels_of([np.concatenate(inputs)], transpose=True)[0]
        self._panels = passes.panels_of(recurrent, transpose=True)
        self._bias = np.concatenate([np.stack(role) for role in biases], 1)
        self._shares = np.array([(direction, 0, 1) for direction in range(directions)], np.int64)

    def __call__(self, values: np.ndarray, hidden: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The outputs at each step. The state is moved on in place."""
        steps, (directions, _, size) = len(values), hidden.shape
        gates = np.empty((steps, directions, self._width), np.float32)
        outputs = np.empty((steps, directions, size), np.float32)
        kernels.multiply(gates.reshape(steps, -1), values, self._input_panels, 1)
        layer = kernels.Layer(
            cell=self._cell,
            has_state=True,
            starts=np.arange(steps + 1),
            panels=self._panels,
            bias=self._bias,
            gates=gates,
            outputs=outputs,
            hidden=hidden,
            memory=memory,
        )
        kernels.run_forward(layer, self._shares, 1, 1)
        return outputs.reshape(steps, -1)
