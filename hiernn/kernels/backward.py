"""The backward pass of an RNN layer. It only reads the tape, so it can be repeated.

Each share sums its own gradients of the weights, and those are added up in a fixed order. So the
results depend on the schedule, and not on how many threads were free to run it.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels import cells
from hiernn.kernels.cells import max_backward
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
from hiernn.kernels.matmul import DEPTH, Panels, Product, multiply
from hiernn.kernels.rows import (
    Matrix,
    add_row,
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
from hiernn.kernels.simd import WIDTH, Pointer, address, advance
from hiernn.kernels.weights import (
    INPUT,
    RECURRENT,
    Packed,
    bias_of,
    gate_order,
    panels_of,
    unpack_gradients,
)


class Gradients(NamedTuple):
    """What backward fills in. Those that are not wanted are empty."""

    inputs: tuple[np.ndarray, np.ndarray]  # (rows, features), and scratch for a second direction
    matrices: tuple[np.ndarray, np.ndarray]  # for each side, (directions, gates * hidden, features)
    biases: np.ndarray  # (sides, directions, gates * hidden)
    # Scratch for each side: (shares, features + 1, padded gates). The last row is the bias's.
    sums: tuple[np.ndarray, np.ndarray]


class _Job(NamedTuple):
    layer: Layer
    initial: np.ndarray  # the hidden state, if the layer has one
    gradients: Gradients
    schedule: Schedule
    weights: Packed
    threads: Threads
    chunk: int  # rows
    # Each thread has one of these matrices to itself:
    states: np.ndarray
    operands: tuple[np.ndarray, np.ndarray]  # for each side, what a chunk multiplied by its weights
    gates: tuple[np.ndarray, np.ndarray]  # for each side, the gradients of those products


@Kernel
def run_backward(
    layer: Layer,
    initial: np.ndarray,
    gradients: Gradients,
    schedule: Schedule,
    weights: Packed,
    threads: Threads,
) -> None:
    (width, features), size = weights.shapes[INPUT], layer.outputs.shape[2]
    # A chunk and the next one, which is being fetched, share the second-level cache.
    count, chunk = threads.shares, chunk_rows(weights, 2 * DEPTH // 3, 2 * DEPTH)
    gates = new_matrices(count, chunk, width)
    job = _Job(
        layer,
        initial,
        gradients,
        schedule,
        weights,
        threads,
        chunk,
        new_matrices(count, len(layer.given) * BLOCK, size),
        (new_matrices(count, chunk, features + 1), new_matrices(count, chunk, size + 1)),
        (gates, new_matrices(count, chunk, width) if layer.cell == cells.GRU else gates),
    )
    pass_on_states(layer, schedule, matrix_at(job.states, 0))
    in_parallel(_read_shares, (job,), count)
    if len(layer.terms):
        in_parallel(_read_values, (job, np.arange(len(layer.inputs))), count)
    squares = new_matrices(max(threads), 1, WIDTH * WIDTH)
    in_parallel(_collect, (gradients, gate_order(width, size), squares), max(threads))


@subroutine
def _read_shares(job: _Job, part: int, parts: int) -> None:
    layer, shares, runs = job.layer, job.schedule.shares, job.schedule.runs
    directions, requests = layer.outputs.shape[1], new_requests()
    _clear(job.states, part)
    for share in range(part, directions * (len(shares) - 1), parts):
        for array in (*job.gradients.sums, layer.projections):
            _clear(array, share)
        direction = share % directions
        start, end = shares[share // directions], shares[share // directions + 1]
        requested = runs[end, 0]
        while start < end:
            first = end - 1
            # A chunk stays within a block, so only its first run can start sequences.
            while runs[first, 2] and runs[end, 0] - runs[first - 1, 0] <= job.chunk:
                first -= 1
            # A step also reads the tape of the run before it.
            ahead = max(runs[first, 0] - job.chunk - BLOCK, runs[start, 0])
            visits = (runs[first, 0], runs[end, 0])
            forget(requests)
            request_visits(requests, layer, job.schedule, direction, share, (ahead, requested))
            for run in range(end - 1, first - 1, -1):
                _step(job, part, direction, run, runs[run, 0] - visits[0], requests)
            zeros = 0 if runs[first, 2] or layer.has_state else runs[first + 1, 0] - visits[0]
            _add_to_sums(job, RECURRENT, part, share, (zeros, visits[1] - visits[0]), requests)
            _finish_inputs(job, part, share, visits, requests)
            end, requested = first, ahead


@inlined
def _clear(matrices: np.ndarray, index: int) -> None:
    if len(matrices):
        clear_row(address(matrices, (index,)), matrices.shape[1] * matrices.shape[2])


@inlined
def _step(job: _Job, part: int, direction: int, index: int, offset: int, requests: Pointer) -> None:
    """One run, whose rows are at `offset` in the chunk."""
    layer, schedule, size = job.layer, job.schedule, job.layer.outputs.shape[2]
    run, states = run_at(schedule.runs, index), matrix_at(job.states, part)
    sequences = schedule.sequences[run.rank :][: run_at(schedule.runs, index - run.tick).rows]
    if run.is_last:
        copy_states(layer, states, direction, sequences, True)

    hidden, memory = state_part(states, HIDDEN), state_part(states, MEMORY)
    for row in range(run.rows if len(layer.outputs) else 0):
        output = (schedule.outputs[direction, run.visit + row], direction)
        add_row(row_of(hidden, row), address(layer.outputs, output), size)
    peaks, ticks = state_part(states, PEAK), state_part(states, PEAK_TICK)
    for row in range(run.rows if len(layer.given[PEAK]) else 0):
        max_backward(row_of(peaks, row), row_of(ticks, row), row_of(hidden, row), run.tick, size)

    tape = matrix_at(layer.tape, direction)
    rows = cells.Rows(
        rows_from(matrix_at(job.gates[INPUT], part), offset),
        rows_from(matrix_at(job.gates[RECURRENT], part), offset),
        hidden,
        memory,
        rows_from(tape, run.visit),
        rows_from(tape, schedule.runs[index - min(run.tick, 1), 0]),
        rows_from(matrix_at(job.operands[RECURRENT], part), offset),
    )
    cells.backward(layer.cell, rows, run.rows, size)
    if run.tick or layer.has_state:
        panels = panels_of(job.weights, RECURRENT, direction)
        product = Product(hidden, hidden, rows.recurrent, 1, run.rows, panels)
        in_parallel(multiply, (product, run.tick, requests), job.threads.step)

    if run.tick == 0 and layer.has_state:  # No earlier row of the tape tells these previous states.
        for row, sequence in enumerate(sequences):
            copy_row(row_of(rows.previous, row), address(job.initial, (direction, sequence)), size)
        copy_states(layer, states, direction, sequences, False)


@inlined
def _finish_inputs(
    job: _Job, part: int, share: int, visits: tuple[int, int], requests: Pointer
) -> None:
    layer, count = job.layer, visits[1] - visits[0]
    rows = address(job.schedule.inputs, (share % layer.outputs.shape[1], visits[0]))
    if not len(layer.terms):
        _through_input_weights(job, part, share, rows, count, requests)
        return
    width, sums = layer.projections.shape[2], job.gradients.sums[INPUT]
    for index in range(count):
        row, gates = rows[index], address(job.gates[INPUT], (part, index))
        if len(sums):
            add_row(address(sums, (share, sums.shape[1] - 1)), gates, width)
        for term in range(layer.terms.shape[1]):
            if layer.scales[row, term] != 0:
                total = address(layer.projections, (share, layer.terms[row, term]))
                add_scaled_row(total, total, gates, layer.scales[row, term], width)


@subroutine
def _read_values(job: _Job, values: np.ndarray, part: int, parts: int) -> None:
    """With terms, the input's side is done once for each value. Each share takes some of them."""
    projections, directions = job.layer.projections, job.layer.outputs.shape[1]
    slices, width, requests = len(projections) // directions, projections.shape[2], new_requests()
    for share in range(part, len(projections), parts):
        index, direction = divmod(share, directions)
        end = len(values) * (index + 1) // slices
        for first in range(len(values) * index // slices, end, job.chunk):
            count = min(job.chunk, end - first)
            forget(requests)
            for other in range(direction, len(projections), directions):
                request(requests, address(projections, (other, first + count)), count * width)
            for row in range(count):
                total = address(job.gates[INPUT], (part, row))
                copy_row(total, address(projections, (direction, first + row)), width)
                for other in range(direction + directions, len(projections), directions):
                    add_row(total, address(projections, (other, first + row)), width)
            _through_input_weights(job, part, share, address(values, (first,)), count, requests)


@subroutine
def _through_input_weights(
    job: _Job, part: int, share: int, rows: Pointer, count: int, requests: Pointer
) -> None:
    """From the gradients of some `rows`' projections, those of the rows and of the weights."""
    direction, operands = share % job.layer.outputs.shape[1], matrix_at(job.operands[INPUT], part)
    results = job.gradients.inputs[direction]
    for index in range(count if len(results) else 0):
        request(requests, address(results, (rows[index],)), results.shape[1])
    if len(job.gradients.sums[INPUT]):
        gather(operands, job.layer.inputs, rows, count)
        _add_to_sums(job, INPUT, part, share, (0, count), requests)
    if len(results):
        panels, gates = panels_of(job.weights, INPUT, direction), matrix_at(job.gates[INPUT], part)
        product = Product(operands, bias_of(panels), gates, 1, count, panels)
        in_parallel(multiply, (product, 0, requests), job.threads.chunk)
        for index in range(count):
            copy_row(address(results, (rows[index],)), row_of(operands, index), results.shape[1])


@inlined
def _add_to_sums(
    job: _Job, side: int, part: int, share: int, rows: tuple[int, int], requests: Pointer
) -> None:
    """`sums += operands.T @ gates`, over a range of `rows`. Earlier ones have operands of zero."""
    if not len(job.gradients.sums[side]):
        return
    sums, operands = matrix_at(job.gradients.sums[side], share), matrix_at(job.operands[side], part)
    gates, (width, features) = matrix_at(job.gates[side], part), job.weights.shapes[side]
    first, end = rows
    for row in range(first):
        add_row(row_of(sums, features), row_of(gates, row), width)
    # A last operand of 1 gives the bias's gradient. But a row has the bias once, not once a term.
    if side == RECURRENT or not len(job.layer.terms):
        for row in range(first, end):
            row_of(operands, row)[features] = 1
        features += 1
    right = Panels(row_of(gates, first), gates.stride, end - first, width)
    transposed = Matrix(row_of(operands, first), 1)
    product = Product(sums, sums, transposed, operands.stride, features * (first < end), right)
    in_parallel(multiply, (product, 0, requests), job.threads.chunk)


@subroutine
def _collect(
    gradients: Gradients,
    order: np.ndarray,
    squares: np.ndarray,
    part: int,
    parts: int,
) -> None:
    """Add up what the directions and the shares have found. Each thread takes some columns."""
    (first, second), sums = gradients.inputs, gradients.sums
    low, high = len(second) * part // parts, len(second) * (part + 1) // parts
    add_row(address(first, (low,)), address(second, (low,)), (high - low) * second.shape[1])

    vectors = -(-len(order) // WIDTH)
    low, high = vectors * part // parts * WIDTH, vectors * (part + 1) // parts * WIDTH
    for side, matrices in enumerate(gradients.matrices):
        for direction in range(len(matrices)):
            total = matrix_at(sums[side], direction)
            for share in range(direction + len(matrices), len(sums[side]), len(matrices)):
                for row in range(sums[side].shape[1]):
                    other = address(sums[side], (share, row, low))
                    add_row(advance(row_of(total, row), low), other, high - low)
            matrix, bias = matrices[direction], gradients.biases[side, direction]
            for column in range(low, high, WIDTH):
                unpack_gradients(matrix, bias, total, order, column, address(squares, (part,)))
