"""Rows that have one time are pooled, so their order in the file changes nothing."""

import random

import pytest
import torch
from torch.testing import assert_close

import hiernn
from hiernn import Batch, FieldSpec
from hiernn.cli import main
from hiernn.nn import HierarchicalRNN, LevelSpec, RecurrentLevel
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.data.helpers import load

TABLE = {"levels": ["who", "visit"], "order_by": "time", "inputs": ["code", "amount", "time"]}


def visits(late=0.02):
    """In a share of the visits, the last row is a minute `late`."""
    draw, rows = random.Random(0), []
    for who in range(30):
        for visit, day in enumerate(sorted(draw.sample(range(1, 29), 4))):
            is_late = draw.random() < late
            rows += [
                {
                    "who": who,
                    "visit": visit,
                    "line": line,
                    "time": f"2024-01-{day:02} 10:0{int(is_late and line == 2)}",
                    "code": draw.choice("abcdef"),
                    "amount": draw.random(),
                    "y": who % 2,
                    "own": draw.choice("pq"),
                }
                for line in range(3)
            ]
    return rows


@pytest.mark.parametrize(
    ("late", "data", "model", "is_pooled"),
    [
        (0, {}, {}, True),
        (0.02, {"order_by": ["time", "visit"]}, {}, True),
        (0.3, {}, {}, False),
        (0, {"order_by": ["time", "line"]}, {}, False),
        (0, {"order_by": "visit"}, {}, False),
        (0, {"order_by": []}, {}, False),
        (0, {"target": "own"}, {}, False),
        (0, {}, {"inner": {"cell": "gru"}}, False),
        (0, {}, {"bridge": {"pool": "last"}}, False),
    ],
)
def test_only_rows_with_no_order_lose_their_rnn(late, data, model, is_pooled):
    schema = load(visits(late), **TABLE | {"target": "y"} | data).schema
    outer, inner = TrainingModule(schema, model=model).network.levels
    assert isinstance(outer, RecurrentLevel)
    assert isinstance(inner, RecurrentLevel) != is_pooled


def test_the_order_of_tied_rows_changes_no_answer_and_a_later_run_pools_too():
    rows = visits()
    keys = "data.levels=who,visit data.order_by=time data.inputs=code,amount,time data.target=y"
    settings = [*keys.split(), "trainer.max_epochs=1", "model.summaries=false", *TINY]
    run = hiernn.train(settings, data=rows)
    model = hiernn.load(run)
    assert model.network.encoders[2].specs[-1].name == "time"  # A few visits have two times.
    shuffled = sorted(random.Random(1).sample(rows, len(rows)), key=lambda row: row["who"])
    for one, other in zip(model.predict(rows), model.predict(shuffled), strict=True):
        assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-6)
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    for one, other in zip(
        model.predict(rows), hiernn.load_onnx("model.onnx").predict(rows), strict=True
    ):
        assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-5)
    later = hiernn.load(hiernn.train([*settings, f"init={run.path}"], data=rows))
    assert not isinstance(later.network.levels[1], RecurrentLevel)


def test_projecting_each_token_once_equals_projecting_each_row():
    fields = [
        FieldSpec("code", "token", 9),
        FieldSpec("amount", "number", 1, embedding_size=4, knots=((-1.0, 0.0, 1.0),)),
        FieldSpec("place", "vector", 2),
    ]
    model = HierarchicalRNN(fields, 2, [LevelSpec(cell="none", pool="max")], embedding_size=20)
    values = {
        "code": torch.randint(9, (70,)),
        "amount": torch.randn(70),
        "place": torch.randn(70, 2),
    }
    batch = Batch(values, ([0, 30, 30, 70],))
    rows = torch.cat([part.expanded() for part in model.encoders[1](batch)], 1)
    steps = batch._plans[0].unpack(model.levels[0].layers(rows))
    pooled = torch.stack([steps[:30].amax(0), torch.zeros(128), steps[30:].amax(0)])
    found, expected = model(batch), model.head(pooled)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(one.sum(), model.parameters()) for one in (found, expected)))


def test_a_set_tells_how_many_rows_it_has():
    few, many = (hiernn.Ragged.from_lists([[[3] * count]]) for count in (1, 4))
    for cell in ("none", "set"):
        levels = [LevelSpec(), LevelSpec(cell=cell, pool="max")]
        model = HierarchicalRNN([FieldSpec("code", "token", 9)], 2, levels)
        assert torch.allclose(model(few), model(many), atol=1e-6) == (cell == "none")
    with pytest.raises(hiernn.HiernnError, match="counts later steps"):
        HierarchicalRNN(1, 2, levels[::-1])
