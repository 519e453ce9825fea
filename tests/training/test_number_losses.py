"""The losses of regression: which is chosen, what it equals, and that every use decodes it alike."""

from functools import partial
from typing import get_args

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn import metrics

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import NumberLoss
from hiernn.inference._onnx.export import OUTPUTS
from hiernn.inference._onnx.graph import Graph
from hiernn.report import _charts
from hiernn.tasks import Scorer, TaskSettings, tasks_for
from tests.conftest import TINY
from tests.data.helpers import load

DRAW = np.random.default_rng(0)
SPEND = DRAW.lognormal(4, 1, 300) * (DRAW.random(300) < 0.4)


def data_of(values, **settings):
    records = [{"x": list("abc"), "y": value} for value in np.asarray(values).tolist()]
    return load(records, inputs="x", target="y", target_kind="number", **settings)


def task_for(data, loss):
    return tasks_for(data.schema, TaskSettings(name="regression", loss=loss))["y"]


def customers(count, seed):
    """Only those who have looked at `cart` spend."""
    draw = np.random.default_rng(seed)
    pages = draw.choice(["home", "help", "faq", "news", "cart"], (count, 2, 1))
    spend = (pages == "cart").any((1, 2)) * draw.lognormal(4, 0.5, count)
    return [{"x": x, "y": y} for x, y in zip(pages.tolist(), spend.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("values", "loss"),
    [
        (SPEND, "tweedie"),
        (np.round(100 * SPEND), "tweedie"),
        (DRAW.poisson(0.7, 300), "poisson"),
        (DRAW.choice(5, 300, p=[0.1, 0.1, 0.2, 0.3, 0.3]) + 1, "clipped"),
        (1990 + DRAW.geometric(0.2, 300), "clipped"),
        (np.zeros(5), "clipped"),
        (np.stack([SPEND, DRAW.random(300)], 1), "clipped"),
        (SPEND - 1, "squared"),
        (np.append(SPEND, [-40, -9]), "tweedie"),
        (np.append(SPEND, -SPEND[:60] / 2), "squared"),
    ],
    ids=[
        "spend",
        "cents",
        "count",
        "rating",
        "year",
        "zeros",
        "mixed vector",
        "balance",
        "refunds",
        "profit",
    ],
)
def test_the_training_values_choose_the_loss(values, loss):
    data = data_of(values)
    assert data.schema.target.usual_loss == loss
    assert (f"task.loss defaults to {loss}" in data.describe()) == (loss != "squared")


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.2)])
def test_a_deviance_equals_that_of_scikit_learn(loss, power):
    data = data_of([*SPEND.tolist(), None], batch_size=999)
    (batch,) = data.train_dataloader()
    task = task_for(data, loss)
    logits = torch.randn(len(batch), 1, generator=torch.Generator().manual_seed(0))
    actual = np.append(SPEND, np.nan)[list(map(int, batch.ids))]
    predicted = task.decode(logits, batch, None).values[:, 0][~np.isnan(actual)]
    actual, mean = actual[~np.isnan(actual)], SPEND.mean()

    deviance = metrics.mean_tweedie_deviance(actual / mean, predicted / mean, power=power)
    total, count = task.loss(logits, batch, None)
    assert float(total / count) == pytest.approx(deviance, rel=1e-5)
    scorer = Scorer(task)
    scorer.add(*task.predictions(logits, batch, None))
    assert scorer.scores() == pytest.approx(
        {
            "loss": deviance,
            "mae": metrics.mean_absolute_error(actual, predicted),
            "rmse": metrics.root_mean_squared_error(actual, predicted),
            "r2": metrics.r2_score(actual, predicted),
            "count": 300,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize("loss", get_args(NumberLoss))
def test_only_squared_error_predicts_below_zero_in_torch_and_in_onnx(loss):
    task, logits = task_for(data_of(SPEND), loss), np.linspace(-30, 5, 9)[:, None]
    expected = task.decode(torch.from_numpy(logits), None, None).values
    assert (expected.min() < 0) == (loss == "squared")

    graph = Graph()
    output, *_ = OUTPUTS["number"](graph, graph.input("logits", np.float64, 1), task, None)[
        "outputs"
    ]
    graph.output("outputs", output, np.float64, 1)
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    assert session.run(None, {"logits": logits})[0] == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["auto", "squared"])
def test_a_loss_holds_in_every_use(loss, monkeypatch):
    plotted, plot = [], _charts.against_actual
    monkeypatch.setattr(
        _charts, "against_actual", lambda *pair: plotted.extend(pair) or plot(*pair)
    )
    keys = f"task=regression task.loss={loss} data.inputs=x data.target=y model.causal=true"
    keys += " optimizer.lr=0.03 trainer.max_epochs=3 report=true"
    records, trained_on = customers(40, 1), [record["y"] for record in customers(100, 0)]
    run = hiernn.train([*TINY, *keys.split()], data=customers(100, 0), val=records)
    model = hiernn.load(run)
    predicted = [record["prediction"] for record in model.predict(records)]
    same = partial(pytest.approx, abs=1e-2)

    actual = [record["y"] for record in records]
    assert run.metrics["val/mae"] == same(metrics.mean_absolute_error(actual, predicted))
    assert run.metrics["val/r2"] > 0.4
    mean, spread = np.mean(trained_on), np.std(trained_on)
    if loss == "auto":
        expected = metrics.mean_tweedie_deviance(actual / mean, predicted / mean, power=1.2)
    else:
        expected = metrics.mean_squared_error(actual, predicted) / spread**2
    assert run.metrics["val/loss"] == same(expected)
    assert sorted(plotted[0]) == same(sorted(predicted))
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    exported = hiernn.load_onnx("model.onnx").predict(records)
    assert [record["prediction"] for record in exported] == same(predicted)
    for record, expected in zip(records[:5], predicted, strict=False):
        stream = model.stream()
        assert [stream.update(group) for group in record["x"]][-1]["prediction"] == same(expected)


@pytest.mark.parametrize(
    ("values", "loss", "message"),
    [([3, -1], "tweedie", "has negative values"), ([0, 0], "poisson", "always 0")],
)
def test_a_loss_that_the_values_rule_out(values, loss, message):
    with pytest.raises(HiernnError, match=message):
        task_for(data_of(values), loss)


def test_negative_values_that_training_lacked_are_counted(caplog):
    data_of(SPEND, val=[{"x": ["a"], "y": value} for value in (-5, -1, 2)])
    assert "val has 2 negative values of 'y'" in caplog.text
