"""A table as people save it reads as a clean one does, or is refused with the cause."""

import csv
import io

import pandas as pd
import pytest

from hiernn import HiernnError
from tests.data.helpers import decoded, load, write_text
from tests.data.reading import read_columns

EVENTS = """\
customer,session,time,page,amount,device,churned
007,s2,2024-01-15 09:00,café,1250.5,web,yes
7,s1,2024-01-14 08:00,home,,app,no
007,s1,2024-01-13 10:05,cart,2.25,app,yes
007,s1,2024-01-13 10:00,home,-3,app,yes
007,s1,2024-01-13 10:05,"a, b",4,app,yes
"""
KEYS = {
    "levels": ["customer", "session"],
    "order_by": "time",
    "inputs": ["page", "amount", "device"],
    "target": "churned",
}
EXPECTED = {
    "007": {
        "page": [["home", "cart", "a, b"], ["café"]],
        "amount": [[-3, 2.25, 4], [1250.5]],
        "device": ["app", "web"],
        "target": "yes",
    },
    "7": {"page": [["home"]], "amount": [[None]], "device": ["app"], "target": "no"},
}


def respelled(delimiter=",", change=lambda cell: cell, **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows(
        [map(change, row) for row in csv.reader(io.StringIO(EVENTS))]
    )
    return text.getvalue()


def dated(pattern):
    return respelled(
        change=lambda cell: (
            pd.Timestamp(cell).strftime(pattern) if cell.startswith("2024") else cell
        )
    )


VARIANTS = {
    "clean": (EVENTS, "utf-8"),
    "mark and CRLF": (respelled(), "utf-8-sig"),
    "old Mac": (EVENTS.replace("\n", "\r"), "utf-8"),
    "UTF-16 tabs": (respelled("\t"), "utf-16"),
    "Windows-1252": (EVENTS, "cp1252"),
    "all quoted": (respelled(quoting=csv.QUOTE_ALL), "utf-8"),
    "decimal commas": (
        respelled(";", lambda cell: cell.replace(".", ",").replace("1250", "1.250")),
        "utf-8",
    ),
    "currency": (EVENTS.replace("1250.5", '"$1,250.50"').replace("-3", "($3.00)"), "utf-8"),
    "title and gaps": ("Export, January\n\n" + EVENTS.replace("no\n", "no\n\n,,,,,,\n"), "utf-8"),
    "header spelling": (
        EVENTS.replace("customer,session,time,page", " Customer ,SESSION,Time, page"),
        "utf-8",
    ),
    "repeated header": (EVENTS.replace("no\n", "no\n" + EVENTS.splitlines()[0] + "\n"), "utf-8"),
    "trailing delimiter": (EVENTS.replace("\n", ",\n"), "utf-8"),
    "padded with NUL": (EVENTS.replace("cart", "cart\0"), "utf-8"),
    "NA": (EVENTS.replace(",,", ",N/A,"), "utf-8"),
    "day first": (dated("%d.%m.%Y %H:%M:%S"), "utf-8"),
    "month first": (dated("%m/%d/%y %I:%M %p"), "utf-8"),
    "zones": (dated("%Y/%m/%d %H:%M:%S Z").replace("10:00:00 Z", "12:30:00 +02:30"), "utf-8"),
    "month names": (dated("%a, %b %d, %Y %H:%M"), "utf-8"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_however_it_is_saved(variant):
    assert decoded(load(write_text("events.csv", *VARIANTS[variant]), **KEYS)) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cart,2.25,app,yes", "cart,2.25", "line 4 has 5 cells, but there are 7 columns"),
        ("cart,2.25", "cart,2,25", "line 4 has 8 cells"),
        ("cart,2.25", '"cart,2.25', "line 4 has a quote that is not closed"),
        ("2.25", "inf", "line 4: field 'amount' is 'inf', which is infinite"),
        ("2.25", "2.2.5", "line 4: field 'amount' is '2.2.5', which is not a number"),
        ("7,s1,2024-01-14 08:00", "7,s1,", "line 3: field 'time' is missing"),
        (
            "7,s1,2024-01-14",
            "7,s1,2024-02-31",
            "line 3: field 'time' is '2024-02-31 08:00', which is not a time",
        ),
        ("\n7,s1", "\n,s1", "line 3: field 'customer' is empty"),
        ("page", "pages", "has no field 'page'. Did you mean 'pages'"),
        ("device", "page", "2 fields that 'page' could mean"),
    ],
)
def test_a_bad_row_is_named(old, new, message):
    with pytest.raises(HiernnError, match=f"events.csv.*{message}"):
        load(write_text("events.csv", EVENTS.replace(old, new)), **KEYS)


def test_ambiguous_dates_and_numbers_need_a_setting():
    source = write_text("a.csv", "id;day;x\n1;01/02/2024;1,500\n1;02/01/2024;2\n")
    keys = {"levels": "id", "order_by": "day", "inputs": "x"}
    with pytest.raises(HiernnError, match=r"line 2.*data.date_order"):
        load(source, **keys)
    with pytest.raises(HiernnError, match=r"line 2.*data.decimal"):
        load(source, date_order="dmy", **keys)
    assert decoded(load(source, date_order="dmy", decimal="comma", **keys))["1"]["x"] == [2, 1.5]
    assert decoded(load(source, date_order="mdy", decimal="point", **keys))["1"]["x"] == [1500, 2]


def test_rows_that_look_like_comments_or_span_lines_are_kept():
    source = write_text("a.csv", 'id,x\n#1,"two\nlines"\n#1,b\n2,c\n,d\n')
    with pytest.raises(HiernnError, match="line 6"):
        load(source, levels="id", inputs="x", categorical="x")
    write_text("a.csv", 'id,x\n#1,"two\nlines"\n#1,b\n')
    assert decoded(load(source, levels="id", inputs="x", categorical="x")) == {
        "#1": {"x": ["two\nlines", "b"]}
    }


@pytest.mark.parametrize(
    "odd", ['9,"two\nlines, ""quoted""",b', "9, padded words ,b", "\n9,after a blank,b"]
)
def test_rows_split_in_bulk_and_rows_parsed_one_by_one_agree(monkeypatch, odd):
    rows = [f'{index},"row {index}",{"ab"[index % 2]}' for index in range(9)]
    text = "\n".join(["id,text,y", *rows[:4], odd, *rows[4:]])
    settings = {"inputs": "text", "target": "y", "id": "id"}
    whole = decoded(load(write_text("whole.csv", text), **settings))
    monkeypatch.setattr("hiernn.data._read.delimited._PASSAGE_CHARACTERS", 1)
    assert decoded(load(write_text("pieces.csv", text), **settings)) == whole
    assert whole["8"] == {"text": ["row", "8"], "target": "a"}
    with pytest.raises(HiernnError, match=f"line {len(text.splitlines()) + 1} has 2 cells"):
        load(write_text("bad.csv", text + "\n1,2"), **settings)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("last", "ids"),
    [
        (["Total", "", "3"], ["1", "2"]),
        (["", "Grand total:", "$3.00"], ["1", "2"]),
        (["Total", "e f", "3"], ["1", "2", "Total"]),
        (["Total", "7", "3"], None),
    ],
)
def test_a_last_row_of_totals_is_no_sample(name, last, ids):
    table = pd.DataFrame([["1", "a b", "1"], ["2", "c d", "2"], last], columns=["id", "text", "y"])
    (table.to_csv if name == "t.csv" else table.to_excel)(name, index=False)
    if ids:
        assert read_columns(name, ["id"])["id"] == ids
    else:
        with pytest.raises(HiernnError, match="4 says 'Total', and could be a sum"):
            read_columns(name, ["id"])


def test_spellings_of_one_value_do_not_make_a_column_vary():
    text = "who,x,town,y\na,p,Orléans,1\na,q,Orle\u0301ans,1.0\nb,p,Nice,0\nb,r,Nice,0\n"
    found = decoded(load(write_text("t.csv", text), levels="who", inputs=["x", "town"], target="y"))
    assert found["a"] == {"x": ["p", "q"], "town": "Orléans", "target": "1"}


def test_spaced_columns_with_compact_dates_and_a_count():
    spaced = " who  date number_of_cds  y\r\n"
    spaced += " 01 19970131  1   a\r\n 01 19970201 12   a\r\n 02 19971231  3   b\r\n"
    plain = (
        "who,date,number_of_cds,y\n01,1997-01-31,1.0,a\n01,1997-02-01,12.0,a\n02,1997-12-31,3.0,b\n"
    )
    typed = [
        {"who": who, "date": date, "number_of_cds": count, "y": y}
        for who, date, count, y in [
            ("01", 19970131, 1, "a"),
            ("01", 19970201, 12, "a"),
            ("02", 19971231, 3, "b"),
        ]
    ]
    settings = {"levels": ["who", "date:1mo"], "inputs": ["number_of_cds", "date"], "target": "y"}
    expected = decoded(load(write_text("plain.csv", plain), **settings))
    assert expected["01"]["number_of_cds"] == [1, 12]  # one for each month
    assert decoded(load(write_text("spaced.txt", spaced), **settings)) == expected
    assert decoded(load(typed, **settings)) == expected
