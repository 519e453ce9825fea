"""Which windows each batch has: shuffled for training, and in order for evaluation."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.portion import Portion
from hiernn.data._batches.splits import Split
from hiernn.data._encode import Encoded
from hiernn.data._samples import TARGET, Samples, part_column, read_runs
from hiernn.data._text import OWNER, shuffled
from hiernn.ragged import UNLABELLED, offsets_of, ranges

_STRETCHES = 100


@dataclass(frozen=True)
class _Windows:
    """One rank's part of each step."""

    text: Samples
    batcher: Batcher
    batch_size: int
    rank: int
    world_size: int

    def _steps(self, windows: int) -> int:
        return math.ceil(windows / (self.batch_size * self.world_size))

    def _rows(self, step: int, windows: int) -> np.ndarray:
        size = self.batch_size * self.world_size
        return np.arange(step * size + self.rank, min((step + 1) * size, windows), self.world_size)

    def _arrays(self, starts: np.ndarray, lengths: np.ndarray) -> Arrays:
        """Each window is read with the token after it, which is its last target."""
        column = self.text.columns[part_column(OWNER, "codes")]
        codes = read_runs(column, self.text.spans["1"].starts[0] + starts, lengths + 1)
        places = ranges(offsets_of(lengths + 1)[:-1], lengths)
        parts = {OWNER: {"codes": codes[places]}, TARGET: {}}
        names = [f"window at token {start}" for start in starts.tolist()]
        arrays = self.batcher.arrays(Encoded((lengths,), parts), names)
        return arrays.with_labels("next_token", self.batcher.ids[OWNER][codes[places + 1]])


@dataclass(frozen=True)
class ScoredWindows(_Windows):
    """Windows that score every token but the first exactly once.

    They overlap by half. After the first window, the first half of each is only context.
    """

    length: int

    def __len__(self) -> int:
        return self._steps(self._layout()[2])

    def units(self, position: int) -> np.ndarray:
        return self._rows(position, self._layout()[2])

    def __getitem__(self, position: int) -> Arrays:
        return self._windows(self.units(position), self.batcher)

    def portion(self, split: Split, most_targets: int) -> Portion:
        """Plain text has no keys, so stretches of consecutive windows stand in for them."""
        _, stride, count = self._layout()
        wanted = min(count, max(1, most_targets // stride))
        size = max(1, wanted // _STRETCHES)
        stretches = math.ceil(count / size)
        chosen = np.sort(shuffled(np.arange(math.ceil(wanted / size)), stretches, key=0))
        units = ranges(chosen * size, np.minimum(size, count - chosen * size))
        sizes, share = np.full(len(units), self.length), len(units) / count
        return Portion(units, units // size, sizes, share, split, self.batcher, self._windows)

    def _windows(self, units: np.ndarray, batcher: Batcher) -> Arrays:
        inputs, stride, _ = self._layout()
        starts = units * stride
        lengths = np.minimum(self.length, inputs - starts)
        arrays = replace(self, batcher=batcher)._arrays(starts, lengths)
        context = (starts > 0) * (self.length - stride)
        assert arrays.target is not None
        arrays.target[ranges(offsets_of(lengths)[:-1], context)] = UNLABELLED
        return arrays

    def _layout(self) -> tuple[int, int, int]:
        """The number of tokens that have a next one, the stride, and the number of windows."""
        inputs, stride = int(self.text.counts(1).sum()) - 1, (self.length + 1) // 2
        return inputs, stride, 1 + max(0, math.ceil((inputs - self.length) / stride))
