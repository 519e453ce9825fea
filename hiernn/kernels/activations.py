"""Activation functions on vectors, without a call to `exp`."""

from hiernn.kernels.compile import inlined
from hiernn.kernels.simd import Vector, if_less


@inlined
def _clamp(x: Vector, limit: float) -> Vector:
    """A comparison with NaN is false, so a NaN comes through."""
    x = if_less(limit, x, limit, x)
    return if_less(x, -limit, -limit, x)


@inlined
def tanh(x: Vector) -> Vector:
    """A minimax rational fit on [-8.7, 8.7], outside which tanh is 1 to float32 precision."""
    x = _clamp(x, 8.7)
    s = x * x
    odd = 1 + s * (0.134032152 + s * (3.52193876e-3 + s * (2.10437623e-5 + s * 1.39620832e-8)))
    even = 1 + s * (0.467365398 + s * (2.59772256e-2 + s * (3.32875702e-4 + s * 8.0238951e-7)))
    return _clamp(x * odd / even, 1.0)  # rounding must not push a gate past 1


@inlined
def sigmoid(x: Vector) -> Vector:
    return 0.5 * tanh(0.5 * x) + 0.5
