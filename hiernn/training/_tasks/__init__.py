"""Tasks: each is one class with a loss, a decoding and metrics. A new one is a file, and a line here."""

from hiernn.training._tasks.base import Task
from hiernn.training._tasks.multiclass import Multiclass
from hiernn.training._tasks.multilabel import Multilabel
from hiernn.training._tasks.next_token import NextToken
from hiernn.training._tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
    "next_token": NextToken,
}
