"""Batches on their way to a card, and runs that move between machines."""

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.data._loader import make_loader
from hiernn.ragged import PinnedBatch, _transfer, widest_float
from tests.data.helpers import load
from tests.future.events import INPUTS, TABLE, make_events

SCRIPT = Path(__file__).parents[2] / "scripts/gpu.py"


def tensors_of(batch):
    found = []
    batch._map(lambda tensor: found.append(tensor) or tensor)
    return found


def test_a_pinned_batch_holds_the_whole_batch_in_one_buffer():
    data = load(make_events(0), inputs=INPUTS, future={"target": "count", "horizon": "4"}, **TABLE)
    batch = next(iter(data.train_dataloader()))
    pinned = PinnedBatch.of(batch)
    opened = pinned.opened(copy := pinned.buffer.clone())
    assert {one.untyped_storage().data_ptr() for one in tensors_of(opened)} == {copy.data_ptr()}
    assert all(plan.layout for plan in opened._plans)
    for plan in opened._plans:
        plan.layout = None
    torch.testing.assert_close(tensors_of(opened), tensors_of(batch), rtol=0, atol=0)


def test_each_batch_is_sent_on_a_side_stream_before_the_one_before_it_is_used(monkeypatch):
    log, side, to = [], Mock(), torch.Tensor.to
    side.record_event = lambda: log.append("sent")
    monkeypatch.setattr(_transfer, "_copy_stream", lambda _: side)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
    compute = Mock(wait_event=lambda _: log.append("awaited"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: compute)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    card = torch.device("cuda", 0)
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda one, *how, **more: one.clone() if how == (card,) else to(one, *how, **more),
    )
    data = load([{"x": [n], "y": n % 2} for n in range(3)], inputs="x", target="y", batch_size=1)
    batches = iter(make_loader(data.epoch("train"), data.settings, card))
    while batch := next(batches, None):
        log.append(len(batch))
    assert log == ["sent", "sent", "awaited", 1, "sent", "awaited", 1, "awaited", 1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_run_from_a_gpu_evaluates_predicts_and_resumes_without_one(job):
    run = hiernn.train([*job, "hydra.run.dir=run"])
    expected = hiernn.load(run).predict("test.jsonl")
    for path in Path("run/checkpoints").glob("*.ckpt"):
        content = torch.load(path)
        config = content["hiernn"]["config"]
        config["trainer"] |= {"accelerator": "cuda", "devices": [0, 1], "precision": "bf16-mixed"}
        config["model"]["backend"] = "triton"
        with pytest.MonkeyPatch.context() as patch:  # This marks each tensor as a card's.
            patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:1")
            torch.save(content, path)
    assert hiernn.load("run").predict("test.jsonl") == expected
    assert hiernn.evaluate(checkpoint="run")["test/loss"] == run.metrics["test/loss"]
    longer = hiernn.train([*job, "trainer.max_epochs=3"])
    assert hiernn.train("resume=run trainer.max_epochs=3").metrics == longer.metrics
    with pytest.raises(HiernnError, match="device is cuda, but torch finds 0"):
        hiernn.load("run", device="cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("backend", ["cudnn", "triton"])
def test_a_card_learns_and_predicts_what_the_cpu_does(job, backend):
    run = hiernn.train([*job, "trainer=gpu", f"model.backend={backend}", "trainer.max_epochs=20"])
    on_cpu, on_card = (
        hiernn.load(run, device=name).embed("test.jsonl") for name in ("cpu", "cuda")
    )
    assert on_card == pytest.approx(on_cpu, abs=1e-2)
    assert run.metrics["val/loss"] < 1.09


def test_a_copy_to_apples_gpu_blocks_since_its_source_may_be_freed(monkeypatch):
    samples, seen = hiernn.Ragged.from_lists([[1.0]]), []
    monkeypatch.setattr(
        torch.Tensor, "to", lambda one, *_, non_blocking, **__: seen.append(non_blocking) or one
    )
    samples.to("mps"), samples.sent_to(torch.device("mps"))
    assert seen == [False, False]


def test_apples_gpu_is_never_given_float64():
    assert widest_float(torch.device("mps")) == torch.float32


@pytest.mark.parametrize(
    ("mode", "shown"), [("compile", "| sm_90 |"), ("rehearse", "whole step, ms")]
)
def test_the_script_needs_no_card_to_compile_or_rehearse(mode, shown, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(Path.cwd()))
    done = subprocess.run([sys.executable, SCRIPT, mode], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert shown in done.stdout
