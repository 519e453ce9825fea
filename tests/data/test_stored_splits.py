"""A run's split is drawn once. That of an older run is drawn as its release drew it."""

import json
from pathlib import Path

import pytest
from lightning.pytorch import Trainer

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule, DataState
from hiernn.data._splits import splits
from hiernn.migrations._splits import Format1State, Format2State
from hiernn.training import TrainingModule
from hiernn.workflows import report
from tests.conftest import TINY
from tests.data.helpers import load, write_jsonl

RECORDS = [
    {
        "id": f"k{i}k",
        "x": [[f"w{(i * j) % 7}", f"v{i}"] for j in range(2 + i % 4)],
        "tag": ["pq"[(i + j) % 3 % 2] for j in range(2 + i % 4)],
        "y": "ab"[i % 3 % 2],
        "site": f"s{i % 9}",
        "ward": i % 8,
        "week": i // 3,
        "date": f"2024-01-{i % 25 + 1:02}",
        "part": ["Train", "Train", "Train", "Test"][i % 4],
    }
    for i in range(30)
]
KEYS = {"inputs": "x", "target": "y", "id": "id", "val_fraction": 0.2}
WAYS = {
    "random": {},
    "no ids": {"id": None},
    "folds": {"folds": 5},
    "forecast": {"target": "tag", "target_shift": 1},
    **{name: {"split_by": name} for name in ("site", "ward", "week", "date", "part")},
}
# For each format and way, the fingerprint that its release stored and the samples that it held out.
RELEASED = json.loads((Path(__file__).parent / "released_splits.json").read_text())


def held_out(data):
    """By split, the id and the number of labels of each sample."""
    found = {}
    for name in ("train", "val", "test"):
        for batch in getattr(data, f"{name}_dataloader")():
            sizes = batch.offsets[0].diff().tolist() if len(batch.target) > len(batch) else None
            labels = batch.target.split(sizes or 1)
            counts = [int((own >= 0).sum()) for own in labels]
            found.setdefault(name, {}).update(zip(batch.ids, counts, strict=True))
    return {
        name: " ".join(f"{key}:{own[key]}" for key in sorted(own)) for name, own in found.items()
    }


@pytest.mark.parametrize(("version", "kind"), [("1", Format1State), ("2", Format2State)])
@pytest.mark.parametrize("way", WAYS)
def test_an_older_run_gets_the_split_that_its_release_drew(version, kind, way):
    if way not in RELEASED[version]:
        pytest.skip("this format could not hold it")
    fingerprints, expected = RELEASED[version][way]
    state = kind(fingerprints=fingerprints)
    data = load(RECORDS, stored=state, **KEYS | WAYS[way])
    assert not state.changed(data.splits)
    assert held_out(data) == expected
    # The run's next checkpoint has that split, so no later use draws it.
    again = load(RECORDS, stored=DataState(**data.state_dict()), **KEYS | WAYS[way])
    assert held_out(again) == expected


@pytest.mark.parametrize("way", ["random", "folds", "forecast"])
def test_a_stored_split_does_not_depend_on_how_splits_are_drawn(way):
    first = load(RECORDS, **KEYS | WAYS[way])
    assert held_out(load(RECORDS, seed=1, **KEYS | WAYS[way])) != held_out(first)
    stored = DataState(**first.state_dict())
    assert held_out(load(RECORDS, seed=1, stored=stored, **KEYS | WAYS[way])) == held_out(first)


def test_no_later_command_draws_the_split_and_no_key_is_stored(monkeypatch):
    source = write_jsonl("all.jsonl", RECORDS)
    keys = "data.inputs=x data.target=y data.id=id data.folds=3 trainer.max_epochs=1"
    run = hiernn.train([*TINY, *keys.split()], data=source, folder="run")
    assert b"k17k" not in run.best_checkpoint.read_bytes()
    monkeypatch.delattr(splits, "hold_out")
    assert hiernn.evaluate(checkpoint="run")["test/loss"] == run.metrics["test/loss"]
    assert hiernn.load("run").importance()
    report(["run"])
    resumed = hiernn.train("resume=run trainer.max_epochs=2")
    assert resumed.metrics["test/count"] == run.metrics["test/count"]


def test_a_fingerprint_is_of_the_values_that_are_read():
    def fingerprint(records):
        return load(records, **KEYS).state_dict()["fingerprints"]["train"]

    expected, first = fingerprint(RECORDS), RECORDS[0]
    assert fingerprint(write_jsonl("all.jsonl", RECORDS)) == expected
    assert fingerprint([first | {"site": "unread"}, *RECORDS[1:]]) == expected
    for change in ({"id": "other"}, {"y": "b"}, {"x": [["w0"], ["v0", "w0", "v0"]]}):
        assert fingerprint([first | change, *RECORDS[1:]]) != expected


def test_a_membership_takes_about_a_bit_a_sample():
    records = [{"x": [[f"w{i}"]], "y": i % 2} for i in range(20_000)]
    stored = load(records, **KEYS | {"id": None}).state_dict()["membership"]
    assert sum(members["places"].nbytes for members in stored.values()) < 20_000 / 2


def test_ones_own_trainer_cannot_resume_on_another_split():
    schema = load(RECORDS, **KEYS).schema

    def fit(seed, checkpoint=None):
        data = DataModule(train=RECORDS, seed=seed, schema=schema, **KEYS)
        trainer = Trainer(max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu")
        trainer.fit(TrainingModule(schema), data, ckpt_path=checkpoint)
        return trainer

    fit(0).save_checkpoint("own.ckpt")
    fit(0, "own.ckpt")
    with pytest.raises(HiernnError, match="held out other samples"):
        fit(1, "own.ckpt")
