"""`search.trials`: one trial after another, each a job in a sweep's folder. search.json lets it resume."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig, OmegaConf

from hiernn._files import as_path, write_text
from hiernn._validation import Settings, validated
from hiernn.data import DataModule
from hiernn.errors import HiernnError
from hiernn.migrations import state_of, upgrade_config
from hiernn.training import read_curves
from hiernn.workflows._config.checks import check_trainable
from hiernn.workflows._config.compose import ConfigFiles, checked, composing
from hiernn.workflows._config.overrides import key_of
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_recognised
from hiernn.workflows._runs.cluster import lasting_folder, launched_ranks
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.folder import METRICS, Run, claimed, has_results
from hiernn.workflows._runs.job import finish_job
from hiernn.workflows._runs.leaderboard import Leaderboard, job_records
from hiernn.workflows._runs.search_space import (
    Point,
    Space,
    as_arguments,
    default_space,
    given_space,
)
from hiernn.workflows._runs.study import Pruner, Trial, import_optuna, propose
from hiernn.workflows._runs.sweep_folder import (
    check_nothing_is_lost,
    conclude,
    new_record,
    recorded,
    resumable,
)
from hiernn.workflows._runs.tables import as_files, keeping_folder, without_lookups

SEARCH = "search.json"

_log = logging.getLogger(__name__)

# A trial is a plain run, so that its config.yaml starts no search of its own.
_NO_SEARCH: dict[str, object] = {"search.trials": None, "search.space": []}


class Record(Settings):
    """`config` is the one that each trial changes, and `fingerprints` are those of its data."""

    space: list[str]
    trials: list[Point]
    fingerprints: dict[str, str]
    config: dict[str, Any]

    def continued_in(self, folder: Path, data: DataModule) -> Self:
        """With the trials that `folder` has. It is refused if those belong to other work."""
        path = folder / SEARCH
        check_replaceable(path, _is_record, key="hydra.sweep.dir")
        if not is_recognised(path, _is_record):
            if job_records(folder) or any(map(has_results, (folder, *folder.glob("[0-9]*")))):
                raise HiernnError(
                    f"{folder} holds a run or a sweep, not a search. Use a new folder."
                )
            return self
        before = self.model_validate_json(path.read_bytes())
        for difference in self._differences(before, data):
            raise HiernnError(
                f"{folder} holds another search, whose {difference}. Use a new folder."
            )
        return self.model_copy(update={"trials": before.trials})

    def _differences(self, before: Self, data: DataModule) -> Iterator[str]:
        config = validated(TrainConfig, self.config)
        for key, theirs in config.differences(upgrade_config(before.config)).items():
            if key not in MACHINE_KEYS:
                yield f"{key} is {theirs}"
        if sorted(self.space) != sorted(before.space):
            yield f"search.space is {','.join(before.space)}"
        for split in state_of(before.fingerprints).changed(data.splits):
            yield f"{split} data was different"

    def save(self, folder: Path) -> None:
        write_text(folder / SEARCH, json.dumps(self.model_dump(), indent=2) + "\n")


def _is_record(path: Path) -> bool:
    return bool(Record.model_validate_json(path.read_bytes()))


@dataclass(frozen=True)
class Command:
    """What the user asked for. `is_sweep` says that its arguments are written as they are with -m."""

    arguments: Sequence[str]
    sources: Mapping[str, object]
    files: ConfigFiles
    is_sweep: bool = False

    def overrides_at(self, point: Point) -> list[str]:
        kept = [argument for argument in self.arguments if key_of(argument) not in point]
        return self.files.overrides([*kept, *as_arguments(point)], is_sweep=self.is_sweep)

    def config_at(self, point: Point) -> TrainConfig:
        with composing(self.overrides_at(point), self.files) as composed:
            return checked(composed, {**self.sources, **_NO_SEARCH})


def search(command: Command, *, keeps_tables: bool = True) -> Leaderboard:
    """In a folder that has some of the trials, the finished ones are kept and the others resumed."""
    import_optuna()
    with composing(command.overrides_at({}), command.files) as composed:
        asked = checked(composed, without_lookups(command.sources))
        _check_is_in_sequence(composed.hydra)
        folder = _folder(composed.hydra, command)
    check_trainable(asked)
    check_nothing_is_lost(folder, [asked])
    home = keeping_folder(asked, folder) if keeps_tables else None
    with (
        as_files(command.sources, home, [asked.stored()]) as files,
        claimed(folder),
        resumable("search", folder),
    ):
        command = replace(command, sources=files)
        space, record = _plan(command, asked, folder)
        _run_trials(command, space, record, asked, folder)
        return conclude(folder, writes_report=asked.report)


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
    keys = set(map(key_of, command.arguments))
    if {"hydra.run.dir", "hydra.sweep.dir"} <= keys:
        raise HiernnError(
            "A search has one folder. Set hydra.sweep.dir, and leave out hydra.run.dir."
        )
    node = hydra.run if "hydra.run.dir" in keys else hydra.sweep
    is_computed = OmegaConf.is_interpolation(node, "dir")
    return as_path(lasting_folder(node.dir, command.arguments) if is_computed else node.dir)


def _plan(command: Command, asked: TrainConfig, folder: Path) -> tuple[Space, Record]:
    config = command.config_at({})
    entries = asked.search.space
    space = given_space(entries, config, command.config_at) if entries else None
    data = prepared_data(config)
    if not data.val_dataloader() or config.trainer.limit_val_batches == 0:
        raise HiernnError(
            "search.trials compares its trials on validation data, and there is none. "
            "Give data.val, or set data.val_fraction."
        )
    space = space or default_space(config, data, list(map(key_of, command.arguments)))
    fingerprints = data.state_dict()["fingerprints"]
    record = Record(
        space=space.entries, trials=[], fingerprints=fingerprints, config=config.stored()
    )
    return space, record.continued_in(folder, data)


def _run_trials(
    command: Command, space: Space, record: Record, asked: TrainConfig, folder: Path
) -> None:
    _log.info("Searching for the best %s in %s", asked.task.monitor, ", ".join(space.entries))
    trials: list[Trial] = []
    while len(trials) < (asked.search.trials or 0):
        number = len(trials)
        if number == len(record.trials):
            if (point := propose(space, trials, asked.task.monitor, asked.seed)) is None:
                _log.info("The search ends early: its space has only %s settings.", number)
                return
            record.trials.append(point)
            record.save(folder)
        point, own_folder = record.trials[number], folder / str(number)
        if not _is_finished(own_folder):
            _log.info("\ntrial %s: %s", number, " ".join(as_arguments(point)))
            _run_trial(command, space, trials, point, own_folder)
        trials.append(_read_trial(point, own_folder, asked.task.monitor))


def _is_finished(folder: Path) -> bool:
    """A trial that failed is tried again, as a sweep's job is, since the cause may have passed."""
    job = job_records(folder).get(folder)
    return job is not None and not job["error"] and (folder / METRICS).exists()


def _run_trial(
    command: Command, space: Space, earlier: Sequence[Trial], point: Point, folder: Path
) -> None:
    overrides = command.overrides_at(point)
    own = [one for one in overrides if not key_of(one).startswith(("search.", "hydra"))]
    job, name = new_record(folder, own), f"trial {len(earlier)}"
    job["pruned"] = False
    with recorded(job, folder, name):
        config = command.config_at(point)
        pruner, monitor = Pruner(space, earlier, config), config.task.monitor
        run = finish_job(config, folder, list(map(key_of, own)), is_hopeless=pruner)
        job["pruned"] = pruner(read_curves(folder))
        ending = "was pruned, as it trailed most others," if job["pruned"] else "ended"
        _log.info("%s %s with a %s of %.4f.", name, ending, monitor, run.metrics[monitor])


def _read_trial(point: Point, folder: Path, monitor: str) -> Trial:
    job = job_records(folder)[folder]
    if job["error"]:
        return Trial(point, "failed")
    score, curves = Run._read(folder).metrics[monitor], read_curves(folder)
    return Trial(point, "pruned" if job.get("pruned") else "complete", score, curves)
