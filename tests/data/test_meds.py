"""Data sets in the Medical Event Data Standard."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import decoded, load

START = pd.Timestamp("2150-01-30")
SPLITS = ["train"] * 8 + ["tuning"] * 2 + ["held_out"] * 3 + ["external"]
KEYS = {"meds": True, "order_by": "time", "inputs": "code"}
JOB = ["data=meds", "data.root=set", "data.labels=tasks/death", *TINY, "report=false"]


def measurements():
    """Each subject has two static rows, and two measurements on each of four days."""
    rng, subjects = np.random.default_rng(0), range(len(SPLITS))
    days = [pd.NaT, *(START + pd.Timedelta(days=day) for day in range(4))]
    rows = [(subject, day) for subject in subjects for day in days for _ in range(2)]
    frame = pd.DataFrame(rows, columns=["subject_id", "time"])
    frame["code"] = np.where(frame["time"].isna(), "SEX//", "LAB//") + rng.choice(
        list("ab"), len(frame)
    )
    frame["numeric_value"] = rng.normal(size=len(frame)).astype("float32")
    return frame.assign(numeric_value=frame["numeric_value"].where(frame["time"].notna()))


def save(path, frame):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path, index=False)


def publish(*, in_folders, is_listed):
    frame = measurements()
    shards = frame["subject_id"].map(SPLITS.__getitem__) if in_folders else frame["subject_id"] % 3
    for shard, rows in frame.groupby(shards):
        save(f"set/data/{shard}/0.parquet", rows)
    subjects = pd.DataFrame({"subject_id": range(len(SPLITS)), "split": SPLITS})
    if is_listed:
        save("set/metadata/subject_splits.parquet", subjects)
    labels = subjects[["subject_id"]].assign(prediction_time=START + pd.Timedelta(days=2))
    labels["boolean_value"], labels["float_value"] = labels["subject_id"] % 2 == 0, np.nan
    for shard, rows in enumerate([labels[:0], labels[:5], labels[5:]]):
        save(f"set/tasks/death/{shard}.parquet", rows)
    return frame, subjects


@pytest.mark.parametrize(("in_folders", "is_listed"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("inner", ["time", "time:1d"])
def test_a_split_has_its_subjects_with_their_static_rows_first(in_folders, is_listed, inner):
    frame, subjects = publish(in_folders=in_folders, is_listed=is_listed)
    data = load("set/data/train", test="set/data/held_out", levels=["subject_id", inner], **KEYS)
    for split, loader in [("train", data.train_dataloader()), ("held_out", data.test_dataloader())]:
        rows = frame.merge(subjects[subjects["split"] == split])
        assert decoded(data, loader) == {
            str(subject): {
                "code": own.groupby("time", sort=False, dropna=False)["code"].agg(list).tolist()
            }
            for subject, own in rows.groupby("subject_id")
        }


def test_static_rows_have_no_time_and_a_month_of_their_own():
    frame = measurements()[:10][::-1]
    keys = KEYS | {"levels": ["subject_id", "time:1mo"], "inputs": ["code", "time"]}
    times = decoded(load(frame, **keys))["0"]["time"]
    assert [len(month) for month in times] == [2, 4, 4]
    assert times[0] == [None, None]
    assert times[1][0] == 0
    with pytest.raises(HiernnError, match="'time' is missing"):
        load(frame, **keys | {"meds": False})


def test_a_new_list_of_splits_is_followed():
    _, subjects = publish(in_folders=True, is_listed=True)
    keys = KEYS | {"levels": ["subject_id", "time"]}
    assert len(decoded(load("set/data/train", **keys))) == 8
    save("set/metadata/subject_splits.parquet", subjects[2:].replace("tuning", "external"))
    assert len(decoded(load("set/data/train", **keys))) == 6
    with pytest.raises(HiernnError, match="has no split 'tuning', only train, external, held_out"):
        load("set/data/tuning", **keys)
    save("set/metadata/subject_splits.parquet", subjects.assign(subject_id=subjects.index // 3))
    with pytest.raises(HiernnError, match="'tuning' for the key '2'"):
        load("set/data/train", **keys)


def test_a_task_must_be_named(capsys):
    publish(in_folders=True, is_listed=True)
    assert main(["inspect", *JOB[:2]]) != 0
    assert "Set data.labels to the file or folder of a MEDS task" in capsys.readouterr().err


def test_a_task_trains_scores_predicts_and_streams(capsys):
    frame, _ = publish(in_folders=False, is_listed=True)
    assert main(["inspect", *JOB]) == 0
    assert "train: 8 " in capsys.readouterr().out  # The external subject's label is not among them.
    run = hiernn.train([*JOB, "trainer.max_epochs=1", "model.causal=true"])
    assert (run.metrics["val/count"], run.metrics["test/count"]) == (2, 3)
    assert hiernn.evaluate(checkpoint=run.path)["test/loss"] == pytest.approx(
        run.metrics["test/loss"]
    )

    model, cutoff = hiernn.load(run), START + pd.Timedelta(days=2)

    def chance(source):
        records = model.predict(source, labels="set/tasks/death")
        return next(one["probabilities"][True] for one in records if one["id"] == "10")

    own = frame[frame["subject_id"] == 10]
    seen = own[~(own["time"] > cutoff)]
    assert chance("set/data/held_out") == pytest.approx(chance(seen), abs=1e-6)
    assert chance(seen[seen["time"] != cutoff]) != pytest.approx(chance(seen), abs=1e-6)
    assert chance(own.dropna(subset="time")) != pytest.approx(chance(seen), abs=1e-6)
    stream = model.stream({"prediction_time": cutoff})
    for _, group in seen.groupby("time", sort=False, dropna=False):
        answer = stream.update(group)
    assert answer["probabilities"][True] == pytest.approx(chance(seen), abs=1e-5)


def test_static_rows_are_no_events_to_a_question_about_the_future():
    frame = measurements()
    frame = frame[(frame["subject_id"] > 0) | frame["time"].isna()]  # One subject has no events.
    save("all.parquet", frame)
    keys = "data=meds data.train=all.parquet data.val=null data.test=null data.cutoff=null "
    keys += "data.target=null future.target=count future.horizon=1d future.every=1d "
    keys += "future.val=2150-02-01 future.test=2150-02-02 data.cutoff_inclusive=false"
    run = hiernn.train([*keys.split(), *TINY, "trainer.max_epochs=1", "report=false"])
    assert run.metrics["test/count"] == len(SPLITS) - 1
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    found, expected = (
        [answer["prediction"] for answer in model.predict(frame, at="2150-02-02")]
        for model in (hiernn.load_onnx("model.onnx"), hiernn.load(run))
    )
    assert len(found) == len(SPLITS) - 1
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_shard_may_lack_numbers_and_a_task_may_have_other_files():
    publish(in_folders=False, is_listed=True)
    shard = "set/data/0/0.parquet"
    save(shard, pd.read_parquet(shard).drop(columns="numeric_value"))
    Path("set/tasks/death/config.yaml").write_text("trigger: admission\n")
    keys = KEYS | {"inputs": ["code", "numeric_value"], "name_value": ["code", "numeric_value"]}
    keys |= {"labels": "set/tasks/death", "target": "boolean_value"}
    assert len(decoded(load("set/data/train", levels=["subject_id", "time"], **keys))) == 8
