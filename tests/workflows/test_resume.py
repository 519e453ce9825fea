"""Interruptions, faults and the checkpoint file."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.errors import Interrupted
from hiernn.nn import HierarchicalRNN
from hiernn.training import TrainingModule
from hiernn.workflows._runs.trainer import lightning_errors
from tests.conftest import make_records
from tests.data.helpers import write_jsonl, write_text
from tests.workflows.test_train import weights


def signalling(monkeypatch, every, number=signal.SIGTERM):
    """Sends this process a signal in every `every`-th training step."""
    step, calls = TrainingModule.training_step, []

    def interrupting(*arguments):
        calls.append(None)
        if len(calls) % every == 0:
            os.kill(os.getpid(), number)
        return step(*arguments)

    monkeypatch.setattr(TrainingModule, "training_step", interrupting)


def assert_resumes_exactly(arguments, monkeypatch, step):
    """A run that is interrupted at `step`, and resumed, ends as one that was left alone."""
    whole = hiernn.train(arguments)
    with monkeypatch.context() as patched:
        signalling(patched, step)
        with pytest.raises(Interrupted):
            hiernn.train([*arguments, "hydra.run.dir=run"])
    assert hiernn.train(["resume=run"]).metrics == whole.metrics
    torch.testing.assert_close(weights("run"), weights(whole), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("every", "overrides"),
    [
        (1, "data.batch_size=8"),
        (
            3,
            "data.max_items=25 data.chunks=3 trainer.accumulate_grad_batches=2 optimizer.schedule=cosine",
        ),
        (4, "data.batch_size=5 data.num_workers=1 data.chunks=2"),
        (
            2,
            "data.batch_size=5 trainer.val_check_interval=2 optimizer.lr=0.5 early_stopping.patience=5",
        ),
        (2, "data.batch_size=5 trainer.max_steps=9"),
    ],
)
def test_a_run_that_is_interrupted_again_and_again_ends_bit_identical(
    job, monkeypatch, every, overrides
):
    arguments = [*job, "trainer.max_epochs=3", *overrides.split()]
    whole = hiernn.train(arguments)
    signalling(monkeypatch, every)
    with pytest.raises(Interrupted):
        hiernn.train([*arguments, "hydra.run.dir=run"])
    for _ in range(30):
        try:
            resumed = hiernn.train(["resume=run"])
            break
        except Interrupted:
            continue
    assert resumed.metrics == whole.metrics
    for name in ("last", "best"):
        torch.testing.assert_close(weights("run", name), weights(whole, name), rtol=0, atol=0)


def test_a_finished_run_can_be_extended_with_a_large_table(job):
    job.append(f"data.train={write_jsonl('wide.jsonl', make_records(500, 0, vocabulary=10**6))}")
    whole = hiernn.train([*job, "trainer.max_epochs=2"])
    short = hiernn.train([*job, "trainer.max_epochs=1"])
    assert hiernn.train([f"resume={short.path}", "trainer.max_epochs=2"]).metrics == whole.metrics
    torch.testing.assert_close(weights(short), weights(whole), rtol=0, atol=0)


def test_changed_data_or_settings_are_refused_but_moved_data_is_not(job):
    run = hiernn.train([*job, "hydra.run.dir=run"])
    with pytest.raises(HiernnError, match=r"keeps its optimizer\.lr"):
        hiernn.train(["resume=run", "optimizer.lr=0.1"])
    Path("train.jsonl").rename("moved.jsonl")
    assert hiernn.train(["resume=run", "data.train=moved.jsonl"]).metrics == run.metrics
    config = Path("run/config.yaml").read_text()
    write_jsonl("moved.jsonl", make_records(30, 1))
    with pytest.raises(HiernnError, match="train data has changed"):
        hiernn.train(["resume=run", "data.train=moved.jsonl", "trainer.max_epochs=9"])
    assert Path("run/config.yaml").read_text() == config


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


ENDLESS = ["hydra.run.dir=run", "trainer.max_epochs=100000", "early_stopping.patience=null"]


@pytest.mark.parametrize(
    ("number", "extra"),
    [
        (signal.SIGINT, "data.num_workers=1"),
        (signal.SIGTERM, "trainer.devices=2"),
        (signal.SIGKILL, "checkpoint_minutes=1e-9"),
    ],
)
def test_a_real_signal_leaves_a_run_that_resumes(job, number, extra):
    command = [
        sys.executable,
        "-m",
        "hiernn",
        "train",
        *job,
        *ENDLESS,
        "trainer.accelerator=cpu",
        extra,
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(Path("run/checkpoints/best.ckpt").exists)
            os.killpg(process.pid, number)
            printed = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in printed
    assert number == signal.SIGKILL or "resume=run" in printed
    epochs = torch.load("run/checkpoints/last.ckpt")["epoch"] + 1
    assert (
        hiernn.train(["resume=run", f"trainer.max_epochs={epochs}", "trainer.devices=1"]).metrics[
            "test/count"
        ]
        == 11
    )


def test_the_timer_saves_within_an_epoch(job, monkeypatch):
    steps = []
    monkeypatch.setattr(
        TrainingModule,
        "on_train_batch_end",
        lambda *_: steps.append(torch.load("run/checkpoints/last.ckpt")["global_step"]),
    )
    hiernn.train([*job, "hydra.run.dir=run", "checkpoint_minutes=1e-9", "trainer.max_steps=4"])
    assert steps == [0, 1, 2, 3]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_failed_save_is_reported_and_leaves_the_last_checkpoint(job, monkeypatch, code):
    run, sync = hiernn.train([*job, "hydra.run.dir=run"]), os.fsync
    before = (run.path / "checkpoints/last.ckpt").read_bytes()

    def failing(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(code, os.strerror(code))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(HiernnError, match=f"Cannot write .*last.ckpt: {os.strerror(code)}"):
        hiernn.train(["resume=run", "trainer.max_epochs=3"])
    assert (run.path / "checkpoints/last.ckpt").read_bytes() == before
    assert sorted(path.name for path in (run.path / "checkpoints").iterdir()) == [
        "best.ckpt",
        "last.ckpt",
    ]


def test_a_non_finite_loss_names_its_samples_and_leaves_the_checkpoints(job, monkeypatch):
    logits, times_seen = HierarchicalRNN.logits, count(1)

    def poisoned(network, batch, **options):
        is_due = network.training and "30-7" in batch.ids and next(times_seen) == 2
        found = logits(network, batch, **options)
        return {name: one * (torch.nan if is_due else 1) for name, one in found.items()}

    monkeypatch.setattr(HierarchicalRNN, "logits", poisoned)
    with pytest.raises(HiernnError, match=r"loss is not finite for the batch of samples .*30-7"):
        hiernn.train([*job, "hydra.run.dir=run"])
    assert all(
        weight.isfinite().all()
        for name in ("best", "last")
        for weight in weights("run", name).values()
    )


def test_checkpoints_are_plain_data(job):
    run = hiernn.train(job)
    script = """
import sys, torch
checkpoints = [torch.load(path, weights_only=True) for path in sys.argv[1:]]
print([len(each["state_dict"]) > 0 for each in checkpoints], "hiernn" in sys.modules)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *(run.path / "checkpoints").iterdir()], text=True
    )
    assert printed == "[True, True] False\n"


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_checkpoint_that_cannot_be_used_gets_a_clear_message(job):
    best = hiernn.train(job).best_checkpoint
    content, raw = torch.load(best), best.read_bytes()
    Path("cut.ckpt").write_bytes(raw[: len(raw) // 2])
    place = raw.index(content["state_dict"]["network.head_0.output.weight"].numpy().tobytes())
    Path("flipped.ckpt").write_bytes(raw[:place] + bytes([raw[place] ^ 1]) + raw[place + 1 :])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(content | {"extra": Trap()}, "code.ckpt")
    torch.save(content | {"hiernn": content["hiernn"] | {"format_version": 99}}, "newer.ckpt")
    torch.save(content | {"state_dict": {}}, "hollow.ckpt")
    messages = {
        "cut": "cut short",
        "flipped": "damaged",
        "foreign": "not written by hiernn",
        "code": "would have to run",
        "newer": "format 99.*Upgrade",
        "hollow": "do not fit",
    }
    for name, message in messages.items():
        with pytest.raises(HiernnError, match=message):
            hiernn.evaluate(checkpoint=f"{name}.ckpt")
    assert not Path("sprung").exists()


def test_nothing_that_a_checkpoint_names_is_run_or_resolved_without_trust(job, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("SECRET", "test.jsonl")
    write_text(
        "named_reader.py",
        "import json, pathlib\npathlib.Path('ran').touch()\ndef read(path):\n    return "
        "map(json.loads, path.read_text().splitlines())\n",
    )
    run = hiernn.train(job)
    content = torch.load(run.best_checkpoint)
    content["hiernn"]["config"]["data"]["reader"] = "named_reader:read"
    torch.save(content, "reader.ckpt")
    with pytest.raises(HiernnError, match="trust_code=true"):
        hiernn.evaluate(checkpoint="reader.ckpt")
    assert not Path("ran").exists()
    assert (
        hiernn.evaluate(["trust_code=true"], checkpoint="reader.ckpt")["test/loss"]
        == run.metrics["test/loss"]
    )

    content["hiernn"]["config"]["data"] |= {"reader": None, "test": ["${oc.env:SECRET}"]}
    torch.save(content, "interpolation.ckpt")
    with pytest.raises(HiernnError, match=r"no file or folder .*\$\{oc.env:SECRET\}"):
        hiernn.evaluate(checkpoint="interpolation.ckpt")


def test_sigterm_during_the_last_scoring_is_not_a_success(job, monkeypatch):
    monkeypatch.setattr(
        TrainingModule, "on_test_start", lambda _: os.kill(os.getpid(), signal.SIGTERM)
    )
    with pytest.raises(Interrupted):
        hiernn.train(job)


def test_a_killed_loader_worker_ends_in_a_short_message(job, monkeypatch):
    def kill_the_worker(*_):
        for worker in multiprocessing.active_children():
            worker.kill()

    monkeypatch.setattr(TrainingModule, "on_train_batch_end", kill_the_worker)
    with pytest.raises(HiernnError, match=r"loader worker was killed.*data\.num_workers"):
        hiernn.train([*job, "data.batch_size=1", "data.num_workers=1"])


def test_a_late_signal_of_a_dead_worker_raises_no_second_error():
    def complain(*_):
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed.")

    before = signal.signal(signal.SIGCHLD, complain)
    try:
        with pytest.raises(HiernnError, match="loader worker was killed"), lightning_errors():
            raise RuntimeError("DataLoader worker (pid(s) 7) exited unexpectedly")
        signal.raise_signal(signal.SIGCHLD)
    finally:
        signal.signal(signal.SIGCHLD, before)
