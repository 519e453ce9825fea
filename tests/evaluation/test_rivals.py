"""Each task and depth gets a rival that finds a planted cause, and an interval for every metric."""

import math
import random
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import hiernn
from hiernn.evaluation import _rivals, _trees, estimates
from tests.conftest import TINY
from tests.data.helpers import write_jsonl
from tests.evaluation.helpers import results_of

BRIEF = [*TINY, "baseline=true", "trainer.max_steps=1", "data.id=id"]
TREES, LINEAR = "boosted trees on summaries", "a linear model on TF-IDF"


def stays(count, seed):
    """Each label is a simple function of the inputs."""
    draw, records = random.Random(seed), []
    for index in range(count):
        sizes, level = [draw.randint(1, 3) for _ in range(draw.randint(2, 4))], draw.uniform(-1, 1)
        words = [draw.choices(["Ann", "ran", "far", "off"], k=size) for size in sizes]
        start, favourite = draw.randrange(40), draw.randrange(12)
        records.append(
            {
                "id": f"{seed}-{index}",
                "words": words,
                "text": [" ".join(group) for group in words],
                "pulse": [[level + draw.gauss(0, 0.05) for _ in group] for group in words],
                "ward": "abc"[start % 3],
                "wing": "xyz"[start % 3],
                "is_high": level > 0,
                "cost": [100 + 20 * level, None if index % 4 else 5 - level],
                "named": [["B-PER" if word == "Ann" else "O" for word in group] for group in words],
                "has_name": ["Ann" in group for group in words],
                "seen": sorted({word for group in words for word in group} - {"off"}),
                "names": sum(group.count("Ann") for group in words) + 0.5,
                "code": [f"c{(start + step) % 40}" for step in range(len(sizes))],
                "turn": ["ab"[(start + step) % 2] for step in range(len(sizes))],
                "basket": [[f"p{favourite}", f"p{draw.randrange(12)}"] for _ in sizes],
                "image": [
                    [draw.random() + (row == 3) * level for _ in range(12)] for row in range(12)
                ],
            }
        )
    return records


@pytest.fixture
def files():
    sizes = {"train": 160, "val": 30, "test": 40}
    return [
        f"data.{name}={write_jsonl(f'{name}.jsonl', stays(size, size))}"
        for name, size in sizes.items()
    ]


CASES = [
    ("inputs=pulse target=is_high", "", TREES, "auroc", 0.95),
    ("inputs=pulse,wing target=ward", "", TREES, "accuracy", 0.99),
    ("inputs=pulse target=cost", "task=regression", TREES, "r2", 0.8),
    ("inputs=pulse,words target=seen", "task=multilabel", TREES, "auroc", 0.95),
    ("inputs=pulse,words target=named", "", TREES, "span_f1", 0.99),
    ("inputs=turn target=turn target_shift=1", "", TREES, "accuracy", 0.99),
    ("inputs=image target=is_high", "", "boosted trees on the numbers", "auroc", 0.9),
    ("inputs=text target=has_name", "task.class_weights=balanced", LINEAR, "auroc", 0.99),
    (
        "inputs=text target=seen",
        "task=multilabel task.class_weights=balanced",
        LINEAR,
        "auroc",
        0.95,
    ),
    ("inputs=text target=names", "task=regression", LINEAR, "r2", 0.6),
    ("inputs=words target=named", "model.head.crf=true", LINEAR, "span_f1", 0.99),
    (
        "inputs=code target=code target_shift=1",
        "task.score=last",
        "an n-gram model",
        "recall@1",
        0.99,
    ),
    (
        "inputs=code",
        "task=next_item",
        "the last items' successors, mixed with own favourites",
        "accuracy",
        0.99,
    ),
    (
        "inputs=basket target=basket target_shift=1",
        "task=multilabel",
        "a ranking by own favourites",
        "recall@5",
        0.6,
    ),
]


@pytest.mark.parametrize(("data", "more", "name", "metric", "least"), CASES)
def test_a_rival_and_intervals_for_every_task(files, data, more, name, metric, least):
    run = hiernn.train([*files, *BRIEF, *(f"data.{key}" for key in data.split()), *more.split()])
    results, scores = results_of(run), run.metrics
    (judgement,) = results.judgements.values()
    assert judgement.rival.name == name
    assert scores[f"baseline/test/{metric}"] >= least
    difference = scores[f"test/{metric}"] - scores[f"baseline/test/{metric}"]
    assert scores[f"difference/test/{metric}"] == pytest.approx(difference)
    assert results.metrics == scores

    # The whole table gives what its batches added up to.
    part = judgement.parts["test"]
    assert len(part.scored) == scores["test/count"]
    again = {key: found.value for key, found in estimates(part.scored).model.items()}
    own = {key.removeprefix("test/") for key in scores if key.startswith("test/")}
    own = {
        key for key in own if not key.endswith(("_low", "_high", "count")) and "baseline" not in key
    }
    if part.scored.task.target.kind == "next_set":
        own = {key for key in own if key == "loss" or "@" in key}
    for key in own:
        assert again[key] == pytest.approx(scores[f"test/{key}"], rel=1e-6), key
        assert scores[f"test/{key}_low"] <= scores[f"test/{key}"] <= scores[f"test/{key}_high"], key


def test_the_rival_of_a_forecast_cannot_see_what_is_next():
    draw = random.Random(0)
    records = [
        {"toss": draw.choices("ht", k=8), "note": draw.choices("xyz", k=8)} for _ in range(300)
    ]
    for record in records:
        record["text"] = [f"it was a {toss}" for toss in record["toss"]]
    keys = [
        *TINY,
        "baseline=true",
        "trainer.max_steps=1",
        "data.target=toss",
        "data.target_shift=1",
    ]
    for inputs in ("data.inputs=toss,note", "data.inputs=text"):
        scores = hiernn.train([*keys, inputs], data=records[:200], test=records[200:]).metrics
        assert scores["baseline/test/auroc"] == pytest.approx(0.5, abs=0.07)


def test_the_n_gram_model_is_kneser_neys(monkeypatch):
    monkeypatch.setattr("hiernn.evaluation._ngrams._BLENDS", [(0.0, 3)])  # no favourites
    draw = random.Random(0)
    train, test = (
        ["".join(draw.choices(["aab", " c", "b c"], k=6))[:12] for _ in range(size)]
        for size in (40, 5)
    )

    def pairs(texts):
        return [(("^" * 3 + text)[at : at + 3], text[at]) for text in texts for at in range(1, 12)]

    counts = {3: Counter(pairs(train))}
    for order in range(2, -1, -1):
        counts[order] = Counter((context[1:], token) for context, token in counts[order + 1])

    def chance(context, token):
        found = 1 / 4  # There are four tokens.
        for order in range(4):
            after = defaultdict(int)
            after.update({t: n for (c, t), n in counts[order].items() if c == context[3 - order :]})
            once, twice = (1 + list(counts[order].values()).count(times) for times in (1, 2))
            discount, total, kinds = once / (once + 2 * twice), sum(after.values()), len(after)
            if total:
                found = (max(after[token] - discount, 0) + discount * kinds * found) / total
        return found

    keys = "task=next_item data.inputs=x data.val_fraction=0 baseline=true trainer.max_steps=1"
    train_records, test_records = (
        [{"x": list(text.replace(" ", "_"))} for text in texts] for texts in (train, test)
    )
    scores = hiernn.train([*TINY, *keys.split()], data=train_records, test=test_records).metrics
    expected = np.mean([-math.log(chance(*pair)) for pair in pairs(test)])
    assert scores["baseline/test/loss"] == pytest.approx(expected)


def test_plain_text_is_resampled_in_stretches():
    Path("text.txt").write_text("one two three four\n" * 150)
    keys = "task=next_token data.train=text.txt data.sequence_length=16 data.val_fraction=0.3"
    run = hiernn.train([*TINY, *keys.split(), "baseline=true", "trainer.max_steps=1"])
    assert run.metrics["baseline/val/accuracy"] == 1
    assert run.metrics["val/perplexity_low"] < run.metrics["val/perplexity_high"]
    assert run.metrics["difference/val/loss_low"] > 0
    assert not run.verdict, "Validation data alone gives none."


@pytest.mark.parametrize("keys", ["task=regression data.target=noise", "task=next_token"])
def test_on_noise_the_rival_is_no_worse_than_a_constant(keys):
    draw = np.random.default_rng(0)
    records = [{"x": list(draw.choice(list("abc"), 9)), "noise": draw.normal()} for _ in range(200)]
    train, test = records[:120], records[120:]
    settings = [*TINY, "baseline=true", "trainer.max_steps=1", "data.inputs=x", *keys.split()]
    scores = hiernn.train([*settings, "data.val_fraction=0"], data=train, test=test).metrics
    if "noise" in keys:
        errors = np.mean([one["noise"] for one in train]) - [one["noise"] for one in test]
        assert scores["baseline/test/rmse"] <= np.sqrt(np.mean(errors**2)) + 1e-6
    else:
        assert scores["baseline/test/loss"] == pytest.approx(math.log(3), abs=0.02)


def test_trees_answer_as_they_did_after_their_best_round():
    table, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
    wanted, trees = (
        table[:, 0] + noise[:, 0],
        partial(HistGradientBoostingRegressor, random_state=0),
    )
    stopped = trees(early_stopping=True).fit(
        table[:99], wanted[:99], X_val=table[99:], y_val=wanted[99:]
    )
    best = np.argmax(stopped.validation_score_)
    assert 0 < best < stopped.n_iter_
    expected = trees(max_iter=best).fit(table[:99], wanted[:99]).predict(table)
    np.testing.assert_allclose(_trees.at_best_round(stopped, table)[:, 0], expected)


@pytest.fixture
def fits(monkeypatch):
    made, fit = [], _rivals._answers
    monkeypatch.setattr(_rivals, "_answers", lambda *given: made.append(1) or fit(*given))
    return made


def test_it_is_fitted_once_for_each_data_and_split(files, fits):
    def rival(*more):
        scores = hiernn.train([*BRIEF, "data.inputs=text", "data.target=has_name", *more]).metrics
        return {key: value for key, value in scores.items() if key.startswith("baseline/")}

    first = rival(*files)
    assert rival(*files, "seed=1", "model.outer.cell=gru", "data.batch_size=7") == first
    assert len(fits) == 1
    (stored,) = Path("cache").rglob("rival-*.npz")
    stored.write_bytes(stored.read_bytes()[:-200])
    assert rival(*files) == first
    assert len(fits) == 2
    by_fold = [rival(files[0], "data.folds=2", f"data.fold={fold}") for fold in (0, 1)]
    assert by_fold[0]["baseline/test/loss"] != by_fold[1]["baseline/test/loss"]
    assert len(fits) == 4


def test_past_its_limit_it_is_fitted_on_a_part_and_says_so(files, monkeypatch, caplog):
    monkeypatch.setattr(_trees, "_MOST_ITEMS", 480)
    run = hiernn.train([*files, *BRIEF, "data.inputs=pulse", "data.target=is_high"])
    assert "the simple rival was fitted on a random 4" in caplog.text
    assert run.metrics["baseline/test/auroc"] > 0.9


def test_with_too_many_classes_it_is_skipped_and_says_so(caplog):
    records = [{"id": index, "x": ["a", "b"], "y": f"c{index % 1_001}"} for index in range(2_002)]
    keys = [*BRIEF, "data.inputs=x", "data.target=y", "data.val_fraction=0"]
    run = hiernn.train(keys, data=records, test=records[:20])
    assert "The simple rival was skipped, because the target has over 1,000 outputs." in caplog.text
    assert not any(key.startswith("baseline/") for key in run.metrics)
    assert "test/accuracy_low" in run.metrics
