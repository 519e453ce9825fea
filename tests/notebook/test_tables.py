"""A run that was given DataFrames keeps them, for the commands that come later."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import as_table, is_saved_as, save_table
from hiernn.workflows import Leaderboard, Run
from tests.data.helpers import decoded, load
from tests.notebook import shop


def train(*overrides, **keywords):
    usual = {"data": shop.orders(), "inputs": "product", "target": "returned", **shop.KEYS}
    return hiernn.train([*shop.QUICK, *overrides], **usual | keywords)


def test_a_run_on_tables_resumes_evaluates_and_reports_without_them():
    tables = {
        "data": shop.orders(),
        "test": pl.from_pandas(shop.orders(rows=60)),
        "labels": pa.table(shop.labels()),
        "events": {"calls:day": shop.calls()},
        "join": shop.products(),
        "inputs": ["aisle", "topic", "table"],
        "target": "left",
    }
    whole = train("trainer.max_epochs=2", **tables, keep_tables=False)
    assert not (whole.path / "tables").exists()
    half = train(**tables)
    shutil.rmtree("cache")
    assert hiernn.train(resume=half, trainer={"max_epochs": 2}).metrics == whole.metrics
    assert hiernn.evaluate(checkpoint=half)["test/loss"] == whole.metrics["test/loss"]
    assert main(["report", str(half.path)]) == 0
    assert "cannot be read" not in (half.path / "report.html").read_text()


def test_a_table_may_be_given_again_and_its_copy_is_never_replaced():
    run = train(folder="run")
    copy = Path("run/tables/data.arrow")
    kept, changed = copy.read_bytes(), shop.orders().assign(product="a")
    with pytest.raises(HiernnError, match="already holds a run"):
        train(folder="run", data=changed)
    with pytest.raises(HiernnError, match="has changed"):
        hiernn.train(resume=run, data=changed)
    hiernn.train(resume=run, data=shop.orders())
    assert str(copy) in Path("run/config.yaml").read_text()
    assert copy.read_bytes() == kept


def test_a_refused_run_leaves_no_tables():
    with pytest.raises(HiernnError, match="no field 'nothing'"):
        train(inputs="nothing")
    assert not Path("outputs").exists()


def test_a_copy_is_read_as_its_table_is():
    frame = shop.orders().astype({"product": "category", "amount": object, "invoice": object})
    frame.loc[:4, "amount"], frame.loc[5, "amount"] = "NA", None
    frame.loc[frame.invoice == 3, "invoice"] = "C3"
    save_table(as_table(frame), Path("copy.arrow"))
    keys = {"inputs": ["product", "amount", "time"], "val_fraction": 0, **shop.KEYS}
    copied = load("copy.arrow", **keys)
    assert repr(decoded(copied)) == repr(decoded(load(frame, **keys)))
    assert "'amount': number" in copied.describe()


def test_a_table_with_nan_equals_its_copy():
    table, path = pa.table({"x": [1.0, float("nan")]}), Path("copy.arrow")
    save_table(table, path)
    assert is_saved_as(table, path)
    assert not is_saved_as(table.slice(1), path)


def test_a_sweep_takes_lists_and_shares_one_copy():
    settings = {"data": shop.orders(), "target": "returned", "folder": "sweep", **shop.KEYS}
    grid = {"inputs": [["product"], ["product", "amount"]], "model": ["small"], "seed": range(1)}
    board = hiernn.sweep(shop.QUICK, **settings, **grid)
    assert sorted(row["data.inputs"] for row in board.rows) == [
        "['product', 'amount']",
        "['product']",
    ]
    assert board.best.metrics["val/loss"] == min(row["val/loss"] for row in board.rows)
    assert list(Path("sweep").glob("**/*.arrow")) == [Path("sweep/tables/data.arrow")]
    assert hiernn.sweep(shop.QUICK, **settings, **grid) == board
    with pytest.raises(HiernnError, match="holds another job"):
        hiernn.sweep(shop.QUICK, **settings | {"data": shop.orders(rows=99)}, **grid)


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


def test_a_cell_shows_the_scores_and_keeps_text_as_text():
    text = "<img src=x>"
    metrics = {"val/auroc": 0.75, "val/auroc_low": 0.5, "val/auroc_high": 0.9, "val/count": 40}
    metrics |= {"baseline/val/auroc": 0.625, f"val/{text}/auroc": 0.25}
    page = Page(Run(Path(text), metrics, "It is better."))
    row = page.texts.index("AUROC")
    assert page.texts[row : row + 4] == ["AUROC", "0.750", "0.500 to 0.900", "0.625"]
    assert {f"Run {text}", text, "It is better."} <= set(page.texts)
    rows = [{"data.target": text, "runs": 2, "val/auroc": 0.75, "val/auroc_std": 0.01}]
    board = Page(Leaderboard(Path("sweep/leaderboard.csv"), rows, {}))
    assert {text, "0.750", "2 runs"} <= set(board.texts)
    assert "img" not in page.tags | board.tags
    assert "no held-out data" in Run(Path("run"), {})._repr_html_()


def test_a_run_keeps_no_column_that_it_does_not_read():
    run = train(data=shop.orders().assign(card="4111-1111"))
    (kept,) = (run.path / "tables").iterdir()
    assert "4111" not in str(pa.ipc.open_file(kept).read_all().to_pydict())
    with pytest.raises(HiernnError, match="lacks the values of 'card'"):
        train(data=str(kept), inputs="card")
