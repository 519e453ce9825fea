"""Process logs as they are published: XES, and columns whose names have colons."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.data.helpers import decoded, load, write_text
from tests.data.reading import read_columns

CASE, NAME, TIME = "case:concept:name", "concept:name", "time:timestamp"
KEYS = {"levels": CASE, "order_by": TIME, "inputs": [NAME, "cost", TIME, "case:urgent"]}
OPENING = """<?xml version="1.0" encoding="UTF-8"?>
<log xmlns="http://www.xes-standard.org/">
<global scope="event"><string key="concept:name" value="__INVALID__"/></global>
<string key="concept:name" value="the log"><int key="depth" value="1"/></string>
"""


def events(cases=12):
    return [
        {
            CASE: "NA" if case == 3 else f"c{case}",
            "case:urgent": case % 2 == 0,
            NAME: ["triage", "tést & wait", "release"][(case + step) % 3],
            TIME: f"2024-03-{case + 1:02}T0{step}:30:00.000+01:00",
            "cost": 1.5 * step + case / 7 if step else None,
        }
        for case in range(cases)
        for step in range(2 + case % 3)
    ]


def as_xes(rows):
    lines = []
    for name, own in pd.DataFrame(rows).groupby(CASE, sort=False):
        lines.append(f'<trace><string key="concept:name" value="{name}"/>')
        for row in own.to_dict("records"):
            cost = f'<float key="cost" value="{row["cost"]}"/>' if pd.notna(row["cost"]) else ""
            lines.append(
                f'<event><string key="{NAME}" value="{row[NAME].replace("&", "&amp;")}">'
                f'<int key="cost" value="99"/></string><date key="{TIME}" value="{row[TIME]}"/>{cost}</event>'
            )
        lines.append(f'<boolean key="urgent" value="{row["case:urgent"]}"/></trace>')
    return OPENING + "\n".join(lines) + "\n</log>"


def test_a_log_gives_the_samples_of_its_table():
    Path("log.xes.gz").write_bytes(gzip.compress(as_xes(events()).encode()))
    samples = decoded(load("log.xes.gz", **KEYS))
    assert samples == decoded(load(events(), **KEYS))
    assert samples["NA"][NAME] == ["triage", "tést & wait"]


def test_an_attribute_may_first_come_late():
    rows = [row | {"cost": None} for row in events(28) * 2] + events(1)
    rows[-1][CASE] = "last"
    assert read_columns(write_text("log.xes", as_xes(rows)), ["cost"])["cost"][-2:] == [None, 1.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1.5"', '"much"', "line 7 has .*much.*not a valid float"),
        ("2024-03-01T01", "2024-33-01T01", "line 7: field 'time:timestamp'"),
        ("</log>", "", "not valid XML: no element found"),
        ("UTF-8", "runes", "not valid XML: unknown encoding"),
        ("<log ", '<!DOCTYPE log [<!ENTITY a "b">]><log ', "line 2 has a DOCTYPE"),
        ("<log ", "<html ", "begins a 'html'"),
        ("event>", "step>", "has no events"),
    ],
)
def test_a_faulty_log_is_refused_by_its_line(old, new, message):
    with pytest.raises(HiernnError, match=message):
        load(write_text("log.xes", as_xes(events()).replace(old, new)), **KEYS)


def test_every_key_takes_a_name_with_colons():
    write_text("log.xes", as_xes(events()))
    calls = pd.DataFrame(events())[[CASE, TIME]].assign(**{"org:group": "desk"})
    calls.assign(**{TIME: calls[TIME].str[:13]}).to_csv("calls.csv", index=False)
    write_text("kinds.csv", "kind:name,kind:length\ntriage,1.5\nrelease,2.5\n")
    keys = f"""data.train=log.xes data.levels={CASE},{TIME}:1d data.order_by={TIME} data.target=case:urgent
        data.inputs={NAME},{TIME},org:group,kind:length data.categorical={NAME} data.calendar={TIME}
        data.events=calls.csv:{TIME} data.time_format=calls:{TIME}:%Y-%m-%dT%H data.timezone=+01:00
        data.join=kinds.csv data.join_key={NAME}:kind:name data.depths=org:group:2 data.missing=none
        data.val_fraction=0 model=small trainer.max_steps=1 report=false hydra.run.dir=run"""
    assert not main(["train", *keys.split()])
    model = hiernn.load("run")
    from_files = model.predict("log.xes", events=f"calls.csv:{TIME}")
    assert len(from_files) == 12
    in_memory = {f"calls:{TIME}": pd.read_csv("calls.csv", keep_default_na=False)}
    assert model.predict(events(), events=in_memory) == from_files
