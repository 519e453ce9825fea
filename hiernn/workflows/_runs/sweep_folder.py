"""What a grid and a search have in common: a folder of jobs that ends in a leaderboard."""

import json
import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hiernn._files import write_text
from hiernn._secrets import without_secrets
from hiernn.errors import HiernnError, Interrupted
from hiernn.workflows import _outputs as outputs
from hiernn.workflows._config.overrides import key_of
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.folder import REPORT
from hiernn.workflows._runs.leaderboard import (
    JOB,
    LEADERBOARD,
    JobRecord,
    Leaderboard,
    job_records,
    rank_jobs,
)
from hiernn.workflows._runs.pages import write_sweep_report

_log = logging.getLogger(__name__)

FOLDER_KEY = "hydra.sweep.dir"


def check_nothing_is_lost(folder: Path, configs: Sequence[TrainConfig]) -> None:
    written = {"multirun.yaml": outputs.is_sweep_config, LEADERBOARD: outputs.is_leaderboard}
    if configs[-1].report:
        written[REPORT] = outputs.is_report
    inputs = {path for config in configs for path in config.input_paths()}
    for name, is_own in written.items():
        outputs.check_replaceable(folder / name, is_own, inputs=inputs, key=FOLDER_KEY)


def new_record(folder: Path, overrides: Sequence[str]) -> JobRecord:
    """That of a job which is to run in `folder`. Its overrides are those that can change results."""
    outputs.check_replaceable(folder / JOB, outputs.is_job_record, key=FOLDER_KEY)
    kept = [override.lstrip("+") for override in overrides if key_of(override) not in MACHINE_KEYS]
    return {"overrides": kept, "error": None}


@contextmanager
def recorded(record: JobRecord, folder: Path, name: str) -> Iterator[None]:
    """Writes the record when the job inside ends. A failure goes into it, and no further."""
    try:
        yield
    except (HiernnError, OSError) as failure:
        record["error"] = str(failure)
    except (Exception, SystemExit):
        record["error"] = traceback.format_exc()
    if record["error"]:
        _log.error("%s failed: %s", name, record["error"])
    write_record(record, folder)


def write_record(record: JobRecord, folder: Path) -> None:
    write_text(folder / JOB, json.dumps(without_secrets(record), indent=2) + "\n")


@contextmanager
def resumable(work: str, folder: Path) -> Iterator[None]:
    """If the work inside is interrupted, this says how to go on with all of it."""
    try:
        yield
    except Interrupted as stop:
        advice = f"To go on, run the same {work} with {FOLDER_KEY}={folder}"
        raise Interrupted(stop.signal_number, stop.run_folder, advice) from None


def conclude(folder: Path, *, writes_report: bool) -> Leaderboard:
    if not job_records(folder):
        raise HiernnError(f"The jobs do not share {folder}. Choose another {FOLDER_KEY}.")
    board = rank_jobs(folder)
    if writes_report:
        write_sweep_report(board)
    return board
