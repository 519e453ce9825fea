"""An n-gram model with interpolated Kneser-Ney smoothing, for the next token or the next of many classes.

A *context* is a hash of the last few tokens, and its *order* is how many they are.
"""

import sys
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from hiernn.data import Arrays
from hiernn.evaluation._estimator import Rival
from hiernn.ragged import FADED_COUNT, IN_LATEST_GROUP, owners_of

_MOST_TOKENS = 2_000_000
_TOKEN_ORDER, _CLASS_ORDER = 5, 2
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_BEFORE_START = -1
_MOST_TUNED, _FAVOURITES, _SLIM = 50_000, 30, 1e-3
_BLENDS = [(0.0, 1), *product((0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9), (2, 3))]


class NGrams(Rival):
    name = "an n-gram model"
    _order = _CLASS_ORDER

    def fit(self) -> float:
        train, contexts, tokens = self._sample("train", _MOST_TOKENS, sys.maxsize), [], []
        for arrays, rows, _ in self.batches(train):
            contexts.append(self._contexts(arrays)[:, rows])
            tokens.append(self._labels(arrays)[rows])
        self._tables: list[_Table] = []
        seen, following = np.concatenate(contexts, axis=1), np.concatenate(tokens)
        rows = np.arange(len(following))
        self.class_counts = np.bincount(following)[: self._target.outputs]
        for of_order in seen[::-1]:
            # A lower order counts each distinct pair of the order above it once.
            table, firsts = _Table.of(of_order[rows], following[rows])
            self._tables.insert(0, table)
            rows = rows[firsts]
        return train.share

    def answer(self, arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
        truth = self._labels(arrays)[rows]
        candidates, chances = self._ranking(arrays, rows, truth)
        best = np.argsort(-chances[:, 1:], 1, kind="stable")[:, : max(self._task.ks, default=1)]
        ranked = np.take_along_axis(candidates, best, 1)
        losses = np.where(truth < self._target.outputs, -np.log(chances[:, 0]), np.nan)
        return {"chosen": ranked[:, 0], "ranked": ranked, "losses": losses}

    def _ranking(
        self, arrays: Arrays, rows: np.ndarray, truth: np.ndarray, *more: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The candidates, filled up with -1; and the chances of the truth and then of each of those.

        They are the tokens that most often follow one of the contexts, and any `more`.
        """
        contexts, ranks = self._contexts(arrays)[:, rows], max(self._task.ks, default=1)
        pairs = zip(self._tables, contexts, strict=True)
        commonest = [table.commonest(own, ranks * (1 + len(more))) for table, own in pairs]
        candidates = np.sort(np.hstack([*commonest, *more]), 1)
        candidates[np.diff(candidates, axis=1, prepend=-1) == 0] = -1
        tokens = np.column_stack([truth, candidates])
        return candidates, self._chances(contexts, tokens) * (tokens >= 0)

    def _chances(self, contexts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        chances = np.full(tokens.shape, 1 / self._target.outputs)
        for table, own in zip(self._tables, contexts, strict=True):
            chances = table.interpolated(own, tokens, chances)
        return chances

    def _contexts(self, arrays: Arrays) -> np.ndarray:
        """(orders, targets), from order 0 up. No context reaches into another sample."""
        is_text = self._target.kind == "next_token"
        own = arrays.targets[self._target.name].unshifted
        tokens = np.asarray(arrays.fields[self.schema.fields[0].title] if is_text else own)
        starts, places = arrays.bounds(self._target.model_depth), np.arange(len(tokens))
        before = places - starts[owners_of(starts)]
        contexts = [np.ones(len(tokens), np.uint64)]
        for distance in range(_TOKEN_ORDER if is_text else self._order):
            earlier = np.where(before >= distance, np.roll(tokens, distance), _BEFORE_START)
            contexts.append(_extended(contexts[-1], earlier))
        return np.stack(contexts)


class Successors(NGrams):
    """The n-gram's chance of each class is mixed with the class's share of the sample's own past.

    Validation chooses the mix, and whether to rule out what the sample or its latest group has had.
    """

    name = "the last items' successors, mixed with own favourites"
    _order = 3

    def fit(self) -> float:
        share = super().fit()
        split = "val" if "val" in self._datasets else "train"
        rewards = np.zeros(len(_BLENDS))
        for arrays, rows, _ in self.batches(self._sample(split, _MOST_TUNED, sys.maxsize)):
            truth = self._labels(arrays)[rows]
            candidates, *parts = self._evidence(arrays, rows, truth)
            for place, blend in enumerate(_BLENDS):
                chances = _blended(blend, *parts)
                ranks = 1 + (chances[:, 1:] > chances[:, :1]).sum(1)
                rewards[place] += ((candidates == truth[:, None]).any(1) / ranks).sum()
        self._blend = _BLENDS[int(rewards.argmax())]
        return share

    def _ranking(
        self, arrays: Arrays, rows: np.ndarray, truth: np.ndarray, *more: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        candidates, *parts = self._evidence(arrays, rows, truth)
        return candidates, _blended(self._blend, *parts)

    def _evidence(self, arrays: Arrays, rows: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
        """The candidates. Of the truth and each of those: its chance, its share, and its nearness.

        That is 2 if the latest group has it, 1 if an earlier one has, and else 0.
        """
        assert arrays.repeats is not None
        targets, classes, features = arrays.repeats.described(rows)
        weights = np.expm1(features[:, FADED_COUNT])
        shares = weights / np.bincount(targets, weights + 1e-9, len(rows))[targets]
        order = np.lexsort((-shares, targets))
        places = np.arange(len(order)) - np.searchsorted(targets, targets)
        is_kept = places < _FAVOURITES
        favourites = np.full((len(rows), _FAVOURITES), -1)
        favourites[targets[is_kept], places[is_kept]] = classes[order][is_kept]
        candidates, chances = super()._ranking(arrays, rows, truth, favourites)
        stride, tokens = self._target.outputs + 2, np.column_stack([truth, candidates])
        keys = np.append(targets * stride + classes, len(rows) * stride)
        is_had, found = _find(keys, np.arange(len(rows))[:, None] * stride + tokens)
        own = shares, 1 + features[:, IN_LATEST_GROUP]
        return [candidates, chances, *(np.append(part, 0)[found] * is_had for part in own)]


def _blended(
    blend: tuple[float, int], chances: np.ndarray, shares: np.ndarray, nearness: np.ndarray
) -> np.ndarray:
    """`blend` is the weight of the own shares, and the nearness from which a class is ruled out."""
    weight, barred = blend
    return ((1 - weight) * chances + weight * shares) * np.where(nearness >= barred, _SLIM, 1)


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
