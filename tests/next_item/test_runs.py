"""Training the next item: its splits, its ends, its attributes and its large catalogues."""

import numpy as np
import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule
from hiernn.tasks import _next_item
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.next_item.clicks import FLAT, NESTED, chances, clicks, flat
from tests.next_set.shops import NEXT_BASKET, rows_of, shoppers
from tests.workflows.test_resume import assert_resumes_exactly

SHORT = ["trainer.max_epochs=1"]
QUICK = ["optimizer.lr=0.02", "model.dropout=0", "model.embedding_size=16"]
TABLE = {
    "levels": ["user", "session"],
    "order_by": "time",
    "inputs": "page",
    "target_kind": "next_item",
}


def labels_of(data, split):
    names, found = [*data.schema.classes, "?"], []
    for batch in getattr(data, f"{split}_dataloader")():
        found += [names[place] for place in batch.target.tolist() if place >= 0]
    return sorted(found)


def test_marked_groups_are_scored_with_their_past_and_never_trained_on():
    rows = clicks(30, sessions=6)
    rows["part"] = rows.session.map(
        {0: "train", 1: "train", 2: "test", 3: "val", 4: "test", 5: "train"}
    )
    rows.loc[rows.session == 4, "page"] = "late"
    data = DataModule(train=rows, split_by="part", **TABLE)
    follows = rows.groupby("user").cumcount() > 0
    assert labels_of(data, "train") == sorted(rows.page[follows & (rows.session < 2)])
    for part in ("val", "test"):
        assert labels_of(data, part) == sorted(rows.page[rows.part == part].replace("late", "?"))


def test_with_no_marked_validation_each_samples_last_training_group_validates():
    rows = clicks(30).assign(part=lambda rows: np.where(rows.session < 3, "train", "test"))
    last = rows[rows.part == "train"].groupby("user").session.transform("max").reindex(rows.index)
    data = DataModule(train=rows, split_by="part", **TABLE)
    assert labels_of(data, "val") == sorted(rows.page[rows.session == last])


def test_the_latest_groups_validate_and_the_refit_learns_their_new_classes():
    rows = clicks(30)
    rows.loc[rows.time >= rows.time.max()[:13], "page"] = "launched"
    rows.to_csv("clicks.csv", index=False)
    run = hiernn.train([*NESTED, *SHORT])
    assert 0 < run.metrics["val/count"] < len(rows) / 4
    assert "launched" in hiernn.load(run).labels
    assert "launched" not in hiernn.load(hiernn.train([*NESTED, *SHORT, "refit=false"])).labels


def test_the_last_group_of_a_forecast_can_be_held_out():
    rows = clicks(12).drop_duplicates(["user", "session"])
    keys = {**TABLE, "levels": "user", "target_kind": "class", "target": "page", "target_shift": 1}
    data = DataModule(train=rows.assign(page=rows.session % 2), hold_out="last", **keys)
    sizes = rows.groupby("user").size()
    assert labels_of(data, "test") == sorted(((sizes - 1) % 2).astype(str))
    assert len(labels_of(data, "val")) == (sizes > 2).sum()
    assert len(labels_of(data, "train")) == (sizes - 3).clip(lower=0).sum()


def test_the_end_is_a_class_and_stops_a_draw():
    cases = [{"id": at, "step": ["a", "b", "c", "d"] if at % 2 else ["b", "a"]} for at in range(80)]
    keys = "task=next_item task.ends=true data.id=id data.target=step trainer.max_epochs=12"
    run = hiernn.train([*TINY, *QUICK, *keys.split()], data=cases)
    assert run.metrics["val/accuracy"] == 1
    drawn = hiernn.load(run).generate(
        [{"id": 1, "step": ["a"]}, {"id": 2, "step": ["b"]}], temperature=0
    )
    assert [record["continuation"] for record in drawn] == [["b", "c", "d"], ["a"]]


def test_a_greedy_draw_is_what_predict_gives_at_each_step():
    rows = clicks(20).drop(columns="session")
    rows.to_csv("clicks.csv", index=False)
    model, own = hiernn.load(hiernn.train([*FLAT, *SHORT, *QUICK])), rows[rows.user == "u0"]
    ((drawn,),) = (
        [record["continuation"] for record in model.generate(own, length=6, temperature=0)],
    )
    later = pd.DataFrame(
        {
            "user": "u0",
            "page": drawn,
            "time": [f"2025-01-0{day + 1}" + " 00:00:00" for day in range(6)],
        }
    )
    (record,) = model.predict(pd.concat([own, later]))
    assert record["prediction"][-7:-1] == drawn


def test_a_product_that_training_lacks_is_ranked_by_its_attributes():
    draw = np.random.default_rng(0)
    products = pd.DataFrame({"item": range(60), "tags": [f"t{item % 6}|any" for item in range(60)]})
    products.to_csv("products.csv", index=False)
    rows = [
        (user, step, user % 6 + 6 * draw.integers(9)) for user in range(120) for step in range(6)
    ]
    rows = pd.DataFrame(rows, columns=["user", "step", "item"])
    keys = (
        "task=next_item data.levels=user data.order_by=step data.target=item data.join=products.csv"
    )
    keys += " model.head.attributes=tags trainer.max_epochs=4"
    model = hiernn.load(hiernn.train([*TINY, *QUICK, *keys.split()], data=rows))
    records = model.predict(rows, groups="last", candidates=range(54, 60))
    assert [record["prediction"] for record in records] == [
        54 + int(record["id"]) % 6 for record in records
    ]
    assert len(model.generate(rows[:6], length=3)[0]["continuation"]) == 3
    with pytest.raises(HiernnError, match=r"a column of a table in data\.join"):
        hiernn.train(
            [*TINY, *keys.split(), "data.inputs=tags", "model.head.attributes=step"], data=rows
        )


def test_the_sampled_loss_is_near_the_exact_one(monkeypatch):
    draw = np.random.default_rng(0)
    records = [{"x": [f"i{item}" for item in draw.zipf(1.2, 20) % 900]} for _ in range(200)]
    data = DataModule(train=records, inputs="x", target_kind="next_item", val_fraction=0)
    module = TrainingModule(
        data.schema, model={"embedding_size": 8}, task={"name": "next_item"}
    ).eval()
    batch, (task,) = next(iter(data.train_dataloader())), module.tasks.values()
    scores, is_labelled = module(batch), batch.target >= 0
    with torch.no_grad():
        exact = -scores[is_labelled].at(batch.target[is_labelled, None]).sum().item()
        assert task.loss(scores, batch, None)[0].item() == pytest.approx(exact, rel=1e-5)
        monkeypatch.setattr(_next_item, "DRAWS", 100)
        sampled = torch.stack([task.loss(scores, batch, None)[0] for _ in range(20)])
    assert sampled.std() > 0
    assert sampled.mean().item() == pytest.approx(exact, rel=0.01)


def test_noise_stays_at_chance_at_three_levels():
    draw = np.random.default_rng(0)
    records = [{"x": draw.integers(4, size=(3, 2, 3)).astype(str).tolist()} for _ in range(150)]
    keys = "task=next_item data.target=x data.categorical=x data.inputs=x data.folds=3 trainer.max_epochs=3"
    run = hiernn.train([*TINY, *QUICK, *keys.split(), "model.middle.hidden_size=8"], data=records)
    assert run.metrics["test/loss"] > np.log(4) - 0.01
    (record,) = hiernn.load(run).generate(records[:1], groups=2)
    assert len(record["continuation"]) == 3
    assert all(
        isinstance(item, str)
        for group in record["continuation"]
        for inner in group
        for item in inner
    )


def test_a_run_resumes_exactly(monkeypatch):
    clicks(20).to_csv("clicks.csv", index=False)
    monkeypatch.setattr(_next_item, "DRAWS", 4)
    assert_resumes_exactly([*NESTED, "trainer.max_epochs=2", "refit=false"], monkeypatch, 3)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64"])
def test_other_precisions_train_and_predict(precision):
    (rows := clicks(10)).to_csv("clicks.csv", index=False)
    run = hiernn.train([*NESTED, *SHORT, f"trainer.precision={precision}", "refit=false"])
    assert chances(hiernn.load(run), rows).sum(1) == pytest.approx(1, abs=1e-4)


def test_a_sets_surprise_is_of_its_own_members_once_each_though_its_rows_overlap_the_next():
    keys = [*NESTED, *SHORT, "task=multilabel", "data.target_shift=1", "refit=false"]
    model = hiernn.load(hiernn.train(keys, data=clicks(20)))
    rows = clicks(1)[:7].assign(
        session=[0, 1, 1, 1, 2, 1, 2], page=["p0", "p1", "p1", "p2", "p3", "p4", "p5"]
    )
    (record,) = model.predict(rows, surprise=True)
    sets = zip(record["probabilities"], (["p1", "p2", "p4"], ["p3", "p5"]), strict=False)
    expected = [-np.log([chances[page] for page in pages]).mean() for chances, pages in sets]
    assert record["surprise"][1:] == pytest.approx(expected, abs=1e-4)


def test_a_forecast_of_sets_draws_baskets_and_finds_the_odd_one():
    histories = shoppers(120, 0)
    keys = [*NEXT_BASKET, *QUICK, "trainer.max_epochs=3", "refit=false"]
    model = hiernn.load(hiernn.train(keys, data=pd.DataFrame(rows_of(histories))))
    past = histories[6]
    strange = [label for label in model.labels if label not in flat(past)][:3]
    rows = pd.DataFrame(rows_of([[*past, strange]]))
    (record,) = model.predict(rows, surprise=True)
    assert record["surprise"][0] is None
    assert np.argmax(record["surprise"][1:]) == len(past) - 1
    before = record["probabilities"][-2]
    assert record["surprise"][-1] == pytest.approx(
        -np.log([before[one] for one in strange]).mean(), abs=1e-4
    )

    drawn = [record["continuation"] for record in model.generate(rows[:-3], draws=150, groups=2)]
    assert all(len(baskets) == 2 and all(baskets) for baskets in drawn)
    likeliest, empty = (
        max(before, key=before.get),
        np.prod([1 - chance for chance in before.values()]),
    )
    share = np.mean([likeliest in first for first, _ in drawn])
    assert share == pytest.approx(before[likeliest] / (1 - empty), abs=0.12)
    (record,) = model.predict(rows[:-3], groups="last", exclude="seen")
    assert record["probabilities"].keys() == {*model.labels} - {*flat(past)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("task.ends=true data.hold_out=last", "samples that go on"),
        ("task.ends=true data.window=2", "end of a window"),
        ("task.ends=true task.score=within", "leave out task.ends"),
        ("data.hold_out=last data.folds=2", "leave out data.folds"),
        ("model.inner.bidirectional=true", "would see the item"),
        ("data.target=time data.time=time", "text or categories"),
        ("task=multiclass data.inputs=time task.ends=true", "are for task=next_item"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    clicks(10).to_csv("clicks.csv", index=False)
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*NESTED, *keys.split()])


def test_without_its_own_history_a_repeat_has_no_term_of_its_own():
    clicks(30).to_csv("clicks.csv", index=False)
    for choice in ("both", "rnn"):
        run = hiernn.train([*NESTED, *SHORT, f"model.head.next_set={choice}"])
        head = TrainingModule.load_from_checkpoint(run.path).network.head.output
        assert any(weight.any() for weight in head.repeat_weights.parameters()) == (
            choice == "both"
        )
    with pytest.raises(HiernnError, match="always reads its RNN"):
        hiernn.train([*NESTED, "model.head.next_set=history"])


@pytest.mark.parametrize("split", ["data.hold_out=last", "data.split_by=part", "data.folds=3"])
def test_evaluating_a_run_again_gives_its_own_scores(split):
    rows = clicks(30)
    rows["part"] = rows.session.map({2: "val", 3: "test"}).fillna("train")
    rows.to_csv("clicks.csv", index=False)
    run = hiernn.train([*NESTED, *SHORT, *split.split()])
    scores = hiernn.evaluate(checkpoint=run)
    losses = [key for key in ("val/loss", "test/loss") if key in scores]
    assert losses
    assert [scores[key] for key in losses] == pytest.approx([run.metrics[key] for key in losses])
