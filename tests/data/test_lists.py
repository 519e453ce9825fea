"""Lists in a cell, and several lists of codes beside each other."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiernn import HiernnError
from hiernn.data._parse.lists import bracketed
from tests.data.helpers import decoded, load
from tests.data.test_targets import targets

CODES = [f"K{number}" for number in range(9)]
WRITERS = {
    "pandas": str,
    "json": json.dumps,
    "postgres": lambda codes: "{" + ",".join(codes) + "}",
    "spark": lambda codes: "[" + ", ".join(codes) + "]",
    "numpy": lambda codes: str(np.array(codes)),
    "numpy values": lambda codes: str(list(np.array(codes))),
    "tuple": lambda codes: str(tuple(codes)),
    "bars": "|".join,
    "semicolons": "; ".join,
    "closed": lambda codes: "".join(f"{code};" for code in codes),
}


def visits(write=list):
    draw = random.Random(0)
    lists = [draw.sample(CODES, draw.randint(0, 3)) for _ in range(24)]
    return [
        {"who": at // 3, "ward": f"w{at % 2}", "codes": write(codes), "y": "pq"[at // 12]}
        for at, codes in enumerate(lists)
    ]


def saved(rows):
    pd.DataFrame(rows).to_csv("a.csv", index=False)
    return "a.csv"


def codes_of(data, loader=None):
    return [codes for sample in decoded(data, loader).values() for codes in sample["codes"]]


@pytest.mark.parametrize("writer", WRITERS)
def test_lists_in_cells_are_sets_or_else_the_items(writer, caplog):
    source, expected = saved(visits(WRITERS[writer])), [row["codes"] for row in visits()]
    for inputs, kind in ((["codes", "ward"], "bag"), (["codes"], "token")):
        data = load(source, val=visits(), allow_leakage=True, levels="who", inputs=inputs)
        assert data.schema.field_specs[0].kind == kind
        assert codes_of(data) == codes_of(data, data.val_dataloader()) == expected
    assert "lists" not in caplog.text
    data = load(
        source,
        inputs="ward",
        text="ward",
        target="codes",
        target_kind="set",
        id="who",
        batch_size=1,
    )
    found = sorted(sorted(labels or ()) for sample in targets(data) for labels in sample)
    assert found == sorted(map(sorted, expected))


def test_a_model_of_real_lists_reads_them_from_cells():
    data = load(
        visits(), val=saved(visits()), allow_leakage=True, levels="who", inputs=["codes", "ward"]
    )
    assert codes_of(data, data.val_dataloader()) == codes_of(data)


def test_cells_may_hold_vectors_nested_lists_and_labels():
    records = [
        {"x": [["a", "b"], ["c"]], "v": np.array([1.5, 2.0]), "y": ["p", "q"]},
        {"x": [[], ["it's", "d,e"], ["a"]], "v": np.array([-1.0, np.nan]), "y": ["q", None, "p"]},
    ]
    keys = {"inputs": ["x", "v"], "target": "y"}
    assert decoded(load(saved(records), **keys)) == decoded(load(records, **keys))


@given(
    st.lists(st.lists(st.text(st.characters(codec="utf-8"), max_size=4) | st.none(), max_size=3))
)
def test_any_strings_come_back_from_json_and_from_python(lists):
    assert bracketed(json.dumps(lists)) == bracketed(repr(lists)) == lists


@pytest.mark.parametrize(
    "cells",
    [
        ["[CLS]", "[SEP]", "[door closes]"],
        ["(0, 10]", "(10, 20]"],
        ['{"a": 1}', '{"b": 2}'],
        ["It rained all day; we stayed in and read", "She came; he left at once"],
        ["Mozilla (X11; Linux)", "Mozilla (X11; BSD)"],
        ["Smith, J", "Jones, K"],
    ],
)
def test_other_cells_are_not_lists(cells):
    rows = [{"who": 1, "x": cell} for cell in cells]
    assert load(rows, levels="who", inputs="x").schema.cells == {}


def test_a_key_declares_lists_or_denies_them(caplog):
    def read(write, **keys):
        keys = {"levels": "who", "inputs": ["codes", "ward"], "categorical": "codes"} | keys
        return codes_of(load(saved(visits(write)), **keys))

    expected = [row["codes"] for row in visits()]
    assert read("|".join, lists="codes:none") == list(map("|".join, expected))
    assert read(" ".join, lists="codes:space") == read(",".join, lists="codes") == expected
    assert not caplog.text
    assert read(",".join) == list(map(",".join, expected))
    assert "set data.lists=codes:comma or data.lists=codes:none" in caplog.text
    with pytest.raises(HiernnError, match="one of brackets, bar"):
        read("|".join, lists="codes:pipe", target="y")


@pytest.mark.parametrize("cell", ["['K1', 'K2'", "[1 2 ... 8 9]", "[['K1'], 'K2']"])
def test_a_broken_list_is_refused(cell):
    rows = visits(str)
    rows[5]["codes"] = cell
    with pytest.raises(HiernnError, match=r"a\.csv, line 7: field 'codes'"):
        load(saved(rows), levels="who", inputs="codes")


def two_lists(sizes):
    return [{"a": [["x"] * one], "b": [["y"] * other]} for one, other in sizes]


def test_lists_that_are_only_often_as_long_are_sets(caplog):
    def kind(records, **keys):
        return load(records, inputs=["a", "b"], **keys).schema.field_specs[1].kind

    unrelated, parallel = [(1, 1)] * 6 + [(2, 3), (3, 1), (2, 2)], [(1, 1), (2, 2), (3, 3)] * 40
    faulty = two_lists([*parallel, (2, 3)])
    assert kind(two_lists(unrelated)) == kind(faulty, sets="b") == "bag"
    assert kind(two_lists(parallel)) == "token"
    assert not caplog.text
    with pytest.raises(HiernnError, match=r"record 121: field 'b' has a list of 3.*data\.sets=b"):
        kind(faulty)
    often_alike = two_lists(parallel + [(2, 3)] * 20)
    assert kind(often_alike) == "bag"
    with pytest.raises(HiernnError, match="field 'b' has a list of 3 where 'a' has 2"):
        kind(often_alike, sequences="b")
