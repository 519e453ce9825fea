"""The order in which the time loops visit a layer's rows. A row is one step of one sequence.

Sequences are ranked longest first. A *share* is some neighbours in that ranking, which one thread
takes through all of their steps in one direction. It does so a *block* of them at a time, whose
states then stay in cache. A *tick* counts steps in reading order, and a *run* is the rows that one
block has at one tick. *Visits* number the rows of all runs, one run after another.
"""

from typing import NamedTuple

import numpy as np

from hiernn.kernels.runtime import Kernel, inlined, subroutine
from hiernn.kernels.tile import TILE_ROWS

BLOCK = 7 * TILE_ROWS  # sequences: enough to reuse a panel, few enough to stay in cache
# Every step reads all the weights, however few its rows: that costs about as much as a row.
_STEP_COST = 1.0


class Schedule(NamedTuple):
    """Both directions have the same runs, and differ only in the row at each visit."""

    shares: np.ndarray  # (shares + 1), the first run of each
    # (runs + 1, 3), each one's first visit, first rank and tick. The last has the empty sequences.
    runs: np.ndarray
    sequences: np.ndarray  # the sequence that has each rank
    inputs: np.ndarray  # (directions, visits), the row that is read
    outputs: np.ndarray  # (directions, visits), the row that is written


class Run(NamedTuple):
    visit: int
    rows: int
    rank: int
    tick: int
    is_last: bool  # of its block


@inlined
def run_at(runs: np.ndarray, index: int) -> Run:
    visit = runs[index, 0]
    rows, is_last = runs[index + 1, 0] - visit, runs[index + 1, 2] == 0
    return Run(visit, rows, runs[index, 1], runs[index, 2], is_last)


@Kernel
def plan(
    step_sizes: np.ndarray,
    offsets: np.ndarray,
    order: np.ndarray,
    rows: int,
    count: int,
    directions: int,
    most_shares: int,
) -> Schedule:
    """For rows that `offsets` divides into `count` sequences, or else that are packed by `step_sizes`.

    Packed rows may be read from elsewhere, through an `order`. If the sizes or offsets do not fit
    the `rows` and the `count`, the schedule has no shares.
    """
    is_valid, sequences, lengths = (
        _rank_lists(offsets, rows) if len(offsets) else _rank_packed(step_sizes, rows, count)
    )
    count *= is_valid and len(lengths) == count
    runs, shares = np.empty((rows + 1, 3), np.int64), np.empty(most_shares + 1, np.int64)
    shares_made = _cut_runs(runs, shares, lengths[:count], rows)

    step_starts = np.empty(len(step_sizes) + 1, np.int64)
    step_starts[0] = 0
    for step in range(len(step_sizes)):
        step_starts[step + 1] = step_starts[step] + step_sizes[step]
    outputs = np.empty((directions, rows), np.int64)
    inputs = np.empty((directions, rows), np.int64) if len(order) else outputs
    for index in range(shares[shares_made]):
        run = run_at(runs, index)
        for direction in range(directions):
            for offset in range(run.rows):
                rank, visit = run.rank + offset, run.visit + offset
                step = lengths[rank] - 1 - run.tick if direction else run.tick
                row = offsets[sequences[rank]] + step if len(offsets) else step_starts[step] + rank
                outputs[direction, visit] = row
                inputs[direction, visit] = order[row] if len(order) else row
    return Schedule(shares[: shares_made + 1], runs, sequences, inputs, outputs)


@inlined
def _rank_lists(offsets: np.ndarray, rows: int) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether the offsets are valid, and the sequence and the length at each rank: a counting sort."""
    count, longest, is_valid = len(offsets) - 1, 0, offsets[0] == 0 and offsets[-1] == rows
    for index in range(count):
        is_valid &= offsets[index] <= offsets[index + 1]
        longest = max(longest, offsets[index + 1] - offsets[index])
    sequences, lengths = np.empty(count, np.int64), np.empty(count, np.int64)
    if not is_valid:
        return False, sequences, lengths
    next_ranks = np.zeros(longest + 1, np.int64)
    for index in range(count):
        next_ranks[offsets[index + 1] - offsets[index]] += 1
    longer = 0
    for length in range(longest, -1, -1):
        next_ranks[length], longer = longer, longer + next_ranks[length]
    for index in range(count):
        length = offsets[index + 1] - offsets[index]
        sequences[next_ranks[length]], lengths[next_ranks[length]] = index, length
        next_ranks[length] += 1
    return True, sequences, lengths


@inlined
def _rank_packed(
    step_sizes: np.ndarray, rows: int, count: int
) -> tuple[bool, np.ndarray, np.ndarray]:
    """The same, of sequences that are ranked already."""
    total, before, is_valid, length = 0, count, True, len(step_sizes)
    for size in step_sizes:
        is_valid &= 0 < size <= before
        total, before = total + size, size
    sequences, lengths = np.empty(count, np.int64), np.empty(count, np.int64)
    for rank in range(count):
        while length and step_sizes[length - 1] <= rank:
            length -= 1
        sequences[rank], lengths[rank] = rank, length
    return is_valid and total == rows, sequences, lengths


@subroutine
def _cut_runs(runs: np.ndarray, shares: np.ndarray, lengths: np.ndarray, rows: int) -> int:
    """Fill in shares of similar cost, and their runs. Returns the number of shares.

    Keeping the long sequences together leaves the thin, slow steps at their ends to one thread.
    """
    share, run, visit, first = 0, 0, 0, 0
    while first < len(lengths) and lengths[first]:
        end = _share_end(lengths, first, rows - visit, len(shares) - 1 - share)
        shares[share] = run
        for rank in range(first, end, BLOCK):
            size = min(BLOCK, end - rank)
            for tick in range(lengths[rank]):
                while lengths[rank + size - 1] <= tick:
                    size -= 1
                runs[run, 0], runs[run, 1], runs[run, 2] = visit, rank, tick
                run, visit = run + 1, visit + size
        share, first = share + 1, end
    shares[share], runs[run, 0], runs[run, 1], runs[run, 2] = run, visit, first, 0
    return share


@inlined
def _share_end(lengths: np.ndarray, first: int, rows_left: int, shares_left: int) -> int:
    cost = _STEP_COST * lengths[first]
    budget, end = (cost + rows_left) / shares_left, first
    while end < len(lengths) and lengths[end]:
        cost, length, end = cost + lengths[end], lengths[end], end + 1
        if shares_left > 1 and cost + length / 2 >= budget + _STEP_COST * length / 2:
            break
    return end
