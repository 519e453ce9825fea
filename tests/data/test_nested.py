"""Nested records: JSON, Parquet, arrays, text files, and tables in memory."""

import bz2
import gzip
import json
import lzma
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from hiernn import HiernnError
from tests.data.helpers import decoded, load, write_jsonl, write_text

RECORDS = [
    {"id": "a", "sentences": ["The cat sat.", "", "Don’t go"], "label": "x"},
    {"id": "b", "sentences": [], "label": "y"},
    {"id": "c", "sentences": ["Café 12"], "label": None},
]
EXPECTED = {
    "a": {"sentences": [["the", "cat", "sat", "."], [], ["don't", "go"]], "target": "x"},
    "b": {"sentences": [], "target": "y"},
    "c": {"sentences": [["café", "12"]], "target": None},
}
KEYS = {"inputs": "sentences", "target": "label", "id": "id"}
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.jsonl", b"\n" + LINES.replace("\n", "\r\n\r\n").strip().encode("utf-8-sig")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.jsonl", LINES.encode("utf-16-be")),
        ("a.jsonl", LINES.encode("cp1252")),
        ("a.jsonl", LINES.replace("é", "e\u0301").encode()),
        ("a.jsonl", LINES.replace('"sentences"', '"Sentences "').encode()),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("a.jsonl.bz2", bz2.compress(LINES.encode())),
        ("a.jsonl.xz", lzma.compress(LINES.encode())),
        ("a.json", LINES.encode()),
        ("a.json", json.dumps(RECORDS).encode()),
        ("a.json", json.dumps(RECORDS, indent=1).encode()),
        ("a.data", LINES.encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_however_it_is_saved(name, content):
    Path(name).write_bytes(content)
    assert decoded(load(name, **KEYS)) == EXPECTED


@pytest.mark.parametrize("convert", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_tables_in_memory(convert):
    assert decoded(load(convert(RECORDS), **KEYS)) == EXPECTED


@pytest.mark.parametrize(
    "source", ["parts", "parts/*.jsonl", ["parts/0.jsonl", "parts/[12].jsonl"]]
)
def test_folders_globs_and_lists(source):
    for index, record in enumerate(RECORDS):
        write_jsonl(f"parts/{index}.jsonl", [record])
    write_text("parts/.DS_Store", "\0")
    assert decoded(load(source, **KEYS)) == EXPECTED


def test_a_reader_of_ones_own_and_an_edit_to_it(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write_text(
        "own_format.py",
        "def read(path):\n    for line in open(path):\n        yield {'x': line.split()[1:], 'y': line[0]}\n",
    )
    source = write_text("a.own", "p u v\nq w\n")
    assert decoded(load(source, reader="own_format:read", inputs="x", target="y")) == {
        "0": {"x": ["u", "v"], "target": "p"},
        "1": {"x": ["w"], "target": "q"},
    }
    write_text("own_format.py", Path("own_format.py").read_text().replace("[1:]", "[-1:]"))
    monkeypatch.delitem(sys.modules, "own_format")
    edited = decoded(load(source, reader="own_format:read", inputs="x", target="y"))
    assert edited["0"]["x"] == ["v"]
    with pytest.raises(HiernnError, match="Did you mean 'read'"):
        load(source, reader="own_format:raed", inputs="x")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_lists_of_objects_with_fields_at_every_level(suffix):
    records = [
        {
            "age": 61,
            "y": True,
            "visits": [
                {"codes": ["007", "7"], "bp": 1.5, "note": "felt very well"},
                {"codes": [], "bp": None, "note": None},
            ],
        },
        {"age": None, "y": False, "visits": [{"codes": ["7"], "bp": 2.5, "note": "ill"}]},
    ]
    write_jsonl("a.jsonl", records)
    parquet.write_table(pa.Table.from_pylist(records), "a.parquet")
    data = load(
        f"a.{suffix}", inputs=["visits.codes", "visits.bp", "visits.note", "age"], target="y"
    )
    assert decoded(data) == {
        "0": {
            "visits.codes": [["007", "7"], []],
            "visits.bp": [1.5, None],
            "visits.note": [["felt", "very", "well"], []],
            "age": 61,
            "target": True,
        },
        "1": {
            "visits.codes": [["7"]],
            "visits.bp": [2.5],
            "visits.note": [["ill"]],
            "age": None,
            "target": False,
        },
    }


def specs(records, **settings):
    return [(spec.kind, spec.depth) for spec in load(records, **settings).schema.field_specs]


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        ([[[1, 2], [3, 4]], [[5, 6]]], {}, ("token", 2)),
        ([[[1, 2], [3, 4]], [[5, 6]]], {"numeric": "x"}, ("vector", 1)),
        ([[[1.5, 2], [3, 4]], [[5, 6]]], {}, ("vector", 1)),
        ([[[1.5, 2], [3, 4]], [[5, 6]]], {"vectors": False}, ("vector", 2)),
        ([[[1.5], [3, 4]], [[5, 6, 7]]], {}, ("vector", 2)),
        ([[1.5, 2], [3, 4]], {}, ("vector", 1)),
        ([[[[1.5, 2]], []], [[[5, 6]]]], {}, ("vector", 2)),
        ([["a", "b"], ["c"]], {}, ("token", 1)),
        ([["a", "b"], ["c"]], {"text": "x"}, ("token", 2)),
        ([["a b", "c"], ["d e"]], {}, ("token", 2)),
        ([["a b", "c"], ["d e"]], {"categorical": "x"}, ("token", 1)),
        ([["250.01"], ["250.10"]], {}, ("token", 1)),
    ],
)
def test_types_are_inferred_and_can_be_overridden(values, settings, expected):
    assert specs([{"x": value} for value in values], inputs="x", **settings) == [expected]


def test_a_type_is_decided_by_the_whole_file():
    source = write_jsonl("a.jsonl", [{"x": []}] * 30 + [{"x": [1, 2]}] * 900 + [{"x": [1.6]}])
    assert decoded(load(source, inputs="x"))["930"] == {"x": [1.6]}


def test_a_second_list_of_another_length_is_a_set():
    records = [
        {"codes": [["a", "b"], ["c"]], "drugs": [["p"], []]},
        {"codes": [["a"]], "drugs": [["q", "r"]]},
    ]
    data = load(records, inputs=["codes", "drugs"])
    assert [spec.kind for spec in data.schema.field_specs] == ["token", "bag"]
    assert list(decoded(data).values()) == records


@pytest.mark.parametrize(
    ("labels", "depth"), [([1, 0], 0), ([[1, None], [0]], 1), ([[[1, 0], [1]], [[0]]], 2)]
)
def test_the_targets_depth_says_what_is_labelled(labels, depth):
    data = load(
        [{"x": x, "y": y} for x, y in zip([[[4, 5], [6]], [[7]]], labels, strict=True)],
        inputs="x",
        target="y",
    )
    assert data.schema.target_depth == depth
    assert [sample["target"] for sample in decoded(data).values()] == labels


def test_a_null_list_of_labels_leaves_its_groups_unlabelled():
    data = load(
        [{"x": [[1], [2]], "y": None}, {"x": [[1], [2]], "y": ["a", "b"]}], inputs="x", target="y"
    )
    assert decoded(data)["0"]["target"] == [None, None]


def test_a_folder_per_class_of_text_files():
    write_text("reviews/pos/1.txt", "Mr. Smith is good! Very<br /><br />good")
    write_text("reviews/neg/2.txt", "")
    keys = {"inputs": "text", "target": "folder"}
    assert decoded(load("reviews", tokenize=["sentences", "words"], **keys)) == {
        "1": {
            "text": [["mr", ".", "smith", "is", "good", "!"], ["very"], ["good"]],
            "target": "pos",
        },
        "2": {"text": [], "target": "neg"},
    }


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["words"], ["hé", "你好", ".", "b", "😀"]),
        (["lines", "words"], [["hé", "你好", "."], ["b", "😀"]]),
        (["characters"], list("Hé 你好.\n\nb 😀")),
        (["lines", "words", "characters"], [[["h", "é"], ["你", "好"], ["."]], [["b"], ["😀"]]]),
    ],
)
def test_ways_to_split_text(steps, expected):
    assert (
        decoded(load([{"x": "Hé 你好.\n\nb 😀"}], inputs="x", tokenize=steps))["0"]["x"] == expected
    )


def test_a_flat_sequence_folds_into_groups_with_its_labels():
    data = load(
        [{"x": list("abcde"), "y": [0, 1, 0, 1, 1]}, {"x": [], "y": []}],
        inputs="x",
        target="y",
        group_size=2,
        spelling="none",
    )
    assert decoded(data) == {
        "0": {"x": [["a", "b"], ["c", "d"], ["e"]], "target": [[0, 1], [0, 1], [1]]},
        "1": {"x": [], "target": []},
    }


@pytest.mark.parametrize("order", ["C", "F"])
def test_dense_arrays(order):
    x, y = np.arange(24, dtype=">f4").reshape(2, 2, 3, 2).copy(order), np.array([3, 5])
    np.savez_compressed("both.npz", x=x, y=y)
    np.save("x.npy", x)
    np.save("y.npy", y)
    expected = {
        str(i): {"x": [[tuple(item) for item in group] for group in x[i].tolist()], "target": y[i]}
        for i in (0, 1)
    }
    assert decoded(load("both.npz", inputs="x", target="y")) == expected
    assert decoded(load("x.npy", labels="y.npy", inputs="x", target="y")) == expected


def test_timestamps_become_gaps():
    times = [["2024-01-01T00:00:00Z", "2024-01-01T01:00:10+01:00"], ["2024-01-01T00:01:50Z"]]
    gaps = decoded(load([{"t": times}], inputs="t"))["0"]["t"]
    assert gaps == [[0, round(math.log1p(10), 3)], [round(math.log1p(100), 3)]]


GOOD = '{"x": [[1.5, 2], [3, 4]], "y": ["a", "b"]}\n' * 9


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": [[1, 2]], "y": ["a"]', "is not valid JSON"),
        ('{"x": [[1, 2]], "x": [], "y": ["a"]}', "'x' appears twice"),
        ("[1, 2]", "is a list"),
        ('{"y": ["a"]}', "has no field 'x'"),
        ('{"x": [[1, 2]], "y": ["a", "b"]}', "field 'y' has a list of 2 where 'x' has 1"),
        ('{"x": [[1, 2]], "y": "a"}', "field 'y' (mixes lists|has lists 0 deep)"),
        (
            '{"x": [[1, 2, 3]], "y": ["a"]}',
            "field 'x' has 3 numbers where most of its vectors have 2",
        ),
        ('{"x": [[1, Infinity]], "y": ["a"]}', "field 'x' is inf"),
        ('{"x": [[1, 1e39]], "y": ["a"]}', "field 'x' is 1e.39, which is infinite or too large"),
        ('{"x": [[1, "two"]], "y": ["a"]}', "field 'x' is 'two', which is not a number"),
        ('{"x": [[{"a": 1}]], "y": ["a"]}', "field 'x' holds objects"),
        ('{"x": [[1, 2]], "y": ["\\ud800"]}', "field 'y' holds half of a surrogate pair"),
        ("[" * 100_000, "past the limit of 8 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_named_by_file_line_and_field(line, message):
    with pytest.raises(HiernnError, match=rf"bad.jsonl, line 11.*{message}"):
        load(write_text("bad.jsonl", f"{GOOD}\n{line}\n{GOOD}"), inputs="x", target="y")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "no samples"),
        ("a.jsonl.gz", gzip.compress(GOOD.encode())[:-12], "cut short"),
        ("a.jsonl", '{"x": ["é"]}\n'.encode() + b'{"x": ["\xe9"]}\n', "line 2 is not valid utf-8"),
        ("a.json", b'[{"x": [1]},\n{"x": [2]}', "ends before its list"),
        ("a.parquet", b"PAR1 cut", "not a whole Parquet file"),
        ("a.npz", b"PK", "not a whole .npz"),
        ("a.bin", bytes(range(200)), "not text"),
        ("a.jsonl", b'{"x": 1}\n', "no sequence"),
        ("a.jsonl", b'{"xx": [1]}\n', "Did you mean 'xx'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(HiernnError, match=message):
        load(name, inputs="x")


def test_limits_on_depth_classes_and_record_size(monkeypatch):
    with pytest.raises(HiernnError, match="line 1: field 'x' is nested past the limit of 8 levels"):
        load(write_text("deep.jsonl", '{"x": ' + "[" * 20 + "]" * 20 + "}"), inputs="x")
    with pytest.raises(HiernnError, match=r"record 10001: field 'y'.*limit of 10,000 classes"):
        load([{"x": [1], "y": index} for index in range(10_500)], inputs="x", target="y")
    monkeypatch.setattr("hiernn.data._limits.MOST_RECORD_CHARACTERS", 100)
    with pytest.raises(HiernnError, match="line 2 reaches the limit"):
        load(write_jsonl("a.jsonl", [{"x": [1]}, {"x": [1] * 100}]), inputs="x")


def test_quoted_numbers_are_numbers_if_they_have_fractions():
    records = [{"x": ["a"], "age": "31"}, {"x": ["b"], "age": "45.5"}]
    assert [sample["age"] for sample in decoded(load(records, inputs=["x", "age"])).values()] == [
        31,
        45.5,
    ]


def test_a_typographers_punctuation_is_the_plain_one():
    assert decoded(load([{"text": "“It’s” – so"}], inputs="text"))["0"]["text"] == [
        '"',
        "it's",
        '"',
        "-",
        "so",
    ]


def test_the_schema_says_which_input_leads():
    schema = load([{"age": 3.5, "words": [["a"], ["b"]]}], inputs=["age", "words"]).schema
    assert schema.field_specs[schema.leader].name == "words"
