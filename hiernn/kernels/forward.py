"""The forward pass of an RNN layer."""

from typing import NamedTuple

import numpy as np

from hiernn.kernels import cells
from hiernn.kernels.cells import max_forward
from hiernn.kernels.layer import (
    HIDDEN,
    MEMORY,
    PEAK,
    PEAK_TICK,
    Layer,
    Threads,
    chunk_rows,
    copy_states,
    gather,
    pass_on_states,
    request_visits,
    state_part,
)
from hiernn.kernels.matmul import Product, multiply
from hiernn.kernels.rows import (
    Matrix,
    add_scaled_row,
    clear_row,
    copy_row,
    forget,
    matrix_at,
    new_matrices,
    new_requests,
    request,
    row_of,
    rows_from,
)
from hiernn.kernels.runtime import Kernel, in_parallel, inlined, subroutine
from hiernn.kernels.schedule import BLOCK, Schedule, run_at
from hiernn.kernels.simd import Pointer, address
from hiernn.kernels.weights import INPUT, RECURRENT, Packed, bias_of, panels_of


class _Job(NamedTuple):
    layer: Layer
    schedule: Schedule
    weights: Packed
    threads: Threads
    chunk: int  # rows
    # Each thread has one of these matrices to itself:
    states: np.ndarray
    inputs: np.ndarray  # of a chunk
    projected: np.ndarray  # those inputs, times their weights
    recurrent: np.ndarray  # a run's previous states, times theirs
    spare: np.ndarray  # a row of zeros, and one for a tape that is not wanted


@Kernel
def run_forward(layer: Layer, schedule: Schedule, weights: Packed, threads: Threads) -> None:
    size, width, count = layer.outputs.shape[2], weights.shapes[INPUT][1], threads.shares
    chunk = chunk_rows(weights, BLOCK, 4 * BLOCK)
    job = _Job(
        layer,
        schedule,
        weights,
        threads,
        chunk,
        new_matrices(count, len(layer.given) * BLOCK, size),
        new_matrices(count, chunk, layer.inputs.shape[1]),
        new_matrices(count, chunk, width),
        new_matrices(count, BLOCK, width),
        new_matrices(count, 2, max(cells.TAPED) * size),
    )
    if len(layer.terms):
        in_parallel(_project_values, (layer, weights, chunk, job.spare), max(threads))
    pass_on_states(layer, schedule, matrix_at(job.states, 0))
    in_parallel(_read_shares, (job,), count)


@subroutine
def _project_values(
    layer: Layer, weights: Packed, chunk: int, spare: np.ndarray, part: int, parts: int
) -> None:
    directions, values, width = layer.projections.shape
    zeros = Matrix(address(spare, (0,)), 0)
    clear_row(zeros.start, width)
    inputs, requests = Matrix(address(layer.inputs, (0,)), layer.inputs.shape[1]), new_requests()
    chunks = -(-values // chunk)
    for index in range(
        directions * chunks * part // parts, directions * chunks * (part + 1) // parts
    ):
        direction, first = index // chunks, index % chunks * chunk
        out = rows_from(matrix_at(layer.projections, direction), first)
        count, panels = min(chunk, values - first), panels_of(weights, INPUT, direction)
        forget(requests)
        request(requests, row_of(out, count), count * width)
        multiply(
            Product(out, zeros, rows_from(inputs, first), 1, count, panels), index, requests, 0, 1
        )


@subroutine
def _read_shares(job: _Job, part: int, parts: int) -> None:
    shares, runs, requests = job.schedule.shares, job.schedule.runs, new_requests()
    directions = job.layer.outputs.shape[1]
    clear_row(address(job.states, (part,)), job.states.shape[1] * job.states.shape[2])
    for index in range(part, directions * (len(shares) - 1), parts):
        share, direction = divmod(index, directions)
        first, end = shares[share], shares[share + 1]
        requested = runs[first, 0]
        while first < end:
            stop = first + 1
            while stop < end and runs[stop + 1, 0] - runs[first, 0] <= job.chunk:
                stop += 1
            ahead = min(runs[stop, 0] + job.chunk, runs[end, 0])
            forget(requests)
            request_visits(
                requests, job.layer, job.schedule, direction, direction, (requested, ahead)
            )
            _project(job, part, direction, (runs[first, 0], runs[stop, 0]), requests)
            for run in range(first, stop):
                _step(job, part, direction, run, runs[run, 0] - runs[first, 0], requests)
            first, requested = stop, ahead


@inlined
def _project(
    job: _Job, part: int, direction: int, visits: tuple[int, int], requests: Pointer
) -> None:
    layer, panels = job.layer, panels_of(job.weights, INPUT, direction)
    rows, count = address(job.schedule.inputs, (direction, visits[0])), visits[1] - visits[0]
    projected, bias = matrix_at(job.projected, part), bias_of(panels)
    if not len(layer.terms):
        inputs = matrix_at(job.inputs, part)
        gather(inputs, layer.inputs, rows, count)
        product = Product(projected, bias, inputs, 1, count, panels)
        in_parallel(multiply, (product, 0, requests), job.threads.chunk)
        return
    for index in range(count):
        row, total = rows[index], row_of(projected, index)
        for term in range(layer.terms.shape[1]):
            if term == 0 or layer.scales[row, term] != 0:
                source = address(layer.projections, (direction, layer.terms[row, term]))
                base = total if term else bias.start
                add_scaled_row(total, base, source, layer.scales[row, term], panels.columns)


@inlined
def _step(job: _Job, part: int, direction: int, index: int, offset: int, requests: Pointer) -> None:
    """One run, whose rows are at `offset` in the chunk."""
    layer, schedule, size = job.layer, job.schedule, job.layer.outputs.shape[2]
    run, states = run_at(schedule.runs, index), matrix_at(job.states, part)
    sequences = schedule.sequences[run.rank :][: run_at(schedule.runs, index - run.tick).rows]
    if run.tick == 0:
        copy_states(layer, states, direction, sequences, True)

    hidden, panels = state_part(states, HIDDEN), panels_of(job.weights, RECURRENT, direction)
    recurrent = bias_of(panels)
    if run.tick or layer.has_state:
        product = Product(matrix_at(job.recurrent, part), recurrent, hidden, 1, run.rows, panels)
        in_parallel(multiply, (product, run.tick, requests), job.threads.step)
        recurrent = product.out
    tape = Matrix(address(job.spare, (part, 1)), 0)
    if len(layer.tape):
        tape = rows_from(matrix_at(layer.tape, direction), run.visit)
    inputs, memory = rows_from(matrix_at(job.projected, part), offset), state_part(states, MEMORY)
    rows = cells.Rows(inputs, recurrent, hidden, memory, tape, tape, hidden)
    cells.forward(layer.cell, rows, run.rows, size, requests)

    for row in range(run.rows if len(layer.outputs) else 0):
        output = (schedule.outputs[direction, run.visit + row], direction)
        copy_row(address(layer.outputs, output), row_of(hidden, row), size)
    peaks, ticks = state_part(states, PEAK), state_part(states, PEAK_TICK)
    for row in range(run.rows if len(layer.found[PEAK]) else 0):
        max_forward(row_of(peaks, row), row_of(ticks, row), row_of(hidden, row), run.tick, size)
    if run.is_last:
        copy_states(layer, states, direction, sequences, False)
