"""The time loop of one RNN layer over packed sequences, forward and backward.

A *share* is one direction of a run of neighbouring sequences. Sequences do not interact, so each
thread takes a share through all of its steps and never waits for another.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from hiernn.kernels import cells
from hiernn.kernels.compile import inlined, kernel, subroutine
from hiernn.kernels.matmul import BLOCK, times_panels
from hiernn.kernels.pooling import max_backward, max_forward
from hiernn.kernels.rows import add_row, add_scaled_row, clear_row, copy_row, scale_row
from hiernn.kernels.simd import address, flush_denormals, restore_denormals
from hiernn.kernels.tile import PANEL


class Layer(NamedTuple):
    """The arrays of one pass, all contiguous. A row is one step of one sequence, in packed order.

    Backward reads `outputs`, `hidden`, `memory` and the maxima as gradients. An array that is
    not wanted is empty.
    """

    cell: int
    has_state: bool  # false: the initial state is zero and needs no gradient
    starts: np.ndarray  # (steps + 1), the first row of each step
    panels: np.ndarray  # (directions, panels, depth, PANEL)
    bias: np.ndarray  # (directions, 2 * gates * hidden)
    gates: np.ndarray  # (rows, directions, gates * hidden)
    previous: np.ndarray  # (rows, directions, hidden)
    kept: np.ndarray  # (rows, directions, hidden)
    outputs: np.ndarray  # (rows, directions, hidden)
    hidden: np.ndarray  # (directions, sequences, hidden)
    memory: np.ndarray  # (directions, sequences, hidden)
    peaks: np.ndarray  # (directions, sequences, 2, hidden), for pooling by maximum
    # `gates` starts as the projected inputs, unless each row is a sum of these terms:
    projections: np.ndarray  # (values, directions, gates * hidden)
    sources: np.ndarray  # (rows, terms), places in `projections`
    scales: np.ndarray  # (rows, terms)


@inlined
def _running(starts: np.ndarray, step: int) -> int:
    """How many sequences have this step."""
    return starts[step + 1] - starts[step] if 0 <= step < len(starts) - 1 else 0


@inlined
def _locate(starts: np.ndarray, has_state: bool, direction: int, tick: int) -> tuple[int, int, int]:
    """A direction's `tick`-th step: its first row, its sequences, and those that carry a state."""
    step = len(starts) - 2 - tick if direction else tick
    step_before = step + 1 if direction else step - 1
    return (
        starts[step],
        _running(starts, step),
        _running(starts, step if has_state else step_before),
    )


@inlined
def _add_up_terms(
    gates: np.ndarray,
    projections: np.ndarray,
    sources: np.ndarray,
    scales: np.ndarray,
    place: tuple[int, int],
) -> None:
    (row, direction), target, width = place, address(gates, place), gates.shape[2]
    scale_row(target, address(projections, (sources[row, 0], direction)), scales[row, 0], width)
    for term in range(1, sources.shape[1]):
        if scales[row, term] != 0:
            add_scaled_row(
                target,
                address(projections, (sources[row, term], direction)),
                scales[row, term],
                width,
            )


@subroutine
def _forward_share(layer: Layer, direction: int, first: int, last: int) -> None:
    cell, starts, panels, gates = layer.cell, layer.starts, layer.panels, layer.gates
    previous, kept, outputs = layer.previous, layer.kept, layer.outputs
    hidden, memory, peaks = layer.hidden, layer.memory, layer.peaks
    size, sources = hidden.shape[2], layer.sources
    weights, bias = address(panels, (direction,)), address(layer.bias, (direction,))
    products = np.empty((BLOCK + 1, panels.shape[1] * PANEL), np.float32)  # and a spare row
    turn = 0

    for tick in range(len(starts) - 1):
        start, running, carrying = _locate(starts, layer.has_state, direction, tick)
        for block in range(first, min(last, running), BLOCK):
            end, turn = min(block + BLOCK, last, running), turn + 1
            states, count = address(hidden, (direction, block)), min(end, carrying) - block
            times_panels(
                address(products, (0,)), states, count, size, weights, panels.shape[1:], turn
            )

            for sequence in range(block, end):
                row = (start + sequence, direction)
                h = address(hidden, (direction, sequence))
                c = address(memory, (direction, sequence))
                recurrent = address(products, (sequence - block,))
                keep = address(kept, row) if len(kept) else address(products, (BLOCK,))
                if sequence >= carrying:
                    clear_row(recurrent, gates.shape[2])
                if len(sources):
                    _add_up_terms(gates, layer.projections, sources, layer.scales, row)
                if len(previous):
                    copy_row(address(previous, row), h, size)

                if cell == cells.LSTM:
                    cells.lstm_forward(address(gates, row), recurrent, bias, h, c, keep, size)
                elif cell == cells.GRU:
                    cells.gru_forward(address(gates, row), recurrent, bias, h, keep, size)
                else:
                    cells.rnn_forward(
                        address(gates, row), recurrent, bias, h, size, cell == cells.RNN_RELU
                    )

                if len(outputs):
                    copy_row(address(outputs, row), h, size)
                if len(peaks):
                    max_forward(address(peaks, (direction, sequence)), h, tick, size)


@subroutine
def _backward_share(layer: Layer, direction: int, first: int, last: int) -> None:
    cell, starts, panels, gates = layer.cell, layer.starts, layer.panels, layer.gates
    previous, kept, outputs = layer.previous, layer.kept, layer.outputs
    hidden, memory, peaks = layer.hidden, layer.memory, layer.peaks
    size, row_stride = hidden.shape[2], gates.shape[1] * gates.shape[2]
    weights = address(panels, (direction,))
    products = np.empty((BLOCK, panels.shape[1] * PANEL), np.float32)
    turn = 0

    for tick in range(len(starts) - 2, -1, -1):
        start_before = _locate(starts, False, direction, max(tick - 1, 0))[0]
        start, running, carrying = _locate(starts, layer.has_state, direction, tick)
        for block in range(first, min(last, running), BLOCK):
            end, turn = min(block + BLOCK, last, running), turn + 1
            for sequence in range(block, end):
                row = (start + sequence, direction)
                dh = address(hidden, (direction, sequence))
                dc = address(memory, (direction, sequence))
                if len(outputs):
                    add_row(dh, address(outputs, row), size)
                if len(peaks):
                    max_backward(address(peaks, (direction, sequence)), dh, tick, size)

                if cell == cells.LSTM:
                    cells.lstm_backward(address(gates, row), dh, dc, address(kept, row), size)
                    if not len(previous) and sequence < carrying:
                        gates_before = address(gates, (start_before + sequence, direction))
                        cells.lstm_recover_hidden(gates_before, address(kept, row), size)
                elif cell == cells.GRU:
                    cells.gru_backward(
                        address(gates, row), dh, address(kept, row), address(previous, row), size
                    )
                else:
                    cells.rnn_backward(address(gates, row), dh, size, cell == cells.RNN_RELU)

            gradients = address(gates, (start + block, direction))
            count = min(end, carrying) - block
            times_panels(
                address(products, (0,)),
                gradients,
                count,
                row_stride,
                weights,
                panels.shape[1:],
                turn,
            )
            for offset in range(count):
                add_row(
                    address(hidden, (direction, block + offset)), address(products, (offset,)), size
                )


@subroutine
def _run_share(layer: Layer, backward: bool, share: np.ndarray) -> None:
    mode = flush_denormals()  # gradients decay into denormals, which are many times slower
    if backward:
        _backward_share(layer, share[0], share[1], share[2])
    else:
        _forward_share(layer, share[0], share[1], share[2])
    restore_denormals(mode)


@kernel(parallel=True)
def run_shares(layer: Layer, backward: bool, shares: np.ndarray, threads: int) -> None:
    """Run each of `shares`, whose rows are (direction, first sequence, end sequence)."""
    if threads == 1 or len(shares) == 1:
        for index in range(len(shares)):
            _run_share(layer, backward, shares[index])
    else:
        for index in prange(len(shares)):
            _run_share(layer, backward, shares[index])
