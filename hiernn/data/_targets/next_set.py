"""A set that is yet to come, such as the next basket, out of a catalogue of any size.

A batch has a row of class ids for each place, filled up with `NO_CLASS`, so that its size does not
depend on the number of classes. A row of `UNLABELLED` has no label.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._fields.category import NameField
from hiernn.data._fields.field import Field
from hiernn.data._limits import MOST_CLASSES
from hiernn.data._parse.matching import NO_MATCH
from hiernn.data._samples import Parts
from hiernn.data._targets.sets import SetTarget
from hiernn.ragged import (
    NO_CLASS,
    SIGHTINGS,
    UNLABELLED,
    Labels,
    Past,
    Paths,
    Repeats,
    owners_of,
    ranges,
)

_USUAL_TOP_K = 20


class NextSetTarget(SetTarget):
    """It is read and fitted as a `SetTarget`, and then takes that one's place.

    Attributes:
        source: the input whose values are the sample's own history with each class, if any is.
        source_depth: where the model takes that input.
    """

    is_sampled = True

    kind: str = "next_set"
    source: str | None = None
    source_depth: int = 1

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

    def ids_of_source(self, names: Sequence[str], unseen_labels: Sequence[str]) -> np.ndarray:
        """The class of each of the source's names, and then of a null."""
        ids = np.array([*self._matcher.places(names), NO_CLASS])
        unseen = {name: place for place, name in enumerate(unseen_labels, self.outputs)}
        (strays,) = np.nonzero(ids[:-1] == NO_MATCH)
        ids[strays] = [unseen.get(names[code], NO_CLASS) for code in strays.tolist()]
        return ids

    def repeats(self, arrays: Arrays, past: Past) -> Repeats:
        """Those of a batch that has its `SIGHTINGS`. A stream's also have a `past`."""
        offsets, (classes, bounds) = arrays.offsets[0], arrays.fields[SIGHTINGS]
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

    @property
    def usual_top_k(self) -> int | None:
        """How many classes a prediction has unless it is told. A small catalogue has them all."""
        return _USUAL_TOP_K if self.outputs > MOST_CLASSES else None
