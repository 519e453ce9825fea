"""The torch side of the compiled kernels. Importing it loads Numba, so that waits for first use."""

from hiernn.kernels import compile_ahead
from hiernn.nn._fused.frozen import FrozenLayer
from hiernn.nn._fused.layer import fused_layer
from hiernn.nn._fused.ops import array
