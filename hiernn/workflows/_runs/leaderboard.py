"""A sweep's jobs ranked by their validation metric, with repeats over seeds or folds averaged."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from hiernn import report
from hiernn._files import as_path, write_csv, write_text
from hiernn.errors import HiernnError
from hiernn.tasks import is_minimized
from hiernn.training import read_curves
from hiernn.workflows._config.overrides import parse
from hiernn.workflows._outputs import (
    check_replaceable,
    is_job_record,
    is_leaderboard,
    is_recognised,
)
from hiernn.workflows._runs.folder import JOB, REPORT, UNCALIBRATED, Run, read_config

LEADERBOARD = "leaderboard.csv"

# Jobs that differ only in these keys are repeats of one setting.
_REPEATS = ("seed", "data.fold")


class JobRecord(TypedDict):
    overrides: list[str]
    error: str | None
    release: NotRequired[str | None]  # the version of hiernn that began the job
    pruned: NotRequired[bool]  # Only a search's trials have this.


@dataclass(frozen=True)
class Leaderboard:
    """A sweep's results. It stands for the sweep's folder wherever a path is wanted.

    Attributes:
        path: the CSV file that holds the rows.
        rows: one for each setting, best first.
        failures: the error of each job that failed, by its folder.
    """

    path: Path
    rows: list[dict[str, Any]]
    failures: dict[Path, str]

    @property
    def best_folders(self) -> list[Path]:
        """The folder of each row's best run."""
        return [as_path(row["checkpoint"]).parents[1] for row in self.rows]

    @property
    def best(self) -> Run:
        """The best run of the first row."""
        if not self.rows:
            folder, error = next(iter(self.failures.items()))
            raise HiernnError(f"Every job failed. The first was {folder}: {error}")
        return Run._read(self.best_folders[0])

    def __fspath__(self) -> str:
        return str(self.path.parent)

    def _repr_html_(self) -> str:
        return report.sweep_cell(str(self.path.parent), self.rows, len(self.failures))


def job_records(folder: Path) -> dict[Path, JobRecord]:
    """The record of each job under `folder`, by the job's folder."""
    paths = [path for path in folder.glob(f"**/{JOB}") if is_recognised(path, is_job_record)]
    paths.sort(key=lambda path: (len(str(path)), path))  # This puts job 10 after job 9.
    return {path.parent: json.loads(path.read_bytes()) for path in paths}


def rank_jobs(folder: Path, *, writes_report: bool) -> Leaderboard:
    """Read the jobs under `folder`, and write leaderboard.csv there."""
    check_replaceable(folder / LEADERBOARD, is_leaderboard, key="folder")
    jobs = job_records(folder)
    settings = _differences(jobs)
    runs = _comparable_runs(jobs, settings)
    monitor = read_config(next(iter(runs)))["task"]["monitor"] if runs else "val/loss"
    groups: defaultdict[tuple[tuple[str, str], ...], list[Run]] = defaultdict(list)
    for path, run in runs.items():
        groups[tuple(pair for pair in settings[path].items() if pair[0] not in _REPEATS)].append(
            run
        )
    rows = [dict(swept) | _summary(repeats, jobs, monitor) for swept, repeats in groups.items()]
    rows.sort(key=lambda row: _cost(row, monitor))
    write_csv(folder / LEADERBOARD, rows)
    failures = {path: job["error"] for path, job in jobs.items() if job["error"]}
    board = Leaderboard(folder / LEADERBOARD, rows, failures)
    if writes_report:
        shown = {
            path: report.Job(
                folder=str(path.relative_to(folder)),
                settings=settings[path],
                metrics=runs[path].metrics if path in runs else {},
                curves=read_curves(path) if path in runs else [],
                error=job["error"],
                is_pruned=job.get("pruned"),
            )
            for path, job in jobs.items()
        }
        ranking = [(row, shown[path]) for row, path in zip(rows, board.best_folders, strict=True)]
        page = report.sweep_page(folder.absolute().name, monitor, ranking, list(shown.values()))
        write_text(folder / REPORT, page)
    return board


def _differences(jobs: dict[Path, JobRecord]) -> dict[Path, dict[str, str]]:
    """Each job's values of the keys that differ between them. A key that it did not set is empty."""
    settings = {
        path: {part.key_or_group: str(part.value()) for part in parse(job["overrides"])}
        for path, job in jobs.items()
    }
    keys = dict.fromkeys(key for values in settings.values() for key in values)
    varied = [key for key in keys if len({values.get(key) for values in settings.values()}) > 1]
    return {path: {key: values.get(key, "") for key in varied} for path, values in settings.items()}


def _comparable_runs(
    jobs: dict[Path, JobRecord], settings: dict[Path, dict[str, str]]
) -> dict[Path, Run]:
    """Those that finished. If only some were calibrated, all have their uncalibrated scores.

    Jobs that were given different values of `task.calibrate` are meant to differ.
    """
    runs = {path: Run._read(path) for path, job in jobs.items() if not job["error"]}
    asked = {path: one.get("task.calibrate") for path, one in settings.items()}
    calibrated = {path for path in runs if (path / UNCALIBRATED).exists()}
    plain = {asked[path] for path in runs.keys() - calibrated}
    for path in (path for path in calibrated if asked[path] in plain):
        metrics = runs[path].metrics
        rivals = {key: one for key, one in metrics.items() if key.startswith("baseline/")}
        runs[path] = Run(path, Run._read(path, UNCALIBRATED).metrics | rivals)
    return runs


def _cost(metrics: Mapping[str, Any], monitor: str) -> float:
    """Lower is better. A job without the monitored metric comes last."""
    sign = 1 if is_minimized(monitor) else -1
    return sign * metrics[monitor] if monitor in metrics else math.inf


def _summary(runs: list[Run], jobs: dict[Path, JobRecord], monitor: str) -> dict[str, Any]:
    """Each metric's mean and sample standard deviation, and the best run's checkpoint."""
    summary: dict[str, Any] = {"runs": len(runs)}
    if "pruned" in (job := jobs[runs[0].path]):
        summary["pruned"] = job["pruned"]
    for key in dict.fromkeys([monitor, *runs[0].metrics]):
        # The mean of several runs' intervals is no interval, so their ends are left out.
        is_averaged = not key.endswith(("/count", "_low", "_high"))
        if is_averaged and all(key in run.metrics for run in runs):
            values = [run.metrics[key] for run in runs]
            summary[key] = statistics.fmean(values)
            summary[f"{key}_std"] = statistics.stdev(values) if len(runs) > 1 else None
    best = min(runs, key=lambda run: _cost(run.metrics, monitor))
    return summary | {"checkpoint": str(best.best_checkpoint)}
