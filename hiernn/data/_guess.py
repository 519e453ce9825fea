"""The rules for what no key declares: which cells hold lists, and what kind of field a column is.

A column's name plays no part. Where the values do not settle it, a warning names the keys that do.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import shown
from hiernn.data._fields.category import Category
from hiernn.data._fields.field import Field
from hiernn.data._fields.number import Number
from hiernn.data._fields.time import Time
from hiernn.data._fields.tokens import Text
from hiernn.data._parse.lists import (
    SEPARATORS,
    ListFormat,
    any_lists,
    cells_with_keys,
    divided_by,
    divides,
    guess_lists,
)
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._parse.times import DIGITS, shown_unit
from hiernn.data._survey import FieldSurvey, Survey
from hiernn.data._tables.layout import LevelKey
from hiernn.data._targets.target import Target

_ENOUGH = 30  # Fewer numbers than this show no shape.
_FEW_CODES, _FEW_NAMES, _VOCABULARY = 100, 300, 1_000
_LONG_ID = 1e9
_CODE = re.compile(r"[A-Za-z]{1,3}[-.]?[0-9][\w.]*|[0-9]+[A-Za-z]")  # V10, 85123A


class KindGuess(NamedTuple):
    """A `doubt` completes "The column is read so, but ...", and `rivals` are what else it may be."""

    kind: type[Field]
    doubt: str = ""
    rivals: tuple[type[Field], ...] = ()


_AMOUNTS, _CODES = KindGuess(Number), KindGuess(Category)
_PERHAPS_AMOUNTS = KindGuess(Number, "its numbers may be codes or amounts", (Category,))
_PERHAPS_CODES = KindGuess(Category, _PERHAPS_AMOUNTS.doubt, (Number,))
_PERHAPS_TEXT = KindGuess(Text, "its strings may be text or names", (Category,))
_PERHAPS_NAMES = KindGuess(Category, _PERHAPS_TEXT.doubt, (Text,))


def infer_cells(survey: Survey, targets: Mapping[str, type[Target]]) -> dict[str, ListFormat]:
    """The format of each column that has lists in its cells."""
    settings, styles = survey.settings, survey.settings.list_styles
    found = {name: _guess_cells(name, survey) for name in settings.inputs if name not in styles}
    for name in styles.keys() & survey.fields.keys():
        texts = survey.stats(name).some_texts
        if not styles[name]:
            found[name] = any_lists(texts) or ListFormat(separator="|")
        elif styles[name] == "none":
            found[name] = None
        else:
            separator = SEPARATORS[styles[name]]
            found[name] = divided_by(separator, texts) if separator else ListFormat()
    has_lists = any(found.values())
    for name in settings.targets:
        if name not in found:
            found[name] = targets[name].cells(name, survey, beside_lists=has_lists)
    return {
        name: cells.updated(depth=survey.fields[name].depth, missing=tuple(settings.missing))
        for name, cells in found.items()
        if cells
    }


def _guess_cells(name: str, survey: Survey) -> ListFormat | None:
    settings, stats = survey.settings, survey.stats(name)
    if stats.is_numeric or name in settings.fixed_depths:
        return None
    texts = stats.some_texts
    if name in (*settings.sets, *settings.sequences) and not survey.fields[name].in_lists:
        return any_lists(texts)
    if name in settings.text or stats.is_time:
        return guess_lists(texts, separators="")
    if cells := guess_lists(texts):
        return cells
    # Names and addresses have commas too, so those never divide unasked.
    are_words = not any(" " in text.replace(", ", ",") for text in texts)
    for style, mark in (("bar", "|"), ("semicolon", ";"), ("comma", ",")):
        if (are_words and divides(mark, texts)) if mark == "," else divides(mark, texts) is None:
            survey.log.warn(
                f"'{name}' is not read as lists, but its cells may be lists divided by '{mark}'. "
                f"To settle it, set data.lists={name}:{style} or data.lists={name}:none."
            )
    return None


def guess_kind(
    name: str, survey: Survey, is_amount: bool | None, *, is_catalogue: bool
) -> KindGuess:
    """A target may need the column to be an amount, or not to be; or to be the names of a set."""
    found, settings = survey.fields[name], survey.settings
    stats, is_alone = found.stats, len(settings.inputs) == 1
    if stats.is_time:
        return KindGuess(Time)
    if (
        is_alone
        and settings.tokenize
        and stats.texts
        and (stats.phrases or not stats.holds_numbers)
    ):
        return KindGuess(Text)
    if not stats.holds_numbers:
        return _text_or_names(found, is_alone) if stats.texts and not is_catalogue else _CODES
    if is_amount is None and not stats.strays:
        return _times_or_numbers(found, survey)
    return _amounts_or_codes(found, settings, is_amount)


def _text_or_names(found: FieldSurvey, is_alone: bool) -> KindGuess:
    stats = found.stats
    phrases, breaks = stats.phrases / stats.present, stats.word_breaks / stats.present
    # The names of countries or products have several words too, but each comes many times.
    repeats = stats.present >= 10 * stats.texts
    if breaks >= 3:
        return _PERHAPS_TEXT if repeats and breaks < 6 else KindGuess(Text)
    if phrases <= 0.2:
        return _CODES
    if is_alone and not (repeats and found.variations):
        return _PERHAPS_TEXT if repeats else KindGuess(Text)
    if phrases >= 0.5 and stats.is_mostly_distinct and not repeats:
        return KindGuess(Text)
    is_a_short_list = repeats and len(stats.distinct) <= _FEW_NAMES
    return _CODES if is_a_short_list and not is_alone else _PERHAPS_NAMES


def _times_or_numbers(found: FieldSurvey, survey: Survey) -> KindGuess:
    """Numbers are times if they order the rows, or if all are recent times in one unit."""
    settings, numbers = survey.settings, found.stats.some_numbers
    buckets = (key.column for key in map(LevelKey.parse, settings.levels) if key.count)
    if found.name in (*settings.order_by, *buckets, settings.cutoff):
        return KindGuess(Time)
    values, doubt = np.unique(numbers), "its numbers may be times"
    falls = int((np.diff(numbers) < 0).sum())
    # They may fall where a new sample begins. A lone list of rising whole numbers is a set of ids.
    rise = falls < survey.samples and len(numbers) - 1 - falls >= max(_ENOUGH, 1.5 * falls)
    may_be_ids = found.in_lists and not found.stats.has_fractions and len(settings.inputs) == 1
    unit, other = shown_unit(values), _amounts_or_codes(found, settings, None)
    is_recent = unit != "plain" and unit == shown_unit(values[:1])
    if is_recent and (rise or unit in DIGITS) and len(values) > 5:
        return KindGuess(Time)
    if is_recent and (rise or unit in DIGITS or not falls or 2 * len(values) > len(numbers)):
        return KindGuess(Time, doubt, (other.kind,))  # Long ids would recur.
    if is_recent or (rise and not may_be_ids):
        is_a_counter = rise and other == _PERHAPS_CODES and not found.stats.types & {pa.string()}
        return KindGuess(Number if is_a_counter else other.kind, doubt, (Time,))
    return other


def _amounts_or_codes(
    found: FieldSurvey, settings: ReadingSettings, is_amount: bool | None
) -> KindGuess:
    stats, is_regular = found.stats, len(found.widths) == 1
    if is_amount or (settings.vectors and is_regular):
        return _AMOUNTS
    if stats.padded or (
        not stats.has_fractions and (is_amount is False or found.name in settings.levels)
    ):
        return _CODES
    if stats.strays:
        return _beside_words(stats)
    if stats.has_fractions:
        return _of_fractions(stats)
    values, counts = np.unique(stats.some_numbers, return_counts=True)
    guess = _of_whole_numbers(values, counts, in_lists=found.in_lists)
    if (
        pa.string() in stats.types
    ):  # Their file says that they are strings, so only a clear shape counts.
        return (
            _PERHAPS_AMOUNTS
            if guess == _AMOUNTS
            else _PERHAPS_CODES
            if guess.kind is Number
            else _CODES
        )
    if (
        pa.uint8() in stats.types
        or stats.are_floats
        or (is_regular and _are_pixels(values, counts))
    ):
        are_ids = guess == _CODES and len(values) > 2 and not found.in_lists
        return _PERHAPS_AMOUNTS if are_ids else _AMOUNTS
    return guess


def _beside_words(stats: ColumnStats) -> KindGuess:
    """A few words among fractions are mistakes, which parsing then reports. Others show codes."""
    strays = stats.strays
    are_codes = 2 * sum(bool(_CODE.fullmatch(stray)) for stray in strays) > len(strays)
    if are_codes and len(strays) > 1:
        return _CODES
    are_many = strays.total() > max(1, stats.present / 50) and len(stats.distinct) < _FEW_CODES
    if stats.has_fractions and not (are_codes or are_many):
        return _of_fractions(stats)
    doubt = f"its values are numbers, except for some such as {shown(min(strays))}"
    return KindGuess(Category, doubt, (Number,))


def _of_fractions(stats: ColumnStats) -> KindGuess:
    """They are amounts, unless they look like the diagnoses 250.00 and 401.9."""
    texts, is_quoted = stats.some_texts, pa.string() in stats.types
    # A program writes numbers either all with the same decimals, or all with no final zero.
    decimals = {len(text.partition(".")[2]) for text in texts}
    is_uneven = len(decimals) > 1 and any(re.search(r"\.[0-9]+0$", text) for text in texts)
    if is_uneven + is_quoted + _have_one_width(stats.some_numbers) >= 2:
        return _PERHAPS_CODES
    return _PERHAPS_AMOUNTS if is_quoted else _AMOUNTS


def _of_whole_numbers(values: np.ndarray, counts: np.ndarray, *, in_lists: bool) -> KindGuess:
    """Amounts that are close are about equally common, and the extreme ones are rare. A code's
    frequency has nothing to do with its neighbour's. Numbers `in_lists` are more often tokens.
    """
    total, negatives = counts.sum(), values[values < -1].tolist()
    if negatives and negatives[0] > -_LONG_ID and not (in_lists and negatives == [-100]):
        return _AMOUNTS
    if {*values} <= {0, 1} or (len(values) <= 2 and total >= _ENOUGH):
        return _CODES  # A category of two values can do all that a number can.
    span = values[-1] - values[0]
    is_dense, repeats = 2 * len(values) > span + 1, total >= 2 * len(values)
    if total < _ENOUGH:
        are_codes = in_lists or (is_dense and values[0] < 10) or _have_one_width(values)
        return _PERHAPS_CODES if are_codes else _PERHAPS_AMOUNTS

    tenth, logs = len(values) // 10, np.log(counts)
    has_thin_ends = tenth > 1 and max(counts[:tenth].sum(), counts[-tenth:].sum()) < 0.03 * total
    thins_out = counts[values > values[0] + span / 2].sum() < 0.06 * total
    # Neighbours differ by more than chance would make them, and as much as any two values do.
    is_uneven = (np.diff(counts) ** 2).sum() > 3 * (counts[1:] + counts[:-1]).sum()
    is_rough = is_uneven and np.mean(np.diff(logs) ** 2) > 0.7 * logs.var()
    is_catalogue = len(values) > _VOCABULARY and (
        repeats if in_lists else is_dense and not has_thin_ends
    )
    if is_rough or is_catalogue:
        # People round amounts, and shops have favourite prices.
        if not in_lists and (has_thin_ends or (thins_out and not is_dense)):
            return _PERHAPS_AMOUNTS
        return _CODES if in_lists or is_dense or _have_one_width(values) else _PERHAPS_CODES
    if has_thin_ends or _gather_in_the_middle(values, counts):
        return _AMOUNTS
    if in_lists:
        return _CODES if is_dense and values[0] < len(values) and not thins_out else _PERHAPS_CODES
    if not repeats:  # A category of such values would be unknown in any new sample.
        return _PERHAPS_AMOUNTS if is_dense or _have_one_width(values) else _AMOUNTS
    if thins_out:
        return _AMOUNTS
    is_numbered = values[0] <= 1 or len(values) <= 10 or _have_one_width(values)
    return _PERHAPS_CODES if is_numbered or values[-1] >= _LONG_ID else _PERHAPS_AMOUNTS


def _gather_in_the_middle(values: np.ndarray, counts: np.ndarray) -> bool:
    low, high = np.percentile(values.repeat(counts), [25, 75])
    tail = min(low - values[0], values[-1] - high)
    # With an even spread the middle half covers half of the range, give or take chance.
    widest = min(0.36, 0.5 - 1.7 / counts.sum() ** 0.5) * (values[-1] - values[0])
    return bool(high - low < widest and tail > 0.4 * (high - low) > 0)


def _have_one_width(numbers: np.ndarray) -> bool:
    """All have the same number of digits, and at least three, as many kinds of code do."""
    if not len(numbers) or numbers.min() < 100:
        return False
    return len(str(int(numbers.min()))) == len(str(int(numbers.max())))


def _are_pixels(values: np.ndarray, counts: np.ndarray) -> bool:
    """They fill the range of a byte, or a smaller one with a pile at each end."""
    if len(values) < 10 or values[0] != 0 or values[-1] > 255:
        return False
    piles_up = min(counts[0], counts[-1]) > 2 * np.median(counts)
    return bool(values[-1] == 255 or (piles_up and 2 * len(values) > values[-1] + 1))


def adapted_cells(survey: Survey, schema: Any) -> dict[str, ListFormat]:
    return cells_with_keys(schema.cells, survey.settings)
