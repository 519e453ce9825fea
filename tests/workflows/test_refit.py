"""The refit, which learns from the held-out periods once they have been scored."""

import numpy as np
import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.training import read_checkpoint
from tests.conftest import TINY

START = pd.Timestamp("2024-01-01")
EVENTS = [*TINY, "data.train=events.csv", "data.levels=customer", "data.order_by=time"]
SPEND = [*EVENTS, "data.inputs=page,amount,time", "future.target=sum:amount", "future.horizon=7d"]


@pytest.fixture
def events():
    """In the last two of eight weeks, amounts double and the page `new` appears."""
    random = np.random.default_rng(0)
    days = np.append(random.uniform(0, 56, 1_500), 56)
    table = pd.DataFrame(
        {
            "customer": random.integers(40, size=len(days)),
            "time": START + pd.to_timedelta(days, "D").round("s"),
            "page": np.where(days > 42, "new", random.choice(list("abc"), len(days))),
            "amount": (random.uniform(4, 6, len(days)) * np.where(days > 42, 2, 1)).round(2),
        }
    )
    table.to_csv("events.csv", index=False)
    return table


def total(run, **arguments):
    return sum(one["prediction"] for one in hiernn.load(run).predict("events.csv", **arguments))


def test_totals_follow_the_latest_level_and_scores_stay_the_backtests(events):
    run, plain = (
        hiernn.train([*SPEND, "trainer.max_epochs=1", f"refit={value}"])
        for value in ("auto", False)
    )
    lately = events.amount[events.time > START + pd.Timedelta(days=49)].sum()
    assert total(run) == pytest.approx(lately, rel=0.15)
    assert total(plain) < 0.7 * lately
    assert run.metrics == plain.metrics
    assert total(run, at="2024-02-19") == total(plain, at="2024-02-19")
    assert hiernn.evaluate(checkpoint=run)["test/mae"] == pytest.approx(run.metrics["test/mae"])

    first = read_checkpoint(run)
    assert first.refit.schema.fitted[0].vocabulary == [*first.schema.fitted[0].vocabulary, "new"]
    second = read_checkpoint(hiernn.train([f"resume={run.path}"]))
    torch.testing.assert_close(second.refit.weights, first.refit.weights, atol=0, rtol=0)


def test_a_forecast_that_is_split_by_time_learns_its_latest_classes(events):
    keys = ["data.inputs=page", "data.target=page", "data.target_shift=1", "trainer.max_epochs=1"]
    run = hiernn.train([*EVENTS, *keys, "data.val_fraction=0.3"])
    assert read_checkpoint(run).schema.classes == list("abc")
    assert hiernn.load(run).labels == [*"abc", "new"]


def test_two_ranks_refit_together(events):
    run = hiernn.train(
        [*SPEND, "trainer.max_epochs=1", "trainer.devices=2", "trainer.accelerator=cpu"]
    )
    assert total(run) > 1.4 * total(run, at="2024-02-12")


def test_a_random_split_is_refitted_only_on_request(job):
    with pytest.raises(HiernnError, match="holds none out of it"):
        hiernn.train([*job, "refit=true"])
    job = [key for key in job if not key.startswith("data.val")]
    assert read_checkpoint(hiernn.train(job)).refit is None
    assert read_checkpoint(hiernn.train([*job, "refit=true"])).refit.schema.labelled == 30
