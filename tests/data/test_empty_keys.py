"""Rows whose key is empty."""

import logging

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import decoded, load, write_text

ROWS = """customer,invoice,time,item
1,a,1,p
,b,soon,q
1,,3,r
2,c,4,s
NA,d,5,t
1,e,6,u
1,a,7,v
"""
KEYS = {"levels": ["customer", "invoice"], "order_by": "time", "inputs": "item"}


def test_an_empty_key_is_refused_with_the_way_out():
    with pytest.raises(HiernnError, match=r"line 3: field 'customer'.*data.missing_keys=skip"):
        load(write_text("a.csv", ROWS), **KEYS)


@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_with_an_empty_key_are_left_out(as_frame, caplog):
    caplog.set_level(logging.INFO)
    frame = pd.read_csv(path := write_text("a.csv", ROWS))
    kept = frame.dropna(subset=KEYS["levels"])
    expected = {
        str(int(customer)): {"item": rows.groupby("invoice")["item"].agg(list).tolist()}
        for customer, rows in kept.groupby("customer")
    }
    assert decoded(load(frame if as_frame else path, missing_keys="skip", **KEYS)) == expected
    assert "2 rows with no 'customer', left out" in caplog.text
    assert "1 rows with no 'invoice', left out" in caplog.text


def test_records_with_no_id_are_left_out():
    records = [{"id": None, "x": ["p"]}, {"id": "NA", "x": ["q"]}]
    assert decoded(load(records, id="id", inputs="x", missing_keys="skip")) == {"NA": {"x": ["q"]}}


def test_a_source_with_no_keys_at_all_has_no_samples():
    with pytest.raises(HiernnError, match="no samples"):
        load(write_text("a.csv", "id,x\n,p\n,q\n"), levels="id", inputs="x", missing_keys="skip")


def test_predict_and_evaluate_can_skip_what_training_did_not_have():
    clean = "id,x,y\n" + "".join(f"{n % 8},p{n % 3},{n % 2}\n" for n in range(24))
    write_text("clean.csv", clean)
    write_text("guests.csv", clean + ",p0,1\n")
    keys = ["data.train=clean.csv", "data.levels=id", "data.inputs=x", "data.target=y"]
    run = hiernn.train([*keys, *TINY, "trainer.max_epochs=1"])
    checkpoint, skip = f"checkpoint={run.path}", "data.missing_keys=skip"
    assert main(["predict", checkpoint, "input=clean.csv", "output=a.csv"]) == 0
    assert main(["predict", checkpoint, "input=guests.csv", "output=b.csv", skip]) == 0
    assert pd.read_csv("a.csv").equals(pd.read_csv("b.csv"))
    assert main(["evaluate", checkpoint, "data.test=guests.csv", "data.allow_leakage=true"]) != 0
    assert (
        main(["evaluate", checkpoint, "data.test=guests.csv", "data.allow_leakage=true", skip]) == 0
    )


def test_label_rows_with_no_key_are_left_out_too():
    write_text("y.csv", "customer,y\n1,a\n,a\n2,b\n")
    data = load(write_text("a.csv", ROWS), labels="y.csv", target="y", missing_keys="skip", **KEYS)
    assert {key: sample["target"] for key, sample in decoded(data).items()} == {"1": "a", "2": "b"}
