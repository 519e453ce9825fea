"""Settings as keywords or a dict give the config that the same arguments would."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.workflows import ConfigFiles, config_from
from hiernn.workflows._config.keywords import command_of
from tests.notebook import shop


def config(settings=(), **keywords):
    return config_from(command_of(settings, keywords, ConfigFiles()).arguments).config


def test_every_spelling_gives_the_config_of_the_command_line():
    typed = "model=small model.dropout=0.1 data.inputs=a,b data.train=a.csv seed=3 data.id=null"
    expected = config_from(typed.split()).config
    data = {"inputs": ["a", "b"], "train": "a.csv", "id": None}
    assert config({"model": "small", "model.dropout": 0.1, "data": data, "seed": 3}) == expected
    assert config("model=small seed=9", model={"dropout": 0.1}, data=data, seed=3) == expected
    keywords = {"model": "small", "model__dropout": np.float64(0.1), "seed": np.int64(3)}
    assert config(**keywords, inputs=pd.Index(["a", "b"]), data=Path("a.csv")) == expected


def test_times_spans_and_pairs():
    future = {
        "target": "any",
        "horizon": datetime.timedelta(28),
        "gap": pd.Timedelta("90min"),
        "val": [pd.Timestamp("2024-03-01", tz="Asia/Tokyo"), datetime.date(2024, 3, 2)],
        "test": np.array(["2024-05-01"], "datetime64[ns]"),
        "where": {"page": ["a", "b"]},
    }
    found = config(future=future, task={"class_weights": {True: 2, False: 1}})
    assert (found.future.horizon, found.future.gap) == ("28d", "5400s")
    assert found.future.val == ["2024-03-01T00:00:00+09:00", "2024-03-02"]
    assert found.future.test == ["2024-05-01"]
    assert found.future.where == ["page:a", "page:b"]
    assert found.task.class_weights == ["true:2", "false:1"]


@given(st.text("a ,[]'\"\\${}=:#é\n", min_size=1, max_size=8))
@example("weight [kg], net")
@example(r"\${seed}\\")
@example("null")
def test_text_is_taken_as_it_is(name):
    data = config(inputs=[name, "other"], id=name).data
    assert (data.inputs, data.id) == ([name, "other"], name)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_epochs": 3}, "no key 'max_epochs'. Did you mean 'trainer.max_epochs'"),
        ({"model": {"dropuot": 0.1}}, "Did you mean 'model.dropout'"),
        ({"seed": [0, 1]}, "seed takes one value.*hiernn.sweep"),
        ({"inputs": {"a", "b"}}, "data.inputs cannot be a set"),
        ({"inputs": shop.orders()}, "data.inputs cannot be a DataFrame"),
        ({"overrides": shop.orders()}, "Give data by keyword"),
        ({"join": [{"a": 1}]}, "data.join takes paths, DataFrames and Arrow tables, not a dict"),
    ],
)
def test_a_mistake_is_named(keywords, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train(**keywords)
    assert not Path("outputs").exists()


def test_inspect_gives_what_the_command_prints(capsys):
    shop.orders().to_parquet("orders.parquet")
    shop.products().to_parquet("products.parquet")
    typed = "data.train=orders.parquet data.join=products.parquet data.levels=customer data.inputs=aisle"
    assert main(["inspect", *typed.split()]) == 0
    printed = capsys.readouterr().out
    text = hiernn.inspect(
        data=shop.orders(), join=shop.products(), levels="customer", inputs="aisle"
    )
    assert "aisle" in text
    assert f"{text}\n" == f"{text!r}\n" == printed
