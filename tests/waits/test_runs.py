"""The three ways to get a wait's labels, through training and every use."""

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule
from hiernn.inference import build_app
from tests.conftest import TINY
from tests.future.events import INPUTS, JOB, TABLE, make_events
from tests.next_item.clicks import NESTED, clicks, flat
from tests.workflows.test_resume import assert_resumes_exactly

SURVIVAL = [*TINY, "task=survival", "data.levels=id", "data.order_by=week", "data.inputs=dose"]
SURVIVAL += ["data.target=end", "data.event=status", "optimizer.lr=0.02"]
JUDGED = ["baseline=true", "report=true", "importance=true"]


def patients(count):
    """A high dose brings a relapse four times as fast, and leaves the other risk alone."""
    draw, rows = np.random.default_rng(0), []
    for patient in range(count):
        dose = patient % 2
        waits = draw.exponential([20, 10 if dose else 40, 60])
        status = ["0", "relapse", "other"][waits.argmin()]
        rows += [
            (patient, week, dose + 0.5, waits.min(), status)
            for week in (0, 3)
            if week < waits.min()
        ]
    return pd.DataFrame(rows, columns=["id", "week", "dose", "end", "status"])


def exported(run):
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    return hiernn.load_onnx("model.onnx")


def assert_close(found, expected):
    found, expected = (pd.json_normalize(records) for records in (found, expected))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4, check_exact=False)


@pytest.mark.parametrize("target", ["wait", "wait:channel"])
def test_the_waits_are_those_of_the_table_and_the_last_windows_are_censored(target):
    events = make_events(0, 20)
    data = DataModule(
        train=events, inputs=INPUTS, future={"target": target, "horizon": "8"}, **TABLE
    )
    schedule, kinds = data.schema.cutoffs.schedule, data.schema.target.kinds
    assert schedule.cutoffs["train"][-1] + 8 > schedule.cutoffs["val"][0]
    for split, end in (("train", schedule.cutoffs["val"][0]), ("test", np.inf)):
        for arrays in data.datasets[split].batches():
            labels = arrays.targets[target].values.tolist()
            for key, cutoff, (wait, kind) in zip(
                arrays.ids, arrays.places.cutoffs, labels, strict=True
            ):
                stop = min(cutoff + 8, end)
                later = events[
                    (events.customer == key) & (events.time >= cutoff) & (events.time < stop)
                ]
                if later.empty:
                    assert (wait, kind) == (stop - cutoff, -1)
                    continue
                first = later.sort_values("time", kind="stable").iloc[0]
                assert wait == first.time + 1 - cutoff
                assert kinds[int(kind)] == (first.channel if ":" in target else "event")


def test_a_wait_in_the_future_serves_every_use():
    (events := make_events(0, 30)).to_csv("events.csv", index=False)
    run = hiernn.train([*JOB, "future.target=wait:channel", "future.horizon=6", *JUDGED])
    assert {
        "test/c_index",
        "baseline/test/brier",
        "difference/test/log_likelihood",
    } <= run.metrics.keys()
    assert "Survival by risk group" in (run.path / "report.html").read_text()

    model, asked = hiernn.load(run), {"at": 60, "within": "2,6"}
    records = model.predict(events, **asked)
    for record in records:
        assert 0 < record["probabilities"]["2"] < record["probabilities"]["6"] < 1
        assert sum(own["2"] for own in record["kinds"].values()) == pytest.approx(
            record["probabilities"]["2"]
        )
        assert (record["prediction"] is None) == (record["probabilities"]["6"] < 0.5)
    assert_close(exported(run).predict(events, **asked), records)
    frame = model.predict(events, as_frame=True, **asked)
    assert frame.probability_6_web.tolist() == [record["kinds"]["web"]["6"] for record in records]

    own = events[events.customer == "c0"]
    request = {"records": own.astype(object).where(own.notna(), None).to_dict("records"), **asked}
    answer = TestClient(build_app(model, 2**20)).post("/predict", json=request).json()
    assert_close(answer["predictions"], [record for record in records if record["id"] == "c0"])
    visit = own[own.visit == "v0"].sort_values("time", kind="stable")
    (expected,) = model.predict(visit, **asked)
    assert model.stream().update(visit, **asked)["probabilities"] == pytest.approx(
        expected["probabilities"], abs=1e-5
    )
    assert model.explain(own, 1, at=60)[0]["reasons"]
    with pytest.raises(HiernnError, match="looks only 6 ahead"):
        model.predict(events, at=60, within=7)


def test_landmarks_recover_known_hazards():
    rows = patients(1_500)
    run = hiernn.train([*SURVIVAL, "trainer.max_epochs=3", "baseline=true"], data=rows)
    assert min(run.metrics["val/c_index"], run.metrics["baseline/val/c_index"]) > 0.55
    asked = pd.DataFrame({"id": [0, 1], "week": 0, "dose": [0.5, 1.5]})
    for record, rate in zip(
        hiernn.load(run).predict(asked, within=10), (1 / 40, 1 / 10), strict=True
    ):
        total = rate + 1 / 60
        expected = {"relapse": rate, "other": 1 / 60}
        expected = {kind: own / total * -np.expm1(-10 * total) for kind, own in expected.items()}
        assert {kind: own["10"] for kind, own in record["kinds"][0].items()} == pytest.approx(
            expected, abs=0.06
        )


@pytest.mark.parametrize("form", ["steady", "last row", "dates", "remaining"])
def test_each_row_is_asked_how_much_longer(form):
    rows = patients(40).assign(end=lambda rows: np.ceil(rows.end))
    expected = sorted(zip(rows.end - rows.week, rows.status, strict=True))
    if form == "last row":
        rows.loc[rows.duplicated("id", keep="last"), "status"] = "0"
    elif form == "dates":
        days = {
            name: pd.Timestamp("2020-01-01") + pd.to_timedelta(rows[name], "D")
            for name in ("week", "end")
        }
        rows = rows.assign(**days)
    elif form == "remaining":
        rows["end"] -= rows.week
    keys = {"levels": "id", "order_by": "week", "inputs": "dose", "target": "end"}
    data = DataModule(train=rows, target_kind="wait", event="status", val_fraction=0, **keys)
    kinds = [*data.schema.target.kinds, "0"]
    labels = [row for batch in data.train_dataloader() for row in batch.target.tolist()]
    assert sorted((wait, kinds[int(kind)]) for wait, kind in labels) == expected


def test_a_landmark_sees_only_its_past_and_a_run_resumes(monkeypatch):
    (rows := patients(40)).to_csv("visits.csv", index=False)
    assert_resumes_exactly(
        [*SURVIVAL, "data.train=visits.csv", "trainer.max_epochs=2"], monkeypatch, 3
    )
    model = hiernn.load("run")
    whole, firsts = (
        model.predict(own.drop(columns=["end", "status"])) for own in (rows, rows[rows.week == 0])
    )
    assert_close(*([record["probabilities"][0] for record in own] for own in (whole, firsts)))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (
            {"status": lambda rows: rows.status.replace("0", "alive")},
            "",
            "none of those means censored",
        ),
        ({"status": "0"}, "", "ends in an event"),
        ({"end": -1.5}, "data.depths=end:0", "cannot be negative"),
        ({}, "data.inputs=dose,status", "is data.event"),
        ({}, "task=regression", "needs task=survival"),
        ({}, "model.outer.bidirectional=true", "would see what it is to predict"),
    ],
)
def test_wrong_survival_data_is_refused(change, keys, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*SURVIVAL, *keys.split()], data=patients(30).assign(**change))


def test_a_timed_item_has_its_wait_in_every_use():
    (rows := clicks(80)).to_csv("clicks.csv", index=False)
    keys = "task.timed=true trainer.max_epochs=4 optimizer.lr=0.02 model.dropout=0 refit=false"
    run = hiernn.train([*NESTED, *keys.split()])
    model, new = hiernn.load(run), clicks(4, seed=1).assign(user=lambda rows: "new" + rows.user)
    records = model.predict(new, surprise=True)
    # Within a session a click comes a minute after the last, and the waits are in days.
    assert 0 < np.median(flat([record["wait"] for record in records])) * 24 * 60 < 1.01
    surprises = [one for record in records for one in flat(record["surprise"])[1:]]
    assert hiernn.evaluate(checkpoint=run, test=new)["test/log_likelihood"] == pytest.approx(
        -np.mean(surprises), abs=1e-3
    )
    waits = [
        flat([record["wait"] for record in one.predict(new)]) for one in (model, exported(run))
    ]
    assert waits[0] == pytest.approx(waits[1], rel=1e-2)
    session = new[(new.user == "newu0") & (new.session == 0)]
    assert model.stream().update(session)["wait"] == pytest.approx(
        waits[0][: len(session)], rel=1e-3
    )

    drawn = [
        record["waits"] for record in model.generate(rows[rows.user == "u0"], draws=15, groups=2)
    ]
    assert np.median([group[0] for waits in drawn for group in waits[1:]]) > 1
    assert np.median(flat([group[1:] for waits in drawn for group in waits])) < 0.01
