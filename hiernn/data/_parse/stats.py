"""What all of a training column's values show, and the formats that follow from that."""

import re
from collections import Counter
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    SEMICOLON_FILE,
    UNTYPED,
    ReadLog,
    encoded,
    is_encoded,
    is_text,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import Duration
from hiernn.data._parse.dates import (
    ORDERS,
    PER_SECOND,
    TIME_OPENING,
    DateOrder,
    Readings,
    digit_patterns,
    own_pattern,
)
from hiernn.data._parse.format import AMONG_NUMBERS, USUAL, without_missing
from hiernn.data._parse.names import TRUTHS, NameFormat, sealed
from hiernn.data._parse.numbers import (
    NUMBERS,
    DecimalMark,
    NumberFormat,
    is_money,
    shared_suffix,
    undecorated,
    without_suffix,
)
from hiernn.data._parse.text import count_word_breaks
from hiernn.data._parse.times import (
    DIGITS,
    EPOCH_UNITS,
    RECENT,
    Nature,
    TimeFormat,
    nature_of_type,
    read_dates,
    read_iso_dates,
    shown_unit,
)
from hiernn.data._parse.zones import UTC, zones_meant
from hiernn.errors import HiernnError

_Key = TypeVar("_Key")

_MOST_DISTINCT = 2_000
_MOST_NUMBERS = 1_000_000
_MOST_STRAYS = 100
_LONGEST_NUMBER_OR_TIME = 400  # bytes
_YEAR = 3.2e7  # seconds
_FEW_CLASSES = 20
_MARKED = "decimal marks"  # Under this key, a source's log has the mark that each column shows.
_CAPITAL_CODE = re.compile(r"(?!TRUE$|FALSE$|YES$)[A-Z]{2,5}")


class ColumnStats:
    """Show it every block's flat values with `update`, and then ask it for a format.

    Attributes:
        present: how many values are not missing.
        distinct, text_counts: the first few thousand different values, and how often each text is.
        texts, numbers, padded: the different texts of each block, and those of them that are
            numbers, and numbers such as 007.
        strays: some of the texts among numbers that are not numbers, with their counts.
        suffix: the unit after its numbers, as in "140 kg".
        has_fractions: some number has a fraction, a currency sign or a thousands separator.
        are_floats: whole numbers are all written as 7.0, with no missing one to explain that.
        word_breaks, phrases: the gaps between words, and the values that have any.
        zones: those that its times name.
    """

    def __init__(self, name: str, settings: ReadingSettings, log: ReadLog) -> None:
        self._name, self._settings, self._log = name, settings, log
        self._missing = tuple(settings.missing)
        self.types: set[pa.DataType] = set()
        self.distinct: set[object] = set()
        self.text_counts: Counter[str] = Counter()
        self.present = self.texts = self.numbers = self.padded = 0
        self.word_breaks = self.phrases = 0
        self._literal: set[str] = set()
        self._are_whole, self._has_empty, self._has_na = True, False, False

        self.strays: Counter[str] = Counter()
        self.suffix = ""
        self.has_fractions = self.has_fractional_float = False
        self.are_floats = True
        self._marks: Counter[DecimalMark] = Counter()  # of values that only one mark can read
        self._kept, self._largest = [np.zeros(0)], -np.inf

        self.zones: set[str] = set()
        self._times = self._periods = 0  # Periods are among the times. An example is 2024-03.
        self._natures: Counter[Nature] = Counter()
        self._patterns: set[str] = set()
        self._readable: Counter[DateOrder] = Counter()
        self._extremes = dict.fromkeys(ORDERS, (np.inf, -np.inf))

    def update(self, values: pa.Array) -> None:
        """Text may come dictionary-encoded."""
        if is_text(values) and self._are_more_dates(values):
            return
        if is_text(values) or is_encoded(values):
            self._update_text(encoded(values, is_ordered=False))
            return
        if pa.types.is_integer(values.type) and own_pattern(self._settings.time_format, self._name):
            self._update_text(values.cast(pa.string()).dictionary_encode())
            return
        known = without_missing(values, self._missing).drop_null()
        self.are_floats &= pa.types.is_floating(values.type) and len(known) == len(values)
        if not len(known):
            return
        self.types.add(known.type)
        self.present += len(known)
        if pa.types.is_temporal(known.type):
            self._natures[nature_of_type(known.type)] += len(known)
            if zone := getattr(known.type, "tz", None):
                self.zones.update(zones_meant(zone) or [zone])
            return
        if len(self.distinct) < _MOST_DISTINCT:
            self.distinct.update(known.unique()[:_MOST_DISTINCT].to_pylist())
        numbers = to_numpy(known.cast(pa.float64(), safe=False))
        if (numbers != np.floor(numbers)).any():
            self.has_fractions = self.has_fractional_float = True
        self._keep(numbers)

    def _are_more_dates(self, texts: pa.Array) -> bool:
        """Counts them if so. After thousands of different dates, the rest show nothing but their zones."""
        is_settled = len(self.distinct) >= _MOST_DISTINCT and self._times == self.texts
        if not is_settled or texts.null_count or self._missing or self._settings.time_format:
            return False
        if not len(texts) or not (readings := read_iso_dates(texts, self._settings.timezone)):
            return False
        self.types.add(texts.type)
        self.present, self.texts = self.present + len(texts), self.texts + len(texts)
        self._update_times(readings)
        return True

    def _update_text(self, values: pa.DictionaryArray) -> None:
        texts, codes = values.dictionary, to_numpy(values.indices.drop_null())
        counts = np.bincount(codes, minlength=len(texts))
        names = without_missing(texts, self._missing or (USUAL if texts.type == UNTYPED else ()))
        cells = without_missing(texts, self._missing or AMONG_NUMBERS)
        self.are_floats &= not (values.null_count or cells.null_count)
        self._has_empty |= bool(values.null_count or pc.equal(texts, "").true_count)
        self._has_na |= texts.type == UNTYPED and bool(pc.equal(texts, "NA").true_count)
        names, name_counts = names.drop_null(), counts[to_numpy(names.is_valid())]
        if not len(names):
            return
        self.types.add(texts.type)
        self.present += int(name_counts.sum())
        self.texts += len(cells) - cells.null_count
        if len(self.distinct) < _MOST_DISTINCT:
            first_names = names[:_MOST_DISTINCT].to_pylist()
            self.text_counts.update(dict(zip(first_names, name_counts.tolist(), strict=False)))
            self.distinct.update(self.text_counts)
        breaks = count_word_breaks(names)
        self.word_breaks += int(breaks @ name_counts)
        self.phrases += int((breaks > 0) @ name_counts)
        self._literal.update(names.filter(pc.is_in(names, pa.array(USUAL))).to_pylist())
        self._are_whole = self._are_whole and bool(_matches(names, r"^-?\d+(\.0)?$").all())

        zone, known = self._settings.timezone, cells.drop_null()
        if own := own_pattern(self._settings.time_format, self._name):
            self._update_times(read_dates(known, zone, own=own))
            return
        if len(known) and (iso := read_iso_dates(known, zone)):  # No number looks like these.
            self._update_times(iso)
            return
        is_short = pc.less_equal(pc.binary_length(cells), _LONGEST_NUMBER_OR_TIME)
        short = pc.if_else(is_short, cells, "")
        is_first, is_varied = self.texts == len(known), len(known) > _FEW_CLASSES
        if is_first and (is_varied or self._name in self._settings.numeric):
            self.suffix = shared_suffix(undecorated(known))
            # "3 days" is a duration, as pandas writes one.
            if self.suffix and np.isfinite([*read_dates(known, zone).seconds.values()]).any():
                self.suffix = ""
        numbers = undecorated(without_suffix(short, self.suffix))
        is_number = self._update_numbers(numbers, counts, codes)
        if len(others := short.filter(~is_number & _matches(short, TIME_OPENING))):
            self._update_times(read_dates(others, zone, self._patterns))

    def _update_numbers(self, cells: pa.Array, counts: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Returns which of the distinct `cells` are numbers."""
        point, comma = _matches(cells, NUMBERS["point"]), _matches(cells, NUMBERS["comma"])
        self._marks.update(point=int((point & ~comma).sum()), comma=int((comma & ~point).sum()))
        if mark := _commonest(self._marks):
            self._log.formats.setdefault(_MARKED, {})[self._name] = mark
        is_number = point | comma
        numbers = cells.filter(is_number)
        self.numbers += len(numbers)
        strays = np.flatnonzero(~is_number & to_numpy(cells.is_valid()))
        for code in strays[: max(0, _MOST_STRAYS - len(self.strays))]:
            self.strays[cells[code].as_py()] += int(counts[code])
        if len(numbers):
            self.padded += int(_matches(numbers, r"^0\d").sum())
            self.has_fractions |= not _matches(numbers, r"^[-+]?\d+(\.0)?$").all()
            self.are_floats &= not pc.ends_with(numbers, ".0").false_count
            is_plain = _matches(cells, r"(?i)^-?\d{1,30}(\.\d+)?(e[-+]?\d\d?)?$")
            self._keep(to_numpy(pc.if_else(is_plain, cells, None).cast(pa.float64()))[codes])
        return is_number

    def _update_times(self, readings: Readings) -> None:
        is_time = np.zeros_like(readings.is_date)
        for order, seconds in readings.seconds.items():
            is_time |= (is_read := ~np.isnan(seconds))
            self._readable[order] += int(is_read.sum())
            (least, most), read = self._extremes[order], seconds[is_read]
            self._extremes[order] = read.min(initial=least), read.max(initial=most)
        self._times += int(is_time.sum())
        self._periods += int((is_time & readings.is_period).sum())
        self._natures["dates"] += int((is_time & readings.is_date).sum())
        self._natures["durations"] += int((is_time & ~readings.is_date).sum())
        self._patterns.update(readings.patterns)
        for entry in readings.zones.value_counts().to_pylist() if readings.zones else ():
            if len(zones := zones_meant(entry["values"])) == 1:
                self.zones.update(zones)
            elif zones and not self._settings.timezone:
                self._times += entry["counts"]  # They cannot be read, and will be refused by name.

    def _keep(self, numbers: np.ndarray) -> None:
        numbers = numbers[np.isfinite(numbers)]
        self._largest = numbers.max(initial=self._largest)
        if sum(map(len, self._kept)) < _MOST_NUMBERS:
            self._kept.append(numbers[np.diff(numbers, prepend=np.nan) != 0])

    @cached_property
    def some_numbers(self) -> np.ndarray:
        """The first ones, in order. A table repeats a value down its rows, so a run counts once."""
        return np.concatenate(self._kept)

    @property
    def some_texts(self) -> list[str]:
        """Distinct ones that are not missing. They are all of them, unless there are thousands."""
        return sorted(self.text_counts.keys() - {*AMONG_NUMBERS})

    @property
    def is_mostly_distinct(self) -> bool:
        return len(self.distinct) >= min(_MOST_DISTINCT, self.present / 2)

    @property
    def is_time(self) -> bool:
        """Most values are times, and the others are mistakes to report.

        Codes can look like periods such as 2024-03, so those count only if all values are times.
        """
        is_typed = any(map(pa.types.is_temporal, self.types))
        are_most = 2 * (self._times - self._periods) > self.texts
        return is_typed or are_most or 0 < self.texts == self._times

    @property
    def is_numeric(self) -> bool:
        """No more than half of the texts are anything but numbers."""
        return 2 * self.numbers >= self.texts and not self.is_time

    @property
    def holds_numbers(self) -> bool:
        """It is numeric, and has some numbers that are not truth values."""
        has_numbers = self.numbers > 0 or not self.types & {pa.string(), UNTYPED}
        return self.is_numeric and has_numbers and pa.bool_() not in self.types

    @property
    def holds_prices(self) -> bool:
        """A file without types has many different fractions in it, and nothing that shows codes."""
        are_numbers = self.types == {UNTYPED} and self.numbers == self.texts and not self.padded
        return are_numbers and self.has_fractions and len(self.distinct) > _FEW_CLASSES

    def name_format(self) -> NameFormat:
        """Among whole numbers "7.0" is "7", unless the column has both and is known to hold codes."""
        twins = (str(name) for name in self.distinct if f"{name}.0" in self.distinct)
        twin = min(twins, default=None)
        are_codes = pa.string() in self.types or self._name in self._settings.categorical
        drops_point_zero = self._are_whole and not (twin is not None and are_codes)
        if drops_point_zero and twin is not None and self._name in self._settings.inputs:
            self._log.warn(
                f"'{self._name}' has both {twin} and {twin}.0, which are read as one value. "
                "If they are different codes, name it in data.categorical."
            )
        found = NameFormat(
            missing=self._missing,
            literal=tuple(sorted(self._literal | ({"NA"} if self._is_na_a_name() else set()))),
            drops_point_zero=drops_point_zero,
            lowers_truths=self.text_counts.keys() <= {*TRUTHS, "true", "false"},
            # A space that is a name shows tokens, whose padding matters.
            trims=pa.string() in self.types and not any(map(str.isspace, self.text_counts)),
        )
        return found.updated(usual_cases=self._usual_cases(found))

    def _usual_cases(self, naming: NameFormat) -> tuple[str, ...]:
        """Each name's commonest case. Case counts among letters, and among thousands of words or ids."""
        if len(self.distinct) >= _MOST_DISTINCT or self._name in self._settings.categorical:
            return ()
        texts = pa.array([text for text, _ in self.text_counts.most_common()], pa.string())
        usual: dict[str, str] = {}
        for name in naming.parse(texts).drop_null().to_pylist():
            if len(name) > 1 and name.lower() != name.upper():
                usual.setdefault(name.casefold(), name)
        return tuple(sorted(map(sealed, usual.values())))

    def _is_na_a_name(self) -> bool:
        """Among codes such as EU and APAC it is, if empty cells show how the file writes a gap."""
        are_codes = self.text_counts and all(map(_CAPITAL_CODE.fullmatch, self.text_counts))
        if not (self._has_na and are_codes) or self._missing:
            return False
        if not self._has_empty and self._name in self._settings.targets:
            raise HiernnError(
                f"The target '{self._name}' has NA among codes such as {min(self.text_counts)}. If it "
                "marks a missing label, set data.missing=NA; if it is a class, set data.missing=NULL."
            )
        return self._has_empty

    def number_format(self) -> NumberFormat:
        found = NumberFormat(decimal=_commonest(self._marks), suffix=self.suffix)
        found = found.with_keys(self._settings)
        dotted = (text for text in self.some_texts if re.search(r"\d[.,]\d{3}", text))
        if found.decimal or not (example := next(dotted, None)):
            return found
        return found.updated(decimal=self._mark_of_file(example))

    def _mark_of_file(self, example: str) -> DecimalMark | None:
        """Each of its marks is before three digits, as in `example`, so they may mark thousands.

        Money seldom has three decimals, and a file with semicolons seldom has decimal points.
        """
        formats = self._log.formats
        marks, file = formats.get(_MARKED, {}), formats.get((SEMICOLON_FILE, self._name))
        beside = {marks[it] for it in marks if file and formats.get((SEMICOLON_FILE, it)) == file}
        is_shown = beside == {"comma"} or (beside == {"point"} and not is_money(example))
        if is_shown and not self._settings.events:  # One name may be a column of several of those.
            return beside.pop()
        if "." in example and (file or is_money(example) or "comma" in marks.values()):
            raise HiernnError(
                f"'{self._name}' has numbers such as {example}, where the point may mark thousands. "
                "If it does, set data.decimal=comma, and if not, data.decimal=point."
            )
        return None  # Parsing takes a point for decimals, and refuses a comma.

    def time_format(self) -> TimeFormat:
        """If all of its times name one zone, that is the column's own."""
        found = self._numbers_as_times() if self.is_numeric and self.present else None
        found = found or TimeFormat(
            nature=_commonest(self._natures),
            patterns=tuple(sorted(self._patterns)),
            order=None if self._settings.date_order else self._order(),
            zone=min(self.zones, default=None) if len(self.zones) < 2 else UTC,
            has_local_buckets=len(self.zones) == 1 and UTC not in self.zones,
        )
        return found.with_keys(self._settings)

    def _numbers_as_times(self) -> TimeFormat:
        numbers = self.some_numbers
        unit = shown_unit(np.append(numbers, self._largest))
        nature: Nature = "numbers" if unit == "plain" else "dates"
        found = TimeFormat(nature=nature, unit=unit, decimal=_commonest(self._marks))
        if unit not in DIGITS and self._name not in self._settings.numeric:
            self._refuse_dates_in_digits()
        if unit == "plain":
            self._check_buckets()
        if unit not in EPOCH_UNITS:
            return found
        # Among dates of birth, a small number is a day in 1970, and not a count in a larger unit.
        seconds = np.abs(numbers) / PER_SECOND[unit]
        has_early_dates = ((seconds > _YEAR) & (seconds < RECENT[0])).any()
        units = EPOCH_UNITS[EPOCH_UNITS.index(unit) :] if has_early_dates else found.units
        return found.updated(zone=UTC, units=units)

    def _refuse_dates_in_digits(self) -> None:
        texts = {str(value).removesuffix(".0") for value in self.distinct}
        if patterns := digit_patterns(digits := sorted(filter(str.isdecimal, texts))):
            raise HiernnError(
                f"'{self._name}' has numbers such as {digits[-1]}, which would count as seconds, "
                f"but all of them are dates as {' or '.join(patterns)}. "
                f"Say which, as in data.time_format={self._name}:{patterns[0]}. If they are "
                "plain numbers, name the column in data.numeric."
            )

    def _check_buckets(self) -> None:
        """Plain numbers count as seconds. If one bucket then holds them all, they must be another unit."""
        for level in self._settings.levels:
            column, _, size = level.rpartition(":")
            bucket = Duration.parse(size) if column == self._name else None
            if bucket and bucket.unit and 0 < self._largest < bucket.seconds:
                raise HiernnError(
                    f"'{column}' holds plain numbers up to {self._largest:g}, which count as seconds, "
                    f"so {level} would make one group of them all. In data.levels, give the bucket's "
                    f"size in the numbers' own unit, as in {column}:7."
                )

    def _order(self) -> DateOrder | None:
        """The order that reads the most dates, unless the day and the month can change places."""
        most = max(self._readable.values(), default=0)
        usual, *others = (order for order in ORDERS if self._readable[order] == most)
        if others != ["ymd"]:
            return None if others else usual
        # A month's days, misread as years, spread the dates over decades. Nothing less settles it.
        spans = {order: last - first for order, (first, last) in self._extremes.items()}
        right, wrong = sorted((usual, *others), key=spans.__getitem__)
        return right if spans[wrong] > max(24 * _YEAR, 2 * spans[right]) else None


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(cells, pattern).fill_null(False))


def _commonest(counts: Counter[_Key]) -> _Key | None:
    return max(+counts, key=counts.__getitem__, default=None)
