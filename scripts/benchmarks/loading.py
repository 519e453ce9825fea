"""Preparing and loading large generated data. Each figure comes from a process of its own."""

import json
import tempfile
import time
from argparse import Namespace
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.generated import write_nested, write_table
from benchmarks.process import run_measured
from benchmarks.timing import print_row
from hiernn.data import DataModule
from hiernn.nn import HierarchicalRNN
from hiernn.training import TrainingModule
from hiernn.workflows._config.compose import config_from

TINY_MODEL = [
    "model.embedding_size=16",
    "model.inner.hidden_size=16",
    "model.outer.hidden_size=16",
    "data.batch_size=256",
]


def loading(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as home:
        folder, cache = Path(home), f"data.cache_dir={home}/cache"
        print_row(["job", "seconds", "peak MB"], is_header=True)
        table = write_table(folder / "events.csv", 10_000_000)
        for name in ("prepare a CSV of 10 million rows", "the same again, from the cache"):
            run_measured(name, ["inspect", *table, cache])

        for millions in (10, 100):
            nested = write_nested(folder / f"{millions}.jsonl", millions * 10**6)
            train = [
                "train",
                *nested,
                cache,
                *TINY_MODEL,
                "trainer.max_epochs=1",
                "data.val_fraction=0.01",
            ]
            run_measured(
                f"{millions} million items: prepare, and train an epoch",
                [*train, f"hydra.run.dir={home}/{millions}"],
            )
        for chunks in (1, 4, 16):
            short = [
                f"data.chunks={chunks}",
                "trainer.max_steps=150",
                f"hydra.run.dir={home}/k{chunks}",
            ]
            run_measured(
                f"100 million items from the cache: 150 steps with `data.chunks={chunks}`",
                [*train, *short],
            )
        print()
        _loader_against_model(
            [f"data.train={folder / '10.jsonl'}", *nested[1:], cache], [*table, cache]
        )


def huge_sample(options: Namespace) -> None:
    """An epoch on 20 short samples, and one of 1,000 groups of 1,000 items."""
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as home:
        with Path(home, "train.jsonl").open("w") as file:
            for number, size in enumerate([1_000] + [5] * 20):
                tokens = generator.integers(100, size=(size, size)).tolist()
                print(json.dumps({"tokens": tokens, "label": number % 2}), file=file)
        train = ["train", f"data.train={home}/train.jsonl", f"data.cache_dir={home}/cache"]
        train += ["data.inputs=tokens", "data.target=label", "data.val_fraction=0"]
        train += ["trainer.max_epochs=1"]
        print_row(["a sample of a million items", "seconds", "peak MB"], is_header=True)
        for cell in ("gru", "lstm"):
            run_measured(cell, [*train, f"model.inner.cell={cell}", f"hydra.run.dir={home}/{cell}"])


def long_text(options: Namespace) -> None:
    generator = np.random.default_rng(0)
    alphabet = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz     \n", np.uint8)
    with tempfile.TemporaryDirectory() as home:
        with Path(home, "text.txt").open("wb") as file:
            for _ in range(100):
                file.write(
                    alphabet[
                        generator.integers(len(alphabet), size=10**7, dtype=np.uint8)
                    ].tobytes()
                )
        train = [
            "train",
            "task=next_token",
            f"data.train={home}/text.txt",
            f"data.cache_dir={home}/cache",
            "model=small",
        ]
        train += ["trainer.max_epochs=1", "trainer.limit_val_batches=50"]
        print_row(["1 GB of text", "seconds", "peak MB"], is_header=True)
        run_measured(
            "prepare, and 200 steps at stride 1",
            [*train, "data.stride=1", "trainer.max_steps=200", f"hydra.run.dir={home}/a"],
        )
        run_measured(
            "a whole epoch through every chunk, at stride 100,000",
            [*train, "data.stride=100000", f"hydra.run.dir={home}/b"],
        )


def _loader_against_model(*commands: list[str]) -> None:
    print_row(
        ["data", "loader, ms per batch", "small model's forward and backward", "ratio"],
        is_header=True,
    )
    for command in commands:
        config = config_from([*command, "model=small"]).config
        data = DataModule(summaries=False, **dict(config.data))
        model: HierarchicalRNN = TrainingModule(
            data.schema, model=config.model.model_dump()
        ).network
        start = time.perf_counter()
        count = sum(1 for _ in data.train_dataloader())
        loader = (time.perf_counter() - start) / count
        batches = list(islice(data.train_dataloader(), 101))
        model(batches.pop()).sum().backward()
        start = time.perf_counter()
        for batch in batches:
            model(batch).sum().backward()
        step = (time.perf_counter() - start) / len(batches)
        print_row(
            [
                Path(config.data.train[0]).suffix,
                f"{1e3 * loader:.2f}",
                f"{1e3 * step:.1f}",
                f"{step / loader:.0f}",
            ]
        )
