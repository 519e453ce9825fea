"""The quick ways of preparing a large table give what the plain ways give."""

import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hiernn import HiernnError
from hiernn.data import Journal, ReadingSettings, Records, Request
from hiernn.data._alongside import mapped
from hiernn.data._read.bulk import BulkParser
from hiernn.data._tables.sorting import by_sample

REGULAR = [
    "x",
    "7",
    "é",
    "two words",
    " padded ",
    '"q"',
    '"a,b;c"',
    '"say ""hi"""',
    '5" nail',
    '""',
]
ODD = [
    "",
    " ",
    "a",
    '"open',
    '"q"x',
    ' "q,r"',
    '"two\nlines"',
    "\x1a",
    "\0",
    "\ufeff",
    "Total",
    "\\",
]
regular_rows = st.lists(st.sampled_from(REGULAR), min_size=3, max_size=3)
odd_rows = st.lists(st.sampled_from(REGULAR + ODD), max_size=4) | st.just(["a", "b", "c"])


def outcome(**keys):
    request = Request(ReadingSettings(inputs=["a", "c"], **keys), Journal(), ["a", "c"])
    try:
        rows = [
            row
            for block in Records(["t.csv"], request).read(["c", "a"])
            for row in block.to_pylist()
        ]
    except HiernnError as error:
        return str(error)
    return rows, request.journal.notes


@settings(max_examples=300)
@given(
    rows=st.lists(regular_rows, max_size=8),
    odd=st.lists(st.tuples(st.integers(0, 8), odd_rows), max_size=2),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["", "\n", "\n\n"]),
    quoting=st.booleans(),
    passage=st.sampled_from([1, 20, 1000]),
)
@example(rows=[["x", "y", '"open']], odd=[], delimiter=",", ending="", quoting=True, passage=1000)
def test_arrow_and_python_give_the_same_cells_lines_and_errors(
    rows, odd, delimiter, ending, quoting, passage
):
    for place, row in odd:
        rows.insert(place, row)
    lines = ["A title", *map(delimiter.join, ["abc", *rows])]
    Path("t.csv").write_text("\n".join(lines) + ending, encoding="utf-8")
    keys = {"quoting": quoting, "delimiter": delimiter}
    with mock.patch.object(BulkParser, "__call__", return_value=None):
        expected = outcome(**keys)
    with mock.patch("hiernn.data._read.delimited._PASSAGE_CHARACTERS", passage):
        assert outcome(**keys) == expected


def test_quoted_cells_are_parsed_in_bulk():
    columns = BulkParser(",", True, 2, [1])('1,"a,""b"""\n2,5" nail')
    assert columns[1].to_pylist() == ['a,"b"', '5" nail']


@pytest.mark.parametrize("size", [0, 2**40], ids=["in memory", "on disk"])
@pytest.mark.parametrize("order", [[], ["o0", "o1"]])
def test_rows_come_in_whole_samples_as_a_stable_sort_gives_them(size, order, tmp_path, monkeypatch):
    monkeypatch.setattr("hiernn.data._tables.sorting._BLOCK_ROWS", 7_000)
    keys, first, second = np.random.default_rng(0).zipf(1.5, (3, 60_000)) % [[500], [9], [3]]
    columns = {
        "k0": keys.astype(str),
        "o0": first / 2,
        "o1": second / 2,
        "c0": np.arange(len(keys)),
    }
    table = pa.table(columns).select(["k0", *order, "c0"])
    blocks = list(by_sample(iter(table.to_batches(25_000)), order, size, tmp_path))
    ranks = {key: rank for rank, key in enumerate(dict.fromkeys(keys))}
    expected = sorted(
        range(len(keys)),
        key=lambda row: (ranks[keys[row]], *(columns[name][row] for name in order)),
    )
    assert pa.concat_batches(blocks)["c0"].to_pylist() == expected
    assert sum(len(block["k0"].unique()) for block in blocks) == len(ranks)
    assert len(blocks) > 2


def test_an_earlier_blocks_error_comes_before_one_in_making_a_later_block():
    def blocks():
        yield pa.record_batch({"x": np.zeros(100_000)})
        raise HiernnError("later")

    def work(_):
        time.sleep(0.05)
        raise HiernnError("earlier")

    with pytest.raises(HiernnError, match="earlier"):
        list(mapped(work, blocks()))
