"""Each of several targets is read, fitted and batched as it would be alone."""

import pytest
import torch

from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule
from hiernn.ragged import SUMMARIES
from tests.data.helpers import load, write_jsonl, write_text
from tests.future.events import INPUTS, TABLE, make_events
from tests.several_targets.cases import TARGETS, labelled_records


def assert_same_batches(several, alone, name):
    pairs = list(zip(several.test_dataloader(), alone.test_dataloader(), strict=True))
    assert pairs
    for joint, expected in pairs:
        own = joint.of_target(name)
        assert (own.ids, own.unseen_labels) == (expected.ids, expected.unseen_labels)
        torch.testing.assert_close(own.target, expected.target, equal_nan=True)
        shared = {key: own.fields[key] for key in expected.fields}
        if summaries := alone.schema.summaries:  # Each numeric target adds a column of its own.
            common = len(summaries.columns) - len(summaries.anchored)
            for fields in (shared, expected.fields):
                fields[SUMMARIES] = fields[SUMMARIES][:, :common]
        torch.testing.assert_close(shared, expected.fields, equal_nan=True)
    fitted = several.schema.targets[name].model_dump(exclude={"owner"})
    assert fitted == alone.schema.target.model_dump(exclude={"owner"})


def test_targets_at_each_depth():
    train, test, kinds = labelled_records(30, 1), labelled_records(12, 2), {"size": "number"}
    test[0]["y"] = "new"
    several = load(train, test=test, inputs="x", target=TARGETS, target_kind=kinds)
    for name in TARGETS:
        alone = load(
            train, test=test, inputs="x", target=name, target_kind=kinds.get(name, "class")
        )
        assert_same_batches(several, alone, name)
    with pytest.raises(HiernnError, match=r"no target 'sizes'. Did you mean 'size'"):
        next(iter(several.test_dataloader())).of_target("sizes")


def test_questions_about_the_future():
    questions = ["none", "sum:amount", "first:channel", "count:page", "set:page"]

    def asking(target):
        future = {"target": target, "horizon": "6"}
        return DataModule(train=make_events(0, 20), inputs=INPUTS, future=future, **TABLE)

    several = asking(questions)
    for name in questions:
        assert_same_batches(several, asking(name), name)


def test_forecasts():
    events, kinds = make_events(1, 20), {"channel": "class", "page": "set"}
    given = {"test": events, "inputs": INPUTS, "target_shift": 1, "ranks_sets": True, **TABLE}
    several = load(events, target=list(kinds), target_kind=kinds, **given)
    for name, kind in kinds.items():
        assert_same_batches(several, load(events, target=name, target_kind=kind, **given), name)


def test_a_label_table_with_cutoffs():
    labels = [
        {
            "customer": f"c{key}",
            "at": at,
            "left": key % 2 or None if at < 25 else 0,
            "spend": key + 0.5,
        }
        for key in range(8)
        for at in (20, 30)
    ]
    events, kinds = make_events(0), {"left": "class", "spend": "number"}
    given = {"test": events, "inputs": INPUTS, "labels": labels, "cutoff": "at", "causal": True}
    several = load(events, target=list(kinds), target_kind=kinds, **given, **TABLE)
    assert several.schema.is_single_pass
    for name, kind in kinds.items():
        alone = load(events, target=name, target_kind=kind, **given, **TABLE)
        assert_same_batches(several, alone, name)


def test_validation_is_drawn_from_samples_that_have_any_label():
    records = [
        {
            "x": [index],
            "a": "pq"[index % 2] if index < 40 else None,
            "b": index % 3 if index < 80 else None,
        }
        for index in range(100)
    ]
    (val,) = load(records, inputs="x", target=["a", "b"], val_fraction=0.25).val_dataloader()
    assert len(val) == 20
    assert sorted(val.of_target("a").target.tolist()) == [-100] * 10 + [0] * 5 + [1] * 5
    assert (val.of_target("b").target >= 0).all()


def test_inspect_shows_each_target(capsys):
    path = write_jsonl("a.jsonl", labelled_records(30, 1))
    keys = "data.inputs=x data.target=y,size,long task.of=size:regression data.val_fraction=0"
    assert main(["inspect", f"data.train={path}", *keys.split()]) == 0
    text = capsys.readouterr().out
    assert "6 unlabelled in 'y'; 10 unlabelled in 'size'" in text
    assert "target 'y': 3 classes, per sample\ntarget 'size': number" in text
    assert "target 'long': 2 classes, per group" in text
    assert "Classes of 'long' in train" in text
    assert "\n  long: ['" in text


@pytest.mark.parametrize("name", ["Price, USD", "a,b", "[label]"])
def test_one_column_may_have_a_comma_in_its_name(name, capsys):
    write_text("a.csv", f'id,Price,"{name}"\n1,5,p\n1,6,p\n2,7,q\n')
    keys = ["data.train=a.csv", "data.levels=id", "data.inputs=Price", "data.val_fraction=0"]
    assert main(["inspect", *keys, f"data.target={name}"]) == 0
    assert f"target '{name}': 2 classes" in capsys.readouterr().out
