"""Probabilities mean what they say, and say the same everywhere."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics

import hiernn
import hiernn.cli
from hiernn import HiernnError
from hiernn.evaluation._calibration import fit_calibration, why_unsuited
from hiernn.training import read_checkpoint
from tests.conftest import TINY
from tests.data.helpers import write_jsonl
from tests.evaluation.helpers import task_of
from tests.inference.cases import numbers

RISKS = {"calm": 0.02, "odd": 0.3}
JOB = [
    *TINY,
    "data.inputs=x",
    "model.causal=true",
    "optimizer.lr=0.05",
    "data.batch_size=100",
    "trainer.max_epochs=3",
    "task.class_weights=balanced",
]


def cases(count, seed):
    draw = random.Random(seed)
    signs = draw.choices(list(RISKS), [3, 1], k=count)
    return [
        {"x": [[sign, f"n{draw.randrange(4)}"]], "y": ill, "tags": ["ill"] * ill + [sign]}
        for sign in signs
        for ill in [draw.random() < RISKS[sign]]
    ]


@pytest.fixture
def files():
    sizes = {"train": 600, "val": 700, "test": 800}
    return [
        f"data.{name}={write_jsonl(f'{name}.jsonl', cases(size, size))}"
        for name, size in sizes.items()
    ]


@pytest.mark.parametrize("are_exclusive", [True, False])
def test_the_fit_undoes_a_known_distortion(are_exclusive):
    random = np.random.default_rng(0)
    logits, shifts = random.normal(size=(20_000, 3)), np.array([1.0, 0, -1])
    if are_exclusive:
        truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    else:
        truth = random.random(logits.shape) < special.expit(logits)
    found = fit_calibration(3 * (logits - shifts), truth)
    assert found.scale == pytest.approx(1 / 3, rel=0.05)
    assert found.shifts == pytest.approx(shifts, abs=0.06)


@pytest.mark.parametrize(
    ("keys", "rare"), [("data.target=y", True), ("task=multilabel data.target=tags", "ill")]
)
def test_after_class_weights_probabilities_are_true_and_alike_everywhere(files, keys, rare):
    run, test = hiernn.train([*JOB, *files, *keys.split()]), cases(800, 800)
    model, scores = hiernn.load(run), run.metrics
    records = model.predict(test)
    chances = np.array([record["probabilities"][rare] for record in records])
    risks = np.array([RISKS[case["x"][0][0]] for case in test])
    assert np.abs(chances - risks).mean() < 0.04

    # The weights still decide what is predicted, though the rare class is never the likelier.
    predicted = [record["prediction"] for record in records]
    assert chances.max() < 0.5
    assert [one == rare or (one and rare in one) or False for one in predicted] == list(risks > 0.1)
    wanted = [case["y"] if rare is True else set(case["tags"]) for case in test]
    exact = [a == (b if rare is True else set(b)) for a, b in zip(wanted, predicted, strict=True)]
    assert scores["test/accuracy"] == pytest.approx(np.mean(exact))

    tested = {key: value for key, value in scores.items() if key.startswith("test/")}
    assert hiernn.evaluate(checkpoint=run) == tested
    assert hiernn.evaluate(["data.test=val.jsonl"], checkpoint=run)["test/ece"] == scores["val/ece"]
    assert not hiernn.cli.main(["export", f"checkpoint={run.path}", "output=model.onnx"])
    streamed = [model.stream().update(case["x"][0]) for case in test[:12]]
    for others in (hiernn.load_onnx("model.onnx").predict(test[:12]), streamed):
        assert numbers(others) == pytest.approx(numbers(records[:12]), abs=1e-5)
        assert [record["prediction"] for record in others] == predicted[:12]


def test_brier_and_ece_are_those_of_the_predictions_and_calibration_lowers_them(files):
    run, test = hiernn.train([*JOB, *files, "data.target=y"]), cases(800, 800)
    chances = np.array([record["probabilities"][True] for record in hiernn.load(run).predict(test)])
    truth, bins = np.array([case["y"] for case in test]), (chances * 10).astype(int)
    gaps = [(bins == one).mean() * abs((chances - truth)[bins == one].mean()) for one in set(bins)]
    expected = sum(gaps), metrics.brier_score_loss(truth, chances), metrics.log_loss(truth, chances)
    found = [run.metrics[f"test/{name}"] for name in ("ece", "brier", "loss")]
    assert found == pytest.approx(expected, abs=1e-6)

    plain = hiernn.train([*JOB, *files, "data.target=y", "task.calibrate=false"])
    assert not read_checkpoint(plain).calibrations
    assert plain.metrics["test/ece"] > 0.15 > 0.03 > run.metrics["test/ece"]
    assert plain.metrics["test/auroc"] == pytest.approx(run.metrics["test/auroc"])
    assert hiernn.train([f"resume={run.path}"]).metrics == run.metrics


@pytest.mark.parametrize(
    ("positives", "is_window", "why"),
    [(400, True, ""), (995, False, "fewer than 10"), (30, True, "very unlike"), (30, False, "")],
)
def test_which_validation_labels_can_calibrate(positives, is_window, why):
    task = task_of("multiclass", 2, facts={"class_counts": [700, 300]})
    found = why_unsuited(task, 1 * (np.arange(1_000) < positives), is_window=is_window)
    assert why in found
    assert bool(found) == bool(why)


def test_a_crf_keeps_its_path(job):
    keys = [*job, "data.target=long", "model.head.crf=true"]
    runs = [hiernn.train([*keys, f"task.calibrate={choice}"]) for choice in ("true", "auto")]
    calibrated, plain = (hiernn.load(run).predict("test.jsonl") for run in runs)
    assert [one["prediction"] for one in calibrated] == [one["prediction"] for one in plain]
    assert numbers(calibrated) != pytest.approx(numbers(plain), abs=1e-3)
    assert runs[0].metrics["val/brier"] < runs[1].metrics["val/brier"]


def test_a_resumed_run_of_format_1_is_not_calibrated(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", ".", dirs_exist_ok=True)
    monkeypatch.setattr("hiernn.workflows._runs.scoring.FEW_LABELS", 1)
    run = hiernn.train(["resume=run"])
    assert not read_checkpoint(run).calibrations
    stored = json.loads(Path("expected.json").read_text())["metrics"]
    assert {key: run.metrics[key] for key in stored} == pytest.approx(stored, abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("data.val=null data.val_fraction=0", "needs validation data"),
        ("task=next_token data.target=null", "does not apply"),
    ],
)
def test_where_it_cannot_be_done_it_is_refused_before_training(job, keys, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*job, "task.calibrate=true", "hydra.run.dir=run", *keys.split()])
    assert not Path("run").exists()


@pytest.mark.parametrize("damage", [{"scale": -1.0}, {"shifts": [0.0]}])
def test_a_damaged_calibration_is_refused(job, damage):
    path = hiernn.train([*job, "task.calibrate=true"]).best_checkpoint
    content = torch.load(path, weights_only=True)
    content["hiernn"]["calibrations"]["y"] |= damage
    torch.save(content, path)
    with pytest.raises(HiernnError, match=r"hiernn\.calibration"):
        hiernn.load(path)
