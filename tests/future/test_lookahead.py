"""Inputs of each row that were worked out from later rows are refused, and honest ones are not."""

import numpy as np
import pandas as pd
import pytest

from hiernn import HiernnError
from hiernn.data import DataModule

START, END, DAY = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-06-01"), pd.Timedelta("1D")


def visits():
    """Each is followed by another, which was booked at the time, unless the customer has left."""
    draw, rows = np.random.default_rng(0), []
    for who in range(150):
        time, stays = START + int(draw.integers(140 * 24)) * DAY / 24, True
        while stays and time < END:
            booked, stays = time + int(draw.integers(3, 20)) * DAY, draw.random() < 0.8
            rows.append((who, len(rows), time, booked, not stays))
            time = booked
    return pd.DataFrame(rows, columns=["who", "visit", "time", "booked", "cancels"])


def columns(rows):
    own = rows.groupby("who").time
    following, last = own.shift(-1), own.transform("max")
    return {
        "next_time": following,
        "days_to_next": (following - rows.time).dt.days,
        "days_to_next_or_end": (following.fillna(END) - rows.time).dt.days,
        "left": own.cumcount(ascending=False),
        "is_last": rows.time == last,
        "booked": rows.booked,
        "days_to_booked": (rows.booked - rows.time).dt.days,
        "cancels": rows.cancels,
        "days_since": own.diff().dt.days,
        "number": own.cumcount(),
        "month": rows.time.dt.month,
        "stage": (10 * own.cumcount() % 80).where(rows.time < last, 90),
    }


def prepared(rows, shape, **keys):
    keys |= {"levels": ["who"], "order_by": "time", "inputs": ["time", "it"], "summaries": False}
    if shape == "groups":
        rows = pd.concat([rows.assign(time=rows.time + line * DAY / 100) for line in range(2)])
        keys["levels"] = ["who", "visit"]
    if shape != "own cutoffs":
        return DataModule(train=rows, future={"target": "none", "horizon": "14d"}, **keys)
    labels = rows.groupby("who").time.min().reset_index(name="cutoff")
    labels = labels.assign(cutoff=(labels.cutoff + 70 * DAY).clip(upper=END), label=labels.who % 2)
    return DataModule(train=rows, labels=labels, target="label", cutoff="cutoff", **keys)


@pytest.mark.parametrize("shape", ["rows", "groups", "own cutoffs"])
def test_only_a_column_that_looks_ahead_is_refused(shape):
    rows, refused = visits(), []
    for name, values in columns(rows).items():
        try:
            prepared(rows.assign(it=values), shape).setup()
        except HiernnError as error:
            refused.append(name if "'it' was worked out afterwards" in str(error) else error)
    assert refused == ["next_time", "days_to_next", "days_to_next_or_end", "left", "is_last"]


@pytest.mark.parametrize("name", ["next_time", "days_to_next", "left", "is_last"])
def test_a_column_that_looks_ahead_among_rows_that_tie_is_refused(name):
    rows = visits().loc[lambda it: it.index.repeat(2)].reset_index()
    with pytest.raises(HiernnError, match="'it' was worked out afterwards"):
        prepared(rows.assign(it=columns(rows)[name])[::-1], "rows").setup()


def test_bookings_that_were_all_kept_can_be_allowed():
    rows = visits()
    rows["it"] = rows.booked.mask(rows.cancels)
    with pytest.raises(HiernnError, match=r"data\.allow_leakage=true"):
        prepared(rows, "rows").setup()
    prepared(rows, "rows", allow_leakage=True).setup()


def test_a_churn_date_is_refused_but_not_the_end_of_a_trial():
    rows = visits()
    churned, tried = (rows.groupby("who").time.transform(end) + 30 * DAY for end in ("max", "min"))
    with pytest.raises(HiernnError, match="a fixed time from the last of their events"):
        prepared(rows.assign(it=churned.where(churned < END)), "rows").setup()
    prepared(rows.assign(it=tried), "rows").setup()


def test_the_weeks_since_the_last_event_are_refused_but_not_those_since_the_first():
    rows = visits()
    since = {
        end: (END - rows.groupby("who").time.transform(end)).dt.days // 7 for end in ("max", "min")
    }
    with pytest.raises(HiernnError, match="the time since their last event"):
        prepared(rows.assign(it=since["max"]), "rows").setup()
    prepared(rows.assign(it=since["min"]), "rows").setup()


def test_a_fact_that_the_first_event_already_gives_is_no_mean_of_all():
    rows = visits()
    rows["age"] = (
        20 + rows.who % 60 + (rows.time - rows.groupby("who").time.transform("min")) / DAY / 365
    )
    assert "'it': number" in prepared(rows.assign(it=20.0 + rows.who % 60 + 0.1), "rows").describe()


def test_a_total_as_of_ones_own_cutoff_is_kept_though_later_events_add_nothing():
    rows = visits()
    rows["kind"] = np.minimum(rows.groupby("who").cumcount(), rows.who % 3 + 1)
    labels = rows.groupby("who").nth(3)[["who", "time"]].rename(columns={"time": "cutoff"})
    labels = labels.assign(
        cutoff=labels.cutoff + DAY, kinds=labels.who % 3 + 2, label=labels.who % 2
    )
    keys = {"levels": "who", "order_by": "time", "inputs": ["time", "kinds"], "cutoff": "cutoff"}
    DataModule(train=rows, labels=labels, target="label", **keys).setup()
