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
from hiernn.kernels.rows import add_row, clear_row, copy_row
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
    projections: np.ndarray  # (distinct inputs, directions, gates * hidden), if rows share inputs
    sources: np.ndarray  # (rows), each row's place in `projections`; else `gates` starts as them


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


@subroutine
def _forward_share(layer: Layer, direction: int, first: int, last: int) -> None:
    cell, starts, panels, gates = layer.cell, layer.starts, layer.panels, layer.gates
    previous, kept, outputs = layer.previous, layer.kept, layer.outputs
    hidden, memory, peaks = layer.hidden, layer.memory, layer.peaks
    size = hidden.shape[2]
    weights, bias = address(panels, (direction,)), address(layer.bias, (direction,))
    products = np.empty((BLOCK + 1, panels.shape[1] * PANEL), np.float32)  # and a spare row

    for tick in range(len(starts) - 1):
        start, running, carrying = _locate(starts, layer.has_state, direction, tick)
        for block in range(first, min(last, running), BLOCK):
            end = min(block + BLOCK, last, running)
            states, count = address(hidden, (direction, block)), min(end, carrying) - block
            times_panels(address(products, (0,)), states, count, size, weights, panels.shape[1:])

            for sequence in range(block, end):
                row = (start + sequence, direction)
                h, c = (
                    address(hidden, (direction, sequence)),
                    address(memory, (direction, sequence)),
                )
                recurrent = address(products, (sequence - block,))
                keep = address(kept, row) if len(kept) else address(products, (BLOCK,))
                if sequence >= carrying:
                    clear_row(recurrent, gates.shape[2])
                if len(layer.sources):
                    source = (layer.sources[start + sequence], direction)
                    copy_row(
                        address(gates, row), address(layer.projections, source), gates.shape[2]
                    )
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

    for tick in range(len(starts) - 2, -1, -1):
        start, running, carrying = _locate(starts, layer.has_state, direction, tick)
        for block in range(first, min(last, running), BLOCK):
            end = min(block + BLOCK, last, running)
            for sequence in range(block, end):
                row = (start + sequence, direction)
                dh, dc = (
                    address(hidden, (direction, sequence)),
                    address(memory, (direction, sequence)),
                )
                if len(outputs):
                    add_row(dh, address(outputs, row), size)
                if len(peaks):
                    max_backward(address(peaks, (direction, sequence)), dh, tick, size)

                if cell == cells.LSTM:
                    cells.lstm_backward(address(gates, row), dh, dc, address(kept, row), size)
                elif cell == cells.GRU:
                    cells.gru_backward(
                        address(gates, row), dh, address(kept, row), address(previous, row), size
                    )
                else:
                    cells.rnn_backward(address(gates, row), dh, size, cell == cells.RNN_RELU)

            gradients, count = (
                address(gates, (start + block, direction)),
                min(end, carrying) - block,
            )
            times_panels(
                address(products, (0,)), gradients, count, row_stride, weights, panels.shape[1:]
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
