"""A user's own encoder, RNN, head and logger, named in config."""

import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.training._callbacks import read_curves
from tests.data.helpers import write_text

PARTS = """
from torch import nn
from lightning.pytorch.loggers import CSVLogger

def encoder(spec, size):
    return nn.Sequential(nn.Embedding(spec.size, 3), nn.Linear(3, size))

def head(features, outputs):
    return nn.Sequential(nn.LayerNorm(features), nn.Linear(features, outputs))

def logger(save_dir):
    return CSVLogger(save_dir, "mine")
"""


@pytest.fixture(autouse=True)
def _parts():
    write_text("parts.py", PARTS)
    yield
    sys.modules.pop("parts", None)


def test_own_modules_train_and_load_only_with_trust(job, capsys):
    own = [
        "model.encoders=x:parts:encoder",
        "model.head.module=parts:head",
        "model.inner.cell=torch.nn:GRU",
    ]
    run = hiernn.train([*job, *own, "report=true"])
    del sys.modules["parts"]
    for command in ("evaluate", "predict input=test.jsonl output=p.csv"):
        assert main([*command.split(), f"checkpoint={run.path}"]) == 1
        assert "trust_code=true" in capsys.readouterr().err
    assert main(["report", str(run.path)]) == main(["train", f"resume={run.path}"]) == 1
    assert main(["export", f"checkpoint={run.path}", "output=m.onnx"]) == 1
    assert "cannot express parts:encoder, parts:head, torch.nn:GRU" in capsys.readouterr().err
    assert "parts" not in sys.modules

    assert isinstance(hiernn.load(run, trust_code=True).network.head[0], torch.nn.LayerNorm)
    assert hiernn.evaluate("trust_code=true", checkpoint=run)["test/loss"] == pytest.approx(
        run.metrics["test/loss"]
    )


def test_torchs_rnn_as_an_own_cell_trains_as_the_built_in_one(job):
    losses = [
        hiernn.train([*job, f"model.inner.cell={cell}", f"model.outer.cell={cell}"]).metrics[
            "test/loss"
        ]
        for cell in ("lstm", "torch.nn:LSTM")
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_curves_go_to_csv_tensorboard_and_any_logger_and_survive_a_resume(job):
    run = hiernn.train([*job, "trainer.logger=tensorboard,parts:logger"])
    resume = [f"resume={run.path}", "trainer.max_epochs=3"]
    with pytest.raises(HiernnError, match="needs to run parts:logger"):
        hiernn.train(resume)
    run = hiernn.train([*resume, "trust_code=true"])
    curves = read_curves(run.path)
    assert [row["epoch"] for row in curves] == [1, 2, 3]
    assert min(row["val/loss"] for row in curves) == pytest.approx(run.metrics["val/loss"])
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("val/loss")
    assert sorted(event.value for event in events) == pytest.approx(
        sorted(row["val/loss"] for row in curves)
    )
    assert "val/loss" in Path(run.path, "mine/version_0/metrics.csv").read_text()
