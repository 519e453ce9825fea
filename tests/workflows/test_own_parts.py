"""A researcher's own conf/ and parts, written as Hydra's mappings with `_target_`."""

import csv
import inspect
import json
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.metrics import cohen_kappa_score

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.errors import Interrupted
from hiernn.training import FIXED_ARGUMENTS, TrainerSettings, read_curves
from tests.conftest import make_records
from tests.data.helpers import write_text

MINE = """
import json, os, signal
from pathlib import Path
import torch
from lightning.pytorch import Callback

class Watch(Callback):
    def __init__(self, path):
        self.path, self.steps = path, 0

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps += 1
        group = optimizer.param_groups[0]
        with open(self.path, "a") as file:
            print(json.dumps([self.steps, group["lr"], group["weight_decay"]]), file=file)
        if str(self.steps) == os.environ.get("STOP_AT"):
            signal.raise_signal(signal.SIGTERM)

    def on_train_batch_end(self, trainer, module, *_):
        module.log("watched", float(self.steps))

    def on_test_end(self, trainer, module):
        Path(self.path + ".tested").touch()

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]

SEEN = []

class Look(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        kind, root = next(module.parameters()).dtype, Path(trainer.default_root_dir).name
        syncs = trainer._accelerator_connector._layer_sync is not None
        SEEN.append([batch.ids, kind, root, trainer.test_loop.inference_mode, syncs])

class Unsaveable(Callback):
    def state_dict(self):
        return {"where": Path("here")}

class Focal(torch.nn.Module):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def forward(self, logits, target):
        losses = torch.nn.functional.cross_entropy(logits, target, reduction="none")
        return (1 - (-losses).exp()) ** self.gamma * losses

def head(features, outputs, hidden):
    return torch.nn.Sequential(torch.nn.Linear(features, hidden), torch.nn.Linear(hidden, outputs))

def read(path, most):
    return list(map(json.loads, path.read_text().splitlines()))[:most]
"""
PAPER = """# @package _global_
tags: [paper]
width: 6
model: {outer: {num_layers: 1}, middle: {hidden_size: '${width}'}, head: {module: null}}
data: {batch_size: 10}
callbacks: {watch: {_target_: mine.Watch, path: steps.txt}}
optimizer:
  lr: 0.08
  name: {_target_: torch.optim.SGD, momentum: 0.9}
  schedule: {_target_: torch.optim.lr_scheduler.ExponentialLR, gamma: 0.5}
task:
  loss: {_target_: mine.Focal, gamma: 2}
  metrics: {kappa: {_target_: torchmetrics.classification.MulticlassCohenKappa, num_classes: 3}}
trainer: {log_every_n_steps: 1, logger: {_target_: lightning.pytorch.loggers.CSVLogger}}
"""
SHORT_CYCLE = "{_target_:torch.optim.lr_scheduler.OneCycleLR,max_lr:1,total_steps:2}"
PLATEAU = "{_target_:torch.optim.lr_scheduler.ReduceLROnPlateau,patience:0,threshold:0.9}"


@pytest.fixture
def paper(job):
    write_text("mine.py", MINE)
    write_text("conf/experiment/paper.yaml", PAPER)
    yield [*job, "experiment=paper"]
    sys.modules.pop("mine", None)


def train(*arguments):
    return hiernn.train(list(arguments), config_dir="conf")


def steps():
    lines = Path("steps.txt").read_text().splitlines()
    Path("steps.txt").unlink()
    return list(map(json.loads, lines))


def weights(run):
    return torch.load(run.path / "checkpoints/last.ckpt", weights_only=True)["state_dict"]


def test_every_part_acts_and_only_the_code_that_runs_needs_trust(paper, capsys):
    run = train(*paper)
    assert steps() == [[1 + step, 0.08 * 0.5**step, 0] for step in range(6)]
    assert [row["lr"] for row in read_curves(run.path)] == [0.08 * 0.5**2, 0.08 * 0.5**5]
    assert Path("steps.txt.tested").exists()
    assert "tags:\n- paper" in (run.path / "config.yaml").read_text()

    del sys.modules["mine"]
    records = make_records(11, 11)
    predicted = [one["prediction"] for one in hiernn.load(run).predict(records)]
    kappa = cohen_kappa_score([one["y"] for one in records], predicted)
    assert run.metrics["test/kappa"] == pytest.approx(kappa, abs=1e-6)
    with pytest.raises(HiernnError, match=r"needs to run torchmetrics[\w.]+Kappa\. If"):
        hiernn.evaluate(checkpoint=run)
    assert "test/kappa" not in hiernn.evaluate("task.metrics=null", checkpoint=run)
    assert hiernn.evaluate("trust_code=true", checkpoint=run)["test/kappa"] == pytest.approx(kappa)
    with pytest.raises(HiernnError, match=r"needs to run mine\.Focal, mine\.Watch"):
        hiernn.train(f"resume={run.path}")
    assert "mine" not in sys.modules


@pytest.mark.parametrize("more", [[], [f"optimizer.schedule={PLATEAU}"]])
def test_a_stopped_run_resumes_exactly(paper, more, monkeypatch):
    arguments = [*paper, "trainer.max_epochs=4", *more]
    whole, expected = train(*arguments), steps()
    if more:  # No validation after the first gains enough.
        assert [rate for _, rate, _ in expected[::3]] == pytest.approx([0.08, 0.08, 8e-3, 8e-4])
    monkeypatch.setenv("STOP_AT", "7")
    with pytest.raises(Interrupted):
        train(*arguments, "hydra.run.dir=cut")
    resumed = hiernn.train("resume=cut trust_code=true")
    assert steps() == expected
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)


def test_a_sweep_varies_a_parts_argument_and_a_key_of_ones_own(paper, capsys):
    swept = ["task.loss.gamma=0,2", "width=5", "task.monitor=val/kappa", "hydra.sweep.dir=sweep"]
    swept += ["optimizer.name={_target_:torch.optim.Adam,eps:1e-7}"]  # Adam has no momentum.
    assert main(["train", "-m", "--config-dir", "conf", *paper, *swept]) == 0
    assert "test/kappa" in capsys.readouterr().out
    # With no gamma, the focal loss is the usual one.
    usual = train(*paper, "task.loss=auto", swept[-1])
    is_usual = [
        read_curves(Path("sweep", job))[-1]["train/loss"]
        == pytest.approx(read_curves(usual.path)[-1]["train/loss"])
        for job in "01"
    ]
    assert is_usual == [True, False]


def test_model_parts_and_readers_take_arguments(paper):
    own = {
        "model.head.module": {"_target_": "mine.head", "hidden": 7},
        "model.inner.cell": {"_target_": "torch.nn.RNN", "nonlinearity": "relu"},
        "data.reader": {"_target_": "mine.read", "most": 8},
    }
    run = hiernn.train(paper[:-1], **own)
    network = hiernn.load(run, trust_code=True).network
    assert (network.head[0].out_features, network.levels[1].rnn.nonlinearity) == (7, "relu")
    assert run.metrics["test/count"] == 8


def test_loggers_get_each_step_what_callbacks_log_and_the_judgement(paper, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # A database takes seconds to create.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("mlruns").absolute().as_uri())
    mlflow = pytest.importorskip("mlflow")
    run = train(*paper, "trainer.logger=mlflow,csv", "baseline=true")
    (logged,) = mlflow.search_runs(search_all_experiments=True, output_format="list")

    def history(name):
        points = mlflow.MlflowClient().get_metric_history(logged.info.run_id, name)
        return [point.value for point in points]

    curves, losses = read_curves(run.path), history("train/loss_step")
    assert [sum(losses[:3]) / 3, sum(losses[3:]) / 3] == pytest.approx(history("train/loss"))
    assert history("val/loss") == [row["val/loss"] for row in curves]
    assert history("watched") == [1, 2, 3, 4, 5, 6]
    for name in ("test/kappa", "test/accuracy_low", "baseline/test/accuracy"):
        assert history(name) == [run.metrics[name]]
    assert logged.data.params["optimizer/name/momentum"] == "0.9"
    assert run.verdict.startswith(logged.data.params["verdict"])
    assert logged.info.status == "FINISHED"
    with (run.path / "csv/version_0/metrics.csv").open() as file:
        assert {"train/loss_step", "watched", "best/val/loss"} < {*next(csv.reader(file))}


def test_lightnings_own_callbacks_work_beside_hiernns(paper):
    names = ("ModelCheckpoint", "LearningRateMonitor")
    callbacks = {name: {"_target_": f"lightning.pytorch.callbacks.{name}"} for name in names}
    callbacks["ModelCheckpoint"]["save_last"] = True
    run = hiernn.train([*paper[:-1], "trainer.logger=csv"], callbacks=callbacks)
    saved = run.path / "callbacks/ModelCheckpoint/last.ckpt"
    assert len(hiernn.load(saved).predict(make_records(2, 0))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+optimiser.lr=1", "There is no key 'optimiser'. Did you mean 'optimizer'"),
        ("+model.dropuot=0", "There is no key 'model.dropuot'"),
        ("widht=3", "There is no key 'widht'"),
        ("+optimizer.name.momentun=0", "unexpected keyword argument 'momentun'"),
        ("optimizer.name.momentum=-1", "cannot start: Invalid momentum"),
        ("+optimizer.name.lr=1", "optimizer.lr and optimizer.name.lr differ"),
        ("callbacks.watch._target_=mine.Wach", "Did you mean 'Watch'"),
        ("callbacks.other=torch.nn:ReLU", "gives a ReLU, which is no Callback"),
        ("callbacks.other=mine:Unsaveable", "holds a pathlib"),
        ("task.loss=torch.nn.functional:cross_entropy task.label_smoothing=0.1", "takes no task."),
        (f"optimizer.schedule={SHORT_CYCLE}", "total steps is 2"),
        ("trainer.use_distributed_sampler=true", "trainer.use_distributed_sampler cannot be"),
    ],
)
def test_a_mistake_is_refused_by_name(paper, arguments, message):
    with pytest.raises(HiernnError, match=message):
        train(*paper, *arguments.split())


def test_each_argument_of_the_trainer_is_a_key_or_is_refused_with_a_reason():
    assert {*TrainerSettings.model_fields, *FIXED_ARGUMENTS} == {
        *inspect.signature(Trainer).parameters
    }


def test_the_trainers_other_arguments_reach_it(paper):
    trainer = {
        "overfit_batches": 1,
        "default_root_dir": "root",
        "inference_mode": False,
        "sync_batchnorm": True,
        "enable_autolog_hparams": False,
        "plugins": {"_target_": "lightning.pytorch.plugins.DoublePrecision"},
        "logger": {"_target_": "lightning.pytorch.loggers.CSVLogger", "name": "mine"},
    }
    run = hiernn.train([*paper[:-1], "callbacks=mine:Look", "data.batch_size=5"], trainer=trainer)
    first, second = sys.modules["mine"].SEEN
    assert first == second
    assert first[1:] == [torch.float64, "root", False, True]
    assert [file.name for file in run.path.glob("mine/*/*")] == ["metrics.csv"]
