"""A small file that unpacks to something absurd is refused, or read in pieces, in little memory."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from numpy.lib import format as npy
from pyarrow import feather, parquet

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Records, Request, read_idx
from tests.data.reading import read_columns


def endless(name, start, piece, copies):
    """A gzip file of `start` and then `piece`, for `copies` million times."""
    Path(name).write_bytes(gzip.compress(start) + gzip.compress(piece * 10**6, 1) * copies)
    return name


@pytest.mark.parametrize(
    ("name", "start", "piece", "message"),
    [
        ("a.csv.gz", b"x,y\n1,2\n", b"ab,", "line 3 reaches the limit of 4,194,304 delimiters"),
        ("a.csv.gz", b"x,y\n1,2\n", b'"\n",', "line 3 reaches the limit of 4,194,304 delimiters"),
        ("a.jsonl.gz", b'{"x": [', b"[],", "line 1 reaches the limit of 16,777,216 values"),
        ("a.json.gz", b'[\n{"x": [', b"[],", "limit of 16,777,216 lists"),
        ("a.conll.gz", b"x a b c d e f g\n", b"a b c d e f g h\n", "sentence at line 2 reaches"),
    ],
    ids=["row", "row over many lines", "JSON Lines", "JSON", "sentence"],
)
def test_an_endless_record(name, start, piece, message):
    with pytest.raises(HiernnError, match=message):
        read_columns(endless(name, start, piece, 20), ["x"])


@pytest.mark.parametrize(
    ("shape", "is_fortran", "message"),
    [
        ((1, 10**10), False, "a sample reaches the limit"),
        ((10**10, 2), True, "Fortran order, which is read whole, reaches the limit"),
        ((10**12, 0), False, "hold no values"),
    ],
)
def test_an_array_of_an_absurd_shape(shape, is_fortran, message):
    with Path("a.npy").open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": is_fortran, "shape": shape}
        )
    with pytest.raises(HiernnError, match=message):
        read_columns("a.npy", ["x"])


def test_an_idx_file_of_an_absurd_shape():
    Path("images").write_bytes(b"\0\0\x08\x02" + b"\x7f\0\0\0" * 2)
    with pytest.raises(HiernnError, match="images reaches the limit"):
        read_idx(Path("images"))


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_a_long_text_that_many_rows_share_is_read_in_pieces(name):
    table = pa.table(
        {"x": pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int32), ["a" * 10**6])}
    )
    if name == "a.parquet":
        parquet.write_table(table, name, store_schema=False)
    else:
        feather.write_feather(table, name)
    block = next(Records([name], Request(ReadingSettings(), ReadLog(), [])).read(["x"]))
    assert block.nbytes < 20e6
    assert len(block["x"][0].as_py()) == 10**6


def test_a_row_of_endless_nulls():
    lists = pa.ListArray.from_arrays(
        [0, 1, 2 * 10**9], pa.Array.from_buffers(pa.null(), 2 * 10**9, [None])
    )
    with pytest.raises(HiernnError, match="the table, row 2 reaches the limit"):
        read_columns(pa.table({"x": lists}), ["x"])


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_a_batch_that_would_unpack_to_too_much(codec, monkeypatch):
    monkeypatch.setattr("hiernn.data._read.arrow._MOST_BUFFER_BYTES", 80_000)
    feather.write_feather(pa.table({"x": np.zeros(9_999)}), "a.feather", compression=codec)
    assert len(read_columns("a.feather", ["x"])["x"]) == 9_999
    feather.write_feather(pa.table({"x": np.zeros(10_000)}), "a.feather", compression=codec)
    with pytest.raises(HiernnError, match="reaches the limit of 80,000 bytes"):
        read_columns("a.feather", ["x"])


def test_a_stray_cell_in_the_far_corner_of_a_sheet():
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "x", "stray"
    workbook.save("a.xlsx")
    with pytest.raises(HiernnError, match=r"too large.*stray cell"):
        read_columns("a.xlsx", ["x"])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("WITH n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT x FROM n", "recursive view"),
        ("SELECT zeroblob(900000000) AS x", "too big"),
    ],
)
def test_an_endless_view(query, message):
    with closing(sqlite3.connect("a.db")) as database:
        database.execute(f"CREATE VIEW events AS {query}")
    with pytest.raises(HiernnError, match=message):
        read_columns("a.db", ["x"])


def test_long_records_after_short_ones_are_not_held_together():
    long = gzip.compress(b'{"x": "' + b"a" * 10**6 + b'"}\n')
    Path("a.jsonl.gz").write_bytes(gzip.compress(b'{"x": "a"}\n' * 600) + long * 60)
    blocks = Records(["a.jsonl.gz"], Request(ReadingSettings(), ReadLog(), [])).read(["x"])
    rows, sizes = zip(*((len(block), block.nbytes) for block in blocks), strict=True)
    assert sum(rows) == 660
    assert max(sizes) < 20e6
