"""A forecast of an amount, with known inputs and a split by time, resumes and trains on two ranks."""

import pandas as pd
import pytest

import hiernn
from tests.conftest import TINY
from tests.data.test_forecast_splits import events
from tests.workflows.test_distributed import assert_same_run
from tests.workflows.test_resume import assert_resumes_exactly


@pytest.fixture
def forecast():
    table = pd.DataFrame(events(0))
    spend = table.groupby("visit").amount.transform("sum") ** 4
    table.assign(spend=spend).to_csv("events.csv", index=False)
    keys = "task=regression task.loss=tweedie data.train=events.csv data.levels=id,visit"
    keys += " data.order_by=time data.inputs=page,amount data.known=time data.target=spend"
    keys += " data.target_shift=1 data.val_fraction=0.3 data.window=3 trainer.max_epochs=2"
    return [*TINY, *keys.split(), "trainer.accelerator=cpu"]


def test_it_resumes_exactly(forecast, monkeypatch):
    assert_resumes_exactly(forecast, monkeypatch, step=2)


def test_two_ranks_equal_one_process(forecast):
    forecast += ["model.dropout=0", "model.token_dropout=0"]
    ranks = ["data.batch_size=2", "trainer.devices=2", "hydra.run.dir=two"]
    hiernn.train([*forecast, *ranks])
    assert_same_run("two", hiernn.train([*forecast, "data.batch_size=4"]))
