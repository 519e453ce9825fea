"""`hiernn report`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hiernn._files import as_path
from hiernn.errors import HiernnError
from hiernn.evaluation import Results
from hiernn.inference import TrainedModel
from hiernn.training import read_checkpoint, read_curves
from hiernn.workflows._config.overrides import values_of
from hiernn.workflows._config.stored import is_true, stored_config
from hiernn.workflows._config.train_config import TRAIN_TYPES
from hiernn.workflows._console import console
from hiernn.workflows._outputs import check_replaceable, is_config, is_recognised, is_report
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.folder import CONFIG, METRICS, REPORT, Run
from hiernn.workflows._runs.leaderboard import job_records, rank_jobs
from hiernn.workflows._runs.pages import mistakes_beside, write_run_report, write_sweep_report
from hiernn.workflows._runs.scoring import ending_of, judge_again

_log = logging.getLogger(__name__)


def report(arguments: Sequence[str]) -> Path:
    """Write the page of a run or a sweep, and return where."""
    options = [one for one in arguments if one.startswith(("trust_code=", "title="))]
    changes = values_of(options, {"trust_code": bool, "title": TRAIN_TYPES["title"]})
    trust_code = is_true(changes.pop("trust_code", False))
    folders = [as_path(argument) for argument in arguments if argument not in options]
    if len(folders) != 1:
        raise HiernnError("Name one folder, as in: hiernn report RUN_OR_SWEEP")
    (folder,) = folders
    is_run = is_recognised(folder / CONFIG, is_config)
    if not is_run and not job_records(folder):
        raise HiernnError(f"{folder} is not the folder of a run or a sweep.")
    if changes and not is_run:
        raise HiernnError(f"title is for a run's page, and {folder} holds a sweep.")
    for page in (folder / REPORT, mistakes_beside(folder / REPORT)):
        check_replaceable(page, is_report, key="folder")
    with console():
        if is_run:
            return _report_run(folder, changes, trust_code)
        return write_sweep_report(rank_jobs(folder))


def _report_run(folder: Path, changes: dict[str, object], trust_code: bool) -> Path:
    checkpoint, curves = read_checkpoint(folder), read_curves(folder)
    config = stored_config(checkpoint, changes, trust_code=trust_code)
    model = TrainedModel(checkpoint, trust_code)
    try:
        data = prepared_data(config, checkpoint.schema, stored=checkpoint.data_state)
        data.leakage.recall(checkpoint.data_state)
    except HiernnError as error:
        if (folder / REPORT).exists():
            raise HiernnError(
                f"{folder / REPORT} stays as it is, since its data cannot be read. {error}"
            ) from None
        _log.warning("The report has only what the run stored: its data cannot be read. %s", error)
        stored = Run._read(folder).metrics if (folder / METRICS).exists() else {}
        results = Results(stored, {}, ending_of(config, curves))
        return write_run_report(folder, config, model, None, results, curves)
    results = judge_again(config, checkpoint, data, curves)
    return write_run_report(folder, config, model, data, results, curves)
