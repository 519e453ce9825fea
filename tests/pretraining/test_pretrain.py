"""Training with no labels, and the embeddings that it gives."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule
from hiernn.nn import _pretraining
from hiernn.nn._encoder import FORMS
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.data.helpers import write_text
from tests.future.events import INPUTS, JOB, TABLE, make_events
from tests.workflows.test_resume import assert_resumes_exactly

SMALL = {"embedding_size": 4, "inner": {"hidden_size": 4}, "outer": {"hidden_size": 4}}


def test_every_form_of_field_can_be_predicted():
    assert _pretraining.GUESSES.keys() == FORMS.keys()


def test_no_context_depends_on_what_it_is_to_predict(monkeypatch):
    asked = []

    def spy(contents, encoders, batch, nodes, contexts):
        asked.append((contents.depth, nodes, contexts))
        return contexts.sum()

    monkeypatch.setattr(_pretraining.Contents, "forward", spy)
    records = [{"x": [[1.5, 2.5, 3.5], [4.5, 5.5], [6.5]]}, {"x": [[7.5], [8.5, 9.5]]}]
    data = DataModule(train=records, inputs="x", vectors=False, val_fraction=0, pretrains=True)
    (batch,) = data.train_dataloader()
    values = batch.fields["x"].requires_grad_()
    TrainingModule(data.schema, model=SMALL).network.eval()(batch)
    assert [depth for depth, _, _ in asked] == [1, 1, 2]
    for depth, nodes, contexts in asked:
        bounds = batch.offsets[1] if depth == 1 else torch.arange(len(values) + 1)
        seen = 0
        for node, context in zip(nodes, contexts, strict=True):
            (gradient,) = torch.autograd.grad(context.sum(), values, retain_graph=True)
            assert not gradient[bounds[node] : bounds[node + 1]].any()
            seen += gradient.count_nonzero()
        assert seen


def test_it_learns_what_a_history_tells_of_its_next_group():
    keys = "task=pretrain data.inputs=x data.categorical=x data.batch_size=16 optimizer.lr=0.03"

    def loss(topics):
        """Each of four topics has three words of its own."""
        words = 4 * np.random.default_rng(0).integers(0, 3, (160, 6, 3)) + topics
        records = [{"x": groups} for groups in words.tolist()]
        run = hiernn.train([*TINY, *keys.split()], data=records, trainer__max_steps=90)
        return run.metrics["val/loss"]

    one_per_history = np.arange(160).reshape(-1, 1, 1) % 4
    one_per_group = np.random.default_rng(1).integers(0, 4, (160, 6, 1))
    assert loss(one_per_history) < 0.85 * loss(one_per_group)


def test_a_table_of_every_kind_of_field(monkeypatch, capsys):
    make_events(0, 12).to_csv("events.csv", index=False)
    keys = [
        *JOB,
        "task=pretrain",
        "data.name_value=page,amount",
        "data.batch_size=4",
        "report=true",
    ]
    assert_resumes_exactly([*keys, "data.test=events.csv"], monkeypatch, step=2)
    assert "Pretrained" in Path("run/report.html").read_text()
    assert hiernn.evaluate(checkpoint="run")["test/loss"] > 0

    command = ["predict", "checkpoint=run", "input=events.csv"]
    for output in ("a.csv", "a.csv", "a.jsonl"):
        assert main([*command, f"output={output}", "embeddings=groups"]) == 0
    with Path("a.csv").open() as file:
        first = next(csv.DictReader(file))
    record = json.loads(Path("a.jsonl").read_text().splitlines()[0])
    assert list(first)[:3] == ["id", "visit", "embedding_0"]
    assert float(first["embedding_0"]) == pytest.approx(record["embedding"][0][0])
    assert main([*command, "output=b.csv"]) == 1
    assert "is pretrained, and predicts no labels" in capsys.readouterr().err


def test_every_weight_gets_a_gradient_as_ddp_needs():
    data = DataModule(train=make_events(0), inputs=INPUTS, pretrains=True, **TABLE)
    network = TrainingModule(data.schema, model=SMALL).network
    network(next(iter(data.train_dataloader()))).backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []


def test_a_model_of_plain_text_embeds_texts_as_training_split_them():
    write_text("a.txt", "One, two.\nThree four\n" * 30)
    keys = "task=next_token data.train=a.txt data.tokenize=words data.sequence_length=8"
    model = hiernn.load(hiernn.train([*TINY, *keys.split(), "trainer.max_epochs=1"]))
    one, two = model.embed([{"text": "One, two.\n"}, {"text": "One, two.\nThree"}], of="groups")
    assert (len(one), len(two)) == (1, 2)
    assert one[0] == pytest.approx(two[0], abs=1e-6)
    frame = model.embed([{"text": ""}, {"text": "One\ntwo"}], of="groups", as_frame=True)
    assert (list(frame["id"]), list(frame["group"])) == (["1", "1"], [0, 1])
    with pytest.raises(HiernnError, match="predicts next tokens, not labels"):
        model.predict([{"text": "One"}])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("future.target=none future.horizon=6", "leave out future.target"),
        ("model.summaries=true", "cannot serve task=pretrain"),
        ("model.outer.num_layers=2", "would see what it is to predict"),
        ("task.monitor=accuracy", "For task=pretrain, task.monitor cannot be"),
    ],
)
def test_what_is_refused(keys, message):
    make_events(0).to_csv("events.csv", index=False)
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*JOB, "task=pretrain", *keys.split()])
