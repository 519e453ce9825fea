"""Long tables, their levels and their side tables."""

import math
import random
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hiernn import HiernnError
from hiernn.data._blocks import SAMPLE_ID, SAMPLE_NUMBER
from hiernn.data._tables import sorting
from hiernn.data._tables.sorting import thread_map
from tests.data.helpers import content, decoded, load, write_jsonl, write_text
from tests.data.test_saved_tables import EVENTS, KEYS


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
    data = load("talks", test="talks/10.txt", allow_leakage=True, **keys)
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
    assert data.schema.fields[0].centers[1:] == pytest.approx([80, 7.4])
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
    for name, value in {"_BLOCK_ROWS": 3, "_PIECE_ROWS": 4, "_HELD_BYTES": 0}.items():
        monkeypatch.setattr(sorting, name, value)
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


@pytest.mark.parametrize("held", [0, 2**19, 2**40], ids=["on disk", "partly", "in memory"])
def test_rows_come_in_whole_samples_and_keep_their_order(held, tmp_path, monkeypatch):
    sizes = {"_BLOCK_ROWS": 7_000, "_PIECE_ROWS": 300, "_RUN_BYTES": 2**17, "_HELD_BYTES": held}
    for name, value in sizes.items():
        monkeypatch.setattr(sorting, name, value)
    keys = (np.random.default_rng(0).zipf(1.5, 60_000) % 500).astype(str)
    blocks = pa.table({SAMPLE_ID: keys, "row": np.arange(len(keys))}).to_batches(5_000)
    blocks[-1] = blocks[-1].set_column(1, "row", blocks[-1]["row"].cast("double"))
    rows, found = sorting.SortedRows(blocks, tmp_path), {}
    for block, _ in rows:
        ids = rows.ids.take(block[SAMPLE_NUMBER]).to_pylist()
        assert found.keys().isdisjoint(ids)
        for key, row in zip(ids, block["row"].to_pylist(), strict=True):
            found.setdefault(key, []).append(row)
    assert rows.ids.to_pylist() == list(dict.fromkeys(keys))
    assert found == {key: np.flatnonzero(keys == key).tolist() for key in set(keys)}


def test_an_earlier_blocks_error_comes_before_one_in_making_a_later_block():
    def blocks():
        yield from (0, 1)
        raise HiernnError("later")

    def work(block):
        time.sleep(0.05)
        if block:
            raise HiernnError("earlier")

    with pytest.raises(HiernnError, match="earlier"):
        list(thread_map(work, blocks()))
