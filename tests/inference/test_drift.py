"""`hiernn drift`, and the same check in predict."""

import logging
import math

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import Profiler, Series
from hiernn.training import read_checkpoint
from tests.conftest import TINY

START, END, LATER = (pd.Timestamp(day) for day in ("2024-01-01", "2024-07-01", "2024-08-01"))
QUESTION = [
    *["data.levels=customer,order", "data.order_by=time", "data.inputs=shop,amount,time"],
    *["future.target=none", "future.horizon=28d", "trainer.max_steps=4"],
]


def make_sales(customers=300):
    draw, count = np.random.default_rng(0), customers * 8
    days = draw.integers((LATER - START).days, size=count)
    return pd.DataFrame(
        {
            "customer": draw.integers(customers, size=count),
            "order": np.arange(count),
            "time": START + pd.to_timedelta(days, "D"),
            "shop": draw.choice(["north", "south", "web"], count, p=[0.6, 0.3, 0.1]),
            "amount": draw.lognormal(3, 1, count).round(2),
        }
    )


SALES = make_sales()
IS_NEW = SALES["time"] >= END


def with_new(column, values):
    return SALES.assign(**{column: SALES[column].where(~IS_NEW, values)})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    settings = [*QUESTION, *TINY, f"data.cache_dir={folder / 'cache'}"]
    return hiernn.train(settings, data=SALES[~IS_NEW], folder=folder / "run").path


@pytest.fixture(scope="module")
def model(run):
    return hiernn.load(run)


def far(model, records, **options):
    return [row["what"] for row in model.drift(records, **options) if row["moved"] == "far"]


def test_an_ordinary_later_month_is_quiet(model, caplog):
    rows = model.drift(SALES)
    assert {row["moved"] for row in rows} <= {"no", "some"}
    assert "probabilities that 'none' is 'true'" in [row["what"] for row in rows]
    model.predict(SALES)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(
    ("records", "what"),
    [
        (SALES.assign(amount=SALES["amount"] * 5), "values of 'amount'"),
        (with_new("amount", SALES["amount"] * 100), "values of 'amount' in the latest events"),
        (with_new("amount", np.nan), "missing values of 'amount' in the latest events"),
        (with_new("shop", None), "missing values of 'shop' in the latest events"),
        (SALES.replace({"shop": {"south": "east"}}), "unknown values of 'shop'"),
        (with_new("shop", "web"), "values of 'shop' that are 'web' in the latest events"),
        (SALES[SALES["time"] > "2024-05-15"], "ages of the histories, in days"),
        (SALES.sort_values("time").groupby("customer").tail(2), "items per sample"),
    ],
)
def test_a_fault_is_named(model, records, what):
    assert what in far(model, records)


def test_the_shares_are_those_of_pandas(run, model):
    records = SALES.assign(amount=SALES["amount"].where(SALES["order"] % 4 > 0))
    row = next(row for row in model.drift(records) if row["what"] == "missing values of 'amount'")
    assert row["text"].endswith(
        f": {records['amount'].isna().mean():.1%}, where training had 0.0%."
    )
    usual = read_checkpoint(run).profile[row["what"]].samples
    chance = 2.5 * math.sqrt(1 / usual + 1 / records["customer"].nunique())
    assert row["distance"] == round(2 * math.asin(math.sqrt(0.25)) - chance, 2)


def test_the_command_exits_with_1_if_anything_moved_far(run, capsys):
    for records, status in ((SALES, 0), (with_new("amount", SALES["amount"] * 100), 1)):
        records.to_csv("new.csv", index=False)
        assert main(["drift", f"checkpoint={run}", "input=new.csv"]) == status
        assert ("about 100 times as large" in capsys.readouterr().out) == bool(status)


def test_predict_refuses_other_units_unless_it_is_told_not_to_check(run, capsys, tmp_path):
    with_new("amount", SALES["amount"] * 100).to_csv("cents.csv", index=False)
    command = ["predict", f"checkpoint={run}", "input=cents.csv", "output=out.csv"]
    assert main(command) == 1
    assert "check_drift=false" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()
    assert main([*command, "check_drift=false"]) == 0


def test_an_export_and_an_ensemble_refuse_other_units_too(run):
    assert main(["export", f"checkpoint={run}", "output=model.onnx"]) == 0
    thousands = SALES.assign(amount=SALES["amount"] / 1000)
    with pytest.raises(HiernnError, match=r"'amount'.*about 0.001 times"):
        hiernn.load_onnx("model.onnx").predict(thousands)
    assert hiernn.load_onnx("model.onnx", check_drift=False).predict(thousands)
    with pytest.raises(HiernnError, match="other units"):
        hiernn.load([run, run.parent / "run" / "checkpoints" / "last.ckpt"]).predict(thousands)


def test_an_ensemble_has_each_statistics_farthest_move(run, tmp_path, capsys):
    settings = [*QUESTION, *TINY, "data.inputs=shop,time", "refit=false"]
    other = hiernn.train(settings, data=SALES[~IS_NEW], folder=tmp_path / "other").path
    records, model = with_new("amount", SALES["amount"] * 100), hiernn.load([other, run])
    rows = pd.DataFrame([row for member in model.members for row in member.drift(records)])
    found = pd.DataFrame(model.drift(records))
    assert dict(zip(found.what, found.distance, strict=True)) == dict(
        rows.groupby("what").distance.max()
    )
    records.to_csv("new.csv", index=False)
    assert main(["drift", f"checkpoint={other},{run}", "input=new.csv"]) == 1
    assert "about 100 times as large" in capsys.readouterr().out


def test_a_smaller_move_is_a_warning_and_a_few_samples_are_not_judged(model, caplog):
    model.predict(SALES.assign(amount=SALES["amount"] * 5))
    assert "input has drifted" in caplog.text
    few = SALES[SALES["customer"] < 5].assign(amount=9999.0)
    assert len(model.predict(few, at=LATER)) == 5
    with pytest.raises(HiernnError, match="fewer than 20 samples"):
        model.drift(few, at=LATER)


def test_a_run_of_few_samples_stores_no_statistics(job):
    with pytest.raises(HiernnError, match="fewer than 50 samples"):
        hiernn.load(hiernn.train([*job, "trainer.max_steps=1"])).drift("test.jsonl")


def test_a_profile_has_nothing_of_one_sample_and_is_bounded():
    profiler = Profiler()
    profiler.keep(Series("rare", np.arange(1000.0), samples=1))
    for block in range(10):
        profiler.keep(Series("late", np.full(50_000, block >= 7), samples=10))
    profiler.keep(Series("pay", np.append(np.linspace(1, 2, 99), 123456.0), 100, has_units=True))
    profile = profiler.profile()
    assert profile.keys() == {"late", "pay"}
    assert profile["late"].shares == pytest.approx([0.3], abs=0.02)
    assert max(profile["pay"].edges + profile["pay"].sizes) < 10
    assert len(profiler._series["late"].values) < 21_000
