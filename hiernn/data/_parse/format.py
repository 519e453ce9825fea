"""What the formats share: missing values, and a second look at text that a format cannot read."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, is_encoded, is_text, respelled, text_bounds
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._plain import Plain
from hiernn.errors import HiernnError

Spellings = tuple[str, ...]
_Way = TypeVar("_Way", bound=str)

USUAL = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N")
# The further ones could be a category's name, but not a number or a time.
_DASHES = ("-", "--", "\N{EM DASH}", "\N{EN DASH}")
AMONG_NUMBERS = (*USUAL, *_DASHES, "na", "n.a.", "None", "none", "nil", "?", ".")
_FEW = 20  # Python looks through so few values in less time than a call to Arrow takes.


class Format(Plain):
    """How a column is parsed. `missing` lists the spellings of a missing value."""

    missing: Spellings = ()

    def with_keys(self, settings: ReadingSettings) -> Self:
        """A `data.*` key that is set overrides what training decided."""
        return self.updated(missing=tuple(settings.missing) or self.missing)


def read_one_way(
    column: Column,
    key: str,
    stored: _Way | None,
    ways: Sequence[_Way],
    read: Callable[[_Way | None], np.ndarray],
) -> np.ndarray:
    """Read a block the `stored` way or, if that fails, in the one other way that can read it.

    This is the only place where a later source can overrule training. The log remembers the way,
    so that a source's blocks are all read alike. `key` is the `data.*` key that names a way.
    """
    chosen, slot = column.log.formats, (column.name, key, stored)
    way = chosen.get(slot, stored)
    try:
        values = read(way)
    except HiernnError as error:
        readings = {}
        for other in ways:
            with suppress(HiernnError):
                readings[other] = read(other)
        if not readings:
            raise
        (shown, values), *others = readings.items()
        contradicts_earlier_blocks = slot in chosen and shown != (way or ways[0])
        are_alike = all(np.array_equal(values, found, equal_nan=True) for _, found in others)
        if contradicts_earlier_blocks or not are_alike:
            advice = f" If the whole column is written so, set data.{key}={' or '.join(readings)}."
            names_key = f"data.{key}" in str(error)
            raise HiernnError(str(error) if names_key else f"{error}{advice}") from None
        if stored:
            column.log.warn(
                f"'{column.name}' cannot be read with data.{key}={stored} as in training, so it is "
                f"read with data.{key}={shown}. Set that key to be sure."
            )
        way = shown
    chosen[slot] = way
    return values


def without_missing(values: pa.Array, spellings: Spellings) -> pa.Array:
    """`values` with a null for each that is empty, NaN or one of `spellings`."""
    if is_encoded(values):
        return respelled(values, lambda texts: without_missing(texts, spellings))
    if is_text(values):
        if len(values) < _FEW and {"", *spellings}.isdisjoint(values.to_pylist()):
            return values
        options, longest = _texts(spellings)
        if ((bounds := text_bounds(values))[1:] - bounds[:-1]).min() > longest:  # as dates are
            return values
        is_missing = pc.is_in(values, options=options)
    elif pa.types.is_floating(values.type) or (
        pa.types.is_integer(values.type) and missing_numbers(spellings)
    ):
        floats = values.cast(pa.float64(), safe=False)
        is_missing = pc.is_nan(floats)
        if numbers := missing_numbers(spellings):
            is_missing = pc.or_(is_missing, pc.is_in(floats, pa.array(numbers)))
    else:
        return values
    if not is_missing.true_count:
        return values
    return pc.if_else(is_missing, pa.scalar(None, values.type), values)


@cache
def missing_numbers(spellings: Spellings) -> list[float]:
    """The spellings that are numbers, such as -1. They also match -1.0."""
    numbers = []
    for spelling in spellings:
        with suppress(ValueError):
            numbers.append(float(spelling))
    return [number for number in numbers if not math.isnan(number)]


@cache
def _texts(spellings: Spellings) -> tuple[pc.SetLookupOptions, int]:
    """The spellings for Arrow, and the bytes of the longest."""
    texts = ["", *spellings]
    return pc.SetLookupOptions(pa.array(texts)), max(len(text.encode()) for text in texts)
