"""What data and models agree on about fields and targets. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

_Values = TypeVar("_Values")

SOLE_FIELD = "values"  # the name of an input that was given none
SOLE_TARGET = "target"  # the name of a target that was given none
# The field of running statistics: a row for each sample or, if labels lie deeper, for each group.
SUMMARIES = "\N{SYMBOL FOR NULL}summaries"
# For the next set or item: the classes that each group has had, as flat ids and their offsets.
GROUP_CLASSES = "\N{SYMBOL FOR NULL}classes"
# If a batch has only its distinct innermost groups: for each group, its place among those.
GROUP_COPIES = "\N{SYMBOL FOR NULL}copies"
WAITS = "\N{SYMBOL FOR NULL}waits"  # For a timed next item: the wait before each item.
NO_CLASS = -1  # It fills up a row of class ids.
UNKNOWN_TOKEN = 0
UNLABELLED = -100  # torch's default `ignore_index`


class Labels(NamedTuple, Generic[_Values]):
    """One of a batch's targets."""

    values: _Values
    unshifted: _Values | None = None  # in a forecast, each group's own label
    unseen: tuple[str, ...] = ()  # the names of the labels that training never saw


def unwrapped(by_target: Mapping[str, _Values]) -> _Values | dict[str, _Values]:
    """What users get: a dict by target if there are several, and otherwise the only value."""
    return next(iter(by_target.values())) if len(by_target) == 1 else dict(by_target)


@dataclass(frozen=True)
class FieldSpec:
    """What a model must know about a field of its batches.

    Attributes:
        name: its key in `Batch.fields`.
        kind: the form of its values, one for each of the `n` places at its depth.
            "token": (n) ids below `size`, where 0 is the unknown token.
            "vector": (n, size) floats.
            "number": as a vector, but each number is embedded. Any floats after those that have
            `knots` are their marks, which are 1 where they are missing.
            "bag": a pair of flat token ids and the (n + 1) offsets that divide them into sets.
            "spelling": as a bag, but the tokens are characters, which an RNN reads in order.
            "measurement": a pair of (n) token ids that name a quantity and (n, 2) floats, which
            are its scaled value and a mark that is 1 where the value is missing.
        size: the number of tokens, or of floats.
        depth: where it enters the model; None for the items.
        embedding_size: the features of its tokens, if they are not the model's usual number.
        knots: for each number, two or more rising values. Its embedding is linear between them.
    """

    name: str
    kind: Literal["token", "vector", "number", "bag", "spelling", "measurement"]
    size: int
    depth: int | None = None
    embedding_size: int | None = None
    knots: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
