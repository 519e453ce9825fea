"""Compiled loops: arrays in, arrays out. Importing them loads Numba.

Nothing here is public. These names are for `hiernn.nn`, and for the summaries in `hiernn.data`.
"""

from hiernn.kernels.ahead import compile_ahead
from hiernn.kernels.cells import GRU, LSTM, RNN_RELU, RNN_TANH
from hiernn.kernels.gradients import correlate, sum_rows
from hiernn.kernels.matmul import fill_panels, multiply
from hiernn.kernels.recurrence import Layer, run_backward, run_forward, share_out
from hiernn.kernels.running import (
    Columns,
    Events,
    Readings,
    Statistic,
    empty_table,
    interpolate,
    read_statistics,
)
from hiernn.kernels.runtime import borrowed_threads, can_split_steps
from hiernn.kernels.tile import PANEL
