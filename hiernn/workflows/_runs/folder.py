"""A run folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from hiernn import report
from hiernn._files import is_url, write_text
from hiernn.errors import HiernnError
from hiernn.migrations import upgrade_config
from hiernn.training import BEST, CURVES, LAST
from hiernn.workflows import _outputs as outputs
from hiernn.workflows._config.train_config import TrainConfig

CONFIG = "config.yaml"
METRICS = "metrics.json"
REPORT = "report.html"
MISTAKES = "mistakes.html"
IMPORTANCE = "importance.csv"
JOB = "job.json"  # in a sweep: the job's overrides, and its error if it failed
UNCALIBRATED = "uncalibrated.json"  # in a sweep: the scores of a calibrated job without that
DEMO = "demo"
TABLES = "tables"
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder wherever a path is wanted.

    Attributes:
        path: the folder. For a URL it is a `UPath`, which has the methods of `Path`.
        metrics: those of metrics.json: the best checkpoint's `val/` and `test/` scores.
        verdict: a sentence on how the model compares with the simple rival, if this call fitted one.
    """

    path: Path
    metrics: dict[str, float]
    verdict: str = field(default="", compare=False)

    @property
    def best_checkpoint(self) -> Path:
        return self.path / BEST

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return report.run_cell(str(self.path), self.metrics, self.verdict)

    @classmethod
    def _read(cls, folder: Path, name: str = METRICS) -> Self:
        with suppress(ValueError, AttributeError):
            metrics = json.loads((folder / name).read_bytes())
            if all(isinstance(value, int | float) for value in metrics.values()):
                return cls(folder, metrics)
        raise HiernnError(f"{folder / name} is damaged, or hiernn did not write it.")


def has_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in (METRICS, BEST, LAST))


def write_metrics(path: Path, metrics: Mapping[str, float]) -> None:
    write_text(path, json.dumps(metrics, indent=2) + "\n")


def write_config(folder: Path, config: Mapping[str, object]) -> None:
    write_text(folder / CONFIG, outputs.config_yaml(dict(config)))


def read_config(folder: Path) -> dict[str, Any]:
    if not outputs.is_recognised(folder / CONFIG, outputs.is_config):
        raise HiernnError(f"{folder / CONFIG} is missing or damaged, or hiernn did not write it.")
    return upgrade_config(yaml.safe_load((folder / CONFIG).read_bytes()))


def check_nothing_is_lost(
    folder: Path, config: TrainConfig, *, resumes: bool, config_files: Sequence[str] = ()
) -> None:
    """Refuse a folder in which the run would replace one of its inputs or a file of the user's."""
    written = {
        folder / CONFIG: outputs.is_config if resumes else outputs.is_unedited_config,
        folder / CURVES: outputs.is_curves,
    }
    if config.importance:
        written[folder / IMPORTANCE] = outputs.is_importance
    if config.report:
        written |= dict.fromkeys([folder / REPORT, folder / MISTAKES], outputs.is_report)
    if config.data.train is None:
        written |= dict.fromkeys((folder / DEMO).glob("synthetic-*.jsonl"), outputs.is_demo_data)
    inputs = [*config.input_paths(), *config_files]
    for path, is_own in written.items():
        outputs.check_replaceable(path, is_own, inputs=inputs, key="hydra.run.dir")
    if resumes and (folder / METRICS).exists():
        Run._read(folder)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keeps a second run out of the folder, until this process ends in any way."""
    if is_url(folder):  # Remote file systems have no locks.
        yield
        return
    is_new = not folder.exists()
    # Taking the lock empties its file, and hiernn's own is always empty.
    outputs.check_replaceable(folder / _LOCK, lambda _: False, key="hydra.run.dir")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise HiernnError(f"Another run is using {folder}.") from None
    except OSError as error:
        raise HiernnError(f"Cannot use {folder} as a run folder: {error.strerror}.") from None
    try:
        with lock:
            # A process that was killed while it wrote leaves a partial file behind.
            for name in (LAST.with_name("*.ckpt"), *map(Path, (IMPORTANCE, REPORT, MISTAKES))):
                for leftover in (folder / name.parent).glob(f".{name.name}.*.partial"):
                    leftover.unlink()
            yield
    finally:
        # A run that was refused before it began leaves nothing behind.
        with suppress(OSError):
            if {path.name for path in folder.iterdir()} <= {_LOCK, TABLES}:
                (folder / _LOCK).unlink(missing_ok=True)
                if is_new:
                    folder.rmdir()
