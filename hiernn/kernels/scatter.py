"""The gradients of values that several of a layer's rows share."""

import numpy as np

from hiernn.kernels.compile import Kernel, subroutine
from hiernn.kernels.parallel import in_parallel
from hiernn.kernels.rows import add_scaled_row, clear_row
from hiernn.kernels.simd import address


@subroutine
def _sum_rows_part(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, part: int, parts: int
) -> None:
    width = rows.shape[1]
    for value in range(part, len(out), parts):
        clear_row(address(out, (value,)), width)
    for row in range(len(rows)):
        for term in range(index.shape[1]):
            if index[row, term] % parts == part and scales[row, term] != 0:
                target = address(out, (index[row, term],))
                add_scaled_row(target, address(rows, (row,)), scales[row, term], width)


@Kernel
def sum_rows(
    out: np.ndarray, rows: np.ndarray, index: np.ndarray, scales: np.ndarray, threads: int
) -> None:
    """From zeros, `out[index[i, k]] += scales[i, k] * rows[i]`. Each thread takes some rows of `out`."""
    in_parallel(_sum_rows_part, (out, rows, index, scales), threads)
