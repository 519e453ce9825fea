"""An n-gram model with interpolated Kneser-Ney smoothing, for the next token or the next of many classes.

A *context* is a hash of the last few tokens, and its *order* is how many they are.
"""

import sys
from dataclasses import dataclass
from typing import Self

import numpy as np

from hiernn.data import Arrays
from hiernn.evaluation._estimator import Rival
from hiernn.ragged import owners_of

_MOST_TOKENS = 2_000_000
_TOKEN_ORDER, _CLASS_ORDER = 5, 2
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BEFORE_START = -1


class NGrams(Rival):
    name = "an n-gram model"

    def fit(self) -> float:
        train, contexts, tokens = self._sample("train", _MOST_TOKENS, sys.maxsize), [], []
        for arrays, rows, _ in self.batches(train):
            contexts.append(self._contexts(arrays)[:, rows])
            tokens.append(self._labels(arrays)[rows])
        self._tables: list[_Table] = []
        seen, following = np.concatenate(contexts, axis=1), np.concatenate(tokens)
        rows, self.class_counts = np.arange(len(following)), np.bincount(following)
        for of_order in seen[::-1]:
            # A lower order counts each distinct pair of the order above it once.
            table, firsts = _Table.of(of_order[rows], following[rows])
            self._tables.insert(0, table)
            rows = rows[firsts]
        return train.share

    def answer(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The best tokens are sought among those that most often follow one of the contexts."""
        truth, contexts = self._labels(arrays)[rows], self._contexts(arrays)[:, rows]
        ranks = max(self._task.ks, default=1)
        pairs = zip(self._tables, contexts, strict=True)
        candidates = np.sort(np.hstack([table.commonest(own, ranks) for table, own in pairs]), 1)
        chances = self._chances(contexts, np.column_stack([truth, candidates]))
        # Each candidate counts once, and the filling counts not at all.
        candidates[np.diff(candidates, axis=1, prepend=-1) == 0] = -1
        best = np.argsort(np.where(candidates < 0, 0, -chances[:, 1:]), 1, kind="stable")[:, :ranks]
        ranked = np.take_along_axis(candidates, best, 1)
        losses = np.where(truth < self._target.outputs, -np.log(chances[:, 0]), np.nan)
        return {"chosen": ranked[:, 0], "ranked": ranked, "losses": losses}

    def _chances(self, contexts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        chances = np.full(tokens.shape, 1 / self._target.outputs)
        for table, own in zip(self._tables, contexts, strict=True):
            chances = table.interpolated(own, tokens, chances)
        return chances

    def _contexts(self, arrays: Arrays) -> np.ndarray:
        """(orders, targets), from order 0 up. No context reaches into another sample."""
        is_text = self.schema.predicts_next
        own = arrays.targets[self._target.name].unshifted
        tokens = np.asarray(arrays.fields[self.schema.fields[0].title] if is_text else own)
        starts, places = arrays.bounds(self._target.model_depth), np.arange(len(tokens))
        before = places - starts[owners_of(starts)]
        contexts = [np.ones(len(tokens), np.uint64)]
        for distance in range(_TOKEN_ORDER if is_text else _CLASS_ORDER):
            earlier = np.where(before >= distance, np.roll(tokens, distance), _BEFORE_START)
            contexts.append(_extended(contexts[-1], earlier))
        return np.stack(contexts)


@dataclass(frozen=True)
class _Table:
    """The counts of one order. A *pair* is a hash of a context and the token after it."""

    pairs: np.ndarray  # in rising order
    pair_counts: np.ndarray
    contexts: np.ndarray  # in rising order
    totals: np.ndarray  # of each context's pairs
    starts: np.ndarray  # where each context's tokens start, and where the last one's end
    tokens: np.ndarray  # for each context in turn, the commonest first
    discount: float

    @classmethod
    def of(cls, contexts: np.ndarray, tokens: np.ndarray) -> tuple[Self, np.ndarray]:
        """The table, and the row at which each pair first comes."""
        pairs = _extended(contexts, tokens)
        pairs, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
        order = np.lexsort((-counts, contexts[firsts]))
        distinct, starts = np.unique(contexts[firsts][order], return_index=True)
        totals, starts = np.add.reduceat(counts[order], starts), np.append(starts, len(order))
        once, twice = (1 + np.count_nonzero(counts == times) for times in (1, 2))
        discount = once / (once + 2 * twice)
        return cls(pairs, counts, distinct, totals, starts, tokens[firsts][order], discount), firsts

    def interpolated(
        self, contexts: np.ndarray, tokens: np.ndarray, lower: np.ndarray
    ) -> np.ndarray:
        """The chances of (targets, candidates) tokens, given those by the order below."""
        is_seen, places = _find(self.contexts, contexts[:, None])
        is_paired, pairs = _find(self.pairs, _extended(contexts[:, None], tokens))
        own = is_paired * (self.pair_counts[pairs] - self.discount)
        freed = self.discount * (self.starts[places + 1] - self.starts[places])
        return np.where(is_seen, (own + freed * lower) / self.totals[places], lower)

    def commonest(self, contexts: np.ndarray, count: int) -> np.ndarray:
        """(targets, count) tokens, filled up with -1."""
        is_seen, places = _find(self.contexts, contexts[:, None])
        wanted = self.starts[places] + np.arange(count)
        is_there = is_seen & (wanted < self.starts[places + 1])
        return np.where(is_there, self.tokens.take(wanted, mode="clip"), -1)


def _extended(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return hashes * _MULTIPLIER + tokens.astype(np.uint64)


def _find(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return known[places] == wanted, places
