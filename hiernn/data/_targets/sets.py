"""A set of classes at each place, written as a list, as a vector of 0 and 1, or as a cell like `a|b`.

A batch has a row of 0 and 1 for each place, or a row of NaN if the place is unlabelled.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    UNTYPED,
    Column,
    descendants,
    lengths_of,
    sum_within,
    to_numpy,
)
from hiernn.data._fields.field import Field
from hiernn.data._limits import MOST_CATALOGUE, MOST_CLASSES
from hiernn.data._nesting import Nesting
from hiernn.data._parse.lists import ListFormat, any_lists, guess_brackets
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._samples import Parts
from hiernn.data._splits.strata import Strata, class_strata
from hiernn.data._stored import Stored
from hiernn.data._survey import Survey
from hiernn.data._targets.classes import CategoricalTarget, naming_of, ranked
from hiernn.data._targets.target import Choices, Outputs, Target
from hiernn.ragged import ranges


class SetTarget(CategoricalTarget):
    """`width` is that of a vector of 0 and 1. `separator` divides the cells of a model of format 1."""

    kind: str = "set"
    separator: str | None = None

    @classmethod
    def cells(cls, name: str, survey: Survey, *, beside_lists: bool) -> ListFormat | None:
        found = survey.fields[name]
        texts = found.evidence.some_texts
        return guess_brackets(texts) if found.in_lists else any_lists(texts)

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        found = survey.fields[name]
        evidence, depth = found.evidence, (found.unopened or found).steady_depth
        # Lists of one size that hold only 0 and 1 mark each class by position, and do not name it.
        marks = {"0", "1"} if found.unopened else {0, 1}
        is_binary = evidence.distinct <= marks and len(found.widths) == 1 and max(found.widths) > 1
        if survey.settings.target_shift:  # A forecast takes all of a group's values.
            depth = min(1, found.depth)
        elif not found.unopened and depth == found.depth:  # The sets are the innermost lists.
            depth = max(0, depth - 1)
        naming = naming_of(evidence)
        if is_binary:
            naming.update(label_type="integer", spellings={})
        return cls(
            name=found.name,
            depth=survey.settings.fixed_depths.get(found.name, depth),
            width=max(found.widths) if is_binary else 0,
            **naming,
        )

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        nodes = nesting.nodes(self.name, self.depth)
        leaves = nodes.leaves()
        sizes = descendants((np.ones(len(nodes.values), np.int64), *leaves.lengths[nodes.depth :]))
        cells = nesting.cells.get(self.name)
        if has_cells := cells is not None and cells.fits(leaves):
            leaves = nesting.lists(leaves)
        members = leaves.values if has_cells else self.format.parse(leaves.values)
        given = sum_within(to_numpy(members.is_valid()), sizes)
        # An empty set is a label, and a null is not.
        is_known = to_numpy(nodes.values.is_valid()) & ((given > 0) | (sizes == 0))
        if has_cells:
            depth, leaves = leaves.depth, leaves.leaves()
            sizes, members = (
                descendants((sizes, *leaves.lengths[depth:])),
                self.format.parse(leaves.values),
            )
        if self.width:
            is_odd = is_known & (sum_within(to_numpy(members.is_valid()), sizes) != self.width)
            nodes.refuse(is_odd, f"is {{}}, where {self.width} values of 0 or 1 are expected")
            members = _marked_positions(leaves, members, sizes)
        elif self.separator:
            members, counts = self._split(members)
            sizes = sum_within(counts, sizes)
        codes, sizes = (
            dictionary.encode(members.drop_null()),
            sum_within(to_numpy(members.is_valid()), sizes),
        )
        most = MOST_CATALOGUE if self.shift else MOST_CLASSES
        nodes.refuse(sum_within(codes >= most, sizes) > 0, f"passes the limit of {most:,} classes")
        return {"codes": codes, "sizes": sizes, "known": is_known}

    def count_unlabelled(self, stored: Stored) -> int:
        return sum(int((~is_known).sum()) for is_known in stored.pieces("known"))

    def base_rate(self, stored: Stored, labelled: int) -> str:
        return f"the mean set has {stored.code_counts().sum() / labelled:.3g} members"

    def strata(self, stored: Stored) -> Strata:
        def find(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
            sizes = parts["sizes"]
            empty = np.flatnonzero(parts["known"] & (sizes == 0))
            places = np.append(np.arange(len(sizes)).repeat(sizes), empty)
            return places, np.append(parts["codes"], np.full(len(empty), -1))

        return class_strata(stored, find, shift=self.shift)

    def is_labelled(self, parts: Parts) -> np.ndarray:
        return parts["known"]

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        marks = np.zeros((len(parts["sizes"]), classes), np.float32)
        marks[np.arange(len(marks)).repeat(parts["sizes"]), parts["codes"]] = 1
        marks[~parts["known"]] = np.nan
        return marks

    def describe(self) -> str:
        divided = f" divided by '{self.separator}'" if self.separator else ""
        return f"a set of {self.outputs:,} classes{divided}"

    def readable(self, array: np.ndarray) -> list[str]:
        return [
            "-" if np.isnan(row[0]) else "{" + " ".join(map(self._spelled, row.nonzero()[0])) + "}"
            for row in array
        ]

    def _predictions(self, outputs: Outputs, choices: Choices) -> list[object]:
        order, chances = ranked(outputs, choices)
        is_chosen = chances >= (0.5 if choices.threshold is None else choices.threshold)
        if outputs.path is not None and choices.threshold is None:
            is_chosen = np.take_along_axis(outputs.path, order, 1)
        rows = zip(order, is_chosen, strict=True)
        return [[self.labels[place] for place in places[marks]] for places, marks in rows]

    def _prediction_type(self, label: pa.DataType) -> pa.DataType:
        return pa.list_(label)

    def _split(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """This also takes a list as pandas writes it into a cell, with brackets and quotes."""
        cells = pc.replace_substring_regex(cells.fill_null(""), r"^\[(.*)\]$", r"\1")
        lists = pc.split_pattern(cells, self.separator)
        pieces = pc.utf8_trim_whitespace(lists.flatten())
        pieces = pc.replace_substring_regex(pieces, """^['"](.*)['"]$""", r"\1").cast(UNTYPED)
        return NameFormat(missing=("", *self.format.missing)).parse(pieces), lengths_of(lists)


def _marked_positions(leaves: Column, marks: pa.Array, sizes: np.ndarray) -> pa.Array:
    is_on = to_numpy(pc.is_in(marks, pa.array(["1", "true"])))
    is_off = to_numpy(pc.is_in(marks, pa.array(["0", "false", None])))
    leaves.refuse(~is_on & ~is_off, "is {}, where 0 or 1 is expected")
    return pa.array(ranges(np.zeros_like(sizes), sizes), mask=~is_on).cast(pa.string())
