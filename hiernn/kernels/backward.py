"""The backward time loop. `recurrence` explains the terms."""

import numpy as np

from hiernn.kernels import cells
from hiernn.kernels.compile import Kernel, inlined, subroutine
from hiernn.kernels.fetching import new_requests
from hiernn.kernels.matmul import BLOCK
from hiernn.kernels.parallel import in_parallel
from hiernn.kernels.pooling import max_backward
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
from hiernn.kernels.rows import add_row, copy_row, row_of
from hiernn.kernels.simd import Pointer, address


@inlined
def _step(job: Job, block: Block, tick: int, requests: Pointer) -> None:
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
def _run_part(job: Job, part: int, parts: int) -> None:
    requests = new_requests()
    for share in range(part, len(job.shares), parts):
        for first in range(job.shares[share, 1], job.shares[share, 2], BLOCK):
            block = block_at(job, share, first, part)
            for tick in range(block.end_tick - 1, block.first_tick - 1, -1):
                _step(job, block, tick, requests)


@Kernel
def run_backward(layer: Layer, shares: np.ndarray, threads: int, product_threads: int) -> None:
    """As `run_forward`. It leaves the gates' gradients in place of the gates."""
    in_parallel(_run_part, (new_job(layer, shares, threads, product_threads),), threads)
