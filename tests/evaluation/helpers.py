"""Tasks and predictions made by hand, and the results of a finished run."""

import numpy as np

from hiernn.data import TARGETS, TASK_KINDS, Places, Schema
from hiernn.data._fields.tokens import Category
from hiernn.evaluation import Scored
from hiernn.tasks import TASKS, Predictions, TaskSettings
from hiernn.training import read_checkpoint, read_curves
from hiernn.workflows._config.stored import stored_config
from hiernn.workflows._runs.data import data_to_score
from hiernn.workflows._runs.scoring import judge_again


def task_of(name, outputs, classes=None, facts=None, **keys):
    """Class i was in training i + 1 times."""
    if name == "regression":
        own = {"centers": [100, -3][:outputs], "scales": [20, 0.5][:outputs]}
    else:
        classes = classes or [chr(ord("a") + place) for place in range(outputs)]
        own = {"classes": classes, "class_counts": range(1, outputs + 1), "labelled": 10}
    own = {"name": "y", "depth": 0, "format": {}, "outputs": outputs} | own | (facts or {})
    target = TARGETS[TASK_KINDS[name]](**own)
    schema = Schema(fields=(Category(name="x", depth=1, format={}),)).with_targets([target])
    return TASKS[target.kind](schema.targets["y"], TaskSettings(name=name, **keys), schema)


def table_of(task, truth, values, keys=None):
    rows = np.arange(len(truth))
    places = Places.of_samples(rows if keys is None else keys, rows, 0 * rows)
    return task.with_values(Predictions(task.target.classes, places, truth), values)


def scored(name, truth, keys, *values, **settings):
    """`values` are the model's, and perhaps a rival's."""
    task = task_of(name, values[0].shape[1], **settings)
    return Scored(task, *(table_of(task, truth, own, keys) for own in values))


def results_of(run):
    checkpoint = read_checkpoint(run)
    config = stored_config(checkpoint, {}, trust_code=False)
    data = data_to_score(config, checkpoint, checkpoint.schema)
    return judge_again(config, checkpoint, data, read_curves(run.path))


def judgement_of(run):
    (judgement,) = results_of(run).judgements.values()
    return judgement
