"""The reasons for a prediction. The oracle is a prediction from data that pandas has changed."""

import copy
import csv
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import hiernn
from hiernn import workflows
from hiernn.data import EditableSamples
from hiernn.errors import HiernnError
from hiernn.inference import TrainedModel
from tests.conftest import TINY
from tests.future.events import JOB, QUESTION, make_events
from tests.inference import planted
from tests.inference.cases import patients, trained
from tests.report.pages import Page

CLOSE = {"abs": 3e-5}


def chance(record):
    """That of the second of two classes."""
    return list(record["probabilities"].values())[1]


def without(rows, reason, level):
    """One sample's rows, in order of time, less those that a reason names."""
    if reason["repeats"] > 1:
        name, value = reason["text"].partition(",")[0].split()
        return rows[rows[name] != value]
    group, *item = reason["position"]
    members = rows.index[rows[level] == rows[level].unique()[group]]
    return rows.drop(members[item] if item else members)


def test_the_planted_item_is_the_first_reason_in_the_users_own_terms(complaints):
    orders = planted.orders(8, 1)
    records = hiernn.load(complaints).explain(orders, 2)
    causes = orders[orders["product"] == "=cheese"].itertuples()
    for record, cause in zip(records[1::2], causes, strict=True):
        reason, time = record["reasons"][0], f"{cause.time:%Y-%m-%d %H:%M}"
        assert reason["effect"] > 0.3
        assert (reason["level"], reason["label"]) == ("item", "1")
        assert (reason["key"], reason["time"]) == ({"visit": cause.visit}, time)
        own = {"product": "=cheese", "price": cause.price, "till": cause.till, "time": time}
        assert reason["fields"] == own
        assert next(iter(reason["field_effects"])) == "product"
        assert (
            reason["text"]
            == f"visit {cause.visit} ({time}): product =cheese, price {cause.price:g}"
        )


def blended(run, rnn_share):
    model = hiernn.load(run)
    for head in model.network.heads.values():
        head.summary_nets.rnn_share.fill_(rnn_share)
    return model


@pytest.mark.parametrize("rnn_share", [0, 0.5])
def test_an_effect_is_what_deleting_those_rows_does(complaints, rnn_share):
    model, orders = blended(complaints, rnn_share), planted.orders(3, 2)
    levels, commonest = (
        set(),
        next(it for it in model._schema.fields if it.name == "region").vocabulary[0],
    )
    for record in model.explain(orders, 6):
        rows, sizes = orders[orders.customer == record["id"]], []
        for reason in record["reasons"]:
            is_own = reason["level"] == "sample"
            changed = rows.assign(region=commonest) if is_own else without(rows, reason, "visit")
            expected = chance(record) - chance(model.predict(changed)[0])
            assert reason["effect"] == pytest.approx(expected, **CLOSE), reason
            sizes.append(abs(reason["effect"]))
            levels.add(reason["level"])
        assert sizes == sorted(sizes, reverse=True)
    assert levels >= {"group", "item"}


def test_a_fields_effect_is_what_emptying_its_cell_does(complaints):
    model, rows = hiernn.load(complaints), planted.orders(2, 1).query("complains == 1")
    (record,) = model.explain(rows, 1)
    for name, effect in record["reasons"][0]["field_effects"].items():
        if name != "time":  # It orders the rows, so a file cannot leave it empty.
            changed = rows.assign(**{name: rows[name].mask(rows["product"] == "=cheese")})
            assert effect == pytest.approx(
                chance(record) - chance(model.predict(changed)[0]), **CLOSE
            )


def follow_rule(monkeypatch, name):
    """A model then says 0.9 if its first input has `name`, and else 0.1. Returns the batches' sizes."""
    sizes = []

    def by_rule(model, batches, target, rows, outputs):
        field, (arrays,) = model.schema.fields[0], batches
        values = arrays.fields[field.name]
        ids = values[0] if isinstance(values, tuple) else values
        samples = np.split(ids, arrays.bounds(2)[1:-1])
        sizes.append(len(samples))
        return np.array(
            [0.9 if field.vocabulary.index(name) + 1 in own else 0.1 for own in samples]
        )

    monkeypatch.setattr(TrainedModel, "outputs_at", by_rule)
    return sizes


def test_a_long_history_is_searched_in_few_passes(complaints, monkeypatch):
    rows = planted.orders(2, 3, (500, 500)).query("complains == 1")
    sizes = follow_rule(monkeypatch, "=cheese")
    (reason,) = hiernn.load(complaints).explain(rows, 3)[0]["reasons"]
    assert reason["key"] == {"visit": rows.visit[rows["product"] == "=cheese"].item()}
    assert (reason["level"], reason["effect"]) == ("item", pytest.approx(0.8))
    assert sum(sizes) < 150


def test_many_samples_share_their_batches_and_each_keeps_its_reasons(complaints, monkeypatch):
    model, orders = blended(complaints, 0.5), planted.orders(12, 2)
    alone = [model.explain(rows, 3)[0] for _, rows in orders.groupby("customer", sort=False)]
    read, run = [], TrainedModel.run

    def noted(model, arrays):
        read.append((arrays.offsets[0][-1], len(arrays.offsets[1]) - 1))
        return run(model, arrays)

    monkeypatch.setattr(TrainedModel, "run", noted)
    for one, other in zip(alone, model.explain(orders, 3), strict=True):
        found = {reason["text"]: reason["effect"] for reason in other["reasons"]}
        assert found == pytest.approx({it["text"]: it["effect"] for it in one["reasons"]}, **CLOSE)
    groups, distinct = np.sum(read, 0)
    assert len(read) < 12
    assert distinct < 0.7 * groups


def test_repeats_that_hide_each_other_are_one_reason(ward, monkeypatch):
    readings = {"test": ["pulse", "lactate", "pulse", "lactate"], "value": [80, 7.5, 90, 2.25]}
    rows = pd.DataFrame({"stay": 1, "clock": ["00:10", "00:40", "25:00", "47:05"], **readings})
    follow_rule(monkeypatch, "lactate")
    (reason,) = hiernn.load(ward).explain(rows, 3)[0]["reasons"]
    assert reason["text"] == "lactate, 2 times from 00:40 to 47:05: 2.25 to 7.5, last 2.25"
    assert (reason["repeats"], reason["position"], reason["time"]) == (2, [2, 0], "47:05")
    assert reason["effect"] == pytest.approx(0.8)


def test_each_cutoff_is_explained_by_its_own_past(lapses):
    model, rows = hiernn.load(lapses), planted.lapses(1, 0).head(8)
    usual = pd.Timedelta(seconds=model._schema.fields[-1].usual)
    early, late = model.explain(rows, 4, at=["2024-03-10", "2024-04-12 09:30"])
    assert late["reasons"][0]["text"].startswith("a wait of 30 days since the last event, against")
    assert late["reasons"][0]["effect"] > 0.2
    for record in (early, late):
        seen = rows[rows.time < record["cutoff"]]
        for reason in record["reasons"]:
            if reason["level"] == "sample":
                changed = model.predict(seen, at=seen.time.max() + usual.round("ms"))
            else:
                assert reason["time"] < record["cutoff"]
                changed = model.predict(without(seen, reason, "visit"), at=record["cutoff"])
            assert reason["effect"] == pytest.approx(chance(record) - chance(changed[0]), **CLOSE)


@pytest.mark.parametrize("levels", ["customer", "customer,visit", "customer,channel,visit"])
def test_copies_share_the_history_before_their_change_though_groups_overlap(levels, monkeypatch):
    events = make_events(0, customers=30).sort_values("time", kind="stable")
    keys = [*JOB, *QUESTION, "data.train=null", f"data.levels={levels}", "model.rnn_share=0.5"]
    model = hiernn.load(hiernn.train([*keys, "refit=false"], data=events))
    items, outputs_at = [], TrainedModel.outputs_at

    def noted(model, batches, *others):
        items.append(batches[0].offsets[-1][-1])
        return outputs_at(model, batches, *others)

    monkeypatch.setattr(TrainedModel, "outputs_at", noted)
    shared, shared_items = model.explain(events, 4, at=41), sum(items)
    monkeypatch.setattr(
        EditableSamples, "batch_of_copies", lambda own, *_: own.as_dataset().batch()
    )
    for ours, theirs in zip(shared, model.explain(events, 4, at=41), strict=True):
        effects = ([reason["effect"] for reason in one["reasons"]] for one in (ours, theirs))
        assert next(effects) == pytest.approx(next(effects), **CLOSE)
    assert shared_items < sum(items) - shared_items


def test_a_number_is_explained_in_its_own_units():
    model, record = hiernn.load(trained("measurements")), patients(5, 0)[4]
    (found,) = model.explain([record], 5)
    groups = [reason for reason in found["reasons"] if reason["level"] == "group"]
    assert groups
    for reason in groups:
        changed = copy.deepcopy(record)
        visit = changed["visits"].pop(reason["position"][0])
        assert reason["fields"] == {
            "visits.codes": visit["codes"],
            "visits.values": visit["values"],
        }
        expected = found["prediction"] - model.predict([changed])[0]["prediction"]
        assert (reason["label"], reason["effect"]) == (None, pytest.approx(expected, **CLOSE))


def test_a_word_is_shown_in_its_sentence():
    model = hiernn.load(trained("three levels"))
    (record,) = model.predict([{"visits": [{"note": "Good, so rare"}]}], explain=4)
    assert record["reasons"][0]["label"] == max(
        record["probabilities"], key=record["probabilities"].get
    )
    assert all('"good, so rare"' in reason["text"] for reason in record["reasons"])


@pytest.mark.parametrize("case", ["forecast", "item labels"])
def test_each_target_has_reasons_of_its_own(case):
    """A group or an item that has a target stays in its place, and loses its values."""
    model, record = hiernn.load(trained(case, "model.causal=true")), patients(5, 0)[4]
    (found,), checked = model.explain([record], 3), 0
    for path in np.ndindex(4, 4) if case == "item labels" else np.ndindex(4):
        for reason in _at(found["reasons"], path) or []:
            changed, label = copy.deepcopy(record), reason["label"]
            if reason["level"] == "sample":
                changed["age"] = model._schema.fitted[1].centers[0]
            else:
                group, *item = reason["position"]
                assert group <= path[0]
                codes = changed["visits"][group]["codes"]
                gone = slice(item[0], item[0] + 1) if item else slice(None)
                codes[gone] = [] if case == "forecast" else [None] * len(codes[gone])
            after = _at(model.predict([changed])[0]["probabilities"], path)[label]
            expected = _at(found["probabilities"], path)[label] - after
            assert reason["effect"] == pytest.approx(expected, **CLOSE)
            checked += 1
    assert checked >= 4


def _at(nested, path):
    for place in path:
        nested = nested[place] if nested and place < len(nested) else None
    return nested


def test_another_label_can_be_asked_about(complaints):
    model, orders = hiernn.load(complaints), planted.orders(2, 1)
    usual, other = (model.explain(orders, 1, label=label)[1]["reasons"][0] for label in (None, 0))
    assert (other["label"], other["effect"]) == ("0", pytest.approx(-usual["effect"], **CLOSE))
    with pytest.raises(HiernnError, match="no label 'maybe' to explain"):
        model.explain(orders, label="maybe")
    with pytest.raises(HiernnError, match="explain cannot be 0"):
        model.predict(orders, explain=0)


def test_every_output_format_has_the_reasons(complaints):
    orders = planted.orders(2, 1).rename(columns={"visit": "=visit"})
    orders.to_csv("new.csv", index=False)
    given = [f"checkpoint={complaints.path}", "input=new.csv", "data.levels=customer,=visit"]
    for name in ("out.jsonl", "out.csv", "out.parquet") * 2:  # Each may replace its own output.
        workflows.predict([*given, f"output={name}", "explain=2"])
    reasons = json.loads(Path("out.jsonl").read_text().splitlines()[1])["reasons"]
    assert reasons[0]["fields"]["product"] == "=cheese"
    with Path("out.csv").open(newline="") as file:
        cell = list(csv.DictReader(file))[1]["reasons"]
    assert cell.startswith(f"'{reasons[0]['text']} [+")
    effects = [float(effect) for effect in re.findall(r"\[(\S+) for 1\]", cell)]
    assert effects == pytest.approx([reason["effect"] for reason in reasons], rel=0.01)
    stored = parquet.read_table("out.parquet")["reasons"][1].as_py()
    assert [entry["effect"] for entry in stored] == [reason["effect"] for reason in reasons]
    assert dict(stored[0]["fields"])["price"] == str(reasons[0]["fields"]["price"])
    with pytest.raises(HiernnError, match="set explain too"):
        workflows.predict([*given, "output=out.csv", "explain_label=1"])


def test_an_export_refuses_by_name(complaints):
    workflows.export([f"checkpoint={complaints.path}", "output=model.onnx"])
    with pytest.raises(HiernnError, match="explain is not available for an ONNX export"):
        hiernn.load_onnx("model.onnx").predict(planted.orders(2, 1), explain=2)


def test_a_reports_mistake_is_told_as_its_file_has_it():
    orders = planted.orders(20, 0, (2, 3))
    keys = "data.levels=customer,visit data.order_by=time data.inputs=product,price,time,region "
    keys += "data.target=complains data.val_fraction=0.5 trainer.max_epochs=1 report=true"
    run = hiernn.train([*TINY, *keys.split()], data=orders)
    text = Page(run.path / "mistakes.html").after("The worst mistakes").split(" customer ")[1]
    text = text.replace("\N{MINUS SIGN}", "-")
    model, rows = hiernn.load(run), orders[orders.customer == text.split()[0]]
    label = int(re.search("the probability of (.)", text)[1])
    (record,) = model.explain(rows, 3, label=label)
    assert f"region {rows.region.iloc[0]}" in text
    for number, (_, own) in enumerate(rows.groupby("visit", sort=False), 1):
        rest = model.predict(rows.drop(own.index))[0]
        effect = record["probabilities"][label] - rest["probabilities"][label]
        shown = re.search(rf"{own.time.min():%Y-%m-%d %H:%M} group {number} (\S+) points", text)[1]
        assert float(shown) == pytest.approx(100 * effect, abs=0.06)
        if len(own) <= 3:
            items = (f"product {row.product}, price {row.price:g}" for row in own.itertuples())
            assert " ".join(items) in text
    shown = re.findall(r"(\S+) points", text.split("The largest effects")[1])
    expected = [100 * reason["effect"] for reason in record["reasons"]]
    assert list(map(float, shown)) == pytest.approx(expected, abs=0.06)


def test_the_last_group_alone_can_be_explained():
    model, records = hiernn.load(trained("forecast")), patients(4, 0)
    whole, last = (model.explain(records, 2, groups=groups) for groups in ("all", "last"))
    assert last[0]["reasons"] is None
    for every, one in zip(whole[1:], last[1:], strict=True):
        expected = [(reason["text"], reason["effect"]) for reason in every["reasons"][-1]]
        found = [
            (reason["text"], pytest.approx(reason["effect"], **CLOSE)) for reason in one["reasons"]
        ]
        assert found == expected


def test_a_label_tables_cutoffs_and_inputs_are_explained():
    """This model reads both ways, so each event is told how long it was before the cutoff."""
    events = planted.lapses(6, 0).groupby("customer").head(8)
    labels = events.groupby("customer").time.max().rename("as_of").reset_index()
    labels = labels.assign(left=[0, 1] * 3, plan=list("babbab"))
    settings = "data.levels=customer,visit data.order_by=time data.inputs=page,time,plan "
    settings += "data.cutoff=as_of data.target=left data.val_fraction=0 trainer.max_epochs=1"
    run = hiernn.train([*TINY, *settings.split()], data=events, labels=labels)
    model, rows, asked = hiernn.load(run), events[events.customer == "c1"], labels[1:2]
    (record,) = model.explain(rows, 9, labels=asked)
    assert "plan a, against the commonest of all, b" in [
        reason["text"] for reason in record["reasons"]
    ]
    seen = rows[rows.time < asked.as_of[1]]
    for reason in record["reasons"]:
        if reason["level"] == "sample":
            changed = model.predict(seen, labels=asked.assign(plan="b"))
        else:
            changed = model.predict(without(seen, reason, "visit"), labels=asked)
        assert reason["effect"] == pytest.approx(chance(record) - chance(changed[0]), **CLOSE)


@pytest.fixture(scope="module")
def groceries(tmp_path_factory):
    """Its inputs are a product's id and aisle, and the shopper's age and day of joining."""
    folder, draw = tmp_path_factory.mktemp("groceries"), np.random.default_rng(0)
    names = [f"Whole milk from the farm,\nin a bottle of {size} ml" for size in range(9)]
    products = {"product_id": [f"p{it}" for it in range(9)], "aisle": list("abc") * 3}
    pd.DataFrame(products | {"supplier_name": "Ann", "product_name": names}).to_csv(
        folder / "products.csv", index=False
    )
    shoppers = np.arange(300) % 15
    rows = pd.DataFrame(
        {
            "shopper": shoppers,
            "basket": draw.integers(3, size=300),
            "product_id": draw.choice(products["product_id"], 300),
            "age": pd.Series(20.5 + shoppers).mask(shoppers == 7),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(90 * shoppers, "D"),
            "left": shoppers % 2,
        }
    )
    keys = "data.levels=shopper,basket data.inputs=product_id,aisle,age,joined data.target=left "
    keys += f"data.join={folder / 'products.csv'} data.val_fraction=0 trainer.max_epochs=1"
    keys += f" data.cache_dir={folder / 'cache'}"
    return hiernn.train([*TINY, *keys.split()], data=rows, folder=folder / "run"), rows


def test_a_samples_own_field_is_compared_with_the_median(groceries):
    model, rows = hiernn.load(groceries[0]), groceries[1].query("shopper == 14")
    (record,) = model.explain(rows, 30)
    own = {next(iter(it["fields"])): it for it in record["reasons"] if it["level"] == "sample"}
    assert own["age"]["text"] == "age 34.5, against the median of all, 27.5"
    assert "against the median of all, 2021-09-2" in own["joined"]["text"]
    for name, median in groceries[1].groupby("shopper")[["age", "joined"]].first().items():
        changed = model.predict(rows.assign(**{name: median.median()}))[0]
        assert own[name]["effect"] == pytest.approx(chance(record) - chance(changed), abs=1e-4)


def test_a_reason_is_one_line_in_the_catalogues_words(groceries):
    records = hiernn.load(groceries[0]).explain(groceries[1], 9)
    reasons = [it for record in records for it in record["reasons"] if it["level"] != "sample"]
    assert all(len(it["text"]) <= 120 and "\n" not in it["text"] for it in reasons)
    for reason in (it for it in reasons if it["level"] == "item" and it["repeats"] == 1):
        size = reason["fields"]["product_id"][1:]
        assert f"Whole milk from the farm, in a bottle of {size} ml" in reason["text"]
    assert {"group", "item"} == {reason["level"] for reason in reasons}
