"""Sweeps: Hydra's sweeper and launcher run the jobs, and each job looks after its own folder."""

import logging
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from functools import cache, partial
from pathlib import Path

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from hiernn._files import as_path, is_url
from hiernn._plugins import Plugin, import_extra
from hiernn.errors import HiernnError
from hiernn.workflows._config.checks import changes_the_monitor, check_trainable
from hiernn.workflows._config.compose import Command, ConfigFiles, checked, composing, run_hydra
from hiernn.workflows._config.keywords import Overrides, command_of
from hiernn.workflows._config.overrides import each_choice, key_of, parse, quote
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._console import console
from hiernn.workflows._runs.cluster import lasting_folder, requeuing_on_notice
from hiernn.workflows._runs.leaderboard import Leaderboard, job_records, rank_jobs
from hiernn.workflows._runs.sweep_folder import FOLDER_KEY, new_record, run_recorded, sweeping
from hiernn.workflows._runs.tables import without_lookups

_log = logging.getLogger(__name__)


def declares_sweep(arguments: Sequence[str], files: ConfigFiles) -> bool:
    """Whether the arguments, or the config files that they choose, set hydra.mode to MULTIRUN."""
    keys = list(map(key_of, arguments))
    if "resume" in keys or not (files.folders() or {"hydra.mode", "hydra.searchpath"} & set(keys)):
        return False
    first_job = next(each_choice(files.overrides(arguments, is_sweep=True)))
    with composing(first_job, files) as composed:
        return composed.hydra.mode == RunMode.MULTIRUN


def sweep(
    overrides: Overrides = (),
    *,
    folder: str | os.PathLike[str] | None = None,
    config_dir: str | Path | None = None,
    config_path: str | Path | None = None,
    config_name: str = "train",
    **settings: object,
) -> Leaderboard:
    """Train every combination, as `python train.py -m` does, and rank them.

    It takes the settings and the data as `hiernn.train` does. A list of values is swept, as in
    `seed=[0, 1]`. For a key whose value is itself a list, that takes a list of lists. With
    `search.trials`, it runs that search.

    Args:
        folder: `hydra.sweep.dir`. Its finished jobs are skipped, and the others are resumed.
    """
    if folder is not None:
        settings[FOLDER_KEY] = folder
    files = ConfigFiles(config_dir, config_path, config_name)
    command = command_of(overrides, settings, files, is_sweep=True)
    with console(), requeuing_on_notice():
        return _sweep(command)


def search(command: Command) -> Leaderboard:
    import_extra("optuna", "search")
    from hiernn.workflows._commands.search import run_search  # noqa: PLC0415  It needs Optuna.

    return run_search(command)


def _sweep(command: Command) -> Leaderboard:
    overrides = [*command.overrides, "hydra.mode=MULTIRUN"]
    with composing(next(each_choice(overrides)), command.files) as composed:
        name, params = composed.hydra.sweep.dir, composed.hydra.sweeper.get("params") or {}
        grid = [*(f"{key}={values}" for key, values in params.items()), *overrides]
        is_name_computed = OmegaConf.is_interpolation(composed.hydra.sweep, "dir")
    configs = _checked_jobs(grid, command)
    if any(config.search.trials for config in configs):
        _check_has_no_grid(grid)
        return search(command)
    folder = as_path(lasting_folder(name, overrides) if is_name_computed else name)
    with sweeping("sweep", folder, command, configs) as command:
        _run_jobs(overrides, command, folder)
    if not job_records(folder):
        raise HiernnError(f"The jobs do not share {folder}. Choose another {FOLDER_KEY}.")
    return rank_jobs(folder, writes_report=configs[-1].report)


def _check_has_no_grid(overrides: Sequence[str]) -> None:
    for override in parse(overrides):
        if override.is_sweep_override():
            raise HiernnError(
                f"search.trials cannot go with a sweep over {override.key_or_group}. A search varies "
                "only the keys in search.space. With -m, write a list as [a,b]."
            )


def _checked_jobs(overrides: Sequence[str], command: Command) -> list[TrainConfig]:
    """Try each choice of each key, so that a mistake is refused before the first job runs."""
    configs = []
    for job in each_choice(overrides):
        with composing(job, command.files) as composed:
            configs.append(checked(composed, without_lookups(command.sources), is_sweep=True))
        check_trainable(configs[-1])
        for key in configs[-1].differences(configs[0].stored()):
            are_own = all(isinstance(one.task.loss, Plugin) for one in (configs[0], configs[-1]))
            if changes_the_monitor(key, configs[0]) and not (key == "task.loss" and are_own):
                raise HiernnError(
                    f"A sweep over {key} cannot be ranked by {configs[0].task.monitor}, whose scale "
                    "that key changes. Set task.monitor to another metric."
                )
    return configs


def _run_jobs(overrides: Sequence[str], command: Command, folder: Path) -> None:
    # Hydra can make only local folders, so for a URL it is given a temporary one to make.
    with tempfile.TemporaryDirectory() as stand_in:
        local = Path(stand_in) if is_url(folder) else folder

        def task(composed: DictConfig) -> float:
            settings = HydraConfig.get()
            # With hydra.job.chdir, relative paths must still start where the sweep did.
            with chdir(settings.runtime.cwd):
                return _job(composed, command.sources, folder / str(settings.sweep.subdir))

        literal = str(local).replace("${", r"\${")
        others = [override for override in overrides if key_of(override) != FOLDER_KEY]
        run_hydra(["--multirun", *others, f"{FOLDER_KEY}={quote(literal)}"], command.files, task)


def _job(composed: DictConfig, sources: Mapping[str, object], folder: Path) -> float:
    """The monitored metric, for a sweeper to optimise; NaN if the job failed or has none."""
    settings = HydraConfig.get()
    name, record = f"job {settings.job.num}", new_record(settings.overrides.task)
    with console(), _threads_shared_out(settings.launcher.get("n_jobs", 1)):
        _log.info("\n%s: %s", name, " ".join(record["overrides"]))
        compose = cache(partial(checked, composed, sources))
        run = run_recorded(name, folder, record, compose)
    return run.metrics.get(compose().task.monitor, math.nan) if run else math.nan


@contextmanager
def _threads_shared_out(jobs: int) -> Iterator[None]:
    """Parallel jobs that each take every core are slower than jobs in sequence."""
    threads = torch.get_num_threads()
    if jobs != 1:
        # joblib is installed with the launcher that sets n_jobs.
        from joblib import cpu_count  # noqa: PLC0415

        # To joblib, -1 means one job for each core, -2 one fewer, and so on.
        at_once = jobs if jobs > 0 else max(1, cpu_count() + 1 + jobs)
        torch.set_num_threads(max(1, cpu_count() // at_once))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
