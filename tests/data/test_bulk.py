"""The quick ways of preparing a large table give what the plain ways give."""

import csv
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Records, Request
from hiernn.data._blocks import stable_order
from tests.data.helpers import decoded, load, write_text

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
    "\\",
]
regular_rows = st.lists(st.sampled_from(REGULAR), min_size=3, max_size=3)
odd_rows = st.lists(st.sampled_from(REGULAR + ODD), max_size=4) | st.just(["a", "b", "c"])


def rows_read(**keys):
    """The line, and the last and first cell, of each row; or the line that is refused."""
    request = Request(ReadingSettings(inputs=["a", "c"], **keys), ReadLog(), ["a", "c"])
    try:
        blocks = list(Records(["t.csv"], request).read(["c", "a"]))
    except HiernnError as error:
        return int(re.search(r"line (\d+)", str(error))[1])
    return [tuple(row.values()) for block in blocks for row in block.to_pylist()]


def rows_by_python(text, delimiter, quoting):
    """The rows, and the lines that could be refused."""
    quote = '"' if quoting else None
    lines = text.replace("\n\ufeff", "\n").splitlines(keepends=True)[2:]
    parser = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
    )
    rows, faults, line = [], [], 3
    try:
        for row in parser:
            cells = [cell.strip(" \0\t\n\x1a") for cell in row]
            if any(cells) and (len(row) < 3 or any(cells[3:])):
                faults.append(line)
            elif any(cells) and cells[:3] != ["a", "b", "c"]:
                rows.append((cells[2], cells[0], line))
            line = 3 + parser.line_num
    except csv.Error:
        faults.append(line)
    return rows, faults


@settings(max_examples=300)
@given(
    rows=st.lists(regular_rows, max_size=8),
    odd=st.lists(st.tuples(st.integers(0, 8), odd_rows), max_size=2),
    delimiter=st.sampled_from(",;\t §"),
    ending=st.sampled_from(["", "\n", "\n\n"]),
    quoting=st.booleans(),
    passage=st.sampled_from([1, 20, 1000]),
)
@example(rows=[["x", "y", '"open']], odd=[], delimiter=",", ending="", quoting=True, passage=1000)
def test_a_table_has_the_cells_lines_and_faults_that_pythons_csv_finds(
    rows, odd, delimiter, ending, quoting, passage
):
    for place, row in odd:
        rows.insert(place, row)
    text = "\n".join(["A title", *map(delimiter.join, ["abc", *rows])]) + ending
    Path("t.csv").write_text(text, encoding="utf-8")
    expected, faults = rows_by_python(text, delimiter, quoting)
    with mock.patch("hiernn.data._read.delimited._PASSAGE_CHARACTERS", passage):
        found = rows_read(quoting=quoting, delimiter=delimiter)
    assert found in faults if faults else found == expected


def shop(rows=600):
    """Unsorted rows, with gaps, padding, and keys and names that are spelled in two ways."""
    draw = np.random.default_rng(0)
    customers, days = draw.integers(30, size=rows), draw.integers(1, 28, rows)
    columns = {
        "customer": [
            f"{key}{'.0' if key % 7 == day % 7 else ''}"
            for key, day in zip(customers, days, strict=True)
        ],
        "visit": days % 4,
        "time": [f"2024-03-{day:02} 10:{day % 3}0" for day in days],
        "page": draw.choice(["home", "Home", " cart", "", "NA", "é"], rows),
        "amount": draw.choice(["1.5", "", "$2", "-3.25", "NA", "7"], rows),
        "region": [f"r{key % 3}" for key in customers],
        "label": customers % 2,
    }
    return [",".join(map(str, row)) for row in (columns, *zip(*columns.values(), strict=True))]


SHOP = {
    "levels": ["customer", "visit"],
    "order_by": "time",
    "inputs": ["page", "amount", "time", "region"],
    "target": "label",
}


def as_if_large(monkeypatch, dictionary_bytes=10_000):
    monkeypatch.setattr("hiernn.data._read.delimited._PASSAGE_CHARACTERS", 1_000)
    monkeypatch.setattr("hiernn.data._read.source.BLOCK_BYTES", 0)
    monkeypatch.setattr("hiernn.data._blocks._FEW_ROWS", 1)
    sizes = {"_FEWEST_ENCODED": 0, "_RUN_BYTES": 10_000, "_PIECE_ROWS": 16, "_BLOCK_ROWS": 100}
    for name, size in (sizes | {"_HELD_BYTES": 0, "_DICTIONARY_BYTES": dictionary_bytes}).items():
        monkeypatch.setattr(f"hiernn.data._tables.sorting.{name}", size)


@pytest.mark.parametrize("dictionary_bytes", [10_000, 450])
def test_a_table_in_encoded_runs_gives_the_same_samples(monkeypatch, dictionary_bytes):
    path = write_text("shop.csv", "\n".join(shop()))
    plain = load(path, cache_dir="plain", **SHOP)
    as_if_large(monkeypatch, dictionary_bytes)
    large = load(path, cache_dir="large", **SHOP)
    assert large.schema == plain.schema
    assert decoded(large) == decoded(plain)


@pytest.mark.parametrize(("place", "cell"), [(0, ""), (2, "2024-13-45"), (4, "much"), (6, "5")])
def test_a_table_in_encoded_runs_names_the_line_of_a_bad_cell(monkeypatch, place, cell):
    lines = shop()
    cells = lines[500].split(",")
    lines[500] = ",".join([*cells[:place], cell, *cells[place + 1 :]])
    as_if_large(monkeypatch)
    with pytest.raises(HiernnError, match="line 501"):
        load(write_text("shop.csv", "\n".join(lines)), depths="label:0", **SHOP)


def test_the_radix_sort_gives_the_order_of_numpys_own():
    draw = np.random.default_rng(0)
    times = draw.choice(
        [-np.inf, -1e9, -0.5, -0.0, 0.0, 1e-300, 1.7e9, 1.7e9 + 0.001, np.inf], 5_000
    )
    for keys in (
        [draw.integers(-70_000, 70_000, 5_000) // 999 * 999, times],
        [times, draw.integers(3, size=5_000, dtype=np.int32)],
        [np.arange(5_000) // 7, np.zeros(5_000)],
    ):
        assert (stable_order(*keys) == np.lexsort(keys[::-1])).all()
