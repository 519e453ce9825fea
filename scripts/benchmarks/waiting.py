"""The wait from a file to its report, beside a script in pandas and LightGBM. No data is cached."""

import json
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.timing import print_row

_SCRIPTS = Path(__file__).parents[1]
_DAY = 86_400
_QUESTION = ["data.order_by=time", "future.target=none", "future.horizon=28d"]
_VAL, _TEST = "2024-10-07", "2024-11-04,2024-12-02"


class _Job(NamedTuple):
    keys: list[str]
    rival: list[str]  # the arguments of pandas_rival.py


def file_to_report(options: Namespace) -> None:
    """With --root, also the tutorial's run."""
    with tempfile.TemporaryDirectory() as folder:
        home, jobs = Path(folder), {}
        if options.root:
            file = str(options.root.absolute() / "online_retail/online_retail.csv.gz")
            columns = ["CustomerID,InvoiceNo,InvoiceDate", "Quantity,UnitPrice"]
            jobs["the tutorial's run"] = _Job(
                ["experiment=online_retail", f"data.root={options.root}"],
                [file, *columns, "2011-09-09", "2011-10-07,2011-11-04"],
            )
        jobs["1.5 million rows in 2,500 histories"] = long_histories(home / "long.csv")
        jobs["70,000 rows in 23,000 histories"] = short_histories(home / "short.csv")
        print_row(["table", "seconds", "the script's", "ratio", "AUROC", "its"], is_header=True)
        for name, job in jobs.items():
            turns = [_turn(job, home) for _ in range(min(options.rounds, 3))]
            ours, theirs, *scores = np.median(turns, 0)
            times = (f"{figure:.1f}" for figure in (ours, theirs, ours / theirs))
            print_row([name, *times, *(f"{score:.4f}" for score in scores)])


def _turn(job: _Job, home: Path) -> tuple[float, float, float, float]:
    """The seconds of hiernn and of the script, and then their test scores."""
    run = Path(tempfile.mkdtemp(dir=home))
    places = [f"hydra.run.dir={run / 'run'}", f"data.cache_dir={run / 'cache'}"]
    ours, _ = _timed(["-m", "hiernn", "train", *job.keys, *places])
    theirs, printed = _timed(["-m", "benchmarks.pandas_rival", *job.rival], _SCRIPTS)
    score = json.loads((run / "run/metrics.json").read_text())["test/auroc"]
    return ours, theirs, score, float(printed.split()[0])


def _timed(arguments: list[str], cwd: Path | None = None) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=False, cwd=cwd
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout


def long_histories(path: Path) -> _Job:
    """A supermarket's year: about 60 baskets of 10 lines for each household."""
    generator = np.random.default_rng(0)
    baskets = _baskets(generator, customers=2_500, days=366, rate=0.235, lifetime=900)
    rows = baskets.loc[baskets.index.repeat(generator.geometric(0.1, len(baskets)))]
    products = generator.zipf(1.1, len(rows)) % 60_000
    amounts = generator.lognormal(0.7, 0.8, len(rows)).round(2)
    rows.assign(product=[f"p{one}" for one in products], amount=amounts).to_csv(path, index=False)
    return _job(path, "data.levels=customer,basket", "data.inputs=product,amount,time")


def short_histories(path: Path) -> _Job:
    """A year and a half of a shop whose customers mostly buy once or twice."""
    generator = np.random.default_rng(0)
    rows = _baskets(generator, customers=23_000, days=546, rate=0.0095, lifetime=250)
    rows.assign(amount=generator.lognormal(3.2, 0.8, len(rows)).round(2)).to_csv(path, index=False)
    return _job(path, "data.levels=customer", "data.inputs=amount,time")


def _baskets(
    generator: np.random.Generator, customers: int, days: int, rate: float, lifetime: float
) -> pd.DataFrame:
    """Each customer joins in the first 12 weeks, and buys at a daily rate of their own until they leave."""
    joined = generator.uniform(0, 84, customers)
    spans = np.minimum(generator.exponential(lifetime, customers), days - joined)
    counts = 1 + generator.poisson(generator.exponential(rate, customers) * spans)
    owners = np.arange(customers).repeat(counts)
    is_repeat = np.diff(owners, prepend=-1) == 0
    passed = joined[owners] + is_repeat * spans[owners] * generator.random(len(owners))
    times = np.datetime64("2025-01-01", "s") - ((days - passed) * _DAY).astype(np.int64)
    table = pd.DataFrame({"customer": owners, "basket": np.arange(len(owners)), "time": times})
    return table.sort_values("time")


def _job(path: Path, *keys: str) -> _Job:
    own = [f"data.train={path}", *keys, *_QUESTION, f"future.val={_VAL}", f"future.test={_TEST}"]
    return _Job(own, [str(path), "customer,basket,time", "amount", _VAL, _TEST])
