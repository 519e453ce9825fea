"""Drift's hits and false alarms: the counts of docs/routine.md.

python scripts/measure_drift.py ROOT WORK counts

Runs that are in WORK already are used again.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from measure_next import Train, run_protocol

import hiernn

_BRIEF = ["model=small", "trainer.max_steps=60", "refit=false", "model.pretrained=null"]
_BRIEF += ["model.pretrained_size=null", "model.freeze_pretrained=false"]
_MONTHS = ("2011-08-01", "2011-09-01", "2011-10-01", "2011-11-01", "2011-12-01")
# For each table: its file, its key, a column of names, and one of numbers.
_TABLES = {
    "assist09": ("assist09/train.tsv.gz", "user_id", "skill_id", None),
    "tafeng": ("tafeng/baskets.csv.gz", "user_id", "product_id", None),
    "pbc2": ("pbc2/visits.csv", "id", None, "serBilir"),
    "taxi": ("taxi/train.csv.gz", "taxi", "event", "hours"),
}
_TESTS = {
    "physionet": "physionet2012/set-b",
    "csabstruct": "csabstruct/test.jsonl",
    "star": "star/test.jsonl.gz",
    "dailydialog": "dailydialog/test.jsonl.gz",
    "btc": "btc/test.conll.gz",
}

_Case = tuple[str, Any]  # what was done to an input, and the input


def _planted(
    rows: pd.DataFrame, key: str, names: str | None, numbers: str | None
) -> Iterator[_Case]:
    yield "histories cut short", rows.groupby(key).tail(2)
    if names:
        yield "renamed categories", rows.assign(**{names: "new " + rows[names].astype(str)})
    if numbers:
        yield "other units: 100 times", rows.assign(**{numbers: 100 * rows[numbers]})
    if column := names or numbers:
        yield "a column gone empty", rows.assign(**{column: None})


def _cases(root: Path, train: Train) -> Iterator[tuple[Path, list[_Case]]]:
    sales = pd.read_csv(root / "online_retail/online_retail.csv.gz", dtype={"StockCode": str})
    first, *later = (sales[sales.InvoiceDate < month] for month in _MONTHS)
    run = train(
        "retail", "experiment=online_retail", *_BRIEF, "future.val=[]", "future.test=[]", data=first
    )
    prices = later[0].UnitPrice.mask(later[0].InvoiceDate > "2011-08-25", 100 * later[0].UnitPrice)
    cases = [("other units: cents in the last week alone", later[0].assign(UnitPrice=prices))]
    cases += _planted(later[0], "CustomerID", "StockCode", "UnitPrice")
    yield run, [*(("ordinary", rows) for rows in later), *cases]
    for name, (file, key, *columns) in _TABLES.items():
        rows = pd.read_csv(root / file, sep="\t" if ".tsv" in file else ",")
        is_aside, own = rows[key].factorize()[0] % 3 == 0, ["data.folds=null", "data.test=null"]
        run = train(name, f"experiment={name}", *_BRIEF, *own, data=rows[~is_aside])
        yield run, [("ordinary", rows[is_aside]), *_planted(rows[is_aside], key, *columns)]
    for name, file in _TESTS.items():
        yield (
            train(name, f"experiment={name}", *_BRIEF, "data.test=null"),
            [("ordinary", root / file)],
        )


def counts(root: Path, train: Train) -> None:
    found = defaultdict(list)
    for run, cases in _cases(root, train):
        model = hiernn.load(run)
        for what, source in cases:
            moves = model.drift(source)
            found[what].append(
                [1, any(it["moved"] == "far" for it in moves), any(it["factor"] for it in moves)]
            )
    for what, each in found.items():
        print(
            "{}: {} cases, {} moved far, {} refused".format(
                what, *map(sum, zip(*each, strict=True))
            )
        )


if __name__ == "__main__":
    run_protocol([counts], __doc__)
