"""What a store holds for splitting: each sample's value of `data.split_by`, and each group's time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import EVENT_TIME, Column, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._nesting import Nesting
from hiernn.data._parse.names import NameFormat, hash_names
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.times import DIGITS, TimeFormat, shown_unit
from hiernn.data._samples import (
    GROUP_ENDS,
    GROUP_PARTS,
    GROUP_STARTS,
    SPLIT_GROUP,
    SPLIT_NUMBER,
    SPLIT_PART,
    SPLIT_TIME,
    Part,
)
from hiernn.data._schema import Schema
from hiernn.data._survey import Survey
from hiernn.data._tables.layout import LevelKey, ordering_columns

# A sample's part is stored as its place in `SPLITS`, or as -1 if it has none.
PART_SPELLINGS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev", "tuning"), 1),
    **dict.fromkeys(("test", "testing", "held_out", "held-out", "heldout", "holdout"), 2),
}


class SplitColumn(NamedTuple):
    name: str  # In the store. It says what the values are.
    read: Callable[[Nesting], np.ndarray]


def split_column(name: str, survey: Survey, *, is_forecast: bool) -> SplitColumn:
    stats, spelling = survey.stats(name), NameFormat(missing=tuple(survey.settings.missing))
    meaning = survey.settings.split_as or _suggested_meaning(name, survey)
    if meaning == "time":
        return SplitColumn(SPLIT_TIME, partial(_latest, name, stats.time_format()))
    if meaning == "numbers":
        return SplitColumn(SPLIT_NUMBER, partial(_latest, name, stats.number_format()))
    if meaning == "parts":
        depth = int(is_forecast and survey.fields[name].steady_depth > 0)
        return SplitColumn((SPLIT_PART, GROUP_PARTS)[depth], partial(_parts, name, spelling, depth))
    return SplitColumn(SPLIT_GROUP, partial(_group_hashes, name, spelling))


def _suggested_meaning(name: str, survey: Survey) -> str:
    """The first rule that holds decides. `are_times` judges "numbers" later, when all are at hand."""
    stats, settings = survey.stats(name), survey.settings
    if stats.is_time or name in (settings.cutoff, *settings.order_by, *settings.time):
        return "time"
    words = {str(value).strip().lower() for value in stats.distinct}
    named = {PART_SPELLINGS[word] for word in words if word in PART_SPELLINGS}
    # One such word among many others is a name like them, as "train" is among vehicles.
    if len(named) > 1 or (named and len(words) <= 2):
        return "parts"
    outermost = [LevelKey.parse(level).column for level in settings.levels[:1]]
    has_only_numbers = stats.numbers == stats.texts and pa.bool_() not in stats.types
    if not has_only_numbers or stats.padded or name in (settings.id, *outermost):
        return "groups"
    # A number that changes within a sample cannot name the sample's group.
    return "time" if survey.fields[name].steady_depth else "numbers"


def are_times(numbers: np.ndarray, *, has_folds: bool) -> bool:
    """Whether the samples' numbers in `data.split_by` can only be meant as times."""
    known = numbers[np.isfinite(numbers)]
    if len(distinct := np.unique(known)) < 2:
        return False
    # Numbers that never repeat keep no samples together, so only their order can be meant.
    if len(distinct) == len(known) and not has_folds:
        return True
    # Long ids can be as large as a count of seconds. Times that often repeat are round ones.
    are_round = shown_unit(distinct) in DIGITS or not (np.diff(distinct) % 60).any()
    return look_like_dates(distinct) and (are_round or 2 * len(distinct) >= len(known))


def look_like_dates(rising: np.ndarray) -> bool:
    """Whether numbers are all counts since 1970 in one unit, or all like 20241231."""
    return shown_unit(rising[:1]) == shown_unit(rising) != "plain"


def _latest(name: str, writing: NumberFormat, nesting: Nesting) -> np.ndarray:
    """Each sample's largest value, or minus infinity if it has none."""
    column = Column.of(nesting.block, name, nesting.log).leaves()
    latest = np.full(len(nesting.block), -np.inf)
    np.fmax.at(latest, column.owners(), writing.parse(column))
    return latest


def _group_hashes(name: str, spelling: NameFormat, nesting: Nesting) -> np.ndarray:
    return hash_names(spelling.parse(nesting.values(name, 0).values).fill_null("").to_pylist())


def _parts(name: str, spelling: NameFormat, depth: int, nesting: Nesting) -> np.ndarray:
    column = nesting.values(name, depth)
    words = pc.utf8_lower(pc.utf8_trim_whitespace(spelling.parse(column.values)))
    places = to_numpy(pc.index_in(words, pa.array(list(PART_SPELLINGS))).fill_null(-1))
    column.refuse(
        (places < 0) & to_numpy(words.is_valid()),
        "is {}, where data.split_by expects train, val or test. If its values name groups of "
        "samples, set data.split_as=groups",
    )
    return np.array([*PART_SPELLINGS.values(), -1], np.int8)[places]


@dataclass(frozen=True)
class GroupTimes:
    """The column that has the times. `depth` is that of an input, or None if it orders a table."""

    name: str
    format: TimeFormat
    depth: int | None = None

    @classmethod
    def find(cls, schema: Schema, settings: ReadingSettings) -> Self | None:
        """The column that orders the rows, or else an input. Dates go before plain numbers."""
        if not schema.is_forecast or settings.cutoff:
            return None
        has_rows = schema.table.levels and schema.leading_field.depth
        ordering = schema.table.event_time.columns(ordering_columns(settings)) if has_rows else []
        found = [cls(name, schema.table.time_format(name)) for name in ordering[:1]]
        found += [
            cls(field.name, field.format, field.depth)
            for field in schema.fields
            if field.depth and isinstance(field.format, TimeFormat)
        ]
        return min(found, key=lambda times: times.format.unit == "plain", default=None)

    def read(self, nesting: Nesting) -> dict[str, Part]:
        """Both are NaN for a group that has no time."""
        if self.depth is None:
            column = Column.of(nesting.block, EVENT_TIME, nesting.log).leaves()
            seconds = to_numpy(column.values)
        else:
            column = nesting.values(self.name, self.depth)
            seconds = self.format.parse(column)
        owners = column.owners(1)
        starts, ends = np.full((2, column.lengths[0].sum()), np.nan)
        np.fmin.at(starts, owners, seconds)
        np.fmax.at(ends, owners, seconds)
        return {GROUP_STARTS: Part("1", starts), GROUP_ENDS: Part("1", ends)}
