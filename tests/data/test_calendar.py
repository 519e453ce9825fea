"""`data.calendar`, which is also the proof that a kind of field needs only its own file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import load
from tests.inference.cases import numbers

TIMES = pd.to_datetime(np.random.default_rng(0).integers(-3e8, 2e9, 40), unit="s")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
def test_the_points_are_those_of_pandas_in_the_columns_zone(zone):
    times = TIMES.sort_values().tz_localize("UTC").tz_convert(zone)
    table = pd.DataFrame({"id": 1, "page": list("ab") * 20, "at": times})
    (batch,) = load(table, levels="id", inputs="page", calendar="at").train_dataloader()
    day = (3600 * times.hour + 60 * times.minute + times.second) / 86_400
    year = (times.day_of_year - 1 + day) / (365 + times.is_leap_year)
    angles = 2 * np.pi * np.stack([day, times.day_of_week / 7, year], 1)
    expected = np.concatenate([np.sin(angles), np.cos(angles)], 1)
    np.testing.assert_allclose(batch.fields["at (calendar)"], expected, atol=1e-5)


def test_missing_times_and_plain_numbers():
    data = load([{"x": ["a", "b"], "at": ["2024-07-02 13:30", None]}], inputs="x", calendar="at")
    assert "[(Tue 13:30, 50% of the year) <missing>]" in data.describe(in_full=True)
    with pytest.raises(HiernnError, match="'at' holds plain numbers"):
        load([{"x": ["a", "b"], "at": [1, 2]}], inputs="x", calendar="at")
    with pytest.raises(HiernnError, match=r"'at' is data\.target"):
        load([{"x": ["a"], "at": "2024-01-01"}], inputs="x", calendar="at", target="at")


def test_it_works_in_every_command(capsys):
    """The label says whether a customer comes at weekends, which the gaps alone cannot tell."""
    start = pd.Timestamp("2024-01-01 09:00")
    rows = [
        {
            "who": who,
            "at": str(start + pd.Timedelta(days=7 * (who + week) + 5 * (who % 2))),
            "y": who % 2,
        }
        for who in range(40)
        for week in range(3)
    ]
    pd.DataFrame(rows).to_csv("events.csv", index=False)
    keys = "data.train=events.csv data.levels=who data.order_by=at data.inputs=at data.target=y"
    keys += " data.calendar=at"
    assert main(["inspect", *keys.split()]) == 0
    assert "(Mon 09:00, 0% of the year)" in capsys.readouterr().out
    more = ["model.causal=true", "trainer.max_epochs=3", "optimizer.lr=0.03", "report=true"]
    run = hiernn.train([*TINY, *keys.split(), *more, "data.val_fraction=0.3"])
    assert run.metrics["val/accuracy"] == 1
    wrong = [row | {"y": 1 - row["y"]} for row in rows]
    pd.DataFrame(wrong).to_csv("wrong.csv", index=False)
    mistaken = hiernn.train(
        [*TINY, *keys.split(), *more, "data.val=wrong.csv", "data.allow_leakage=true"]
    )
    assert " 09:00" in Path(mistaken.path, "mistakes.html").read_text()

    model = hiernn.load(run)
    expected = numbers(model.predict(rows[:3]))
    stream = model.stream()
    assert numbers([stream.update(row) for row in rows[:3]][-1]) == pytest.approx(
        expected, abs=1e-5
    )
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    assert numbers(hiernn.load_onnx("model.onnx").predict(rows[:3])) == pytest.approx(
        expected, abs=1e-4
    )
