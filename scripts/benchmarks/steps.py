"""Whole training steps on real batches: loading, dropout, the optimiser and Lightning included."""

import ctypes
import statistics
import time
from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from benchmarks.stock_model import StockModel
from benchmarks.timing import print_row, synchronize
from hiernn import Batch
from hiernn.data import DataModule
from hiernn.nn._fused import memory
from hiernn.training import TrainingModule
from hiernn.training._optimizer import large_tables
from hiernn.workflows._console import console

# This many steps are timed in each round.
_STEPS = 8
# The first steps are not timed. They update the weight average every step, not every eighth.
_WARM_UP = 8
_BUCKET_COUNTS = (4, 8, 16, 32)
HIDDEN_SIZES = {64, 128}  # of those that --sizes lists


def data_sets(root: Path) -> dict[str, dict[str, Any]]:
    return {
        "SwDA": {
            "train": root / "swda/train",
            "columns": ["speaker", "text", "act"],
            "inputs": ["speaker", "text"],
            "target": "act",
        },
        "IMDB": {
            "train": root / "aclImdb/train",
            "inputs": "text",
            "tokenize": ["sentences", "words"],
            "target": "folder",
        },
        "PhysioNet": {
            "train": root / "physionet2012/set-a",
            "levels": ["file", "Time:1h"],
            "inputs": ["Parameter", "Value", "Time"],
            "name_value": ["Parameter", "Value"],
            "missing": "-1",
            "labels": root / "physionet2012/Outcomes-*.txt",
            "labels_key": "RecordID",
            "target": "In-hospital_death",
        },
        "STAR": {"train": root / "star/train.jsonl.gz", "inputs": "utterances", "target": "task"},
    }


class _Stopwatch(Callback):
    def __init__(self, warm_up: int) -> None:
        self._warm_up = warm_up
        self.marks: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        if trainer.global_step in (self._warm_up, trainer.max_steps):
            synchronize(trainer.strategy.root_device)
            self.marks.append(time.perf_counter())


def _module(data: DataModule, size: int) -> TrainingModule:
    level = {"cell": "lstm", "hidden_size": size}
    return TrainingModule(
        data.schema, model={"embedding_size": size, "inner": level, "outer": level}
    )


def _step_seconds(
    data: DataModule,
    buckets: int | None,
    size: int,
    device: torch.device,
    steps: int = _STEPS,
    warm_up: int = _WARM_UP,
) -> float:
    """Ours if `buckets` is None. Every call trains a new model on the same batches."""
    module, stopwatch = _module(data, size), _Stopwatch(warm_up)
    if buckets is not None:
        module.network = StockModel(module.network, buckets)  # type: ignore[assignment]
        # Only hiernn pays for averaging the weights, which favours the rival.
        module.average = None
    quiet: dict[str, Any] = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    Trainer(
        accelerator=device.type,
        devices=1,
        max_steps=warm_up + steps,
        limit_val_batches=0,
        gradient_clip_val=1,
        callbacks=[stopwatch],
        **quiet,
    ).fit(module, data)
    return (stopwatch.marks[1] - stopwatch.marks[0]) / steps


def _activation_bytes(model: nn.Module, batch: Batch) -> int:
    """How far memory rises over a forward and backward pass, from a process with none to spare."""
    for table in large_tables(model):
        table.sparse = batch.target is not None and batch.target.is_cpu
    model.train()(batch).sum().backward()
    model.zero_grad()
    if next(model.parameters()).is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        model(batch).sum().backward()
        return torch.cuda.max_memory_allocated() - before
    memory._idle.clear()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    # Writing 5 here resets the peak that Linux reports.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_peak()
    model(batch).sum().backward()
    return _resident_peak() - before


def _resident_peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def whole_steps(options: Namespace) -> None:
    if options.root is None:
        raise SystemExit(
            "The steps suite needs --root, the folder of swda/, aclImdb/, physionet2012/ and star/."
        )
    columns = [
        "data and size",
        "hiernn ms",
        "bucketed (count)",
        "packed",
        "speed-up",
        "over packed",
        "activations, of packed",
        "bytes per item, batch of 32 and of 128",
    ]
    print_row(columns, is_header=True)
    sizes = sorted(HIDDEN_SIZES.intersection(options.sizes))
    with console(is_silent=True):
        for (name, settings), size in product(data_sets(options.root).items(), sizes):
            figures = _measure(settings, size, options.device, min(options.rounds, 5))
            print_row([f"{name} {size}", *figures])


def _measure(settings: dict[str, Any], size: int, device: torch.device, rounds: int) -> list[str]:
    data, larger = (
        DataModule(batch_size=count, summaries=False, **settings) for count in (32, 128)
    )
    batch, large_batch = (
        next(iter(module.train_dataloader())).to(device) for module in (data, larger)
    )
    ours = _module(data, size).network.to(device).eval()
    for buckets in (0, 4):
        tolerance = 1e-4 if device.type == "cpu" else 1e-2
        torch.testing.assert_close(
            StockModel(ours, buckets).eval()(batch), ours(batch), atol=tolerance, rtol=tolerance
        )
    own_bytes, large_bytes = _activation_bytes(ours, batch), _activation_bytes(ours, large_batch)
    packed_bytes = _activation_bytes(StockModel(ours, 0), batch)

    best = min(
        _BUCKET_COUNTS,
        key=lambda buckets: _step_seconds(data, buckets, size, device, steps=3, warm_up=1),
    )
    times = [
        [_step_seconds(data, way, size, device) for way in (None, best)] for _ in range(rounds)
    ]
    own, bucketed = map(statistics.median, zip(*times, strict=True))
    packed = _step_seconds(data, 0, size, device, steps=3, warm_up=1)  # It is too slow for more.
    return [
        f"{1e3 * own:.0f}",
        f"{1e3 * bucketed:.0f} ({best})",
        f"{1e3 * packed:.0f}",
        f"{bucketed / own:.1f}",
        f"{packed / own:.1f}",
        f"{own_bytes / packed_bytes:.0%}",
        f"{own_bytes / batch.count(2):,.0f} and {large_bytes / large_batch.count(2):,.0f}",
    ]
