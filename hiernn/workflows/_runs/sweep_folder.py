"""What a grid and a search have in common: a folder of jobs, each with a record of how it ended."""

import json
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from hiernn._files import write_text
from hiernn._secrets import without_secrets
from hiernn._validation import validated, with_values
from hiernn.errors import HiernnError, Interrupted, abridge
from hiernn.migrations import release_of
from hiernn.training import read_curves
from hiernn.workflows import _outputs as outputs
from hiernn.workflows._config.compose import Command
from hiernn.workflows._config.overrides import key_of, parse
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.folder import JOB, METRICS, REPORT, Run, has_results, read_config
from hiernn.workflows._runs.job import IsHopeless, check_is_the_same_job, finish_job
from hiernn.workflows._runs.leaderboard import LEADERBOARD, JobRecord, job_records
from hiernn.workflows._runs.tables import kept_tables

_log = logging.getLogger(__name__)

FOLDER_KEY = "hydra.sweep.dir"


@contextmanager
def sweeping(
    work: str, folder: Path, command: Command, configs: Sequence[TrainConfig]
) -> Iterator[Command]:
    """The command, with the tables that its jobs share. An interruption says how to go on."""
    written = {"multirun.yaml": outputs.is_sweep_config, LEADERBOARD: outputs.is_leaderboard}
    if configs[-1].report:
        written[REPORT] = outputs.is_report
    inputs = {path for config in configs for path in config.input_paths()}
    for name, is_own in written.items():
        outputs.check_replaceable(folder / name, is_own, inputs=inputs, key=FOLDER_KEY)
    try:
        with kept_tables(command, folder, configs) as tables:
            yield command._replace(sources=tables)
    except Interrupted as stop:
        advice = f"To go on, run the same {work} with {FOLDER_KEY}={folder}"
        raise Interrupted(stop.signal_number, stop.run_folder, advice) from None


def new_record(overrides: Sequence[str]) -> JobRecord:
    """Its overrides are those that can change results."""
    kept = [override.lstrip("+") for override in overrides if key_of(override) not in MACHINE_KEYS]
    return {"overrides": kept, "error": None, "release": version("hiernn")}


def run_recorded(
    name: str,
    folder: Path,
    record: JobRecord,
    compose: Callable[[], TrainConfig],
    pruner: Callable[[TrainConfig], IsHopeless] | None = None,
) -> Run | None:
    """Do what is left of a job. A failure goes into its record, and no further.

    Only a folder that holds something else ends the whole sweep, and it is left as it is.
    """
    outputs.check_replaceable(folder / JOB, outputs.is_job_record, key=FOLDER_KEY)
    if config := _as_it_began(compose(), record, folder) if has_results(folder) else None:
        check_is_the_same_job(config, folder)
    if not (folder / METRICS).exists():
        _write_record({**record, "error": "It has not finished."}, folder)
    try:
        config = config or compose()
        is_hopeless = pruner(config) if pruner else None
        run = finish_job(config, folder, list(map(key_of, record["overrides"])), is_hopeless)
        if is_hopeless:
            record["pruned"] |= is_hopeless(read_curves(folder))
    except (HiernnError, OSError) as failure:
        record["error"] = str(failure)
    except (Exception, SystemExit):
        record["error"] = traceback.format_exc()
    _write_record(record, folder)
    if not record["error"]:
        return run
    _log.error("%s failed: %s", name, record["error"])
    return None


def _as_it_began(config: TrainConfig, record: JobRecord, folder: Path) -> TrainConfig:
    """Defaults and recipes change between releases. The same command leaves a job with its own."""
    earlier = job_records(folder).get(folder)
    typed, then = (
        {one.key_or_group: one.value() for one in parse(job["overrides"])}
        for job in (record, earlier or record)
    )
    if release_of(earlier) == record["release"] or typed != then:
        return config
    record["release"] = release_of(earlier)
    kept = {
        key: value
        for key, value in config.differences(read_config(folder)).items()
        if key not in MACHINE_KEYS and not any(f"{one}.".startswith(f"{key}.") for one in typed)
    }
    if kept:
        _log.info("Another release began %s, so it keeps its %s.", folder, abridge(kept))
    return validated(TrainConfig, with_values(config.model_dump(), kept))


def _write_record(record: JobRecord, folder: Path) -> None:
    write_text(folder / JOB, json.dumps(without_secrets(record), indent=2) + "\n")
