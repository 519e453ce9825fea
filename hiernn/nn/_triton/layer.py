"""One LSTM or GRU layer on the Triton kernels, as a differentiable function.

Axes: rows, directions, sequences, gates, size (the hidden size).
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.autograd.function import once_differentiable

from hiernn.nn import _cudnn
from hiernn.nn._packed import Outputs, Rows, State, Wanted, by_role, check_shapes
from hiernn.nn._triton.loops import BLOCK, TAPED, backward_loop, forward_loop
from hiernn.nn._triton.products import TALL, WIDE, correlate, project
from hiernn.ragged import Layout

_SPARE_BYTES = 16 * 1024  # of shared memory, for the tiles
_MOST_SLICES, _ROWS_PER_SLICE = 16, 512  # of the rows that a weight's gradient is summed over
_PRODUCT_OPTIONS = {"num_warps": 8, "num_stages": 3}
_NARROW = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class _Sizes(NamedTuple):
    """What the kernels are compiled for.

    They take the weights flat: the recurrent matrices, the input matrices, then any input biases
    and recurrent biases, each for one direction after the other.
    """

    gates: int
    directions: int
    size: int
    features: int
    has_biases: bool
    precision: str  # See tiles.py.
    shared_bytes: int  # that a program may have

    @property
    def outputs(self) -> int:
        """Of a row's projection."""
        return self.directions * self.gates * self.size

    @property
    def first_bias(self) -> int | None:
        return self.outputs * (self.size + self.features) if self.has_biases else None


class _Call(NamedTuple):
    """The arguments that have no gradient."""

    sizes: _Sizes
    narrow: torch.dtype  # of the products' operands
    layout: Layout
    share: int  # how many sequences a program takes
    order: Tensor | None
    wanted: Wanted
    wants_gradients: bool


def triton_layer(
    mode: str,
    rows: Rows,
    layout: Layout,
    state: State,
    weights: Sequence[Tensor],
    state_shape: tuple[int, int, int],
    wanted: Wanted,
) -> Outputs:
    """Run one layer in all of its directions. The arguments are those of `fused_layer`.

    Under autocast the products take the narrow type. The gates and the state are always float32.
    """
    inputs, order = (rows.expanded(), None) if rows.terms else (rows.values, rows.order)
    check_shapes(mode, inputs, weights, state, state_shape)
    directions, _, size = state_shape
    is_narrowed = inputs.is_cuda and torch.is_autocast_enabled("cuda")
    narrow = torch.get_autocast_dtype("cuda") if is_narrowed else weights[0].dtype
    shared_bytes, processors = card_of(inputs.device)
    precision = _NARROW.get(narrow, "tf32" if _cudnn.allows_tf32() else "exact")
    projecting, recurrent, *biases = by_role(weights, directions)
    gates, features = recurrent[0].shape[0] // size, inputs.shape[1]
    sizes = _Sizes(gates, directions, size, features, bool(biases), precision, shared_bytes)
    wants_gradients = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (inputs, *state, *weights)
    )
    # A program with fewer sequences steps faster, so it takes only as many as keep the card full.
    at_once = _parts(directions * inputs.shape[0], layout.step_sizes.shape[0] * processors)
    share = min(max(at_once, 2), BLOCK.value)
    call = _Call(sizes, narrow, layout, share, _dense(order), wanted, wants_gradients)
    in_order = (weight for role in (recurrent, projecting, *biases) for weight in role)
    hidden, memory = (*state, None, None)[:2]
    with torch.cuda.device_of(inputs):
        hidden, memory, steps, maxima, means = _Layer.apply(call, inputs, hidden, memory, *in_order)
    if steps is None:
        steps = weights[0].new_empty(0, directions * size)
    return Outputs(steps, [hidden] if memory is None else [hidden, memory], maxima, means=means)


@cache
def card_of(device: torch.device) -> tuple[int, int]:
    """How many bytes of shared memory a program may have, and how many multiprocessors there are."""
    if device.type != "cuda":  # This is the interpreter.
        return 2**20, 1
    card: Any = torch.cuda.get_device_properties(device)
    return card.shared_memory_per_block_optin, card.multi_processor_count


class _Layer(torch.autograd.Function):
    """From (inputs, hidden, memory, *weights) to (hidden, memory, steps, maxima, means).

    Whatever was not given or asked for is None.
    """

    @staticmethod
    def forward(ctx: Any, call: _Call, inputs: Tensor, *rest: Any) -> tuple[Tensor | None, ...]:
        (hidden, memory, *weights), sizes, wanted = rest, call.sizes, call.wanted
        directions, size, records = sizes.directions, sizes.size, call.wants_gradients
        rows, sequences = inputs.shape[0], call.layout.lengths.shape[0]
        inputs, flat = inputs.contiguous(), _flatten_dense_tensors(weights)
        projections = flat.new_empty(rows, sizes.outputs, dtype=call.narrow)
        _project(sizes, inputs, flat, projections, is_transposed=True)

        def buffer(is_needed: bool, *shape: int, dtype: torch.dtype | None = None) -> Any:
            return flat.new_empty(shape, dtype=dtype) if is_needed else None

        results = (
            buffer(True, directions, sequences, size),
            buffer(sizes.gates == 4, directions, sequences, size),
            buffer(wanted.steps, rows, directions * size),
            buffer(wanted.maxima, sequences, directions * size),
            buffer(wanted.means, sequences, directions * size),
        )
        recorded = (
            buffer(wanted.maxima, sequences, directions, size, dtype=torch.int32),
            buffer(records, rows, directions, TAPED.value, size, dtype=torch.float32),
            buffer(records, rows, directions, size, dtype=call.narrow),
        )
        tensors = projections, _dense(hidden), _dense(memory), *results, *recorded
        _loop(forward_loop, call, flat, *tensors, BIASES=sizes.first_bias)
        ctx.call = call
        ctx.state_types = [part if part is None else part.dtype for part in (hidden, memory)]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, flat, *recorded, *weights)
        return results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call, (inputs, flat, peak_steps, tape, previous, *weights) = ctx.call, ctx.saved_tensors
        sizes, rows, (_, needs_inputs, *needed) = call.sizes, inputs.shape[0], ctx.needs_input_grad
        d_projections = previous.new_empty(rows, sizes.outputs)
        d_products = d_projections if sizes.gates == 4 else torch.empty_like(d_projections)
        state_shape = sizes.directions, call.layout.lengths.shape[0], sizes.size
        d_state = [
            flat.new_empty(state_shape, dtype=dtype) if is_needed else None
            for is_needed, dtype in zip(needed, ctx.state_types, strict=False)
        ]
        given = peak_steps, tape, *map(_dense, gradients)
        _loop(backward_loop, call, flat, *given, d_projections, d_products, *d_state)

        d_inputs, d_weights = None, [None] * len(weights)
        if needs_inputs:
            d_inputs = torch.empty_like(inputs)
            _project(sizes, d_projections, flat, d_inputs, is_transposed=False)
        if any(needed[2:]):
            d_flat = _correlate(sizes, flat, d_products, previous, d_projections, inputs)
            d_weights = _unflatten_dense_tensors(d_flat, weights)
        return None, d_inputs, *d_state, *d_weights


def launch(kernel: Any, grid: tuple[int, ...], *arguments: object, **constants: object) -> None:
    kernel[grid](*arguments, **constants)


def _loop(kernel: Any, call: _Call, flat: Tensor, *tensors: Tensor | None, **more: object) -> None:
    """One program for each block of sequences in each direction."""
    layout, sequences = call.layout, call.layout.lengths.shape[0]
    launch(
        kernel,
        (_parts(sequences, call.share) * call.sizes.directions,),
        *(flat, layout.step_starts, layout.lengths, call.order, *tensors, sequences, call.share),
        **_loop_constants(call.sizes),
        **more,
    )


@cache
def _loop_constants(sizes: _Sizes) -> dict[str, object]:
    width = max(16, triton.next_power_of_2(sizes.size))
    # The matrices reach the registers through shared memory.
    fits = sizes.gates * width**2 * 2 + _SPARE_BYTES <= sizes.shared_bytes
    return {
        "GATES": sizes.gates,
        "DIRECTIONS": sizes.directions,
        "SIZE": sizes.size,
        "WIDTH": width,
        # float16 has the digits of TF32 in half the room, which lets the weights fit in registers.
        "PRECISION": "fp16" if sizes.precision == "tf32" else sizes.precision,
        "RESIDENT": fits and sizes.precision != "exact",
        "num_warps": width // 16,  # A tensor core takes 16 units.
        "maxnreg": 255,  # Left alone, the assembler may settle for 32 and spill all else.
    }


def _project(
    sizes: _Sizes, inputs: Tensor, flat: Tensor, results: Tensor, *, is_transposed: bool
) -> None:
    """Multiply by the input weights of both directions."""
    (rows, terms), columns = inputs.shape, results.shape[1]
    grid = (_parts(rows, TALL.value) * _parts(columns, WIDE.value),)
    constants = sizes.outputs * sizes.size, terms, columns, is_transposed, sizes.precision
    launch(project, grid, inputs, flat, results, rows, *constants, **_PRODUCT_OPTIONS)


def _correlate(sizes: _Sizes, flat: Tensor, *factors: Tensor) -> Tensor:
    """The gradient of the flat weights. Slices are summed afterwards, so that runs repeat exactly."""
    rows, outputs, count = factors[0].shape[0], sizes.gates * sizes.size, flat.shape[0]
    slices = min(_MOST_SLICES, _parts(rows, _ROWS_PER_SLICE))
    parts = flat.new_empty(slices, count, dtype=torch.float32)
    across, down = 1 + _parts(sizes.features, WIDE.value), _parts(outputs, TALL.value)
    launch(
        correlate,
        (across, down * sizes.directions, slices),
        *(*factors, parts, rows, sizes.outputs * sizes.size, sizes.first_bias, count),
        *(sizes.directions, outputs, sizes.size, sizes.features, sizes.precision),
        **_PRODUCT_OPTIONS,
    )
    return parts.sum(0).to(flat.dtype)


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
