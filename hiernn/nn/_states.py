"""An RNN's state as torch's modules take it, and calling such a module by a plan."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from hiernn.nn._packed import Outputs, State, state_parts
from hiernn.ragged import Plan

TorchState = Tensor | tuple[Tensor, ...]  # a pair for an LSTM


def unwrap_state(state: TorchState | None) -> State:
    return () if state is None else tuple(state) if isinstance(state, tuple | list) else (state,)


def wrap_state(state: State) -> TorchState:
    return tuple(state) if len(state) > 1 else state[0]


def along_sequences(reorder: Callable[[Tensor], Tensor], state: State) -> State:
    return [reorder(part.transpose(0, 1)).transpose(0, 1) for part in state]


def call_packed(
    rnn: nn.RNNBase, call: Callable[..., Any], inputs: Tensor, plan: Plan, state: State
) -> Outputs:
    """A `PackedSequence` cannot hold the empty sequences, so they keep their state here."""
    directions = 1 + rnn.bidirectional
    output_size = (
        getattr(rnn, "proj_size", 0) or rnn.hidden_size
    )  # A quantized RNN has no proj_size.
    sizes = [output_size, rnn.hidden_size][: state_parts(rnn.mode)]
    if not state:
        shape = (rnn.num_layers * directions, plan.sequences)
        state = [inputs.new_zeros(*shape, size) for size in sizes]
    if not len(inputs):
        zero = joined_zero(inputs, rnn)
        return Outputs(zero.expand(0, directions * output_size), [part + zero for part in state])
    if inputs.is_cpu and torch.is_autocast_enabled("cpu"):
        # Given float32 of equal lengths, torch picks oneDNN even if it lacks the narrow type.
        inputs = inputs.to(torch.get_autocast_dtype("cpu"))
    running = int(plan.step_sizes[0])
    initial = wrap_state([part[:, :running].contiguous() for part in state])
    outputs, final = call(PackedSequence(inputs, plan.step_sizes), initial)
    final = unwrap_state(final)
    if running < plan.sequences:
        pairs = zip(final, state, strict=True)
        final = [torch.cat([ran, part[:, running:]], 1) for ran, part in pairs]
    return Outputs(outputs.data, final)


def joined_zero(inputs: Tensor, rnn: nn.Module) -> Tensor:
    """An empty sum joins each weight to the graph, so that it gets a zero gradient and not None."""
    return inputs.sum() + sum(weight.flatten()[:0].sum() for weight in rnn.parameters())
