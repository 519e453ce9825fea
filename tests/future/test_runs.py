"""Training, scoring and predicting a question about the future."""

import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.data.helpers import write_text
from tests.future.events import JOB, QUESTION, assert_same, by_key, make_events, naive_labels
from tests.future.test_single_pass import label_rows
from tests.workflows.test_distributed import assert_same_run
from tests.workflows.test_resume import assert_resumes_exactly
from tests.workflows.test_train import weights

LABEL_TABLE = ["data.labels=labels.csv", "data.cutoff=as_of", "data.target=y", "model.causal=true"]
EVENTS = make_events(0, customers=21)


@pytest.fixture(autouse=True)
def _files(_isolated):
    EVENTS.to_csv("events.csv", index=False)
    label_rows(EVENTS).to_csv("labels.csv", index=False)


def naive_loss(model, events, cutoff):
    labels, records = naive_labels(events, cutoff, "none", 6), model.predict(events, at=cutoff)
    assert {record["id"] for record in records} == labels.keys()
    chances = [record["probabilities"][True] for record in records]
    return log_loss([labels[record["id"]] for record in records], chances, labels=[False, True])


def test_each_cutoff_has_metrics_beside_the_total():
    run = hiernn.train([*JOB, *QUESTION, "future.test=30,34", "report=true"])
    scores, model = run.metrics, hiernn.load(run)
    for cutoff in (30, 34):
        assert scores[f"test/{cutoff}/loss"] == pytest.approx(
            naive_loss(model, EVENTS, cutoff), abs=1e-5
        )
    assert scores["test/count"] == scores["test/30/count"] + scores["test/34/count"]
    assert (
        f"{scores['test/34/auroc']:.3f}"
        in (run.path / "report.html").read_text().split("By cutoff")[1]
    )


def test_newer_data_is_scored_at_the_newer_cutoffs():
    run = hiernn.train([*JOB, *QUESTION, "refit=false"])
    assert hiernn.evaluate(checkpoint=run)["test/loss"] == pytest.approx(run.metrics["test/loss"])
    grown = pd.concat(
        [
            EVENTS,
            make_events(1, 30, 14).assign(
                time=lambda rows: rows.time + 41,
                visit="new",
                channel="web",
                customer=lambda rows: "n" + rows.customer,
            ),
        ]
    )
    grown.to_csv("events.csv", index=False)
    scores = hiernn.evaluate(checkpoint=run)
    assert sorted(key for key in scores if key.endswith("/count")) == [
        "test/34/count",
        "test/40/count",
        "test/46/count",
        "test/count",
    ]
    assert scores["test/34/loss"] == pytest.approx(run.metrics["test/loss"], abs=1e-6)
    assert scores["test/46/loss"] == pytest.approx(
        naive_loss(hiernn.load(run), grown, 46), abs=1e-5
    )


def test_scoring_a_cutoff_that_was_trained_on_is_refused():
    run = hiernn.train([*JOB, *QUESTION])
    with pytest.raises(HiernnError, match="learned from events"):
        hiernn.evaluate("future.test=20", checkpoint=run)


def test_data_that_lacks_the_runs_test_cutoffs_is_pointed_out(caplog):
    run = hiernn.train([*JOB, *QUESTION])
    hiernn.evaluate(checkpoint=run, test=EVENTS.assign(time=EVENTS.time + 41))
    assert "the run's test at 34 is left out" in caplog.text
    with pytest.raises(HiernnError, match=r"from 0 to 34, so they cover no test.*future\.test"):
        hiernn.evaluate(checkpoint=run, test=EVENTS[EVENTS.time < 35])
    with pytest.raises(HiernnError, match="leaves nothing to score"):
        hiernn.evaluate("future.test=none", checkpoint=run)


def test_a_fact_that_changes_later_changes_no_earlier_answer_and_is_refused_after():
    model = hiernn.load(hiernn.train([*JOB, *QUESTION]))
    moved = EVENTS.assign(country=EVENTS.country.mask(EVENTS.time >= 34, "X"))
    assert_same(by_key(model.predict(moved, at=30)), by_key(model.predict(EVENTS, at=30)))
    with pytest.raises(HiernnError, match="depths=country:2"):
        model.predict(moved, at=50)


def test_events_that_training_may_not_see_do_not_shape_the_weights():
    arguments = [*JOB[1:], *QUESTION, "future.val=28", "future.test=34"]
    extra = EVENTS[EVENTS.time >= 28].assign(page="new", amount=1e4)
    one, other = (
        hiernn.train(arguments, data=rows) for rows in (EVENTS, pd.concat([extra, EVENTS]))
    )
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


def test_a_label_row_was_trained_on_if_both_its_key_and_its_cutoff_were(caplog):
    events = EVENTS.assign(customer=EVENTS.customer.str.replace("c", "c77"))
    labels = label_rows(events)
    keys = [*JOB[1:], *LABEL_TABLE[1:], "data.val_fraction=0"]
    run = hiernn.train(keys, data=events, labels=labels)
    hiernn.evaluate(checkpoint=run, test=events, labels=labels.assign(as_of=labels.as_of + 1))
    assert "has learned from" not in caplog.text
    with pytest.raises(HiernnError, match="test has only samples that the model has learned from"):
        hiernn.evaluate(checkpoint=run, test=events, labels=labels[labels.as_of == 9])


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("future.val=30", "There is no test"),
        ("future.target=first:amount task=multiclass", "task=multiclass has no effect"),
        ("model.causal=false", "model.causal has no effect"),
    ],
)
def test_keys_that_do_not_do_what_they_seem_to_are_warned_of(keys, warning, caplog):
    hiernn.train([*JOB, *QUESTION, *keys.split()])
    assert warning in caplog.text


def test_predict_gives_a_row_for_each_key_as_of_now_or_at_given_times():
    run = hiernn.train([*JOB, *QUESTION])
    command = ["predict", f"checkpoint={run.path}", "input=events.csv", "output=out.csv"]
    main(command)
    now = pd.read_csv("out.csv")
    assert sorted(now.id) == sorted(EVENTS.customer.unique())
    assert set(now.cutoff) == {41}
    main([*command, "at=10,20"])
    firsts = EVENTS.groupby("customer").time.min()
    assert pd.read_csv("out.csv").cutoff.value_counts().to_dict() == {
        at: (firsts < at).sum() for at in (10, 20)
    }


@pytest.mark.parametrize(
    ("target", "metric"),
    [
        ("sum:amount", "mae"),
        ("first:amount", "mae"),
        ("first:page", "accuracy"),
        ("set:page", "f1_micro"),
    ],
)
def test_the_task_follows_from_the_target(target, metric):
    run = hiernn.train([*JOB, *QUESTION, f"future.target={target}", "report=true"])
    assert f"test/{metric}" in run.metrics
    assert len(hiernn.load(run).predict("events.csv")) == 21


def test_a_task_or_a_time_that_does_not_fit_the_model_is_refused():
    with pytest.raises(HiernnError, match="needs task=multiclass, not regression"):
        hiernn.train([*JOB, *QUESTION, "task=regression"])
    with pytest.raises(HiernnError, match="needs task=regression, not multiclass"):
        hiernn.train([*JOB, *QUESTION, "future.target=count", "task=multiclass"])
    with pytest.raises(HiernnError, match=r"asks nothing of data\.val"):
        hiernn.train([*JOB, *QUESTION, "future.val=none", "data.val=events.csv"])
    model = hiernn.load(hiernn.train([*JOB, "data.inputs=page", "data.target=country"]))
    with pytest.raises(HiernnError, match="at is for"):
        model.predict("events.csv", at=3)


@pytest.mark.parametrize("labels", [QUESTION, LABEL_TABLE, [*QUESTION, "data.truncate=2"]])
def test_an_interrupted_run_ends_bit_identical(labels, monkeypatch):
    arguments = [*JOB, *labels, "trainer.max_epochs=2", "data.chunks=2"]
    assert_resumes_exactly(arguments, monkeypatch, step=4)


@pytest.mark.parametrize(
    "labels", [[*QUESTION, "future.test=30,34"], [*LABEL_TABLE, "data.num_workers=1"]]
)
def test_two_ranks_equal_one_process(labels):
    arguments = [*JOB, *labels, "model.dropout=0", "model.token_dropout=0"]
    two = ["data.batch_size=2", "trainer.devices=2", "hydra.run.dir=two"]
    hiernn.train([*arguments, *two])
    assert_same_run("two", hiernn.train([*arguments, "data.batch_size=4"]))


@pytest.mark.parametrize(
    "line", ["task: {name: multiclass}", "defaults: [override /task: multiclass]"]
)
def test_a_task_in_a_config_file_does_not_give_way_to_the_target(line):
    write_text("mine/experiment/ask.yaml", f"# @package _global_\n{line}\n")
    keys = [*JOB, *QUESTION, "future.target=count", "experiment=ask"]
    with pytest.raises(HiernnError, match="needs task=regression, not multiclass"):
        hiernn.train(keys, config_dir="mine")
