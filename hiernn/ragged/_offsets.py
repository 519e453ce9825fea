"""Arithmetic on offsets: sequence `i` holds the elements from `offsets[i]` up to `offsets[i + 1]`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Paths(NamedTuple):
    """Samples that share groups. A path is a sequence of groups, and a sample the start of a path."""

    offsets: np.ndarray  # of the paths in `groups`
    groups: np.ndarray
    of_samples: np.ndarray  # each sample's path
    seen: np.ndarray  # how many of that path's groups each sample has


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """The offsets of sequences that follow each other from zero."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """The sequence that each element is in."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each of `starts`, of each of `lengths`, one after another."""
    offsets = offsets_of(lengths)
    return (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])


def inverse(permutation: np.ndarray) -> np.ndarray:
    """The permutation that undoes `permutation`."""
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def folded(lengths: Sequence[np.ndarray], size: int | None) -> tuple[np.ndarray, ...]:
    """The lengths at each level, once the innermost sequences are cut into groups of `size`, if any."""
    if not size:
        return tuple(lengths)
    groups = -(-lengths[-1] // size)
    before = size * ranges(np.zeros_like(groups), groups)
    return *lengths[:-1], groups, np.minimum(size, np.repeat(lengths[-1], groups) - before)
