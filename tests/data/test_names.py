"""A name matches its category, label or key however it is respelled, and codes stay apart."""

import datetime
import random
import re

import numpy as np
import pytest

from hiernn import HiernnError
from hiernn.data._parse import matching
from hiernn.data._parse.matching import Matcher
from hiernn.tasks._classes import named_weights
from tests.data.helpers import decoded, load, write_text


@pytest.mark.parametrize(
    ("known", "name", "expected"),
    [
        (["TRUE", "FALSE", "unsure"], "true", "TRUE"),
        (["true", "false"], "1.0", "true"),
        (["true", "false"], "f", "false"),
        (["0", "1", ""], "False", "0"),
        (["0", "1", "2"], "true", None),
        (["0", "1"], "f", None),
        (["7", "V10"], "7.0", "7"),
        (["428.0", "V10"], "428", "428.0"),
        (["428", "428.0"], "428.00", None),
        (["250.10", "V10"], "250.1", "250.10"),
        (["250.1", "401.90"], "250.10", None),
        (["007", "012"], "7", "007"),
        (["007", "012"], "7.0", "007"),
        (["007", "07"], "7", None),
        (["007", "7"], "7.0", "7"),
        (["7", "12"], "007", "7"),
        (["7", "012"], "007", None),
        (["007"], '="007"', "007"),
        (["0.1"], str(float(np.float32(0.1))), "0.1"),
        (["0.123456789"], str(np.float32(0.123456789)), "0.123456789"),
        (["16777216"], "16777217", None),
        (["1234567.01"], "1234567.02", None),
        (["0.00001"], "1e-05", "0.00001"),
        (["100000"], "1E5", None),
        (["1.5", "1200"], "1,5", "1.5"),
        (["1.5", "1200"], "1,200", "1200"),
        (["2024-01-31"], "2024-01-31 00:00:00.000000", "2024-01-31"),
        (["2024-01-31 10:00:00Z"], "2024-01-31T11:00:00+01:00", "2024-01-31 10:00:00Z"),
        (["01/02/2024", "13/02/2024"], "2024-02-01", "01/02/2024"),
        (["2024-01-02"], "01/02/2024", None),
        (["tea cup"], " tea\N{NO-BREAK SPACE}cup  ", "tea cup"),
        (["A1"], "\N{FULLWIDTH LATIN CAPITAL LETTER A}1\N{ZERO WIDTH SPACE}", "A1"),
        (["a1"], "A1", None),
    ],
)
def test_a_name_matches_only_if_one_known_name_is_like_it(known, name, expected):
    (place,) = Matcher(known).places([name])
    assert [*known, None][place] == expected
    assert Matcher(known).places(known) == list(range(len(known)))


def table(name, **columns):
    rows = (",".join(map(str, row)) for row in zip(*columns.values(), strict=True))
    return write_text(name, ",".join(columns) + "\n" + "\n".join(rows) + "\n")


def test_respelled_and_unknown_values_are_counted_for_each_field(caplog):
    caplog.set_level("INFO")
    days = ["2024-01-31", "2024-02-29"]
    train = table("a.csv", id=[1, 1], code=["007", "012"], day=days, y=["TRUE", "TRUE"])
    leap = datetime.datetime(2024, 2, 29)
    val = [{"id": 2, "code": code, "day": leap} for code in (7, 7, 12, 99)]
    inputs = ["code", "day"]
    data = load(train, val=val, levels="id", inputs=inputs, categorical=inputs, depths="day:1")
    assert decoded(data, data.val_dataloader())["2"] == {
        "code": ["007", "007", "012", "<unknown>"],
        "day": ["2024-02-29"] * 4,
    }
    levels = {record.message.partition(",")[0]: record.levelname for record in caplog.records}
    assert levels["val has 1 unknown values of 'code' (25.0% of 4)"] == "WARNING"
    respelled = "val has 3 values of 'code' that training spelled another way (75.0% of 4)"
    assert levels[respelled] == "INFO"


def test_codes_that_training_has_stay_apart_even_if_one_is_too_rare():
    codes = ["428", "428", "428.0", "428.0", "7", "7", "007", "V45.1", "V45.1"]
    source = table("a.csv", id=[1] * 9, x=codes)
    data = load(source, levels="id", inputs="x", categorical="x", min_count=2)
    assert decoded(data)["1"]["x"] == [*codes[:6], "<unknown>", *codes[7:]]


def test_whole_numbers_with_and_without_a_point_are_one_unless_declared(caplog):
    source = table("a.csv", id=[1] * 3, x=["007", "428", "428.0"])
    assert decoded(load(source, levels="id", inputs="x"))["1"]["x"] == ["007", "428", "428"]
    assert "has both 428 and 428.0" in caplog.text
    assert decoded(load(source, levels="id", inputs="x", categorical="x"))["1"]["x"][2] == "428.0"


@pytest.mark.parametrize(
    ("written", "as_released", "in_val"),
    [
        (["FALSE", "TRUE"], "true", [0, 1]),
        (["2.0", "10.0"], "10", [2, 10]),
        (["01", "02"], "02", [1.0, 2.0]),
    ],
)
def test_labels_are_kept_as_written_and_match_other_spellings(written, as_released, in_val):
    val = [{"id": at, "x": "a b", "y": label} for at, label in enumerate(in_val)]
    source = table("a.csv", id=[8, 9], x=["a b", "c d"], y=written)
    data = load(source, val=val, id="id", inputs="x", target="y")
    assert data.schema.labels == data.schema.classes == written
    assert [found["target"] for found in decoded(data, data.val_dataloader()).values()] == written
    for name in (written[1], as_released):
        assert named_weights([f"{name}:5"], data.schema.target).tolist() == [1, 5]


def test_labels_keep_their_type():
    for labels in ([1.0, 2.0], [1, 2], [False, True]):
        data = load([{"x": ["a"], "y": label} for label in labels], inputs="x", target="y")
        assert repr(data.schema.labels) == repr(labels)


@pytest.mark.parametrize(("other", "expected"), [(0, [None, 0, 1]), (-50, [-100, -50, 1])])
def test_minus_100_is_unlabelled_unless_classes_are_negative(other, expected, caplog):
    caplog.set_level("INFO")
    data = load([{"x": ["a", "b", "c"], "y": [-100, other, 1]}], inputs="x", target="y")
    assert decoded(data)["0"]["target"] == expected
    assert ("1 labels of -100" in caplog.text) == (None in expected)


def test_label_and_lookup_tables_match_respelled_keys(caplog):
    caplog.set_level("INFO")
    ids, codes = ["007", "012", "5", "05"], ["428", "428.0", "250.10", "V1"]
    events = table("events.csv", id=ids, code=codes)
    labels = table("labels.csv", id=[7, 12, 5], y="pqp")
    lookup = table("codes.csv", code=["428", "428.0", "250.1"], kind="abc")
    data = load(
        events, levels="id", labels=labels, join=lookup, inputs="kind", target="y", depths="kind:1"
    )
    assert decoded(data) == {
        "007": {"kind": ["a"], "target": "p"},
        "012": {"kind": ["b"], "target": "q"},
        "5": {"kind": ["c"], "target": "p"},
        "05": {"kind": [""], "target": None},
    }
    assert "2 keys that labels.csv spells another way" in caplog.text
    assert "1 rows whose key codes.csv spells another way" in caplog.text


def test_a_label_row_never_goes_to_two_samples(monkeypatch):
    monkeypatch.setattr("hiernn.data._tables.sorting._BLOCK_ROWS", 2)
    monkeypatch.setattr("hiernn.data._tables.sorting._HELD_BYTES", 0)
    events = table("events.csv", id=["007", "8", "9", "7"], x="abcd")
    labels = table("labels.csv", id=[7, 8], y="pq")
    with pytest.raises(HiernnError, match="both the keys '007' and '7'"):
        load(events, levels="id", labels=labels, inputs="x", target="y")


def test_passing_over_settled_names_changes_no_match(monkeypatch):
    names = "0 1 7 07 7.0 -7 70 1e+1 10 1,000 1000 true TRUE t no a A a-1 sku7 2024-01-05 5Jan2024"
    names = [*names.split(), " a", "'7", "\N{FULLWIDTH DIGIT SEVEN}", "sku7 ", ""]
    draw = random.Random(0)
    knowns = [draw.sample(names, draw.randint(1, 5)) for _ in range(100)]
    quick = [matching.Matcher(known).places(names) for known in knowns]
    monkeypatch.setattr(matching, "_SETTLED", re.compile("(?!)"))
    assert quick == [matching.Matcher(known).places(names) for known in knowns]


def test_names_in_another_case_or_with_padding_are_one_unless_declared():
    names = ["basket", "basket", "Basket", "basket ", "a", "A"]
    train, val = [{"x": names}], [{"x": ["BASKET", "A"]}]
    data = load(train, val=val, inputs="x")
    assert decoded(data)["0"]["x"] == [*["basket"] * 4, "a", "A"]
    assert decoded(data, data.val_dataloader())["0"]["x"] == ["basket", "A"]
    assert "Basket" in decoded(load(train, inputs="x", categorical="x"))["0"]["x"]


def test_na_among_codes_is_a_class_only_where_that_is_settled():
    def labels(*cells, **keys):
        source = table("a.csv", x=["a b"] * len(cells), y=cells)
        return load(source, inputs="x", target="y", **keys).schema.labels

    assert labels("yes", "NA", "no") == ["no", "yes"]
    assert (
        labels("EU", "NA", "APAC", "")
        == labels("EU", "NA", "APAC", missing="NULL")
        == ["APAC", "EU", "NA"]
    )
    with pytest.raises(HiernnError, match=r"data\.missing=NA"):
        labels("EU", "NA", "APAC")


def test_a_schema_does_not_spell_a_name_that_is_too_rare():
    source = table("a.csv", id=[1] * 7, x=["Tea", "Tea", "TEA", "Straße", "STRASSE", "a", "a"])
    keys = {"levels": "id", "inputs": "x", "min_count": 3}
    data = load(source, **keys)
    assert decoded(data)["1"]["x"] == ["Tea"] * 3 + ["<unknown>"] * 4
    assert not re.search("(?i)stra", data.schema.model_dump_json())
    again = load(source, schema=data.schema, **keys)
    assert again.splits["train"].fingerprint == data.splits["train"].fingerprint


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["SKU-A", "SKU-B", "X"], ["p", "p", "q", ""]),
        (["SKU-A", "sku-a", "SKU-B"], ["p", "q", "", ""]),
    ],
)
def test_a_lookups_keys_match_in_any_case_unless_case_tells_them_apart(keys, expected):
    events = table("events.csv", id=[1] * 4, sku=["SKU-A", "sku-a", "sku-b", "x"])
    lookup = table("skus.csv", sku=keys, kind="pqr")
    assert decoded(load(events, levels="id", join=lookup, inputs="kind"))["1"]["kind"] == expected


def test_a_label_tables_keys_match_in_any_case_and_some_must_match():
    def labels(*ids):
        events = table("events.csv", id=["ab-1", "cd-2", "CD-2"], x="abc")
        keys = {"levels": "id", "inputs": "x", "target": "y", "depths": "x:1"}
        data = load(events, labels=table("labels.csv", id=ids, y="pq"), **keys)
        return {key: sample["target"] for key, sample in decoded(data).items()}

    assert labels("AB-1", "CD-2") == {"ab-1": "p", "CD-2": "q", "cd-2": None}
    with pytest.raises(HiernnError, match=r"'1', is one of the data's.*data\.labels_key"):
        labels(1, 2)
