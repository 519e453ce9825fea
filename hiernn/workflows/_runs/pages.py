"""Writing importance.csv and the HTML pages. The report is imported late, to keep a run's start quick."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hiernn._files import write_text
from hiernn.data import DataModule
from hiernn.evaluation import Results
from hiernn.inference import (
    Importance,
    TrainedModel,
    held_out,
    importance_of,
    read_importance,
)
from hiernn.training import Row, read_curves
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_importance, is_recognised, is_report
from hiernn.workflows._runs.folder import IMPORTANCE, MISTAKES, REPORT, read_config
from hiernn.workflows._runs.leaderboard import (
    Leaderboard,
    comparable_runs,
    differences,
    job_records,
)

if TYPE_CHECKING:
    from hiernn.report import ReportInputs


def discard_importance(folder: Path) -> None:
    """When a run goes on, what was measured of its earlier weights no longer holds."""
    if is_recognised(folder / IMPORTANCE, is_importance):
        (folder / IMPORTANCE).unlink()


def write_run_report(
    folder: Path,
    config: TrainConfig,
    model: TrainedModel,
    data: DataModule | None,
    results: Results,
    curves: Sequence[Row],
) -> Path:
    """`data` is None if it cannot be read."""
    from hiernn.report import ReportInputs  # noqa: PLC0415

    is_stored = (folder / IMPORTANCE).exists()
    rows = (
        read_importance(folder / IMPORTANCE) if is_stored else run_importance(config, model, data)
    )
    name, stored = f"Run {folder.absolute().name}", read_config(folder)
    inputs = ReportInputs(name, stored, model, data, results, rows, curves, config.title)
    _write_pages(folder / REPORT, inputs)
    return folder / REPORT


def write_evaluation_report(
    path: Path, config: TrainConfig, model: TrainedModel, data: DataModule, results: Results
) -> None:
    from hiernn.report import ReportInputs  # noqa: PLC0415

    name = f"Evaluation of {Path(*Path(model.name).parts[-3:])}"
    rows = run_importance(config, model, data, "test")
    inputs = ReportInputs(name, config.stored(), model, data, results, rows, title=config.title)
    _write_pages(path, inputs)


def _write_pages(path: Path, inputs: "ReportInputs") -> None:
    from hiernn.report import run_pages  # noqa: PLC0415

    beside = mistakes_beside(path)
    report, mistakes = run_pages(inputs, beside.name)
    if inputs.data:
        check_replaceable(beside, is_report, key="report")
        write_text(beside, mistakes)
    write_text(path, report)


def mistakes_beside(report: Path) -> Path:
    """mistakes.html for a run's report.html, and NAME.mistakes.html for any other NAME.html."""
    return report.with_name(MISTAKES if report.name == REPORT else f"{report.stem}.{MISTAKES}")


def run_importance(
    config: TrainConfig, model: TrainedModel, data: DataModule | None, split: str | None = None
) -> list[Importance]:
    if not (data and config.importance) or model.schema.is_pretraining:
        return []
    split, metric = split or held_out(data), config.task.monitor.removeprefix("val/")
    if config.task.monitored[1] in (name.rpartition("/")[2] for name in config.task.metrics):
        metric = "loss"  # Shuffling is scored by hiernn's own metrics.
    return importance_of(model, data.datasets[split], metric, split)


def write_sweep_report(board: Leaderboard) -> Path:
    from hiernn.report import Job, sweep_page  # noqa: PLC0415

    folder, best = board.path.parent, board.best_folders
    monitor = read_config(best[0])["task"]["monitor"] if best else "val/loss"
    records = job_records(folder)
    runs = comparable_runs(records)
    jobs = {
        path: Job(
            folder=str(path.relative_to(folder)),
            settings=settings,
            metrics=runs[path].metrics if path in runs else {},
            curves=[] if path in board.failures else read_curves(path),
            error=board.failures.get(path),
            is_pruned=records[path].get("pruned"),
        )
        for path, settings in differences(records).items()
    }
    ranking = [(row, jobs[path]) for row, path in zip(board.rows, best, strict=True)]
    page = sweep_page(folder.absolute().name, monitor, ranking, list(jobs.values()))
    write_text(folder / REPORT, page)
    return folder / REPORT
