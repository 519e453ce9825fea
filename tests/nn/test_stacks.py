"""Transformers, CNNs and residual stacks, against loops over one sequence at a time."""

import json
import random

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import hiernn
from hiernn import FieldSpec, HiernnError, Ragged
from hiernn.nn import (
    HierarchicalRNN,
    LevelSpec,
    PretrainingRNN,
    TokenStepper,
    advance,
    frozen,
    restore_carried,
)
from hiernn.training import TrainingModule
from tests.data.helpers import load
from tests.nn.test_kinds import GROUPS, batch_of, exported

DESIGNS = [
    {"cell": "transformer"},
    {"cell": "cnn"},
    {"cell": "cnn", "residual": True},
    {"cell": "lstm", "residual": True},
    {"cell": "none", "residual": True},
]
each_design = pytest.mark.parametrize("design", DESIGNS, ids=str)
WORDS = [FieldSpec("x", "token", 9)]


def spec_of(design, **options):
    return LevelSpec(**{"hidden_size": 12, "num_layers": 2, "pool": "mean"} | design | options)


def attended(layer, steps):
    queries, keys, values = layer.inputs(steps).unflatten(1, (3, 4, -1)).permute(1, 2, 0, 3)
    pairs = queries.shape[2] // 2

    def turned(features):
        rows = []
        for step, row in enumerate(features.unbind(1)):
            angles = step * 1000 ** -(torch.arange(pairs).double() / pairs)
            turns = [torch.tensor([[a.cos(), a.sin()], [-a.sin(), a.cos()]]) for a in angles]
            rows.append(row @ torch.block_diag(*turns))
        return torch.stack(rows, 1)

    scores = turned(queries) @ turned(keys).mT / (2 * pairs) ** 0.5
    if layer.is_causal:
        scores = scores + nn.Transformer.generate_square_subsequent_mask(len(steps))
    return layer.output((scores.softmax(2) @ values).transpose(0, 1).flatten(1))


def alone(stack, spec, inputs):
    steps = stack.entry(inputs)
    for index, layer in enumerate(stack.layers):
        given = stack.norms[index](steps) if stack.norms else steps
        if spec.cell == "cnn":
            kernel, reach = layer.linear.weight.unflatten(1, (3, -1)).mT, 2**index
            padded = functional.pad(
                given.T, (reach, reach) if spec.bidirectional else (2 * reach, 0)
            )
            outputs = functional.conv1d(padded, kernel, layer.linear.bias, dilation=reach).T.relu()
        elif spec.cell == "transformer":
            outputs = (
                layer.output(layer.hidden(given).relu()) if index % 2 else attended(layer, given)
            )
        else:
            outputs = layer.layers(given) if spec.cell == "none" else layer.rnn(given)[0]
        steps = steps + outputs if stack.norms else outputs
    return stack.norms[-1](steps) if stack.norms else steps


@each_design
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("lengths", [[3, 0, 30, 1, 3, 7, *[1] * 12], [4, 4], [2, 0, 2]])
def test_values_and_gradients_are_those_of_each_sequence_alone(design, bidirectional, lengths):
    spec = spec_of(design, bidirectional=bidirectional)
    model = HierarchicalRNN(5, 2, [spec], target_depth=1).double()
    sequences = [torch.randn(length, 5).double() for length in lengths]
    found = model(Ragged.from_lists(sequences))
    steps = [alone(model.levels[0], spec, one) for one in sequences if len(one)]
    expected = model.head(torch.cat(steps))
    assert_close(found, expected, atol=1e-5, rtol=0)
    gradients = (
        torch.autograd.grad(one.sin().sum(), model.parameters()) for one in (found, expected)
    )
    assert_close(*gradients, atol=1e-4, rtol=0)


@each_design
def test_a_batch_with_no_steps_gives_every_weight_a_gradient(design):
    model = HierarchicalRNN(WORDS, 3, [spec_of(design)] * 2)
    model(batch_of([], [])).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@each_design
@torch.no_grad()
def test_streams_steps_and_exports_give_the_batchs_answers(design):
    levels = [spec_of(design), spec_of(design, bidirectional=True)]
    model, carried, seen = HierarchicalRNN(WORDS, 3, levels).eval(), {}, []
    running = frozen(model)
    for groups in ([], GROUPS[:1], [], GROUPS[1:3], GROUPS, GROUPS[3:]):
        seen += groups
        logits, carried = advance(running, batch_of(groups), carried)
        assert_close(logits["target"], model(batch_of(seen)))
        saved = json.dumps({name: [part.tolist() for part in carried[name]] for name in carried})
        carried = restore_carried(json.loads(saved))

    session = onnxruntime.InferenceSession(exported(model).SerializeToString())
    for batch in (batch_of(seen, [], GROUPS[2:]), batch_of([])):
        inputs = {f"offsets/{at}": offsets.numpy() for at, offsets in enumerate(batch.offsets)}
        (logits,) = session.run(None, inputs | {"ids/x": batch.fields["x"].numpy()})
        assert_close(torch.from_numpy(logits), model(batch))

    model = HierarchicalRNN(WORDS, 3, levels, target_depth=1).eval()
    _, state = model.step(batch_of(GROUPS[:3], GROUPS[1:]))
    whole = model(batch_of(GROUPS, [*GROUPS[1:], [7]]))
    assert_close(model.step(batch_of(GROUPS[3:], [[7]]), state)[0], whole[[3, 7]])


@each_design
@torch.no_grad()
def test_a_token_at_a_time_gives_the_logits_of_training(design):
    model = HierarchicalRNN(WORDS, 9, [spec_of(design)] * 2, predicts_next=True).eval()
    groups, stepper = [[1, 2, 3], [4, 5, 6], [7, 8]], TokenStepper(model, lambda _, at: at == 2)
    logits = [stepper.read(token) for group in groups for token in group]
    assert_close(torch.stack(logits), model(batch_of(groups)))


def test_what_would_look_ahead_or_lose_a_state_is_refused():
    both_ways = spec_of(DESIGNS[0], bidirectional=True, num_layers=1)
    with pytest.raises(HiernnError, match="would see what it is to predict"):
        PretrainingRNN(WORDS, 1, [both_ways] * 2)
    with pytest.raises(HiernnError, match="same number of groups"):
        HierarchicalRNN(WORDS, 3, [spec_of(DESIGNS[1])] * 2).step(batch_of(GROUPS, GROUPS[:1]))


@pytest.mark.parametrize("design", [*DESIGNS[:2], *DESIGNS[3:]], ids=str)
def test_a_forecast_of_noise_stays_at_chance(design):
    """Each group shows its own label, so a level that saw the next group would soon be always right."""
    draw = random.Random(0)
    records = [
        {"y": (y := draw.choices("ab", k=draw.randint(2, 9))), "x": [[one] for one in y]}
        for _ in range(256)
    ]
    data = load(records, inputs="x", target="y", target_shift=1, val_fraction=0.5, batch_size=64)
    level = design | {"hidden_size": 8, "num_layers": 2}
    keys = {"inner": level, "outer": level, "embedding_size": 8, "dropout": 0, "token_dropout": 0}
    network = TrainingModule(data.schema, model=keys).network
    optimizer, batches = torch.optim.Adam(network.parameters(), 0.03), list(data.train_dataloader())
    for batch in batches * 12:
        optimizer.zero_grad()
        functional.cross_entropy(network(batch), batch.target).backward()
        optimizer.step()
    hits = [
        (network(one).argmax(1) == one.target)[one.target >= 0] for one in data.val_dataloader()
    ]
    assert torch.cat(hits).float().mean() == pytest.approx(0.5, abs=0.07)


def test_a_run_trains_and_another_starts_from_it(job):
    first = hiernn.train([*job, "model.inner.cell=transformer", "model.outer.residual=true"])
    second = hiernn.train([*job, "trainer.max_epochs=1", "optimizer.lr=1e-9"], init=first)
    levels = (hiernn.load(run).network.levels.state_dict() for run in (first, second))
    assert_close(*levels)
