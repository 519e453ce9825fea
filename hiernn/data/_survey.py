"""One pass over the training source's samples, to learn each field's shape and its statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    Block,
    Column,
    ReadLog,
    cutoff_rows,
    descendants,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._nesting import RowGroups, Rows, changes
from hiernn.data._parse.lists import ListFormat
from hiernn.data._parse.stats import ColumnStats
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_WIDTHS_COUNTED = 50
_MISTAKES = 0.05  # Lists that go together may differ so often, through faulty records.
_FEWEST_TELLING = 5


@dataclass
class Variation:
    """How often a long table's column changes within the groups at one depth."""

    groups: int = 0  # Only groups of several rows count.
    varying: int = 0
    example: str = ""

    def count(self, numbers: Column) -> None:
        """Add the innermost groups of a column of plain numbers."""
        for sizes in numbers.lengths[-1:]:
            values, starts = to_numpy(numbers.values), offsets_of(sizes)[:-1][sizes > 0]
            lowest, highest = (end.reduceat(values, starts) for end in (np.minimum, np.maximum))
            self.groups += int((sizes > 1).sum())
            self.varying += int((lowest != highest).sum())


@dataclass
class FieldSurvey:
    """What one field's values show.

    Attributes:
        depth: how many lists its values lie in.
        widths, width_examples: the sizes of its innermost lists, and a place that has each size.
        length_ranges: by depth, its shortest and its longest list.
        variations: by depth, if it is a column of a long table.
        unopened: if its cells are lists, the survey of them as text.
    """

    name: str
    stats: ColumnStats
    depth: int = 0
    widths: Counter[int] = field(default_factory=Counter)
    width_examples: dict[int, str] = field(default_factory=dict)
    length_ranges: dict[int, tuple[int, int]] = field(default_factory=dict)
    variations: list[Variation] = field(default_factory=list)
    unopened: "FieldSurvey | None" = None

    @property
    def steady_depth(self) -> int:
        """The outermost depth within whose groups a long table's column never changes."""
        steady = (depth for depth, found in enumerate(self.variations) if not found.varying)
        return next(steady, self.depth)

    @property
    def in_lists(self) -> bool:
        """Whether it has lists of its own, and not just a long table's rows."""
        return bool(self.widths)

    def update(self, column: Column, rows: Rows) -> None:
        if column.array.null_count == len(column.array):
            return
        if self.stats.present and self.depth != column.depth:
            reason = (
                f"has lists {column.depth} deep, but earlier records have them {self.depth} deep"
            )
            column.refuse(column.array.is_valid(), reason)
        self.depth = column.depth
        self.stats.update(column.array)
        for depth, lengths in enumerate(column.lengths):
            if len(filled := lengths[lengths > 0]):
                extremes = (filled.min(), filled.max(), *self.length_ranges.get(depth, ()))
                self.length_ranges[depth] = min(extremes), max(extremes)
        row_depth = rows.depth if self.name in rows.fields else 0
        if column.depth > row_depth:
            self._count_widths(column)
        elif row_depth:
            self._count_variations(column, rows)

    def _count_widths(self, column: Column) -> None:
        lengths = column.lengths[-1]
        if len(self.widths) > _WIDTHS_COUNTED:  # They are too varied to be vectors.
            self.widths[0] += int(np.count_nonzero(lengths))
            return
        starts = offsets_of(lengths)
        found = np.unique(lengths, return_index=True, return_counts=True)
        for width, first, count in zip(*(part.tolist() for part in found), strict=True):
            if width:
                self.widths[width] += count
                if width not in self.width_examples and len(self.width_examples) < _WIDTHS_COUNTED:
                    self.width_examples[width] = column.locate(starts[first])

    def _count_variations(self, column: Column, rows: Rows) -> None:
        self.variations = self.variations or [Variation() for _ in range(rows.depth)]
        found = changes(column, rows)
        for depth, variation in enumerate(self.variations):
            groups = RowGroups(column, found, depth)
            variation.groups += int((groups.sizes > 1).sum())
            variation.varying += int(np.count_nonzero(groups.varies))
            variation.example = variation.example or groups.first_conflict()


@dataclass
class Alignment:
    """Whether a field's lists go with a leader's, as codes and their values do.

    Attributes:
        telling: lists of which either has several values, or that differ. Two lists of one value
            would match whether or not they go together.
        example: where the first two that differ are.
    """

    telling: int = 0
    differing: int = 0
    example: str = ""

    def update(self, own: list[Column], leader: list[Column]) -> None:
        """Each is a column at every depth, from its outermost lists to its single values."""
        if not (depth := min(len(own), len(leader)) - 1):
            return
        ours, theirs = own[depth].lengths, leader[depth].lengths
        # If the levels above do not match, only the samples' totals can be compared.
        level = depth - 1 if all(map(np.array_equal, ours[:-1], theirs[:-1])) else 0
        sizes, expected, column = descendants(ours[level:]), descendants(theirs[level:]), own[level]
        is_given = to_numpy(column.array.is_valid())  # A null list stands for missing values.
        differs = is_given & (sizes != expected)
        self.telling += int((differs | (is_given & (sizes > 1))).sum())
        self.differing += int(differs.sum())
        if differs.any() and not self.example:
            at = int(differs.argmax())
            self.example = (
                f"{column.locate(at)}: field '{column.name}' has a list of {sizes[at]} "
                f"where '{leader[0].name}' has {expected[at]}"
            )

    @property
    def is_parallel(self) -> bool:
        """Whether the lists are meant to have the same lengths."""
        return self.differing <= max(_MISTAKES * self.telling, self.telling >= _FEWEST_TELLING)


class Survey:
    """Show it every block with `update`.

    Attributes:
        cells: the format of each column whose cells are lists.
        of_cutoffs: the fields that have a value for each cutoff of a history.
        times: how often the events' time changes within a long table's innermost groups.
    """

    def __init__(
        self, names: Iterable[str], settings: ReadingSettings, rows: Rows, log: ReadLog
    ) -> None:
        self.settings, self.rows, self.log = settings, rows, log
        self.fields = {name: FieldSurvey(name, ColumnStats(name, settings, log)) for name in names}
        self.cells: Mapping[str, ListFormat] = {}
        self.samples = 0
        self.of_cutoffs: set[str] = set()
        self.times = Variation()
        self._alignments: defaultdict[tuple[str, str], Alignment] = defaultdict(Alignment)

    def stats(self, name: str) -> ColumnStats:
        return self.fields[name].stats

    def update(self, block: Block) -> None:
        self.samples += len(block)
        self._survey(block, list(self.fields))
        if self.rows.depth > 1 and EVENT_TIME in block.schema.names:
            self.times.count(Column.of(block, EVENT_TIME, self.log).leaves())

    def open_cells(self, cells: Mapping[str, ListFormat], blocks: Iterable[Block]) -> None:
        """Survey the same blocks again, now that some columns are known to hold lists in their cells."""
        self.cells = cells
        if names := [name for name in self.fields if name in cells]:
            for name in names:
                stats = ColumnStats(name, self.settings, self.log)
                self.fields[name] = FieldSurvey(name, stats, unopened=self.fields[name])
            self._alignments.clear()
            for block in blocks:
                self._survey(block, names)

    def alignment(self, name: str, leader: str) -> Alignment:
        """How a field's lists match another's, at the deepest level that both have."""
        if self.of_cutoffs & {name, leader}:
            return Alignment(telling=1, differing=1)
        return self._alignments[name, leader]

    def are_parallel(self, one: FieldSurvey, other: FieldSurvey) -> bool:
        return one.depth == other.depth and self.alignment(one.name, other.name).is_parallel

    @property
    def has_repeated_rows(self) -> bool:
        """Some innermost group of a long table has several rows."""
        return any(
            found.variations[-1].groups for found in self.fields.values() if found.variations
        )

    def input_depth(self, name: str) -> int:
        """Where an input's values belong. A table's column belongs where it stops changing."""
        found, fixed = self.fields[name], self.settings.fixed_depths
        if name in fixed and not found.variations:
            raise HiernnError(
                f"data.depths is for a long table's columns, and '{name}' is not one."
            )
        # A column that has one value in all of the data shows nothing about where it belongs.
        is_constant = len(found.stats.distinct) == 1 and self.has_repeated_rows
        return min(found.depth, fixed.get(name, found.depth if is_constant else found.steady_depth))

    def _survey(self, block: Block, names: list[str]) -> None:
        if (rows := cutoff_rows(block)) is not None:
            self.of_cutoffs = self.fields.keys() & set(rows.schema.names)
        homes = {name: rows if name in self.of_cutoffs else block for name in self.fields}
        columns = {name: self._opened(Column.of(homes[name], name, self.log)) for name in homes}

        def update(name: str) -> None:
            self.fields[name].update(columns[name][-1], self.rows)

        # Arrow releases the interpreter's lock, so threads survey the fields side by side.
        with ThreadPoolExecutor(min(pa.cpu_count(), len(names))) as pool:
            list(pool.map(update, names))
        for name, leader in permutations(columns.keys() - self.of_cutoffs, 2):
            if self.fields[name].in_lists or self.fields[leader].in_lists:
                self._alignments[name, leader].update(columns[name], columns[leader])

    def _opened(self, column: Column) -> list[Column]:
        """The column at each depth, with any lists in its cells opened too."""
        if (cells := self.cells.get(column.name)) and cells.fits(column):
            column = cells.parse(column)
        return [column, *self._opened(column.descend())] if column.has_lists else [column]
