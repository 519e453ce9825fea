"""`top=N`, progress, and a model that is sent to another process."""

import pickle

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError, workflows
from hiernn.inference import TrainedModel, _records, _top
from tests.inference import planted
from tests.inference.cases import patients, trained


def chance(record):
    return list(record["probabilities"].values())[1]


@pytest.mark.parametrize("most_waiting", [1, 64])
def test_the_top_are_those_that_pandas_sorts_first(complaints, monkeypatch, most_waiting):
    planted.orders(16, 1).to_csv("new.csv", index=False)
    keys = [f"checkpoint={complaints.path}", "input=new.csv", "data.batch_size=3", "explain=2"]
    every = pd.read_csv(workflows.predict([*keys, "output=all.csv"]))
    explained, reasons = [], TrainedModel.reasons
    monkeypatch.setattr(_top, "_MOST_WAITING", most_waiting)
    monkeypatch.setattr(
        TrainedModel, "reasons", lambda *given: explained.extend(given[-1]) or reasons(*given)
    )
    top = pd.read_csv(workflows.predict([*keys, "output=top.csv", "top=4"]))
    expected = every.sort_values("probability_1", ascending=False, kind="stable").head(4)
    assert top.iloc[:, :-1].values.tolist() == expected.iloc[:, :-1].values.tolist()
    assert [cell.split(" [")[0] for cell in top.reasons] == [
        cell.split(" [")[0] for cell in expected.reasons
    ]
    assert len(explained) == 4 or most_waiting == 1


def test_the_top_of_several_cutoffs_or_of_another_label(lapses):
    model, rows, at = hiernn.load(lapses), planted.lapses(6, 0), ["2024-03-10", "2024-04-12"]
    every = sorted(model.predict(rows, at=at), key=chance, reverse=True)
    assert model.predict(rows, at=at, top=99) == every
    (lowest,) = model.explain(rows, 1, at=at, top=1, label=model.labels[0])
    assert chance(lowest) == chance(every[-1])


def test_a_target_per_group_is_ranked_by_the_last():
    model, records = hiernn.load(trained("forecast")), patients(5, 0)
    with pytest.raises(HiernnError, match="set groups=last"):
        model.predict(records, top=2)
    every = [one for one in model.predict(records, groups="last") if one["probabilities"]]
    every.sort(key=lambda one: -max(one["probabilities"].values()))
    top = model.predict(records, groups="last", top=2, explain=1)
    assert [one["id"] for one in top] == [one["id"] for one in every[:2]]
    assert all(one["reasons"] for one in top)


def test_long_work_shows_its_progress(complaints, monkeypatch, caplog):
    model, orders = hiernn.load(complaints), planted.orders(4, 1)
    caplog.set_level("INFO", "hiernn")
    model.predict(orders)
    assert "are predicted" not in caplog.text
    monkeypatch.setattr(_records, "_PROGRESS_SECONDS", 0)
    model.predict(orders)
    assert "4 samples are predicted, after" in caplog.text


@pytest.mark.parametrize("kind", ["run", "ensemble", "export"])
def test_a_model_pickles_after_it_has_been_used(lapses, kind):
    rows, at = planted.lapses(3, 0), "2024-04-12"
    if kind == "export":
        model = hiernn.load_onnx(workflows.export([f"checkpoint={lapses.path}", "output=a.onnx"]))
    elif kind == "ensemble":
        model = hiernn.load([lapses.path, lapses.path / "checkpoints" / "last.ckpt"])
    else:
        model = hiernn.load(lapses)
        model.explain(rows, 1, at=at)
        model.stream().update(rows.head(1).to_dict("records"))
    expected = model.predict(rows, at=at)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict(rows, at=at) == expected
