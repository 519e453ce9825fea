"""Waits on the clocks that real tables have: dates only, months, weekdays and durations."""

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule, RefitDataModule
from tests.conftest import TINY

START = pd.Timestamp("2024-01-01")
TABLE = {"levels": "id", "order_by": "time", "inputs": "time"}


def visits(days, chance, keys=60):
    """Each key comes on each of some days by one chance."""
    draw = np.random.default_rng(0)
    rows = [(key, day) for key in range(keys) for day in days if draw.random() < chance]
    table = pd.DataFrame(rows, columns=["id", "time"])
    return table.assign(time=START + pd.to_timedelta(table.time, "D"))


def labels(data, split):
    return np.concatenate([one.targets["wait"].values for one in data.datasets[split].batches()])


def test_a_cutoff_within_a_day_counts_whole_days_and_the_refit_levels_on_a_whole_window():
    data = DataModule(
        train=visits(range(60), 0.2), future={"target": "wait", "horizon": "7d"}, **TABLE
    )
    assert any(cutoff % 86_400 for cutoff in data.schema.cutoffs.schedule.cutoffs["train"])
    waits, kinds = labels(data, "train").T
    assert set(waits[kinds >= 0]) == set(range(1, 8))
    latest = np.concatenate(
        [one.targets["wait"].values for one in RefitDataModule(data).latest.batches()]
    )
    assert set(latest[latest[:, 1] < 0, 0]) == {7}


def test_a_short_month_with_no_event_lasts_to_the_horizon():
    future = {"target": "wait", "horizon": "1mo", "test": "2024-06-01"}
    data = DataModule(train=visits(range(200), 0.03), future=future, **TABLE)
    waits, kinds = labels(data, "test").T
    assert waits[kinds < 0] == pytest.approx(data.schema.target.horizon)


def test_a_weekly_habit_is_found_from_any_weekday():
    events = visits(range(0, 280, 7), 0.4, keys=150)
    keys = (
        "future.target=wait future.horizon=28d trainer.max_epochs=8 model.rnn_share=0 refit=false"
    )
    model = hiernn.load(hiernn.train([*TINY, *keys.split()], data=events, **TABLE))
    for at, truth in (("2024-09-30", 0.4), ("2024-10-01", 0)):  # a Monday, and a Tuesday
        found = model.predict(events, at=at, within=np.array(["1d", "7d"]), as_frame=True)
        assert found.probability_1d.mean() == pytest.approx(truth, abs=0.1)
        assert found.probability_7d.mean() == pytest.approx(0.4, abs=0.1)


def test_the_level_of_the_validation_window_is_followed():
    events = pd.concat([visits(range(80), 0.05, 200), visits(range(80, 101), 0.12, 200)])
    keys = [*TINY, "future.target=wait", "future.horizon=7d", "trainer.max_epochs=1", "refit=false"]
    means = [
        hiernn.load(hiernn.train([*keys, f"task.calibrate={choice}"], data=events, **TABLE))
        .predict(events, as_frame=True)
        .probability_7d.mean()
        for choice in ("auto", "false")
    ]
    assert means[0] == pytest.approx(1 - 0.88**7, abs=0.1)
    assert means[1] < means[0] - 0.1


def patients():
    waits = np.random.default_rng(0).exponential(10, 40) + 3
    rows = [
        (key, stay, stay + row, wait)
        for key, wait in enumerate(waits)
        for stay in (0, 2)
        for row in (0, 0.5)
    ]
    return pd.DataFrame(rows, columns=["id", "stay", "week", "end"]).assign(dose=range(160))


def survival(table, **keys):
    keys = {"levels": "id", "order_by": "week", "inputs": "dose", "target": "end"} | keys
    return DataModule(train=table, target_kind="wait", val_fraction=0, **keys)


def test_a_duration_is_a_wait_in_days():
    table = patients()
    data = survival(table.assign(end=pd.to_timedelta(table.end, "D")))
    assert data.schema.target.bins.edges[-1] == pytest.approx(table.end.max())


def test_a_blank_for_the_censored_is_refused():
    table = patients()
    with pytest.raises(HiernnError, match="No wait of 'end' is censored, but 40 are blank"):
        survival(table.assign(how=np.where(table.id < 10, None, "died")), event="how").describe()


def test_a_wait_for_each_row_of_a_group_is_refused():
    table = patients()
    with pytest.raises(HiernnError, match="would see the later items of its group"):
        survival(table.assign(end=table.end - table.week), levels=["id", "stay"]).describe()


def test_a_landmark_sees_no_later_row_of_a_group_that_it_interrupts():
    table = patients().replace({"week": {0.5: 2.75}})
    (arrays,) = survival(table[table.id < 1], levels=["id", "stay"]).datasets["train"].batches()
    assert np.diff(arrays.offsets[1]).tolist() == [1, 2, 1]
    assert arrays.targets["end"].values[:, 0] == pytest.approx(
        table.end[0] - np.array([0, 2.5, 2.75])
    )
