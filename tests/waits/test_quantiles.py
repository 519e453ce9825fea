"""Quantiles of a number, and the loss that aims at the median."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

import hiernn
from hiernn import HiernnError
from tests.conftest import TINY
from tests.future.events import JOB, make_events
from tests.waits.test_runs import assert_close, exported

KEYS = [
    *TINY,
    "task=regression",
    "data.inputs=x",
    "data.target=y",
    "data.id=id",
    "optimizer.lr=0.03",
]
KEYS += ["model.dropout=0", "model.token_dropout=0", "trainer.max_epochs=3", "data.batch_size=64"]


def records(count, seed, is_amount=False):
    """The mean is the same for all, and the spread is not."""
    draw, found = np.random.default_rng(seed), []
    for at in range(count):
        is_wide = at % 2
        amount = (draw.random() < 0.3) * draw.exponential(30) if is_wide else draw.gamma(20, 0.45)
        value = amount if is_amount else draw.normal(0, 4 if is_wide else 0.5)
        found.append(
            {"id": f"{seed}-{at}", "x": ["a", "wide" if is_wide else "narrow"], "y": value}
        )
    return found


@pytest.mark.parametrize("is_amount", [False, True])
def test_quantiles_follow_the_spread_and_hold_their_share(is_amount):
    train, test = records(1_500, 0, is_amount), records(1_000, 1, is_amount)
    run = hiernn.train(
        [*KEYS, "task.quantiles=0.90,0.1", "data.val_fraction=0.3", "baseline=true"],
        data=train,
        test=test,
    )
    model, truth = hiernn.load(run), np.array([record["y"] for record in test])
    found = model.predict(test)
    low, high = (
        np.array([record["quantiles"][key] for record in found]) for key in ("0.1", "0.90")
    )
    assert (low <= high).all()
    assert (high - low)[1] > 2 * (high - low)[0]
    assert (truth > high).mean() == pytest.approx(0.1, abs=0.04)
    assert (low.min() >= 0) == is_amount

    pinball = np.mean(
        [mean_pinball_loss(truth, own, alpha=share) for own, share in ((low, 0.1), (high, 0.9))]
    )
    assert run.metrics["test/pinball"] == pytest.approx(pinball, rel=1e-4)
    assert run.metrics["test/coverage"] == pytest.approx(
        ((low <= truth) & (truth <= high)).mean(), abs=0.002
    )
    assert_close(exported(run).predict(test[:9]), found[:9])
    twin = shutil.copy(run.path / "checkpoints/best.ckpt", "twin.ckpt")
    assert_close(hiernn.load([run, twin]).predict(test[:9]), found[:9])
    assert model.predict(test[:9], as_frame=True)["quantile_0.90"].tolist() == pytest.approx(
        high[:9]
    )


def test_a_refit_and_its_rival_have_quantiles():
    (events := make_events(0, 30)).to_csv("events.csv", index=False)
    keys = "future.target=sum:amount,none future.horizon=6 task.quantiles=0.5,0.9 baseline=true report=true"
    run = hiernn.train([*JOB, *keys.split()])
    assert run.metrics["baseline/test/sum:amount/pinball"] > 0
    found = pd.DataFrame(
        [record["quantiles"]["sum:amount"] for record in hiernn.load(run).predict(events, at=50)]
    )
    assert (found["0.5"] >= 0).all()
    assert (found["0.5"] <= found["0.9"]).all()


def test_the_absolute_loss_aims_at_the_median():
    train = records(1_000, 0, is_amount=True)
    (narrow, wide) = hiernn.load(hiernn.train([*KEYS, "task.loss=absolute"], data=train)).predict(
        train[:2]
    )
    assert narrow["prediction"] == pytest.approx(9, abs=1)
    assert 0 <= wide["prediction"] < 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("task.quantiles=10,90", "between 0 and 1"),
        ("task.quantiles=0.5,0.50", "a share twice"),
        ("task.quantiles=0.5 task=multiclass", "does not apply"),
        ("task.monitor=val/pinball", "needs task.quantiles"),
    ],
)
def test_wrong_quantiles_are_refused(keys, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*KEYS, *keys.split()], data=records(20, 0))
