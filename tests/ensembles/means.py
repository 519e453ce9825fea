"""What a loop over the members makes of their own predictions."""

import numpy as np

import hiernn
from hiernn.cli import main
from tests.conftest import TINY


def trained(folder, settings, **sources):
    quick = [*TINY, "trainer.max_epochs=1", "optimizer.lr=0.05", f"data.cache_dir={folder}/cache"]
    return hiernn.train([*quick, *settings, f"hydra.run.dir={folder}"], **sources)


def flat(nested):
    if isinstance(nested, list):
        return [leaf for child in nested for leaf in flat(child)]
    return [nested]


def table_of(records, labels):
    """(targets, labels). A label that a model lacks has no chance."""
    chances = flat([record["probabilities"] for record in records])
    return np.array([[own.get(label, 0) for label in labels] for own in chances])


def mean_table(runs, labels, /, *arguments, **options):
    own = (hiernn.load(run).predict(*arguments, **options) for run in runs)
    return np.mean([table_of(records, labels) for records in own], 0)


def joined(runs):
    return "checkpoint=" + ",".join(str(run.path) for run in runs)


def exported(runs):
    assert main(["export", joined(runs), "output=ensemble.onnx"]) == 0
    return hiernn.load_onnx("ensemble.onnx")
