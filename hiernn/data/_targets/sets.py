"""Targets that have a set of classes at each place."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import Column, descendants, sum_within, to_numpy
from hiernn.data._fields.field import Field
from hiernn.data._fields.tokens import NameField
from hiernn.data._limits import MOST_CATALOGUE, MOST_CLASSES
from hiernn.data._nesting import Nesting
from hiernn.data._parse.lists import ListFormat, any_lists, guess_lists
from hiernn.data._parse.names import Dictionary
from hiernn.data._samples import Parts, Stored
from hiernn.data._splits.strata import Strata, class_strata
from hiernn.data._survey import Survey
from hiernn.data._targets.classes import CategoricalTarget, naming_of, ranked
from hiernn.data._targets.ranked import RankedTarget
from hiernn.data._targets.target import Choices, Outputs, Target
from hiernn.ragged import (
    GROUP_CLASSES,
    NO_CLASS,
    UNLABELLED,
    CarriedHistory,
    Labels,
    Paths,
    Repeats,
    owners_of,
    ranges,
)


class SetTarget(CategoricalTarget):
    """A set of classes at each place: a list, a vector of `width` zeros and ones, or a cell like `a|b`.

    A batch has a row of 0 and 1 for each place, or a row of NaN if the place is unlabelled.
    """

    label_part = "known"
    task = "multilabel"

    kind: str = "set"

    @classmethod
    def cells(cls, name: str, survey: Survey, *, beside_lists: bool) -> ListFormat | None:
        found = survey.fields[name]
        texts = found.stats.some_texts
        return guess_lists(texts, separators="") if found.in_lists else any_lists(texts)

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        found = survey.fields[name]
        stats, depth = found.stats, (found.unopened or found).steady_depth
        # Lists of one size that hold only 0 and 1 mark each class by position, and do not name it.
        marks = {"0", "1"} if found.unopened else {0, 1}
        is_binary = stats.distinct <= marks and len(found.widths) == 1 and max(found.widths) > 1
        if survey.settings.target_shift:  # A forecast takes all of a group's values.
            depth = min(1, found.depth)
        elif not found.unopened and depth == found.depth:  # The sets are the innermost lists.
            depth = max(0, depth - 1)
        naming = naming_of(stats)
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
            sizes = descendants((sizes, *leaves.lengths[depth:]))
            members = self.format.parse(leaves.values)
        if self.width:
            is_odd = is_known & (sum_within(to_numpy(members.is_valid()), sizes) != self.width)
            nodes.refuse(is_odd, f"is {{}}, where {self.width} values of 0 or 1 are expected")
            members = _marked_positions(leaves, members, sizes)
        codes = dictionary.encode(members.drop_null())
        sizes = sum_within(to_numpy(members.is_valid()), sizes)
        most = MOST_CATALOGUE if self.shift else MOST_CLASSES
        nodes.refuse(sum_within(codes >= most, sizes) > 0, f"passes the limit of {most:,} classes")
        return {"codes": codes, "sizes": sizes, "known": is_known}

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
        return f"a set of {self.outputs:,} classes"

    def readable(self, array: np.ndarray) -> list[str]:
        return [
            "-" if np.isnan(row[0]) else "{" + " ".join(map(self._spelled, row.nonzero()[0])) + "}"
            for row in array
        ]

    def _predictions(self, outputs: Outputs, choices: Choices) -> list[object]:
        order, chances = ranked(outputs, choices)
        is_chosen = chances >= (0.5 if choices.threshold is None else choices.threshold)
        is_chosen &= order != NO_CLASS
        if outputs.path is not None and choices.threshold is None:
            is_chosen = np.take_along_axis(outputs.path, order, 1)
        rows = zip(order, is_chosen, strict=True)
        return [[self.labels[place] for place in places[marks]] for places, marks in rows]

    def _prediction_type(self, label: pa.DataType) -> pa.DataType:
        return pa.list_(label)


def _marked_positions(leaves: Column, marks: pa.Array, sizes: np.ndarray) -> pa.Array:
    is_on = to_numpy(pc.is_in(marks, pa.array(["1", "true"])))
    is_off = to_numpy(pc.is_in(marks, pa.array(["0", "false", None])))
    leaves.refuse(~is_on & ~is_off, "is {}, where 0 or 1 is expected")
    return pa.array(ranges(np.zeros_like(sizes), sizes), mask=~is_on).cast(pa.string())


class NextSetTarget(SetTarget, RankedTarget):
    """A set that is yet to come, such as the next basket, out of a catalogue of any size.

    It is read and fitted as a `SetTarget`, and then takes that one's place. A batch has a row of class
    ids for each place, filled up with `NO_CLASS`. A row of `UNLABELLED` has no label.
    """

    most_listed = MOST_CLASSES

    kind: str = "next_set"

    @property
    def stored_kind(self) -> str:
        return "set"

    @classmethod
    def in_place_of(
        cls, target: SetTarget, column: str, inputs: Iterable[tuple[Field, int]]
    ) -> Self:
        """`column` is the one that its classes come from, and each input comes with its depth."""
        own = {name: getattr(target, name) for name in SetTarget.model_fields if name != "kind"}
        for field, depth in inputs:
            if field.name == column and isinstance(field, NameField) and depth:
                own |= {"source": column, "source_depth": depth}
        return cls.model_construct(None, **own)

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        places = np.arange(len(parts["sizes"]))
        members = np.unique(places.repeat(parts["sizes"]) * classes + parts["codes"])
        rows, ids = np.divmod(members, classes)
        sizes = np.bincount(rows, minlength=len(places))
        sets = np.full((len(places), sizes.max(initial=1)), NO_CLASS)
        sets[rows, ranges(np.zeros_like(sizes), sizes)] = ids
        sets[~parts["known"]] = UNLABELLED
        return sets

    def batch_labels(
        self, arrays: Arrays, parts: Parts, unseen: tuple[str, ...]
    ) -> Labels[np.ndarray] | None:
        labels = super().batch_labels(arrays, parts, unseen)
        return labels and labels._replace(unshifted=None)  # The item history has the earlier sets.

    def repeats(self, arrays: Arrays, past: CarriedHistory) -> Repeats:
        offsets, (classes, bounds) = arrays.offsets[0], arrays.fields[GROUP_CLASSES]
        groups, lengths = np.arange(offsets[-1]), np.diff(offsets)
        if self.shift:
            seen = ranges(np.ones_like(lengths), lengths)
            paths = Paths(offsets, groups, owners_of(offsets), seen)
        else:
            paths = arrays.paths or Paths(offsets, groups, np.arange(len(lengths)), lengths)
        return Repeats(classes, bounds, paths, self.outputs, past)

    def readable(self, array: np.ndarray) -> list[str]:
        return [
            "-" if row[0] == UNLABELLED else "{" + " ".join(map(self._spelled, row[row >= 0])) + "}"
            for row in array
        ]

    def describe(self) -> str:
        if self.source:
            return f"{super().describe()}, ranked with the sample's own history"
        return f"{super().describe()}, ranked with no own history (no input has them as categories)"
