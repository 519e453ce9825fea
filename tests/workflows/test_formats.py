"""Runs stored by each released format version. Never make these fixtures again: add new ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import hiernn.cli
from hiernn.data import DataModule
from hiernn.inference._trained import load_network
from hiernn.training._checkpoints import read_checkpoint
from tests.inference.cases import numbers
from tests.report.pages import Page


@pytest.fixture(params=[1, 2])
def expected(request):
    shutil.copytree(
        Path(__file__).parents[1] / "fixtures" / f"format{request.param}", ".", dirs_exist_ok=True
    )
    return json.loads(Path("expected.json").read_text())


def test_a_stored_checkpoint_gives_the_same_predictions(expected):
    checkpoint = read_checkpoint("run")
    data = DataModule(schema=checkpoint.schema, **checkpoint.config["data"])
    probabilities = torch.cat(
        [load_network(checkpoint).probabilities(batch) for batch in data.test_dataloader()]
    )
    torch.testing.assert_close(probabilities, torch.tensor(expected["probabilities"]))
    metrics = hiernn.evaluate(["checkpoint=run", "trainer.accelerator=cpu"])
    assert {key: metrics[key] for key in expected["metrics"]} == pytest.approx(
        expected["metrics"], abs=1e-5
    )


def test_a_stored_stream_goes_on_and_a_stored_export_runs(expected):
    stored = json.loads(Path("stream.json").read_text())
    second = stored["record"]["visits"][1]
    stream = hiernn.load("causal.ckpt").stream(state=stored["state"])
    assert numbers(stream.update(second)) == pytest.approx(stored["probabilities"], abs=1e-5)
    exported = hiernn.load_onnx("causal.onnx").predict([stored["record"]])
    assert numbers(exported) == pytest.approx(stored["probabilities"], abs=1e-4)


def test_a_stored_run_resumes(expected):
    hiernn.train(["resume=run", "trainer.max_epochs=4", "trainer.accelerator=cpu"])
    loss = hiernn.evaluate(checkpoint="run/checkpoints/last.ckpt")["test/loss"]
    assert loss == pytest.approx(expected["resumed_loss"], abs=1e-4)


def test_a_stored_run_gets_a_report(expected):
    assert hiernn.cli.main(["report", "run"]) == 0
    page = Page("run/report.html")
    assert "Simple rival 95% interval" in page.text
    assert f"{expected['metrics']['test/accuracy']:.1%}" in page.after("All the scores")


def test_a_stored_text_model_writes_the_same_text(expected, capsys):
    assert (
        hiernn.cli.main(
            ["generate", "checkpoint=text.ckpt", "prompt=one", "length=30", "temperature=0"]
        )
        == 0
    )
    assert capsys.readouterr().out == expected["text"]


@pytest.mark.parametrize("expected", [2], indirect=True)
def test_a_stored_question_about_the_future_gives_the_same_answers_and_scores(expected):
    records = hiernn.load("future.ckpt").predict("synthetic-events.csv", at=[20, 41])
    answers = [record["prediction"] for record in records]
    assert answers == pytest.approx(expected["future"]["predictions"], rel=1e-4)
    scores = hiernn.evaluate(checkpoint="future.ckpt")
    assert scores["test/mae"] == pytest.approx(expected["future"]["mae"], rel=1e-4)
