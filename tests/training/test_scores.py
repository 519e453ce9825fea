import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from hiernn.training._multiclass import MulticlassScores


def scored(logits, labels, classes, cut=0):
    scores = MulticlassScores(classes)
    for part in (slice(cut), slice(cut, None)):
        scores.update(logits[part], labels[part])
    return scores.compute()


@settings(max_examples=40)
@given(labels=st.lists(st.sampled_from([-100, 0, 1, 3, 4, 5]), max_size=30), cut=st.integers(0, 30))
def test_scores_equal_scikit_learns(labels, cut):
    """Class 2 is absent, and labels 4 and 5 are ones that training never saw."""
    labels = torch.tensor([0, 1, *labels])
    logits = torch.randn(len(labels), 4)
    found = scored(logits, labels, 6, cut)

    truth = labels[labels >= 0].numpy()
    probabilities = logits[labels >= 0].double().softmax(1).numpy()
    predicted, padded = probabilities.argmax(1), np.pad(probabilities, ((0, 0), (0, 2)))
    expected = {
        "loss": metrics.log_loss(truth[truth < 4], probabilities[truth < 4], labels=range(4)),
        "accuracy": metrics.accuracy_score(truth, predicted),
        "f1_macro": metrics.f1_score(truth, predicted, average="macro"),
        "f1_weighted": metrics.f1_score(truth, predicted, average="weighted"),
        "auroc": np.mean(
            [metrics.roc_auc_score(truth == label, padded[:, label]) for label in set(truth)]
        ),
        "count": len(truth),
    }
    assert found == pytest.approx(expected, abs=1e-5)


def test_undefined_scores_are_not_given_a_number():
    assert math.isnan(scored(torch.randn(3, 2), torch.tensor([1, 1, 1]), 2)["auroc"])
    assert scored(torch.randn(1, 2), torch.tensor([-100]), 2) == {"count": 0}
