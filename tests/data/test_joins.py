"""Joins, keys and rows that could be read wrongly in silence."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule
from tests.conftest import TINY
from tests.data.helpers import decoded, load, write_text

SALES = "id,who,product_id,price\n1,a,2,5\n2,a,2,6\n3,b,1,5\n4,b,2,5\n"
AISLES = {"a": {"aisle": ["tea", "tea"]}, "b": {"aisle": ["food", "tea"]}}
KEYS = {"levels": "who", "inputs": "aisle"}


def test_a_joins_key_can_be_named(caplog):
    caplog.set_level("INFO")
    sales = write_text("sales.csv", SALES)
    catalogue = write_text("catalogue.csv", "id,aisle\n1,food\n2,tea\n")
    with pytest.raises(HiernnError, match=r"data\.join_key"):
        load(sales, join=catalogue, **KEYS)
    assert decoded(load(sales, join=catalogue, join_key="product_id:id", **KEYS)) == AISLES
    assert "its 'id' is the data's 'product_id'" in caplog.text


@pytest.mark.parametrize(
    "table", ["id,aisle\n1,food\n2,tea\n", "product_id,price,aisle\n1,9,food\n2,9,tea\n"]
)
def test_a_key_that_the_tables_settle_needs_no_name(table):
    join = write_text("products.csv", table)
    assert decoded(load(write_text("sales.csv", SALES), join=join, **KEYS)) == AISLES


def orders():
    days = pd.date_range("2024-01-01", periods=30)
    rows = [(f"c{who}", day, 3.0 * (1 + who)) for day in days for who in range(4)]
    return pd.DataFrame(rows, columns=["who", "time", "total"]).rename_axis("order").reset_index()


def spend(data, future=None, **keys):
    """What the backtest says of its labels."""
    keys = {"levels": ["who", "order"], "order_by": "time", "inputs": "item"} | keys
    future = {"target": "sum:total", "horizon": "5d"} | (future or {})
    summary = DataModule(train=data, future=future, summaries=False, **keys).describe()
    (found,) = re.findall(r"test at .*", summary)
    return found


def test_an_orders_total_is_summed_once_and_its_status_holds_for_all_lines():
    lines = orders().merge(pd.DataFrame({"item": list("abc")}), how="cross")
    expected = spend(orders().assign(item=list("abc") * 40))
    orders().to_csv("orders.csv", index=False)
    assert spend(lines[["order", "item"]], join="orders.csv") == expected
    assert spend(lines[["order", "item"]], {"where": "item:c"}, join="orders.csv") == expected
    lines = lines.assign(total=lines.total / 3, status=np.where(lines.item == "a", "paid", None))
    assert spend(lines, {"where": "status:paid", "per": "total:row"}) == expected


def test_padding_is_no_part_of_a_key():
    rows = [
        {"who": who, "visit": visit, "x": x} for who, visit, x in ("a1p", ("a ", " 1", "q"), "a2p")
    ]
    assert decoded(load(rows, levels=["who", "visit"], inputs="x")) == {
        "a": {"x": [["p", "q"], ["p"]]}
    }


def test_null_is_no_key_unless_other_gaps_are_named():
    source = write_text("a.csv", "who,x\nNA,p\nNA,q\n")
    with pytest.raises(HiernnError, match=r"line 2: field 'who' is 'NA'.*missing_keys"):
        load(source, levels="who", inputs="x")
    assert list(decoded(load(source, levels="who", inputs="x", missing="NULL"))) == ["NA"]


def test_ties_that_would_show_a_forecast_its_future_are_refused():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"who": 0, "time": np.arange(120) // 2, "y": rng.choice(["p", "q"], 120)})
    keys = {"levels": "who", "order_by": "time", "inputs": "y", "target": "y", "target_shift": 1}
    load(rows, **keys)
    with pytest.raises(HiernnError, match="newest rows first"):
        load(rows[::-1], **keys)
    with pytest.raises(HiernnError, match="same 'time' nearly always have the same 'y'"):
        load(rows.assign(y=rows.y.to_numpy()[rows.time]), **keys)


def test_arrays_need_a_label_for_each_sample():
    np.save("x.npy", np.zeros((3, 4, 9)))
    np.save("y.npy", np.arange(9) % 2)
    with pytest.raises(HiernnError, match=r"3 samples, and y\.npy has 9 labels"):
        load("x.npy", labels="y.npy", inputs="x", target="y")


def test_the_clips_of_one_video_stay_in_one_split():
    for video in range(10):
        Path(folder := f"videos/{'ab'[video % 2]}").mkdir(parents=True, exist_ok=True)
        np.save(f"{folder}/{video}.npy", np.random.default_rng(video).normal(size=(6, 3, 2)))
    data = load("videos", inputs="x", target="folder", val_fraction=0.2)
    train, val = (set(data.datasets[split].samples.ids()) for split in ("train", "val"))
    assert val
    assert len(train) + len(val) == len(train | val) == 10


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    rows = orders().assign(item=list("abc") * 40, plan=["free", "paid"] * 60)
    customers = write_text(folder / "customers.csv", "who,income\nc0,1.5\nc1,2.5\nc2,7.5\nc3,4.5\n")
    keys = (
        "data.levels=who,order data.order_by=time data.inputs=item,plan,income future.target=any "
    )
    keys += f"future.where=item:a future.horizon=2d data.join={customers} trainer.max_epochs=1 report=false"
    return hiernn.train([*TINY, *keys.split(), f"hydra.run.dir={folder}/run"], data=rows), rows


def test_a_table_of_customers_is_given_again(shop):
    run, rows = shop
    model = hiernn.load(run)
    assert not model._model.schema.table.lookups[0].content
    with pytest.raises(HiernnError, match=r"'?income'? from customers\.csv.*data\.join again"):
        model.predict(rows, at="2024-02-01")
    assert len(model.predict(rows.assign(income=2.5), at="2024-02-01")) == 4
    assert hiernn.evaluate(checkpoint=run)["test/loss"] == pytest.approx(run.metrics["test/loss"])


def test_a_field_of_the_sample_may_not_change_before_the_cutoff(shop):
    run, rows = shop
    rows = rows[rows.who == "c0"].assign(income=1.5, plan=["free"] * 20 + ["paid"] * 10)
    assert hiernn.load(run).predict(rows, at="2024-01-15")
    with pytest.raises(HiernnError, match=r"data\.depths=plan:2"):
        hiernn.load(run).predict(rows, at="2024-02-01")


def test_a_stream_takes_one_new_group_of_its_own_sample(shop):
    run, rows = shop
    stream, own = hiernn.load(run).stream({"income": 1.5}), rows[rows.who == "c0"]
    stream.update(own[:1])
    state = stream.state_dict()
    for group, message in [
        (own[:1], "the group that the stream had last"),
        (own[1:3], "these rows are 2"),
        (rows[rows.who == "c2"][1:2], "one 'who'"),
        (own[1:2].assign(plan="paid"), "one 'plan'"),
    ]:
        with pytest.raises(HiernnError, match=message):
            hiernn.load(run).stream(state=state).update(group)
    stream.update(own[1:2])


def test_a_lookup_that_cannot_mean_what_is_asked_is_refused():
    rows = orders().assign(item=list("abc") * 40)
    limits = write_text("limits.csv", "who,limit\nc0,1.5\nc1,2.5\n")
    with pytest.raises(HiernnError, match="one value for each 'who'"):
        spend(rows, {"target": "sum:limit"}, join=limits)
    with pytest.raises(HiernnError, match=r"no 'item' of the data finds one in items\.csv"):
        load(rows, join=write_text("items.csv", "item,aisle\nA,x\nB,y\n"), **KEYS)


@pytest.mark.parametrize(
    ("key", "levels", "is_kept"),
    [
        ("item", ["who"], True),
        ("account", ["who"], False),
        ("order", ["who"], False),
        ("order", ["who", "order"], False),
    ],
)
def test_only_a_catalogue_travels(key, levels, is_kept):
    rows = orders().assign(item=list("abc") * 40, account=[f"IBAN{n % 8}" for n in range(120)])
    rows[[key]].drop_duplicates().eval("limit = index + 0.5").to_csv("table.csv", index=False)
    data = load(rows, levels=levels, inputs=["item", "limit"], join="table.csv")
    assert bool(data.schema.table.lookups[0].content) == is_kept
