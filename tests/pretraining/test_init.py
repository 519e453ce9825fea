"""Runs that start from another run."""

import numpy as np
import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from tests.conftest import TINY, make_records
from tests.data.helpers import write_jsonl, write_text
from tests.future.events import JOB, QUESTION, make_events
from tests.summaries.test_runs import numbers_in
from tests.workflows.test_resume import assert_resumes_exactly

QUIET = [*(key for key in TINY if not key.startswith("model.")), "trainer.max_epochs=1"]
UNMOVED = [*QUIET, "optimizer.lr=1e-12"]


def probabilities(run, records):
    return numbers_in([one["probabilities"] for one in hiernn.load(run).predict(records)])


def test_a_new_target_keeps_the_rnns_and_every_tokens_meaning(job):
    first = hiernn.train([*job, "task=pretrain"])
    newer = write_jsonl("newer.jsonl", make_records(30, 1, vocabulary=40))
    second = hiernn.train([*UNMOVED, "data.target=long", f"data.train={newer}"], init=first)
    before, after = (hiernn.load(run) for run in (first, second))
    old, grown = (model._schema.fields[0].vocabulary for model in (before, after))
    assert grown[: len(old)] == old != grown
    records = make_records(5, 2, vocabulary=40)
    np.testing.assert_allclose(after.embed(records), before.embed(records), atol=1e-6)


def test_the_same_question_keeps_its_head_though_a_class_is_new(job):
    first, records = hiernn.train(job), make_records(30, 1)
    records[0]["y"] = "0"  # It sorts first, so every other class moves.
    second = hiernn.train(UNMOVED, init=first, data=records, val_fraction=0)
    assert hiernn.load(second).labels == ["0", "a", "b", "c"]
    kept = np.reshape(probabilities(second, records), (-1, 4))[:, 1:]
    expected = np.reshape(probabilities(first, records), (-1, 3))
    np.testing.assert_allclose(kept / kept.sum(1, keepdims=True), expected, atol=1e-5)


def test_retraining_on_newer_events_goes_on_from_the_same_answers(caplog):
    events = make_events(0, 20, days=60)
    events[events.time < 50].to_csv("events.csv", index=False)
    first = hiernn.train(
        [*JOB, *QUESTION, "model.rnn_share=0.5", "task.calibrate=false", "refit=false"]
    )
    events.assign(page=events.page.mask(events.time == 40, "new")).to_csv("events.csv", index=False)
    second = hiernn.train(UNMOVED, init=first, refit=False)
    assert max(hiernn.load(second)._schema.cutoffs.schedule.cutoffs["test"]) > 50
    assert probabilities(second, events) == pytest.approx(probabilities(first, events), abs=1e-5)
    assert "learned from events" not in caplog.text

    with pytest.raises(HiernnError, match="learned from events in the val period"):
        hiernn.train([*UNMOVED, "future.val=25", "future.test=54"], init=first)


def test_pretraining_on_the_whole_table_is_known_to_have_seen_the_future():
    make_events(0, 20).to_csv("events.csv", index=False)
    first = hiernn.train([*JOB, "task=pretrain"])
    with pytest.raises(HiernnError, match=r"learned from events in the (val|test) period"):
        hiernn.train([*QUIET, *QUESTION], init=first)


@pytest.mark.parametrize("earlier", [["task=pretrain"], ["task=next_item", "data.target=kind"]])
def test_the_last_items_are_scored_only_if_no_earlier_run_predicted_their_histories(earlier):
    draw = np.random.default_rng(0)
    clicks = pd.DataFrame({"user": np.arange(200) // 10, "time": np.arange(200)})
    clicks = clicks.assign(item=draw.choice(list("abcdef"), 200), kind=draw.choice(["x", "y"], 200))
    keys = {"levels": "user", "order_by": "time", "inputs": ["kind", "item"], "val_fraction": 0}
    last = [*QUIET, "task=next_item", "data.target=item", "data.hold_out=last"]
    known = clicks[(clicks.user < 5) | (clicks.time % 10 < 9)]
    first = hiernn.train([*QUIET, *earlier, "model=small", "model.causal=true"], data=known, **keys)
    assert hiernn.train(last, init=first, data=clicks, **keys).metrics["test/trained_on"] == 5
    with pytest.raises(HiernnError, match="test has only samples that the model has learned"):
        hiernn.train(last, init=first, data=known, **keys)


def test_samples_that_any_earlier_run_trained_on_are_counted(job):
    first = hiernn.train(job)
    second = hiernn.train(QUIET, init=first, data=make_records(30, 1), folder="second")
    keys = [*QUIET, "data.test=train.jsonl", "data.allow_leakage=true"]
    third = hiernn.train(keys, init=second, data=make_records(30, 2))
    assert (
        third.metrics["test/trained_on"]
        == hiernn.evaluate(checkpoint=third)["test/trained_on"]
        == 30
    )


def test_each_part_moves_at_its_own_rate(job):
    first = hiernn.train(job)
    keys = "trainer.max_steps=1 optimizer.lr=0.01 optimizer.weight_decay=0 optimizer.freeze=inputs"
    second = hiernn.train([*QUIET, *keys.split(), "optimizer.rates=inner:0.1"], init=first)
    before, after = (hiernn.load(run).network.state_dict() for run in (first, second))
    # Adam's first step moves a weight by exactly its rate.
    for part, rate in {"encoders": 0, "levels.1": 0.001, "levels.0": 0.01, "head": 0.01}.items():
        moves = [
            (after[name] - before[name]).abs().max() for name in after if name.startswith(part)
        ]
        assert float(torch.stack(moves).max()) == pytest.approx(rate, rel=0.01), part


def test_only_retraining_stops_sooner_and_only_by_default(job):
    first = hiernn.train(job)
    stalled = [*UNMOVED, "trainer.max_epochs=9", "task.calibrate=false"]
    for keys, epochs in {
        "seed=0": 3,
        "early_stopping.patience=4": 5,
        "data.target=long": 5,
    }.items():
        run = hiernn.train([*stalled, keys], init=first, folder=keys.partition("=")[0])
        assert len(pd.read_csv(run.path / "curves.csv")) == epochs, keys


def test_it_resumes_exactly(job, monkeypatch):
    first = hiernn.train([*job, "task=pretrain"])
    assert_resumes_exactly([*job, f"init={first.path}", "data.batch_size=10"], monkeypatch, step=2)


def test_plain_text_goes_on_with_new_characters():
    write_text("a.txt", "abc ab\n" * 40)
    write_text("b.txt", "abd abe\n" * 40)
    keys = ["task=next_token", "data.train=a.txt", "data.sequence_length=8"]
    first = hiernn.train([*TINY, *keys, "trainer.max_epochs=1"])
    second = hiernn.train([*UNMOVED, "data.train=b.txt"], init=first)
    before, after = (hiernn.load(run).embed([{"text": "ab cab"}]) for run in (first, second))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_what_does_not_fit_is_refused_by_name():
    make_events(0).to_csv("events.csv", index=False)
    first = hiernn.train([*JOB, "task=pretrain", "data.inputs=page,amount"])
    for keys, message in {
        "model.inner.hidden_size=16": "model.inner.hidden_size is 16, but the model of init has 8",
        "model.outer.cell=lstm": "Set model.outer.cell=gru",
        "data.inputs=page": "init reads 'amount', and this run does not",
        "data.inputs=page,amount,time": "init has no input 'time'",
        "data.categorical=amount": "data.categorical names 'amount'",
        "data.levels=customer": "reads 'page' at depth 2, and here it is at depth 1",
        "optimizer.freeze=inputs,inner,outer,head": "nothing is left to train",
        "optimizer.rates=rnn:0.1": "The parts are inputs, inner",
        "init=nowhere": "nowhere",
    }.items():
        with pytest.raises(HiernnError, match=message):
            hiernn.train([*QUIET, f"init={first.path}", "data.target=country", *keys.split()])
