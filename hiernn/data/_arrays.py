"""What a `Batch` holds, in NumPy, so that an exported model can run without torch."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from hiernn.ragged import Labels, Paths, Repeats, ranges

if TYPE_CHECKING:
    from hiernn.data._dataset import Places

_Node = TypeVar("_Node")

FieldArrays = np.ndarray | tuple[np.ndarray, np.ndarray]


class Observed(NamedTuple):
    """What a batch's groups add to their summaries. The first four are as in `kernels.Events`."""

    series: np.ndarray
    numbers: np.ndarray
    bounds: np.ndarray
    gaps: np.ndarray
    waits: np.ndarray  # (samples): the time from the last event to the cutoff


class Arrays(NamedTuple):
    fields: dict[str, FieldArrays]
    offsets: tuple[np.ndarray, ...]
    ids: list[str] = []
    paths: Paths | None = None  # They are given if the samples are cutoffs that share their groups.
    observed: Observed | None = None
    repeats: Repeats | None = None  # They are given if the target is a next set.
    targets: Mapping[str, Labels[np.ndarray]] = {}  # those that the source has labels for
    places: "Places | None" = None  # where in its dataset each sample is from

    def with_labels(self, name: str, values: np.ndarray) -> "Arrays":
        labels = self.targets.get(name, Labels(values))._replace(values=values)
        targets = {**self.targets, name: labels}
        return self._replace(targets=targets)

    def bounds(self, depth: int) -> np.ndarray:
        """Where each sample's nodes at `depth` start, and where the last one's end."""
        bounds = np.arange(len(self.offsets[0]))
        for offsets in self.offsets[:depth]:
            bounds = offsets[bounds]
        return bounds

    def group_bounds(self, depth: int) -> np.ndarray:
        """Where each group's nodes at `depth` start, and where the last one's end."""
        bounds = np.arange(self.offsets[0][-1] + 1)
        for offsets in self.offsets[1:depth]:
            bounds = offsets[bounds]
        return bounds

    def in_last_groups(self, depth: int) -> np.ndarray:
        """The nodes at `depth` that are, or that lie in, a sample's last group."""
        stops = self.offsets[0][1:][np.diff(self.offsets[0]) > 0]
        starts = stops - 1
        for offsets in self.offsets[1:depth]:
            starts, stops = offsets[starts], offsets[stops]
        return ranges(starts, stops - starts)

    def nested(self, nodes: list[_Node], depth: int) -> list[object]:
        """One entry for each sample, from one for each node at `depth`."""
        entries: list[object] = list(nodes)
        for offsets in reversed(self.offsets[:depth]):
            entries = [entries[start:end] for start, end in pairwise(offsets.tolist())]
        return entries
