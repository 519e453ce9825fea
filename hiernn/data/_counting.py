"""Counts over a store's columns, in bounded memory."""

import numpy as np

from hiernn.data._store.files import Store
from hiernn.data._store.samples import Samples


def count_codes(store: Store, samples: Samples, column: str) -> np.ndarray:
    """How often each entry of the column's dictionary occurs; and last, how often none does."""
    return count_entries(samples, column, len(store.dictionaries[column]))


def count_entries(samples: Samples, column: str, entries: int) -> np.ndarray:
    counts = np.zeros(entries + 1, np.int64)
    for piece in in_file_order(samples).pieces():
        counts += np.roll(np.bincount(piece.column(column) + 1, minlength=len(counts)), -1)
    return counts


def count_missing(samples: Samples, column: str) -> int:
    size = 1 + 1_000_000 // samples.columns[column].shape[1]
    return sum(
        int(np.isnan(piece.column(column)).sum()) for piece in in_file_order(samples).pieces(size)
    )


def in_file_order(samples: Samples) -> Samples:
    return samples.select(np.argsort(samples.spans["0"].starts, kind="stable"))
