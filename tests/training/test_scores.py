"""Each task's loss and metrics, against scikit-learn and naive loops."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from hiernn import Batch, HiernnError
from hiernn.ragged import Labels
from hiernn.tasks import Scorer
from tests.evaluation.helpers import task_of


def batch_of(target):
    return Batch(
        {}, (torch.arange(len(target) + 1),), targets={"y": Labels(target, None, ("new", "newer"))}
    )


def scored(name, logits, target, cut=0):
    task = task_of(name, logits.shape[1])
    scorer = Scorer(task)
    for part in (slice(cut), slice(cut, None)):
        for table in task.predictions(logits[part], batch_of(target[part]), None):
            scorer.add(table)
    return scorer.scores()


def calibration_error(chances, outcomes):
    bins = (chances * 10).astype(int)
    gaps = (abs(chances[bins == one].mean() - outcomes[bins == one].mean()) for one in bins)
    return np.mean(list(gaps))


@settings(max_examples=40)
@given(labels=st.lists(st.sampled_from([-100, 0, 1, 3, 4, 5]), max_size=30), cut=st.integers(0, 30))
def test_multiclass(labels, cut):
    """Class 2 is absent, and labels 4 and 5 are ones that training never saw."""
    labels = torch.tensor([0, 1, *labels])
    logits = torch.randn(len(labels), 4)
    truth = labels[labels >= 0].numpy()
    probabilities = logits[labels >= 0].double().softmax(1).numpy()
    predicted, padded = probabilities.argmax(1), np.pad(probabilities, ((0, 0), (0, 2)))
    each = [(truth == label, padded[:, label]) for label in set(truth)]
    expected = {
        "loss": metrics.log_loss(truth[truth < 4], probabilities[truth < 4], labels=range(4)),
        "accuracy": metrics.accuracy_score(truth, predicted),
        "f1_macro": metrics.f1_score(truth, predicted, average="macro"),
        "f1_weighted": metrics.f1_score(truth, predicted, average="weighted"),
        "auroc": np.mean([metrics.roc_auc_score(*pair) for pair in each]),
        "auprc": np.mean([metrics.average_precision_score(*pair) for pair in each]),
        "brier": metrics.brier_score_loss(truth, padded, labels=range(6)),
        "ece": calibration_error(probabilities.max(1), predicted == truth),
        "count": len(truth),
    }
    assert scored("multiclass", logits, labels, cut) == pytest.approx(expected, abs=1e-5)


def test_of_two_classes_the_second_is_the_positive_one():
    logits, labels = torch.randn(50, 2), (torch.rand(50) < 0.2).long()
    expected = metrics.average_precision_score(labels, logits.softmax(1)[:, 1])
    assert scored("multiclass", logits, labels)["auprc"] == pytest.approx(expected)


def test_multilabel():
    """The last class is one that training never saw, and the first target is unlabelled."""
    logits, target = torch.randn(41, 3), (torch.rand(41, 4) < 0.3).float()
    target[0] = torch.nan
    truth, probabilities = target[1:].numpy(), logits[1:].sigmoid().numpy()
    predicted = np.pad(probabilities >= 0.5, ((0, 0), (0, 1)))
    expected = {
        "loss": sum(
            metrics.log_loss(truth[:, label], probabilities[:, label]) for label in range(3)
        ),
        "accuracy": metrics.accuracy_score(truth, predicted),
        **{
            f"f1_{mean}": metrics.f1_score(truth, predicted, average=mean)
            for mean in ("micro", "macro", "weighted")
        },
        "auroc": metrics.roc_auc_score(truth[:, :3], probabilities),
        "auprc": metrics.average_precision_score(truth[:, :3], probabilities),
        "brier": metrics.brier_score_loss(truth[:, :3].ravel(), probabilities.ravel()),
        "ece": calibration_error(probabilities.ravel(), truth[:, :3].ravel()),
        "count": 40,
    }
    assert scored("multilabel", logits, target, cut=7) == pytest.approx(expected, abs=1e-5)


def test_regression():
    logits, target = torch.randn(2, 31, 2)
    target[0] = torch.nan
    truth, predicted = (
        values[1:].double().numpy() * [20, 0.5] + [100, -3] for values in (target, logits)
    )
    expected = {
        "loss": metrics.mean_squared_error(target[1:], logits[1:]),
        "mae": metrics.mean_absolute_error(truth, predicted),
        "rmse": metrics.mean_squared_error(truth, predicted) ** 0.5,
        "r2": metrics.r2_score(truth, predicted),
        "count": 30,
    }
    assert scored("regression", logits, target, cut=7) == pytest.approx(expected, abs=1e-5)


def test_recall_and_its_baseline():
    offsets, popularity = [0, 4, 4, 9], [5, 9, 1, 7, 3, 2]
    logits, (wanted, seen) = torch.randn(9, 6), torch.rand(2, 9, 6) < 0.3
    facts = {"depth": 1, "shift": True, "class_counts": popularity}
    scorer = Scorer(task := task_of("multilabel", 6, facts=facts, recall_at=[2, 50]))
    batch = Batch({}, (torch.tensor(offsets),), targets={"y": Labels(1.0 * wanted, 1.0 * seen)})
    scorer.add(*task.predictions(logits, batch, None))
    own, repeated = [], []
    for start, end in pairwise(offsets):
        history = Counter()
        for row in range(start, end):
            history.update(np.flatnonzero(seen[row]).tolist())
            usual = sorted((history[item], popularity[item], item) for item in range(6))[-2:]
            if wanted[row].any():
                own.append(wanted[row, logits[row].argsort()[-2:]].sum() / wanted[row].sum())
                repeated.append(sum(wanted[row, item] for *_, item in usual) / wanted[row].sum())
    expected = {
        "recall@2": np.mean(own),
        "baseline_recall@2": np.mean(repeated),
        "recall@50": 1,
        "baseline_recall@50": 1,
    }
    assert {key: scorer.scores()[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        ("balanced", [1, 1 / 2, 1 / 3]),
        ("b:4", [1, 4, 1]),
        ({"b": 4}, [1, 4, 1]),
        (["{a:2", "c:3}"], [2, 1, 3]),
        ([3, 2, 1], [3, 2, 1]),
    ],
)
def test_class_weights_and_smoothing(given, weights):
    logits, target = torch.randn(6, 3), torch.tensor([0, 1, 1, 2, 2, 2])  # as often as in training
    task = task_of("multiclass", 3, class_weights=given, label_smoothing=0.1)
    total, count = task.loss(logits, batch_of(target), None)
    expected = torch.nn.CrossEntropyLoss(torch.tensor(weights).float(), label_smoothing=0.1)(
        logits, target
    )
    torch.testing.assert_close(total / count, expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("d:2", "no class 'd'"),
        ([1, 2], "2 numbers for the 3"),
        ("a:-1", "positive"),
        ("balnced", "is balanced"),
    ],
)
def test_bad_class_weights(given, message):
    with pytest.raises(HiernnError, match=message):
        task_of("multiclass", 3, class_weights=given)


def test_undefined_scores_are_not_given_a_number():
    assert "auroc" not in scored("multiclass", torch.randn(3, 2), torch.tensor([1, 1, 1]))
    assert scored("multiclass", torch.randn(1, 2), torch.tensor([-100])) == {"count": 0}
