"""The forward and the backward time loop.

A *program* takes one direction of up to BLOCK sequences through all their steps. A *tile* is its
(WIDTH, BLOCK) float32 registers, where WIDTH is the hidden SIZE raised to a power of two. Whatever
lies beyond SIZE, or beyond a sequence's end, is read as zero and never written. No launch reads
memory that it writes, so the kernels need no barrier and no atomic.

The time of a layer is the time of one step, times the longest sequence's steps. So a step never
waits for memory: its inputs are read a step ahead, and their places two steps ahead. The loops are
`while` loops because Triton moves the weights of a `for` loop from registers to shared memory.
"""

import triton
import triton.language as tl

from hiernn.nn._triton.tiles import operand, product, read, sigmoid, tanh, tile_at, write

BLOCK = tl.constexpr(8)  # the fewest columns that a tensor core multiplies
LSTM_GATES = tl.constexpr(4)  # A GRU has three.
TAPED = tl.constexpr(5)  # how many tiles a step records for the backward pass


@triton.jit
def _block(all_lengths, sequences, share, DIRECTIONS: tl.constexpr):
    """This program's sequences and direction. Programs start in order, the longest first."""
    first = (tl.program_id(0) // DIRECTIONS).to(tl.int64) * share
    columns = tl.arange(0, BLOCK)[None, :]
    ranks = tl.where(columns < share, first + columns, sequences)
    lengths = tl.load(all_lengths + ranks, ranks < sequences, other=0).to(tl.int32)
    return ranks, lengths, tl.load(all_lengths + first).to(tl.int32), tl.program_id(0) % DIRECTIONS


@triton.jit
def _packed_rows(step_starts, block, step):
    """The rows of a `step`, and which sequences have it. Offsets from rows can pass 2**31."""
    ranks, lengths, longest, _ = block
    unsigned = step.to(tl.uint32)  # A step before the first is then beyond every sequence's end.
    start = tl.load(step_starts + step, unsigned < longest.to(tl.uint32), other=0)
    return start + ranks, unsigned < lengths.to(tl.uint32)


@triton.jit
def _look_up(step_starts, order, block, step, like):
    """The places of a `step`'s rows among the inputs, if those are not packed."""
    if order is None:
        places = 0
    else:
        rows, is_live = _packed_rows(step_starts, block, step)
        places = read(order + rows, is_live, like)
    return places


@triton.jit
def _slots(step_starts, order, block, step, places, DIRECTIONS: tl.constexpr):
    """A `step`'s (row, direction) among the inputs and among the outputs, and who has that step."""
    rows, is_live = _packed_rows(step_starts, block, step)
    slots = (rows if order is None else places) * DIRECTIONS + block[3]
    return slots, rows * DIRECTIONS + block[3], is_live


@triton.jit
def _read_step(
    tiles,  # (rows, directions, COUNT, size), in the order of the inputs
    d_steps,  # (rows, directions, size), in the order of the outputs; or None
    step_starts,
    order,
    block,
    step,
    places,
    like,
    COUNT: tl.constexpr,
    DIRECTIONS: tl.constexpr,
    SIZE: tl.constexpr,
):
    """A `step`'s tiles of the one array, and then of the other."""
    slots, in_steps, is_live = _slots(step_starts, order, block, step, places, DIRECTIONS)
    units, found = tl.arange(0, like.shape[0])[:, None], ()
    mask = is_live & (units < SIZE)
    for part in tl.static_range(COUNT):
        found += (read(tiles + slots * (COUNT * SIZE) + units + part * SIZE, mask, like),)
    if d_steps is not None:
        found += (read(d_steps + in_steps * SIZE + units, mask, like),)
    return found


@triton.jit
def _write_row(pointers, tiles, mask, SIZE: tl.constexpr):
    for part in tl.static_range(len(tiles)):
        write(pointers + part * SIZE, tiles[part], mask)


@triton.jit
def _hold(cells, is_cell, PRECISION: tl.constexpr, RESIDENT: tl.constexpr):
    """A gate's recurrent matrix if it stays in registers, and else where each step will fetch it."""
    return operand(tl.load(cells, is_cell, other=0.0), PRECISION) if RESIDENT else cells


@triton.jit
def _times(held, is_cell, tile, total, PRECISION: tl.constexpr, RESIDENT: tl.constexpr):
    """`total + matrix @ tile`, given what `_hold` returned."""
    matrix = held if RESIDENT else _hold(held, is_cell, PRECISION, True)
    return product(matrix, operand(tile, PRECISION), total, PRECISION)


@triton.jit
def _larger(left, right):
    return tl.maximum(left, right)


@triton.jit(do_not_specialize=["sequences", "share"])
def forward_loop(
    weights,  # flat: see `_Sizes` in layer.py
    step_starts,  # These two are the `Layout`'s.
    all_lengths,
    order,  # each packed row's place among the inputs, or None if they are packed
    projections,  # (rows, directions, gates, size), in the order of the inputs
    first_hidden,  # (directions, sequences, size), or None for zeros
    first_memory,
    # The rest are written. Any but the first may be None.
    last_hidden,
    last_memory,
    steps,  # (rows, directions, size), packed
    maxima,  # (sequences, directions, size)
    means,
    peak_steps,  # where each maximum is
    tape,  # (rows, directions, TAPED, size), in the order of the inputs
    previous,  # (rows, directions, size), likewise: the state that each step began with
    sequences,
    share,  # how many of them a program takes
    BIASES: tl.constexpr,  # where they start in `weights`, or None
    GATES: tl.constexpr,
    DIRECTIONS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    RESIDENT: tl.constexpr,  # whether the recurrent weights stay in registers
):
    block = _block(all_lengths, sequences, share, DIRECTIONS)
    ranks, lengths, longest, direction = block
    units, sources = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    is_unit = units < SIZE
    exists = is_unit & (ranks < sequences)
    in_state = (direction.to(tl.int64) * sequences + ranks) * SIZE + units
    zeros = tl.full((WIDTH, BLOCK), 0.0, tl.float32)

    cells = weights + (direction * GATES * SIZE + units) * SIZE + sources
    is_cell, matrices, biases = is_unit & (sources < SIZE), (), ()
    all_biases = None if BIASES is None else weights + BIASES
    for gate in tl.static_range(GATES):
        matrices += (_hold(cells + gate * SIZE * SIZE, is_cell, PRECISION, RESIDENT),)
        in_bias = (direction * GATES + gate) * SIZE + units
        input_bias = tile_at(all_biases, in_bias, is_unit)
        bias = tile_at(all_biases, in_bias + DIRECTIONS * GATES * SIZE, is_unit)
        # A GRU's reset gate scales only the recurrent bias of its last gate, so those stay apart.
        if GATES == LSTM_GATES or gate < GATES - 1:
            bias += input_bias
        biases += (tl.broadcast_to(bias, zeros.shape),)

    hidden = tile_at(first_hidden, in_state, exists)
    memory = tile_at(first_memory, in_state, exists)
    total, best, best_step = zeros, zeros - float("inf"), zeros.to(tl.int32)

    # The reverse direction starts at the block's last step, and a shorter sequence joins later.
    stride, step = 1 - 2 * direction, direction * (longest - 1)
    places = _look_up(step_starts, order, block, step, hidden)
    next_places = _look_up(step_starts, order, block, step + stride, hidden)
    coming = _read_step(
        projections, None, step_starts, order, block, step, places, hidden, GATES, DIRECTIONS, SIZE
    )
    while (step >= 0) & (step < longest):
        x = coming
        coming = _read_step(
            projections,
            None,
            step_starts,
            order,
            block,
            step + stride,
            next_places,
            hidden,
            GATES,
            DIRECTIONS,
            SIZE,
        )
        later_places = _look_up(step_starts, order, block, step + 2 * stride, hidden)

        h = ()
        for gate in tl.static_range(GATES):
            h += (_times(matrices[gate], is_cell, hidden, biases[gate], PRECISION, RESIDENT),)
        slots, in_steps, is_live = _slots(step_starts, order, block, step, places, DIRECTIONS)
        if GATES == LSTM_GATES:
            admit, forget = sigmoid(x[0] + h[0], PRECISION), sigmoid(x[1] + h[1], PRECISION)
            candidate, emit = tanh(x[2] + h[2], PRECISION), sigmoid(x[3] + h[3], PRECISION)
            record = admit, forget, candidate, emit, memory
            memory = tl.where(is_live, forget * memory + admit * candidate, memory)
            output = emit * tanh(memory, PRECISION)
        else:
            reset, update = sigmoid(x[0] + h[0], PRECISION), sigmoid(x[1] + h[1], PRECISION)
            candidate = tanh(x[2] + input_bias + reset * h[2], PRECISION)
            record = reset, update, candidate, h[2], hidden
            output = candidate + update * (hidden - candidate)

        mask = is_live & is_unit
        if tape is not None:
            _write_row(tape + slots * (TAPED * SIZE) + units, record, mask, SIZE)
            write(previous + slots * SIZE + units, hidden, mask)
        if steps is not None:
            write(steps + in_steps * SIZE + units, output, mask)
        if maxima is not None:
            is_best = is_live & ((output > best) | (output != output))  # A NaN must show.
            best, best_step = tl.where(is_best, output, best), tl.where(is_best, step, best_step)
        if means is not None:
            total += tl.where(is_live, output, 0.0)
        hidden = tl.where(is_live, output, hidden)
        step, places, next_places = step + stride, next_places, later_places

    tl.store(last_hidden + in_state, hidden, exists)
    if last_memory is not None:
        tl.store(last_memory + in_state, memory, exists)
    in_pool = (ranks * DIRECTIONS + direction) * SIZE + units
    if maxima is not None:
        tl.store(maxima + in_pool, tl.where(lengths > 0, best, 0.0), exists)
        tl.store(peak_steps + in_pool, best_step, exists)
    if means is not None:
        tl.store(means + in_pool, total / tl.maximum(lengths, 1), exists)


@triton.jit(do_not_specialize=["sequences", "share"])
def backward_loop(
    # These are as in `forward_loop`.
    weights,
    step_starts,
    all_lengths,
    order,
    peak_steps,
    tape,
    # The gradients of its results. Any may be None.
    d_last_hidden,
    d_last_memory,
    d_steps,
    d_maxima,
    d_means,
    # The rest are written.
    d_projections,
    d_products,  # of `previous @ weights`; for an LSTM they are `d_projections`
    d_first_hidden,  # These two may be None.
    d_first_memory,
    sequences,
    share,
    GATES: tl.constexpr,
    DIRECTIONS: tl.constexpr,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    RESIDENT: tl.constexpr,
):
    block = _block(all_lengths, sequences, share, DIRECTIONS)
    ranks, lengths, longest, direction = block
    units, sources = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    is_unit = units < SIZE
    exists = is_unit & (ranks < sequences)
    in_state = (direction.to(tl.int64) * sequences + ranks) * SIZE + units
    in_pool = (ranks * DIRECTIONS + direction) * SIZE + units

    # Each matrix is read transposed.
    cells = weights + (direction * GATES * SIZE + sources) * SIZE + units
    is_cell, matrices = is_unit & (sources < SIZE), ()
    for gate in tl.static_range(GATES):
        matrices += (_hold(cells + gate * SIZE * SIZE, is_cell, PRECISION, RESIDENT),)

    d_hidden = tile_at(d_last_hidden, in_state, exists)
    d_memory = tile_at(d_last_memory, in_state, exists)
    if d_means is not None:
        d_each = tile_at(d_means, in_pool, exists) / tl.maximum(lengths, 1)
    if d_maxima is not None:
        d_peak = tile_at(d_maxima, in_pool, exists)
        peak_step = tl.load(peak_steps + in_pool, exists, other=0)

    stride, step = 2 * direction - 1, (1 - direction) * (longest - 1)
    places = _look_up(step_starts, order, block, step, d_hidden)
    next_places = _look_up(step_starts, order, block, step + stride, d_hidden)
    coming = _read_step(
        tape, d_steps, step_starts, order, block, step, places, d_hidden, TAPED, DIRECTIONS, SIZE
    )
    while (step >= 0) & (step < longest):
        t = coming
        coming = _read_step(
            tape,
            d_steps,
            step_starts,
            order,
            block,
            step + stride,
            next_places,
            d_hidden,
            TAPED,
            DIRECTIONS,
            SIZE,
        )
        later_places = _look_up(step_starts, order, block, step + 2 * stride, d_hidden)

        d_output = d_hidden
        if d_steps is not None:
            d_output += t[TAPED]
        if d_means is not None:
            d_output += d_each
        if d_maxima is not None:
            d_output += tl.where(peak_step == step, d_peak, 0.0)

        slots, _in_steps, is_live = _slots(step_starts, order, block, step, places, DIRECTIONS)
        mask, given = is_live & is_unit, slots * (GATES * SIZE) + units
        if GATES == LSTM_GATES:
            admit, forget, candidate, emit, memory = t[0], t[1], t[2], t[3], t[4]
            squashed = tanh(forget * memory + admit * candidate, PRECISION)
            d_new = d_memory + d_output * emit * (1 - squashed * squashed)
            d = (
                d_new * (candidate * admit * (1 - admit)),
                d_new * (memory * forget * (1 - forget)),
                d_new * (admit * (1 - candidate * candidate)),
                d_output * (squashed * emit * (1 - emit)),
            )
            d_memory = tl.where(is_live, d_new * forget, d_memory)
        else:
            reset, update, candidate, recalled, hidden = t[0], t[1], t[2], t[3], t[4]
            d_candidate = d_output * ((1 - update) * (1 - candidate * candidate))
            d = (
                d_candidate * (recalled * reset * (1 - reset)),
                d_output * ((hidden - candidate) * update * (1 - update)),
                d_candidate * reset,
            )
            _write_row(d_projections + given, (d[0], d[1], d_candidate), mask, SIZE)
        _write_row(d_products + given, d, mask, SIZE)

        scale = 1.0
        if PRECISION == "fp16":
            # Its range is narrow, so each sequence's gradients are scaled to 1.
            largest = tl.abs(d[0])
            for gate in tl.static_range(1, GATES):
                largest = tl.maximum(largest, tl.abs(d[gate]))
            scale = tl.reduce(largest, 0, _larger)[None, :] + 1e-36
        d_earlier = tl.full((WIDTH, BLOCK), 0.0, tl.float32)
        for gate in tl.static_range(GATES):
            d_gate = d[gate] * (1 / scale)
            d_earlier = _times(matrices[gate], is_cell, d_gate, d_earlier, PRECISION, RESIDENT)
        d_earlier *= scale
        if GATES != LSTM_GATES:
            d_earlier += d_output * update
        d_hidden = tl.where(is_live, d_earlier, d_hidden)
        step, places, next_places = step + stride, next_places, later_places

    if d_first_hidden is not None:
        tl.store(d_first_hidden + in_state, d_hidden, exists)
    if d_first_memory is not None:
        tl.store(d_first_memory + in_state, d_memory, exists)
