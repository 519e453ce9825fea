"""The forward and the backward time loop. `recurrence` explains the terms."""

import numpy as np

from hiernn.kernels import cells
from hiernn.kernels.cells import max_backward, max_forward
from hiernn.kernels.compile import Kernel, inlined, subroutine
from hiernn.kernels.matmul import BLOCK
from hiernn.kernels.parallel import in_parallel
from hiernn.kernels.recurrence import (
    Block,
    Job,
    Layer,
    block_at,
    locate,
    new_job,
    placed,
    request_rows,
    times_weights,
)
from hiernn.kernels.rows import (
    Matrix,
    add_row,
    add_scaled_row,
    clear_row,
    copy_row,
    new_requests,
    row_of,
    scale_row,
)
from hiernn.kernels.simd import Pointer, address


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
