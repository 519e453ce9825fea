"""A fused layer's gradients from torch's own layer, for double backward and batched gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hiernn.nn._fused.passes import Arguments, Call
from hiernn.nn._packed import Rows, Terms, along_sequences
from hiernn.ragged import plan_levels, ranges


def backward_in_torch(
    call: Call, arguments: Arguments, gradients: Sequence[Tensor | None], needed: Sequence[bool]
) -> list[Tensor | None]:
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # If one argument is another, or was computed from it, views keep their gradients apart.
        flat: list[Any] = [
            tensor if tensor is None else tensor.view_as(tensor)
            for tensor in (*arguments[:3], *arguments.weights)
        ]
        outputs = _forward(call, flat[0], flat[1:3], flat[3:])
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


def _forward(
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
