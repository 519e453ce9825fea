"""One pass over a source's samples, to learn each field's shape and gather evidence of its type."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pyarrow as pa

from hiernn.data._alignment import Alignment, Shape
from hiernn.data._alongside import is_small
from hiernn.data._blocks import (
    UNTYPED,
    Block,
    Column,
    Journal,
    cutoff_rows,
    descendants,
    is_text,
    sum_within,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._tables.rows import RowGroups, Rows, equality_codes
from hiernn.data._values.evidence import Evidence
from hiernn.data._values.lists import ListFormat
from hiernn.data._values.numerals import Numerals
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_WIDTHS_COUNTED = 50


@dataclass
class Variation:
    """How often a long table's column changes within the groups at one depth."""

    groups: int = 0  # Only groups of several rows count.
    varying: int = 0
    example: str = ""


@dataclass
class FieldSurvey:
    """What one field's values show.

    Attributes:
        depth: how many lists its values lie in.
        widths, width_examples: the sizes of its innermost lists, and a place that has each size.
        length_ranges: by depth, its shortest and its longest list.
        variations: by depth, if it is a column of a long table whose depth is yet to be found.
        numerals: what its numbers show, if its kind is to be guessed.
        unopened: if its cells are lists, the survey of them as text.
    """

    name: str
    evidence: Evidence
    depth: int = 0
    widths: Counter[int] = field(default_factory=Counter)
    width_examples: dict[int, str] = field(default_factory=dict)
    length_ranges: dict[int, tuple[int, int]] = field(default_factory=dict)
    variations: list[Variation] = field(default_factory=list)
    numerals: Numerals | None = None
    unopened: "FieldSurvey | None" = None

    @property
    def steady_depth(self) -> int:
        """The outermost depth within whose groups a long table's column never changes."""
        steady = (depth for depth, found in enumerate(self.variations) if not found.varying)
        return next(steady, self.depth)

    @property
    def holds_numbers(self) -> bool:
        """Whether most of its values are numbers, or are written as numbers."""
        evidence = self.evidence
        has_numbers = evidence.numbers > 0 or not evidence.types & {pa.string(), UNTYPED}
        return evidence.is_numeric and has_numbers and pa.bool_() not in evidence.types

    @property
    def in_lists(self) -> bool:
        """Whether it has lists of its own, and not just a long table's rows."""
        return bool(self.widths)


class Survey:
    """Show it every block with `update`.

    Args:
        of_names: the columns that a model reads only as names or text.

    Attributes:
        is_training: the source is the one that a schema is inferred from.
        are_amounts: for an input that the task needs to be numbers, or not to be, which it is.
        catalogues: the columns of sets that are yet to come. As inputs, too, they hold names.
        of_cutoffs: the fields that have a value for each cutoff of a history.
    """

    def __init__(
        self,
        names: Iterable[str],
        settings: ReadingSettings,
        rows: Rows,
        journal: Journal,
        *,
        is_training: bool = False,
        of_names: Collection[str] = (),
    ) -> None:
        self._of_names = of_names
        self.settings, self.rows, self.journal = settings, rows, journal
        self.is_training = is_training
        self.tokenizer: str | None = None  # Text fields take that of `model.pretrained`.
        self.are_amounts: dict[str, bool] = {}
        self.catalogues: set[str] = set()
        self.fields = {name: self._fresh(name) for name in names}
        self.cells: Mapping[str, ListFormat] = {}
        self.samples = 0
        self.of_cutoffs: set[str] = set()
        self.has_repeated_rows = False  # Some innermost group of a long table has several rows.
        self._alignments: defaultdict[tuple[str, str], Alignment] = defaultdict(Alignment)

    def evidence(self, name: str) -> Evidence:
        return self.fields[name].evidence

    def update(self, block: Block) -> None:
        self.samples += len(block)
        self._survey(block, list(self.fields))

    def open_cells(self, cells: Mapping[str, ListFormat], blocks: Iterable[Block]) -> None:
        """Survey the same blocks again, now that some columns are known to hold lists in their cells."""
        self.cells = cells
        if names := [name for name in self.fields if name in cells]:
            self.fields |= {name: self._fresh(name, self.fields[name]) for name in names}
            self._alignments.clear()
            for block in blocks:
                self._survey(block, names)

    def alignment(self, name: str, leader: str) -> Alignment:
        """How a field's lists match another's, at the deepest level that both have."""
        if self.of_cutoffs & {name, leader}:
            return Alignment(lists=1, telling=1, differing=1)
        return self._alignments[name, leader]

    def _fresh(self, name: str, unopened: FieldSurvey | None = None) -> FieldSurvey:
        is_guessed = self.is_training and name in self.settings.inputs
        numerals = Numerals(tuple(self.settings.missing)) if is_guessed else None
        evidence = Evidence(name, self.settings, self.journal, holds_names=name in self._of_names)
        return FieldSurvey(name, evidence, numerals=numerals, unopened=unopened)

    def _survey(self, block: Block, names: list[str]) -> None:
        if (rows := cutoff_rows(block)) is not None:
            self.of_cutoffs = self.fields.keys() & set(rows.schema.names)
        shapes = {
            name: Shape(
                Column.of(rows if name in self.of_cutoffs else block, name, self.journal),
                self.cells.get(name),
            )
            for name in self.fields
        }
        # Arrow releases the interpreter's lock, so threads survey the fields side by side.
        with ThreadPoolExecutor(min(pa.cpu_count(), len(names))) as pool:
            each = map if is_small(block) else pool.map
            list(each(self._survey_field, (shapes[name].leaves for name in names)))
        for name, leader in permutations(
            shapes.keys() - self.of_cutoffs if self.is_training else (), 2
        ):
            if self.fields[name].in_lists or self.fields[leader].in_lists:
                self._alignments[name, leader].update(shapes[name], shapes[leader])

    def input_depth(self, name: str) -> int:
        """Where an input's values belong. A table's column belongs where it stops changing."""
        found, fixed = self.fields[name], self.settings.fixed_depths
        if name in fixed and not found.variations:
            raise HiernnError(
                f"data.depths is for a long table's columns, and '{name}' is not one."
            )
        # A column that has one value in all of the data shows nothing about where it belongs.
        is_constant = len(found.evidence.distinct) == 1 and self.has_repeated_rows
        return min(found.depth, fixed.get(name, found.depth if is_constant else found.steady_depth))

    def _survey_field(self, column: Column) -> None:
        survey = self.fields[column.name]
        if column.values.null_count == len(column.values):
            return
        if survey.evidence.present and survey.depth != column.depth:
            first = int(np.argmax(to_numpy(column.values.is_valid())))
            column.fail(
                first,
                f"has lists {column.depth} deep, but earlier records have them {survey.depth} deep",
            )
        survey.depth = column.depth
        survey.evidence.update(column.encoded if is_text(column.values) else column.values)
        evidence = survey.evidence
        if survey.numerals and evidence.is_numeric and pa.bool_() not in evidence.types:
            sizes = descendants((np.ones(len(column.origins), np.int64), *column.lengths))
            survey.numerals.update(column, sizes)
        for depth, lengths in enumerate(column.lengths):
            if len(filled := lengths[lengths > 0]):
                extremes = (filled.min(), filled.max(), *survey.length_ranges.get(depth, ()))
                survey.length_ranges[depth] = min(extremes), max(extremes)
        row_depth = self.rows.depth if survey.name in self.rows.fields else 0
        if column.depth > row_depth:
            _survey_widths(survey, column)
        elif row_depth and (self.is_training or survey.name == self.settings.split_by):
            self._survey_rows(survey, column)

    def _survey_rows(self, survey: FieldSurvey, column: Column) -> None:
        self.has_repeated_rows |= bool((column.lengths[-1] > 1).any())
        survey.variations = survey.variations or [Variation() for _ in range(self.rows.depth)]
        codes = equality_codes(column, self.rows)
        for depth, variation in enumerate(survey.variations):
            groups = RowGroups(column, codes, depth, self.rows)
            variation.groups += int((groups.sizes > 1).sum())
            variation.varying += int(np.count_nonzero(sum_within(groups.differs, groups.sizes)))
            variation.example = variation.example or groups.first_conflict()


def _survey_widths(survey: FieldSurvey, column: Column) -> None:
    lengths = column.lengths[-1]
    if len(survey.widths) > _WIDTHS_COUNTED:  # They are too varied to be vectors.
        survey.widths[0] += int(np.count_nonzero(lengths))
        return
    starts, found = offsets_of(lengths), np.unique(lengths, return_index=True, return_counts=True)
    for width, first, count in zip(*(part.tolist() for part in found), strict=True):
        if width:
            survey.widths[width] += count
            if width not in survey.width_examples and len(survey.width_examples) < _WIDTHS_COUNTED:
                survey.width_examples[width] = column.locate(starts[first])
