"""The quick ways of preparing a large table give what the plain ways give."""

import csv
import re
from pathlib import Path
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Records, Request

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
