"""A running maximum over a sequence's steps, so that their outputs need not be stored.

`peak` points to two rows: the maximum (in backward, its gradient), and the step that gave it.
"""

from hiernn.kernels.compile import inlined
from hiernn.kernels.host import WIDTH
from hiernn.kernels.simd import Pointer, if_equal, if_less, load, store


@inlined
def max_forward(peak: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        h, best = load(hidden, unit, lanes), load(peak, unit, lanes)
        earlier, now = load(peak, size + unit, lanes), if_less(best, h, tick, 0)
        # Without the `+ 0`, LLVM makes each a masked store, which is several times slower on AMD.
        store(peak, unit, lanes, if_less(h, best, best, h) + 0)
        store(peak, size + unit, lanes, if_less(earlier, now, now, earlier) + 0)


@inlined
def max_backward(peak: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        gradient = if_equal(load(peak, size + unit, lanes), tick, load(peak, unit, lanes), 0)
        store(hidden, unit, lanes, load(hidden, unit, lanes) + gradient)
