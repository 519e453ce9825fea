"""Sharing a layer's sequences out among threads."""

import numpy as np

from hiernn.kernels.compile import Kernel

# Every step reads all the weights, however few its rows: that costs about as much as a row.
_STEP_COST = 1.0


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
