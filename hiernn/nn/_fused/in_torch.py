"""A fused layer's backward pass in torch's own operators, for double backward and batched gradients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hiernn.nn._fused.call import Arguments, Call
from hiernn.nn._packed import Rows
from hiernn.ragged import ranges


def backward_in_torch(
    call: Call,
    arguments: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """Runs torch's own layer on the same arguments, and differentiates that."""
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
