"""The labels and the cutoffs of a question about the future, against pandas."""

import pandas as pd
import pytest

from hiernn import HiernnError
from hiernn.data import DataModule
from tests.future.events import INPUTS, TABLE, make_events, naive_labels

TARGETS = ["any", "none", "count", "count:page", "count:visit", "first:page", "set:page"]
TARGETS += [f"{function}:amount" for function in ("sum", "mean", "min", "max", "first")]


def ask(events, cutoff_inclusive=False, **future):
    keys = {"cutoff_inclusive": cutoff_inclusive, "allow_leakage": True, "summaries": False}
    return DataModule(train=events, inputs=INPUTS, future=future, **keys, **TABLE)


def in_users_terms(target, schema):
    if schema.target.kind == "class":
        return [schema.labels[place] if place >= 0 else None for place in target.tolist()]
    if schema.target.kind == "set":
        return [{schema.labels[place] for place in row.nonzero()} for row in target]
    texts = schema.target.readable(target.numpy())
    return [None if text == "-" else pytest.approx(float(text), abs=2e-3) for text in texts]


def labels_of(data, loader):
    """By customer, in order of cutoff."""
    found = {}
    for batch in loader:
        for name, label in zip(batch.ids, in_users_terms(batch.target, data.schema), strict=True):
            found.setdefault(name, []).append(label)
    return found


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS * 2)))
def test_labels_equal_those_of_the_table_cut_at_each_cutoff(seed, target):
    events, options = make_events(seed, customers=14), {"gap": seed % 3, "inclusive": seed % 4 == 1}
    future = {
        "horizon": "5",
        "gap": str(options["gap"]),
        "every": "1",
        "val": ["27"],
        "test": ["30", "33"],
    }
    if seed % 5 == 2:
        future, options["active"] = future | {"active": "12"}, 12
    if seed >= 12:
        future |= {"where": ["channel:w*", "page:a", "page:b", "page:c"]}
        options["where"] = "channel == 'web' and page < 'd'"
    data = ask(events, cutoff_inclusive=options["inclusive"], target=target, **future)

    last_training = 27 - 5 - options["gap"]
    splits = [
        (data.train_dataloader(), range(last_training + 1)),
        (data.val_dataloader(), [27]),
        (data.test_dataloader(), [30, 33]),
    ]
    for loader, cutoffs in splits:
        expected = {}
        for cutoff in cutoffs:
            for name, label in naive_labels(events, cutoff, target, 5, **options).items():
                expected.setdefault(name, []).append(label)
        assert labels_of(data, loader) == expected


def dated(days=100, step="D"):
    times = pd.date_range("2024-01-01", periods=days, freq=step)
    rows = [
        {"customer": f"c{n}", "time": time, "page": "ab"[day % 2]}
        for day, time in enumerate(times)
        for n in range(1, 30)
        if day % n == 0
    ]
    return pd.DataFrame(rows)


def ask_dated(events, **future):
    return DataModule(
        train=events,
        inputs="page",
        levels="customer",
        order_by="time",
        future={"target": "none"} | future,
    )


def test_by_default_the_last_whole_window_tests_and_the_one_before_validates():
    events = dated()
    lines = ask_dated(events, horizon="12d").describe().splitlines()
    labels = naive_labels(events.assign(time=events.time.dt.day_of_year), 88, "none", 12)
    assert (
        lines[0] == "question: at a cutoff, for each 'customer' with an event before it, "
        "will it have no event in the next 12 days?"
    )
    assert lines[1].startswith("  train at 21 cutoffs from 2024-01-04 to 2024-03-04: ")
    assert lines[2].startswith("  val at 2024-03-16: 29 labels")
    assert (
        lines[3] == f"  test at 2024-03-28: 29 labels; {sum(labels.values()) / 29:.1%} are 'true'"
    )


def test_months_follow_the_calendar():
    data = ask_dated(dated(200), target="count", horizon="1mo", every="1mo", test="2024-05-31")
    lines = data.describe().splitlines()
    assert [line.split(":")[0] for line in lines[2:4]] == [
        "  val at 2024-04-30",
        "  test at 2024-05-31",
    ]
    assert labels_of(data, data.test_dataloader())["c1"] == [30]


def test_nothing_is_fitted_on_events_that_training_does_not_see():
    events = make_events(0)
    later = events.time >= 22
    changed = events.assign(
        page=events.page.mask(later, "new"), amount=events.amount.mask(later, 1e6)
    )
    one, other = (ask(table, target="none", horizon="6").schema for table in (events, changed))
    assert max(one.cutoffs.schedule.cutoffs["train"]) == 22
    assert one.fitted == other.fitted
    assert "new" not in other.fields[0].vocabulary


def test_a_store_does_not_grow_with_the_number_of_cutoffs(tmp_path):
    make_events(0).to_csv("events.csv", index=False)
    for every in ("12", "0.5"):
        ask("events.csv", target="none", horizon="6", every=every).setup()
    assert len(list(tmp_path.glob("cache/hiernn/*/manifest.json"))) == 1


def test_test_batches_say_which_cutoff_each_sample_has():
    data = ask(make_events(0), target="none", horizon="5", test=["30", "35"])
    (batch,) = data.test_dataloader()
    assert data.datasets["test"].periods == {30: "30", 35: "35"}
    assert set(batch._places.cutoffs.tolist()) == {30, 35}


def test_an_inclusive_cutoff_is_named_as_it_was_given():
    events = dated().assign(time=lambda rows: rows.time + pd.DateOffset(years=100))
    future = {"target": "count", "horizon": "5d", "test": ["2124-03-01", "2124-03-09"]}
    data = DataModule(
        train=events,
        inputs="page",
        levels="customer",
        order_by="time",
        cutoff_inclusive=True,
        future=future,
    )
    assert list(data.datasets["test"].periods.values()) == ["2124-03-01", "2124-03-09"]


def test_the_longest_horizon_that_fits_is_named():
    with pytest.raises(HiernnError, match=r"too long .* The longest that fits is 32d"):
        ask_dated(dated(), horizon="40d").setup()
    ask_dated(dated(), horizon="32d", target="count").setup()
    with pytest.raises(HiernnError, match="too long"):
        ask_dated(dated(), horizon="33d").setup()


@pytest.mark.parametrize(
    ("future", "message"),
    [
        ({"horizon": None}, "Set future.horizon"),
        ({"horizon": "7"}, "needs a unit"),
        ({"horizon": "7 parsecs"}, "future.horizon cannot be"),
        ({"target": "total:page"}, "future.target cannot be"),
        ({"target": "sum:page"}, "'page'.*not a number"),
        ({"target": "sum:price"}, "price"),
        ({"where": ["page:z"]}, "No event counts"),
        ({"horizon": "30d"}, "two classes.*another future.horizon"),
        ({"where": ["page"]}, "future.where takes"),
        ({"test": ["2024-04-05"]}, "whole window after it, so the latest is 2024-04-02"),
        ({"test": ["2023-04-05"]}, "needs events before it"),
        ({"test": ["2024-03-04"], "horizon": "200d"}, "The longest that fits is 31d"),
        ({"test": ["soon"]}, "not a time"),
        ({"test": ["50"]}, "Write it as a date"),
        ({"val": ["2024-03-20"], "test": ["2024-03-01"]}, "must come before"),
    ],
)
def test_a_bad_question_is_refused(future, message):
    with pytest.raises(HiernnError, match=message):
        ask_dated(dated(), **{"horizon": "7d"} | future).setup()


@pytest.mark.parametrize(
    "setting", [{"target": "page"}, {"folds": 3}, {"split_by": "page"}, {"order_by": []}]
)
def test_keys_that_a_question_cannot_honour_are_refused(setting):
    with pytest.raises(HiernnError, match=f"data.{next(iter(setting))}"):
        DataModule(
            train=make_events(0),
            inputs="amount",
            future={"target": "any", "horizon": "5"},
            **TABLE | setting,
        )
