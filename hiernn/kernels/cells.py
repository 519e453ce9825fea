"""The cells' equations, for the rows of one run. Gates are in torch's order, in groups (weights.py).

Each equation is written for one group, whose `lanes` units it finds through pointers:

    inputs     the input's projection, with its bias; in backward, out: its gradient
    recurrent  the same for the previous hidden state. Only a GRU's gradients differ from `inputs`'
    hidden     forward:  the state, updated in place
               backward: in, the new state's gradient; out, what reaches the previous state
               without passing through the recurrent weights
    memory     the LSTM's cell state, or its gradient, updated in place
    tape       what forward keeps for backward
    earlier    the tape of the step before
    previous   out: the hidden state before this step
"""

from typing import NamedTuple

from hiernn.kernels.rows import Matrix, row_of, serve
from hiernn.kernels.runtime import inlined, subroutine
from hiernn.kernels.simd import WIDTH, Pointer, Vector, advance, if_equal, if_less, load, store

LSTM, GRU, RNN_TANH, RNN_RELU = range(4)
# The floats that a unit of each cell has in a row of gates, and in a row of the tape.
GATES, TAPED = (4, 3, 1, 1), (5, 5, 2, 2)


class Rows(NamedTuple):
    """A run's. `hidden`, `memory` and `previous` are padded. Forward ignores the last two."""

    inputs: Matrix
    recurrent: Matrix
    hidden: Matrix
    memory: Matrix
    tape: Matrix
    earlier: Matrix
    previous: Matrix


class _Group(NamedTuple):
    inputs: Pointer
    recurrent: Pointer
    hidden: Pointer
    memory: Pointer
    tape: Pointer
    earlier: Pointer
    previous: Pointer
    lanes: int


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
def _get(group: Pointer, part: int, lanes: int) -> Vector:
    return load(group, part * lanes, lanes)


@inlined
def _set(group: Pointer, part: int, lanes: int, value: Vector) -> None:
    store(group, part * lanes, lanes, value)


@inlined
def _total(at: _Group, gate: int) -> Vector:
    return _get(at.inputs, gate, at.lanes) + _get(at.recurrent, gate, at.lanes)


@inlined
def _keep(at: _Group, vectors: tuple[Vector, ...]) -> None:
    for part, vector in enumerate(vectors):
        _set(at.tape, part, at.lanes, vector)


@inlined
def _kept(at: _Group) -> tuple[Vector, ...]:
    tape, n = at.tape, at.lanes
    return _get(tape, 0, n), _get(tape, 1, n), _get(tape, 2, n), _get(tape, 3, n), _get(tape, 4, n)


@inlined
def _lstm_forward(at: _Group) -> None:
    i, f = sigmoid(_total(at, 0)), sigmoid(_total(at, 1))
    g, o = tanh(_total(at, 2)), sigmoid(_total(at, 3))
    c_before = load(at.memory, 0, WIDTH)
    c = f * c_before + i * g

    _keep(at, (i, f, g, o, c_before))
    store(at.memory, 0, WIDTH, c)
    store(at.hidden, 0, WIDTH, o * tanh(c))


@inlined
def _lstm_backward(at: _Group) -> None:
    """Finds the previous state again, which takes less time than storing it would."""
    (i, f, g, o, c_before), lanes = _kept(at), at.lanes
    tanh_c = tanh(f * c_before + i * g)
    dh = load(at.hidden, 0, WIDTH)
    dc = load(at.memory, 0, WIDTH) + dh * o * (1 - tanh_c * tanh_c)

    store(at.previous, 0, WIDTH, _get(at.earlier, 3, lanes) * tanh(c_before))
    store(at.hidden, 0, WIDTH, 0)
    store(at.memory, 0, WIDTH, dc * f)
    _set(at.inputs, 0, lanes, dc * g * i * (1 - i))
    _set(at.inputs, 1, lanes, dc * c_before * f * (1 - f))
    _set(at.inputs, 2, lanes, dc * i * (1 - g * g))
    _set(at.inputs, 3, lanes, dh * tanh_c * o * (1 - o))


@inlined
def _gru_forward(at: _Group) -> None:
    r, z = sigmoid(_total(at, 0)), sigmoid(_total(at, 1))
    n_recurrent, h_before = _get(at.recurrent, 2, at.lanes), load(at.hidden, 0, WIDTH)
    n = tanh(_get(at.inputs, 2, at.lanes) + r * n_recurrent)

    _keep(at, (r, z, n, n_recurrent, h_before))
    store(at.hidden, 0, WIDTH, n + z * (h_before - n))


@inlined
def _gru_backward(at: _Group) -> None:
    (r, z, n, n_recurrent, h_before), lanes = _kept(at), at.lanes
    dh = load(at.hidden, 0, WIDTH)
    dn = dh * (1 - z) * (1 - n * n)
    dr, dz = dn * n_recurrent * r * (1 - r), dh * (h_before - n) * z * (1 - z)

    store(at.previous, 0, WIDTH, h_before)
    store(at.hidden, 0, WIDTH, dh * z)
    for side, dn_part in ((at.inputs, dn), (at.recurrent, dn * r)):
        _set(side, 0, lanes, dr)
        _set(side, 1, lanes, dz)
        _set(side, 2, lanes, dn_part)


@inlined
def _rnn_forward(at: _Group, relu: bool) -> None:
    total = _total(at, 0)
    h = if_less(total, 0, 0, total) if relu else tanh(total)

    _keep(at, (h, load(at.hidden, 0, WIDTH)))
    store(at.hidden, 0, WIDTH, h)


@inlined
def _rnn_backward(at: _Group, relu: bool) -> None:
    h, dh = _get(at.tape, 0, at.lanes), load(at.hidden, 0, WIDTH)

    store(at.previous, 0, WIDTH, _get(at.tape, 1, at.lanes))
    store(at.hidden, 0, WIDTH, 0)
    _set(at.inputs, 0, at.lanes, if_equal(h, 0, 0, dh) if relu else dh * (1 - h * h))


@inlined
def _group(cell: int, rows: Rows, row: int, unit: int, lanes: int) -> _Group:
    gates, taped = GATES[cell] * unit, TAPED[cell] * unit
    return _Group(
        advance(row_of(rows.inputs, row), gates),
        advance(row_of(rows.recurrent, row), gates),
        advance(row_of(rows.hidden, row), unit),
        advance(row_of(rows.memory, row), unit),
        advance(row_of(rows.tape, row), taped),
        advance(row_of(rows.earlier, row), taped),
        advance(row_of(rows.previous, row), unit),
        lanes,
    )


@inlined
def _forward_group(cell: int, at: _Group) -> None:
    if cell == LSTM:
        _lstm_forward(at)
    elif cell == GRU:
        _gru_forward(at)
    else:
        _rnn_forward(at, cell == RNN_RELU)


@inlined
def _backward_group(cell: int, at: _Group) -> None:
    if cell == LSTM:
        _lstm_backward(at)
    elif cell == GRU:
        _gru_backward(at)
    else:
        _rnn_backward(at, cell == RNN_RELU)


@subroutine
def forward(cell: int, rows: Rows, count: int, size: int, requests: Pointer) -> None:
    """The whole groups have a loop of their own, whose code then needs no masks."""
    whole = size - size % WIDTH
    for row in range(count):
        for unit in range(0, whole, WIDTH):
            serve(requests)  # With terms, forward has too few products to serve them all.
            _forward_group(cell, _group(cell, rows, row, unit, WIDTH))
        if whole < size:
            _forward_group(cell, _group(cell, rows, row, whole, size % WIDTH))


@subroutine
def backward(cell: int, rows: Rows, count: int, size: int) -> None:
    whole = size - size % WIDTH
    for row in range(count):
        for unit in range(0, whole, WIDTH):
            _backward_group(cell, _group(cell, rows, row, unit, WIDTH))
        if whole < size:
            _backward_group(cell, _group(cell, rows, row, whole, size % WIDTH))


@inlined
def max_forward(peak: Pointer, peak_tick: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    """A running maximum over a sequence's steps, and the step that gave it. The rows are padded."""
    for unit in range(0, size, WIDTH):
        h = load(hidden, unit, WIDTH)
        best = load(peak, unit, WIDTH) if tick else h
        earlier, now = load(peak_tick, unit, WIDTH), if_less(best, h, tick, 0)
        # Without the `+ 0`, LLVM makes each a masked store, which is several times slower on AMD.
        store(peak, unit, WIDTH, if_less(h, best, best, h) + 0)
        store(peak_tick, unit, WIDTH, if_less(earlier, now, now, earlier) + 0)


@inlined
def max_backward(peak: Pointer, peak_tick: Pointer, hidden: Pointer, tick: int, size: int) -> None:
    """Here `peak` and `hidden` are gradients."""
    for unit in range(0, size, WIDTH):
        gradient = if_equal(load(peak_tick, unit, WIDTH), tick, load(peak, unit, WIDTH), 0)
        store(hidden, unit, WIDTH, load(hidden, unit, WIDTH) + gradient)
