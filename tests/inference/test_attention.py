"""The attention pools' weights, in predictions and on the page of mistakes."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import hiernn
from hiernn import FieldSpec, HiernnError, Ragged
from hiernn.cli import main
from hiernn.nn import HierarchicalRNN, LevelSpec
from tests.conftest import TINY, make_records
from tests.data.helpers import write_jsonl


@torch.no_grad()
def test_the_weights_are_those_that_the_pools_use():
    model = HierarchicalRNN([FieldSpec("x", "token", 9)], 3, [LevelSpec(pool="attention")] * 2)
    samples = Ragged.from_lists([[[1], [2, 3, 4], []], [], [[5, 6]]])
    weights = model.attention(samples)
    for depth, offsets in enumerate(samples.offsets, 1):
        steps = model.embed(samples, depth).split(offsets.diff().tolist())
        expected = [model.bridges[depth - 1].score(own)[:, 0].softmax(0) for own in steps]
        assert_close(weights[depth], torch.cat(expected))


def test_predictions_have_them_beside_the_words_and_the_mistakes_show_them():
    notes = [
        {"lines": ["Fine day, no?", "All well"][: 1 + at % 2], "y": at % 3} for at in range(30)
    ]
    keys = (
        "data.inputs=lines data.target=y model.bridge.pool=max,attention model.head.pool=attention"
    )
    run = hiernn.train([*keys.split(), *TINY, "trainer.max_epochs=1", "report=true"], data=notes)
    assert 'class="pieces attention running"' in (run.path / "mistakes.html").read_text()

    asked = ["predict", f"checkpoint={run.path}", f"input={write_jsonl('new.jsonl', notes[:2])}"]
    for _ in range(2):  # The first output is known to be hiernn's own.
        assert main([*asked, "output=out.jsonl", "attention=true"]) == 0
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert records[1]["lines"] == [["Fine", "day", ",", "no", "?"], ["All", "well"]]
    groups, items = (records[1]["attention"][name] for name in ("groups", "items"))
    assert [len(groups), *map(len, items)] == [2, 5, 2]
    assert [sum(groups), *map(sum, items)] == pytest.approx([1, 1, 1])
    assert (
        hiernn.load(run).predict(notes[:2], attention=True)[1]["attention"]
        == records[1]["attention"]
    )
    assert main([*asked, "output=out.csv", "attention=true"]) == 1
    assert main([*asked, "output=out.conll"]) == 1


def test_a_model_with_no_such_pool_refuses(job):
    model = hiernn.load(hiernn.train([*job, "trainer.max_epochs=1"]))
    with pytest.raises(HiernnError, match=r"model\.bridge\.pool=attention"):
        model.predict(make_records(1, 0), attention=True)
