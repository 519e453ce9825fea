"""The importance of each input, on data whose cause is known."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import hiernn
from hiernn.data import DataModule, EditableSamples, shuffles_of
from hiernn.errors import HiernnError
from hiernn.inference import Importance, read_importance, write_importance
from hiernn.inference._explain import importance
from tests.conftest import make_records
from tests.data.helpers import write_jsonl
from tests.future.events import INPUTS, TABLE, make_events
from tests.inference import planted
from tests.inference.cases import trained


def by_title(run):
    return {row.title: row.importance for row in read_importance(run.path / "importance.csv")}


def test_the_planted_input_is_the_only_one_that_matters(complaints):
    table = pd.read_csv(complaints.path / "importance.csv")
    assert sorted(table.input) == ["price", "product", "region", "till", "time"]
    assert table.input[0] == "product"
    assert table.importance[0] > max(0.5, 5 * table.importance[1:].abs().max())
    assert set(table.metric) == {"val/loss"}
    assert set(table.samples) == {complaints.metrics["val/count"]}
    assert table.score[0] == pytest.approx(complaints.metrics["val/loss"], abs=1e-5)


def test_each_name_of_a_measurement_counts_by_its_values_and_by_being_there(ward):
    found = by_title(ward)
    causes = [found[title] for title in ("test", "value", "test: lactate", "test: vent")]
    assert min(causes) > max(0.3, 5 * abs(found["test: pulse"]), 5 * abs(found["clock"]))


def test_a_time_takes_the_wait_since_the_last_event_with_it(lapses):
    found = by_title(lapses)
    assert found["time"] > max(0.2, 5 * abs(found["page"]))


def test_a_loaded_model_repeats_its_runs_table(complaints, lapses):
    for run in (complaints, lapses):
        rows = [Importance(**row) for row in hiernn.load(run).importance()]
        assert rows == read_importance(run.path / "importance.csv")


def test_new_records_and_another_metric(complaints):
    model, orders = hiernn.load(complaints), planted.orders(60, 5)
    first, *_ = model.importance(orders, metric="auroc")
    chances = [record["probabilities"]["1"] for record in model.predict(orders)]
    assert first["score"] == pytest.approx(roc_auc_score(np.arange(60) % 2, chances))
    assert (first["input"], first["metric"], first["samples"]) == ("product", "test/auroc", 60)
    assert first["importance"] == pytest.approx(0.5, abs=0.2)
    assert model.importance(orders, samples=20)[0]["samples"] == 20


def test_what_cannot_be_measured_is_refused(complaints):
    model, orders = hiernn.load(complaints), planted.orders(6, 5)
    with pytest.raises(HiernnError, match=r"no metric 'aurok'.*auroc"):
        model.importance(orders, metric="aurok")
    with pytest.raises(HiernnError, match="labels leave it undefined"):
        model.importance(orders.assign(complains=0), metric="auroc")
    with pytest.raises(HiernnError, match="have no labels"):
        model.importance(orders.assign(complains=None))
    with pytest.raises(HiernnError, match="samples is a whole number"):
        model.importance(orders, samples=0)
    with pytest.raises(HiernnError, match="given in memory, so give records"):
        hiernn.load(trained("one level")).importance()


def test_the_work_is_bounded(complaints, monkeypatch):
    monkeypatch.setattr(importance, "_WORK", 1.5e8)
    first, *_ = hiernn.load(complaints).importance()
    assert 8 < first["samples"] < complaints.metrics["val/count"]
    assert first["spread"] is None


def test_of_many_rows_the_largest_are_measured_again_on_more_samples(ward, monkeypatch):
    monkeypatch.setattr(importance, "_WORK", 2e8)
    monkeypatch.setattr(importance, "_CONFIRMED", 2)
    rows = sorted(hiernn.load(ward).importance(), key=lambda row: row["samples"])
    sizes = [row["samples"] for row in rows]
    assert sizes[0] == sizes[3] < sizes[4] == sizes[5]
    assert {row["name"] or row["input"] for row in rows[4:]} <= {"test", "value", "lactate", "vent"}


@pytest.mark.parametrize("case", ["three levels", "item labels", "measurements", "forecast"])
def test_the_score_before_shuffling_is_the_runs_own(case):
    run = trained(case, "importance=true")
    rows = read_importance(run.path / "importance.csv")
    assert rows[0].score == pytest.approx(run.metrics["val/loss"], abs=1e-5)
    assert any(row.importance for row in rows)


def test_the_next_tokens_stay_in_place_when_the_text_is_shuffled():
    Path("text.txt").write_text("abcd " * 400)
    settings = "task=next_token data.train=text.txt trainer.max_epochs=3 data.sequence_length=16"
    run = hiernn.train([*planted.LEARNING, *settings.split(), "data.batch_size=8"])
    (row,) = read_importance(run.path / "importance.csv")
    assert row.score < 0.5 < row.importance


def test_a_run_with_no_validation_data_says_what_it_used(job):
    settings = [setting for setting in job if not setting.startswith("data.val")]
    run = hiernn.train([*settings, "data.val_fraction=0", "importance=true"])
    (row,) = read_importance(run.path / "importance.csv")
    assert row.metric == "test/loss"
    assert row.score == pytest.approx(run.metrics["test/loss"], abs=1e-5)


def test_a_users_own_file_of_that_name_is_kept(job):
    Path("run").mkdir()
    Path("run/importance.csv").write_text("my,notes\n")
    with pytest.raises(HiernnError, match=r"would overwrite .*importance\.csv"):
        hiernn.train([*job, "importance=true", "hydra.run.dir=run"])
    hiernn.train([*job, "hydra.run.dir=run"])
    assert Path("run/importance.csv").read_text() == "my,notes\n"


def test_names_stay_text_in_a_spreadsheet():
    rows = [Importance("=cmd()", "-x,\n'y", -0.5, None, "val/loss", 1.0, 3)]
    write_importance(Path("importance.csv"), rows)
    with Path("importance.csv").open(newline="") as file:
        assert list(csv.reader(file))[1][:3] == ["'=cmd()", "'-x,\n'y", "-0.5"]
    assert read_importance(Path("importance.csv")) == rows


@pytest.mark.parametrize("seed", range(2))
def test_a_shuffle_changes_its_own_input_and_no_other(seed):
    """Visits overlap and span the cutoff here, which an edit must follow as the split does."""
    future = {"target": "count", "horizon": 6}
    events = make_events(seed, customers=20)
    data = DataModule(train=events, inputs=INPUTS, future=future, target_kind="number", **TABLE)
    dataset, schema, (target,) = data.datasets["train"], data.schema, data.schema.targets.keys()
    samples = EditableSamples.load(dataset, target, data.settings)
    expected = replace(dataset, is_single_pass=False).batch()
    titles = [field.title for field in schema.fields]

    def changed(edited):
        arrays = edited.as_dataset().batch()
        np.testing.assert_equal(
            (arrays.offsets, arrays.targets), (expected.offsets, expected.targets)
        )
        return {name for name in titles if (arrays.fields[name] != expected.fields[name]).any()}

    assert not changed(samples)
    assert not changed(samples.with_new_gaps())
    for shuffle in shuffles_of(samples):
        derived = {samples.elapsed.name} if shuffle.input == "time" else set()
        shuffled = shuffle.apply(samples, np.random.default_rng(seed))
        assert changed(shuffled) == {shuffle.input} | derived


def test_the_first_rank_measures_without_the_others(complaints, monkeypatch):
    """There is no process group here, so any exchange between ranks would fail."""
    model = hiernn.load(complaints)
    expected = model.importance(metric="auroc")
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    assert model.importance(metric="auroc") == expected


def test_validation_samples_are_not_drawn_again_from_changed_data(job):
    run = hiernn.train([setting for setting in job if not setting.startswith("data.val")])
    write_jsonl("train.jsonl", make_records(31, 30))
    with pytest.raises(HiernnError, match="training data has changed"):
        hiernn.load(run).importance()
