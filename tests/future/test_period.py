"""Where a backtest lies, what counts for its labels, and which inputs would give them away."""

import numpy as np
import pandas as pd
import pytest

from hiernn import HiernnError
from hiernn.data import DataModule

START = pd.Timestamp("2024-01-01")


def orders(days=120, count=1_500, seed=0):
    draw = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "customer": draw.integers(60, size=count),
            "time": START + pd.to_timedelta(draw.integers(days * 86_400, size=count), "s"),
            "code": draw.choice(["007", "012"], count),
            "amount": draw.integers(1, 400, count) / 4,
        }
    )


def asked(events, inputs=("code", "amount", "time"), keys=None, **future):
    future = {"target": "none", "horizon": "14d"} | future
    keys = {"levels": "customer", "order_by": "time", "summaries": False} | (keys or {})
    return DataModule(train=events, inputs=list(inputs), future=future, **keys)


def cutoffs(data):
    spell = data.schema.cutoffs.clock.spell
    return {name: [*map(spell, own.cutoffs[[0, -1]])] for name, own in data.datasets.items()}


def labels(data, split="test"):
    return next(iter(data.datasets[split].batch().targets.values())).values


@pytest.mark.parametrize(
    "strays",
    [
        ["2034-03-01"],
        ["2024-05-09", "2024-05-09", "2024-06-03"],
        ["1970-01-01"],
        pd.date_range("1950", "2000", 60).round("D"),
        pd.date_range("1950", "2000", 2_500).round("D"),
        ["1970-01-01"] * 1_000,
    ],
    ids=["a wrong clock", "late rows", "a time of zero", "birth dates", "many", "placeholders"],
)
def test_stray_rows_do_not_move_the_backtest(strays):
    events = orders()
    extra = orders(count=len(strays)).assign(time=pd.to_datetime(strays))
    assert cutoffs(asked(pd.concat([events, extra]))) == cutoffs(asked(events))


def test_the_return_to_the_usual_rate_after_a_busy_season_is_no_end():
    usual, busy = orders(395, 4_000), orders(61, 4_300, seed=1)
    busy.time += pd.Timedelta("305D")
    assert cutoffs(asked(pd.concat([usual, busy]))) == cutoffs(asked(usual))


def test_a_key_that_goes_on_alone_does_not_move_the_backtest():
    events = orders()
    alone = orders(40, 500, seed=1).assign(
        customer=1, time=lambda it: it.time + pd.Timedelta("120D")
    )
    assert cutoffs(asked(pd.concat([events, alone]))) == cutoffs(asked(events))


def test_events_that_are_suddenly_few_need_an_end_but_not_those_that_dwindle():
    events, renewals = orders(), orders(30, 40, seed=1)
    both = pd.concat([events, renewals.assign(time=renewals.time + pd.Timedelta("120D"))])
    with pytest.raises(HiernnError, match=r"few after 2024-04-(29|30).*future\.end"):
        asked(both).setup()
    data = asked(both, end="2024-04-29")
    assert cutoffs(data) == cutoffs(asked(events))
    newer = asked(None, keys={"test": both, "schema": data.schema}, end="2024-04-29")
    assert cutoffs(newer)["test"] == cutoffs(data)["test"]
    fading = events[(events.time - START).dt.days < 15 + events.customer**2 / 20]
    assert cutoffs(asked(fading))["test"] == cutoffs(asked(events))["test"]


def test_quiet_weekends_are_no_end():
    events = orders(119, 4_000)  # to a Sunday
    events = events[(events.time.dt.day_of_week < 5) | (events.index % 8 == 0)]
    assert cutoffs(asked(events, horizon="2d"))["test"] == ["2024-04-26"] * 2


@pytest.mark.parametrize("are_days", [False, True])
def test_files_that_share_a_period_are_refused_only_if_they_share_its_rows(are_days):
    events = orders(count=6_000)
    events = events.assign(time=events.time.dt.floor("D")) if are_days else events
    question = {"inputs": ["code"], "target": "count"}
    events[events.time < "2024-04-20"].to_csv("early.csv", index=False)
    events[events.time >= "2024-04-19"].to_csv("late.csv", index=False)
    with pytest.raises(HiernnError, match=r"late\.csv, line \d+ is also in .*early\.csv"):
        asked(["early.csv", "late.csv"], **question).setup()
    events.to_csv("alike.csv", index=False)
    keys = {"events": "alike.csv:time"}
    with pytest.raises(HiernnError, match=r"late\.csv, line \d+ is also in .*early\.csv"):
        asked(["early.csv", "late.csv"], keys=keys, **question).setup()
    events.to_csv("whole.csv", index=False)
    assert len(labels(asked("whole.csv", keys=keys, where="table:whole", **question)))
    by_key = {"levels": "customer", "order_by": "time", "inputs": "code", "target": "amount"}
    with pytest.raises(HiernnError, match="is also in"):
        DataModule(train=["early.csv", "late.csv"], target_kind="number", **by_key).setup()
    events[::2].to_csv("odd.csv", index=False)
    events[1::2].to_csv("even.csv", index=False)
    found, expected = (labels(asked(one, **question)) for one in (["odd.csv", "even.csv"], events))
    assert np.sort(found, None) == pytest.approx(np.sort(expected, None), abs=1e-5)


def test_the_backtest_ends_with_the_rows_that_give_the_labels():
    events, mailings = orders(), orders(160, 600, seed=1).assign(amount=np.nan)
    both = asked(pd.concat([events, mailings]), target="sum:amount")
    assert cutoffs(both)["test"] == cutoffs(asked(events))["test"]


def test_tables_that_give_labels_but_end_apart_need_an_end():
    orders().to_csv("orders.csv", index=False)
    orders(160, 900, seed=1).to_csv("mailings.csv", index=False)
    keys, expected = {"events": "mailings.csv:time"}, cutoffs(asked(orders()))["test"]
    with pytest.raises(HiernnError, match=r"'orders' gives labels, but it ends at 2024-04-29"):
        asked("orders.csv", keys=keys).setup()
    for question in ({"end": "2024-04-29"}, {"where": "table:orders"}):
        assert cutoffs(asked("orders.csv", keys=keys, **question))["test"] == expected


def test_a_pause_or_a_rare_outcome_shortens_nothing():
    events = orders()
    expected = cutoffs(asked(events))
    assert cutoffs(asked(events[~events.time.between("2024-03-25", "2024-04-20")])) == expected
    rare = events.assign(code=events.code.mask(events.index < 12, "rare"))
    assert cutoffs(asked(rare, where="code:rare")) == expected


def test_the_period_can_be_given_and_does_not_bind_newer_data():
    data = asked(orders(), start="2024-02-01", end="2024-04-01")
    assert cutoffs(data)["test"] == ["2024-03-18"] * 2
    assert "2024-02-01" < cutoffs(data)["train"][0] < "2024-02-05"
    newer = asked(None, keys={"test": orders(), "schema": data.schema}, end="2024-04-01")
    assert cutoffs(newer)["test"] == ["2024-03-18", "2024-04-15"]
    with pytest.raises(HiernnError, match="leave no period"):
        asked(orders(), start="2024-06-01").setup()


@pytest.mark.parametrize("test", ["2023-02-28", "2023-11-30", "2023-12-30", "2023-12-31"])
def test_a_month_holds_one_months_end_and_no_window_passes_the_next_split(test):
    ends = pd.date_range("2022", "2024-03-31", freq="ME")
    bills = pd.DataFrame(
        [(name, end) for name in "ab" for end in ends], columns=["customer", "time"]
    )
    data = asked(
        bills, ["time"], {"cutoff_inclusive": True}, target="count", horizon="1mo", test=test
    )
    layout = data.schema.cutoffs
    for split, later in (("train", "val"), ("val", "test")):
        _, stops = layout.schedule.windows(data.datasets[split].cutoffs, layout.clock)
        assert stops.max() <= data.datasets[later].cutoffs[0]
    target = data.schema.targets["count"]
    assert labels(data) * target.scales + target.centers == pytest.approx(1)


def test_a_validation_window_may_not_reach_the_test():
    with pytest.raises(HiernnError, match=r"Choose an earlier future\.val"):
        asked(orders(), val="2024-03-25", test="2024-04-01").setup()


def test_a_condition_finds_a_column_that_has_a_colon():
    events = orders().assign(**{"concept:name": lambda rows: "a:" + rows.code})
    found = labels(asked(events, target="count", where="concept:name:a:007"))
    assert np.array_equal(found, labels(asked(events, target="count", where="code:007")))


def test_a_pattern_that_matches_nothing_is_named():
    with pytest.raises(HiernnError, match="where=code:021"):
        asked(orders(), where=["code:007", "code:021"]).setup()


@pytest.mark.parametrize("pattern", ["paid*", "PAID*", "*_ca*"])
def test_a_wildcard_takes_any_case(pattern):
    events = orders().assign(status=np.resize(["paid_card", "Paid_Cash", "refund"], 1_500))
    found = asked(events, target="count", where=f"status:{pattern}")
    events["is_paid"] = events.status != "refund"
    assert np.array_equal(
        labels(found), labels(asked(events, target="count", where="is_paid:true"))
    )


def test_an_outcome_stores_no_keys_address_or_invoice():
    events = orders().assign(invoice=lambda it: "INV" + it.index.astype(str))
    events["customer"] = "person" + events.customer.astype(str) + "@example.com"
    data = asked(events, target="count:invoice", where="customer:*@example.com")
    stored = str(data.schema.model_dump())
    assert "person1" not in stored
    assert "INV1" not in stored
    assert np.array_equal(labels(data), labels(asked(events, target="count")))


@pytest.mark.parametrize("pattern", ["007", "00*"])
def test_a_condition_reads_respelled_values_but_keeps_distinct_ones_apart(pattern):
    events, question = orders(), {"target": "count", "where": f"code:{pattern}"}
    data = asked(events, **question)
    keys = {"test": events.assign(code=events.code.str.lstrip("0")), "schema": data.schema}
    assert np.array_equal(labels(asked(None, keys=keys, **question)), labels(data))
    twins = events.assign(code=events.code.replace("012", "7"))
    both = asked(twins, keys={"test": twins.copy()}, **question)
    assert np.array_equal(labels(both), labels(data))


@pytest.mark.parametrize(
    ("column", "how", "is_refused"),
    [
        ("time", "max", True),
        ("time", lambda times: times.max().floor("D"), True),
        ("amount", "size", True),
        ("amount", "sum", True),
        ("amount", "mean", True),
        ("time", "min", False),
        ("time", lambda times: times.min() + pd.Timedelta("100D"), False),
        ("amount", "first", False),
    ],
)
def test_a_fact_that_was_worked_out_from_later_events_is_refused(column, how, is_refused):
    events = orders()
    events["fact"] = events.groupby("customer")[column].transform(how)
    data = asked(events, ["amount", "time", "fact"])
    if is_refused:
        with pytest.raises(HiernnError, match="'fact' was worked out afterwards"):
            data.setup()
    else:
        data.setup()
