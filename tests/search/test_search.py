"""Whole searches."""

import csv
import json
import signal
from pathlib import Path

import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.training import read_curves
from hiernn.workflows import config_from
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.search_space import default_space
from tests.conftest import make_records
from tests.data.helpers import write_jsonl, write_text
from tests.workflows.test_resume import signalling

RATES = "search.space=optimizer.lr:1e-3..0.1:log,model.dropout:0|0.3"


def search(job, folder, *arguments):
    return main(["train", *job, "data.batch_size=15", *arguments, f"hydra.sweep.dir={folder}"])


def leaderboard(folder):
    with Path(folder, "leaderboard.csv").open() as file:
        return list(csv.DictReader(file))


def test_stops_a_later_limit_and_the_test_labels_change_nothing(job, monkeypatch, capsys):
    def choices(folder):
        return [(row["optimizer.lr"], row["val/loss"]) for row in leaderboard(folder)]

    assert search(job, "whole", RATES, "search.trials=3") == 0
    assert search(job, "whole", RATES, "search.trials=4", "seed=1") == 1
    assert "another job, whose seed is 0" in capsys.readouterr().err
    write_jsonl("test.jsonl", [record | {"y": "a"} for record in make_records(11, 11)])
    assert search(job, "whole", RATES, "search.trials=4") == 1
    assert "The test data has changed" in capsys.readouterr().err

    with monkeypatch.context() as patch:
        signalling(patch, every=6)  # A trial has 4 steps.
        assert search(job, "parts", RATES, "search.trials=2") == 128 + signal.SIGTERM
    assert "the same search with hydra.sweep.dir=parts" in capsys.readouterr().err
    finished = Path("parts/0/metrics.json").stat().st_mtime_ns
    assert search(job, "parts", RATES, "search.trials=3") == 0
    assert Path("parts/0/metrics.json").stat().st_mtime_ns == finished
    assert choices("parts") == choices("whole")
    assert len(choices("whole")) == 3
    assert leaderboard("parts")[0]["test/loss"] != leaderboard("whole")[0]["test/loss"]


def test_a_trial_that_trails_is_pruned_and_one_that_fails_is_passed_over(job, monkeypatch):
    rates = iter(["0.05", "0.06", "1e30", "0.04", "0.07", "1e-7"])
    monkeypatch.setattr(
        "hiernn.workflows._commands.search.propose", lambda *_: {"optimizer.lr": next(rates)}
    )
    space = "search.space=optimizer.lr:0.04|0.05|0.06|0.07|1e-7|1e30"
    assert search(job, "s", space, "search.trials=6", "trainer.max_epochs=4") == 0
    assert "not finite" in json.loads(Path("s/2/job.json").read_text())["error"]
    rows = leaderboard("s")
    assert [row["pruned"] for row in rows] == ["False"] * 4 + ["True"]
    assert [len(read_curves(Path("s", name))) for name in "45"] == [4, 3]
    assert main(["report", "s"]) == 0
    page, best = Path("s/report.html").read_text(), Path(rows[0]["checkpoint"]).parts[1]
    for text in (f"Best: trial {best}", "It pruned 1,", "Failed: trial 2", "What each trial tried"):
        assert text in page


def test_a_search_of_an_earlier_release_keeps_its_space_and_its_trials(job):
    old = ["search.space=optimizer.lr:0.01|0.02|0.03", "model.dropout=0.1"]
    assert search(job, "old", "search.trials=1", *old) == 0
    path, finished = Path("old/0/job.json"), Path("old/0/metrics.json").read_text()
    record = json.loads(path.read_text())
    record["overrides"].remove(old[1])  # as if it had been the default
    path.write_text(json.dumps(record))
    assert search(job, "old", "search.trials=2") == 1
    del record["release"]
    path.write_text(json.dumps(record))
    assert search(job, "old", "search.trials=2") == search(job, "old", "search.trials=3") == 0
    assert {row["optimizer.lr"] for row in leaderboard("old")} == {"0.01", "0.02", "0.03"}
    assert Path("old/0/metrics.json").read_text() == finished


def test_from_python_a_small_space_is_tried_once_over(job):
    space = {"model": {"head.pool": ["mean", ["max", "mean"]]}}
    settings = {"search": {"trials": 9, "space": space}, "task__monitor": "accuracy", "folder": "s"}
    run = hiernn.train(job, **settings)
    board = hiernn.sweep(job, **settings)
    assert sorted(row["model.head.pool"] for row in board.rows) == ["['max', 'mean']", "mean"]
    assert run.metrics["val/accuracy"] == max(row["val/accuracy"] for row in board.rows)
    assert "trials: null" in (run.path / "config.yaml").read_text()


def test_the_default_space_has_the_keys_that_matter_and_starts_from_the_config(job):
    config = config_from([*job, "optimizer.lr=0.5", "data.target=long"]).config
    space = default_space(config, prepared_data(config), ["model.dropout"])
    assert space.start == {
        "optimizer.lr": 0.5,
        "optimizer.weight_decay": 0.01,
        "model.token_dropout": 0.1,
        "model.embedding_size": "8",
        "model.inner.hidden_size": "8",
        "model.outer.hidden_size": "8",
        "model.bridge.pool": "max",
    }
    assert {"optimizer.lr:0.0005..0.5:log", "model.embedding_size:32|64|128|256|8"} <= {
        *space.entries
    }


def test_a_config_file_gives_the_space_as_a_mapping():
    Path("conf/experiment").mkdir(parents=True)
    text = "search: {trials: 2, space: {optimizer.lr: '1e-3..0.1:log', model: {dropout: [0, 0.5]}}}"
    write_text("conf/experiment/mine.yaml", f"# @package _global_\n{text}")
    config = config_from(["experiment=mine"], hiernn.workflows.ConfigFiles("conf")).config
    assert config.search.space == ["optimizer.lr:1e-3..0.1:log", "model.dropout:0|0.5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search.space=optimizer.lr", "each entry is KEY:LOW..HIGH"),
        ("search.space=optimizer.rl:1..2", "Did you mean 'optimizer.lr'"),
        ("search.space=optimizer.lr:0..1:log", "must start above 0"),
        ("search.space=model.dropout:0..1", "model.dropout cannot be 1.0"),
        ("search.space=seed:0|1", "cannot vary seed"),
        ("search.space=task.label_smoothing:0..0.1", "changes what val/loss measures"),
        ("search.space=seed:0|1 search.trials=null", "needs search.trials"),
        ("data.val=null data.val_fraction=0", "validation data, and there is none"),
        ("hydra/launcher=joblib", "Leave out hydra/launcher"),
        ("-m seed=0,1", "cannot go with a sweep over seed"),
    ],
)
def test_a_mistake_is_refused_before_the_first_trial(job, capsys, arguments, message):
    assert search(job, "s", "search.trials=2", *arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("s").exists()


def test_a_launchers_ranks_and_a_folder_of_other_work_are_refused(job, monkeypatch):
    Path("s/0").mkdir(parents=True)
    write_text("s/0/metrics.json", "{}")
    with pytest.raises(HiernnError, match="holds a run or a sweep"):
        hiernn.train(job, search__trials=2, folder="s")
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(HiernnError, match="cannot run under torchrun"):
        hiernn.train(job, search__trials=2)
