"""`hiernn train`: a new run, or the rest of an old one."""

import logging
import os
from pathlib import Path

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hiernn._files import as_path
from hiernn._validation import Settings
from hiernn.errors import HiernnError
from hiernn.training import LAST, read_checkpoint
from hiernn.workflows._commands.sweep import search
from hiernn.workflows._config.checks import check_trainable
from hiernn.workflows._config.compose import Command, ConfigFiles, config_from
from hiernn.workflows._config.keywords import Overrides, command_of
from hiernn.workflows._config.overrides import command_keys
from hiernn.workflows._config.stored import MACHINE_KEYS, stored_config
from hiernn.workflows._config.train_config import SOURCES, TRAIN_TYPES
from hiernn.workflows._console import console
from hiernn.workflows._runs.cluster import (
    global_rank,
    is_requeued,
    lasting_folder,
    requeuing_on_notice,
)
from hiernn.workflows._runs.folder import Run
from hiernn.workflows._runs.job import check_is_the_same_job, finish_job, run_job
from hiernn.workflows._runs.leaderboard import Leaderboard
from hiernn.workflows._runs.tables import as_files, kept_tables, without_lookups

_log = logging.getLogger(__name__)

# The keys that a resumed run may change. Its data may have moved, but must not have changed.
_RESUME_KEYS = (
    *MACHINE_KEYS,
    *(f"data.{key}" for key in (*SOURCES, "join", "reader")),
    *(f"trainer.{key}" for key in ("max_epochs", "max_steps", "max_time")),
    "early_stopping.patience",
    "checkpoint_minutes",
    "refit",
    "callbacks",
)
_SWEEP_ONLY_KEYS = (
    "hydra.sweeper.params",
    "hydra.job.chdir",
    "hydra.job.env_set",
    "hydra.callbacks",
    "hydra.verbose",
)


class _ResumeKeys(Settings):
    resume: str | None = None
    trust_code: bool = False


def train(
    overrides: Overrides = (),
    *,
    data: object = None,
    val: object = None,
    test: object = None,
    labels: object = None,
    events: object = None,
    folder: str | os.PathLike[str] | None = None,
    keep_tables: bool = True,
    config_dir: str | Path | None = None,
    config_path: str | Path | None = None,
    config_name: str = "train",
    **settings: object,
) -> Run:
    """Train as `python train.py` does, and score the best checkpoint.

    With `search.trials`, it runs that search and returns the best trial.

    Args:
        overrides: a dict of settings, nested or dotted; or `KEY=VALUE` strings.
        data, val, test, labels: `data.train`, `data.val`, `data.test` and `data.labels`: a pandas
            or polars DataFrame, an Arrow table, a list of dicts or a path.
        events: `data.events`, as in `{"visits:time": frame}`.
        folder: `hydra.run.dir`.
        keep_tables: copy the DataFrames into the run's folder, for later commands to read.
        config_dir: a folder of your own config groups, such as `experiment/`.
        config_path, config_name: the folder and the name of your own main config.
        settings: more settings, as in `seed=1`, `model={"dropout": 0.1}` or `model__dropout=0.1`.
            A key of `data` needs no prefix, as in `inputs=["product", "amount"]`.
    """
    settings |= {"data": data, "val": val, "test": test, "labels": labels, "events": events}
    if folder is not None:
        settings["hydra.run.dir"] = folder
    command = command_of(overrides, settings, ConfigFiles(config_dir, config_path, config_name))
    result = train_or_search(command._replace(keeps_tables=keep_tables))
    return result.best if isinstance(result, Leaderboard) else result


def train_or_search(command: Command) -> Run | Leaderboard:
    with console(is_silent=global_rank() > 0), requeuing_on_notice():
        return _resume(command) if "resume" in command.keys else _start(command)


def _start(command: Command) -> Run | Leaderboard:
    sources = without_lookups(command.sources)
    config, hydra, name = config_from(command.arguments, command.files, sources)
    if config.search.trials:
        return search(command)
    _check_is_one_run(hydra)
    check_trainable(config)
    if OmegaConf.is_interpolation(hydra.run, "dir"):
        name = lasting_folder(name, [command.arguments, config.stored()])
    with kept_tables(command, folder := as_path(name), [config]) as tables:
        paths = {key.removeprefix("data."): source for key, source in tables.items()}
        config = config.with_changed("data", paths).anchored()
        if is_requeued():
            check_is_the_same_job(config, folder)
            return finish_job(config, folder, command.keys)
        return run_job(config, folder, given=command.keys, config_files=command.files.main_files())


def _check_is_one_run(hydra: DictConfig) -> None:
    if hydra.mode == RunMode.MULTIRUN:
        raise HiernnError(
            "hydra.mode=MULTIRUN asks for a sweep, and hiernn.train makes one run. Use the "
            "`hiernn train` command or hiernn.sweep, or set hydra.mode=RUN."
        )
    for key in _SWEEP_ONLY_KEYS:
        if OmegaConf.select(hydra, key.removeprefix("hydra.")):
            _log.warning("%s has no effect: it applies only to a sweep, which needs -m.", key)


def _resume(command: Command) -> Run:
    keys, changes = command_keys(_ResumeKeys, command.arguments, TRAIN_TYPES)
    checkpoint = read_checkpoint(keys.resume or "", LAST)
    if checkpoint.path.parts[-2:] != LAST.parts:
        raise HiernnError(f"resume takes a run folder, which holds {LAST}, not {checkpoint.path}.")
    folder = checkpoint.path.parents[1]
    with as_files(command.sources, folder, [checkpoint.config], may_write=False) as files:
        changes |= files
        config = stored_config(checkpoint, changes, trust_code=keys.trust_code, resumes=True)
        for key, kept in config.differences(checkpoint.config).items():
            if key in changes and key not in _RESUME_KEYS:
                raise HiernnError(
                    f"A resumed run keeps its {key}, which is {kept}. To change it, start a new run."
                )
        return run_job(config, folder, resumes=True)
