"""Sharing a layer's sequences out among threads."""

import math
import os
import threading

import numba
import numpy as np

from hiernn.kernels.compile import kernel
from hiernn.kernels.recurrence import Layer, run_shares

# Every step reads all the weights, however few its rows: that costs about as much as a row.
_STEP_COST = 1.0
# Fewer multiply-adds than this take less time than waking a thread.
_WORK_PER_THREAD = 200_000

# Held while the thread pool is in use: Numba's fallback pool aborts on concurrent calls.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    # OpenMP does not survive a fork, so a child takes the lock for good and runs serially.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


def launch(layer: Layer, *, backward: bool, threads: int) -> None:
    """Run one pass of a layer, in place, on at most `threads` threads."""
    directions, _, hidden_size = layer.hidden.shape
    worthwhile = layer.gates.size * hidden_size // _WORK_PER_THREAD
    threads = max(1, min(threads, worthwhile, numba.config.NUMBA_NUM_THREADS))
    shares = share_out(layer.starts, directions, threads // math.gcd(threads, directions))
    if min(threads, len(shares)) <= 1 or not _pool.acquire(blocking=False):
        run_shares(layer, backward, shares, False)
        return
    try:
        callers_threads = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            run_shares(layer, backward, shares, True)
        finally:
            numba.set_num_threads(callers_threads)
    finally:
        _pool.release()


@kernel()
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
        if sequence == sequences - 1 or (
            parts > 1 and cost + length / 2 >= budget + _STEP_COST * length / 2
        ):
            for direction in range(directions):
                shares[count, 0], shares[count, 1], shares[count, 2] = (
                    direction,
                    first,
                    sequence + 1,
                )
                count += 1
            first, parts = sequence + 1, parts - 1
    return shares[:count]
