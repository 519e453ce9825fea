"""The whole config of a training run, with every default. docs/configuration.md explains each key."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

import hiernn.tasks  # All but its settings load torch, so they are looked up only when they are used.
from hiernn._files import is_url
from hiernn._plugins import NamedPlugins
from hiernn._secrets import HIDDEN, without_secrets
from hiernn._validation import Settings, as_list, flattened, types_of, validated, with_values
from hiernn.data import (
    IN_MEMORY,
    TARGETS,
    TASK_KINDS,
    DataSettings,
    FutureSettings,
    event_sources,
    is_paths,
    meds_paths,
)
from hiernn.errors import HiernnError, suggest
from hiernn.tasks import TaskSettings
from hiernn.training import EarlyStoppingSettings, ModelSettings, OptimizerSettings, TrainerSettings
from hiernn.workflows._config.overrides import as_typed

SOURCES = ("train", "val", "test", "labels", "events")

Seed = Annotated[int, Field(ge=0, lt=2**63)]


def space_entries(space: object) -> list[str]:
    """A space that is a mapping, in a config file or in Python, as the entries that one would type.

    >>> space_entries({"optimizer": {"lr": (1e-4, 0.01, "log")}, "model.outer.cell": ["gru", "lstm"]})
    ['optimizer.lr:0.0001..0.01:log', 'model.outer.cell:gru|lstm']
    """
    if not isinstance(space, Mapping):
        return as_list(space)
    return [f"{key}:{_dimension(key, values)}" for key, values in flattened(space)]


def _dimension(key: str, values: object) -> str:
    if isinstance(values, tuple):
        ends = [str(end) for end in values[:2] if isinstance(end, Real)]
        if len(ends) < 2 or values[2:] not in ((), ("log",)):
            raise HiernnError(
                f"In search.space, a tuple is a range, (LOW, HIGH) or (LOW, HIGH, 'log'), but "
                f"{key} has {values}. Choices are a list."
            )
        return ":".join(["..".join(ends), *values[2:]])
    if isinstance(values, Iterable) and not isinstance(values, str):
        return "|".join(map(as_typed, values))
    return as_typed(values)


class SearchSettings(Settings):
    trials: PositiveInt | None = None
    space: Annotated[list[str], BeforeValidator(space_entries)] = []

    def _faults(self) -> Iterator[str]:
        if self.space and not self.trials:
            yield "search.space needs search.trials, the number of settings to try."


class TrainConfig(Settings):
    model_config = ConfigDict(extra="allow")  # A user's own keys, which are only stored.

    seed: Seed = 0
    init: str | None = None
    refit: Literal["auto"] | bool = "auto"  # "auto" is true where the split is by time.
    checkpoint_minutes: PositiveFloat = 10
    report: bool = True
    title: str | None = None
    importance: bool = True
    baseline: bool = True
    callbacks: NamedPlugins = {}
    data: DataSettings = Field(default_factory=DataSettings)
    future: FutureSettings = Field(default_factory=FutureSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    task: TaskSettings = Field(default_factory=TaskSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    early_stopping: EarlyStoppingSettings = Field(default_factory=EarlyStoppingSettings)
    trainer: TrainerSettings = Field(default_factory=TrainerSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Sets the keys that follow from those of another group."""
        data, task, future = (values.get(group) or {} for group in ("data", "task", "future"))
        if not (isinstance(data, dict) and isinstance(task, dict)):
            return values
        implied: dict[str, object] = {}
        if (name := task.get("name")) in ("next_token", "next_item"):
            if len(targets := as_list(data.get("target"))) > 1:
                raise ValueError(f"task={name} predicts one field, so data.target names one.")
            # These tasks predict their first input, so the target is moved to that place.
            attributes = as_list(dict(flattened(values)).get("model.head.attributes"))
            times = as_list(data.get("order_by"))[:1] if task.get("timed") else []
            inputs = dict.fromkeys([*targets, *as_list(data.get("inputs")), *times, *attributes])
            implied |= {"data.inputs": list(inputs), "data.target": None}
        asked = validated(FutureSettings, future, "future")
        if task.get("name") == "pretrain":
            if asked.target:
                raise ValueError("task=pretrain reads whole histories, so leave out future.target.")
            implied |= {"data.target": None, "data.target_shift": 0, "data.known": []}
        own_tasks = validated(TaskSettings, {"of": task.get("of")}, "task").own_tasks
        if len(own_tasks) == len(as_list(data.get("target"))) == 1:
            (implied["task.name"],) = own_tasks.values()
        if asked.target:
            tasks = _tasks_of_questions(asked, task.get("name"), own_tasks)
            implied["task.name"] = next(iter(tasks.values()))
            if len(tasks) > 1:
                implied["task.of"] = [f"{name}:{one}" for name, one in (tasks | own_tasks).items()]
            if data.get("meds") and data.get("labels") is None:
                # data=meds names the columns of a task's labels, and a question has no such table.
                implied |= {"data.target": None, "data.cutoff": None}
        return with_values(values, implied)

    def _faults(self) -> Iterator[str]:
        if self.task.monitor.endswith("/pinball") and not self.task.quantiles:
            yield f"task.monitor={self.task.monitor} needs task.quantiles."
        if self.model.head.attributes and self.task.name != "next_item":
            yield "model.head.attributes is for task=next_item."
        if (name := self.task.name) in ("next_token", "next_item"):
            sees = f"task={name} would see the {name.removeprefix('next_')} that it is to predict."
            for level in ("inner", "middle", "outer"):
                if getattr(self.model, level).bidirectional:
                    yield f"With model.{level}.bidirectional=true, {sees}"
            if not self.model.causal:
                yield f"With model.causal=false, {sees}"
            if self.data.target_shift:
                yield f"task={name} is shifted already, so leave out data.target_shift."
        tasks, monitor = self.tasks, self.task.monitor
        for target, task in tasks.items():
            if task.monitor == "val/loss":  # Every task has it, and finding the others loads torch.
                continue
            if task.monitor.removeprefix("val/") not in (metrics := self._monitorable(task)):
                prefix = f"val/{target}/" if len(tasks) > 1 else "val/"
                hint = suggest(monitor, [prefix + metric for metric in metrics])
                yield f"For task={task.name}, task.monitor cannot be '{monitor}'. {hint}"
        if self.data.target_shift and self.model.outer.bidirectional:
            yield "With model.outer.bidirectional=true, a forecast would see the group that it is to predict."
        if len(tasks) == 1:  # Of several, only the data shows which the CRF is for.
            self.task.check_head(self.model.head)
        is_endless = self.trainer.max_epochs == self.trainer.max_steps == -1
        if self.optimizer.schedule == "cosine" and is_endless:
            yield "optimizer.schedule=cosine needs an end: set trainer.max_epochs or trainer.max_steps."

    def _monitorable(self, task: TaskSettings) -> list[str]:
        is_coming_set = bool(self.future.target) and task.name == "multilabel"
        is_coming = self.data.target_shift or is_coming_set or task.name == "next_item"
        has_classes = task.name in ("multiclass", "multilabel", "next_item", "next_token")
        ranks = [f"{name}@{k}" for name in hiernn.tasks.RANKING_METRICS for k in task.recall_ks()]
        usual = hiernn.tasks.TASKS[TASK_KINDS[task.name]].monitorable
        return [*usual, *(ranks if is_coming and has_classes else ()), *task.metrics]

    @property
    def tasks(self) -> dict[str, TaskSettings]:
        """By the name of each target, the `task.*` keys as they apply to it."""
        names = [outcome.name for outcome in self.future.outcomes] or self.data.targets or [""]
        return self.task.for_targets(dict.fromkeys(names, self.task.name))

    @property
    def is_causal(self) -> bool:
        """Whether the outer level reads forward only. For a question about the future, it does by default."""
        if self.model.outer.bidirectional is None:
            return self.model.causal or bool(self.future.target)
        return not self.model.outer.bidirectional

    def input_paths(self) -> list[str]:
        """The files, folders and globs that the data is read from."""
        sources = [*self._path_sources().values(), [path for path, _ in self._event_paths()]]
        if self.data.meds:
            sources = list(map(meds_paths, sources))
        return [path for paths in sources for path in paths]

    def anchored(self) -> Self:
        """With absolute paths, so that it means the same from any working folder."""
        root = self.data.root or ""
        paths = {
            key: [_anchored(path, root) for path in source]
            for key, source in self._path_sources().items()
        }
        if events := self._event_paths():
            paths["events"] = [f"{_anchored(path, root)}:{time}" for path, time in events]
        cache = self.data.cache_dir and str(self.data.cache_folder.absolute())
        return self.with_changed("data", {**paths, "root": None, "cache_dir": cache})

    def stored(self) -> dict[str, Any]:
        """As plain data with no passwords, for config.yaml and checkpoints."""
        held = {
            key: [IN_MEMORY]
            for key in SOURCES
            if (source := getattr(self.data, key)) is not None and not is_paths(source)
        }
        return dict(without_secrets(self.with_changed("data", held).model_dump(mode="json")))

    def by_key(self) -> dict[str, object]:
        """The stored values, by their dotted keys."""
        return dict(flattened(self.stored(), leaves=TRAIN_TYPES))

    def with_changed(self, group: str, changes: Mapping[str, object]) -> Self:
        """A copy with other values for some keys of one group. They are not checked."""
        return self.model_copy(update={group: getattr(self, group).model_copy(update=changes)})

    def differences(self, stored: Mapping[str, Any]) -> dict[str, object]:
        """The value of each of hiernn's keys that a `stored` config has otherwise."""
        ours, theirs = self.by_key(), validated(TrainConfig, stored).by_key()
        return {key: theirs[key] for key in TRAIN_TYPES if ours[key] != theirs[key]}

    def _path_sources(self) -> dict[str, list[str]]:
        sources = {key: getattr(self.data, key) for key in (*SOURCES, "join") if key != "events"}
        return {key: source for key, source in sources.items() if is_paths(source)}

    def _event_paths(self) -> list[tuple[str, str]]:
        """The path and the time column of each of `data.events`."""
        if not is_paths(events := self.data.events) or events == [IN_MEMORY]:
            return []
        return [(table.source[0], table.time) for table in event_sources(events)]


TRAIN_TYPES = types_of(TrainConfig)


def _tasks_of_questions(
    future: FutureSettings, usual: str | None, own: Mapping[str, str]
) -> dict[str, str]:
    """Each takes its `own` task, or the `usual` one if that suits it, or else the first that does."""
    suited = {
        one.name: [TARGETS[kind].task for kind in one.target_kinds] for one in future.outcomes
    }
    if usual and usual not in (every := dict.fromkeys(chain(*suited.values()))):
        raise ValueError(
            f"future.target needs task={' or '.join(every)}, not {usual}. Leave out task."
        )
    tasks = {}
    for name, choices in suited.items():
        tasks[name] = own.get(name) or (usual if usual in choices else choices[0])
        if tasks[name] not in choices:
            raise ValueError(
                f"'{name}' in future.target needs {' or '.join(choices)}, not {tasks[name]}. "
                "Leave it out of task.of."
            )
    return tasks


def _anchored(name: str, root: str) -> str:
    if is_url(name) and HIDDEN in name:
        raise HiernnError(
            f"{name} was stored without its password or token. Give that source again in full."
        )
    if name == IN_MEMORY or is_url(name):
        return name
    path = Path(name).expanduser()
    if is_url(root) and not path.is_absolute():
        return f"{root.removesuffix('/')}/{path.as_posix()}"
    return os.path.normpath((Path(root).expanduser() / path).absolute())
