"""What a model is trained and scored on: for each target, its task and its weight in the loss."""

import math
import re
from collections.abc import Iterable, Mapping

from torch import nn

from hiernn.data import Schema
from hiernn.ragged import Batch
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks import name_for, task_for


class Objective(nn.Module):
    """A module only so that its task follows the model to its device.

    Attributes:
        name: the target's key in `Schema.views`, which is empty if there is no other target.
        schema, settings: as they would be if there were no other.
    """

    def __init__(self, name: str, schema: Schema, settings: TaskSettings, weight: float) -> None:
        super().__init__()
        self.name, self.schema, self.settings, self.weight = name, schema, settings, weight
        self.task = task_for(schema, settings)

    def own(self, batch: Batch) -> Batch:
        """The batch as the task takes it."""
        return batch.of_target(self.name) if self.name else batch

    def key(self, metric: str) -> str:
        """A metric's name within its split, such as `spend/mae`."""
        return f"{self.name}/{metric}" if self.name else metric


def objectives_for(schema: Schema, settings: TaskSettings) -> list[Objective]:
    """Several targets each take the task that suits their kind."""
    if not schema.has_several_targets:
        (own,) = settings.for_targets({schema.target.name: settings.name}).values()
        return [Objective("", schema, own, 1)]
    if schema.outcome:  # Its data may have overruled `task.of`, as fractions do for `first:`.
        settings = settings.model_copy(update={"of": []})
    kinds = {name: view.target.stored_kind for name, view in schema.views.items()}
    each = settings.for_targets({name: name_for(kind) for name, kind in kinds.items()})
    weights = settings.own_weights
    return [
        Objective(name, view, each[name], weights.get(name, 1))
        for name, view in schema.views.items()
    ]


def own_metrics(metrics: Mapping[str, float], target: str) -> dict[str, float]:
    """Those of one target, and any that are of no split, named as if there were no other target.

    >>> own_metrics({"epoch": 1, "val/loss": 3, "val/a/loss": 2, "baseline/val/a/mae": 5}, "a")
    {'epoch': 1, 'val/loss': 2, 'baseline/val/mae': 5}
    """
    if not target:
        return dict(metrics)
    pattern = re.compile(rf"((?:baseline/|difference/)?(?:train|val|test)/){re.escape(target)}/")
    return {
        pattern.sub(r"\1", key, 1): value
        for key, value in metrics.items()
        if pattern.match(key) or "/" not in key
    }


def weighted_loss(objectives: Iterable[Objective], scores: Mapping[str, float]) -> float:
    """Of the targets whose loss is among `scores`, and is defined."""
    terms = [one.weight * scores.get(one.key("loss"), math.nan) for one in objectives]
    defined = [term for term in terms if not math.isnan(term)]
    return sum(defined) if defined else math.nan
