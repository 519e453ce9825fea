"""A stream's update, a served request, and the memory of a long run."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from lightning.pytorch import LightningModule

import hiernn
from benchmarks.timing import print_row
from hiernn.training import TrainingModule
from hiernn.workflows._console import console

_QUIET = [
    "model=small",
    "report=false",
    "trainer.enable_progress_bar=false",
    "trainer.accelerator=cpu",
]
_UTTERANCE = "Well, I think that we should book the table for eight o'clock."


def stream(options: Namespace) -> None:
    records = [{"said": [_UTTERANCE] * 3, "label": index % 2} for index in range(8)]
    with tempfile.TemporaryDirectory() as home:
        settings = [
            "data.inputs=said",
            "data.target=label",
            "data.val_fraction=0",
            "model.causal=true",
            "trainer.max_epochs=1",
        ]
        following = hiernn.load(
            hiernn.train([*_QUIET, *settings, f"hydra.run.dir={home}"], data=records)
        ).stream()
    times = []
    for _ in range(10_100):
        start = time.perf_counter()
        following.update(_UTTERANCE)
        times.append(time.perf_counter() - start)
    print_row(["updates", "median ms"], is_header=True)
    for first in (100, 9_100):
        print_row(
            [
                f"{first:,} to {first + 1_000:,}",
                f"{1e3 * statistics.median(times[first : first + 1_000]):.2f}",
            ]
        )


def one_customer(options: Namespace) -> None:
    """The default model of a question about the future, on a history of 400 rows."""
    draw, rows = np.random.default_rng(0), np.arange(8_000)
    invoices, products = rows // 20, [f"p{number}" for number in range(4_000)]
    events = pa.table(
        {
            "customer": invoices % 20,
            "invoice": invoices,
            "time": (np.datetime64("2024-01-01T09:00") + 1_200 * invoices).astype(str),
            "product": draw.choice(products, len(rows)),
            "amount": draw.lognormal(2, 1, len(rows)).round(2),
        }
    )
    records = [row for row in events.to_pylist() if row["customer"] == 0]
    lookup = pa.table({"product": products, "aisle": draw.choice(list("abcdefgh"), len(products))})
    keys = {"levels": ["customer", "invoice"], "order_by": "time", "train": events}
    question, at = {"target": "count", "horizon": "14d"}, "2025-01-01"
    print_row(["model", "asked", "median ms", "99th percentile"], is_header=True)
    for name, inputs, more in (("plain", [], {}), ("with a lookup", ["aisle"], {"join": lookup})):
        with tempfile.TemporaryDirectory() as home:
            data = keys | more | {"inputs": ["product", "amount", "time", *inputs]}
            quick = [*_QUIET[1:], "trainer.max_epochs=1", "baseline=false", "importance=false"]
            with console(is_silent=True):
                hiernn.train(quick, data=data, future=question, folder=home)
            print_row(
                [name, "in Python", *_latency(partial(hiernn.load(home).predict, records, at=at))]
            )
            with _served(home) as connection:
                body = json.dumps({"records": records, "at": at})
                print_row([name, "over HTTP", *_latency(partial(_post, connection, body))])


@contextmanager
def _served(run: str) -> Iterator[HTTPConnection]:
    command = [sys.executable, "-m", "hiernn", "serve", f"checkpoint={run}", "port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield HTTPConnection(server.stderr.readline().split("/")[2])
        finally:
            server.terminate()


def _post(connection: HTTPConnection, body: str) -> None:
    connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
    assert json.load(connection.getresponse())["predictions"]


def _latency(ask: Callable[[], object]) -> list[str]:
    times = []
    for _ in range(310):
        start = time.perf_counter()
        ask()
        times.append(time.perf_counter() - start)
    return [f"{1e3 * seconds:.1f}" for seconds in np.percentile(times[10:], [50, 99])]


def long_run(options: Namespace) -> None:
    def note(module: LightningModule, *_: object) -> None:
        if module.global_step in (1_000, 2_500, 5_000, 7_500, 10_000):
            kilobytes = int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])
            print_row([f"{module.global_step:,}", f"{kilobytes * 1024 / 1e6:,.0f}"])

    print_row(["step", "resident MB"], is_header=True)
    endless = [
        "data.batch_size=2",
        "trainer.max_steps=10000",
        "trainer.max_epochs=-1",
        "early_stopping.patience=null",
    ]
    with (
        tempfile.TemporaryDirectory() as home,
        patch.object(TrainingModule, "on_train_batch_end", note),
    ):
        hiernn.train([*_QUIET, *endless, f"hydra.run.dir={home}"])
