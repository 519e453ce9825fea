"""When an answer is for, and which weights give it."""

import dataclasses
import datetime
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn.errors import HiernnError
from hiernn.inference import Predictor, TrainedModel, export_onnx, read_members
from hiernn.inference._refit import RefittedModel
from tests.notebook.shop import KEYS, QUICK, labels, orders

EVENTS = orders(customers=24, rows=300).assign(time=lambda own: own["time"].dt.normalize())
END = EVENTS["time"].max() + pd.Timedelta(days=1)


def trained(folder, events, **keys):
    future = {"target": ["none", "first:product"], "horizon": "14d"}
    inputs = ["product", "amount", "time"]
    keys |= {"inputs": inputs, "cache_dir": folder / "cache", "folder": folder / "run", **KEYS}
    return read_members(hiernn.train(QUICK, data=events, future=future, refit=False, **keys))[0]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("times"), EVENTS)


def cutoffs(records):
    return {pd.Timestamp(record["cutoff"]) for record in records}


def test_the_default_is_the_later_end_on_the_datas_own_steps(checkpoint):
    model = hiernn.load(checkpoint.path)
    assert cutoffs(model.predict(EVENTS[EVENTS["time"] < "2024-02-15"])) == {END}
    later = EVENTS.assign(time=EVENTS["time"] + pd.Timedelta(days=30))
    assert cutoffs(model.predict(later)) == {END + pd.Timedelta(days=30)}
    today = pd.Timestamp(datetime.date.today())
    (now,) = cutoffs(model.predict(EVENTS.head(1), at="now"))
    assert now == now.normalize()
    assert 1 <= (now - today).days <= 2


def test_an_input_that_cannot_tell_the_time_needs_at(checkpoint):
    model = hiernn.load(checkpoint.path)
    strays = (EVENTS.head(1).assign(invoice=999, time=pd.Timestamp(y)) for y in ("2025", "2204"))
    mistyped = [pd.concat([EVENTS, stray]) for stray in strays]
    for events in (EVENTS[EVENTS["customer"] < 103], *mistyped):
        with pytest.raises(HiernnError, match="at=now"):
            model.predict(events)


@pytest.mark.parametrize(
    "times", [["2026-03-01", "1970-01-01"], ["2025-03-01"] * 3, [END + pd.Timedelta(days=45)]]
)
def test_stray_rows_do_not_set_the_time(checkpoint, times):
    strays = EVENTS.drop_duplicates("customer").head(len(times))
    events = pd.concat([EVENTS, strays.assign(invoice=999, time=pd.to_datetime(times))])
    model = hiernn.load(checkpoint.path)
    with pytest.raises(HiernnError, match=f"few after {EVENTS['time'].max().date()}.*at=now"):
        model.predict(events)
    assert cutoffs(model.predict(events, at=END)) == {END}


@pytest.mark.parametrize("target", ["sum:amount", "none"])
def test_a_table_that_goes_on_past_one_that_gives_labels_does_not_set_the_time(target):
    mail = EVENTS[["customer", "time"]]
    future, keys = {"target": target, "horizon": "14d"}, {"inputs": ["product", "time"], **KEYS}
    run = hiernn.train(QUICK, data=EVENTS, events={"mail:time": mail}, future=future, **keys)
    model, month = hiernn.load(run), pd.Timedelta(days=30)
    later = {"mail:time": mail.assign(time=mail["time"] + month)}
    with pytest.raises(HiernnError, match="at=now"):
        model.predict(EVENTS, events=later)
    newer = EVENTS.assign(time=EVENTS["time"] + month)
    assert cutoffs(model.predict(newer, events=later)) == {END + month}


def chances(records, target):
    return [record["probabilities"][target] for record in records]


def test_the_backtest_answers_where_the_refit_learned_the_window(checkpoint, tmp_path):
    with_new_class = EVENTS.replace({"product": {"c": "aa"}}).where(EVENTS["invoice"] < 48, EVENTS)
    refit = trained(tmp_path, with_new_class, seed=1)
    early, late = (TrainedModel(one, trust_code=False) for one in (checkpoint, refit))
    both = Predictor(RefittedModel(late, early, until=END.timestamp()))
    times = ["2024-03-01", END]
    found = both.predict(EVENTS, at=times, explain=1)
    for model, time in zip((early, late), times, strict=True):
        own = [record for record in found if pd.Timestamp(record["cutoff"]) == pd.Timestamp(time)]
        expected = Predictor(model).predict(EVENTS, at=time, explain=1)
        for ours, theirs in zip(own, expected, strict=True):
            for target, by_class in theirs["probabilities"].items():
                unknown = dict.fromkeys(both.labels[target], 0)
                assert ours["probabilities"][target] == pytest.approx(unknown | by_class, abs=1e-5)
            texts = ([one["text"] for one in it["reasons"]["none"]] for it in (ours, theirs))
            assert next(texts) == next(texts)

    whole = dataclasses.replace(checkpoint, refit=refit, refit_until=END.timestamp())
    export_onnx([whole], tmp_path / "model.onnx")
    exported = hiernn.load_onnx(tmp_path / "model.onnx").predict(EVENTS, at=times)
    for ours, theirs in zip(chances(exported, "none"), chances(found, "none"), strict=True):
        assert np.allclose(list(ours.values()), list(theirs.values()), atol=1e-4)

    first = EVENTS[EVENTS["invoice"] == EVENTS["invoice"][EVENTS["time"].idxmin()]]
    stream = both.stream()
    stream.update(first)
    stream = both.stream(state=stream.state_dict())
    streamed = [stream.predict(at=time) for time in times]
    expected = chances(both.predict(first, at=times), "none")
    for ours, theirs in zip(chances(streamed, "none"), expected, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_refits_with_a_new_class_answer_each_time_as_if_asked_alone():
    events = EVENTS.assign(product=EVENTS["product"].mask(EVENTS["time"] > "2024-04-20", "new"))
    customers = labels(24).rename(columns={"left": "plan"})
    customers.to_csv("customers.csv", index=False)
    keys = {"inputs": ["product", "time", "plan"], "join": "customers.csv", **KEYS}
    future = {"target": "set:product", "horizon": "14d"}
    runs = [
        hiernn.train(QUICK, data=events, future=future, folder=f"run{seed}", seed=seed, **keys)
        for seed in range(2)
    ]
    export_onnx(read_members(runs[0]), Path("model.onnx"))
    models = hiernn.load(runs[0]), hiernn.load(runs), hiernn.load_onnx("model.onnx")
    for model, top_k in itertools.product(models, [None, 6]):
        given = {"join": "customers.csv", "top_k": top_k}
        both = model.predict(events, at=["2024-03-01", END], **given)
        early, late = (model.predict(events, at=at, **given) for at in ("2024-03-01", END))
        by_key = {(one["id"], one["cutoff"]): one["probabilities"] for one in early + late}
        for one in both:
            assert one["probabilities"] == pytest.approx(by_key[one["id"], one["cutoff"]], abs=1e-5)
        assert not any(one["probabilities"]["new"] for one in early)
        assert all(one["probabilities"]["new"] for one in late)
