"""The two passes as torch operators, which torch.compile keeps in its graph.

A plain call goes without them, since the first use of one imports the compiler.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hiernn.nn._fused import passes
from hiernn.nn._fused.autograd import Context, differentiate, remember
from hiernn.nn._fused.memory import tensors
from hiernn.nn._fused.passes import Arguments, Call

# The fields of `Arguments` and `Call`.
_LAYER = """
    Tensor inputs, Tensor? hidden, Tensor? memory, Tensor[] weights, str mode, Tensor? step_sizes,
    Tensor? offsets, Tensor? order, Tensor? places, Tensor? scales, int directions, SymInt sequences,
    bool wants_steps, bool wants_maxima, bool wants_gradients, int threads
"""
_GIVEN = "Tensor[] recorded, Tensor?[] gradients, bool of_inputs, bool of_weights"
_RESULTS = "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"


def _unflattened(flat: Sequence[Any]) -> tuple[Call, Arguments]:
    return Call(*flat[4:]), Arguments(*flat[:4])


@torch.library.custom_op("hiernn::rnn_layer", mutates_args=(), schema=f"({_LAYER}) -> {_RESULTS}")
def rnn_layer(*flat: Any) -> tuple[Tensor, ...]:
    layer = _unflattened(flat)
    return tensors(passes.forward(passes.plan(*layer), *layer))


@torch.library.custom_op(
    "hiernn::rnn_layer_backward", mutates_args=(), schema=f"({_LAYER}, {_GIVEN}) -> {_RESULTS}"
)
def rnn_layer_backward(*flat: Any) -> tuple[Tensor, ...]:
    layer = _unflattened(flat[:-4])
    return tensors(passes.backward(passes.plan(*layer), *layer, *flat[-4:]))


@rnn_layer.register_fake
def _(*flat: Any) -> tuple[Tensor, ...]:
    return tuple(map(flat[0].new_empty, passes.result_shapes(*_unflattened(flat))))


@rnn_layer_backward.register_fake
def _(*flat: Any) -> tuple[Tensor, ...]:
    shapes = passes.gradient_shapes(*_unflattened(flat[:-4]), *flat[-2:])
    return tuple(map(flat[0].new_empty, shapes))


def _set_up(ctx: Context, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.mark_non_differentiable(*output[4:])
    remember(ctx, *_unflattened(inputs), output[4:])


def _differentiate_operator(ctx: Context, *gradients: Tensor | None) -> tuple[Any, ...]:
    found = differentiate(
        ctx,
        gradients[:4],
        lambda call, arguments, *given: rnn_layer_backward(*arguments, *call, *given),
    )
    return *found[:3], list(found[3:]), *[None] * len(Call._fields)


rnn_layer.register_autograd(_differentiate_operator, setup_context=_set_up)
