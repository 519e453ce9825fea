"""Members with vocabularies, classes, inputs and batches of their own; and a sweep's folder."""

import itertools
import json
import shutil
from pathlib import Path
from string import ascii_letters

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import Dataset
from tests.conftest import TINY, make_records
from tests.data.helpers import write_jsonl
from tests.ensembles.means import exported, flat, joined, mean_table, table_of, trained

KEYS = ["data.inputs=x", "data.target=y", "data.id=id", "data.val_fraction=0"]


def named(records, prefix):
    """Ids that count from 0 could be mere positions, and so would not show who was trained on."""
    return [record | {"id": prefix + ascii_letters[place]} for place, record in enumerate(records)]


FIRST = named([record for record in make_records(30, 1, vocabulary=9) if record["y"] != "a"], "f")
SECOND = named(make_records(24, 2, vocabulary=30), "s")
NEW = named(make_records(17, 3, vocabulary=30), "n")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The first never saw the class a. The second has another input, and smaller batches in training."""
    home = tmp_path_factory.mktemp("members")
    return [
        trained(home / "first", [*KEYS, "data.batch_size=5"], data=FIRST),
        trained(home / "second", [*KEYS, "data.inputs=x,long", "data.batch_size=3"], data=SECOND),
    ]


def test_it_predicts_the_mean_of_its_members_probabilities(runs):
    model = hiernn.load(runs)
    assert [member.labels for member in model.members] == [["b", "c"], ["a", "b", "c"]]
    assert model.labels == ["a", "b", "c"]
    records, expected = model.predict(NEW), mean_table(runs, "abc", NEW)
    np.testing.assert_allclose(table_of(records, "abc"), expected, atol=1e-6)
    assert [record["prediction"] for record in records] == ["abc"[i] for i in expected.argmax(1)]
    assert [record["id"] for record in records] == [record["id"] for record in NEW]
    assert hiernn.load(joined(runs).partition("=")[2]).predict(NEW) == records


def test_an_embedding_is_the_members_end_to_end(runs):
    model = hiernn.load(runs)
    expected = np.hstack([member.embed(NEW) for member in model.members])
    np.testing.assert_allclose(model.embed(NEW), expected, atol=1e-6)
    own = zip(*(member.embed(NEW, of="groups") for member in model.members), strict=True)
    for found, parts in zip(model.embed(NEW, of="groups"), own, strict=True):
        np.testing.assert_allclose(found, np.hstack(parts), atol=1e-6)


def test_members_may_cut_their_batches_at_other_places(runs, monkeypatch):
    model, sizes = hiernn.load(runs), itertools.cycle([5, 3])
    expected, embedded = mean_table(runs, "abc", NEW), model.embed(NEW)
    batches = Dataset.batches
    monkeypatch.setattr(Dataset, "batches", lambda self, *_: batches(self, next(sizes)))
    table = model.predict(NEW, as_frame=True)
    assert list(table["id"]) == [record["id"] for record in NEW]
    np.testing.assert_allclose(table.filter(like="probability_"), expected, atol=1e-6)
    np.testing.assert_allclose(model.embed(NEW), embedded, atol=1e-6)


def test_the_command_writes_the_mean(runs):
    write_jsonl("new.jsonl", NEW)
    arguments = ["input=new.jsonl", "output=out.csv", "embeddings=samples"]
    assert main(["predict", joined(runs), *arguments]) == 0
    table = pd.read_csv("out.csv")
    expected = mean_table(runs, "abc", NEW)
    np.testing.assert_allclose(table.filter(like="probability_"), expected, atol=1e-6)
    np.testing.assert_allclose(table.filter(like="embed"), hiernn.load(runs).embed(NEW), atol=1e-6)


def test_its_scores_are_those_of_the_mean(runs):
    scores, chances = hiernn.evaluate(checkpoint=runs, test=NEW), mean_table(runs, "abc", NEW)
    truth, chosen = ["abc".index(record["y"]) for record in NEW], chances.argmax(1)
    expected = {
        "test/count": len(NEW),
        "test/loss": log_loss(truth, chances / chances.sum(1, keepdims=True)),
        "test/accuracy": accuracy_score(truth, chosen),
        "test/f1_macro": f1_score(truth, chosen, average="macro"),
        "test/auroc": roc_auc_score(truth, chances, multi_class="ovr"),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert scores["test/loss_low"] < scores["test/loss"] < scores["test/loss_high"]
    assert "test/trained_on" not in scores


def test_no_score_rests_on_samples_that_any_member_trained_on(runs, tmp_path):
    test = [*FIRST[:2], *NEW, *SECOND[:3]]
    with pytest.raises(HiernnError, match="one has learned from some of them"):
        hiernn.evaluate(checkpoint=runs, test=test)
    alike = [runs[0], trained(tmp_path / "alike", KEYS, data=SECOND)]
    scores = hiernn.evaluate(checkpoint=alike, test=test)
    assert (scores["test/trained_on"], scores["test/count"]) == (5, len(NEW))


def test_an_export_is_the_mean_in_one_graph(runs):
    found = table_of(exported(runs).predict(NEW), "abc")
    np.testing.assert_allclose(found, mean_table(runs, "abc", NEW), atol=1e-5)


def test_it_has_no_one_network_and_no_member_twice(runs):
    with pytest.raises(HiernnError, match="a network for each of its `members`"):
        _ = hiernn.load(runs).network
    with pytest.raises(HiernnError, match=r"has .*first.* twice"):
        hiernn.load([*runs, runs[0].best_checkpoint])


@pytest.mark.parametrize(
    ("settings", "relabel", "cause"),
    [
        (["data.target=long"], str, "the target is 'y' in one and 'long' in the other"),
        (["task=multilabel"], list, "the kind of target is 'class' in one and 'set'"),
        (["data.id=null"], str, "data.id is 'id' in one and not set in the other"),
        ([], str.upper, "they share no class"),
    ],
)
def test_members_that_do_not_fit_are_refused_by_name(runs, tmp_path, settings, relabel, cause):
    records = [record | {"y": relabel(record["y"])} for record in SECOND[:9]]
    odd = trained(tmp_path / "odd", [*KEYS, *settings], data=records)
    with pytest.raises(HiernnError, match=f"first.* and .*odd.* cannot form an ensemble: {cause}"):
        hiernn.load([runs[0], odd])


def test_members_of_several_targets(tmp_path):
    settings = [*KEYS, "data.target=y,long"]
    runs = [
        trained(tmp_path / str(size), [*settings, f"data.batch_size={size}"], data=records)
        for size, records in [(5, FIRST), (3, SECOND)]
    ]
    model, scores = hiernn.load(runs), hiernn.evaluate(checkpoint=runs, test=NEW)
    for name, labels in model.labels.items():
        ours, *theirs = (
            table_of([{"probabilities": one["probabilities"][name]} for one in records], labels)
            for records in (each.predict(NEW) for each in (model, *model.members))
        )
        np.testing.assert_allclose(ours, np.mean(theirs, 0), atol=1e-6)
        truth = flat([record[name] for record in NEW])
        accuracy = accuracy_score(truth, np.take(labels, ours.argmax(1)))
        assert scores[f"test/{name}/accuracy"] == pytest.approx(accuracy)


def test_pretrained_members_give_embeddings(tmp_path):
    settings = ["task=pretrain", "data.inputs=x", "data.val_fraction=0"]
    runs = [trained(tmp_path / str(len(own)), settings, data=own) for own in (FIRST, SECOND)]
    model = hiernn.load(runs)
    expected = np.hstack([member.embed(NEW) for member in model.members])
    np.testing.assert_allclose(model.embed(NEW), expected, atol=1e-6)
    with pytest.raises(HiernnError, match="gives embeddings, and no predictions"):
        hiernn.evaluate(checkpoint=runs, test=NEW)


def test_it_is_scored_alike_on_two_ranks(runs):
    keys = [f"data.test={write_jsonl('new.jsonl', NEW)}", "trainer.accelerator=cpu"]
    alone = hiernn.evaluate(keys, checkpoint=runs)
    assert hiernn.evaluate([*keys, "trainer.devices=2"], checkpoint=runs) == pytest.approx(
        alone, abs=1e-5
    )


def test_a_sweeps_folder_is_its_finished_jobs(caplog):
    data = f"data.train={write_jsonl('all.jsonl', SECOND)}"
    folds = [*TINY, *KEYS, data, "data.folds=2", "data.fold=0,1", "trainer.max_epochs=1"]
    assert main(["train", "-m", *folds, "hydra.sweep.dir=folds"]) == 0
    for job in "23":
        shutil.copytree("folds/0", f"folds/{job}")
    Path("folds/2/job.json").unlink()
    Path("folds/3/job.json").write_text(json.dumps({"overrides": [], "error": "It failed."}))

    found = table_of(hiernn.load("folds").predict(NEW), "abc")
    np.testing.assert_allclose(found, mean_table(["folds/0", "folds/1"], "abc", NEW), atol=1e-6)
    assert "leaves out jobs that did not finish: folds/2, folds/3" in caplog.text
    with pytest.raises(HiernnError, match=r"tested on different samples.*data\.test=PATH"):
        hiernn.evaluate("checkpoint=folds")
    # Each sample was held out of one fold, and so the other trained on it.
    with pytest.raises(HiernnError, match="only samples that the model has learned from"):
        hiernn.evaluate("checkpoint=folds data.test=all.jsonl")
