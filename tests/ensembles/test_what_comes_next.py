"""Ensembles of the next item, with its wait, and of the next token."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.inference import load_network, read_members
from hiernn.inference._generate import token_stepper
from tests.ensembles.means import exported, flat, joined, trained
from tests.next_item.clicks import NESTED, chances, clicks

NEW = clicks(4, seed=1).assign(user=lambda rows: "new" + rows.user)


def pair(folder, table, *keys):
    """Each member lacks a page that the other has."""
    learning = "trainer.max_epochs=4 optimizer.averaging=false model.dropout=0 data.batch_size=4"
    keys = [*NESTED, *learning.split(), "data.train=null", "refit=false", *keys]
    return [trained(folder / page, keys, data=table[table.page != page]) for page in ("p1", "p2")]


def test_a_greedy_continuation_is_what_predict_says_step_by_step(tmp_path):
    rings = [{"user": user, "page": f"p{(user + at) % 6}"} for user in range(40) for at in range(5)]
    keys = "data.levels=user data.inputs=page data.order_by=null data.val_fraction=0"
    runs = pair(tmp_path, pd.DataFrame(rings), *keys.split())
    model = hiernn.load(runs)
    np.testing.assert_allclose(chances(exported(runs), NEW), chances(model, NEW), atol=1e-5)
    rows = pd.DataFrame({"user": model.labels, "page": model.labels})
    drawn = [record["continuation"] for record in model.generate(rows, length=4, temperature=0)]
    for step in zip(*drawn, strict=True):
        assert step == tuple(record["prediction"] for record in model.predict(rows, groups="last"))
        rows = pd.concat([rows, pd.DataFrame({"user": model.labels, "page": step})])
    assert {"p1", "p2"} & {page for pages in drawn for page in pages[:-1]}


def test_the_likelihood_of_a_class_and_its_wait_is_the_members_mean(tmp_path):
    runs = pair(tmp_path, clicks(40), "task.timed=true")
    model, new = hiernn.load(runs), NEW[~NEW.page.isin(["p1", "p2"])]
    own = [
        [
            one
            for record in member.predict(new, surprise=True)
            for one in flat(record["surprise"])[1:]
        ]
        for member in model.members
    ]
    expected = np.log(np.exp(np.negative(own)).mean(0)).mean()
    scores = hiernn.evaluate(checkpoint=runs, test=new)
    assert scores["test/log_likelihood"] == pytest.approx(expected, abs=2e-3)
    # Within a session a click comes a minute after the last, and the waits are in days.
    waits = flat([record["wait"] for record in model.predict(new)])
    assert 0 < np.median(waits) * 24 * 60 < 1.01
    drawn = [record["waits"] for record in model.generate(new, draws=4, groups=2)]
    assert np.median([group[0] for own in drawn for group in own[1:]]) > 1
    assert main(["export", joined(runs), "output=model.onnx"]) == 1


def test_next_tokens_of_one_vocabulary(tmp_path, capsys):
    Path("a.txt").write_text("to be, or\nnot to be\n" * 40)
    Path("b.txt").write_text(text := "be not, to\nor")
    keys = ["task=next_token", "data.train=a.txt", "data.sequence_length=16", "data.stride=4"]
    learning = ["trainer.max_epochs=3", "optimizer.averaging=false", "data.batch_size=8"]
    runs = [trained(tmp_path / str(seed), [*keys, *learning, f"seed={seed}"]) for seed in range(2)]
    each = []
    for checkpoint in read_members(runs):
        stepper = token_stepper(load_network(checkpoint), checkpoint.schema)
        ids = checkpoint.schema.fields[0].ids_of(list(text))[:-1].tolist()
        each.append([stepper.read(one).softmax(0)[after] for one, after in pairwise(ids)])
    loss = hiernn.evaluate("data.test=b.txt", checkpoint=runs)["test/loss"]
    assert loss == pytest.approx(-np.log(np.mean(each, 0)).mean(), rel=1e-3)
    capsys.readouterr()
    assert main(["generate", joined(runs), "prompt=not to", "length=3", "temperature=0"]) == 0
    assert capsys.readouterr().out == "not to be\n"
    Path("a.txt").write_text("other letters\n" * 40)
    with pytest.raises(HiernnError, match="next token of different vocabularies"):
        hiernn.load([runs[0], trained(tmp_path / "other", keys)])
