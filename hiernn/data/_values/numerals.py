"""Whether a column's numbers are amounts or codes, judged by how they are written and spread.

Amounts that are close are about equally common, and the extreme ones are rare. A code's frequency
has nothing to do with its neighbour's.
"""

import re
from collections import Counter
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, is_text, to_numpy
from hiernn.data._values.guess import Guess
from hiernn.data._values.missing import AMONG_NUMBERS, Spellings, without_missing
from hiernn.data._values.numbers import PATTERNS, undecorated

DOUBT = "its numbers may be codes or amounts"

_MOST_KEPT = 1_000_000
_MOST_STRAYS = 100
_ENOUGH = 30  # Fewer values than this show no shape.
_VOCABULARY = 1_000  # Few amounts take every one of so many values, or fill lists with them.
_BYTE = 255
_LONG_ID = 1e9
_ANY_NUMBER = "|".join(f"({pattern})" for pattern in PATTERNS.values())
_CODE = re.compile(r"[A-Za-z]{1,3}[-.]?[0-9][\w.]*|[0-9]+[A-Za-z]")


class Numerals:
    """Show it every block's values with `update`, and then ask it.

    Attributes:
        has_fractions: some number has a fraction, or a currency sign or thousands separator.
        are_floats: whole numbers are all written as 7.0, with no missing one to explain that.
        strays: some of the texts that are not numbers, with their counts.
        rises, falls: how often a sample's next whole number is larger, or smaller.
    """

    def __init__(self, missing: Spellings) -> None:
        self._missing = missing or AMONG_NUMBERS
        self.has_fractions, self.are_floats = False, True
        self.strays: Counter[str] = Counter()
        self.rises = self.falls = 0
        self._kept: list[np.ndarray] = [np.zeros(0)]

    def update(self, column: Column, sizes: np.ndarray) -> None:
        """`sizes` says how many of the values each sample has."""
        if is_text(column.values):
            numbers = self._from_text(column.encoded)
        else:
            values = without_missing(column.values, self._missing)
            self.are_floats &= not values.null_count
            numbers = to_numpy(values.cast(pa.float64(), safe=False))
            self.are_floats &= pa.types.is_floating(values.type)
            self.has_fractions |= bool((np.floor(numbers) < numbers).any())
        if sum(map(len, self._kept)) < _MOST_KEPT:
            is_known = np.isfinite(numbers)
            numbers, owners = numbers[is_known], np.arange(len(sizes)).repeat(sizes)[is_known]
            steps = np.where(np.diff(owners, prepend=-1), np.nan, np.diff(numbers, prepend=0))
            self.rises += int((steps > 0).sum())
            self.falls += int((steps < 0).sum())
            # A table repeats a value down its rows, so a run of one value counts once.
            self._kept.append(numbers[steps != 0])

    def _from_text(self, cells: pa.DictionaryArray) -> np.ndarray:
        known = without_missing(cells.dictionary, self._missing).dictionary_encode()
        texts, places = known.dictionary, known.indices.take(cells.indices)
        codes = to_numpy(places.fill_null(-1))
        self.are_floats &= not places.null_count
        is_plain = pc.match_substring_regex(texts, r"^-?\d{1,30}(\.\d+)?$")
        is_whole = to_numpy(pc.match_substring_regex(texts, r"^[-+]?\d+(\.0)?$"))
        is_number = to_numpy(pc.match_substring_regex(undecorated(texts), _ANY_NUMBER))
        self.has_fractions |= bool((is_number & ~is_whole).any())
        self.are_floats &= pc.ends_with(texts, ".0").false_count == 0
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
        for code in np.flatnonzero(~is_number)[: max(0, _MOST_STRAYS - len(self.strays))]:
            self.strays[texts[code].as_py()] += int(counts[code])
        numbers = pc.if_else(is_plain, texts, pa.scalar(None, texts.type)).cast(pa.float64())
        return np.append(to_numpy(numbers), np.nan)[codes]

    @cached_property
    def spread(self) -> "Spread":
        return Spread(np.concatenate(self._kept))

    @property
    def only_rise(self) -> bool:
        return self.rises >= _ENOUGH and not self.falls

    @property
    def strays_are_codes(self) -> bool:
        """As V10 is among diagnoses, and 85123A among products."""
        return 2 * sum(bool(_CODE.fullmatch(stray)) for stray in self.strays) > len(self.strays)


class Spread:
    """How some numbers are spread. `values` are the distinct ones in order, with their `counts`."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._numbers, self.total = numbers, len(numbers)
        self.values, self.counts = np.unique(numbers, return_counts=True)

    def are_amounts(self, *, in_lists: bool) -> Guess:
        """For whole numbers. Those `in_lists` of their own are more often tokens than amounts."""
        if -_LONG_ID < self.values.min(initial=0) < -1 and not (in_lists and self._is_padded):
            return Guess(True)
        if len(self.values) <= 2 and (self.total >= _ENOUGH or set(self.values) <= {0, 1}):
            return Guess(False)  # A category of two values can do all that a number can.
        if self.total < _ENOUGH:
            is_numbered = self._is_dense and self.values[0] < 10
            return Guess(not (in_lists or is_numbered or self.has_one_width), DOUBT)
        return self._guess_for_lists() if in_lists else self._guess_for_a_column()

    def _guess_for_lists(self) -> Guess:
        if self._is_rough or (self._repeats and len(self.values) > _VOCABULARY):
            return Guess(False, DOUBT if self._has_thin_ends and not self._is_dense else "")
        if self._is_bell:
            return Guess(True)
        is_numbered = self._is_dense and self.values[0] < len(self.values)
        return Guess(False, "" if is_numbered and not self._thins_out else DOUBT)

    def _guess_for_a_column(self) -> Guess:
        if self._is_dense and len(self.values) > _VOCABULARY and not self._has_thin_ends:
            return Guess(False, "" if self._is_rough or self._is_uneven else DOUBT)
        if self._is_rough:
            if self._has_thin_ends or (self._thins_out and not self._is_dense):
                return Guess(True, DOUBT)  # People round amounts, and shops have favourite prices.
            return Guess(False, "" if self._is_dense or self.has_one_width else DOUBT)
        if self._is_bell:
            return Guess(True)
        if not self._repeats:  # A category of such values would be unknown in any new sample.
            return Guess(True, DOUBT if self._is_dense or self.has_one_width else "")
        if self._thins_out:
            return Guess(True, "" if len(self.values) < _VOCABULARY else DOUBT)
        is_numbered = self.values[0] <= 1 or self.has_one_width or len(self.values) <= 10
        return Guess(not is_numbered and self.values[-1] < _LONG_ID, DOUBT)

    @property
    def has_one_width(self) -> bool:
        """All have the same number of digits, and at least three, as many kinds of code do."""
        if not self.total or self.values[0] < 100:
            return False
        return len(str(int(self.values[0]))) == len(str(int(self.values[-1])))

    @property
    def are_intensities(self) -> bool:
        """They fill the range of a byte, or a smaller one with a pile at each end, as pixels do."""
        if len(self.values) < 10 or self.values[0] != 0 or self.values[-1] > _BYTE:
            return False
        piles_up = min(self.counts[0], self.counts[-1]) > 2 * np.median(self.counts)
        return bool(self.values[-1] == _BYTE or (piles_up and self._is_dense))

    @property
    def _span(self) -> float:
        return float(self.values[-1] - self.values[0])

    @property
    def _is_padded(self) -> bool:
        """The only negative number is -100, which torch uses to fill up a list."""
        return self.values[self.values < 0].tolist() == [-100]

    @property
    def _is_dense(self) -> bool:
        return bool(self.total) and 2 * len(self.values) > self._span + 1

    @property
    def _repeats(self) -> bool:
        return self.total >= 2 * len(self.values)

    @property
    def _is_uneven(self) -> bool:
        """The counts of neighbours differ by much more than chance would make them."""
        counts = self.counts
        return bool((np.diff(counts) ** 2).sum() > 3 * (counts[1:] + counts[:-1]).sum())

    @property
    def _is_rough(self) -> bool:
        """Neighbours also differ about as much as any two values do, so no curve explains it."""
        logs = np.log(self.counts)
        return self._is_uneven and bool(np.mean(np.diff(logs) ** 2) > 0.7 * logs.var())

    @property
    def _has_thin_ends(self) -> bool:
        tenth = len(self.values) // 10
        heavier = max(self.counts[:tenth].sum(), self.counts[len(self.counts) - tenth :].sum())
        return tenth > 1 and bool(heavier < 0.03 * self.total)

    @property
    def _is_bell(self) -> bool:
        """The middle half lies close together, with a tail on each side."""
        low, high = np.percentile(self._numbers, [25, 75])
        tail = min(low - self.values[0], self.values[-1] - high)
        # With an even spread it covers half of the range, give or take what chance does to few values.
        widest = min(0.36, 0.5 - 1.7 / self.total**0.5) * self._span
        is_peaked = high - low < widest and tail > 0.4 * (high - low) > 0
        return bool(is_peaked) or self._has_thin_ends

    @property
    def _thins_out(self) -> bool:
        """Hardly any lie in the top half of the range, as with counts and prices."""
        return bool(
            self.counts[self.values > self.values[0] + self._span / 2].sum() < 0.06 * self.total
        )
