"""Which task each target gets, and how the metrics of several targets are named."""

import math
import re
from collections.abc import Iterable, Mapping

from hiernn.data import TASK_KINDS, Schema
from hiernn.errors import HiernnError
from hiernn.tasks._classes import ClassTask
from hiernn.tasks._next_item import NextItemTask
from hiernn.tasks._next_set import NextSetTask
from hiernn.tasks._numbers import NumberTask
from hiernn.tasks._own_inputs import ContentsTask, NextTokenTask
from hiernn.tasks._sets import SetTask
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import Task
from hiernn.tasks._waits import WaitTask

# The keys are the kinds of target.
TASKS: dict[str, type[Task]] = {
    "class": ClassTask,
    "set": SetTask,
    "next_set": NextSetTask,
    "number": NumberTask,
    "wait": WaitTask,
    "next_item": NextItemTask,
    "next_token": NextTokenTask,
    "contents": ContentsTask,
}


def tasks_for(schema: Schema, settings: TaskSettings) -> dict[str, Task]:
    """By the name of each target. A target's kind decides its task, and `settings` must agree."""
    targets, weights = schema.targets, settings.own_weights
    usual: dict[str, str] = dict.fromkeys(targets.keys(), settings.name)
    if len(targets) > 1:
        usual = {name: target.task for name, target in targets.items()}
        if schema.outcomes:  # The data may have overruled `task.of`, as fractions do for `first:`.
            settings = settings.model_copy(update={"of": []})
    tasks = {}
    for name, own in settings.for_targets(usual).items():
        target, asked_kind = targets[name], TASK_KINDS[own.name]
        if target.has_column and not schema.outcomes and target.stored_kind != asked_kind:
            raise HiernnError(
                f"task={own.name} needs a DataModule with target_kind='{asked_kind}'."
            )
        tasks[name] = TASKS[target.kind](target, own, schema)
        tasks[name].weight = weights.get(name, 1)
    return tasks


def weighted_loss(tasks: Iterable[Task], scores: Mapping[str, float]) -> float:
    """Of the targets whose loss is among `scores`, and is defined."""
    terms = [task.weight * scores.get(f"{task.prefix}loss", math.nan) for task in tasks]
    defined = [term for term in terms if not math.isnan(term)]
    return sum(defined) if defined else math.nan


def own_metrics(metrics: Mapping[str, float], prefix: str) -> dict[str, float]:
    """Those of one target, and any that are of no split, named as if there were no other target.

    >>> own_metrics({"epoch": 1, "val/loss": 3, "val/a/loss": 2, "baseline/val/a/mae": 5}, "a/")
    {'epoch': 1, 'val/loss': 2, 'baseline/val/mae': 5}
    """
    pattern = re.compile(rf"((?:baseline/|difference/)?(?:train|val|test)/){re.escape(prefix)}")
    return {
        pattern.sub(r"\1", key, 1): value
        for key, value in metrics.items()
        if pattern.match(key) or "/" not in key
    }
