import copy
import io
import math
import weakref
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.testing import assert_close

import hiernn.kernels
import hiernn.nn
from hiernn import HiernnError

CELLS = [("LSTM", {}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
each_cell = pytest.mark.parametrize(("name", "options"), CELLS)


def twins(name, *args, backend="fused", **options):
    ours = getattr(hiernn.nn, name)(*args, backend=backend, **options)
    stock = getattr(torch.nn, name)(*args, **options)
    stock.load_state_dict(ours.state_dict())
    return ours, stock


def packed(lengths, size, **options):
    sequences = pack_sequence(
        [torch.randn(n, size, **options) for n in lengths], enforce_sorted=False
    )
    sequences.data.requires_grad_()
    return sequences


def initial_state(rnn, *batch):
    shape = (rnn.num_layers * (1 + rnn.bidirectional), *batch, rnn.hidden_size)
    parts = tuple(torch.randn(shape, requires_grad=True) for _ in range(1 + (rnn.mode == "LSTM")))
    return parts if rnn.mode == "LSTM" else parts[0]


def tensors(value):
    if isinstance(value, PackedSequence):
        return [value.data]
    if isinstance(value, tuple):
        return [tensor for part in value for tensor in tensors(part)]
    return [] if value is None else [value]


def loss_of(results):
    return sum((result * 3).sin().sum() for result in results)


def values_and_gradients(rnn, *inputs):
    results = tensors(rnn(*inputs))
    return results, torch.autograd.grad(loss_of(results), [*tensors(inputs), *rnn.parameters()])


def assert_agree(ours, stock, *inputs):
    actual, expected = values_and_gradients(ours, *inputs), values_and_gradients(stock, *inputs)
    assert_close(actual[0], expected[0], atol=1e-5, rtol=1e-4)
    for found, wanted in zip(actual[1], expected[1], strict=True):
        assert_close(found, wanted, atol=2e-5 * max(1, wanted.abs().max().item()), rtol=1e-4)


@each_cell
@pytest.mark.parametrize("bidirectional", [False, True])
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=16),
    hidden=st.sampled_from([1, 3, 16, 21, 70]),
    layers=st.integers(1, 2),
    bias=st.booleans(),
    has_state=st.booleans(),
)
def test_packed_input_matches_torch(
    name, options, bidirectional, lengths, hidden, layers, bias, has_state
):
    ours, stock = twins(name, 5, hidden, layers, bias=bias, bidirectional=bidirectional, **options)
    assert_agree(
        ours, stock, packed(lengths, 5), initial_state(ours, len(lengths)) if has_state else None
    )


@each_cell
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shape", [(4, 3, 5), (6, 5), (1, 1, 5)])
def test_dense_input_matches_torch(name, options, batch_first, shape):
    ours, stock = twins(name, 5, 19, 2, batch_first=batch_first, bidirectional=True, **options)
    batch = [shape[0 if batch_first else 1]] if len(shape) == 3 else []
    inputs = torch.randn(shape, requires_grad=True)
    assert_agree(ours, stock, inputs)
    assert_agree(ours, stock, inputs, initial_state(ours, *batch))


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("has_state", [False, True])
def test_a_batch_that_spans_threads_and_blocks(name, bidirectional, has_state):
    ours, stock = twins(name, 131, 67, bidirectional=bidirectional)
    inputs = packed([*torch.randint(1, 12, (150,)).tolist(), 60], 131)
    assert_agree(ours, stock, inputs, initial_state(ours, 151) if has_state else None)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("backend", ["fused", "torch"])
@given(
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=7) | st.just([3, 3]),
    layers=st.integers(1, 2),
    has_state=st.booleans(),
    has_graph=st.booleans(),
)
def test_ragged_input_matches_torch_on_each_list(
    name, backend, lengths, layers, has_state, has_graph
):
    ours, stock = twins(name, 5, 11, layers, bidirectional=True, backend=backend)
    values = torch.randn(sum(lengths), 5, requires_grad=True)
    offsets = ([0, len(lengths)], torch.tensor([0, *lengths]).cumsum(0))
    state = initial_state(ours, len(lengths)) if has_state else None
    outputs, final = ours(hiernn.Ragged(values, offsets), state)
    assert outputs.offsets[1].diff().tolist() == lengths

    starts = tensors(state) or [torch.zeros_like(part) for part in tensors(final)]
    each = []
    for index, steps in enumerate(values.split(lengths)):
        own = tuple(part[:, index] for part in starts)
        ran = (
            stock(steps, own if name == "LSTM" else own[0])
            if len(steps)
            else (steps.new_zeros(0, 22), own)
        )
        each.append(tensors(ran))
    steps, *finals = zip(*each, strict=True)
    expected = [torch.cat(steps), *(torch.stack(part, 1) for part in finals)]
    found = [outputs.values, *tensors(final)]
    assert_close(found, expected, atol=1e-5, rtol=1e-4)
    if len(values):
        gradients = (
            torch.autograd.grad(
                loss_of(results),
                [values, *tensors(state), *rnn.parameters()],
                create_graph=has_graph,
            )
            for results, rnn in ((found, ours), (expected, stock))
        )
        assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_one_wide_sequence_whose_steps_are_split_among_threads(name, monkeypatch):
    monkeypatch.setattr("hiernn.kernels.can_split_steps", lambda: True)
    assert_agree(*twins(name, 3, 250), torch.randn(6, 3, requires_grad=True))


@pytest.mark.parametrize(("cell", "size", "threads"), [("gru", 50, 3), ("lstm", 290, 8)])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_repeated_tokens_in_more_shares_than_threads(
    cell, size, threads, bidirectional, monkeypatch
):
    monkeypatch.setattr("hiernn.kernels.useful_threads", lambda most, work: threads)
    level = hiernn.nn.LevelSpec(cell=cell, hidden_size=size, bidirectional=bidirectional)
    tokens = hiernn.Ragged.from_lists([torch.randint(200, (n % 13,)) for n in range(80)])
    found = []
    for backend in ("fused", "torch"):
        torch.manual_seed(0)
        fields = [hiernn.FieldSpec("words", "token", size=200)]
        model = hiernn.nn.HierarchicalRNN(fields, 2, [level], embedding_size=20, backend=backend)
        found.append(torch.autograd.grad(loss_of([model(tokens)]), list(model.parameters())))
    assert_close(*found, atol=1e-4, rtol=1e-4)


def test_many_rows_whose_weight_gradients_are_summed_in_shares():
    assert_agree(*twins("LSTM", 9, 50), torch.randn(41, 43, 9, requires_grad=True))


@each_cell
@pytest.mark.parametrize("share_of_zeros", [0.7, 1])
def test_inputs_that_are_partly_or_wholly_zero(name, options, share_of_zeros):
    ours, stock = twins(name, 3, 5, **options)
    inputs = torch.randn(9, 40, 3).where(torch.rand(9, 40, 3) >= share_of_zeros, 0)
    assert_agree(ours, stock, inputs.requires_grad_())


@each_cell
def test_inference_equals_training(name, options):
    rnn, inputs = twins(name, 4, 9, bidirectional=True, **options)[0], packed([3, 7, 1], 4)
    expected = tensors(rnn(inputs))
    with torch.inference_mode():
        assert_close(tensors(rnn(inputs)), expected, rtol=0, atol=0)


@each_cell
def test_backward_runs_again_with_retain_graph(name, options):
    rnn, inputs = twins(name, 4, 9, **options)[0], packed([3, 7, 1], 4)
    loss, sources = loss_of(tensors(rnn(inputs))), [inputs.data, *rnn.parameters()]
    first, second, third = (torch.autograd.grad(loss, sources, retain_graph=True) for _ in range(3))
    assert_close([second, third], [first, first], rtol=0, atol=0)


@each_cell
def test_double_backward_matches_torch(name, options):
    ours, stock = twins(name, 4, 9, 2, bidirectional=True, **options)
    inputs, state = packed([3, 7, 1], 4), initial_state(ours, 3)

    def second_order(rnn):
        (slope,) = torch.autograd.grad(
            loss_of(tensors(rnn(inputs, state))), inputs.data, create_graph=True
        )
        return torch.autograd.grad(slope.square().sum(), [inputs.data, *rnn.parameters()])

    assert_close(second_order(ours), second_order(stock), atol=1e-3, rtol=1e-3)


def test_frozen_weights_and_in_place_changes_to_the_output():
    inputs, found = torch.randn(5, 2, 4, requires_grad=True), []
    ours, stock = twins("GRU", 4, 9)
    for rnn, relu in ((ours, torch.relu_), (stock, torch.relu)):
        found.append(torch.autograd.grad(relu(rnn.requires_grad_(False)(inputs)[0]).sum(), inputs))
    assert_close(*found)


def test_gradients_accumulate_separately_for_the_two_biases():
    ours, stock = twins("LSTM", 4, 9)
    inputs = torch.randn(5, 2, 4)
    for rnn in (ours, stock, ours, stock):
        rnn(inputs)[0].sum().backward()
    assert_close(
        [p.grad for p in ours.parameters()],
        [p.grad for p in stock.parameters()],
        atol=1e-4,
        rtol=1e-4,
    )


def test_results_survive_later_calls_that_reuse_buffers():
    rnn = hiernn.nn.LSTM(8, 64)
    kept = rnn(torch.randn(40, 30, 8))[0].detach()[3:]
    expected = kept.clone()
    (gradient,) = torch.autograd.grad(rnn(torch.randn(40, 30, 8))[0].sum(), rnn.weight_hh_l0)
    expected_gradient = gradient.clone()
    for _ in range(3):
        rnn(torch.randn(40, 30, 8))[0].sum().backward()
    assert torch.equal(kept, expected)
    assert torch.equal(gradient, expected_gradient)


def test_dropout_falls_between_layers_and_only_in_training():
    ours, stock = twins("LSTM", 4, 9, 2, dropout=1.0)
    inputs = packed([3, 2], 4)
    assert_close(tensors(ours(inputs)), trained := tensors(stock(inputs)))
    assert_close(evaluated := tensors(ours.eval()(inputs)), tensors(stock.eval()(inputs)))
    assert not torch.allclose(trained[0], evaluated[0])


@each_cell
def test_a_nan_reaches_its_own_sequence_only(name, options):
    inputs = torch.randn(4, 2, 3)
    inputs[1, 0, 0] = math.nan
    outputs = twins(name, 3, 5, **options)[0](inputs)[0]
    assert outputs[1:, 0].isnan().all()
    assert outputs[0].isfinite().all()
    assert outputs[:, 1].isfinite().all()


def test_tanh_is_accurate_and_bounded_everywhere():
    rnn = hiernn.nn.RNN(1, 1, bias=False, backend="fused")
    torch.nn.init.ones_(rnn.weight_ih_l0)
    x = torch.cat([torch.linspace(-12, 12, 200_001), torch.tensor([1e-30, 1e30, -math.inf])])
    y = rnn(x.view(1, -1, 1))[0].flatten()
    assert_close(y.double(), x.double().tanh(), rtol=5e-7, atol=0)
    assert y.abs().max() <= 1


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [({"dtype": torch.float64}, "float64"), ({"proj_size": 3}, "proj_size")],
)
def test_what_the_kernels_do_not_cover_goes_to_torch(options, obstacle):
    inputs = packed([2, 4], 4, dtype=options.get("dtype"))
    assert_agree(*twins("LSTM", 4, 9, backend="auto", **options), inputs)
    with pytest.raises(HiernnError, match=obstacle):
        twins("LSTM", 4, 9, **options)[0](inputs)


def test_the_backend_decides_whether_kernels_run():
    inputs = packed([2, 4], 4)
    for backend, is_fused in (("auto", True), ("torch", False)):
        outputs = hiernn.nn.GRU(4, 9, backend=backend)(inputs)[0]
        assert ("Fused" in outputs.data.grad_fn.name()) == is_fused


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("vectors", "sequences", "size", "in_torch"),
    [
        ("AVX512", 1, 8, False),
        ("AVX512", 16, 8, True),
        ("AVX512", 1, 256, False),
        ("AVX512", 2, 256, True),
        ("AVX2", 16, 8, False),
    ],
)
def test_large_dense_inference_goes_to_torch(vectors, sequences, size, in_torch, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    ours, stock = twins("LSTM", 3, size, backend="auto")
    inputs = torch.randn(5, sequences, 3)
    with torch.no_grad():
        with mock.patch.object(torch._VF, "lstm", wraps=torch.lstm, create=True) as lstm:
            found = ours(inputs)
        assert_close(found, stock(inputs))
    assert lstm.called == in_torch


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_autocast_keeps_the_kernels_and_float32(name, dtype):
    ours, stock = twins(name, 4, 9)
    inputs = torch.randn(3, 2, 4, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu"):
        results, (d_inputs, *d_weights) = values_and_gradients(ours, inputs)
    expected, (d_expected, *d_stock) = values_and_gradients(stock, inputs.float())
    assert_close([results, d_weights], [expected, d_stock], atol=1e-5, rtol=1e-4)
    assert_close(d_inputs, d_expected.to(dtype))


def test_other_devices_and_func_transforms_go_to_torch():
    ours, stock = twins("GRU", 4, 9, backend="auto")
    inputs = torch.randn(3, 2, 4)
    assert_close(
        *(torch.func.grad(lambda x, rnn=rnn: rnn(x)[0].sum())(inputs) for rnn in (ours, stock))
    )
    assert ours.to("meta")(inputs.to("meta"))[0].shape == (3, 2, 9)


def test_copies_and_replaced_weights_are_used():
    ours, stock = twins("LSTM", 4, 9)
    saved = io.BytesIO()
    torch.save(copy.deepcopy(ours), saved)
    restored = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    inputs, weights = torch.randn(3, 2, 4), {"weight_hh_l0": torch.randn(36, 9)}
    assert_close(restored(inputs), stock(inputs))
    assert_close(*(torch.func.functional_call(rnn, weights, inputs) for rnn in (ours, stock)))


@pytest.mark.parametrize(
    ("inputs", "state"),
    [
        (torch.zeros(3, 2, 5), None),
        (torch.zeros(3), None),
        (torch.zeros(0, 2, 4), None),
        (torch.zeros(3, 2, 4), torch.zeros(1, 3, 9)),
        (torch.zeros(3, 2, 4), torch.zeros(1, 9)),
        (torch.zeros(3, 2, 4, dtype=torch.float64), None),
    ],
)
def test_bad_shapes_raise_as_in_torch(inputs, state):
    ours, stock = twins("GRU", 4, 9, backend="auto")
    with pytest.raises((RuntimeError, ValueError)) as expected:
        stock(inputs, state)
    with pytest.raises(expected.type) as found:
        ours(inputs, state)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("step_sizes", [[2, 1], [1, 3], [5, -1]])
def test_step_sizes_that_do_not_fit_the_data_are_refused(step_sizes):
    with pytest.raises(HiernnError, match="batch_sizes"):
        hiernn.nn.GRU(4, 9)(PackedSequence(torch.zeros(4, 4), torch.tensor(step_sizes)))


@pytest.mark.parametrize("offsets", [[0, 2, 5], [0, 9, 4], [1, 2, 4]])
def test_offsets_that_were_changed_after_their_check_are_refused(offsets):
    ragged = hiernn.Ragged(torch.zeros(4, 4), ([0, 2, 4],))
    ragged.offsets[0].copy_(torch.tensor(offsets))
    with pytest.raises(HiernnError, match="Offsets must"):
        hiernn.nn.GRU(4, 9)(ragged)


def step_optimiser(rnn):
    rnn.bias_ih_l1.grad = torch.ones(36)
    torch.optim.Adam(rnn.parameters(), lr=1, fused=True).step()


CHANGES = {
    "optimiser": step_optimiser,
    "state_dict": lambda rnn: rnn.load_state_dict({"bias_hh_l0": torch.ones(36)}, strict=False),
    "data": lambda rnn: rnn.weight_hh_l0.data[7].fill_(1),
    "new data": lambda rnn: setattr(rnn.weight_hh_l0_reverse, "data", torch.ones(9, 36).T),
    "numpy": lambda rnn: rnn.bias_hh_l1_reverse.data.numpy()[-1:].fill(3),
    "nan": lambda rnn: rnn.weight_ih_l1.data[-1, -1].fill_(torch.nan),
    "to": lambda rnn: rnn.to(torch.bfloat16).to(torch.float32),
}


@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_packed_again_only_after_a_change(change):
    ours, stock = twins("LSTM", 4, 9, 2, bidirectional=True)
    inputs = torch.randn(3, 2, 4)
    with torch.no_grad(), mock.patch("hiernn.kernels.pack", wraps=hiernn.kernels.pack) as pack:
        for rnn in (ours, stock):
            rnn(inputs)
            CHANGES[change](rnn)
        assert_close(ours(inputs), stock(inputs), equal_nan=True)
        pack.reset_mock()
        assert_close(ours(inputs), stock(inputs), equal_nan=True)
    pack.assert_not_called()


def test_a_write_while_weights_are_being_packed_leaves_none_stale():
    (ours, stock), pack = twins("GRU", 4, 9), hiernn.kernels.pack
    inputs, weights = torch.randn(3, 2, 4), ours.weight_hh_l0.data

    def interrupted(*arguments):
        weights.neg_()
        pack(*arguments)
        weights.neg_()

    with torch.no_grad():
        with mock.patch("hiernn.kernels.pack", interrupted):
            ours(inputs)
        assert_close(ours(inputs), stock(inputs))


@pytest.mark.parametrize("end", [lambda rnns: rnns.clear(), lambda rnns: rnns[0].double()])
def test_packed_weights_last_no_longer_than_the_weights(end):
    rnns = [hiernn.nn.GRU(4, 9).requires_grad_(False)]
    with mock.patch("hiernn.kernels.pack", wraps=hiernn.kernels.pack) as pack:
        rnns[0](torch.randn(3, 2, 4))
    floats = weakref.ref(pack.call_args.args[0].floats)
    pack.reset_mock()
    assert floats() is not None
    end(rnns)
    assert floats() is None


def test_weights_of_the_wrong_shape_are_refused():
    rnn = hiernn.nn.LSTM(4, 9)
    rnn.bias_hh_l0 = torch.nn.Parameter(torch.zeros(5))
    with pytest.raises(HiernnError, match="shapes"):
        rnn(torch.zeros(3, 2, 4))


@pytest.mark.cuda
@each_cell
def test_cuda_matches_torch(name, options):
    ours, stock = (rnn.cuda() for rnn in twins(name, 4, 9, backend="cudnn", **options))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_agree(ours, stock, packed([2, 5, 3], 4, device="cuda"))
