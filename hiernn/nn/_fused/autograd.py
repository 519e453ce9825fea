"""A fused layer's gradients, as autograd asks for them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from hiernn.kernels import Schedule
from hiernn.nn._backends import obstacle
from hiernn.nn._fused import passes
from hiernn.nn._fused.memory import tensors
from hiernn.nn._fused.passes import Arguments, Call
from hiernn.nn._packed import Rows, Terms, along_sequences
from hiernn.ragged import plan_levels, ranges

_Gradients = Sequence[Tensor | None]


class Context(Protocol):
    """What autograd passes from forward to backward. torch's own type lacks these attributes."""

    call: Call
    schedule: Schedule
    needed: list[bool]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...

    def set_materialize_grads(self, value: bool) -> None: ...

    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...


def remember(ctx: Context, call: Call, arguments: Arguments, recorded: Sequence[Tensor]) -> None:
    flat = (*arguments[:3], *arguments.weights)
    ctx.call, ctx.needed = call, [tensor is not None and tensor.requires_grad for tensor in flat]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*recorded, *flat)


def differentiate(
    ctx: Context, gradients: _Gradients, backward: Callable[..., Sequence[Any]] | None
) -> Sequence[Any]:
    """Of the inputs, both parts of the state, and each weight. With no `backward`, torch finds them."""
    ticks, tape, inputs, hidden, memory, *weights = ctx.saved_tensors
    call, arguments, needed = ctx.call, Arguments(inputs, hidden, memory, weights), ctx.needed
    # Gradients are enabled here only by create_graph=True.
    if backward is None or torch.is_grad_enabled():
        return _backward_in_torch(call, arguments, gradients, needed)
    of_weights = any(needed[3:])
    found = backward(call, arguments, [ticks, tape], gradients, needed[0], of_weights)
    d_weights: _Gradients = [None] * len(weights)
    if of_weights:
        roles = [*found[3:5], found[5][0], found[5][1]][: len(weights) // call.directions]
        d_weights = [role[direction] for direction in range(call.directions) for role in roles]
    return [d if need else None for d, need in zip([*found[:3], *d_weights], needed, strict=True)]


class FusedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, call: Call, *flat: Tensor) -> tuple[Tensor, ...]:
        arguments = Arguments(flat[0], flat[1], flat[2], flat[3:])
        ctx.schedule = passes.plan(call, arguments)
        results = tensors(passes.forward(ctx.schedule, call, arguments))
        remember(ctx, call, arguments, results[4:])
        return results[:4]

    @staticmethod
    def backward(ctx: Context, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        is_plain = not obstacle(gradient for gradient in gradients if gradient is not None)
        backward = partial(passes.backward, ctx.schedule) if is_plain else None
        return None, *tensors(differentiate(ctx, gradients, backward))


def _backward_in_torch(
    call: Call, arguments: Arguments, gradients: _Gradients, needed: Sequence[bool]
) -> list[Tensor | None]:
    """From torch's own layer, for double backward and batched gradients."""
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # If one argument is another, or was computed from it, views keep their gradients apart.
        flat: list[Any] = [
            tensor if tensor is None else tensor.view_as(tensor)
            for tensor in (*arguments[:3], *arguments.weights)
        ]
        outputs = _forward_in_torch(call, flat[0], flat[1:3], flat[3:])
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, gradients, strict=True)
        if gradient is not None and gradient.numel()
    ]
    results, d_results = zip(*pairs, strict=True)
    sources = [tensor for tensor, need in zip(flat, needed, strict=True) if need]
    found = torch.autograd.grad(
        results, sources, d_results, create_graph=torch.is_grad_enabled(), allow_unused=True
    )
    in_turn = iter(found)
    return [next(in_turn) if need else None for need in needed]


def _forward_in_torch(
    call: Call, inputs: Tensor, given: Sequence[Tensor | None], weights: Sequence[Tensor]
) -> Sequence[Tensor]:
    shape = (call.directions, call.sequences, weights[1].shape[1])
    state = [inputs.new_zeros(shape) if part is None else part for part in given]
    if call.step_sizes is not None:
        places, scales = call.places, call.scales
        terms = None if places is None or scales is None else Terms(places, scales)
        rows = Rows(inputs, terms, call.order).expanded()
        return _forward_packed(call.mode, rows, call.step_sizes, state, weights)
    assert call.offsets is not None
    (plan,) = plan_levels([call.offsets])
    ranked = along_sequences(plan.sort, state)
    rows = plan.pack(inputs)
    steps, *final, maxima = _forward_packed(call.mode, rows, plan.step_sizes, ranked, weights)
    return plan.unpack(steps), *along_sequences(plan.unsort, final), plan.unsort(maxima)


def _forward_packed(
    mode: str, rows: Tensor, step_sizes: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]
) -> Sequence[Tensor]:
    (directions, sequences, size), running, state = state[0].shape, int(step_sizes[0]), list(state)
    initial = [part[:, :running] for part in state]
    options = {
        "has_biases": len(weights) == 4 * directions,
        "num_layers": 1,
        "dropout": 0.0,
        "train": True,
        "bidirectional": directions == 2,
    }
    packed = (rows, step_sizes, initial if mode == "LSTM" else initial[0])
    steps, *final = getattr(torch, mode.lower())(*packed, weights, **options)
    for index, part in enumerate(final):
        state[index] = torch.cat([part, state[index][:, running:]], 1)

    sizes = step_sizes.numpy()
    owners = torch.from_numpy(ranges(np.zeros_like(sizes), sizes)).unsqueeze(1).expand_as(steps)
    lowest = steps.new_full((sequences, directions * size), -torch.inf)
    maxima = lowest.scatter_reduce(0, owners, steps, "amax")
    return steps, *state, maxima.unflatten(1, (directions, size))
