"""The link from the two passes to autograd."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from hiernn.nn._backends import obstacle
from hiernn.nn._fused import passes
from hiernn.nn._fused.memory import tensors
from hiernn.nn._fused.passes import Arguments, Call
from hiernn.nn._fused.stock import backward_in_torch

_Gradients = Sequence[Tensor | None]


class Context(Protocol):
    """What autograd passes from forward to backward. torch's own type lacks these attributes."""

    call: Call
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
        return backward_in_torch(call, arguments, gradients, needed)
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
        results = tensors(passes.forward(call, arguments))
        remember(ctx, call, arguments, results[4:])
        return results[:4]

    @staticmethod
    def backward(ctx: Context, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        is_plain = not obstacle(gradient for gradient in gradients if gradient is not None)
        return None, *tensors(differentiate(ctx, gradients, passes.backward if is_plain else None))
