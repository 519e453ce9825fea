"""Writing importance.csv and the pages of a run or an evaluation."""

from collections.abc import Sequence
from pathlib import Path

from hiernn import report
from hiernn._files import write_text
from hiernn.data import DataModule
from hiernn.errors import abridge
from hiernn.evaluation import Results
from hiernn.inference import (
    Importance,
    TorchModel,
    TrainedModel,
    held_out,
    importance_of,
    read_importance,
)
from hiernn.training import Row
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_importance, is_recognised, is_report
from hiernn.workflows._runs.folder import IMPORTANCE, MISTAKES, REPORT, read_config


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
    path = folder / IMPORTANCE
    rows = read_importance(path) if path.exists() else run_importance(config, model, data)
    name, stored = f"Run {folder.absolute().name}", read_config(folder)
    inputs = report.ReportInputs(name, stored, model, data, results, rows, curves, config.title)
    _write_pages(folder / REPORT, inputs)
    return folder / REPORT


def write_evaluation_report(
    path: Path,
    config: TrainConfig,
    model: TorchModel,
    data: DataModule,
    members: Sequence[DataModule],
    results: Results,
) -> None:
    """`members` have the same data as each of the model's members reads it."""
    name = (
        f"Evaluation of {abridge((Path(*Path(one.name).parts[-3:]) for one in model.members), 3)}"
    )
    rows = _importance(config, model, members, "test")
    inputs = report.ReportInputs(
        name, config.stored(), model, data, results, rows, title=config.title, members=members
    )
    _write_pages(path, inputs)


def _write_pages(path: Path, inputs: "report.ReportInputs") -> None:
    beside = mistakes_beside(path)
    page, mistakes = report.run_pages(inputs, beside.name)
    if inputs.data:
        check_replaceable(beside, is_report, key="report")
        write_text(beside, mistakes)
    write_text(path, page)


def mistakes_beside(page: Path) -> Path:
    """mistakes.html for a run's report.html, and NAME.mistakes.html for any other NAME.html."""
    return page.with_name(MISTAKES if page.name == REPORT else f"{page.stem}.{MISTAKES}")


def run_importance(
    config: TrainConfig, model: TrainedModel, data: DataModule | None
) -> list[Importance]:
    return _importance(config, model, [data], held_out(data)) if data else []


def _importance(
    config: TrainConfig, model: TorchModel, members: Sequence[DataModule], split: str
) -> list[Importance]:
    if not config.importance or model.schema.is_pretraining:
        return []
    metric = config.task.monitor.removeprefix("val/")
    if config.task.monitored[1] in (name.rpartition("/")[2] for name in config.task.metrics):
        metric = "loss"  # Shuffling is scored by hiernn's own metrics.
    return importance_of(model, [data.datasets[split] for data in members], metric, split)
