import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import hiernn
from hiernn import Batch, FieldSpec, HiernnError, Ragged
from hiernn.cli import main
from hiernn.data import TextDataModule, Windows
from hiernn.data._text import shuffled
from hiernn.errors import Interrupted
from hiernn.inference._generate import token_stepper
from hiernn.nn import HierarchicalRNN, LevelSpec
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.data.helpers import load, write_text
from tests.workflows.test_resume import signalling
from tests.workflows.test_train import weights

TEXT = "to be, or\nnot  tö be 😀\r\n" * 40
RULES = [
    {},
    {"segment": "newline"},
    {"segment": ["o", ","]},
    {"group_size": 1},
    {"group_size": 4},
    {"segment": "none"},
    {"tokenize": "words"},
]


@settings(max_examples=60)
@given(
    n=st.integers(1, 40),
    length=st.integers(1, 12),
    chunks=st.integers(1, 6),
    stride=st.integers(1, 5),
)
def test_windows_follow_the_arithmetic(n, length, chunks, stride):
    tokens, starts = torch.arange(n) * 3, range(0, max(0, n - length), stride)
    if chunks > len(starts):
        with pytest.raises(HiernnError, match=r"too short|has only"):
            Windows(tokens, length, chunks, stride)
        return
    windows, per_chunk = Windows(tokens, length, chunks, stride), len(starts) // chunks
    assert (windows.total, windows.per_chunk, windows.remainder) == (
        len(starts),
        per_chunk,
        len(starts) % chunks,
    )
    assert len(list(windows)) == chunks
    for chunk, (inputs, targets) in enumerate(windows):
        own = starts[chunk * per_chunk : (chunk + 1) * per_chunk]
        assert inputs.tolist() == [tokens[i : i + length].tolist() for i in own]
        assert targets.tolist() == [tokens[i + 1 : i + length + 1].tolist() for i in own]
        assert inputs.untyped_storage().data_ptr() == tokens.data_ptr()


@pytest.mark.parametrize("count", [1, 2, 5, 16, 17, 1000])
def test_the_shuffle_is_a_permutation(count):
    assert sorted(shuffled(np.arange(count), count, 7)) == list(range(count))


def test_the_shuffle_mixes_and_needs_no_index():
    assert abs(np.corrcoef(np.arange(1000), shuffled(np.arange(1000), 1000, 7))[0, 1]) < 0.1
    assert shuffled(np.arange(100), 10**15, 7).max() > 10**14


def spell(data, ids):
    return "".join(data.schema.fields[0].vocabulary[index - 1] for index in ids)


def test_an_epoch_has_each_usable_window_once_and_none_from_the_validation_text():
    data = TextDataModule(
        train=write_text("a.txt", TEXT), sequence_length=8, stride=1, chunks=7, batch_size=50
    )
    training, orders = TEXT[: int(0.9 * len(TEXT))], []
    for epoch in (0, 1):
        orders.append([])
        for batch in data.train_dataloader(epoch):
            for name, inputs, targets in zip(
                batch.ids, batch.fields["text"].view(-1, 8), batch.target.view(-1, 8), strict=True
            ):
                orders[-1].append(start := int(name.split()[-1]))
                assert (spell(data, inputs), spell(data, targets)) == (
                    training[start : start + 8],
                    training[start + 1 : start + 9],
                )
    total = len(training) - 8
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(total // 7 * 7))
    assert orders[0] != orders[1]
    assert f"left out: {total % 7} windows" in data.describe()


@pytest.mark.parametrize("length", [1, 7, 8, 200])
@pytest.mark.parametrize("world_size", [1, 3])
def test_validation_scores_each_token_after_the_first_once(length, world_size):
    data = TextDataModule(train=write_text("a.txt", TEXT), sequence_length=length, batch_size=1)
    data.setup()
    ranks = [data.epoch("val", 0, rank, world_size) for rank in range(world_size)]
    targets = np.concatenate(
        [rank[step].targets["next_token"].values for step in range(len(ranks[0])) for rank in ranks]
    )
    assert spell(data, targets[targets >= 0]) == TEXT[int(0.9 * len(TEXT)) + 1 :]


def network_and_logits(rule, pool="last"):
    data = TextDataModule(train=write_text("a.txt", TEXT), sequence_length=8, **rule)
    sizes = {
        "inner": {"hidden_size": 7, "num_layers": 2},
        "outer": {"hidden_size": 9},
        "bridge": {"pool": pool},
    }
    network = TrainingModule(data.schema, model=sizes).network.eval()

    def logits(ids):
        segments, window = data.schema.segments, np.array([0, len(ids)])
        offsets = segments.cut(ids, window) if segments else [window]
        return network(Batch({"text": torch.from_numpy(ids)}, offsets))

    return data.schema, network, logits


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_changing_a_token_changes_no_earlier_logit_and_reaches_later_segments(rule):
    schema, _, logits = network_and_logits(rule, ["max", "attention"])
    ids = np.random.default_rng(0).integers(1, schema.outputs, 14)
    before = logits(ids)
    for place in range(len(ids)):
        for token in set(range(schema.outputs)) - {ids[place]}:
            after = logits(np.where(np.arange(len(ids)) == place, token, ids))
            assert_close(after[:place], before[:place], atol=1e-6, rtol=0)
            assert (after[place : place + 6] != before[place : place + 6]).any(1).all()


@pytest.mark.parametrize("pool", ["last", "mean", "attention"])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_step_by_step_logits_equal_the_training_pass(rule, pool):
    schema, network, logits = network_and_logits(rule, pool)
    ids = np.random.default_rng(0).integers(1, schema.outputs, 40)
    stepper = token_stepper(network, schema)
    assert_close(torch.stack([stepper.read(token) for token in ids.tolist()]), logits(ids))


def test_nested_items_see_nothing_later_at_any_level():
    fields = [FieldSpec("x", "token", 9), FieldSpec("group", "vector", 1, depth=1)]
    model = HierarchicalRNN(
        fields, 9, [LevelSpec(hidden_size=5, pool="mean")] * 3, predicts_next=True
    )
    ids = Ragged.from_lists([[[[1, 2], [], [3]], [[4], [5, 6]]], [[[7, 8]]]])
    before = model(Batch({"x": ids.values, "group": torch.zeros(3)}, ids.offsets))
    for place in range(8):
        after = model(
            Batch(
                {"x": ids.values.index_fill(0, torch.tensor(place), 0), "group": torch.zeros(3)},
                ids.offsets,
            )
        )
        end = 6 if place < 6 else 8
        assert (after != before).any(1).tolist() == [place <= row < end for row in range(8)]
    with pytest.raises(HiernnError, match="bidirectional"):
        HierarchicalRNN(fields, 9, [LevelSpec(bidirectional=True)] * 3, predicts_next=True)


def test_nested_targets_cross_groups_but_not_samples(job):
    data = load(
        [{"x": [["a", "b"], [], ["c"]]}, {"x": []}, {"x": [["b"]]}],
        inputs="x",
        predicts_next=True,
        batch_size=1,
    )
    targets = {batch.ids[0]: batch.target.tolist() for batch in data.train_dataloader()}
    assert targets == {"0": [1, 3, -100], "1": [], "2": [-100]}
    run = hiernn.train([*job, "task=next_token", "data.target=x"])
    assert run.metrics["test/count"] == 73 - 11
    (record,) = hiernn.load(run.path).predict([{"id": "new", "x": [[0]]}], groups="last", top_k=2)
    assert len(record["probabilities"]) == 2
    assert hiernn.evaluate(checkpoint=run)["test/loss"] == run.metrics["test/loss"]


@pytest.fixture
def text_job():
    return [
        "task=next_token",
        f"data.train={write_text('a.txt', TEXT)}",
        "data.sequence_length=16",
        "data.stride=3",
        *TINY,
    ]


@pytest.mark.parametrize("unit", ["characters", "words"])
def test_training_then_generating(text_job, unit, capsys):
    sizes = ["model.inner.hidden_size=32", "model.outer.hidden_size=32"]
    run = hiernn.train(
        [
            *text_job,
            *sizes,
            f"data.tokenize={unit}",
            "optimizer.lr=0.03",
            "trainer.max_epochs=12",
            "data.batch_size=16",
        ]
    )
    assert run.metrics["val/loss"] < 0.3
    assert run.metrics["val/bits_per_token"] == pytest.approx(run.metrics["val/loss"] / math.log(2))
    assert run.metrics["val/perplexity"] == pytest.approx(math.exp(run.metrics["val/loss"]))
    assert "val/auroc" not in run.metrics

    def generate(*arguments):
        assert main(["generate", f"checkpoint={run.path}", *arguments]) == 0
        return capsys.readouterr().out[:-1]

    greedy = generate("prompt=to be, or", "length=9", "temperature=0")
    assert greedy == (
        "to be, or\nnot  tö " if unit == "characters" else "to be, or\nnot tö be 😀\nto be,"
    )
    assert generate("prompt=to be, or", "length=9", "top_k=1") == greedy
    assert (
        generate("temperature=9", "seed=1")
        == generate("temperature=9", "seed=1")
        != generate("temperature=9")
    )
    assert generate("prompt='a=${b}, (é)'", "length=0") == "'a=${b}, (é)'"


def test_chunks_change_no_size_and_an_interrupted_run_resumes(text_job, monkeypatch):
    arguments = [*text_job, "trainer.max_epochs=2", "data.chunks=3", "data.test=a.txt"]
    whole, unchunked = hiernn.train(arguments), hiernn.train([*arguments, "data.chunks=1"])
    assert [w.shape for w in weights(whole).values()] == [
        w.shape for w in weights(unchunked).values()
    ]
    assert hiernn.evaluate(checkpoint=whole)["test/count"] == len(TEXT) - 1
    signalling(monkeypatch, every=14)
    with pytest.raises(Interrupted):
        hiernn.train([*arguments, "hydra.run.dir=run"])
    hiernn.train(["resume=run"])
    assert_close(weights("run"), weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.inner.bidirectional=true", "would see the token"),
        ("model.causal=false", "would see the token"),
        ("task.monitor=val/auroc", "task.monitor cannot be"),
        ("data.sequence_length=900", "too short"),
        ("data.chunks=500", "has only"),
        ("data.max_items=5", "no meaning for plain text"),
        ("data.segment=Z", "not a token"),
        ("data.segment=space data.group_size=3", "not both"),
        ("data.inputs=text", "is for plain text"),
    ],
)
def test_what_cannot_work_is_refused(text_job, overrides, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*text_job, *overrides.split()])
