"""Tasks: each is one class with a loss, a decoding and metrics. A new one is a file, and a line here."""

from hiernn.data import Schema
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Task
from hiernn.training._tasks.multiclass import Multiclass
from hiernn.training._tasks.multilabel import Multilabel
from hiernn.training._tasks.next_set import SetRanking
from hiernn.training._tasks.next_token import NextToken
from hiernn.training._tasks.pretrain import Pretrain
from hiernn.training._tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "next_set": SetRanking,
    "regression": Regression,
    "next_token": NextToken,
    "pretrain": Pretrain,
}


def name_for(target_kind: str) -> str:
    """The task that predicts a kind of target."""
    return next(name for name, task in TASKS.items() if task.target_kind == target_kind)


def task_for(schema: Schema, settings: TaskSettings) -> Task:
    """Pretraining, the next token or set, and a question about the future decide their own task."""
    if schema.is_pretraining:
        return Pretrain(schema, settings)
    is_next_set = schema.target.kind == "next_set" and settings.name == "multilabel"
    name = name_for(schema.target.kind) if schema.outcome or is_next_set else settings.name
    return TASKS["next_token" if schema.predicts_next else name](schema, settings)
