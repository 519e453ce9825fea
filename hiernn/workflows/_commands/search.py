"""`search.trials`: one trial after another, each a job in a sweep's folder. search.json lets it resume."""

import logging
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from pydantic import BaseModel

from hiernn._files import as_path, write_text
from hiernn.errors import HiernnError
from hiernn.migrations import release_of
from hiernn.training import read_curves
from hiernn.workflows._config.checks import check_trainable
from hiernn.workflows._config.compose import Command, checked, composing
from hiernn.workflows._config.overrides import key_of
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_recognised
from hiernn.workflows._runs.cluster import lasting_folder, launched_ranks
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.folder import claimed, has_results
from hiernn.workflows._runs.leaderboard import Leaderboard, job_records, rank_jobs
from hiernn.workflows._runs.search_space import Point, Space, default_space, given_space
from hiernn.workflows._runs.study import Pruner, Trial, propose
from hiernn.workflows._runs.sweep_folder import FOLDER_KEY, new_record, run_recorded, sweeping
from hiernn.workflows._runs.tables import without_lookups

SEARCH = "search.json"

_log = logging.getLogger(__name__)

# A trial is a plain run, so that its config.yaml starts no search of its own.
_NO_SEARCH: dict[str, object] = {"search.trials": None, "search.space": []}


class _Record(BaseModel):
    """The trials are kept, because one that fails and later succeeds would change the next choices."""

    space: list[str]
    trials: list[Point]


def run_search(command: Command) -> Leaderboard:
    """In a folder that has some of the trials, the finished ones are kept and the others resumed."""
    with composing(command.overrides, command.files) as composed:
        asked = checked(composed, without_lookups(command.sources))
        _check_is_in_sequence(composed.hydra)
        folder = _folder(composed.hydra, command)
    check_trainable(asked)
    with sweeping("search", folder, command, [asked]) as command, claimed(folder):
        space, points = _continued(command, asked.search.space, folder)
        record, trials = _Record(space=space.entries, trials=points), list[Trial]()
        _log.info("Searching for the best %s in %s", asked.task.monitor, ", ".join(space.entries))
        for number in range(asked.search.trials or 0):
            if number == len(record.trials):
                if (point := propose(space, trials, asked.task.monitor, asked.seed)) is None:
                    _log.info("The search ends early: its space has only %s settings.", number)
                    break
                record.trials.append(point)
                write_text(folder / SEARCH, record.model_dump_json(indent=2) + "\n")
            pruner = partial(Pruner, space, trials)
            point, own_folder = record.trials[number], folder / str(number)
            trials.append(_run_trial(command, point, own_folder, pruner, asked.task.monitor))
        return rank_jobs(folder, writes_report=asked.report)


def _check_is_in_sequence(hydra: DictConfig) -> None:
    if launched_ranks() > 1:
        raise HiernnError(
            "search.trials cannot run under torchrun, or srun with several tasks. Start one "
            "process, and set trainer.devices to give each trial several ranks."
        )
    for part in ("launcher", "sweeper"):
        if hydra.runtime.choices[f"hydra/{part}"] != "basic":
            raise HiernnError(
                f"A search runs its own trials, one at a time. Leave out hydra/{part}."
            )
    if hydra.sweeper.get("params"):
        raise HiernnError("A search takes no hydra.sweeper.params. Put those keys in search.space.")


def _folder(hydra: DictConfig, command: Command) -> Path:
    """A search is started as a run is, so either key may name its folder."""
    keys = set(command.keys)
    if {"hydra.run.dir", "hydra.sweep.dir"} <= keys:
        raise HiernnError(
            "A search has one folder. Set hydra.sweep.dir, and leave out hydra.run.dir."
        )
    node = hydra.run if "hydra.run.dir" in keys else hydra.sweep
    is_computed = OmegaConf.is_interpolation(node, "dir")
    return as_path(lasting_folder(node.dir, command.arguments) if is_computed else node.dir)


def _space(command: Command, entries: Sequence[str]) -> Space:
    config_at = partial(_config_at, command)
    config = config_at({})
    space = given_space(entries, config, config_at) if entries else None
    data = prepared_data(config)
    if not data.val_dataloader() or config.trainer.limit_val_batches == 0:
        raise HiernnError(
            "search.trials compares its trials on validation data, and there is none. "
            "Give data.val, or set data.val_fraction."
        )
    return space or default_space(config, data, command.keys)


def _continued(command: Command, entries: Sequence[str], folder: Path) -> tuple[Space, list[Point]]:
    """The space, and any earlier trials. Their folders show whether all else is still the same."""
    check_replaceable(path := folder / SEARCH, _is_record, key=FOLDER_KEY)
    if not is_recognised(path, _is_record):
        if job_records(folder) or any(map(has_results, (folder, *folder.glob("[0-9]*")))):
            raise HiernnError(f"{folder} holds a run or a sweep, not a search. Use a new folder.")
        return _space(command, entries), []
    before = _Record.model_validate_json(path.read_bytes())
    # The default space changes between releases.
    releases = {*map(release_of, job_records(folder).values())} - {version("hiernn")}
    space = _space(command, entries or (before.space if releases else ()))
    if sorted(before.space) != sorted(space.entries):
        raise HiernnError(
            f"{folder} holds another search, whose search.space is {','.join(before.space)}. "
            "Use a new folder."
        )
    return space, before.trials


def _is_record(path: Path) -> bool:
    return bool(_Record.model_validate_json(path.read_bytes()))


def _overrides_at(command: Command, point: Point) -> list[str]:
    kept = [argument for argument in command.arguments if key_of(argument) not in point]
    changed = [f"{key}={value}" for key, value in point.items()]
    return command._replace(arguments=[*kept, *changed]).overrides


def _config_at(command: Command, point: Point) -> TrainConfig:
    with composing(_overrides_at(command, point), command.files) as composed:
        return checked(composed, {**command.sources, **_NO_SEARCH})


def _run_trial(
    command: Command, point: Point, folder: Path, pruner: "partial[Pruner]", monitor: str
) -> Trial:
    name, overrides = f"trial {folder.name}", _overrides_at(command, point)
    _log.info("\n%s: %s", name, " ".join(f"{key}={value}" for key, value in point.items()))
    record = new_record(
        [one for one in overrides if not key_of(one).startswith(("search.", "hydra"))]
    )
    record["pruned"] = job_records(folder).get(folder, record).get("pruned", False)
    if not (run := run_recorded(name, folder, record, partial(_config_at, command, point), pruner)):
        return Trial(point, "failed")
    score = run.metrics[monitor]
    ending = "was pruned, as it trailed most others," if record["pruned"] else "ended"
    _log.info("%s %s with a %s of %.4f.", name, ending, monitor, score)
    return Trial(point, "pruned" if record["pruned"] else "complete", score, read_curves(folder))
