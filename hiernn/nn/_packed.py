"""What passes between a level and its RNN."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Rows(NamedTuple):
    """Packed inputs. With an `index`, row `i` is `values[index[i]]`, and repeats are projected once."""

    values: Tensor
    index: Tensor | None = None

    def expanded(self) -> Tensor:
        return self.values if self.index is None else self.values.index_select(0, self.index)


class Wanted(NamedTuple):
    """What the caller will use of the last layer, besides the final state."""

    steps: bool = True
    maxima: bool = False


class Outputs(NamedTuple):
    """Sequences are listed longest first."""

    steps: Tensor  # (rows, features), packed; it may have no rows if they were not wanted
    state: Sequence[Tensor]  # each (layers * directions, sequences, hidden)
    maxima: Tensor | None = None  # (sequences, features), if the kernels found them on the way
