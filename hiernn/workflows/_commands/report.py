"""`hiernn report`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hiernn._files import as_path
from hiernn._validation import Settings
from hiernn.errors import HiernnError
from hiernn.evaluation import Results
from hiernn.inference import TrainedModel
from hiernn.training import read_checkpoint, read_curves
from hiernn.workflows._config.overrides import command_keys
from hiernn.workflows._config.stored import stored_config
from hiernn.workflows._config.train_config import TRAIN_TYPES
from hiernn.workflows._console import console
from hiernn.workflows._outputs import check_replaceable, is_config, is_recognised, is_report
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.folder import CONFIG, METRICS, REPORT, Run
from hiernn.workflows._runs.leaderboard import job_records, rank_jobs
from hiernn.workflows._runs.pages import mistakes_beside, write_run_report
from hiernn.workflows._runs.scoring import ending_of, judge_again

_log = logging.getLogger(__name__)


class _ReportKeys(Settings):
    trust_code: bool = False


def report(arguments: Sequence[str]) -> Path:
    """Write the page of a run or a sweep, and return where."""
    options = [one for one in arguments if one.startswith(("trust_code=", "title="))]
    keys, changes = command_keys(_ReportKeys, options, {"title": TRAIN_TYPES["title"]})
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
            return _report_run(folder, changes, keys.trust_code)
        rank_jobs(folder, writes_report=True)
    return folder / REPORT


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
