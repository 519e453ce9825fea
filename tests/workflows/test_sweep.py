import csv
import json
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import hiernn
from hiernn.cli import main
from hiernn.workflows._commands import sweep as _sweep
from tests.conftest import make_records
from tests.data.helpers import write_jsonl
from tests.workflows.test_resume import signalling


def sweep(*arguments):
    return main(["train", "-m", *arguments, "hydra.sweep.dir=my sweep"])


def leaderboard():
    with Path("my sweep/leaderboard.csv").open() as file:
        return list(csv.DictReader(file))


def metrics(number):
    return json.loads(Path(f"my sweep/{number}/metrics.json").read_text())


@pytest.mark.parametrize("has_record", [True, False])
def test_a_job_of_an_earlier_release_keeps_that_releases_defaults(job, has_record):
    old = ["model.outer.cell=lstm", "model.dropout=0.1"]
    assert sweep(*job, *old) == 0
    record, finished = Path("my sweep/0/job.json"), metrics(0)
    written = json.loads(record.read_text())
    written["overrides"] = written["overrides"][: -len(old)]  # as if those were defaults
    record.write_text(json.dumps(written))
    assert sweep(*job) == 1

    del written["release"]
    record.write_text(json.dumps(written))
    Path("my sweep/0/metrics.json").unlink()
    if not has_record:
        record.unlink()
    assert sweep(*job, "model.outer.cell=gru") == 1
    assert sweep(*job) == sweep(*job) == 0
    assert metrics(0) == finished


def test_a_leaderboard_never_mixes_calibrated_scores_with_others(job):
    write_jsonl("more.jsonl", make_records(120, 1))
    assert sweep(*job, "data.val=val.jsonl,more.jsonl") == 0
    plain = hiernn.evaluate("task.calibrate=false", checkpoint="my sweep/1")["test/loss"]
    assert plain != pytest.approx(metrics(1)["test/loss"])
    shown = {row["data.val"]: float(row["test/loss"]) for row in leaderboard()}
    assert shown == pytest.approx({"val.jsonl": metrics(0)["test/loss"], "more.jsonl": plain})
    shutil.rmtree("my sweep/0")
    assert main(["report", "my sweep"]) == 0
    assert float(leaderboard()[0]["test/loss"]) == metrics(1)["test/loss"]


def test_a_grid_ends_with_a_leaderboard_over_seeds(job, capsys, monkeypatch):
    results, task = [], _sweep._job
    monkeypatch.setattr(_sweep, "_job", lambda *given: results.append(task(*given)))
    assert sweep(*job, "optimizer.lr=1e-5,0.03", "seed=0,1") == 0
    losses = [metrics(number)["val/loss"] for number in range(4)]
    assert results == losses

    best, worst = leaderboard()
    assert (best["optimizer.lr"], worst["optimizer.lr"], best["runs"]) == ("0.03", "1e-05", "2")
    assert float(best["val/loss"]) == pytest.approx(statistics.mean(losses[2:]))
    assert float(best["val/loss_std"]) == pytest.approx(statistics.stdev(losses[2:]))
    assert best["checkpoint"] == f"my sweep/{losses.index(min(losses))}/checkpoints/best.ckpt"
    assert best["checkpoint"] in capsys.readouterr().out
    assert len([path for path in Path("cache/hiernn").iterdir() if path.is_dir()]) == 3


def test_a_failed_job_is_reported_at_once_and_the_rest_go_on(job, caplog):
    caplog.set_level("INFO")
    assert sweep(*job, "data.target=nothing,y") == 1
    assert caplog.text.index("job 0 failed") < caplog.text.index("job 1:")
    assert [row["data.target"] for row in leaderboard()] == ["y"]


def test_a_second_go_skips_finished_jobs_and_resumes_interrupted_ones(job, monkeypatch):
    with monkeypatch.context() as patch:
        signalling(patch, every=20)  # a job has 16 steps
        assert sweep(*job, "seed=0,1,2") == 128 + signal.SIGTERM
    finished = Path("my sweep/0/checkpoints/last.ckpt").stat().st_mtime_ns
    with monkeypatch.context() as patch:
        signalling(patch, every=12 + 16 + 1)  # which only starting over would reach
        assert sweep(*job, "seed=0,1,2") == 0
    assert Path("my sweep/0/checkpoints/last.ckpt").stat().st_mtime_ns == finished
    assert leaderboard()[0]["runs"] == "3"


def test_another_grid_does_not_take_over_a_folder(job, capsys):
    assert sweep(*job, "seed=0,1") == 0
    before = {path: path.read_bytes() for path in Path("my sweep").glob("*/*.*")}
    assert sweep(*job, "seed=1,2") == 1
    assert "holds another job" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("my sweep").glob("*/*.*")} == before


def test_folds_are_repeats_and_text_stays_text_in_the_csv(job):
    for name in ("train", "val"):
        path = Path(f"{name}.jsonl")
        path.write_text(path.read_text().replace('"long"', '"=1+1"'))
    assert (
        sweep(*job, "data.test=null", "data.folds=2", "data.fold=range(2)", "data.target=y,=1+1")
        == 0
    )
    assert {(row["data.target"], row["runs"]) for row in leaderboard()} == {
        ("y", "2"),
        ("'=1+1", "2"),
    }


@pytest.mark.parametrize(
    "way", [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["trainer.devices=2"]]
)
def test_parallel_and_distributed_jobs(job, way):
    command = [
        sys.executable,
        "-m",
        "hiernn",
        "train",
        "-m",
        *job,
        "model.inner.cell=gru,rnn",
        "trainer.accelerator=cpu",
        *way,
        "hydra.sweep.dir=my sweep",
    ]
    subprocess.run(command, check=True, timeout=180)
    assert sorted(row["model.inner.cell"] for row in leaderboard()) == ["gru", "rnn"]
    assert [metrics(number)["test/count"] for number in (0, 1)] == [11, 11]


def test_losses_of_different_scales_are_not_ranked_by_loss(job, capsys):
    assert sweep(*job, "task.label_smoothing=0,0.2") == 1
    assert "Set task.monitor" in capsys.readouterr().err
    assert not Path("my sweep").exists()
