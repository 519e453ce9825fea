"""What other programs put into tables and folders, which is read rightly or refused."""

import sqlite3
import uuid
import zipfile
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from hiernn import HiernnError
from hiernn.data._read import identify
from tests.data.helpers import write_text
from tests.data.reading import read_columns


@pytest.mark.parametrize("form", ["parquet", "dicts", "frame"])
@pytest.mark.parametrize("are_bytes", [False, True])
def test_uuids_are_their_text(form, are_bytes):
    keys = [uuid.UUID(int=7), None]
    parquet.write_table(pa.table({"k": pa.array([keys[0].bytes, None], pa.uuid())}), "t.parquet")
    records = [{"k": key and key.bytes if are_bytes else key} for key in keys]
    source = {"parquet": "t.parquet", "dicts": records, "frame": pd.DataFrame(records)}[form]
    assert read_columns(source, ["k"])["k"] == [str(keys[0]), None]


@pytest.mark.parametrize("frequency", ["h", "D", "W", "M", "Q"])
def test_a_period_is_its_start(frequency):
    periods = pd.Series([datetime(2024, 5, 8, 9), None]).dt.to_period(frequency)
    (frame := pd.DataFrame({"t": periods})).to_parquet("t.parquet")
    for source in (frame, frame.astype("category"), "t.parquet"):
        assert read_columns(source, ["t"])["t"] == [periods[0].start_time, None]


def test_sparse_columns_are_read_or_passed_over():
    frame = pd.DataFrame({"x": ["a", "b"], "y": pd.arrays.SparseArray([0, 3])})
    assert read_columns(frame, ["x", "y"]) == {"x": ["a", "b"], "y": [0, 3]}


def test_columns_that_arrow_cannot_hold_matter_only_if_they_are_read():
    days = pd.period_range("2024-01-01", periods=2)
    frame = pd.DataFrame(
        {"t": days, "v": [[{"a": 1}], [{"a": "b"}]]}, pd.Index(["p", "q"], name="k")
    )
    odd = {"mixed": [1, "a"], "huge": [2**70] * 2, "half": ["\udc80"] * 2, "twice": [1, 2]}
    for name, values in odd.items():
        unused = pd.DataFrame({name: pd.Series(values, frame.index, object)})
        source = pd.concat([frame, *[unused] * (1 + (name == "twice"))], axis=1)
        assert read_columns(source, ["k", "t"]) == {"k": ["p", "q"], "t": list(days.start_time)}
    assert read_columns(source, ["k", "v.a"]) == {"k": ["p", "q"], "v.a": [[1], ["b"]]}
    with pytest.raises(HiernnError, match="2 fields that 'twice' could mean"):
        read_columns(source, ["twice"])


def test_a_databases_interval_is_a_duration():
    intervals = pa.array([(9, 9, 9), (1, 2, 3 * 10**9), None], pa.month_day_nano_interval())
    found = read_columns(pa.table({"x": intervals})[1:], ["x"])
    assert found == {"x": [timedelta(days=32, seconds=3), None]}


def test_a_formula_with_no_result_is_refused_only_if_it_is_read():
    pd.DataFrame({"x": [1, 2], "y": [1, "=2*10"]}).to_excel("t.xlsx", index=False, startcol=1)
    assert read_columns("t.xlsx", ["x"]) == {"x": [1, 2]}
    with pytest.raises(HiernnError, match="row 3: field 'y' is a formula"):
        read_columns("t.xlsx", ["x", "y"])


@pytest.mark.parametrize(
    "name", ["{}.csv", "{}/0.csv", "shop_{}.csv", "{}ing1.csv", "split={}/0.csv"]
)
def test_a_folder_of_several_splits_is_refused_unless_they_are_listed(name):
    files = [write_text(f"data/{name.format(split)}", "x\n1\n") for split in ("train", "test")]
    with pytest.raises(HiernnError, match="holds the splits test, train"):
        read_columns("data", ["x"])
    assert read_columns(files[0], ["x"]) == {"x": ["1"]}


def test_rows_in_a_databases_log_count_behind_a_link_or_a_url():
    with closing(sqlite3.connect("real.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t (x)")
        Path("link.db").symlink_to("real.db")
        before = list(identify(["link.db"]))
        database.executescript("insert into t values (5)")
        assert list(identify(["link.db"])) != before
        for name in ("real.db", "real.db-wal"):
            fsspec.filesystem("memory").put(name, f"/logged/{name}")
    assert read_columns("memory://logged/real.db", ["x"]) == {"x": [5]}


def test_an_opendocument_sheet():
    office = "urn:oasis:names:tc:opendocument:xmlns"
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in "xab")
    spaces = " ".join(f'xmlns:{name}="{office}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile("t.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_columns("t.ods", ["x"]) == {"x": ["a", "b"]}
