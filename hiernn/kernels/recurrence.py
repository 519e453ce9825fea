"""The forward and the backward time loop of an RNN layer.

A *share* is one direction of a run of neighbouring sequences. Sequences do not interact, so each
thread takes a share through all of its steps and never waits for another. It does so a *block* of
sequences at a time, whose states then stay in cache. A *tick* counts steps in reading order.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels import cells
from hiernn.kernels.cells import max_backward, max_forward
from hiernn.kernels.matmul import BLOCK, Panels, times_panels
from hiernn.kernels.rows import (
    Matrix,
    add_row,
    add_scaled_row,
    clear_row,
    copy_row,
    new_requests,
    new_rows,
    no_floats,
    no_indices,
    request,
    row_of,
    rows_from,
    scale_row,
)
from hiernn.kernels.runtime import Kernel, in_parallel, inlined, subroutine
from hiernn.kernels.simd import LINE, Pointer, address
from hiernn.kernels.tile import PANEL

_SCRATCH_ROWS = 2 * BLOCK + 1
# Every step reads all the weights, however few its rows: that costs about as much as a row.
_STEP_COST = 1.0


class Layer(NamedTuple):
    """The arrays of one pass, all contiguous. A row is one step of one sequence.

    Rows are in packed order, unless `places` says where each of those lies.

    Backward reads `outputs`, `hidden`, `memory` and the maxima as gradients. An array that is
    not wanted is empty.
    """

    cell: int
    has_state: bool  # false: the initial state is zero and needs no gradient
    starts: np.ndarray  # (steps + 1), the first row of each step
    panels: np.ndarray  # (directions, panels, depth, PANEL)
    gates: np.ndarray  # (rows, directions, gates * hidden)
    outputs: np.ndarray  # (rows, directions, hidden)
    hidden: np.ndarray  # (directions, sequences, hidden)
    memory: np.ndarray  # (directions, sequences, hidden)
    bias: np.ndarray = no_floats(2)  # (directions, 2 * gates * hidden)
    previous: np.ndarray = no_floats(3)  # (rows, directions, hidden)
    kept: np.ndarray = no_floats(3)  # (rows, directions, hidden)
    peaks: np.ndarray = no_floats(4)  # (directions, sequences, 2, hidden), for pooling by maximum
    places: np.ndarray = no_indices(1)  # (rows), in `gates`, `previous` and `kept`
    output_places: np.ndarray = no_indices(1)  # (rows), in `outputs`
    # `gates` starts as the projected inputs, unless each row is a sum of these terms:
    projections: np.ndarray = no_floats(3)  # (values, directions, gates * hidden)
    sources: np.ndarray = no_indices(2)  # (rows, terms), places in `projections`
    scales: np.ndarray = no_floats(2)  # (rows, terms)


class Job(NamedTuple):
    layer: Layer
    shares: np.ndarray  # rows of (direction, first sequence, end sequence)
    scratch: np.ndarray  # for each thread: a block's products, its gates' gradients, a spare row
    product_threads: int  # how many share each product


class Block(NamedTuple):
    direction: int
    first: int  # sequence
    end: int
    first_tick: int  # of its longest sequence
    end_tick: int
    products: Matrix  # of the block's rows and the recurrent weights
    gradients: Matrix  # of the gates at one step
    spare: Pointer  # a row for results that are not wanted


@inlined
def block_at(job: Job, share: int, first: int, part: int) -> Block:
    starts, direction = job.layer.starts, job.shares[share, 0]
    # Bisect for the first sequence's length: the number of steps that have a row for it.
    steps = len(starts) - 1
    length, above = 0, steps + 1
    while above - length > 1:
        middle = (length + above) // 2
        has_row = starts[middle] - starts[middle - 1] > first
        length, above = (middle, above) if has_row else (length, middle)
    ticks = (steps - length, steps) if direction else (0, length)
    own = part * _SCRATCH_ROWS
    return Block(
        direction,
        first,
        min(first + BLOCK, job.shares[share, 2]),
        *ticks,
        rows_from(job.scratch, own),
        rows_from(job.scratch, own + BLOCK),
        address(job.scratch, (own + 2 * BLOCK,)),
    )


@inlined
def locate(starts: np.ndarray, block: Block, tick: int) -> tuple[int, int]:
    """The row of the block's first sequence at `tick`, and how many of its sequences have a row."""
    if not block.first_tick <= tick < block.end_tick:
        return 0, 0
    step = len(starts) - 2 - tick if block.direction else tick
    return starts[step] + block.first, min(starts[step + 1] - starts[step], block.end) - block.first


@inlined
def placed(places: np.ndarray, packed_row: int, direction: int) -> tuple[int, int]:
    return places[packed_row] if len(places) else packed_row, direction


@inlined
def request_rows(layer: Layer, block: Block, tick: int, requests: Pointer) -> None:
    size, width = layer.hidden.shape[2], layer.gates.shape[2]
    start, count = locate(layer.starts, block, tick)
    for index in range(start, start + count):
        row = placed(layer.places, index, block.direction)
        output = placed(layer.output_places, index, block.direction)
        request(requests, address(layer.gates, row), width)
        request(requests, address(layer.kept, row), size if len(layer.kept) else 0)
        request(requests, address(layer.previous, row), size if len(layer.previous) else 0)
        request(requests, address(layer.outputs, output), size if len(layer.outputs) else 0)
        if len(layer.sources):
            source = (layer.sources[index, 0], block.direction)
            request(requests, address(layer.projections, source), width)


@inlined
def times_weights(
    job: Job, block: Block, tick: int, rows: Matrix, columns: int, requests: Pointer
) -> int:
    """Fill `block.products` for the rows at `tick` whose state may not be zero. Returns their count."""
    layer = job.layer
    count = locate(layer.starts, block, tick)[1]
    if not layer.has_state:
        count = min(count, locate(layer.starts, block, tick - 1)[1])
    weights = Panels(address(layer.panels, (block.direction,)), layer.panels.shape[2], columns)
    product = (block.products, rows, count, weights, tick, requests)
    in_parallel(times_panels, product, job.product_threads)
    return count


@inlined
def new_job(layer: Layer, shares: np.ndarray, threads: int, product_threads: int) -> Job:
    # The spare line keeps strides off powers of two, where rows would share cache sets.
    width = -(-layer.gates.shape[2] // PANEL) * PANEL + LINE
    return Job(layer, shares, new_rows(threads * _SCRATCH_ROWS, width), product_threads)


@Kernel
def share_out(starts: np.ndarray, directions: int, parts: int) -> np.ndarray:
    """Cut each direction's sequences, longest first, into at most `parts` runs of similar cost.

    Keeping the long sequences together leaves the thin, slow steps at their ends to one thread.
    """
    sequences = starts[1] if len(starts) > 1 else 0
    shares = np.empty((parts * directions, 3), np.int64)
    length, rows_left = len(starts) - 1, starts[-1]
    count, first, cost, budget = 0, 0, 0.0, 0.0
    for sequence in range(sequences):
        while starts[length] - starts[length - 1] <= sequence:
            length -= 1
        if sequence == first:
            cost = _STEP_COST * length
            budget = (cost + rows_left) / parts
        cost += length
        rows_left -= length
        is_full = parts > 1 and cost + length / 2 >= budget + _STEP_COST * length / 2
        if is_full or sequence == sequences - 1:
            for direction in range(directions):
                shares[count, 0] = direction
                shares[count, 1] = first
                shares[count, 2] = sequence + 1
                count += 1
            first, parts = sequence + 1, parts - 1
    return shares[:count]


@inlined
def _projected(layer: Layer, row: int, direction: int) -> Pointer:
    """A row's projected input."""
    sources, scales, projections = layer.sources, layer.scales, layer.projections
    total, width = address(layer.gates, (row, direction)), layer.gates.shape[2]
    if not len(sources):
        return total
    first = address(projections, (sources[row, 0], direction))
    if sources.shape[1] == 1 and scales[row, 0] == 1:
        return first
    scale_row(total, first, scales[row, 0], width)
    for term in range(1, sources.shape[1]):
        if scales[row, term] != 0:
            source = address(projections, (sources[row, term], direction))
            add_scaled_row(total, source, scales[row, term], width)
    return total


@inlined
def _forward_step(job: Job, block: Block, tick: int, requests: Pointer) -> None:
    layer, direction = job.layer, block.direction
    cell, size, width = layer.cell, layer.hidden.shape[2], layer.gates.shape[2]
    bias = address(layer.bias, (direction,))
    states = Matrix(address(layer.hidden, (direction, block.first)), size)
    request_rows(layer, block, tick, requests)
    carrying = times_weights(job, block, tick, states, width, requests)
    start, count = locate(layer.starts, block, tick)
    for offset in range(count):
        row = placed(layer.places, start + offset, direction)
        sequence = (direction, block.first + offset)
        h, c = address(layer.hidden, sequence), address(layer.memory, sequence)
        inputs, gates = _projected(layer, *row), address(layer.gates, row)
        recurrent = row_of(block.products, offset)
        kept = address(layer.kept, row) if len(layer.kept) else block.spare
        if offset >= carrying:
            clear_row(recurrent, width)
        if len(layer.previous):
            copy_row(address(layer.previous, row), h, size)

        if cell == cells.LSTM:
            cells.lstm_forward(inputs, gates, recurrent, bias, h, c, kept, size)
        elif cell == cells.GRU:
            cells.gru_forward(inputs, gates, recurrent, bias, h, kept, size)
        else:
            cells.rnn_forward(inputs, gates, recurrent, bias, h, size, cell == cells.RNN_RELU)

        if len(layer.outputs):
            output = placed(layer.output_places, start + offset, direction)
            copy_row(address(layer.outputs, output), h, size)
        if len(layer.peaks):
            max_forward(address(layer.peaks, sequence), h, tick, size)


@subroutine
def _forward_part(job: Job, part: int, parts: int) -> None:
    requests = new_requests()
    for share in range(part, len(job.shares), parts):
        for first in range(job.shares[share, 1], job.shares[share, 2], BLOCK):
            block = block_at(job, share, first, part)
            for tick in range(block.first_tick, block.end_tick):
                _forward_step(job, block, tick, requests)


@Kernel
def run_forward(layer: Layer, shares: np.ndarray, threads: int, product_threads: int) -> None:
    """Run `shares`, whose rows are (direction, first sequence, end sequence), on some `threads`.

    If there is only one of those, each step's product may be split among `product_threads`.
    """
    in_parallel(_forward_part, (new_job(layer, shares, threads, product_threads),), threads)


@inlined
def _backward_step(job: Job, block: Block, tick: int, requests: Pointer) -> None:
    """An LSTM recomputes each `previous` state, and writes it over a row of `kept` that it has used."""
    layer, direction = job.layer, block.direction
    cell, size = layer.cell, layer.hidden.shape[2]
    start, count = locate(layer.starts, block, tick)
    start_after, count_after = locate(layer.starts, block, tick + 1)
    for offset in range(count):
        row = placed(layer.places, start + offset, direction)
        sequence = (direction, block.first + offset)
        dh, dc = address(layer.hidden, sequence), address(layer.memory, sequence)
        gates, kept = address(layer.gates, row), address(layer.kept, row)
        if len(layer.outputs):
            output = placed(layer.output_places, start + offset, direction)
            add_row(dh, address(layer.outputs, output), size)
        if len(layer.peaks):
            max_backward(address(layer.peaks, sequence), dh, tick, size)

        if cell == cells.LSTM:
            after = block.spare
            if offset < count_after:
                after = address(layer.kept, placed(layer.places, start_after + offset, direction))
            cells.lstm_backward(gates, dh, dc, kept, after, size)
        elif cell == cells.GRU:
            cells.gru_backward(gates, dh, kept, address(layer.previous, row), size)
        else:
            cells.rnn_backward(gates, dh, size, cell == cells.RNN_RELU)
        copy_row(row_of(block.gradients, offset), gates, layer.gates.shape[2])

    request_rows(layer, block, tick - 1, requests)
    for offset in range(times_weights(job, block, tick, block.gradients, size, requests)):
        dh = address(layer.hidden, (direction, block.first + offset))
        add_row(dh, row_of(block.products, offset), size)


@subroutine
def _backward_part(job: Job, part: int, parts: int) -> None:
    requests = new_requests()
    for share in range(part, len(job.shares), parts):
        for first in range(job.shares[share, 1], job.shares[share, 2], BLOCK):
            block = block_at(job, share, first, part)
            for tick in range(block.end_tick - 1, block.first_tick - 1, -1):
                _backward_step(job, block, tick, requests)


@Kernel
def run_backward(layer: Layer, shares: np.ndarray, threads: int, product_threads: int) -> None:
    """As `run_forward`. It leaves the gates' gradients in place of the gates."""
    in_parallel(_backward_part, (new_job(layer, shares, threads, product_threads),), threads)
