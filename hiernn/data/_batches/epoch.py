"""An epoch of nested samples, read a chunk at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._sampler import Chunk
from hiernn.data._samples import Samples

# It makes a batch, given the places of some samples and those samples.
Build = Callable[[np.ndarray, Samples], Arrays]


class ChunkedEpoch:
    """Holds in memory only the chunk that the latest batch came from."""

    def __init__(self, samples: Samples, plan: list[Chunk], build: Build) -> None:
        self._samples, self._plan, self._build = samples, plan, build
        self._firsts = np.cumsum([0, *(len(chunk.bounds) - 1 for chunk in plan)])
        self._resident: dict[int, Samples] = {}

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __iter__(self) -> Iterator[Arrays]:
        return map(self.__getitem__, range(len(self)))

    def units(self, position: int) -> np.ndarray:
        number, members = self._find(position)
        return self._plan[number].samples[members]

    def __getitem__(self, position: int) -> Arrays:
        number, members = self._find(position)
        chunk = self._plan[number]
        if number not in self._resident:
            self._resident.clear()  # This comes first, so that two chunks are never held at once.
            self._resident[number] = self._samples.select(chunk.samples).load()
        samples = self._resident[number].select(members)
        if position == len(self) - 1:
            self._resident.clear()
        return self._build(chunk.samples[members], samples)

    def _find(self, position: int) -> tuple[int, slice]:
        """A batch's chunk, and its members there."""
        number = int(np.searchsorted(self._firsts, position, side="right")) - 1
        index = position - self._firsts[number]
        return number, slice(*self._plan[number].bounds[index : index + 2])
