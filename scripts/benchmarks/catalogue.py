"""What the size of its catalogue costs a model of the next basket, in a process for each size."""

import tempfile
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from lightning.pytorch import Callback, Trainer

from benchmarks.timing import print_row, seconds, synchronize
from hiernn.data import DataModule
from hiernn.training import TrainingModule

_CUSTOMERS, _BASKETS, _ITEMS = 25_000, 8, 10
_WARM_UP, _STEPS = 20, 120


def baskets(classes: int) -> pa.Table:
    """Half of a basket is its customer's favourites. The other halves cover the whole catalogue."""
    generator, shape = np.random.default_rng(0), (_CUSTOMERS, _BASKETS, _ITEMS // 2)
    others = generator.permutation(np.prod(shape)).reshape(shape) % classes
    favourites = generator.zipf(1.2, (_CUSTOMERS, 1, 15)) % classes
    repeats = np.take_along_axis(favourites, generator.integers(15, size=shape), 2)
    products = np.concatenate([others, repeats], 2)
    customer, basket, _ = np.indices(products.shape).reshape(3, -1)
    return pa.table({"customer": customer, "basket": basket, "product": products.ravel()})


def _megabytes(entry: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(entry)[2].split()[0]) * 1024 / 1e6


class _Meter(Callback):
    """After the warm-up: when each step ends, and the memory that is held between steps."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.held = 0.0

    def on_train_batch_end(self, trainer: Trainer, *_: object, **__: object) -> None:
        synchronize(trainer.strategy.root_device)
        if trainer.global_step == _WARM_UP:
            self.held = _megabytes("VmRSS:")
            Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        if trainer.global_step >= _WARM_UP:
            self.ends.append(time.perf_counter())


def _measure(classes: int, device: torch.device, threads: int) -> list[str]:
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as cache:
        data = DataModule(
            summaries=False,
            train=baskets(classes),
            levels=["customer", "basket"],
            inputs="product",
            target="product",
            target_shift=1,
            target_kind="set",
            ranks_sets=True,
            val_fraction=0,
            cache_dir=cache,
        )
        module, meter = TrainingModule(data.schema, task={"name": "multilabel"}), _Meter()
        Trainer(
            accelerator=device.type,
            devices=1,
            max_steps=_WARM_UP + _STEPS,
            gradient_clip_val=1,
            callbacks=[meter],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, datamodule=data)
        peak, batch = _megabytes("VmHWM:"), next(iter(data.train_dataloader())).to(device)
    with torch.no_grad():
        scores = module.to(device).eval().network(batch)
        ranking = seconds(lambda: scores.top(10), device) / len(scores)
    step = np.diff(meter.ends).mean()
    memory = (f"{figure:,.0f}" for figure in (peak, peak - meter.held))
    return [f"{data.schema.outputs:,}", f"{1e3 * step:.1f}", *memory, f"{1e3 * ranking:.2f}"]


def small_against_large(options: Namespace) -> None:
    """The default model, on batches of 32 customers."""
    header = ["classes", "ms a step", "peak MB", "MB that steps add", "ms for a target's top 10"]
    print_row(header, is_header=True)
    for classes in (10_000, 1_000_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print_row(pool.submit(_measure, classes, options.device, options.threads).result())
