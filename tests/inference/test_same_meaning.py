"""One table, saved in any format and spelling, whole or a sample at a time, gives the same predictions."""

import csv
import datetime as dt
import json
import random
import sqlite3
import unicodedata
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn.cli import main
from tests.conftest import TINY
from tests.inference.cases import numbers

START = dt.datetime(2024, 1, 13)
# Each column's ways of writing a value. Training sees the first.
SPELLINGS = {
    "time": [
        str,
        lambda time: time,
        lambda time: f"{time:%d/%m/%Y %H:%M}",
        lambda time: f"{time:%b %d, %Y %I:%M %p}",
        lambda time: f"{time + dt.timedelta(hours=2):%Y-%m-%dT%H:%M}+02:00",
        lambda time: f"{time:%a, %d %b %Y %H:%M:%S} GMT",
    ],
    "amount": [float, str, lambda amount: f"${amount:,.2f}", lambda amount: f"{amount:.8e}"],
    "member": [lambda truth: str(truth).upper(), bool, int, float, str],
    "store": [lambda store: f"{store:03}", int, float, str],
    "dose": [lambda dose: f"{dose:.2f}", float, np.float32, lambda dose: float(np.float32(dose))],
    "opened": [lambda day: f"{day:%Y-%m-%d}", lambda day: day, dt.datetime.date, str],
    "page": [str, lambda page: f" {page} ", lambda page: unicodedata.normalize("NFD", page)],
    "tags": ["|".join, str, json.dumps, lambda tags: str(np.array(tags))],
}
CATEGORIES = "member,store,dose,opened,page"


def events(draw, customers):
    return [
        {
            "who": f"c{customer}",
            "time": START + dt.timedelta(days=day, minutes=draw.randrange(900)),
            "amount": round(draw.uniform(1, 3000), 2),
            "member": draw.random() < 0.5,
            "store": draw.choice([7, 12, 345]),
            "dose": draw.choice([0.1, 2.3, 25]),
            "opened": START - dt.timedelta(days=draw.randrange(3)),
            "page": draw.choice(["café", "home"]),
            "tags": draw.sample("pqrs", draw.randint(1, 3)),
            "left": ["FALSE", "TRUE"][customer % 2],
        }
        for customer in range(customers)
        for day in range(draw.randint(2, 4))
    ]


def spelled(rows, choose):
    ways = {name: choose(ways) for name, ways in SPELLINGS.items()}
    return pd.DataFrame(
        [row | {name: way(row[name]) for name, way in ways.items()} for row in rows]
    )


def to_database(frame, path):
    with closing(sqlite3.connect(path)) as database:
        # SQLite has no float32, and Python gives it dates only through a deprecated adapter.
        frame.astype({"time": str, "opened": str, "dose": str}).to_sql("a", database, index=False)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "txt": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", decimal=",", encoding="utf-16"
    ),
    "jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "sqlite": to_database,
    "hive": lambda frame, path: frame.to_parquet(path, partition_cols=["store"]),
    "frame": None,
}


def saved(frame, suffix, name):
    if WRITERS[suffix] is None:
        return frame
    WRITERS[suffix](frame, f"{name}.{suffix}")
    return f"{name}.{suffix}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meaning")
    source = saved(spelled(events(random.Random(0), 12), lambda ways: ways[0]), "csv", folder / "a")
    keys = [f"data.train={source}", f"data.cache_dir={folder}/cache", f"hydra.run.dir={folder}/run"]
    keys += [f"data.inputs={','.join(SPELLINGS)}", f"data.categorical={CATEGORIES}"]
    keys += ["data.levels=who", "data.order_by=time", "data.target=left", "data.val_fraction=0"]
    keys += ["data.timezone=UTC", "model.causal=true", "trainer.max_epochs=1"]
    return hiernn.train([*TINY, *keys])


@pytest.mark.parametrize("suffix", WRITERS)
def test_any_format_and_spelling_gives_the_same_predictions(run, suffix, caplog):
    draw, model = random.Random(f"{suffix} 0"), hiernn.load(run)
    rows = events(draw, 3)
    plain = model.predict(spelled(rows, lambda ways: ways[0]))
    expected = {record["id"]: pytest.approx(numbers(record), abs=1e-5) for record in plain}
    frame = spelled(draw.sample(rows, len(rows)), draw.choice)
    whole = model.predict(saved(frame, suffix, "whole"))
    assert {record["id"]: numbers(record) for record in whole} == expected
    assert list(whole[0]["probabilities"]) == ["FALSE", "TRUE"]
    for who, own in frame.groupby("who"):
        (alone,) = model.predict(saved(own.reset_index(drop=True), suffix, who))
        assert numbers(alone) == expected[who]
    stream = model.stream()
    own = spelled([row for row in rows if row["who"] == "c0"], draw.choice)
    assert numbers([stream.update(row) for row in own.to_dict("records")][-1]) == expected["c0"]
    assert "unknown" not in caplog.text


def test_an_export_matches_names_and_shows_the_unknown_ones(run, caplog):
    rows = events(random.Random(1), 2)
    expected = hiernn.load(run).predict(spelled(rows, lambda ways: ways[0]))
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    model, frame = hiernn.load_onnx("model.onnx"), spelled(rows, lambda ways: ways[1])
    assert model.labels == ["FALSE", "TRUE"]
    assert numbers(model.predict(frame)) == pytest.approx(numbers(expected), abs=1e-5)
    model.predict(frame.assign(page="new"))
    assert f"input has {len(rows)} unknown values of 'page' (100.0%" in caplog.text


@pytest.mark.parametrize("level", ["id", "prediction", "source"])
def test_a_level_never_takes_the_name_of_another_column(level):
    rows = [f"c{at // 4},v{at // 2},{'abc'[at % 3]},{at % 2}.0\n" for at in range(16)]
    Path("a.csv").write_text(f"who,{level},x,y\n" + "".join(rows))
    keys = (
        f"data.train=a.csv data.levels=who,{level} data.inputs=x data.target=y trainer.max_epochs=1"
    )
    run = hiernn.train([*TINY, *keys.split()])
    assert main(["predict", f"checkpoint={run.path}", "input=a.csv", "output=out.csv"]) == 0
    header, first, *_ = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == [
        "id",
        f"key_{level}",
        "source",
        "x",
        "prediction",
        "probability_0.0",
        "probability_1.0",
    ]
    assert first[:4] == ["c0", "v0", "a.csv, line 2", "a"]
    assert first[4] in ("0.0", "1.0")
