"""What the forward and the backward pass of an RNN layer share.

A thread works on a *chunk* of neighbouring runs at a time (schedule.py). All that is not recurrent
is one product for the whole chunk, done while its rows are in cache. So only the tape goes to memory.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.rows import Matrix, clear_row, copy_row, request, row_of, rows_from
from hiernn.kernels.runtime import inlined, subroutine
from hiernn.kernels.schedule import BLOCK, Schedule
from hiernn.kernels.simd import Pointer, address
from hiernn.kernels.weights import Packed

HIDDEN, MEMORY, PEAK, PEAK_TICK = range(4)  # the parts of a sequence's state
_CACHED_WEIGHTS = 2**17  # floats


class Layer(NamedTuple):
    """The arrays of one pass, all contiguous. One that is not wanted is empty.

    Backward runs from the end of each sequence to its start. Its `outputs`, which it reads, and
    its states, but for their ticks, are gradients.
    """

    cell: int
    has_state: bool  # false: the initial state is zero and needs no gradient
    inputs: np.ndarray  # (rows, features)
    outputs: np.ndarray  # (rows, directions, hidden)
    # Each part of the state is (directions, sequences, hidden). The peaks' first two axes are swapped.
    given: tuple[np.ndarray, ...]  # where the pass starts. An empty part is zeros.
    found: tuple[np.ndarray, ...]  # where it ends
    tape: np.ndarray  # (directions, visits, padded floats)
    # With `terms`, each row is a scaled sum of some of the `inputs`, which are projected only once.
    terms: np.ndarray  # (rows, terms)
    scales: np.ndarray  # (rows, terms)
    # scratch: (directions, or in backward all shares, inputs, padded gates)
    projections: np.ndarray


class Threads(NamedTuple):
    """How many threads take shares; or if one does, how many join in its products."""

    shares: int
    chunk: int
    step: int


@inlined
def chunk_rows(weights: Packed, least: int, most: int) -> int:
    """Weights that do not fit in cache are read again for each chunk, so then a chunk is larger."""
    return least * max(1, min(weights.floats.shape[1] // _CACHED_WEIGHTS, most // least))


@inlined
def state_part(states: Matrix, part: int) -> Matrix:
    """A thread's `states` has a block of rows for each part."""
    return rows_from(states, part * BLOCK)


@subroutine
def copy_states(
    layer: Layer, states: Matrix, direction: int, sequences: np.ndarray, is_loading: bool
) -> None:
    """Into a thread's `states` from what is given of some `sequences`, or out to what is found."""
    for part, array in enumerate(layer.given if is_loading else layer.found):
        if is_loading and not len(array):
            clear_row(state_part(states, part).start, len(sequences) * states.stride)
        for row, sequence in enumerate(sequences[: len(sequences) * min(len(array), 1)]):
            own = row_of(state_part(states, part), row)
            shared = address(array, (direction, sequence) if part < PEAK else (sequence, direction))
            copy_row(own if is_loading else shared, shared if is_loading else own, array.shape[2])


@subroutine
def pass_on_states(layer: Layer, schedule: Schedule, states: Matrix) -> None:
    """An empty sequence ends as it starts."""
    for rank in range(schedule.runs[schedule.shares[-1], 1], len(schedule.sequences), BLOCK):
        for direction in range(layer.outputs.shape[1]):
            for is_loading in (True, False):
                copy_states(layer, states, direction, schedule.sequences[rank:][:BLOCK], is_loading)


@subroutine
def gather(target: Matrix, source: np.ndarray, rows: Pointer, count: int) -> None:
    for index in range(count):
        copy_row(row_of(target, index), address(source, (rows[index],)), source.shape[1])


@inlined
def request_visits(
    requests: Pointer,
    layer: Layer,
    schedule: Schedule,
    direction: int,
    projections: int,
    visits: tuple[int, int],
) -> None:
    """All that a pass reads or writes at a range of visits. `projections` says which are its own."""
    first, end = visits
    if len(layer.tape):
        request(
            requests, address(layer.tape, (direction, first)), (end - first) * layer.tape.shape[2]
        )
    for visit in range(first, end):
        row = schedule.inputs[direction, visit]
        if len(layer.terms):
            projection = address(layer.projections, (projections, layer.terms[row, 0]))
            request(requests, projection, layer.projections.shape[2])
        else:
            request(requests, address(layer.inputs, (row,)), layer.inputs.shape[1])
        if len(layer.outputs):
            output = address(layer.outputs, (schedule.outputs[direction, visit], direction))
            request(requests, output, layer.outputs.shape[2])
