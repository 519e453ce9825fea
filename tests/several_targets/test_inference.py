"""Several targets in predictions, streams, ONNX and the report."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, mean_absolute_error

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.future.events import JOB
from tests.several_targets.cases import TARGETS, flat, job_in, labelled_records
from tests.summaries.test_runs import visits_apart


def numbers_in(node):
    if isinstance(node, str):
        return list(map(ord, node))
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else None
    return [node] if parts is None else [number for part in parts for number in numbers_in(part)]


def assert_close(found, expected):
    for key in ("prediction", "probabilities"):
        assert found[key].keys() == expected[key].keys()
        assert numbers_in(found[key]) == pytest.approx(
            numbers_in(expected[key]), rel=1e-3, abs=1e-4
        )


def exported(run):
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    return hiernn.load_onnx("model.onnx")


def test_targets_at_each_depth(capsys):
    keys = "model.causal=true model.summaries=true task.calibrate=true"
    judged = "report=true importance=true baseline=true task.monitor=size/mae"
    run = hiernn.train([*job_in(Path.cwd()), *keys.split(), *judged.split()])
    model, records = hiernn.load(run), labelled_records(24, 24)
    answers = model.predict(records)
    assert model.labels == {"y": list("abc"), "size": [], "long": [False, True], "odd": [0, 1]}
    for name in TARGETS:
        predicted = flat([answer["prediction"][name] for answer in answers])
        pairs = zip(flat([record[name] for record in records]), predicted, strict=True)
        truth, predicted = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
        metric, score = (
            ("mae", mean_absolute_error) if name == "size" else ("accuracy", accuracy_score)
        )
        assert run.metrics[f"test/{name}/{metric}"] == pytest.approx(score(truth, predicted), 1e-4)
        assert f"baseline/test/{name}/{metric}" in run.metrics

    for found, expected in zip(exported(run).predict(records), answers, strict=True):
        assert_close(found, expected)
    stream, last = model.stream(), model.predict(records[:1], groups="last")[0]
    assert_close([stream.update(group) for group in records[0]["x"]][-1], last)

    (explained,) = model.predict(records[:1], explain=1, top_k=1)
    assert list(explained["reasons"]) == list(TARGETS)
    assert len(explained["probabilities"]["y"]) == 1
    with (run.path / "importance.csv").open() as file:
        metrics = [row["metric"] for row in csv.DictReader(file)]
    assert metrics == ["val/y/loss", "val/size/mae", "val/long/loss", "val/odd/loss"]
    assert [row["metric"] for row in model.importance(metric="y/accuracy")] == ["val/y/accuracy"]
    page = (run.path / "report.html").read_text()
    assert (page.count("<h1>"), page.count("<pre>")) == (4, 1)
    assert (run.path / "mistakes.html").read_text().count('class="mistakes"') == 4

    with pytest.raises(HiernnError, match="targets lie at different levels"):
        model.predict(records, as_frame=True)
    assert main(["evaluate", f"checkpoint={run.path}", "report=page.html"]) == 0
    assert "by cutoff" not in capsys.readouterr().out


def test_questions_about_the_future():
    visits_apart(0).to_csv("events.csv", index=False)
    question = ["future.target=none,sum:amount,set:page", "future.horizon=6"]
    run, events = hiernn.train([*JOB, *question, "report=true"]), visits_apart(1)
    model = hiernn.load(run)
    at = int(events["time"].max()) + 1
    answers = model.predict(events, at=at, top_k=2)
    for found, expected in zip(exported(run).predict(events, at=at, top_k=2), answers, strict=True):
        assert_close(found, expected)

    stream, first = model.stream(), model.predict(events, at=at)[0]
    for _, rows in events[events.customer == first["id"]].groupby("time"):
        stream.update(rows)
        stream = model.stream(state=json.loads(json.dumps(stream.state_dict())))
    assert_close(stream.predict(at=first["cutoff"]), first)

    spend = [answer["prediction"]["sum:amount"] for answer in answers]
    assert np.allclose(model.predict(events, at=at, as_frame=True)["sum:amount/prediction"], spend)
    for output in ("a.csv", "a.csv", "a.jsonl", "a.jsonl"):
        arguments = [f"checkpoint={run.path}", "input=events.csv", f"output={output}"]
        assert main(["predict", *arguments, f"at={at}"]) == 0
