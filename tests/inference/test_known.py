"""`data.known`: a forecast sees those inputs of the next group, and nothing else of it."""

import json
import random
from copy import deepcopy
from pathlib import Path

import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import load
from tests.inference.cases import numbers, patients

FORECAST = [*TINY, "data.target_shift=1", "optimizer.lr=0.05"]
VISITS = (
    "data.inputs=visits.codes,visits.values,visits.note,age data.target=visits.kind "
    "data.known=visits.date,visits.place,visits.drugs,visits.codes trainer.max_epochs=1"
)
KNOWN = ("date", "place", "drugs", "codes")


def students(count, seed):
    """Each is good at one of two subjects, so only the question and the history together tell."""
    draw, records = random.Random(seed), []
    for _ in range(count):
        strength, questions = draw.choice("ab"), draw.choices("ab", k=8)
        records.append({"q": questions, "right": [subject == strength for subject in questions]})
    return records


def test_a_forecast_sees_the_next_groups_known_fields_beside_the_history():
    keys = "data.inputs=q,right data.target=right data.known=q data.window=4 trainer.max_epochs=4"
    run = hiernn.train(
        [*FORECAST, *keys.split(), "model.dropout=0", "model.token_dropout=0"],
        data=students(80, 0),
        test=students(30, 1),
    )
    assert run.metrics["test/count"] == 30 * 7
    assert run.metrics["test/accuracy"] > 0.95


@pytest.mark.parametrize("window", [0, 2])
def test_a_batch_has_each_next_value_once_for_each_target(window):
    records = [
        {"q": list("abcde"), "y": list("vwxyz")},
        {"q": [], "y": []},
        {"q": ["f"], "y": ["v"]},
    ]
    data = load(records, inputs="y", target="y", target_shift=1, known="q", window=window)
    questions, pairs = ["-", *data.schema.fields[1].vocabulary], []
    for batch in data.train_dataloader():
        for question, target in zip(batch.fields["q (next)"], batch.target, strict=True):
            pairs.append(questions[question] + (data.schema.classes[target] if target >= 0 else ""))
    assert sorted(pair for pair in pairs if pair != "-") == ["bw", "cx", "dy", "ez"]


@pytest.fixture
def run():
    return hiernn.train([*FORECAST, *VISITS.split(), "report=true"], data=patients(30, 0))


def test_nothing_else_of_the_next_group_is_seen(run):
    model, record = hiernn.load(run), patients(5, 0)[4]
    other = {
        "date": "2024-03-01",
        "place": [9, 9],
        "drugs": [1, 1, 1, 4],
        "kind": "x",
        "note": "so",
    }
    record["visits"][2] |= {"codes": ["a"], "values": [1.5]}
    before = model.predict([record])[0]["probabilities"]
    for name, value in (other | {"codes": ["b"], "values": [300]}).items():
        changed = deepcopy(record)
        changed["visits"][2][name] = value
        after = model.predict([changed])[0]["probabilities"]
        assert after[0] == pytest.approx(before[0])
        assert (after[1] != pytest.approx(before[1])) == (name in KNOWN), name
    assert "known in advance of the next" in Path(run.path, "mistakes.html").read_text()


def test_streams_and_exports_equal_predict(run):
    model, records = hiernn.load(run), patients(10, 1)
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    exported = hiernn.load_onnx("model.onnx").predict(records)
    assert numbers(exported) == pytest.approx(numbers(model.predict(records)), abs=1e-4)

    visits, sample = records[4]["visits"], {"age": records[4]["age"]}
    expected = model.predict(records[4:5])[0]["probabilities"]
    told, untold = model.stream(sample), model.stream(sample)
    for visit, following, chances in zip(visits, [*visits[1:], None], expected, strict=True):
        known = following and {name: following[name] for name in KNOWN}
        assert told.update(visit, known=known)["probabilities"] == pytest.approx(chances, abs=1e-5)
        # What is announced, or not, leaves no trace once the next group has come.
        untold.update(visit)
        untold = model.stream(state=json.loads(json.dumps(untold.state_dict())))
        if known:
            assert untold.ask(known)["probabilities"] == pytest.approx(chances, abs=1e-5)

    state = told.state_dict()
    with pytest.raises(HiernnError, match=r"known of the next group.*visits\.place"):
        told.update(visits[-1], known={"date": "2025-01-01", "drugs": [], "codes": []})
    assert told.state_dict() == state


def test_of_a_long_tables_next_group_only_the_first_time_is_known():
    rows = [
        {"id": key, "visit": day, "time": f"2024-01-{day + key:02} {hour}:00", "page": page}
        for key in range(6)
        for day in (1, 3 + key, 12)
        for hour, page in ((10, "ab"[day % 2]), (11 + key, "c"))
    ]
    keys = (
        "task=multilabel data.levels=id,visit data.order_by=time data.inputs=page data.target=page"
    )
    keys += " data.known=time data.calendar=time trainer.max_epochs=1"
    model = hiernn.load(
        hiernn.train([*FORECAST, *keys.split(), "data.inputs=page,time"], data=rows)
    )
    expected = model.predict(rows[:6])[0]["probabilities"][0]
    found = model.stream().update(rows[:2], known={"time": rows[2]["time"]})["probabilities"]
    assert found == pytest.approx(expected, abs=1e-5)
    assert model.stream().update(rows[:2])["probabilities"] != pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_shift": 0}, "needs data.target_shift=1"),
        ({"known": "visits.kind"}, "shown its answer"),
        ({"known": "age"}, "one value per sample"),
        ({"known": "visits.values"}, "several numbers in a group"),
    ],
)
def test_what_cannot_be_known_in_advance(changes, message):
    settings = {"inputs": "visits.codes", "target": "visits.kind", "known": "visits.date"}
    with pytest.raises(HiernnError, match=message):
        load(patients(9, 0), **settings | {"target_shift": 1} | changes)
