"""What a run ends with, and which targets its intervals rest on."""

import numpy as np
import pytest

import hiernn
import hiernn.cli
from hiernn.evaluation import RivalNote, judge
from hiernn.workflows._config.compose import config_from
from hiernn.workflows._runs.scoring import ending_of
from tests.conftest import TINY, make_records
from tests.evaluation.helpers import judgement_of, scored
from tests.future.events import JOB, QUESTION, make_events


@pytest.mark.parametrize(
    ("noise", "keys", "monitor", "outcome"),
    [
        (2, 200, "val/loss", "better"),
        (2, 200, "val/r2", "better"),
        (0.5, 200, "val/mae", "worse"),
        (0.5, 200, "val/r2", "worse"),
        (1, 200, "val/loss", "too close"),
        (5, 9, "val/loss", "too close"),
    ],
)
def test_the_verdict_follows_the_interval_of_the_difference(noise, keys, monitor, outcome):
    truth, ours, theirs = np.random.default_rng(0).normal(size=(3, 200, 1))
    values = truth + ours, truth + noise * theirs
    test = scored("regression", truth, np.arange(200) % keys, *values, monitor=monitor)
    squares = (ours**2).mean()
    scores = {"rmse": squares**0.5, "mae": np.abs(ours).mean(), "r2": 1 - squares / truth.var()}
    scores = {f"test/{name}": value for name, value in scores.items()}
    verdict = judge(test.task, {"test": test}, scores, RivalNote("a guess")).verdict
    assert verdict.outcome == outcome
    assert verdict.metric == ("rmse" if monitor == "val/loss" else monitor.removeprefix("val/"))
    assert f"{outcome} " in verdict.in_words()


def test_a_model_that_does_not_beat_a_constant_is_not_better():
    truth, ours, theirs = np.random.default_rng(0).normal(size=(3, 200, 1))
    test = scored("regression", truth, np.arange(200), ours / 9, theirs)
    constant = {"a constant": test.task.with_values(test.model, 0 * truth)}
    scores = {"test/rmse": test.task.metrics(test.model)["rmse"][0]}
    verdicts = [
        judge(test.task, {"test": test}, scores, RivalNote("a guess", others=others)).verdict
        for others in ({}, constant)
    ]
    assert [verdict.outcome for verdict in verdicts] == ["better", "too close"]
    assert "not clearly better than that of a constant" in verdicts[1].caveat


@pytest.mark.parametrize(
    ("losses", "limits", "reason", "kept"),
    [
        ([3, 1, 2, 2], (2, 0, 9, -1), "val/loss had made no progress for 2 validations", 2),
        ([3, 1, 0.99, 2], (2, 0.1, 9, -1), "no progress for 2", 3),
        ([3, 1, 2], (2, 0, 3, -1), "trainer.max_epochs", 2),
        ([3, 1], ("null", 0, 9, 20), "trainer.max_steps", 2),
        ([3, 1], (2, 0, -1, -1), "trainer.max_time", 2),
        ([None, None], (2, 0, 2, -1), "With no validation, the last weights were kept", 2),
    ],
)
def test_why_training_stopped(losses, limits, reason, kept):
    curves = [
        {"epoch": epoch, "step": 10 * epoch} | ({"val/loss": loss} if loss else {})
        for epoch, loss in enumerate(losses, 1)
    ]
    keys = "early_stopping.patience early_stopping.min_delta trainer.max_epochs trainer.max_steps"
    settings = [f"{key}={value}" for key, value in zip(keys.split(), limits, strict=True)]
    ending = ending_of(config_from([*settings, "trainer.max_time=00:01:00:00"]).config, curves)
    assert reason in ending.in_words()
    assert ending.kept_epoch == kept


def test_a_run_ends_with_its_verdict_and_warns_of_few_labels(job, capsys, caplog):
    stopping = ["early_stopping.patience=1", "early_stopping.min_delta=9", "trainer.max_epochs=9"]
    assert hiernn.cli.main(["train", *job, *stopping, "baseline=true"]) == 0
    out, err = capsys.readouterr().out, caplog.text
    assert "The validation data has only 9 labels." in err
    assert "Training stopped at epoch 2, because val/loss had made no progress" in err
    assert "Its test accuracy is" in err.splitlines()[-1]
    assert "simple rival." in out or "too close to tell" in out
    (line,) = (line for line in out.splitlines() if line.startswith("test/accuracy"))
    assert " to " in line
    assert "rival" in line


def test_with_nothing_to_score_a_run_still_says_how_it_ended(caplog):
    keys = "data.inputs=x data.target=y data.val_fraction=0 trainer.max_epochs=1 baseline=true"
    run = hiernn.train([*TINY, *keys.split()], data=make_records(12, 0))
    assert (run.metrics, run.verdict) == ({}, "")
    assert "the last weights were kept" in caplog.text


def test_the_cutoffs_of_a_customer_are_one_key_and_know_their_past():
    events = make_events(0, customers=12)
    events.to_csv("events.csv", index=False)
    run = hiernn.train([*JOB, *QUESTION, "future.val=20", "future.test=[26,33]", "baseline=true"])
    targets = judgement_of(run).parts["test"].scored
    places, found = targets.places, set()
    for key in set(places.keys):
        rows = np.flatnonzero(places.keys == key)
        found.add(
            tuple((places.cutoffs[row], places.lengths[row], targets.truth[row]) for row in rows)
        )
    expected = {
        tuple(
            (at, own[own.time < at].visit.nunique(), not own.time.between(at, at + 5).any())
            for at in (26, 33)
            if own.time.min() < at
        )
        for _, own in events.groupby("customer")
    }
    assert found == expected - {()}


def test_of_a_large_split_only_whole_keys_are_kept(job, monkeypatch, caplog):
    monkeypatch.setattr("hiernn.tasks._task.MOST_KEPT_TARGETS", 20)
    run = hiernn.train([*job, "data.target=long", "baseline=true"])
    targets = judgement_of(run).parts["test"].scored
    assert 15 < len(targets) <= 20 < run.metrics["test/count"]
    records = make_records(11, 11)
    for unit in set(targets.places.units):
        assert targets.truth[targets.places.units == unit].tolist() == records[unit]["long"]
    assert f"They are compared on {len(targets)} of the targets" in caplog.text
