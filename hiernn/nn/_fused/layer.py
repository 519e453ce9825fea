"""One RNN layer on the compiled kernels, as a differentiable function."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

from hiernn.nn._fused import ops, passes
from hiernn.nn._fused.call import Arguments, Call
from hiernn.nn._fused.in_torch import backward_in_torch
from hiernn.nn._handover import obstacle
from hiernn.nn._packed import Outputs, Rows, Wanted, check_shapes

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
            return None, *backward_in_torch(call, saved[4:], gradients, needed)
        # Autograd does not see what is written to these arrays, so it can unpack the tape again.
        tape, arguments = passes.Tape(*map(ops.array, saved[:4])), Arguments.of(saved[4:])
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
    return ops.threads_for(rows * largest * call.state_shape[0])
