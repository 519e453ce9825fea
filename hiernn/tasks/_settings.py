"""The `task.*` keys."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PositiveInt, model_validator

from hiernn._plugins import NamedPlugins, Plugin
from hiernn._validation import Entries, Settings, Several, Share, is_positive, validated
from hiernn.data import TARGETS, TASK_KINDS, NumberLoss, Target
from hiernn.errors import HiernnError, suggest

_USUAL_KS = (1, 5, 10, 20)
_Monitor = Annotated[
    str, AfterValidator(lambda key: key if re.match("(train|val|test)/", key) else f"val/{key}")
]
# Of several targets, these keys are for those that have one of these tasks.
_SERVED = {
    "loss": ("regression",),
    "quantiles": ("regression",),
    "class_weights": ("multiclass", "multilabel"),
    "label_smoothing": ("multiclass", "multilabel"),
}
_OF_SEVERAL = tuple(dict.fromkeys(target.task for target in TARGETS.values() if target.has_column))


def _as_task(name: str) -> str:
    if name not in TASK_KINDS:
        raise ValueError(f"task.name cannot be '{name}'. {suggest(name, sorted(TASK_KINDS))}")
    return name


def _as_share(value: object) -> str:
    if not is_positive(str(value)) or float(str(value)) >= 1:
        raise ValueError(
            f"task.quantiles takes shares between 0 and 1, such as 0.1,0.9, not '{value}'."
        )
    return str(value)


def _by_target(entries: list[str], key: str, example: str) -> dict[str, str]:
    """A target's name may have a colon of its own, as `sum:amount` does."""
    found = {}
    for entry in entries:
        name, _, value = entry.rpartition(":")
        if not name:
            raise HiernnError(f"{key} takes entries such as {example}, not '{entry}'.")
        if name in found:
            raise HiernnError(f"{key} names '{name}' twice.")
        found[name] = value.strip()
    return found


class TaskSettings(Settings):
    name: Annotated[str, AfterValidator(_as_task)] = "multiclass"
    monitor: _Monitor = "val/loss"
    class_weights: Entries = []
    label_smoothing: Share = 0
    calibrate: Literal["auto"] | bool = "auto"
    loss: Literal["auto", NumberLoss] | Plugin = "auto"
    metrics: NamedPlugins = {}  # A name may begin with that of a target, and a slash.
    recall_at: Several[PositiveInt] | None = None
    score: Literal["all", "last", "within"] = "all"
    ends: bool = False
    timed: bool = False
    quantiles: Several[Annotated[str, BeforeValidator(_as_share)]] = []
    of: Entries = []
    weights: Entries = []

    @property
    def own_tasks(self) -> dict[str, str]:
        tasks = _by_target(self.of, "task.of", "spend:regression")
        for name, task in tasks.items():
            if task not in _OF_SEVERAL:
                raise HiernnError(
                    f"task.of cannot give '{name}' the task '{task}'. {suggest(task, _OF_SEVERAL)}"
                )
        return tasks

    @property
    def own_weights(self) -> dict[str, float]:
        weights = _by_target(self.weights, "task.weights", "spend:0.5")
        for name, text in weights.items():
            if not is_positive(text):
                raise HiernnError(
                    f"task.weights gives '{name}' the weight '{text}'. It must be a number above zero."
                )
        return {name: float(text) for name, text in weights.items()}

    def for_targets(self, tasks: Mapping[str, str]) -> "dict[str, TaskSettings]":
        """Each target's settings, as they would be if it were the only one.

        Args:
            tasks: the task of each target, unless `of` gives it another.
        """
        for key, named in (("of", self.own_tasks), ("weights", self.own_weights)):
            for name in (name for name in named if name not in tasks):
                raise HiernnError(
                    f"task.{key} names '{name}', which is not a target. {suggest(name, tasks)}"
                )
        for target, _, name in (name.rpartition("/") for name in self.metrics):
            if target and target not in tasks:
                raise HiernnError(
                    f"task.metrics has '{target}/{name}', but '{target}' is no target."
                )
        tasks = {**tasks, **self.own_tasks}
        if len(tasks) > 1:
            self._check_several(tasks)
        elif self.weights:
            raise HiernnError("task.weights is for a model of several targets, and this has one.")
        each = {}
        for name, task in tasks.items():
            values = self.model_dump(exclude={"of", "weights"}) | {"name": task}
            metrics = {key.removeprefix(f"{name}/"): one for key, one in self.metrics.items()}
            values["metrics"] = {key: one for key, one in metrics.items() if "/" not in key}
            if len(tasks) > 1:
                for key, served in self._served.items():
                    if task not in served:
                        del values[key]
                monitored, metric = self.monitored
                values["monitor"] = metric if monitored == name else "loss"
            each[name] = validated(TaskSettings, values, "task")
        return each

    @property
    def monitored(self) -> tuple[str, str]:
        """The name of the target that `monitor` is of, if it names one, and the metric."""
        target, _, metric = self.monitor.removeprefix("val/").rpartition("/")
        return target, metric

    @property
    def _served(self) -> dict[str, tuple[str, ...]]:
        return {**_SERVED, "loss": _OF_SEVERAL} if isinstance(self.loss, Plugin) else dict(_SERVED)

    def _check_several(self, tasks: Mapping[str, str]) -> None:
        for task in tasks.values():
            if task not in _OF_SEVERAL:
                raise HiernnError(f"task={task} cannot be the task of one of several targets.")
        is_shared = isinstance(self.loss, Plugin) or any("/" not in key for key in self.metrics)
        if is_shared and len({*tasks.values()}) > 1:
            raise HiernnError(
                "Your own task.loss is for every target, and so is each of task.metrics that is "
                "not named TARGET/NAME. So the targets must all have one task."
            )
        for key, served in self._served.items():
            takers = [name for name, task in tasks.items() if task in served]
            if getattr(self, key) != TaskSettings.model_fields[key].default and not takers:
                raise HiernnError(f"task.{key} is for {' or '.join(served)}, which no target has.")
            names_classes = key == "class_weights" and self.class_weights not in ([], ["balanced"])
            if names_classes and len(takers) > 1:
                raise HiernnError(
                    f"Both '{takers[0]}' and '{takers[1]}' have classes, so task.class_weights can "
                    "only be balanced."
                )
        if self.monitor != "val/loss" and self.monitored[0] not in tasks:
            raise HiernnError(
                f"With several targets, task.monitor cannot be '{self.monitor}'. It is val/loss, or "
                f"a metric of one target, as in val/{next(iter(tasks))}/loss."
            )

    @property
    def shapes_loss(self) -> bool:
        return bool(self.class_weights or self.label_smoothing or isinstance(self.loss, Plugin))

    def check_head(self, head: Any) -> None:
        """`head` is `model.head`, whose class lies in a layer above."""
        if head.crf is True and isinstance(self.loss, Plugin):
            raise HiernnError("model.head.crf has a loss of its own, so leave out task.loss.")
        if head.crf is True and (self.name != "multiclass" or self.shapes_loss):
            raise HiernnError(
                "model.head.crf needs task=multiclass, with no class weights or label smoothing."
            )

    def recall_ks(self, classes: float = math.inf) -> list[int]:
        """Each k of a forecast's recall. By default, a k that would take in every class is left out."""
        if self.recall_at is not None:
            return self.recall_at
        monitored = re.fullmatch(r"val/\w+@([1-9][0-9]*)", self.monitor)
        usual = {k for k in _USUAL_KS if k == 1 or k < classes}
        return sorted(usual | {int(monitored[1])} if monitored else usual)

    def loss_for(self, target: Target) -> NumberLoss:
        if isinstance(self.loss, Plugin):  # It is given standardised numbers.
            return "squared" if target.usual_loss == "squared" else "clipped"
        return target.usual_loss if self.loss == "auto" else self.loss

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_own = isinstance(self.loss, Plugin)
        if is_own and (self.class_weights or self.label_smoothing or self.quantiles):
            raise ValueError(
                "Your own task.loss takes no task.class_weights, label_smoothing or quantiles."
            )
        if len({*map(float, self.quantiles)}) < len(self.quantiles):
            raise ValueError("task.quantiles has a share twice.")
        if (self.ends or self.timed or self.score == "within") and self.name != "next_item":
            raise ValueError("task.ends, task.timed and task.score=within are for task=next_item.")
        if self.ends and self.score == "within":
            raise ValueError("task.score=within scores no sample's end, so leave out task.ends.")
        if self.of:  # `for_targets` checks these keys against each target's own task.
            return self
        if self.loss != "auto" and not is_own and self.name != "regression":
            raise ValueError(f"task.loss is for task=regression, not task={self.name}.")
        for key in ("quantiles", "class_weights", "label_smoothing"):
            served = (*_SERVED[key], *["next_token"] * (key == "label_smoothing"))
            if getattr(self, key) and self.name not in served:
                raise ValueError(f"task.{key} does not apply to task={self.name}.")
        return self
