"""What cutoffs cost a question about the future. Each figure comes from a process of its own."""

import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.process import measured
from benchmarks.timing import print_row

_DAY = 86_400
_VISITS, _EVENTS_PER_VISIT = 20, 5
_QUESTION = [
    "train",
    "data.levels=customer,visit",
    "data.order_by=time",
    "data.inputs=page,amount,time",
    "future.target=none",
    "future.horizon=28d",
    "report=false",
]


def _write_events(path: Path, rows: int) -> str:
    """A year of events in random order. An average customer has 20 visits of 5 events."""
    generator, chunk = np.random.default_rng(0), min(rows, 1_000_000)
    visits = rows // _EVENTS_PER_VISIT
    pages = pa.array([f"page{index}" for index in range(500)])
    starts = np.datetime64("2024-01-01", "s") + generator.integers(365 * _DAY, size=visits)

    def some_rows() -> pa.Table:
        visit = generator.integers(visits, size=chunk)
        columns = {
            "customer": visit // _VISITS,
            "visit": visit % _VISITS,
            "time": starts[visit] + generator.integers(1_800, size=chunk),
            "page": pages.take(generator.integers(len(pages), size=chunk)),
            "amount": generator.lognormal(3, 1, chunk).round(2),
        }
        return pa.table(columns)

    first = some_rows()
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for _ in range(rows // chunk - 1):
            writer.write_table(some_rows())
    return f"data.train={path}"


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def daily_against_monthly(options: Namespace) -> None:
    """The default model, from the raw file to the test scores."""
    with tempfile.TemporaryDirectory() as home:
        job = [*_QUESTION, "trainer.max_epochs=2"]
        job += [_write_events(Path(home, "events.parquet"), 500_000)]
        found: dict[str, list[tuple[float, float, float]]] = {"1mo": [], "1d": []}
        for turn in range(min(options.rounds, 3)):
            for every, results in found.items():
                cache, run = Path(home, f"cache-{every}-{turn}"), Path(home, f"run-{every}-{turn}")
                own = [f"future.every={every}", f"data.cache_dir={cache}", f"hydra.run.dir={run}"]
                results.append((*measured([*job, *own]), _megabytes(cache)))
        monthly, daily = (np.median(results, 0) for results in found.values())
        print_row(["cutoffs", "seconds", "peak MB", "cache MB"], is_header=True)
        print_row(["monthly", *(f"{figure:,.0f}" for figure in monthly)])
        print_row(["daily", *(f"{figure:,.0f}" for figure in daily)])
        print_row(["daily over monthly", *(f"{ratio:.2f}" for ratio in daily / monthly)])


def many_events(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as home:
        events, cache = _write_events(Path(home, "events.parquet"), 50_000_000), Path(home, "cache")
        places = [f"data.cache_dir={cache}", f"hydra.run.dir={home}/run"]
        seconds, peak = measured([*_QUESTION, "report=true", events, *places])
        print_row(["job", "seconds", "peak MB", "cache MB"], is_header=True)
        figures = (f"{figure:,.0f}" for figure in (seconds, peak, _megabytes(cache)))
        print_row(["50 million events: a default run", *figures])
