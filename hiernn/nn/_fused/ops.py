"""A layer's passes over its rows, on arrays. Nothing here is differentiable by itself."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from hiernn import kernels
from hiernn.kernels import PANEL
from hiernn.nn._fused import buffers
from hiernn.nn._packed import Terms

# A thread that joins in one sequence's step must have this much of the product to repay the wait.
_WEIGHTS_PER_THREAD = 80_000
# Threads that share out the rows of a weight's gradient each need a copy of it. So many rows repay that.
_ROWS_PER_FEATURE = 16


def array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, unless it has to be copied to be contiguous."""
    return tensor.contiguous().numpy(force=True)


def panels_of(matrices: Sequence[np.ndarray], *, transpose: bool) -> np.ndarray:
    """(matrices, panels, depth, PANEL): the form in which the kernels multiply by each."""
    depth, columns = matrices[0].shape[:: -1 if transpose else 1]
    panels = buffers.aligned(len(matrices), math.ceil(columns / PANEL), depth, PANEL)
    for target, matrix in zip(panels, matrices, strict=True):
        kernels.fill_panels(target, matrix, transpose)
    return panels


def linear(
    rows: np.ndarray, matrices: Sequence[np.ndarray], threads: int, *, transpose: bool
) -> np.ndarray:
    """`rows @ np.concatenate(matrices)`, or with the transpose of that."""
    weights = np.concatenate(matrices) if len(matrices) > 1 else matrices[0]
    out = buffers.empty(len(rows), weights.shape[0 if transpose else 1])
    kernels.multiply(out, rows, panels_of([weights], transpose=transpose)[0], threads)
    return out


def linear_gradients(
    inputs: np.ndarray, d_outputs: np.ndarray, threads: int, *, has_bias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each direction's weight and bias gradient, from (rows, directions, ...) inputs and gradients."""
    (rows, directions, width), features = d_outputs.shape, inputs.shape[2]
    weights = buffers.empty(directions, width, features)
    biases = buffers.empty(directions * has_bias, width)
    slices = min(threads // math.gcd(threads, directions), rows // (_ROWS_PER_FEATURE * features))
    kernels.correlate(weights, biases, inputs, d_outputs, max(slices, 1), threads)
    return weights, biases


def sum_rows(rows: np.ndarray, terms: Terms, count: int, threads: int) -> np.ndarray:
    """From the gradients of rows built by `terms`, those of the `count` values that built them."""
    out, places, scales = buffers.empty(count, *rows.shape[1:]), *map(array, terms)
    kernels.sum_rows(out.reshape(count, -1), rows.reshape(len(rows), -1), places, scales, threads)
    return out


def time_loop(layer: kernels.Layer, threads: int, *, backward: bool) -> None:
    run, directions = kernels.run_backward if backward else kernels.run_forward, len(layer.hidden)
    shares = kernels.share_out(layer.starts, directions, threads // math.gcd(threads, directions))
    product_threads = min(threads, layer.panels.size // _WEIGHTS_PER_THREAD)
    if len(shares) == 1 and product_threads > 1 and kernels.can_split_steps():
        run(layer, shares, 1, product_threads)
    else:
        run(layer, shares, min(threads, len(shares)), 1)


@contextmanager
def threads_for(work: int) -> Iterator[int]:
    """As many of torch's threads as products of `work` multiply-adds can use."""
    most = torch.get_num_threads()
    with kernels.borrowed_threads(most, work) as threads:
        yield threads
    # Numba resets the OpenMP pool that it shares with torch as it starts.
    if torch.get_num_threads() != most:
        torch.set_num_threads(most)
