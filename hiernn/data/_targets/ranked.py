"""What the next set and the next item share: many classes, ranked with the sample's own history."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._parse.matching import NO_MATCH
from hiernn.data._targets.classes import CategoricalTarget
from hiernn.ragged import NO_CLASS, CarriedHistory, Repeats

_USUAL_TOP_K = 20


class RankedTarget(CategoricalTarget, ABC):
    """
    Attributes:
        most_listed: of more classes, a prediction lists only the best, unless it is told otherwise.
        source: the input whose values are the sample's own history with each class, if any is.
        source_depth: where the model takes that input.
    """

    is_sampled = True
    most_listed: ClassVar[int]

    source: str | None = None
    source_depth: int = 1

    @property
    def usual_top_k(self) -> int | None:
        return _USUAL_TOP_K if self.outputs > self.most_listed else None

    def ids_of_source(self, names: Sequence[str], unseen_labels: Sequence[str]) -> np.ndarray:
        """The class of each of the source's names, and then of a null."""
        ids = np.array([*self._matcher.places(names), NO_CLASS])
        unseen = {name: place for place, name in enumerate(unseen_labels, self.outputs)}
        (strays,) = np.nonzero(ids[:-1] == NO_MATCH)
        ids[strays] = [unseen.get(names[code], NO_CLASS) for code in strays.tolist()]
        return ids

    @abstractmethod
    def repeats(self, arrays: Arrays, past: CarriedHistory) -> Repeats:
        """Those of a batch that has its `GROUP_CLASSES`. A stream's also have a `past`."""
