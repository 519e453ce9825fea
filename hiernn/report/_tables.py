"""The confusion matrix and the table of classes."""

from typing import Any, NamedTuple

import numpy as np

_MOST_CONFUSED = 25  # classes in the matrix; the others share a row and a column


class ClassRow(NamedTuple):
    name: str
    support: int
    predicted: int
    precision: float | None
    recall: float | None
    f1: float


def class_rows(predicted: np.ndarray, actual: np.ndarray, classes: list[str]) -> list[ClassRow]:
    """Most frequent first. The arrays hold either indices of classes, or a row of marks for each target."""
    if actual.ndim == 1:
        tallies = [
            np.bincount(labels, minlength=len(classes))
            for labels in (actual, predicted, actual[actual == predicted])
        ]
    else:
        tallies = [
            marks.sum(0).astype(np.int64) for marks in (actual, predicted, actual * predicted)
        ]
    rows = [
        ClassRow(
            name,
            support,
            calls,
            hits / calls if calls else None,
            hits / support if support else None,
            2 * hits / (calls + support),
        )
        for name, support, calls, hits in zip(
            classes, *(tally.tolist() for tally in tallies), strict=True
        )
        if support or calls
    ]
    return sorted(rows, key=lambda row: -row.support)


def confusion(predicted: np.ndarray, actual: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """`names`, and for each actual class the `counts` of what was predicted."""
    frequency = np.bincount(np.concatenate([actual, predicted]), minlength=len(classes))
    shown = np.argsort(-frequency, kind="stable")[
        : min(_MOST_CONFUSED, np.count_nonzero(frequency))
    ]
    names = [classes[index] for index in shown] + ["(others)"] * int(
        np.count_nonzero(frequency) > len(shown)
    )
    places = np.full(len(classes), len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (places[actual], places[predicted]), 1)
    return {"names": names, "counts": counts.tolist()}
