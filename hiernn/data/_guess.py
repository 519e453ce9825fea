"""The rules for what no key declares: which cells hold lists, and what kind of field a column is.

A column's name plays no part. Where the values do not settle it, a warning names the keys that do.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data._drift import shown
from hiernn.data._fields.field import Field
from hiernn.data._fields.number import Number
from hiernn.data._fields.time import Time
from hiernn.data._fields.tokens import Category, Text
from hiernn.data._parse.lists import (
    SEPARATORS,
    ListFormat,
    any_lists,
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
    if name in (*settings.text, *settings.embedders) or stats.is_time:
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
    if is_alone and settings.tokenize and (stats.phrases or stats.texts > 2 * stats.numbers):
        return KindGuess(Text)
    if not stats.holds_numbers:
        return _of_strings(found, is_alone) if stats.texts and not is_catalogue else _CODES
    if is_amount is None and not stats.strays:
        buckets = (key.column for key in map(LevelKey.parse, settings.levels) if key.count)
        if name in (*settings.order_by, *buckets, settings.cutoff):
            return KindGuess(Time)
        if guess := _of_recent_times(stats.some_numbers):
            return guess
    has_features = "features" in settings.axes and found.depth == len(settings.axes) - 1
    if is_amount or has_features or (settings.vectors and len(found.widths) == 1):
        return _AMOUNTS
    names_groups = is_amount is False or name in settings.levels
    if stats.padded or (names_groups and not stats.has_fractions):
        return _CODES
    if stats.suffix:
        return _AMOUNTS
    if stats.strays and (guess := _beside_words(stats)):
        return guess
    return _of_fractions(stats) if stats.has_fractions else _of_whole_numbers(found)


def _of_strings(found: FieldSurvey, is_alone: bool) -> KindGuess:
    """Text has several words. So may the names of countries or products, but each comes many times."""
    stats = found.stats
    phrases, breaks = stats.phrases / stats.present, stats.word_breaks / stats.present
    repeats = stats.present >= 10 * stats.texts
    if breaks >= 3 or (is_alone and phrases > 0.2 and not (repeats and found.variations)):
        return _PERHAPS_TEXT if repeats and breaks < 6 else KindGuess(Text)
    if phrases <= 0.2 or (repeats and len(stats.distinct) <= _FEW_NAMES and not is_alone):
        return _CODES
    is_text = phrases >= 0.5 and stats.is_mostly_distinct and not repeats
    return KindGuess(Text) if is_text else _PERHAPS_NAMES


def _of_recent_times(numbers: np.ndarray) -> KindGuess | None:
    """If all are recent times in one unit. Long ids may be too, but they recur and are not round."""
    values, doubt = np.sort(pa.array(numbers).unique()), "its numbers may be times or ids"
    unit = shown_unit(values)
    if unit == "plain" or unit != shown_unit(values[:1]):
        return None
    if unit in DIGITS or 2 * len(values) > len(numbers) or not (values % 60).any():
        return KindGuess(Time) if len(values) > 5 else KindGuess(Time, doubt, (Category, Number))
    return KindGuess(Category, doubt, (Time,))


def _beside_words(stats: ColumnStats) -> KindGuess | None:
    """Words among numbers show codes; but a few among fractions are mistakes, which parsing reports."""
    strays = stats.strays
    are_codes = 2 * sum(bool(_CODE.fullmatch(stray)) for stray in strays) > len(strays)
    if are_codes and len(strays) > 1:
        return _CODES
    are_many = strays.total() > max(1, stats.present / 50) and len(stats.distinct) < _FEW_CODES
    if stats.has_fractions and not (are_codes or are_many):
        return None
    doubt = f"its values are numbers, except for some such as {shown(min(strays))}"
    return KindGuess(Category, doubt, (Number,))


def _of_fractions(stats: ColumnStats) -> KindGuess:
    """They are amounts, unless they look like the diagnoses 250.00 and 401.9."""
    texts, is_quoted = stats.some_texts, pa.string() in stats.types
    # A program writes numbers either all with the same decimals, or all with no final zero.
    decimals = {len("".join(re.findall(r"\.([0-9]+)", text))) for text in texts}
    is_uneven = len(decimals) > 1 and any(re.search(r"\.[0-9]+0$", text) for text in texts)
    numbers = stats.some_numbers
    hardly_repeat = _ENOUGH <= len(numbers) < 2 * len(pa.array(numbers).unique())
    may_be_codes = is_quoted and not hardly_repeat
    if is_uneven + may_be_codes + _have_one_width(numbers) >= 2:
        return _PERHAPS_CODES
    return _PERHAPS_AMOUNTS if may_be_codes else _AMOUNTS


def _of_whole_numbers(found: FieldSurvey) -> KindGuess:
    """Amounts have a usual size, and close ones are about equally common. Codes have no order.

    Numbers in lists of their own, or in quotes, are more often tokens, so they need a clear sign.
    """
    stats = found.stats
    numbers, is_quoted = stats.some_numbers, pa.string() in stats.types
    values, counts = np.unique(numbers, return_counts=True)
    repeats, negatives = len(numbers) >= 2 * len(values), values[values < -1]
    may_be_tokens = found.in_lists or (is_quoted and (repeats or len(numbers) < _ENOUGH))
    are_pixels = len(found.widths) == 1 and _are_pixels(values, counts)
    is_padded = found.in_lists and negatives.tolist() == [-100]  # torch fills lists with this.
    if are_pixels or pa.uint8() in stats.types or (stats.are_floats and not is_quoted):
        return _AMOUNTS
    if len(negatives) and negatives[0] > -_LONG_ID and not is_padded:
        return _AMOUNTS
    if {*values} <= {0, 1} or (len(values) <= 2 and len(numbers) >= _ENOUGH):
        return _CODES  # A category of two values can do all that a number can.
    least, low, high, most = np.percentile(numbers, [0, 25, 75, 100])
    is_numbered = 2 * len(values) > most - least + 1 and (least <= 1 or most <= 10)
    looks_like_codes = is_numbered or _have_one_width(values) or most >= _LONG_ID
    if len(numbers) < _ENOUGH:
        return _PERHAPS_CODES if may_be_tokens or looks_like_codes else _PERHAPS_AMOUNTS

    # Neighbours' counts differ by more than chance would make them, and as much as any two do.
    is_uneven = (np.diff(counts) ** 2).sum() > 3 * (counts[1:] + counts[:-1]).sum()
    is_rough = is_uneven and np.mean(np.diff(np.log(counts)) ** 2) > 0.7 * np.log(counts).var()
    # With an even spread, the middle half would cover half of the range, give or take chance.
    is_bunched = high - low < min(0.36, 0.5 - 1.7 / len(numbers) ** 0.5) * (most - least)
    has_two_tails = is_bunched and min(low - least, most - high) > 0.4 * (high - low) > 0
    is_catalogue = len(values) > _VOCABULARY and (is_numbered or (may_be_tokens and repeats))
    if is_rough or (is_catalogue and not has_two_tails):
        if may_be_tokens or looks_like_codes:
            return _CODES
        return _PERHAPS_AMOUNTS if is_bunched else _PERHAPS_CODES  # People round amounts.
    if may_be_tokens:
        is_vocabulary = least < len(values) and most < 2 * len(values) and not is_bunched
        return _AMOUNTS if has_two_tails else _CODES if is_vocabulary else _PERHAPS_CODES
    if is_bunched:  # So are ids that go from the commonest to the rarest.
        return _PERHAPS_AMOUNTS if least <= 1 and most > _VOCABULARY else _AMOUNTS
    if not repeats:  # As a category, a new sample's values would be unknown.
        return _PERHAPS_AMOUNTS if looks_like_codes else _AMOUNTS
    is_counter = np.mean(np.diff(numbers) > 0) > 0.75
    return _PERHAPS_CODES if looks_like_codes and not is_counter else _PERHAPS_AMOUNTS


def _are_pixels(values: np.ndarray, counts: np.ndarray) -> bool:
    """They fill the range of a byte, or a smaller one with a pile at each end."""
    if len(values) < 10 or values[0] != 0 or values[-1] > 255:
        return False
    return bool(values[-1] == 255 or min(counts[0], counts[-1]) > 2 * np.median(counts))


def _have_one_width(numbers: np.ndarray) -> bool:
    """All have the same number of digits, and at least three, as many kinds of code do."""
    if not len(numbers) or numbers.min() < 100:
        return False
    return len(str(int(numbers.min()))) == len(str(int(numbers.max())))
