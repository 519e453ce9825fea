"""A forecast validates on everyone's latest groups, and no forecast sees its future."""

import logging
import random
from collections import Counter
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from tests.conftest import TINY
from tests.data.helpers import decoded, load

START = datetime(2024, 1, 1)
TABLE = {"levels": ["id", "visit"], "order_by": "time", "inputs": ["page", "amount", "plan"]}
FORECAST = {"target": "visit", "target_shift": 1, "val_fraction": 0.25}


def events(seed, longest=30):
    """Every visit and page has a name of its own. Visits may overlap, and times may tie."""
    draw, rows = random.Random(seed), []
    for key in range(12):
        first = draw.randrange(300)
        for number, hour in enumerate(sorted(draw.sample(range(first, 400), draw.randint(1, 8)))):
            for row in range(draw.randint(2, 4)):
                time = START + timedelta(hours=hour + (row and draw.randint(0, longest)))
                visit = {"id": f"c{key}", "visit": f"v{key}-{number}", "plan": f"plan{key}"}
                page = {"page": f"p{len(rows)}", "amount": draw.random(), "time": str(time)}
                rows.append(visit | page)
    return rows


def targets(data, loader):
    """The names of the groups that are targets, although training knows only some of them."""
    names = Counter()
    for batch in loader:
        classes = [*data.schema.classes, *batch.unseen_labels]
        names.update(classes[index] for index in batch.target.tolist() if index >= 0)
    return names


@pytest.mark.parametrize("seed", range(4))
def test_one_time_divides_the_targets_and_all_that_is_fitted(seed, caplog):
    caplog.set_level(logging.INFO)
    rows = events(seed)
    data = load(rows, **TABLE, **FORECAST, window=2)
    trained, scored = targets(data, data.train_dataloader()), targets(data, data.val_dataloader())

    table = pd.DataFrame(rows)
    visits = table.groupby(["id", "visit"]).time.agg(["min", "max"]).sort_values("min")
    visits["over"] = visits.groupby("id")["max"].transform(
        lambda ends: pd.to_datetime(ends).cummax()
    )
    visits = visits.reset_index().set_index("visit")
    later = visits[visits.groupby("id").cumcount() > 0]
    cut = later["min"][list(scored)].min()
    assert scored == Counter(later.index[later["min"] >= cut])
    assert trained == Counter(later.index[later.over < cut])
    assert scored.total() == pytest.approx(len(later) / 4, abs=1.5)
    assert f"{scored.total()} targets, each with its whole past" in data.describe()
    assert f"from {cut[:10]}" in data.describe()
    assert "trains on" not in caplog.text

    past = table[table.time < cut]
    assert set(data.schema.fields[0].vocabulary) <= set(past.page)
    assert set(data.schema.fields[2].vocabulary) <= set(past.plan)
    for key, sample in decoded(data, data.val_dataloader()).items():
        assert sum(map(len, sample["page"])) == (table.id == key).sum()


def test_what_is_held_out_does_not_shape_the_model():
    rows = events(0, longest=0)
    latest = max(row["time"] for row in rows)
    changed = [
        row | {"page": "new", "amount": 1e6} if row["time"] == latest else row for row in rows
    ]
    keys = "task=regression data.levels=id,visit data.order_by=time data.inputs=page,amount,time"
    keys += " data.target=cost data.target_shift=1 trainer.max_epochs=1 refit=false"
    keys += " model.rnn_share=0.5"  # Validation would choose it.
    predictions = []
    for name, table in (("a.csv", rows), ("b.csv", changed)):
        table = pd.DataFrame(table)
        table.assign(cost=table.groupby("visit").amount.transform("sum")).to_csv(name, index=False)
        run = hiernn.train([*TINY, *keys.split(), f"data.train={name}", "report=true"])
        predictions.append(hiernn.load(run).predict("a.csv"))
    assert predictions[0] == predictions[1]
    assert "val/trained_on" not in run.metrics


@pytest.mark.parametrize("settings", [{}, {"inputs": ["x", "n"], "time": "n"}])
def test_with_only_an_order_each_sample_gives_its_last_labelled_groups(settings):
    records = [
        {
            "id": key,
            "x": ["a"] * size,
            "n": list(range(size)),
            "y": [f"y{key}-{n:02}" for n in range(size)],
        }
        for key, size in enumerate([0, 1, 5, 9, 13, 25])
    ]
    records[-1]["y"][-4:] = [None] * 4
    given = {"inputs": "x", "id": "id", **FORECAST, "target": "y"} | settings
    for source in (records, records[::-1]):
        data = load(source, **given)
        scored = {
            f"y{key}-{n:02}"
            for key, last in ((2, 1), (3, 2), (4, 3), (5, 5))
            for n in range(4 * last, 3 * last, -1)
        }
        assert targets(data, data.val_dataloader()) == Counter(scored)
        assert targets(data, data.train_dataloader()).total() == 33


def test_the_dates_of_nested_records_divide_them_too():
    records = [
        {
            "x": list("abcd"),
            "y": [f"d{day}" for day in days],
            "date": [f"2024-01-{day}" for day in days],
        }
        for days in (range(10, 14), range(11, 15), range(20, 24))
    ]
    data = load(records, inputs=["x", "date"], target="y", target_shift=1, val_fraction=0.33)
    assert set(targets(data, data.val_dataloader())) == {"d21", "d22", "d23"}


def test_split_by_still_holds_out_whole_samples():
    data = load(events(0), **TABLE, **FORECAST, split_by="id")
    assert not decoded(data).keys() & decoded(data, data.val_dataloader()).keys()


def test_too_few_targets_to_divide():
    with pytest.raises(HiernnError, match="too few targets"):
        load([{"x": ["a", "b"]}], inputs="x", target="x", target_shift=1, val_fraction=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_late_rows_are_inputs_of_the_group_that_they_happen_in(seed):
    rows = events(seed, longest=90)
    data = load(rows, **TABLE, target="page", target_shift=1, target_kind="set", batch_size=1)
    table = pd.DataFrame(rows).sort_values("time", kind="stable")
    for batch in data.train_dataloader():
        own = table[table.id == batch.ids[0]]
        visits = [visit for _, visit in own.groupby("visit", sort=False)]
        pages = [data.schema.fields[0].vocabulary[index - 1] for index in batch.fields["page"]]
        assert sorted(pages) == sorted(own.page)
        for place, following in enumerate(visits[1:]):
            begun = pd.concat(visits[: place + 1])
            seen = set(pages[: batch.offsets[1][place + 1]])
            assert seen == set(begun.page[begun.time <= following.time.min()])
            wanted = {data.schema.classes[index] for index in batch.target[place].nonzero()}
            assert wanted == set(following.page)


def test_a_prediction_is_the_same_without_the_rows_of_its_future():
    minutes = {"s1": [0, 1, 50, 51], "s2": [30, 31], "s3": [55]}
    rows = [
        {"id": key, "visit": visit, "page": "abc"[(key + minute) % 3], "time": minute}
        for key in range(4)
        for visit in minutes
        for minute in minutes[visit]
    ]
    keys = "task=multilabel data.levels=id,visit data.order_by=time data.inputs=page,time"
    keys += " data.target=page data.target_shift=1 trainer.max_epochs=1"
    model = hiernn.load(hiernn.train([*TINY, *keys.split()], data=rows))
    whole, so_far = (model.predict(part)[0]["probabilities"][0] for part in (rows, rows[:2]))
    assert whole == pytest.approx(so_far, abs=1e-6)


@pytest.mark.parametrize("levels", [["id", "visit"], ["id", "visit", "tab"]])
@pytest.mark.parametrize("order_by", [["time"], ["day", "clock"], ["day", "number"], []])
def test_the_next_item_reads_overlapping_groups_in_order_of_time(levels, order_by):
    table = pd.DataFrame(events(1, longest=90))
    table["time"] = pd.to_datetime(table.time) + pd.to_timedelta(table.index, "s")
    table["tab"], table["day"] = table.index % 2, table.time.dt.strftime("%Y-%m-%d")
    table["clock"] = table.time.dt.strftime("%H:%M:%S")
    table = table.sort_values("time").assign(number=range(len(table)))
    keys = {"inputs": "page", "target_kind": "next_item", "val_fraction": 0, "min_count": 1}
    found = decoded(load(table, levels=levels, order_by=order_by, **keys))

    def runs(rows, keys):
        if not keys:
            return [row["page"] for row in rows]
        return [runs(list(run), keys[1:]) for _, run in groupby(rows, itemgetter(keys[0]))]

    for key, own in table.sort_values("time").groupby("id"):
        assert found[key]["page"] == runs(own.to_dict("records"), levels[1:])


def test_the_next_item_and_its_wait_are_the_same_without_the_rows_of_their_future():
    minutes = {"s1": [0, 1, 50, 51], "s2": [30, 31], "s3": [55, 56]}
    draw = random.Random(0)
    table = pd.DataFrame(
        {"id": key, "visit": visit, "page": draw.choice("abcde"), "time": minute}
        for key in range(12)
        for visit in minutes
        for minute in minutes[visit]
    )
    keys = "task=next_item data.levels=id,visit data.order_by=time data.inputs=page,time"
    keys += " data.time=time data.target=page task.timed=true trainer.max_epochs=1"
    model = hiernn.load(hiernn.train([*TINY, *keys.split()], data=table))
    own = table[table.id == 0].sort_values("time")
    whole = model.predict(own, as_frame=True)
    assert whole.visit.tolist() == own.visit.tolist()
    for rows in range(1, len(own)):
        pd.testing.assert_frame_equal(
            model.predict(own[:rows], as_frame=True), whole[:rows], atol=1e-5
        )


@pytest.mark.parametrize(
    "task", [{"target_kind": "next_item"}, {"target": "visit", "target_shift": 1}]
)
def test_steps_that_count_from_each_groups_start_are_no_overlap(task):
    table = pd.DataFrame(events(0))
    table["step"] = table.groupby("visit").cumcount()
    keys = {"inputs": "page", "val_fraction": 0, "min_count": 1} | task
    found = decoded(load(table, levels=["id", "visit"], order_by="step", **keys))
    assert found
    for key, own in found.items():
        visits = table[table.id == key].groupby("visit", sort=False).page
        assert own["page"] == [pages.tolist() for _, pages in visits]


@pytest.mark.parametrize(
    ("order_by", "cause"), [("gappy", "count from the start"), (["number", "time"], "'time' first")]
)
def test_an_order_that_would_show_the_next_item_its_future_is_refused(order_by, cause):
    table = pd.DataFrame(events(1, longest=90))
    table["number"] = table.groupby("visit", sort=False).ngroup()
    table["gappy"] = table.groupby("visit").cumcount() + (table.number % 7 == 0)
    with pytest.raises(HiernnError, match=cause):
        load(
            table, levels=["id", "visit"], order_by=order_by, inputs="page", target_kind="next_item"
        )


def test_the_wait_for_the_next_item_is_on_the_clock_that_orders_the_rows():
    days = pd.DataFrame({"id": 0, "page": list("ab") * 30, "day": range(60)})
    days["time"], days["due"] = (START + pd.to_timedelta(days.day * step, "D") for step in (2, 50))
    keys = {"inputs": ["page", "due", "time"], "target_kind": "next_item", "timed": True}
    data = load(days, levels="id", order_by="time", **keys)
    assert data.schema.target.bins.edges[-1] == pytest.approx(2)


def test_overlaps_that_cannot_be_mended_are_refused():
    with pytest.raises(HiernnError, match=r"Set data\.order_by"):
        load(events(0, longest=90), levels=["id", "visit"], inputs=["page", "time"], **FORECAST)
    with pytest.raises(HiernnError, match="groups overlap"):
        load(events(0, longest=90), **TABLE, target="visit", target_shift=1, known="page")


def test_the_share_of_unknown_values_is_of_the_held_out_groups_alone(caplog):
    rows = [
        {"id": key, "visit": day, "time": f"2024-01-0{day}", "page": "new" if day > 6 else "old"}
        | {"y": (key + day) % 2}
        for key in range(4)
        for day in range(1, 9)
    ]
    load(rows, **TABLE | {"inputs": "page"}, **FORECAST | {"target": "y", "val_fraction": 0.28})
    assert "val has 8 unknown values of 'page' (100.0% of 8)" in caplog.text
