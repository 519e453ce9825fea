"""A running maximum over a sequence's steps, so that their outputs need not be stored.

`peak` points to two rows: the maximum (in backward, its gradient), and the step that gave it.
"""

from hiernn.kernels.compile import inlined
from hiernn.kernels.host import WIDTH
from hiernn.kernels.simd import Pointer, if_equal, if_not_at_most, load, store


@inlined
def max_forward(peak: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        h, best = load(hidden, unit, lanes), load(peak, unit, lanes)
        store(peak, unit, lanes, if_not_at_most(h, best, h, best))
        store(
            peak, size + unit, lanes, if_not_at_most(h, best, tick, load(peak, size + unit, lanes))
        )


@inlined
def max_backward(peak: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        gradient = if_equal(load(peak, size + unit, lanes), tick, load(peak, unit, lanes), 0)
        store(hidden, unit, lanes, load(hidden, unit, lanes) + gradient)
