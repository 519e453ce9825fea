"""Each running statistic equals what NumPy says of the table cut at that place."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from hiernn.data import DataModule
from hiernn.ragged import SUMMARIES
from tests.future.events import INPUTS, TABLE, before, make_events


def naive(column, half_lives, times, numbers, now, whole):
    """Of one series: its numbers, and when each came."""
    is_known = ~np.isnan(numbers)
    times, numbers, name = times[is_known], numbers[is_known], column.statistic
    if not len(numbers):
        is_total = name in ("count", "share", "recent_count", "sum", "recent_sum", "recent_rate")
        return 0 if is_total else 1e30 if name == "since_last" else math.nan
    weights = 0.5 ** ((times[-1] - times) / half_lives[column.detail])
    faded = weights * 0.5 ** ((now - times[-1]) / half_lives[column.detail])
    age, half_life = now - times[0] + half_lives[2], half_lives[column.detail]
    gaps = np.diff(np.unique(times))
    gaps = gaps if len(gaps) else np.array([math.nan])
    return {
        "count": len(numbers),
        "share": len(numbers) / whole,
        "recent_count": faded.sum(),
        "sum": numbers.sum(),
        "recent_sum": faded @ numbers,
        "recent_rate": faded @ numbers / quad(lambda ago: 0.5 ** (ago / half_life), 0, age)[0],
        "since_last": now - times[-1],
        "since_first": now - times[0],
        "mean": numbers.mean(),
        "recent_mean": np.average(numbers, weights=weights),
        "spread": numbers.std(),
        "lowest": numbers.min(),
        "highest": numbers.max(),
        "first": numbers[0],
        "last": numbers[-1],
        "change": numbers[-1] - numbers[0],
        "rate": numbers.sum() / (now - times[0] + half_lives[0]),
        "mean_gap": gaps.mean(),
        "gap_spread": gaps.std(),
        "longest_gap": gaps.max(),
        "last_gap": gaps[-1],
        "lateness": (now - times[-1]) / gaps.mean(),
    }[name]


def naive_row(schema, past, now, asked=None):
    """`past` has a row for each item in order, with its `group` and that group's `clock`."""
    row, summaries = [], schema.summaries
    for column in summaries.columns:
        source = summaries.sources[column.source]
        places = [source.key, source.amount and source.amount[0]]
        key, amount = (None if place is None else schema.fields[place] for place in places)
        rows, whole = past.assign(number=1.0), len(past)
        if amount:
            values = rows[amount.columns[-1]]
            is_flag = not amount.categories and hasattr(amount, "vocabulary")
            rows["number"] = 1.0 * (values == amount.vocabulary[0]) if is_flag else values
        if source.is_total:
            by_group = rows.groupby("group", sort=False)
            rows = by_group.first().assign(number=by_group.number.sum(min_count=1))
        elif not (key or amount) or schema.depth_of(key or amount) == 1:
            rows = rows.drop_duplicates("group")
        if key:
            is_asked = isinstance(column.category, str)
            wanted = asked[key.name] if is_asked else key.vocabulary[column.category - 1]
            rows = rows[rows[key.name] == wanted]
        series = rows.clock.to_numpy(float), rows.number.to_numpy(float)
        row.append(naive(column, summaries.half_lives, *series, now, whole))
    return row


def in_order(rows):
    """Each visit moves the clock by the gaps before its own events."""
    rows = rows.sort_values("time", kind="stable")
    rows = rows.assign(group=pd.factorize(rows.visit)[0], gap=rows.time.diff().fillna(0))
    clocks = rows.groupby("group").gap.sum().cumsum()
    return rows.assign(clock=rows.group.map(clocks)).sort_values("group", kind="stable")


def statistics_of(data, split):
    arrays = data.datasets[split].batch()
    return arrays, data.schema.summary_reader.statistics(arrays)


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.array(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("keys", [{}, {"causal": False}, {"name_value": ["page", "amount"]}])
def test_each_cutoff_has_the_statistics_of_the_events_before_it(keys):
    events, cutoffs = make_events(3, customers=5), [27, 29, 34]
    events["time"] += np.linspace(0, 0.5, len(events)) * (
        events.time < 40
    )  # Ties have no one order.
    future = {"target": "none", "horizon": "4", "val": "none", "test": cutoffs}
    data = DataModule(train=events, inputs=INPUTS, future=future, summaries=True, **TABLE, **keys)
    arrays, found = statistics_of(data, "test")
    expected = []
    for customer in dict.fromkeys(arrays.ids):
        for cutoff in cutoffs:
            past = before(events[events.customer == customer], cutoff)
            if len(past):
                expected.append(naive_row(data.schema, in_order(past), cutoff - past.time.min()))
    assert len(data.schema.summaries.columns) > 60
    assert_close(found, expected)


def test_each_group_has_the_statistics_of_its_past_and_of_the_next_question():
    draw = np.random.default_rng(0)
    answers = pd.DataFrame(
        {
            "student": np.repeat(["a", "b", "c"], [9, 1, 6]),
            "skill": draw.choice(list("xyz"), 16),
            "right": draw.choice(["yes", "no"], 16),
        }
    )
    keys = {"levels": "student", "inputs": ["skill", "right"], "target": "right", "known": "skill"}
    data = DataModule(train=answers, target_shift=1, val_fraction=0, summaries="auto", **keys)
    arrays, found = statistics_of(data, "train")
    expected = []
    for student in arrays.ids:
        own = answers[answers.student == student].reset_index()
        own = own.assign(group=own.index, clock=own.index)
        for place in range(len(own)):
            asked = {"skill": own.skill.get(place + 1)}
            expected.append(naive_row(data.schema, own[: place + 1], place, asked))
    assert any(column.category == "skill (next)" for column in data.schema.summaries.columns)
    assert_close(found, expected)


def test_a_calendar_alone_is_no_clock():
    events = make_events(0).assign(time=lambda rows: pd.to_datetime(rows.time, unit="D"))
    keys = {"inputs": "page", "calendar": "time", "target": "country", "val_fraction": 0}
    data = DataModule(train=events, summaries="auto", **TABLE, **keys)
    assert "recency goes by groups, since no input is a time" in data.describe()


def test_a_skewed_statistic_becomes_a_standard_normal():
    amounts = np.random.default_rng(0).lognormal(0, 3, 2000)
    records = [{"amounts": [amount], "y": place % 2} for place, amount in enumerate(amounts)]
    keys = {"inputs": "amounts", "target": "y", "vectors": False, "val_fraction": 0}
    data = DataModule(train=records, summaries=True, **keys)
    arrays, found = statistics_of(data, "train")
    # Of one amount, the sum, the mean and all the others say the same, so only one is kept.
    assert found.shape == (2000, 1)
    expected = norm.ppf((found[:, 0].argsort().argsort() + 0.5) / 2000)
    assert np.abs(arrays.fields[SUMMARIES][:, 0] - expected).mean() < 0.03


def test_nothing_is_fitted_on_what_training_may_not_see():
    events = make_events(0)
    later = events.assign(amount=events.amount.mask(events.time >= 30, 1e6))
    future = {"target": "none", "horizon": "4", "val": [30], "test": [35]}
    one, other = (
        DataModule(train=table, inputs=INPUTS, future=future, summaries=True, **TABLE).schema
        for table in (events, later)
    )
    assert one.summaries
    assert one.summaries == other.summaries
