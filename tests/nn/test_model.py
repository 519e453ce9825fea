"""The model against a loop that takes one sample at a time through torch.nn modules."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from hiernn import Batch, FieldSpec, HiernnError, Ragged
from hiernn.nn import HierarchicalRNN, LevelSpec

POOLS = ["last", "first", "mean", "max", "attention"]
WORDS = FieldSpec("words", "token", 11)


def samples_of(depth):
    nested = st.integers(0, 10)
    for _ in range(depth):
        nested = st.lists(nested, max_size=4)
    return st.lists(nested, min_size=1, max_size=4)


def stock_outputs(rnn, inputs):
    options = {"num_layers": rnn.num_layers, "bidirectional": rnn.bidirectional}
    stock = getattr(torch.nn, type(rnn).__name__)(rnn.input_size, rnn.hidden_size, **options)
    return torch.func.functional_call(stock, dict(rnn.named_parameters()), inputs)[0]


def naive_pool(pool, steps, spec, bridge):
    if not len(steps):
        return torch.zeros(spec.output_size)
    if pool == "last":
        return torch.cat([steps[-1, : spec.hidden_size], steps[0, spec.hidden_size :]])
    if pool == "attention":
        return (bridge.score(steps).softmax(0) * steps).sum(0)
    return {"first": steps[0], "mean": steps.mean(0), "max": steps.amax(0)}[pool]


def naive_read(model, specs, node, depth=0):
    """A node's vector; and for each depth below it, what each descendant there sees of its line."""
    if depth == len(specs):
        return model.encoders[depth].fields[0].weight[node], {depth: [[]]}
    children = [naive_read(model, specs, child, depth + 1) for child in node]
    steps = []
    if children:
        steps = stock_outputs(
            model.levels[depth].rnn, torch.stack([vector for vector, _ in children])
        )
    seen = {depth: [[]]}
    for step, (_, below) in zip(steps, children, strict=True):
        for at, lines in below.items():
            seen.setdefault(at, []).extend([step, *line] for line in lines)
    bridge = model.bridges[depth]
    return torch.cat([naive_pool(pool, steps, specs[depth], bridge) for pool in bridge.pools]), seen


def naive_logits(model, specs, samples):
    logits = [torch.zeros(0, model.head.out_features)]
    for sample in samples:
        vector, seen = naive_read(model, specs, sample)
        lines = seen.get(model.target_depth, []) if model.target_depth else [[vector]]
        logits += [model.head(torch.cat(line))[None] for line in lines]
    return torch.cat(logits)


def with_gradients(logits, sources):
    loss = logits.sin().sum() + 0 * sum(source.sum() for source in sources)
    return logits, torch.autograd.grad(loss, sources)


def ragged(samples, depth):
    return Ragged.from_lists(samples, levels=depth, dtype=torch.int64)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@settings(max_examples=8)
@given(data=st.data())
def test_values_and_gradients_equal_the_naive_loop(cell, bidirectional, pool, depth, data):
    samples = data.draw(samples_of(depth))
    specs = [
        LevelSpec(
            cell=cell,
            hidden_size=data.draw(st.sampled_from([3, 16, 19])),
            num_layers=data.draw(st.integers(1, 2)),
            bidirectional=bidirectional,
            pool=pool,
        )
        for _ in range(depth)
    ]
    target_depth = data.draw(st.integers(0, depth))
    backend = data.draw(st.sampled_from(["fused", "fused", "torch"]))
    model = HierarchicalRNN(
        [WORDS], 3, specs, target_depth=target_depth, embedding_size=5, backend=backend
    )
    weights = list(model.parameters())
    assert_close(
        with_gradients(model(ragged(samples, depth)), weights),
        with_gradients(naive_logits(model, specs, samples), weights),
        atol=2e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("target_depth", range(4))
@pytest.mark.parametrize("pool", [*POOLS, ("max", "last")])
@pytest.mark.parametrize(
    "samples",
    [
        [
            [[[1, 2], [3, 4]], [[5, 6], [7, 8]], [[9, 1], [2, 4]]],
            [[[3, 3], [6, 1]], [[8, 2], [7, 5]], [[4, 9], [1, 1]]],
        ],
        [[[[1], [3, 4]], [[5, 6, 2], [7]]], [[[2, 2], []], [[9], [8, 1]]]],  # even, even, uneven
        [
            [[[1, 2]], [[3, 4], [5, 6]]],
            [[[7, 8]]],
            [[[9, 1], [2, 3]], [], [[4, 5]]],
        ],  # even below uneven
        [
            [[[1]]],
            [[[2]], [[3]], [[4]]],
            [[[5]], [[6]]],
            [[[7]], [[8]]],
        ],  # a tie, and a 4-cycle to sort
    ],
)
def test_every_mix_of_equal_and_unequal_lengths(samples, pool, target_depth):
    specs = [LevelSpec(hidden_size=5, bidirectional=True, pool=pool)] * 3
    model = HierarchicalRNN([WORDS], 3, specs, target_depth=target_depth, embedding_size=4)
    weights = list(model.parameters())
    found, expected = model(ragged(samples, 3)), naive_logits(model, specs, samples)
    assert_close(
        with_gradients(found, weights), with_gradients(expected, weights), atol=2e-5, rtol=1e-4
    )


@pytest.mark.parametrize("pool", POOLS)
@given(samples=samples_of(2))
def test_logits_do_not_depend_on_batch_mates(pool, samples):
    model = HierarchicalRNN(
        [WORDS], 3, [LevelSpec(hidden_size=21, bidirectional=True, pool=pool)] * 2
    )
    assert_close(
        model(ragged(samples, 2)), torch.cat([model(ragged([sample], 2)) for sample in samples])
    )


def test_a_dense_tensor_equals_the_plain_chain():
    model = HierarchicalRNN(6, 4, [LevelSpec(hidden_size=9), LevelSpec(hidden_size=13)])
    outer, inner = (level.rnn for level in model.levels)
    dense = torch.randn(3, 5, 7, 6, requires_grad=True)

    steps = stock_outputs(inner, dense.reshape(15, 7, 6).transpose(0, 1))
    time_major = steps[-1].reshape(3, 5, 13).permute(1, 0, 2)
    expected = model.head(stock_outputs(outer, time_major)[-1]).softmax(-1)

    sources = [dense, *model.parameters()]
    with torch.profiler.profile() as profile:
        found = model.probabilities(dense)
    assert_close(with_gradients(found, sources), with_gradients(expected, sources))
    assert not [
        event.name for event in profile.events() if "index" in event.name or "gather" in event.name
    ]


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("samples", [[], [[]], [[[]], []], [[[], [1]], []]])
def test_emptiness_gives_finite_logits_and_a_gradient_for_every_weight(samples, pool, backend):
    model = HierarchicalRNN([WORDS], 3, [LevelSpec(hidden_size=4, pool=pool)] * 2, backend=backend)
    logits = model(Ragged.from_lists(samples, levels=2))
    logits.sum().backward()
    assert logits.shape == (len(samples), 3)
    assert logits.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_each_field_enters_at_its_own_depth():
    fields = [
        WORDS,
        FieldSpec("speaker", "token", 3, depth=1),
        FieldSpec("age", "vector", 1, depth=0),
    ]
    model = HierarchicalRNN(fields, 2, [LevelSpec(hidden_size=4)] * 2, target_depth=1)
    words = ragged([[[1], [2, 3]], [[4], [5], [6]]], 2)
    values = {
        "words": words.values,
        "speaker": torch.tensor([1, 2, 1, 2, 1]),
        "age": torch.tensor([0.1, 0.2]),
    }

    def changed_rows(**changes):
        before, after = (model(Batch(values | extra, words.offsets)) for extra in ({}, changes))
        return (before != after).any(1).tolist()

    assert changed_rows(speaker=torch.tensor([1, 2, 1, 1, 1])) == [False, False, False, True, True]
    assert changed_rows(age=torch.tensor([0.9, 0.2])) == [True, True, False, False, False]


def test_an_unordered_level_ignores_order():
    model = HierarchicalRNN(
        [WORDS], 3, [LevelSpec(), LevelSpec(cell="none", num_layers=2, pool="mean")]
    )
    first, shuffled, regrouped = model(
        ragged([[[1, 2, 3], [4]], [[3, 1, 2], [4]], [[4], [1, 2, 3]]], 2)
    )
    assert_close(first, shuffled)
    assert not torch.allclose(first, regrouped)


@pytest.mark.parametrize("backend", ["fused", "torch"])
def test_a_carried_state_continues_the_samples(backend):
    model = HierarchicalRNN(
        [WORDS], 3, [LevelSpec(hidden_size=7, num_layers=2)] * 2, backend=backend
    )
    earlier, later = [[[1]], [[2], [3, 4], [5]], [[6], [7]]], [[[8], [9]], [], [[10]]]
    _, state = model.step(ragged(earlier, 2))
    whole = [start + end for start, end in zip(earlier, later, strict=True)]
    assert_close(model.step(ragged(later, 2), state)[0], model(ragged(whole, 2)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (Ragged.from_lists([[1.0]]), "2 levels, but the data has 1"),
        (torch.zeros(2, 3, 4, 5), r"should have shape \(24, 6\), but has \(24, 5\)"),
        (Batch({"valeus": torch.zeros(0, 6)}, ([0], [0])), "Did you mean 'valeus'"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(inputs, message):
    with pytest.raises(HiernnError, match=message):
        HierarchicalRNN(6, 2)(inputs)


@pytest.mark.cuda
@pytest.mark.parametrize("pool", POOLS)
def test_cuda_equals_the_cpu(pool):
    model = HierarchicalRNN(
        [WORDS], 3, [LevelSpec(hidden_size=9, bidirectional=True, pool=pool)] * 2
    )
    samples = ragged([[[1, 2], [], [3]], [], [[4, 5, 6]]], 2)
    expected = with_gradients(model(samples), list(model.parameters()))
    found = with_gradients(model.cuda()(samples.to("cuda")), list(model.parameters()))
    assert_close(found, expected, check_device=False, atol=2e-3, rtol=2e-3)  # cuDNN may use TF32


@pytest.mark.parametrize("cell", ["lstm", "gru", "none"])
@pytest.mark.parametrize("order", [1, 2])
def test_fields_projected_as_terms_equal_their_plain_concatenation(cell, order):
    fields = [WORDS, FieldSpec("lab", "measurement", 4), FieldSpec("gap", "vector", 2)]
    spec = LevelSpec(cell=cell, hidden_size=19, bidirectional=True, pool="max")
    model = HierarchicalRNN(fields, 3, [spec], embedding_size=5)
    plain = HierarchicalRNN(12, 3, [spec], backend="torch")
    words, names, gaps = torch.randint(11, (90,)), torch.randint(4, (90,)), torch.randn(90, 2)
    readings = torch.stack([torch.randn(90), torch.rand(90).round()], 1)
    offsets = ([0, 40, 40, 90],)

    word_table, lab_table = (field.weight for field in model.encoders[1].fields[:2])
    base, slope, absent = lab_table.view(4, 3, 5)[names].unbind(1)
    inputs = torch.cat(
        [word_table[words], base + readings[:, :1] * slope + readings[:, 1:] * absent, gaps], 1
    )
    shared = {name: weight for name, weight in model.named_parameters() if "encoders" not in name}
    expected = torch.func.functional_call(plain, shared, Ragged(inputs, offsets))
    found = model(Batch({"words": words, "lab": (names, readings), "gap": gaps}, offsets))

    def derivatives(logits):
        if order == 2:
            (logits,) = torch.autograd.grad(logits.sin().sum(), word_table, create_graph=True)
        return with_gradients(logits, list(model.parameters()))

    assert_close(derivatives(found), derivatives(expected), atol=2e-5, rtol=1e-4)


def test_a_bag_is_the_mean_of_its_tokens():
    model = HierarchicalRNN([WORDS, FieldSpec("tags", "bag", 5, depth=0)], 3, [LevelSpec()])
    batch = Batch(
        {"words": torch.tensor([1, 2]), "tags": (torch.tensor([1, 4]), torch.tensor([0, 2, 2]))},
        ([0, 1, 2],),
    )
    table = model.encoders[0].fields[0].weight
    assert_close(
        model.encoders[0](batch)[0].expanded(),
        torch.stack([table[[1, 4]].mean(0), torch.zeros(128)]),
    )


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    layer, ones = HierarchicalRNN(1, 2, dropout=0.3).dropout, torch.ones(999, 101)
    first, second = layer(ones), layer(ones)
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    seeded = layer(ones)
    torch.manual_seed(1)
    assert torch.equal(layer(ones), seeded)
    assert torch.equal(layer.eval()(ones), ones)


def test_equal_lengths_under_autocast():
    model, inputs = HierarchicalRNN(3, 2), torch.randn(2, 4, 5, 3)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(inputs)
    logits.sum().backward()
    assert_close(logits.float(), model(inputs), atol=0.02, rtol=0)
