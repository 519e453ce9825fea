"""What all of a column's values show about it. One value alone never decides a type or a format."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import UNTYPED, Journal, is_text, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._values.dates import read_dates, read_iso_dates
from hiernn.data._values.missing import AMONG_NUMBERS, USUAL, without_missing
from hiernn.data._values.names import TRUTHS, NameFormat
from hiernn.data._values.numbers import PATTERNS, DecimalMark, NumberFormat, undecorated
from hiernn.data._values.time_evidence import TimeEvidence
from hiernn.data._values.times import TimeFormat
from hiernn.data._values.tokens import TextFormat, count_word_breaks

Format = NameFormat | NumberFormat | TextFormat | TimeFormat

_Format = TypeVar("_Format", NameFormat, NumberFormat, TextFormat, TimeFormat, Format)

_DISTINCT_COUNTED = 2_000
_LONGEST_NUMBER_OR_TIME = 400  # bytes
_WHOLE = r"^-?\d+(\.0)?$"


class Evidence:
    """Show it every block's values with `update`, and then ask it for a format.

    A model's format settles every doubt. It gives way only to a `data.*` key, or to values that
    it cannot read at all, which show that their file is written another way.

    Args:
        holds_names: a model reads its values as names or text, so no number or time is looked for.
    """

    def __init__(
        self, name: str, settings: ReadingSettings, journal: Journal, *, holds_names: bool = False
    ) -> None:
        self._holds_names = holds_names
        self._name, self._settings, self._journal = name, settings, journal
        self._missing = tuple(settings.missing)
        self.types: set[pa.DataType] = set()
        self.present = 0
        self.distinct: set[object] = set()  # It stops growing at a limit.
        self.has_fractional_float = False
        self.word_breaks = 0
        self.phrases = 0  # A phrase is a value of several words.
        # Text is counted once for each distinct value of a block.
        self.texts = self.numbers = 0
        self.padded = 0  # An example is 007.
        self._are_whole = self._are_truths = True
        self._literal: set[str] = set()
        self._marks: Counter[DecimalMark] = Counter()  # of values that only one mark can read
        self._times = TimeEvidence(name, settings, journal.warn)

    def update(self, values: pa.Array) -> None:
        """Text may come dictionary-encoded."""
        counts = None
        if is_text(values) or isinstance(values, pa.DictionaryArray):
            encoded = values.dictionary_encode()
            values, counts = encoded.dictionary, np.bincount(to_numpy(encoded.indices.drop_null()))
        values = without_missing(values, self._missing or (USUAL if values.type == UNTYPED else ()))
        if counts is not None and values.null_count:
            counts = counts[to_numpy(values.is_valid())]
        if not len(values := values.drop_null()):
            return
        self.types.add(values.type)
        self.present += len(values) if counts is None else int(counts.sum())
        if pa.types.is_temporal(values.type):
            self._times.update_temporal(values)
            return
        if len(self.distinct) < _DISTINCT_COUNTED:
            self.distinct.update(values.unique()[:_DISTINCT_COUNTED].to_pylist())
        if counts is not None:
            self._update_text(values, counts)
            return
        numbers = to_numpy(values)
        self._times.update_numbers(numbers)
        if numbers.dtype.kind == "f":
            self.has_fractional_float |= bool((numbers != np.floor(numbers)).any())

    def _update_text(self, distinct: pa.Array, counts: np.ndarray) -> None:
        cells = without_missing(distinct, self._missing or AMONG_NUMBERS).drop_null()
        self.texts += len(cells)
        if self._holds_names:
            return
        breaks = count_word_breaks(distinct)
        self.word_breaks += int(breaks @ counts)
        self.phrases += int((breaks > 0) @ counts)
        self._literal.update(distinct.filter(pc.is_in(distinct, pa.array(USUAL))).to_pylist())
        self._are_whole = self._are_whole and bool(_matches(distinct, _WHOLE).all())
        self._are_truths = self._are_truths and self.distinct <= {*TRUTHS, "true", "false"}

        # No number looks like an ISO date.
        if len(cells) and (iso := read_iso_dates(cells, self._settings.timezone)):
            self._times.update_text(iso)
            return
        cells = cells.filter(pc.less_equal(pc.binary_length(cells), _LONGEST_NUMBER_OR_TIME))
        bare = undecorated(cells)
        by_mark = {mark: _matches(bare, pattern) for mark, pattern in PATTERNS.items()}
        numbers = bare.filter(_vote(by_mark, self._marks))
        self.numbers += len(numbers)
        self.padded += int(_matches(numbers, r"^0\d").sum())
        if len(numbers):
            with suppress(pa.ArrowInvalid):  # No count since 1970 has a comma or a space in it.
                self._times.update_numbers(to_numpy(numbers.cast(pa.float64())))
        if len(numbers) < len(cells):
            self._times.update_text(read_dates(cells, self._settings.timezone))

    @property
    def some_texts(self) -> list[str]:
        """Distinct ones that are not missing. They are all of them, unless there are thousands."""
        texts = {value for value in self.distinct if isinstance(value, str)}
        return sorted(texts - {*AMONG_NUMBERS})

    @property
    def zones(self) -> set[str]:
        """Those that its times name."""
        return self._times.zones

    @property
    def is_mostly_distinct(self) -> bool:
        return len(self.distinct) >= min(_DISTINCT_COUNTED, self.present / 2)

    @property
    def is_time(self) -> bool:
        """Codes can look like periods such as 2024-03, so those count only if all values are times."""
        return self.has_exact_times or 0 < self.texts == self._times.times

    @property
    def has_exact_times(self) -> bool:
        """Most values are days or clock readings. The others are then mistakes to report."""
        exact = self._times.times - self._times.periods
        return any(map(pa.types.is_temporal, self.types)) or 2 * exact > self.texts

    @property
    def is_numeric(self) -> bool:
        """Most values are numbers, in the same sense."""
        return 2 * self.numbers >= self.texts and not self.is_time

    def name_format(self) -> NameFormat:
        """For the training source. Among whole numbers "7.0" is "7", unless both are known as codes."""
        twin = min(
            (str(name) for name in self.distinct if f"{name}.0" in self.distinct), default=None
        )
        are_codes = pa.string() in self.types or self._name in self._settings.categorical
        drops_point_zero = self._are_whole and not (twin is not None and are_codes)
        if drops_point_zero and twin is not None and self._name in self._settings.inputs:
            self._journal.warn(
                f"'{self._name}' has both {twin} and {twin}.0, which are read as one value. "
                "If they are different codes, name it in data.categorical."
            )
        return NameFormat(
            missing=self._missing,
            literal=tuple(sorted(self._literal)),
            drops_point_zero=drops_point_zero,
            lowers_truths=self._are_truths,
            spares_strings=False,
            is_loose=True,
        )

    def time_format(self) -> TimeFormat:
        """For the training source."""
        return self.adapt(self._times.first_format(is_numeric=self.is_numeric))

    def adapt(self, trained: _Format) -> _Format:
        """The format for this source, given that of training."""
        settings = self._settings
        if isinstance(trained, TimeFormat):
            times = self._times.adapt(trained, is_numeric=self.is_numeric)
            unit = times.unit if self.present else trained.unit
            return times.updated(unit=unit, numbers=self.adapt(trained.numbers))
        adapted = trained.updated(missing=self._missing or trained.missing)
        if isinstance(adapted, NumberFormat):
            decimal = settings.decimal or self._decimal(adapted.decimal)
            return adapted.updated(decimal=decimal)
        return adapted

    def _decimal(self, trained: DecimalMark | None) -> DecimalMark | None:
        votes = self._marks
        if not votes.total() or (trained and votes[trained]):
            return trained
        ((shown, _),) = votes.most_common(1)
        if trained:
            self._journal.warn(
                f"'{self._name}' cannot be read with data.decimal={trained} as in training, so it is "
                f"read with data.decimal={shown}. Set that key to be sure."
            )
        return shown


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(cells, pattern))


def _vote(can_read: Mapping[DecimalMark, np.ndarray], votes: Counter[DecimalMark]) -> np.ndarray:
    """Count the values that only one way can read. Returns whether any way can read each."""
    ways = np.sum(list(can_read.values()), 0)
    votes.update({way: int((is_read & (ways == 1)).sum()) for way, is_read in can_read.items()})
    return ways > 0
