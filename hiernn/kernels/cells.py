"""The cells' equations, for one step of one sequence. Gates are in torch's order.

Every argument but `size`, the hidden size, points to a row of floats:

    inputs     the input's projection; it may be the same row as `gates`
    gates      forward:  out, the activated gates
               backward: in, the activated gates; out, the gradient of the recurrent product
    recurrent  the previous hidden state times the recurrent weights
    bias       the input bias, followed by the recurrent bias
    hidden     forward:  the state, updated in place
               backward: in, the new state's gradient; out, what reaches the previous state
               without passing through the recurrent weights
    memory     the LSTM's cell state, or its gradient, updated in place
    kept       the one more vector that backward needs: see each cell
    previous   the hidden state before this step
    output     the hidden state after it
"""

from hiernn.kernels.runtime import inlined, subroutine
from hiernn.kernels.simd import WIDTH, Pointer, Vector, advance, if_equal, if_less, load, store

LSTM, GRU, RNN_TANH, RNN_RELU = range(4)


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


@inlined
def _biased(values: Pointer, bias: Pointer, index: int, lanes: int) -> Vector:
    return load(values, index, lanes) + load(bias, index, lanes)


@inlined
def _total(sources: tuple[Pointer, ...], index: int, lanes: int) -> Vector:
    inputs, input_bias, recurrent, recurrent_bias = sources
    from_inputs = _biased(inputs, input_bias, index, lanes)
    return from_inputs + _biased(recurrent, recurrent_bias, index, lanes)


@subroutine
def lstm_forward(
    inputs: Pointer,
    gates: Pointer,
    recurrent: Pointer,
    bias: Pointer,
    hidden: Pointer,
    memory: Pointer,
    kept: Pointer,
    size: int,
) -> None:
    """Keeps the previous cell state."""
    sources = (inputs, bias, recurrent, advance(bias, 4 * size))
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        i = sigmoid(_total(sources, unit, lanes))
        f = sigmoid(_total(sources, size + unit, lanes))
        g = tanh(_total(sources, 2 * size + unit, lanes))
        o = sigmoid(_total(sources, 3 * size + unit, lanes))
        c_before = load(memory, unit, lanes)
        c = f * c_before + i * g

        store(hidden, unit, lanes, o * tanh(c))
        store(memory, unit, lanes, c)
        store(kept, unit, lanes, c_before)
        store(gates, unit, lanes, i)
        store(gates, size + unit, lanes, f)
        store(gates, 2 * size + unit, lanes, g)
        store(gates, 3 * size + unit, lanes, o)


@subroutine
def lstm_backward(
    gates: Pointer, hidden: Pointer, memory: Pointer, kept: Pointer, output: Pointer, size: int
) -> None:
    """Finds the step's `output` again on the way, so that forward need not store it."""
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        i = load(gates, unit, lanes)
        f = load(gates, size + unit, lanes)
        g = load(gates, 2 * size + unit, lanes)
        o = load(gates, 3 * size + unit, lanes)
        c_before = load(kept, unit, lanes)
        tanh_c = tanh(f * c_before + i * g)
        dh = load(hidden, unit, lanes)
        dc = load(memory, unit, lanes) + dh * o * (1 - tanh_c * tanh_c)

        store(output, unit, lanes, o * tanh_c)
        store(hidden, unit, lanes, 0)
        store(memory, unit, lanes, dc * f)
        store(gates, unit, lanes, dc * g * i * (1 - i))
        store(gates, size + unit, lanes, dc * c_before * f * (1 - f))
        store(gates, 2 * size + unit, lanes, dc * i * (1 - g * g))
        store(gates, 3 * size + unit, lanes, dh * tanh_c * o * (1 - o))


@subroutine
def gru_forward(
    inputs: Pointer,
    gates: Pointer,
    recurrent: Pointer,
    bias: Pointer,
    hidden: Pointer,
    kept: Pointer,
    size: int,
) -> None:
    """Keeps the recurrent part of the candidate `n`."""
    recurrent_bias = advance(bias, 3 * size)
    sources = (inputs, bias, recurrent, recurrent_bias)
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        r = sigmoid(_total(sources, unit, lanes))
        z = sigmoid(_total(sources, size + unit, lanes))
        n_recurrent = _biased(recurrent, recurrent_bias, 2 * size + unit, lanes)
        n = tanh(_biased(inputs, bias, 2 * size + unit, lanes) + r * n_recurrent)

        store(hidden, unit, lanes, n + z * (load(hidden, unit, lanes) - n))
        store(kept, unit, lanes, n_recurrent)
        store(gates, unit, lanes, r)
        store(gates, size + unit, lanes, z)
        store(gates, 2 * size + unit, lanes, n)


@subroutine
def gru_backward(
    gates: Pointer, hidden: Pointer, kept: Pointer, previous: Pointer, size: int
) -> None:
    """Leaves in `kept` the gradient of the input's part of `n`, which `r` does not scale."""
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        r = load(gates, unit, lanes)
        z = load(gates, size + unit, lanes)
        n = load(gates, 2 * size + unit, lanes)
        n_recurrent = load(kept, unit, lanes)
        dh = load(hidden, unit, lanes)
        dn = dh * (1 - z) * (1 - n * n)

        store(hidden, unit, lanes, dh * z)
        store(kept, unit, lanes, dn)
        store(gates, unit, lanes, dn * n_recurrent * r * (1 - r))
        store(gates, size + unit, lanes, dh * (load(previous, unit, lanes) - n) * z * (1 - z))
        store(gates, 2 * size + unit, lanes, dn * r)


@subroutine
def rnn_forward(
    inputs: Pointer,
    gates: Pointer,
    recurrent: Pointer,
    bias: Pointer,
    hidden: Pointer,
    size: int,
    relu: bool,
) -> None:
    sources = (inputs, bias, recurrent, advance(bias, size))
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        total = _total(sources, unit, lanes)
        h = if_less(total, 0, 0, total) if relu else tanh(total)

        store(hidden, unit, lanes, h)
        store(gates, unit, lanes, h)


@subroutine
def rnn_backward(gates: Pointer, hidden: Pointer, size: int, relu: bool) -> None:
    for unit in range(0, size, WIDTH):
        lanes = size - unit
        h = load(gates, unit, lanes)
        dh = load(hidden, unit, lanes)

        store(hidden, unit, lanes, 0)
        store(gates, unit, lanes, if_equal(h, 0, 0, dh) if relu else dh * (1 - h * h))


@inlined
def max_forward(peak: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    """A running maximum over a sequence's steps, so that their outputs need not be stored.

    `peak` points to two rows: the maximum (in backward, its gradient), and the step that gave it.
    """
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
