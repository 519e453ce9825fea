"""A next set through every command."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hiernn
from hiernn.data._targets import sets as target_module
from hiernn.errors import HiernnError
from hiernn.inference._onnx import heads as onnx_module
from hiernn.tasks import _next_set as task_module
from hiernn.training import _optimizer
from hiernn.workflows import export, predict
from tests.conftest import TINY
from tests.data.helpers import write_jsonl
from tests.inference.cases import numbers, patients, trained
from tests.next_set.shops import NEXT_BASKET, NEXT_DAYS, means, ranking_oracle, rows_of, shoppers
from tests.workflows.test_distributed import assert_same_run
from tests.workflows.test_resume import assert_resumes_exactly

NEW = [*shoppers(9, 1), [["p1", "novel"], ["novel", "p2"], ["p1", "novel"]]]
QUICK = ["trainer.max_epochs=2", "optimizer.lr=0.03"]


def table(histories, path, prefix="c"):
    pd.DataFrame(rows_of(histories, prefix)).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("shops")
    train = f"data.train={table(shoppers(70, 0), home / 'train.csv')}"
    common = [train, f"data.cache_dir={home / 'cache'}", *QUICK]
    return {
        name: hiernn.train([*keys, *common, f"hydra.run.dir={home / name}"])
        for name, keys in {"basket": NEXT_BASKET, "days": NEXT_DAYS}.items()
    }


def assert_same(found, expected):
    assert found["prediction"] == expected["prediction"]
    assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.mark.parametrize("score", ["all", "last"])
def test_the_metrics_follow_from_the_predictions(runs, score):
    keys = f"task.score={score} task.recall_at=2,5"
    found = hiernn.evaluate(keys, checkpoint=runs["basket"], test=rows_of(NEW, "n"))
    model = hiernn.load(runs["basket"])
    scores, chances, marks = [], [], []
    for baskets, record in zip(NEW, model.predict(rows_of(NEW)), strict=True):
        for step in range(1, len(baskets))[-1 if score == "last" else 0 :]:
            own = record["probabilities"][step - 1]
            given = sorted(own, key=own.get, reverse=True), baskets[step], baskets[:step]
            scores.append(ranking_oracle(*given, 2) | ranking_oracle(*given, 5))
            chances.append([own[label] for label in model.labels])
            marks.append([label in baskets[step] for label in model.labels])
    loss = metrics.log_loss(np.ravel(marks), np.ravel(chances)) * len(model.labels)
    expected = means(scores) | {"count": len(scores), "loss": loss}
    assert len(expected) == 12
    assert {name: found[f"test/{name}"] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_dense_head_has_the_same_metrics_and_baseline(runs):
    keys = [*NEXT_BASKET, *QUICK, "model.head.module=torch.nn:Linear"]
    dense = hiernn.train(keys, data=rows_of(shoppers(70, 0))).metrics
    ranked = runs["basket"].metrics
    names = ("recall@5", "ndcg@5", "accuracy", "f1_micro", "f1_macro", "auroc", "auprc")
    assert {f"val/{name}" for name in names} <= dense.keys() & ranked.keys()
    assert dense["val/baseline_recall@1"] == pytest.approx(
        ranked["val/baseline_recall@1"], abs=0.03
    )


def test_the_own_history_finds_the_repeats_that_the_rnn_cannot(runs):
    def recall(evidence):
        keys = [*NEXT_BASKET, *QUICK, f"model.head.next_set={evidence}"]
        return hiernn.train(keys, data=rows_of(shoppers(70, 0))).metrics["val/repeat_recall@10"]

    assert min(runs["basket"].metrics["val/repeat_recall@10"], recall("history")) > 0.8
    assert recall("rnn") < 0.6
    with pytest.raises(HiernnError, match="needs the target's column"):
        hiernn.train(
            [*NEXT_BASKET, "data.inputs=day", "model.head.next_set=history"], data=rows_of(NEW)
        )


def test_a_stream_forecasts_as_predict_does(runs):
    model, rows = hiernn.load(runs["basket"]), rows_of(NEW[6:7])
    stream = model.stream()
    for step in range(7):
        found = stream.update([row for row in rows if row["basket"] == step])
        so_far = [row for row in rows if row["basket"] <= step]
        assert_same(found, model.predict(so_far, groups="last")[0])
        stream = model.stream(state=json.loads(json.dumps(stream.state_dict())))


def test_cutoffs_see_only_their_own_past(runs):
    model, rows, days = hiernn.load(runs["days"]), rows_of(NEW[6:7]), range(1, 15)
    stream = model.stream()
    assert runs["days"].metrics["test/repeat_recall@10"] > 0.8
    for day, found in zip(days, model.predict(rows, at=list(days)), strict=True):
        assert_same(found, model.predict([row for row in rows if row["day"] < day], at=day)[0])
        if day % 2 == 0:
            basket = [row for row in rows if row["basket"] == day // 2 - 1]
            assert_same(stream.update(basket, at=day), found)
            assert_same(stream.predict(at=day), found)


@pytest.mark.parametrize(
    ("run", "choices"),
    [("basket", {"groups": "last"}), ("days", {"at": [3, 9], "top_k": 20, "threshold": 0.1})],
)
def test_an_export_scans_in_blocks_to_the_same_answers(runs, run, choices, monkeypatch):
    monkeypatch.setattr(onnx_module, "BLOCK_CLASSES", 16)
    exported = hiernn.load_onnx(export([f"checkpoint={runs[run].path}", "output=model.onnx"]))
    expected = hiernn.load(runs[run]).predict(rows_of(NEW), **choices)
    for pair in zip(exported.predict(rows_of(NEW), **choices), expected, strict=True):
        assert_same(*pair)


def test_a_large_catalogue_gives_its_best_twenty(runs, monkeypatch):
    everything = hiernn.load(runs["basket"]).predict(rows_of(NEW), groups="last")
    monkeypatch.setattr(target_module.NextSetTarget, "most_listed", 30)
    given = [f"checkpoint={runs['basket'].path}", f"input={table(NEW, 'new.csv')}", "groups=last"]
    found = pd.read_csv(predict([*given, "output=next.csv"]))
    assert found.basket.tolist() == [len(baskets) - 1 for baskets in NEW]
    assert found.columns[-1] == "probability_20"
    for row, record in zip(found.to_dict("records"), everything, strict=True):
        best = sorted(record["probabilities"].items(), key=lambda pair: -pair[1])[:20]
        own = {row[f"label_{rank}"]: row[f"probability_{rank}"] for rank in range(1, 21)}
        assert own == pytest.approx(dict(best), abs=1e-5)


@pytest.mark.parametrize(("case", "target"), [("text", "kind"), ("item labels", "flags")])
def test_only_the_last_of_any_labels(case, target):
    run, records = trained(case), patients(12, 1)
    model = hiernn.load(run)
    everything = model.predict(records)
    for last, record in zip(model.predict(records, groups="last"), everything, strict=True):
        assert last["prediction"] == [None, *record["prediction"]][-1]
        assert last["probabilities"] == [None, *record["probabilities"]][-1]
    are_right = []
    for record, found in zip(records, everything, strict=True):
        actual = numbers([visit[target] for visit in record["visits"]])
        are_right += [numbers(found["prediction"])[-1] == label for label in actual[-1:]]
    scores = hiernn.evaluate("task.score=last", checkpoint=run, test=records)
    assert scores["test/count"] == len(are_right)
    assert scores["test/accuracy"] == pytest.approx(np.mean(are_right))


def test_a_sample_has_no_last_group_to_choose(runs):
    with pytest.raises(HiernnError, match="groups=last is for a model with a target per group"):
        hiernn.load(runs["days"]).predict(rows_of(NEW), groups="last")


def test_a_sampled_loss_and_shared_tables_resume_exactly(monkeypatch):
    baskets = np.random.default_rng(0).integers(9_000, size=(16, 4, 80))
    monkeypatch.setattr(_optimizer, "_MOST_AVERAGED_ROWS", 2_000)
    monkeypatch.setattr(task_module, "MOST_CLASSES", 2_000)
    write_jsonl("wide.jsonl", [{"x": each} for each in baskets.tolist()])
    keys = "task=multilabel data.train=wide.jsonl data.inputs=x data.target=x data.target_shift=1"
    keys += " trainer.max_epochs=2 data.batch_size=4 trainer.accelerator=cpu"
    assert_resumes_exactly([*TINY, *keys.split()], monkeypatch, step=2)


def test_two_ranks_equal_one_process():
    keys = [*NEXT_BASKET, f"data.train={table(shoppers(21, 0), 'train.csv')}", "task.score=last"]
    keys += ["model.dropout=0", "model.token_dropout=0", "trainer.max_epochs=1"]
    keys += ["trainer.accelerator=cpu"]
    ranks = ["data.batch_size=2", "trainer.devices=2", "hydra.run.dir=two"]
    hiernn.train([*keys, *ranks])
    assert_same_run("two", hiernn.train([*keys, "data.batch_size=4"]))
