"""Long tables, their side tables, and the ways that people save them."""

import csv
import io
import math
import random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hiernn import HiernnError
from tests.data.helpers import content, decoded, load, write_jsonl, write_text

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


def test_an_integer_is_a_category_unless_it_is_an_amount():
    source = write_text(
        "a.csv", "id,product_id,store,quantity,delta,code\n1,10,3,2,-1,007\n1,20,4,5,1,1.5\n"
    )
    data = load(source, levels="id", inputs=["product_id", "store", "quantity", "delta", "code"])
    assert [spec.kind for spec in data.schema.field_specs] == [
        "token",
        "token",
        "vector",
        "vector",
        "token",
    ]


def test_one_sample_with_two_labels_is_a_conflict_unless_the_depth_is_given():
    source = write_text(
        "a.csv",
        "id,x,y\n" + "".join(f"{i},a,{i % 2}\n{i},b,{i % 2}\n" for i in range(4)) + "3,c,0\n",
    )
    with pytest.raises(
        HiernnError,
        match=r"line 10: field 'y' is '0', but a.csv, line 8 gives '1'.*data.depths=y:1",
    ):
        load(source, levels="id", inputs="x", target="y")
    assert decoded(load(source, levels="id", inputs="x", target="y", depths="y:1"))["3"][
        "target"
    ] == ["1", "1", "0"]


@pytest.mark.parametrize(
    ("bucket", "times", "sizes"),
    [
        ("1h", ["0:10", "0:59", "1:00", "47:30"], [2, 1, 1]),
        ("1d", ["2024-01-01 00:00", "2024-01-01 23:59", "2024-01-02 00:00"], [2, 1]),
        ("1w", ["2024-01-07", "2024-01-08", "2024-01-14"], [1, 2]),
        ("1mo", ["2024-01-01", "2024-01-31", "2024-02-01"], [2, 1]),
        ("0.1", ["0.29", "0.3", "0.39"], [1, 2]),
    ],
)
def test_a_level_may_be_a_bucket_of_time(bucket, times, sizes):
    rows = [{"id": 1, "t": time, "x": f"e{index}"} for index, time in enumerate(times)]
    groups = decoded(load(rows[::-1], levels=["id", f"t:{bucket}"], inputs="x"))["1"]["x"]
    assert [len(group) for group in groups] == sizes
    assert [item for group in groups for item in group] == [row["x"] for row in rows]


def test_a_file_per_sample_with_no_header_and_no_quoting():
    write_text("talks/1.txt", 'A|"Well, I said|sd\nB|he left"|b\n')
    write_text("talks/2.txt", "")
    write_text("talks/10.txt", "A|None|b\n")
    keys = {"columns": ["speaker", "text", "act"], "inputs": ["speaker", "text"], "target": "act"}
    data = load("talks", test="talks/10.txt", **keys)
    assert decoded(data) == {
        "1": {
            "speaker": ["A", "B"],
            "text": [['"', "well", ",", "i", "said"], ["he", "left", '"']],
            "target": ["sd", "b"],
        },
        "2": {"speaker": [], "text": [], "target": []},
        "10": {"speaker": ["A"], "text": [["none"]], "target": ["b"]},
    }
    assert decoded(data, data.test_dataloader()) == {"10": decoded(data)["10"]}


def test_files_of_one_name_in_two_folders_are_two_samples():
    write_text("runs/up/1.csv", "x\n1.5\n2.5\n")
    write_text("runs/down/1.csv", "x\n3.5\n")
    (batch,) = load("runs", inputs="x", target="folder").train_dataloader()
    assert sorted(zip(batch.offsets[0].diff().tolist(), batch.target.tolist(), strict=True)) == [
        (1, 0),
        (2, 1),
    ]


def test_name_and_value_rows_are_scaled_per_name(caplog):
    caplog.set_level("INFO")
    write_text("stays/1.txt", "Time,Parameter,Value\n00:00,HR,60\n00:10,pH,7.3\n01:00,HR,-1\n")
    write_text("stays/2.txt", "Time,Parameter,Value\n00:00,HR,100\n00:10,pH,7.5\n")
    labels = write_text("outcomes.txt", "RecordID,died\n1,0\n2,1\n3,1\n")
    pair = ["Parameter", "Value"]
    data = load(
        "stays",
        levels=["file", "Time:1h"],
        inputs=pair,
        name_value=pair,
        missing=-1,
        labels=labels,
        labels_key="RecordID",
        target="died",
    )
    assert decoded(data) == {
        "1": {"Parameter": [[("HR", 60), ("pH", 7.3)], [("HR", None)]], "target": "0"},
        "2": {"Parameter": [[("HR", 100), ("pH", 7.5)]], "target": "1"},
    }
    assert data.schema.fitted[0].centers[1:] == pytest.approx([80, 7.4])
    assert "1 rows of outcomes.txt that belong to no sample" in caplog.text


def test_labels_without_events_are_empty_samples_and_events_without_labels_are_counted(caplog):
    caplog.set_level("INFO")
    train = write_text("train.csv", "id,x\n1,a\n1,b\n2,c\n")
    test = write_text("test.csv", "id,x\n4,a\n")
    labels = write_text("labels.csv", "who,age,y\n1,30,p\n3,40,q\n4,50,q\n")
    data = load(
        train,
        test=test,
        labels=labels,
        labels_key="who",
        levels="id",
        inputs=["x", "age"],
        target="y",
    )
    assert decoded(data) == {
        "1": {"x": ["a", "b"], "age": 30, "target": "p"},
        "2": {"x": ["c"], "age": None, "target": None},
        "3": {"x": [], "age": 40, "target": "q"},
    }
    assert list(decoded(data, data.test_dataloader())) == ["4"]
    assert "train: 1 samples with no row in labels.csv" in caplog.text


def test_conflicting_label_rows_are_refused():
    labels = write_text("labels.csv", "id,y\n1,p\n2,q\n1,q\n")
    with pytest.raises(
        HiernnError,
        match=r"labels.csv, line 4: field 'y' is 'q' for the key '1', but labels.csv, line 2",
    ):
        load(
            write_text("a.csv", "id,x\n1,a\n1,b\n"),
            labels=labels,
            levels="id",
            inputs="x",
            target="y",
        )


def test_no_sample_sees_an_event_at_or_after_its_cutoff():
    events = write_text(
        "events.csv", "id,visit,t,x\n1,v,2024-01-31,a\n1,v,2024-02-01,b\n1,w,2024-02-15,c\n"
    )
    labels = write_text(
        "labels.csv", "id,as_of,y\n1,2024-01-01,0\n1,2024-02-01,1\n1,2024-03-01,2\n"
    )
    data = load(
        events,
        levels=["id", "visit"],
        order_by="t",
        labels=labels,
        cutoff="as_of",
        inputs=["x", "t"],
        target="y",
        batch_size=1,
    )
    samples = {
        sample["target"]: sample
        for batch in data.train_dataloader()
        for sample in decoded(data, [batch]).values()
    }
    assert {label: sample["x"] for label, sample in samples.items()} == {
        "0": [],
        "1": [["a"]],
        "2": [["a", "b"], ["c"]],
    }
    assert samples["1"]["t"] == [[(0, round(math.log1p(86_400), 3))]]


def test_lookups_chain_and_may_supply_the_keys(caplog):
    caplog.set_level("INFO")
    join = [
        write_text("orders.csv", "order,user,number\no1,u,10\no2,u,9\n"),
        write_text("products.csv", "product,aisle\np1,1\np2,2\n"),
        write_text("aisles.csv", "aisle,shelf\n1,fruit\n2,tea\n"),
    ]
    source = write_text("lines.csv", "order,product\no1,p1\no1,p9\no2,p2\n")
    data = load(source, join=join, levels=["user", "order"], order_by="number", inputs="shelf")
    assert decoded(data) == {"u": {"shelf": [["tea"], ["fruit", ""]]}}
    assert "1 rows with no match in products.csv" in caplog.text


@given(seed=st.integers(0, 1_000))
def test_one_content_gives_the_same_batches_in_any_format_and_row_order(seed):
    draw, records, rows = random.Random(seed), [], []
    for sample in range(12):
        pages = [draw.choices("abcd", k=draw.randint(2, 4)) for _ in range(draw.randint(2, 3))]
        amounts = [[round(draw.gauss(0, 9), 2) for _ in group] for group in pages]
        devices = [f"d{index % 2}" for index in range(len(pages))]
        fixed = {"id": sample, "age": draw.randint(1, 90), "y": sample % 2}
        records.append({"page": pages, "amount": amounts, "device": devices, **fixed})
        for group, device in enumerate(devices):
            for page, amount in zip(pages[group], amounts[group], strict=True):
                rows.append(
                    {
                        "visit": -group,
                        "t": len(rows),
                        "page": page,
                        "amount": amount,
                        "device": device,
                        **fixed,
                    }
                )
    table = pd.DataFrame(rows).sample(frac=1, random_state=seed)
    table.to_csv("long.csv.gz", index=False)
    table.to_parquet("long.parquet")
    pd.DataFrame(records).to_parquet("nested.parquet")

    keys = {"inputs": ["page", "amount", "device", "age"], "target": "y", "val_fraction": 0.25}
    expected = content(load(write_jsonl("nested.jsonl", records), id="id", **keys))
    assert_close(content(load("nested.parquet", id="id", **keys)), expected, rtol=0, atol=0)
    for source in ("long.csv.gz", "long.parquet", table):
        assert_close(
            content(load(source, levels=["id", "visit"], order_by="t", **keys)),
            expected,
            rtol=0,
            atol=0,
        )


def test_a_sample_may_span_the_sorts_blocks(monkeypatch):
    monkeypatch.setattr("hiernn.data._assembly.grouping._BLOCK_ROWS", 3)
    rows = [
        {"id": index % 3 // 2, "x": f"e{index}", "day": -(index // 6), "slot": index % 2}
        for index in range(30)
    ]
    ordered = sorted(rows, key=lambda row: (row["day"], row["slot"]))
    expected = {
        str(key): {"x": [row["x"] for row in ordered if row["id"] == key]} for key in (0, 1)
    }
    assert decoded(load(rows, levels="id", order_by=["day", "slot"], inputs="x")) == expected


def test_plain_numbers_as_times_are_pointed_out_and_never_compared_with_dates(caplog):
    caplog.set_level("INFO")
    events = write_text("events.csv", "id,t,x\n1,45306.25,a\n1,45307.5,b\n")
    load(events, levels=["id", "t:1h"], inputs="x")
    assert "plain numbers, 't', read as seconds" in caplog.text
    labels = write_text("labels.csv", "id,as_of,y\n1,2024-01-16,0\n")
    with pytest.raises(HiernnError, match="cannot be compared"):
        load(events, levels="id", order_by="t", labels=labels, cutoff="as_of", inputs="x")


def test_a_few_phrases_do_not_make_a_category_text():
    source = write_text("events.csv", EVENTS.replace("café", "Café de la Paix"))
    assert decoded(load(source, **KEYS))["007"]["page"][1] == ["Café de la Paix"]


def test_an_input_with_no_values_is_refused():
    with pytest.raises(HiernnError, match="field 'b' has no values"):
        load(write_text("a.csv", "id,a,b\n1,x,\n1,y,NA\n"), levels="id", inputs=["a", "b"])


@pytest.mark.parametrize(
    "odd", ['9,"two\nlines, ""quoted""",b', "9, padded words ,b", "\n9,after a blank,b"]
)
def test_rows_split_in_bulk_and_rows_parsed_one_by_one_agree(monkeypatch, odd):
    rows = [f'{index},"row {index}",{"ab"[index % 2]}' for index in range(9)]
    text = "\n".join(["id,text,y", *rows[:4], odd, *rows[4:]])
    settings = {"inputs": "text", "target": "y", "id": "id"}
    whole = decoded(load(write_text("whole.csv", text), **settings))
    monkeypatch.setattr("hiernn.data._readers.delimited._BLOCK_CHARACTERS", 1)
    assert decoded(load(write_text("pieces.csv", text), **settings)) == whole
    assert whole["8"] == {"text": ["row", "8"], "target": "a"}
    with pytest.raises(HiernnError, match=f"line {len(text.splitlines()) + 1} has 2 cells"):
        load(write_text("bad.csv", text + "\n1,2"), **settings)


def test_a_total_row_is_pointed_out(caplog):
    caplog.set_level("INFO")
    load(
        write_text("t.csv", "id,text,y\n1,a b,1\n2,c d,2\nTotal,,3\n"),
        inputs="text",
        target="y",
        target_kind="number",
    )
    assert "last row starts with 'Total'" in caplog.text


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
