"""The bootstrap, against scikit-learn and against a known truth."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from hiernn.evaluation import estimates
from hiernn.evaluation._bootstrap import resamples_of
from tests.evaluation.helpers import scored

_SIMULATIONS = 300


def customers(random, count):
    """A customer's 1 to 9 targets share most of their cause, and most of each model's error."""
    keys = np.arange(count).repeat(random.integers(1, 10, count))

    def correlated():
        return random.normal(size=count)[keys] + 0.3 * random.normal(size=len(keys))

    cause = correlated()
    return keys, cause, cause + correlated(), cause + 1.3 * correlated()


def of_numbers(keys, cause, ours, theirs):
    return scored("regression", cause[:, None], keys, ours[:, None], theirs[:, None])


def of_classes(keys, cause, ours, theirs):
    truth = (cause > 0).astype(int)
    both = (special.expit(each[:, None] * [-1, 1]) for each in (ours, theirs))
    return scored("multiclass", truth, keys, *both)


def test_intervals_cover_the_truth_95_times_in_100_though_a_keys_targets_are_correlated():
    random = np.random.default_rng(0)
    _, cause, ours, theirs = customers(random, 100_000)
    errors = [np.abs(each - cause).mean() for each in (ours, theirs)]
    areas = [metrics.roc_auc_score(cause > 0, each) for each in (ours, theirs)]
    covered = Counter()

    def count(name, estimate, truth):
        covered[name] += estimate.low <= truth <= estimate.high

    for simulation in range(_SIMULATIONS):
        drawn = customers(random, 80)
        numbers = estimates(targets := of_numbers(*drawn), ["mae"])
        count("mae", numbers.model["mae"], errors[0])
        count("mae difference", numbers.difference["mae"], errors[0] - errors[1])
        classes = estimates(of_classes(*drawn), ["auroc", "accuracy"])
        count("auroc", classes.model["auroc"], areas[0])
        count("auroc difference", classes.difference["auroc"], areas[0] - areas[1])
        count("accuracy", classes.model["accuracy"], ((ours > 0) == (cause > 0)).mean())
        if simulation < _SIMULATIONS // 5:
            by_row = of_numbers(targets.places.units, *drawn[1:])
            count("by row", estimates(by_row, ["mae"]).model["mae"], errors[0])
    by_row = covered.pop("by row") / (_SIMULATIONS // 5)
    shares = {name: times / _SIMULATIONS for name, times in covered.items()}
    assert shares == pytest.approx(dict.fromkeys(shares, 0.95), abs=0.035)
    assert by_row < 0.8, "Resampling single targets must fail here, or the test shows nothing."


def test_each_resample_of_classes_is_scored_as_scikit_learn_would():
    random = np.random.default_rng(1)
    truth, keys = random.integers(3, size=120), random.integers(30, size=120)
    # Few distinct rows make ties.
    values = random.dirichlet(np.ones(3), 25)[random.integers(25, size=120)]
    targets = scored("multiclass", truth, keys, values)
    resamples = resamples_of(keys)
    found, marks = targets.task.metrics(targets.model, resamples), np.eye(3)[truth]
    for row in range(3):
        weights = {"sample_weight": resamples.matrix[row, resamples.blocks]}
        chosen = targets.model.chosen
        expected = {
            "accuracy": metrics.accuracy_score(truth, chosen, **weights),
            "f1_macro": metrics.f1_score(truth, chosen, average="macro", **weights),
            "f1_weighted": metrics.f1_score(truth, chosen, average="weighted", **weights),
            "auroc": metrics.roc_auc_score(marks, values, **weights),
            "auprc": metrics.average_precision_score(marks, values, **weights),
            "brier": metrics.brier_score_loss(truth, values, **weights),
        }
        assert {name: found[name][row] for name in expected} == pytest.approx(expected)


def test_the_targets_of_a_key_are_drawn_together_however_many_keys_there_are():
    keys = np.random.default_rng(0).integers(3_000, size=10_000)
    resamples = resamples_of(keys)
    assert len(set(zip(keys, resamples.blocks, strict=True))) == len(set(keys))
    assert (resamples.matrix.sum(1) == resamples.matrix.shape[1]).all()


def test_with_many_targets_the_interval_of_auroc_is_as_wide_as_delongs():
    random = np.random.default_rng(2)
    truth = random.integers(2, size=8_000)
    scores = random.normal(3 * truth)
    answers = special.expit(scores[:, None] * [-1, 1])
    _, low, high = estimates(scored("multiclass", truth, np.arange(8_000), answers)).model["auroc"]
    negatives, positives = (np.sort(scores[truth == label]) for label in (0, 1))
    shares = (
        np.searchsorted(a, b) / len(a) for a, b in [(negatives, positives), (positives, negatives)]
    )
    spread = np.sqrt(sum(each.var() / len(each) for each in shares))
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.1)


def test_the_interval_of_rmse_reaches_into_a_long_tail():
    """Percentiles alone hold the truth in about 3 trials of 5."""
    random, mean, held = np.random.default_rng(0), np.exp(1.3**2 / 2), 0
    for _ in range(100):
        amounts = random.lognormal(0, 1.3, (300, 1))
        targets = scored("regression", amounts, np.arange(300), np.full((300, 1), mean))
        _, low, high = estimates(targets, ["rmse"]).model["rmse"]
        held += low <= np.sqrt(np.exp(2 * 1.3**2) - mean**2) <= high
    assert held >= 75


def test_a_perfect_score_on_eight_labels_is_not_taken_for_certain():
    truth = np.array([0, 0, 0, 0, 0, 0, 1, 1])
    part = estimates(scored("multiclass", truth, np.arange(8), np.eye(2)[truth]))
    assert part.model["accuracy"] == pytest.approx((1, 0.025 ** (1 / 8), 1))
    assert part.model["auroc"] == pytest.approx((1, 0.025 ** (1 / 2), 1))


def test_one_key_gives_no_interval():
    _, *numbers = customers(np.random.default_rng(0), 5)
    part = estimates(of_numbers(np.zeros(len(numbers[0]), int), *numbers))
    assert part.model["mae"][1:] == part.difference["mae"][1:] == (None, None)


def test_a_part_of_a_split_gives_about_the_interval_of_the_whole():
    whole = of_numbers(*customers(np.random.default_rng(3), 4_000))
    expected = estimates(whole).model["mae"]
    part = whole.where(whole.places.keys < 1_000)
    found = estimates(replace(part, share=0.25), ["mae"], {"mae": expected.value}).model["mae"]
    assert found.value == expected.value
    assert found.high - found.low == pytest.approx(expected.high - expected.low, rel=0.15)
