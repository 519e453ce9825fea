"""The metrics' own arithmetic, against scikit-learn and naive loops, on one rank and on three."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from hiernn.data import Places
from hiernn.tasks import Curve, Predictions, Scorer, _areas, are_span_tags
from tests.evaluation.helpers import table_of, task_of

TAGS = ["O", *(f"{place}-{kind}" for kind in ("PER", "LOC") for place in "BIESLU")]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def scorer_of(task, *tables, **options):
    scorer = Scorer(task, **options)
    for table in tables:
        scorer.add(table)
    return scorer


def among(scores, expected):
    return {name: scores[name] for name in expected}


def sklearn_areas(marks, scores):
    each = [pair for pair in zip(marks.T, scores.T, strict=True) if 0 < pair[0].sum() < len(marks)]
    return {
        "auroc": np.mean([metrics.roc_auc_score(*pair) for pair in each]),
        "auprc": np.mean([metrics.average_precision_score(*pair) for pair in each]),
    }


def labelled(random, name, targets, classes):
    """A task, and a table of tied scores. Two of its labels are ones that training never saw."""
    task, scores = task_of(name, classes), random.integers(6, size=(targets, classes)) / 5
    truth = random.integers(classes - 1, size=targets)
    truth[:3] = classes, classes, classes + 1
    marks = truth[:, None] == np.arange(classes + 2)
    if name == "multilabel":
        marks[:, 2:-3] |= random.random((targets, classes - 3)) < 0.2
        marks[:, 3], truth = True, marks
    table = table_of(task, truth, scores)
    return task, replace(table, classes=[*table.classes, "new", "newer"])


def sklearn_scores(table):
    truth, chosen, scores = table.truth, table.chosen, table.values
    if truth.ndim == 1:
        marks = truth[:, None] == np.arange(len(table.classes))
        areas = sklearn_areas(marks, np.pad(scores, [(0, 0), (0, 2)]))
    else:
        areas, chosen = sklearn_areas(truth[:, :-2], scores), np.pad(chosen, [(0, 0), (0, 2)])
    used = np.union1d(*(one if one.ndim == 1 else one.nonzero()[1] for one in (truth, chosen)))
    return areas | {
        f"f1_{mean}": metrics.f1_score(truth, chosen, average=mean, labels=used)
        for mean in ("macro", "weighted")
    }


@pytest.mark.parametrize("name", ["multiclass", "multilabel"])
def test_batches_and_periods_with_ties_equal_scikit_learn(name, random, monkeypatch):
    monkeypatch.setattr(_areas, "_SCORES_AT_ONCE", 200)
    task, table = labelled(random, name, 90, 40)
    table = replace(table, places=table.places._replace(cutoffs=np.arange(90) % 2 * 7))
    batches = table.where(slice(7)), table.where(slice(7, None))
    for periods in ({}, {0: "first", 7: "second", 9: "empty"}):
        scores = scorer_of(task, *batches, periods=periods).scores()
        assert among(scores, expected := sklearn_scores(table)) == pytest.approx(expected)
    expected = sklearn_scores(table.where(slice(1, None, 2))) | {"count": 45}
    assert {key: scores[f"second/{key}"] for key in expected} == pytest.approx(expected)
    assert "empty/count" not in scores


def test_a_curve_is_scikit_learns(random):
    scores, is_positive = random.integers(9, size=50) / 8, random.random(50) < 0.3
    curve = Curve.of(scores, is_positive)
    expected = metrics.roc_curve(is_positive, scores, drop_intermediate=False)
    np.testing.assert_allclose([curve.false_alarm_rate, curve.recall, curve.thresholds], expected)


def test_areas_that_would_take_too_much_memory_are_left_out(random, monkeypatch, caplog):
    monkeypatch.setattr(_areas, "_MOST_SCORES", 100)
    task, table = labelled(random, "multiclass", 20, 4)
    assert "auroc" not in scorer_of(task, table, table).scores()
    assert "AUROC and AUPRC are left out" in caplog.text


def test_areas_make_no_copy_of_all_the_scores(random, monkeypatch):
    monkeypatch.setattr(_areas, "_SCORES_AT_ONCE", 50_000)
    scores, task = random.random((2000, 2000), np.float32), task_of("multiclass", 2000)
    tables = (table_of(task, rows, scores[rows]) for rows in np.split(np.arange(2000), 4))
    scorer = scorer_of(task, *tables)
    tracemalloc.start()
    scorer.scores()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 4


def test_f1_of_very_many_classes(random):
    """A matrix of classes by classes would take 80 GB."""
    chosen, truth = random.integers(5, size=(2, 99)) * 20_000
    task, rows = task_of("multiclass", 10**5, list(map(str, range(10**5)))), np.arange(99)
    table = Predictions(
        task.target.classes, Places.of_samples(rows, rows, rows), truth, chosen=chosen
    )
    expected = metrics.f1_score(truth, chosen, average="macro")
    assert scorer_of(task, table).scores()["f1_macro"] == pytest.approx(expected)


def naive_entities(sentences):
    entities = set()
    for index, sentence in enumerate(sentences):
        start = 0
        while start < len(sentence):
            end, kind = start, sentence[start][2:]
            going_on = {f"{place}-{kind}" for place in "IEL"}
            while sentence[end][0] in "BI" and going_on & set(sentence[end + 1 : end + 2]):
                end += 1
            if kind:
                entities.add((index, start, end, kind))
            start = end + 1
    return entities


def naive_span_f1(predicted, wanted):
    ours, theirs = naive_entities(predicted), naive_entities(wanted)
    found = len(ours & theirs)
    return {
        "span_f1": 2 * found / (len(ours) + len(theirs)),
        "span_precision": found / len(ours),
        "span_recall": found / len(theirs),
    }


def tagged(predicted, wanted):
    chosen, truth = (
        np.array([TAGS.index(tag) for tags in side for tag in tags]) for side in (predicted, wanted)
    )
    sentences = np.array([index for index, tags in enumerate(wanted) for _ in tags])
    places = Places.of_samples(sentences, sentences, sentences)._replace(sequences=sentences)
    return Predictions(TAGS, places, truth, chosen=chosen)


@settings(max_examples=150)
@given(data=st.data(), scheme=st.sampled_from(["OBI", "OBIES", "OBILU"]))
def test_span_f1_equals_a_comparison_of_sets_of_entities(data, scheme):
    tags = st.sampled_from([tag for tag in TAGS if tag[0] in scheme])
    wanted = [["B-PER"], *data.draw(st.lists(st.lists(tags, max_size=6), max_size=4))]
    predicted = [["I-PER"]] + [
        [data.draw(st.just(tag) | tags) for tag in sentence] for sentence in wanted[1:]
    ]
    task = task_of("multiclass", len(TAGS), TAGS, {"depth": 1})
    scores, expected = (
        scorer_of(task, tagged(predicted, wanted)).scores(),
        naive_span_f1(predicted, wanted),
    )
    assert among(scores, expected) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("B-PER I-PER O", True),
        ("I-LOC I-PER O", True),
        ("B-NP I-NP B-VP", True),
        ("B_work-of-art L_work-of-art U_x O", True),
        ("B I O", True),
        ("B-PER I-PER other", False),
        ("S M L", False),
        ("B O", False),
        ("E-mail U-turn", False),
        ("O", False),
    ],
)
def test_which_classes_are_span_tags(classes, expected):
    assert are_span_tags(classes.split()) == expected


@pytest.mark.parametrize("name", ["multiclass", "multilabel"])
def test_every_rank_gets_the_scores_of_the_whole_data(name, random):
    """The last rank has no samples, and only the first meets the unseen classes."""
    task, table = labelled(random, name, 50, 6)
    shares, sent = [[table.where(slice(17))], [table.where(slice(17, None))], []], [None] * 3
    barrier = Barrier(3, timeout=20)

    def score(rank):
        def gather(value):
            barrier.wait()
            sent[rank] = value
            barrier.wait()
            return list(sent)

        scorer = scorer_of(task, *shares[rank], kept_units=np.array([3, 40]))
        return scorer.scores(gather), scorer.absent_classes, scorer.predictions(gather)

    with ThreadPoolExecutor(3) as ranks:
        for scores, absent, kept in ranks.map(score, range(3)):
            assert among(scores, expected := sklearn_scores(table)) == pytest.approx(expected)
            assert scores == pytest.approx(scorer_of(task, table).scores())
            assert absent == ["f"]
            assert kept.truth.tolist() == table.truth[[3, 40]].tolist()
