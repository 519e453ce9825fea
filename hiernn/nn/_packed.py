"""What passes between a level, its RNN and the functions that run one layer."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from hiernn.errors import HiernnError
from hiernn.ragged import Plan

_Weight = TypeVar("_Weight")

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_MOST_TERMS = 8  # Beyond this, adding up projected terms costs more than projecting each row.

# For each of a cell's tensors, (layers * directions, sequences, hidden).
State = Sequence[Tensor]


class Terms(NamedTuple):
    """Row `i` is the sum over `k` of `scales[i, k] * values[places[i, k]]`. Neither has a gradient."""

    places: Tensor
    scales: Tensor


class Rows(NamedTuple):
    """Packed inputs: the `values` themselves, or `terms` that build each row from a few of them.

    A projection is linear, so it can be applied to the values and the terms added up afterwards.
    Where tokens repeat, that saves most of the work on the input's side.

    In place of terms there may be an `order`: a permutation that packs the values, and that a
    kernel can apply as it reads them.
    """

    values: Tensor
    terms: Terms | None = None
    order: Tensor | None = None

    def expanded(self) -> Tensor:
        if self.terms is None:
            return self.values if self.order is None else self.values.index_select(0, self.order)
        index, scales = self.terms
        if not torch.is_grad_enabled() and scales.dtype == self.values.dtype and index.is_cpu:
            # One pass, with no array for each term. Its backward pass would be the slower.
            return functional.embedding_bag(
                index, self.values, mode="sum", per_sample_weights=scales
            )
        terms = zip(index.unbind(1), scales.split(1, 1), strict=True)
        return reduce(
            torch.add, (self.values.index_select(0, places) * scale for places, scale in terms)
        )


def join(parts: Sequence[Rows]) -> Rows:
    """The features of `parts`, side by side."""
    if len(parts) == 1:
        return parts[0]
    widths = [part.terms.places.shape[1] if part.terms else part.values.shape[1] for part in parts]
    is_constant = [not part.values.requires_grad for part in parts if not part.terms]
    rows = next((len(part.terms.places) for part in parts if part.terms), 0)
    values = sum(len(part.values) for part in parts if part.terms)
    if sum(widths) > _MOST_TERMS or not all(is_constant) or 2 * values >= rows:
        return Rows(torch.cat([part.expanded() for part in parts], 1))

    blocks, indices, scales, first = [], [], [], 0
    for part, width in zip(parts, widths, strict=True):
        block, terms, _ = part
        if terms is None:
            # A row of numbers is a sum of unit vectors, each scaled by one of the numbers.
            units = torch.arange(width, device=block.device).expand(rows, width)
            terms = Terms(units, part.expanded())
            block = torch.eye(width, dtype=block.dtype, device=block.device)
        blocks.append(block)
        indices.append(terms.places + first)
        scales.append(terms.scales)
        first += len(block)
    return Rows(torch.block_diag(*blocks), Terms(torch.cat(indices, 1), torch.cat(scales, 1)))


class Wanted(NamedTuple):
    """Which of the `Outputs` the caller will use, so that the others need not be stored."""

    steps: bool = True
    maxima: bool = False
    finals: bool = False
    means: bool = False


class Lists(NamedTuple):
    """In place of step sizes, for the CPU kernels: rows, steps and states are in natural order."""

    offsets: Tensor


class Outputs(NamedTuple):
    """What a level or its RNN gives. Sequences are listed longest first."""

    steps: Tensor  # (rows, features), packed; it may have no rows if they were not wanted
    state: State = ()
    # These are (sequences, features), or None if they were not found on the way.
    maxima: Tensor | None = None
    finals: Tensor | None = None  # the last layer's final output in each direction
    means: Tensor | None = None


def state_parts(mode: str) -> int:
    return 2 if mode == "LSTM" else 1


def by_role(weights: Sequence[_Weight], directions: int) -> list[Sequence[_Weight]]:
    """Input weights, recurrent weights, then any biases: each with one tensor per direction."""
    roles = len(weights) // directions
    return [weights[role::roles] for role in range(roles)]


def check_shapes(
    mode: str,
    inputs: Tensor,
    weights: Sequence[Tensor],
    state: Sequence[Tensor],
    state_shape: tuple[int, int, int],
) -> None:
    """The kernels trust these sizes, and anyone can assign to a module's weights."""
    directions, _, size = state_shape
    width = _GATES[mode] * size
    with_biases = [(width, inputs.shape[1]), (width, size), (width,), (width,)]
    one_way = with_biases[: len(weights) // directions]
    expected = one_way * directions + [state_shape] * len(state)
    if (shapes := [tuple(tensor.shape) for tensor in (*weights, *state)]) != expected:
        raise HiernnError(
            f"The weights and state of this {mode} should have shapes {expected}, not {shapes}."
        )


def step_sizes_error(step_sizes: Tensor | None, rows: int) -> HiernnError:
    return HiernnError(
        f"batch_sizes must be positive, never rise, and add up to the {rows} rows of data, "
        f"but they are {step_sizes}."
    )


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
    # A quantized RNN has no proj_size.
    output_size = getattr(rnn, "proj_size", 0) or rnn.hidden_size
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
