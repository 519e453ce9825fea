"""The sampler and the pruner, on made-up scores."""

import math
import pickle
import statistics

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.search_space import Space
from hiernn.workflows._runs.study import Pruner, Trial, propose

pytestmark = pytest.mark.usefixtures("quiet")

LINE = Space({"x": FloatDistribution(1e-4, 1.0, log=True)}, {"x": 0.012345})


def searched(space, monitor, score, count, seed=0):
    trials = []
    while len(trials) < count and (point := propose(space, trials, monitor, seed)):
        value = score(point)
        trials.append(Trial(point, "failed" if value is None else "complete", value))
    return [trial.point for trial in trials]


@pytest.mark.parametrize(("monitor", "is_high"), [("val/loss", False), ("val/auroc", True)])
def test_the_sampler_moves_the_way_that_the_metric_improves(monitor, is_high):
    points = searched(LINE, monitor, lambda point: math.log(point["x"]), 18)
    late = statistics.median(point["x"] for point in points[-8:])
    assert late > 0.1 if is_high else late < 0.001


def test_the_first_trial_is_the_config_and_the_seed_decides_the_rest():
    first, again, other = (searched(LINE, "val/loss", lambda _: 1, 3, seed) for seed in (0, 0, 1))
    assert first == again
    assert first[0] == other[0] == LINE.start
    assert first[1:] != other[1:]


def test_the_sampler_leaves_a_choice_that_fails():
    space = Space(LINE.dimensions | {"fits": CategoricalDistribution(("no", "yes"))}, {})
    points = searched(space, "val/loss", lambda at: at["x"] if at["fits"] == "yes" else None, 24)
    # The first six are drawn at random. Half of the others would fail too, if they were.
    assert sum(point["fits"] == "no" for point in points[6:]) <= 5


def test_no_setting_is_tried_twice():
    space = Space(
        {"cell": CategoricalDistribution(("gru", "lstm")), "layers": IntDistribution(1, 4)}, {}
    )
    points = searched(space, "val/loss", lambda point: point["layers"], 20)
    pairs = sorted((point["cell"], point["layers"]) for point in points)
    assert pairs == [(cell, layers) for cell in ("gru", "lstm") for layers in (1, 2, 3, 4)]


@pytest.mark.parametrize(("monitor", "sign"), [("val/loss", 1), ("val/accuracy", -1)])
def test_a_trial_is_pruned_when_its_best_trails_the_median(monitor, sign):
    def curves(*costs):
        return [{"step": n, "epoch": n, monitor: sign * cost} for n, cost in enumerate(costs, 1)]

    def pruner(count=4, **trainer):
        config = TrainConfig(task={"monitor": monitor}, trainer=trainer)
        trials = [Trial({"x": 0.1}, "complete", sign * n, curves(9, 8, n, 9)) for n in range(count)]
        return pickle.loads(pickle.dumps(Pruner(LINE, trials, config)))

    assert pruner()(curves(9, 9, 1.6))
    assert pruner()(curves(9, 9, 1, 9, 9)) is pruner()(curves(9, 9, 1.4)) is False
    assert pruner()(curves(9, 9, 1.4, 9)) is False
    assert pruner()(curves(9, 9, 9, 1.6))
    for spared in (pruner(count=3), pruner(max_epochs=3), pruner(min_epochs=4)):
        assert not spared(curves(9, 9, 1.6))
    assert not pruner()(curves(9, 9))
