"""Compiled loops: arrays in, arrays out. Importing them loads Numba.

Nothing here is public. These names are for `hiernn.nn`, and for the summaries in `hiernn.data`.
"""

from hiernn.kernels.ahead import compile_ahead
from hiernn.kernels.backward import Gradients, run_backward
from hiernn.kernels.cells import GRU, LSTM, RNN_RELU, RNN_TANH, TAPED
from hiernn.kernels.forward import run_forward
from hiernn.kernels.layer import Layer, Threads
from hiernn.kernels.rows import padded, stride_for
from hiernn.kernels.running import (
    Columns,
    Events,
    Readings,
    Statistic,
    empty_table,
    interpolate,
    read_statistics,
)
from hiernn.kernels.runtime import can_split_steps, useful_threads, with_threads
from hiernn.kernels.schedule import Schedule, plan
from hiernn.kernels.weights import Packed, Weights, pack, packed_shapes
