"""Several event tables, against the one table that pandas merges them into."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch.testing import assert_close

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import content, decoded, load, write_text

INPUTS = ["table", "product", "amount", "page", "time"]
START = pd.Timestamp("2024-03-01")


def tables(seed=0):
    """Orders with timestamps, visits with days, and calls with milliseconds since 1970."""
    rng = np.random.default_rng(seed)

    def times(count, step):
        return START + pd.to_timedelta(rng.integers(0, 24 * 28 // step, count) * step, "h")

    orders = pd.DataFrame({"customer": rng.integers(0, 9, 60), "time": times(60, 6)})
    orders["invoice"] = rng.choice(list("ab"), 60)
    orders["product"], orders["amount"] = rng.choice(list("pqr"), 60), rng.normal(size=60).round(2)
    visits = pd.DataFrame({"customer": rng.integers(0, 12, 70), "day": times(70, 24)})
    visits["page"] = rng.choice(list("xyz"), 70)
    calls = pd.DataFrame({"customer": rng.integers(0, 12, 20), "at": times(20, 12)})
    calls["amount"] = rng.normal(size=20).round(2)
    return orders, visits, calls


def save(orders, visits, calls, prefix=""):
    orders.to_csv(f"{prefix}orders.csv", index=False, sep=";", decimal=",")
    visits.to_csv(f"{prefix}visits.csv", index=False, sep=";", date_format="%d/%m/%Y")
    counts = (calls["at"] - pd.Timestamp(0)) // pd.Timedelta("1ms")
    calls.assign(at=counts).to_parquet(f"{prefix}calls.parquet")
    return [f"{prefix}visits.csv:day", f"{prefix}calls.parquet:at"]


def merged(orders, visits, calls):
    parts = {"orders": orders, "visits": visits, "calls": calls}
    rows = pd.concat(
        part.rename(columns={"day": "time", "at": "time"}).assign(table=name)
        for name, part in parts.items()
    ).reset_index(drop=True)
    own_group = rows["table"] + rows["time"].astype(str)
    return rows.assign(invoice=rows["invoice"].fillna(own_group))


@pytest.mark.parametrize("inner", [[], ["invoice"], ["time:1w"], ["time:1w", "invoice"]], ids=str)
@pytest.mark.parametrize("seed", range(2))
def test_event_tables_are_read_as_their_merged_table_is(inner, seed):
    parts = tables(seed)
    keys = {"levels": ["customer", *inner], "order_by": "time", "inputs": INPUTS}
    events = save(*parts)
    found, expected = load("orders.csv", events=events, **keys), load(merged(*parts), **keys)
    assert len(decoded(found)) == 12
    assert decoded(found) == decoded(expected)
    assert_close(content(found), content(expected))


def test_a_key_that_two_tables_have_makes_groups_of_each():
    orders = write_text("orders.csv", "id,invoice,t,n,x\n1,a,1,2,p\n1,a,1,1,q\n1,b,5,1,r\n")
    returns = write_text("returns.csv", "id,invoice,t,x\n1,a,9,s\n1,a,1,t\n")
    keys = {"levels": ["id", "invoice"], "order_by": ["t", "n"], "inputs": "x"}
    data = load(orders, events=f"{returns}:t", **keys)
    assert decoded(data)["1"]["x"] == [["q", "p"], ["t", "s"], ["r"]]


def test_times_with_no_zone_share_that_of_the_other_table():
    orders = write_text("a.csv", "id,t,x\n1,2024-03-01T10:00+09:00,p\n1,2024-03-01T12:00+09:00,r\n")
    visits = write_text("b.csv", "id,t,x\n1,2024-03-01 11:00,q\n")
    data = load(orders, events=f"{visits}:t", levels="id", order_by="t", inputs="x")
    assert decoded(data)["1"]["x"] == ["p", "q", "r"]


def test_each_table_keeps_its_own_decimal_mark():
    write_text("a.csv", 'id,t,amount\n1,1,2.5\n1,3,"1,500"\n')
    write_text("b.csv", "id;t;amount\n1;2;0,25\n1;4;1,500\n")
    write_text("later.csv", "id;t;amount\n1;2;1,250\n")
    keys = {"levels": "id", "order_by": "t", "inputs": "amount"}
    data = load("a.csv", events="b.csv:t", **keys)
    assert decoded(data)["1"]["amount"] == pytest.approx([2.5, 0.25, 1500, 1.5], abs=0.01)
    later = load(None, test="a.csv", events="later.csv:t", schema=data.schema, **keys)
    found = decoded(later, later.test_dataloader())["1"]["amount"]
    assert found == pytest.approx([2.5, 1.25, 1500], abs=0.01)


def test_given_splits_take_only_their_own_keys(caplog):
    caplog.set_level(logging.INFO)
    write_text("train.csv", "id,t,x\n1,1,p\n1,3,q\n")
    write_text("test.csv", "id,t,x\n2,1,p\n")
    write_text("more.csv", "id,t,x\n1,2,q\n2,2,q\n3,2,q\n")
    keys = {"events": "more.csv:t", "levels": "id", "order_by": "t", "inputs": ["table", "x"]}
    assert list(decoded(load("train.csv", **keys))) == ["1", "2", "3"]
    data = load("train.csv", test="test.csv", **keys)
    assert decoded(data) == {"1": {"table": ["train", "more", "train"], "x": ["p", "q", "q"]}}
    assert decoded(data, data.test_dataloader()) == {
        "2": {"table": ["train", "more"], "x": ["p", "q"]}
    }
    assert "2 rows of more.csv whose 'id' is not in train.csv, left out" in caplog.text


def test_a_changed_event_table_is_read_again():
    write_text("a.csv", "id,t,x\n1,2,p\n")
    keys = {"levels": "id", "order_by": "t", "inputs": "x"}
    for row, time, expected in [("1,3,q", "t", "qp"), ("1,3,q", "u", "pq"), ("1,3,r", "u", "pr")]:
        write_text("b.csv", f"id,t,u,x\n1,{row}\n")
        assert decoded(load("a.csv", events=f"b.csv:{time}", **keys))["1"]["x"] == list(expected)


@pytest.mark.parametrize(
    ("other", "changes", "message"),
    [
        ("id,t\n1,45000\n", {}, "'a:t' holds dates and 'b:t' holds plain numbers"),
        ("id,t\n1,10:30\n", {}, "'b:t' holds durations"),
        ("id,t\n1,2024-01-01\n1,\n", {}, "b.csv, line 3: field 't' is missing"),
        ("id,t\n1,2024-01-01\n,2024-01-01\n", {}, "b.csv, line 3.*data.missing_keys"),
        ("who,t\n1,2024-01-01\n", {}, "b.csv.* has no field 'id'"),
        ("id,when\n1,2024-01-01\n", {}, "b.csv.* has no field 't'"),
        ("id,t,table\n1,2024-01-01,4\n", {"inputs": "table"}, "b.csv has a column 'table'"),
        ("id,t\n", {"inputs": "y"}, "has no field 'y'"),
        ("id,t\n", {"events": "b.csv"}, "PATH:TIME_COLUMN"),
        ("id,t\n", {"events": "a.csv:t"}, "Two event tables are named 'a'"),
        ("id,t\n", {"order_by": []}, "set data.levels and data.order_by"),
        ("id,t\n", {"levels": ["id", "x:1d"]}, "a bucket is one of 't'"),
    ],
)
def test_what_cannot_be_merged_is_refused(other, changes, message):
    write_text("a.csv", "id,t,x\n1,2024-01-02,p\n1,2024-01-03,q\n")
    write_text("b.csv", other)
    keys = {"events": "b.csv:t", "levels": "id", "order_by": "t", "inputs": "x"}
    with pytest.raises(HiernnError, match=message):
        load("a.csv", **keys | changes)


def chances(records):
    return {str(record["id"]): record["probabilities"]["1"] for record in records}


def test_a_model_of_several_tables_resumes_scores_predicts_streams_and_exports():
    parts = orders, visits, calls = tables()
    Path("root").mkdir()
    save(*parts, prefix="root/")
    labels = write_text("y.csv", "customer,y\n" + "".join(f"{n},{n % 2}\n" for n in range(12)))
    keys = "data.root=root data.train=orders.csv data.events=visits.csv:day,calls.parquet:at "
    keys += f"data.levels=customer,invoice data.order_by=time data.inputs={','.join(INPUTS)} "
    keys += "data.labels=../y.csv data.target=y trainer.max_epochs=1 report=false model.causal=true"
    run = hiernn.train([*keys.split(), *TINY])
    hiernn.train([f"resume={run.path}", "trainer.max_epochs=2"])

    # New files have other names, and dates in which the day and the month could change places.
    visits = visits[visits["day"].dt.day <= 12]
    orders = orders.assign(invoice=orders["time"].astype(str))
    events = save(orders, visits, calls, prefix="new_")
    model = hiernn.load(run)
    expected = chances(model.predict("new_orders.csv", events=events))
    frames = {"calls:at": calls, "visits:day": visits}
    assert chances(model.predict(orders, events=frames)) == pytest.approx(expected)
    assert chances(model.predict(orders, events=frames | {"calls:at": calls[:0]})) != expected
    without_visits = chances(model.predict(orders, events=frames | {"visits:day": visits[:0]}))
    assert chances(model.predict(orders, events=frames | {"visits:day": []})) == without_visits

    stream, rows = model.stream(), merged(orders, visits, calls).query("customer == 3")
    other_stream = model.stream()
    for _, group in rows.sort_values("time", kind="stable").groupby("invoice", sort=False):
        time = {"orders": "time", "visits": "day", "calls": "at"}[group["table"].iloc[0]]
        own = group.drop(columns="table").rename(columns={"time": time}).dropna(axis=1)
        if time == "day":
            own["day"] = own["day"].dt.strftime("%d/%m/%Y")
        if time == "time":
            own["amount"] = own["amount"].astype(str).str.replace(".", ",")
        answer = stream.update(own)
        assert other_stream.update(group) == answer
    assert answer["probabilities"]["1"] == pytest.approx(expected["3"], abs=1e-5)

    checkpoint, given = f"checkpoint={run.path}", f"data.events={','.join(events)}"
    assert main(["export", checkpoint, "output=model.onnx"]) == 0
    exported = hiernn.load_onnx("model.onnx").predict("new_orders.csv", events=events)
    assert chances(exported) == pytest.approx(expected, abs=1e-5)
    assert main(["predict", checkpoint, "input=new_orders.csv", given, "output=p.csv"]) == 0
    assert len(pd.read_csv("p.csv")) == len(expected)
    scored = [checkpoint, "data.test=new_orders.csv", f"data.labels={labels}"]
    assert hiernn.evaluate([*scored, given])["test/count"] == 12
    for attempt in (lambda: hiernn.evaluate(scored), lambda: model.predict(orders)):
        with pytest.raises(HiernnError, match=r"data.events=visits.csv:day,calls.csv:at"):
            attempt()


def test_tables_in_memory_train_as_files_do():
    parts = orders, visits, calls = tables()
    keys = {"levels": ["customer", "invoice"], "order_by": "time", "inputs": INPUTS[1:]}
    from_files = load("orders.csv", events=save(*parts), **keys)
    from_frames = load(orders, events={"visits:day": visits, "calls:at": calls}, **keys)
    assert decoded(from_frames) == decoded(from_files)
    given = "data.levels=customer data.order_by=time data.inputs=page data.target=product"
    overrides = [*given.split(), *TINY, "trainer.max_epochs=1", "report=false"]
    run = hiernn.train(overrides, data=orders, events={"visits:day": visits}, keep_tables=False)
    with pytest.raises(HiernnError, match=r"data.events was given in memory"):
        hiernn.train([f"resume={run.path}", "trainer.max_epochs=2"], data=orders)


def test_a_question_about_one_table_is_answered_from_all():
    parts = orders, _, _ = tables()
    keys = (
        f"data.train=orders.csv data.events={','.join(save(*parts))} data.levels=customer,time:1d "
    )
    keys += f"data.inputs={','.join(INPUTS)} future.target=sum:amount future.where=table:orders "
    keys += "future.horizon=5d future.val=2024-03-15 future.test=2024-03-20 trainer.max_epochs=1"
    run = hiernn.train([*keys.split(), *TINY, "report=false"])
    cutoff, rows = pd.Timestamp("2024-03-20"), merged(*parts)
    asked = rows[rows["time"] < cutoff]["customer"].unique()
    window = orders[orders["time"].between(cutoff, cutoff + pd.Timedelta("5D"), "left")]
    spend = window.groupby("customer")["amount"].sum().reindex(asked, fill_value=0)

    model, frames = hiernn.load(run), {"visits:day": parts[1], "calls:at": parts[2]}
    answers = model.predict(orders, events=frames, at="2024-03-20")
    predicted = pd.Series({int(answer["id"]): answer["prediction"] for answer in answers})
    assert run.metrics["test/count"] == len(asked) == len(predicted)
    assert run.metrics["test/mae"] == pytest.approx((predicted - spend).abs().mean(), abs=1e-4)


def test_tables_with_no_key_in_common_are_refused():
    write_text("orders.csv", "id,time,item\n1,2024-03-01,milk\n")
    write_text("returns.csv", "id,time,item\nc1,2024-03-03,rye\n")
    with pytest.raises(HiernnError, match=r"No 'id' of returns\.csv is in orders\.csv"):
        load("orders.csv", events="returns.csv:time", levels="id", order_by="time", inputs="item")
