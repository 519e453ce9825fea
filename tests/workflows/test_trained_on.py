"""No score rests on a label that was learned, and no other label is left out."""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.data import DataState
from hiernn.training import read_checkpoint
from hiernn.workflows import report
from tests.conftest import TINY
from tests.data.helpers import load, write_jsonl

KEYS = {"inputs": "x", "target": "y"}
RUN = [*TINY, "data.inputs=x", "data.target=y", "trainer.max_epochs=1", "hydra.run.dir=run"]


def samples(count, seed, *, length=12, letters="abcdefgh", name=None):
    draw = random.Random(seed)
    return [
        {
            "id": name(i) if name else f"{draw.getrandbits(64):x}",
            "x": draw.choices(letters, k=length),
            "y": draw.choice("pq"),
        }
        for i in range(count)
    ]


def trained_on(train, test, **settings):
    return load(train, test=test, allow_leakage=True, **KEYS | settings).leakage.counts["test"]


def test_copies_count_whatever_their_labels_and_ids(caplog):
    train = samples(100, 0)
    copies = [record | {"id": f"new{i}", "y": "p"} for i, record in enumerate(train[:3])]
    assert trained_on(train, samples(50, 1), id="id") == 0
    assert not caplog.text
    assert trained_on(train, samples(50, 1) + copies, id="id") == 3
    assert "test has 3 samples that the model has learned from" in caplog.text


@pytest.mark.parametrize("name", [None, str, "c{}".format])
def test_a_history_that_grew_counts_by_its_id(name):
    train = samples(40, 0, name=name)
    grown = [record | {"x": [*record["x"], "a"]} for record in train[:25]]
    assert trained_on(train, grown, id="id") == 25


@pytest.mark.parametrize("name", [int, lambda i: i + 1, "doc_{:03}.txt".format])
@pytest.mark.parametrize("settings", [{}, {"id": "id"}])
@pytest.mark.parametrize("opening", [[], ["a"] * 3])
def test_two_files_that_count_their_samples_share_none(name, settings, opening):
    train, test = (
        [record | {"x": opening + record["x"]} for record in samples(count, count, name=name)]
        for count in (200, 80)
    )
    assert trained_on(train, test, **settings) == 0


@pytest.mark.parametrize("length", [1, 2, 3, 4, 6, 8, 10])
def test_short_samples_count_only_beyond_chance(length):
    train = samples(300, 0, length=length, letters="abc")
    for seed in range(1, 4):
        assert trained_on(train, samples(100, seed, length=length, letters="abc")) == 0
    assert trained_on(train, train[::-1]) == 300
    if length >= 6:
        assert trained_on(train, train[:100]) == 100


def test_samples_that_had_no_label_were_not_trained_on():
    records = samples(40, 0)
    train = records[:30] + [record | {"y": None} for record in records[30:]]
    assert trained_on(train, records[28:], id="id") == 2


def ids_of(loader):
    return {name for batch in loader for name in batch.ids}


def test_each_scored_split_loses_just_the_samples_of_another():
    train, others = samples(30, 0), samples(20, 1)
    data = load(train, val=others[:12] + train[:2], test=others[10:] + train[:5], id="id", **KEYS)
    assert data.leakage.counts == {"val": 2, "test": 5}
    assert ids_of(data.val_dataloader()) == {record["id"] for record in others[:10]}
    assert ids_of(data.test_dataloader()) == {record["id"] for record in others[10:]}
    with pytest.raises(HiernnError, match=r"test has only samples that.*data\.allow_leakage"):
        load(train, test=train[:9], **KEYS)


def test_the_samples_that_chose_the_epoch_are_no_test():
    train, fresh = samples(30, 0), samples(6, 1)
    first = load(train, val_fraction=0.2, id="id", **KEYS)
    stored = DataState(**first.state_dict())
    later = load(None, test=train + fresh, schema=first.schema, stored=stored, id="id", **KEYS)
    assert ids_of(later.test_dataloader()) == {record["id"] for record in fresh}


def test_to_name_one_source_twice_is_to_ask_for_its_score(caplog):
    source = write_jsonl("all.jsonl", samples(30, 0))
    assert len(ids_of(load(source, val=source, **KEYS).val_dataloader())) == 30
    assert "too high" in caplog.text


def test_the_same_ids_in_another_period_are_scored():
    train, later = samples(40, 0, name="a{}7".format), samples(40, 1, name="a{}7".format)
    assert load(train, test=later, id="id", **KEYS).leakage.counts["test"] <= 1


def test_a_forecast_scores_only_the_groups_that_a_history_has_gained():
    draw = random.Random(0)
    test = [
        {"id": f"{draw.getrandbits(40):x}", "x": [draw.choices("abcdef", k=2) for _ in range(7)]}
        for _ in range(20)
    ]
    train = [record | {"x": record["x"][: 4 + i % 4]} for i, record in enumerate(test)]
    keys = {"inputs": "x", "target": "x", "target_shift": 1, "target_kind": "set", "id": "id"}
    batches = list(load(train, test=test, **keys).test_dataloader())
    scored = sum(int((~batch.target.isnan().any(1)).sum()) for batch in batches)
    assert scored == sum(7 - len(record["x"]) for record in train)


def test_what_an_earlier_run_learned_is_left_out_only_for_its_own_target():
    train, test = samples(30, 0), [record | {"z": record["y"]} for record in samples(12, 1)]
    earlier = DataState(fingerprints={}).after(DataState(**load(test[:5], **KEYS).state_dict()))
    train = [record | {"z": record["y"]} for record in train]
    for target, count in {"y": 5, "z": 0}.items():
        data = load(train, test=test, stored=earlier, inputs="x", target=target)
        assert data.leakage.counts["test"] == count


def test_a_period_that_an_earlier_run_read_is_refused():
    rows = [{"id": i % 9, "time": i, "x": "abc"[i % 3]} for i in range(200)]
    keys = {"levels": "id", "order_by": "time", "inputs": "x"}
    question = {"future": {"target": "count", "horizon": 20}, "target_kind": "number", **keys}

    def after(seen):
        earlier = DataState(**load(seen, pretrains=True, **keys).state_dict())
        return load(rows, stored=DataState(fingerprints={}).after(earlier), **question)

    after(rows[:100])
    with pytest.raises(
        HiernnError, match="run of init, has learned from events in the test period"
    ):
        after(rows)


def test_a_run_remembers_its_samples_without_its_files():
    train, fresh = samples(30, 0), samples(10, 1)
    run = hiernn.train(RUN, data=train, val=fresh[3:] + train[:2], test=fresh[:3] + train[:5])
    assert (run.metrics["val/trained_on"], run.metrics["test/trained_on"]) == (2, 5)
    assert (run.metrics["val/count"], run.metrics["test/count"]) == (7, 3)
    expected = hiernn.evaluate(checkpoint="run", test=fresh)
    assert "test/trained_on" not in expected

    relabelled = [record | {"y": "q"} for record in train[10:17]]
    pd.DataFrame(fresh + relabelled).to_parquet("other.parquet")
    scores = hiernn.evaluate("checkpoint=run data.test=other.parquet")
    assert (scores["test/trained_on"], scores["test/loss"]) == (7, expected["test/loss"])
    scores = hiernn.evaluate("checkpoint=run data.test=other.parquet data.allow_leakage=true")
    assert (scores["test/trained_on"], scores["test/count"]) == (7, 17)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_fold_is_not_drawn_again_from_a_changed_file(is_recorded):
    records = samples(45, 0)
    source = write_jsonl("all.jsonl", records[:40])
    run = hiernn.train([*RUN, f"data.train={source}", "data.folds=4", "report=true"])
    if not is_recorded:
        content = torch.load(run.best_checkpoint, weights_only=True)
        del content["DataModule"]["trained_on"]
        torch.save(content, run.best_checkpoint)
    assert hiernn.evaluate(checkpoint="run")["test/loss"] == pytest.approx(run.metrics["test/loss"])

    write_jsonl(source, records)
    with pytest.raises(HiernnError, match="training data has changed"):
        hiernn.evaluate(checkpoint="run")
    with pytest.raises(HiernnError, match="training data has changed"):
        report(["run"])


def test_a_marked_val_part_leaves_val_fraction_idle(caplog):
    records = [
        record | {"part": "dev" if i < 9 else "train"} for i, record in enumerate(samples(30, 0))
    ]
    run = hiernn.train([*RUN, "data.split_by=part", "data.val_fraction=0.5"], data=records)
    assert run.metrics["val/count"] == 9
    assert "data.val_fraction has no effect" in caplog.text


def test_a_marked_test_part_is_evaluated_even_after_it_changed():
    records = [
        record | {"part": "test" if i < 10 else "train"} for i, record in enumerate(samples(40, 0))
    ]
    source = write_jsonl("all.jsonl", records)
    hiernn.train([*RUN, f"data.train={source}", "data.split_by=part", "data.val_fraction=0"])
    assert hiernn.evaluate(checkpoint="run")["test/count"] == 10
    write_jsonl(source, [record | {"part": "test"} for record in records[:14]] + records[14:])
    scores = hiernn.evaluate(checkpoint="run")
    assert (scores["test/count"], scores["test/trained_on"]) == (10, 4)


def test_a_run_of_format_1_knows_its_training_file(caplog):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format1", ".", dirs_exist_ok=True)
    hiernn.evaluate(checkpoint="run")
    assert "trains on" not in caplog.text
    (source,) = read_checkpoint("run").config["data"]["train"]
    hiernn.evaluate(["checkpoint=run", f"data.test={source}"])
    assert "test is the data that the model trains on" in caplog.text
