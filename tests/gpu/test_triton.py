"""The Triton kernels, against torch.nn. With no card they run in Triton's interpreter."""

import copy
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import hiernn.nn
from hiernn import FieldSpec, HiernnError, Ragged
from hiernn.nn import HierarchicalRNN, LevelSpec, _backends, _cudnn
from tests.nn.test_rnn import assert_agree, initial_state, packed, tensors, twins

each_cell = pytest.mark.parametrize("name", ["LSTM", "GRU"])
needs_interpreter = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")


def on(device, state):
    parts = tuple(part.detach().to(device).requires_grad_() for part in tensors(state))
    return parts if len(parts) > 1 else parts[0]


@each_cell
@pytest.mark.parametrize("bidirectional", [False, True])
@settings(max_examples=6)
@given(
    lengths=st.lists(st.integers(1, 4), min_size=1, max_size=20),
    hidden=st.sampled_from([3, 1, 16, 21, 70]),
    bias=st.booleans(),
    has_state=st.booleans(),
)
def test_values_and_gradients_equal_torchs(
    triton_device, name, bidirectional, lengths, hidden, bias, has_state
):
    pair = twins(name, 5, hidden, backend="triton", bias=bias, bidirectional=bidirectional)
    state = on(triton_device, initial_state(pair[0], len(lengths))) if has_state else None
    inputs = packed(lengths, 5, device=triton_device)
    assert_agree(*(rnn.to(triton_device) for rnn in pair), inputs, state)


@each_cell
def test_two_layers_of_the_largest_size_on_dense_input(triton_device, name):
    pair = twins(name, 4, 128, num_layers=2, batch_first=True, backend="triton")
    inputs = torch.randn(2, 3, 4, device=triton_device, requires_grad=True)
    assert_agree(*(rnn.to(triton_device) for rnn in pair), inputs)


@each_cell
@pytest.mark.parametrize("shared_bytes", [0, 2**20], ids=["fetched", "on chip"])
def test_several_blocks_in_tf32(triton_device, monkeypatch, name, shared_bytes):
    monkeypatch.setattr("hiernn.nn._triton.layer.card_of", lambda _: (shared_bytes, 1))
    monkeypatch.setattr(_cudnn, "allows_tf32", lambda: True)
    pair = twins(name, 4, 19, backend="triton", bidirectional=True)
    inputs = packed([1] * 16 + [3, 2], 4, device=triton_device)
    state = on(triton_device, initial_state(pair[0], 18))
    found, expected = (
        results(rnn.to(triton_device), inputs, state, sources=tensors((inputs, state)))
        for rnn in pair
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= 3e-3 * theirs.abs().max()


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_gradients_in_tf32_have_the_range_of_float32(triton_device, monkeypatch, scale):
    """The time loops multiply in float16, which has the same digits."""
    monkeypatch.setattr(_cudnn, "allows_tf32", lambda: True)
    inputs = torch.randn(3, 2, 4, device=triton_device, requires_grad=True)
    found, expected = (
        torch.autograd.grad(rnn.to(triton_device)(inputs)[1].sum() * scale, inputs)[0] / scale
        for rnn in twins("GRU", 4, 5, backend="triton")
    )
    assert_close(found, expected, atol=2e-4, rtol=1e-2)


@each_cell
def test_ragged_input_is_read_and_written_where_it_lies(triton_device, name):
    """Its features fill more than one tile of a product."""
    pair = twins(name, 130, 5, num_layers=2, bidirectional=True, backend="triton")
    values = torch.randn(6, 130, device=triton_device, requires_grad=True)
    outputs = pair[0].to(triton_device)(Ragged(values, (torch.tensor([0, 1, 1, 4, 6]),)))[0].values
    alone = torch.cat([pair[1].to(triton_device)(part)[0] for part in values.split([1, 3, 2])])
    found, expected = (
        [steps, *torch.autograd.grad(steps.sin().sum(), [values, *rnn.parameters()])]
        for steps, rnn in zip((outputs, alone), pair, strict=True)
    )
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


def results(module, *inputs, sources=()):
    outputs = tensors(module(*inputs))
    loss = sum((output * 3).sin().sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, [*sources, *module.parameters()])]


def models(device, fields, levels, **options):
    pair = [HierarchicalRNN(fields, 3, levels, backend=b, **options) for b in ("triton", "torch")]
    pair[1].load_state_dict(pair[0].state_dict())
    return pair[0].to(device), pair[1]


@pytest.mark.parametrize(
    ("cell", "pool"),
    [("gru", "max"), ("lstm", ["mean", "last", "max"]), ("gru", ["first", "attention"])],
)
def test_the_gather_and_the_pools_with_empty_groups(triton_device, cell, pool):
    """The vectors reach the kernel unpacked. One block holds nothing but empty groups."""
    spec = LevelSpec(cell=cell, hidden_size=6, bidirectional=True, pool=pool)
    ours, stock = models(triton_device, 4, [spec] * 2)
    groups = torch.tensor([0, 2, 0, 3, 1, 3, *[0] * 14])
    offsets = torch.tensor([0, 1, 1, 4, 19]), groups.cumsum(0)
    samples = Ragged(torch.randn(9, 4, requires_grad=True), offsets)
    if triton_device == "cpu":  # Otherwise 19 groups in a row would be slow to interpret.
        ours.levels[0].rnn.backend = "torch"
    found = results(ours, samples.to(triton_device), sources=[samples.values])
    expected = results(stock, samples, sources=[samples.values])
    assert_close(found, expected, check_device=False, atol=2e-5, rtol=1e-4)


def test_tokens_and_a_carried_state_with_an_empty_sample(triton_device):
    words = FieldSpec("words", "token", 9)
    levels = [LevelSpec(hidden_size=5), LevelSpec(cell="gru", hidden_size=7)]
    pair = models(triton_device, [words], levels, embedding_size=4, target_depth=1)
    samples = Ragged.from_lists([[[1, 1], []], [], [[2], [3, 1, 8], [4]]])
    state = [torch.randn(1, 3, 5), torch.randn(1, 3, 5)]
    found = pair[0].step(samples.to(triton_device), [part.to(triton_device) for part in state])
    assert_close(found, pair[1].step(samples, state), check_device=False)


@pytest.mark.parametrize("allows_tf32", [False, True])
def test_a_nan_shows_in_its_own_maximum_alone(triton_device, monkeypatch, allows_tf32):
    monkeypatch.setattr(_cudnn, "allows_tf32", lambda: allows_tf32)
    ours, _ = models(triton_device, 1, [LevelSpec(cell="gru", hidden_size=3, pool="max")])
    samples = Ragged.from_lists([[1.0, 2.0], [1.0, torch.nan], [3.0]]).to(triton_device)
    assert ours(samples).isnan().all(1).tolist() == [False, True, False]


def test_rounding_to_tf32_keeps_a_nan_whose_bits_are_all_set(triton_device, monkeypatch):
    """That is the NaN which a GPU's arithmetic gives."""
    monkeypatch.setattr(_cudnn, "allows_tf32", lambda: True)
    rnn = hiernn.nn.LSTM(1, 1, backend="triton").to(triton_device)
    zero = torch.zeros(1, 1, 1, device=triton_device)
    nan = torch.full_like(zero, 2**31 - 1, dtype=torch.int32).view(torch.float32)
    assert rnn(zero, (nan, zero))[0].isnan().all()


def test_half_precision(triton_device):
    ours, stock = twins("LSTM", 4, 9, backend="triton")
    inputs = packed([3, 1, 2], 4)
    found = results(ours.to(triton_device).half(), inputs.to(triton_device).half())
    assert all(part.dtype == torch.float16 for part in found)
    expected = results(stock, inputs)
    assert_close(found, expected, check_device=False, check_dtype=False, atol=2e-2, rtol=2e-2)


@needs_interpreter
@each_cell
def test_memory_is_touched_within_bounds_and_without_a_race(triton_device, monkeypatch, name):
    """The interpreter runs a program as one thread, so a race would not show in the results."""
    from triton.runtime.interpreter import interpreter_builder as builder  # noqa: PLC0415

    from hiernn.nn._triton import layer  # noqa: PLC0415

    loads, stores, launches = [], [], []
    load, store, launch = builder.create_masked_load, builder.create_masked_store, layer.launch

    def watched_load(pointers, mask, *rest):
        loads.append(pointers.data[mask.data.astype(bool)])
        return load(pointers, mask, *rest)

    def watched_store(pointers, values, mask, *rest):
        stores.append(pointers.data[mask.data.astype(bool)])
        return store(pointers, values, mask, *rest)

    def watched_launch(kernel, grid, *given, **constants):
        loads.clear(), stores.clear()
        launch(kernel, grid, *given, **constants)
        read, written = np.concatenate(loads), np.concatenate(stores)
        assert len(np.unique(written)) == len(written)
        assert not np.isin(read, written).any()
        places = [addresses(array) for array in given if isinstance(array, torch.Tensor)]
        assert np.isin(np.concatenate([read, written]), np.concatenate(places)).all()
        # A buffer starts uninitialised, so it must be written whole.
        assert all(len(set(np.isin(own, written))) == 1 for own in places)
        launches.append(kernel)

    monkeypatch.setattr(builder, "create_masked_load", watched_load)
    monkeypatch.setattr(builder, "create_masked_store", watched_store)
    monkeypatch.setattr(layer, "launch", watched_launch)
    pools = ["max", "mean", "first", "last"]
    spec = LevelSpec(cell=name.lower(), hidden_size=5, bidirectional=True, pool=pools)
    lengths = torch.tensor([0, 2, 0, 3, *[1] * 15, 0])
    results(models("cpu", 2, [spec])[0], Ragged(torch.randn(20, 2), (lengths.cumsum(0),)))
    assert len(launches) == 4


def addresses(tensor):
    return np.uint64(tensor.data_ptr()) + np.arange(tensor.numel(), dtype="u8") * tensor.itemsize


def test_a_second_backward_pass_gives_the_same_gradients(triton_device):
    rnn = hiernn.nn.GRU(2, 3, backend="triton").to(triton_device)
    loss = rnn(torch.randn(2, 1, 2, device=triton_device))[0].sum()
    first, second = (torch.autograd.grad(loss, rnn.parameters(), retain_graph=True) for _ in "12")
    assert_close(first, second)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hiernn.nn.RNN(2, 3, backend="triton"), "the plain RNN cell"),
        (lambda: hiernn.nn.GRU(2, 129, backend="triton"), "a hidden_size of 129, only up to 128"),
        (lambda: hiernn.nn.LSTM(2, 4, proj_size=2, backend="triton"), "proj_size"),
    ],
)
def test_a_cell_that_is_not_covered_is_refused_as_it_is_built(build, message):
    with pytest.raises(HiernnError, match=f"The triton backend does not cover {message}"):
        build()


@needs_interpreter
def test_a_call_that_is_not_covered_is_refused_by_name(triton_device, monkeypatch):
    rnn, inputs = hiernn.nn.GRU(2, 3, backend="triton"), torch.ones(1, 1, 2)
    for dtype in (torch.float64, torch.bfloat16):
        with pytest.raises(HiernnError, match=f"does not cover {dtype} on cpu"):
            copy.deepcopy(rnn).to(dtype)(inputs.to(dtype))
    with pytest.raises(HiernnError, match="does not cover autocast"), torch.autocast("cpu"):
        rnn(inputs)
    with pytest.raises(HiernnError, match=r"float16 inputs on cpu with torch\.float32 weights"):
        rnn(inputs.half())
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(HiernnError, match="TRITON_INTERPRET=1"):
        rnn(inputs)
    monkeypatch.setattr(_backends, "find_spec", lambda _: None)
    with pytest.raises(HiernnError, match=r"pip install 'hiernn\[triton\]'"):
        rnn(inputs)


@pytest.mark.parametrize(
    ("name", "size", "options", "allows_tf32", "expected"),
    [
        ("GRU", 128, {}, True, "triton"),
        ("LSTM", 3, {"dtype": torch.float16}, False, "triton"),
        ("LSTM", 3, {}, False, "cudnn"),
        ("LSTM", 3, {"dtype": torch.float64}, True, "cudnn"),
        ("LSTM", 3, {"backend": "cudnn"}, True, "cudnn"),
        ("GRU", 129, {}, True, "cudnn"),
        ("RNN", 3, {}, True, "cudnn"),
    ],
)
def test_auto_chooses_triton_where_it_is_the_faster(
    triton_device, cudnn_calls, monkeypatch, name, size, options, allows_tf32, expected
):
    rnn = getattr(hiernn.nn, name)(2, size, **options)
    inputs = torch.ones(1, 2, dtype=rnn.weight_ih_l0.dtype)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allows_tf32):
        assert _backends.way_for(rnn, inputs, ()) == "cudnn"
        monkeypatch.setattr(_backends, "_triton_is_measured", lambda _: True)
        assert _backends.way_for(rnn, inputs, ()) == expected


def test_auto_does_without_a_triton_that_cannot_start(triton_device, monkeypatch, caplog):
    """As on a machine with no C compiler."""
    broken = Mock(**{"active.get_current_target.side_effect": RuntimeError("no C compiler")})
    monkeypatch.setattr("triton.runtime.driver", broken)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert not _backends._triton_is_measured.__wrapped__(torch.device("cuda", 0))
    assert "no C compiler" in caplog.text
