"""A skewed count or amount is predicted as a multiple of the history's own rate."""

import numpy as np
import pandas as pd
import pytest
import torch

import hiernn
from hiernn.cli import main
from hiernn.data import DataModule
from hiernn.ragged import SUMMARIES
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.future.events import before
from tests.summaries.test_statistics import assert_close, in_order, naive_row, statistics_of

TABLE = {"levels": ["customer", "visit"], "order_by": "time", "inputs": ["amount", "noise", "time"]}


def purchases(*, is_steady=True):
    """Each customer has a usual amount, unless `is_steady` is false."""
    draw, tables = np.random.default_rng(0), []
    for customer in range(60):
        times = np.sort(draw.uniform(0, 100, 25)).round(3)
        amounts = draw.lognormal(0, 1.5, 1 if is_steady else 25) * draw.uniform(0.8, 1.2, 25)
        rows = {"customer": f"c{customer}", "visit": times, "time": times, "amount": amounts}
        tables.append(pd.DataFrame(rows | {"noise": draw.lognormal(0, 1, 25)}))
    return pd.concat(tables, ignore_index=True)


def spend_data(events):
    future = {"target": "sum:amount", "horizon": "15", "val": "none", "test": [80]}
    return DataModule(train=events, future=future, target_kind="number", summaries=True, **TABLE)


def test_the_anchor_is_the_rate_of_what_the_target_adds_up():
    events = purchases()
    data = spend_data(events)
    summaries = data.schema.summaries
    anchor = summaries.columns[-1]
    assert (summaries.anchored, anchor.statistic) == (("sum:amount",), "recent_rate")
    assert data.schema.fields[summaries.sources[anchor.source].amount[0]].name == "amount"

    arrays, found = statistics_of(data, "test")
    pasts = [before(events[events.customer == name], 80) for name in arrays.ids]
    expected = [naive_row(data.schema, in_order(past), 80 - past.time.min())[-1] for past in pasts]
    assert_close(found[:, -1], expected)


def test_there_is_no_anchor_where_the_past_does_not_tell():
    data = spend_data(purchases(is_steady=False))
    assert data.schema.target.usual_loss == "tweedie"
    assert not data.schema.summaries.anchored


@pytest.mark.parametrize(
    ("loss", "is_used"), [("auto", True), ("poisson", True), ("squared", False)]
)
def test_only_a_loss_on_logarithms_uses_it(loss, is_used):
    data = spend_data(purchases())
    task = {"name": "regression", "loss": loss}
    module = TrainingModule(data.schema, task=task, model={"rnn_share": 0}).eval()
    batch = next(iter(data.test_dataloader()))
    with torch.no_grad():
        module.average.heads["sum:amount"].summary_nets.last.zero_()
        assert torch.allclose(module(batch), is_used * batch.fields[SUMMARIES][:, -1:])


def test_a_customer_larger_than_any_in_training_is_predicted_so_in_onnx_and_streams_too():
    events = purchases()
    keys = {"data": TABLE | {"train": events}, "trainer": {"max_epochs": 1}}
    future = {"target": "sum:amount", "horizon": 15}
    run = hiernn.train([*TINY, "model.rnn_share=0"], future=future, **keys)
    giant = events[events.customer == "c0"].assign(amount=10 * events.amount.max())
    model = hiernn.load(run)
    (record,) = model.predict(giant, at=(at := giant.time.max() + 1))
    assert 0.3 < record["prediction"] / (giant.amount.sum() * 15 / 100) < 3

    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    stream = model.stream()
    for _, rows in giant.groupby("time"):
        stream.update(rows)
    others = *hiernn.load_onnx("model.onnx").predict(giant, at=at), stream.predict(at=at)
    assert [one["prediction"] for one in others] == pytest.approx([record["prediction"]] * 2, 1e-3)
