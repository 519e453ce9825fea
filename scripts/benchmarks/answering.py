"""A request beside pandas' summaries of its rows, and reasons beside the plain prediction."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import hiernn
from benchmarks.pandas_summaries import summaries
from benchmarks.timing import medians, print_row
from hiernn.workflows._console import console

_QUESTION = """data.levels=CustomerID,InvoiceNo data.order_by=InvoiceDate future.target=none
    data.inputs=StockCode,Quantity,UnitPrice,InvoiceDate future.horizon=28d model.rnn_share=0.25
    trainer.max_steps=40 trainer.accelerator=cpu report=false baseline=false importance=false"""
_END = pd.Timestamp("2011-12-10")
_SECONDS = count()  # Each request has a time of its own, as with at=now.
_ROWS, _CUSTOMERS = 400, 200


def requests_and_reasons(options: Namespace) -> None:
    """The tutorial's model. An answer costs the same after any number of steps, so it trains for few."""
    if options.root is None:
        raise SystemExit("The answers suite needs --root, the folder that holds online_retail.")
    path = options.root / "online_retail/online_retail.csv.gz"
    rows = pd.read_csv(path, dtype={"CustomerID": str, "InvoiceNo": str}).dropna(
        subset="CustomerID"
    )
    with tempfile.TemporaryDirectory() as home, console(is_silent=True):
        model = hiernn.load(hiernn.train(_QUESTION, data=rows, folder=home))
        sizes = rows.groupby("CustomerID").size()
        request = rows[rows.CustomerID == (sizes - _ROWS).abs().idxmin()].to_dict("records")
        many = rows[rows.CustomerID.isin(sizes.sample(_CUSTOMERS, random_state=0).index)]

        def ask(records: Any, explain: int | None = None) -> object:
            return model.predict(
                records, at=_END + pd.Timedelta(seconds=next(_SECONDS)), explain=explain
            )

        races = {
            f"a request of {len(request)} rows, over pandas' summaries": (
                partial(ask, request),
                partial(_in_pandas, request),
            ),
            "its three reasons, over the request": (
                partial(ask, request, 3),
                partial(ask, request),
            ),
            f"three reasons for {_CUSTOMERS} customers, over their predictions": (
                partial(ask, many, 3),
                partial(ask, many),
            ),
        }
        print_row(["model", "measure", "ms", "over ms", "ratio"], is_header=True)
        for name, share in (("with the RNN", 0.25), ("summaries alone", 0)):
            model.network.get_buffer("head_0.summary_nets.rnn_share").fill_(share)
            for (measure, jobs), rounds in zip(races.items(), (10, 2, 1), strict=True):
                for job in jobs:
                    job()
                contenders = dict(zip(("own", "other"), jobs, strict=True))
                own, other = medians(
                    contenders, rounds * options.rounds, torch.device("cpu")
                ).values()
                print_row(
                    [name, measure, f"{1e3 * own:,.1f}", f"{1e3 * other:.1f}", f"{own / other:.2f}"]
                )
            print_row(
                [
                    name,
                    "the package's files that a request runs",
                    "",
                    "",
                    _files(partial(ask, request)),
                ]
            )


def _in_pandas(records: list[dict[str, Any]]) -> pd.DataFrame:
    rows = pd.DataFrame(records)
    events = {"customer": rows.CustomerID, "basket": rows.InvoiceNo}
    events |= {"time": pd.to_datetime(rows.InvoiceDate), "amount": rows.Quantity * rows.UnitPrice}
    return summaries(pd.DataFrame(events), _END)


def _files(job: Callable[[], object]) -> int:
    seen: set[str] = set()
    sys.setprofile(lambda frame, *_: seen.add(frame.f_code.co_filename))
    try:
        job()
    finally:
        sys.setprofile(None)
    return sum(Path(name).is_relative_to(Path(hiernn.__file__).parent) for name in seen)
