"""The inner level of a very large batch, read a piece at a time.

Only each group's summary is kept. The backward pass reads each piece again, with the same dropout
masks, so memory follows the size of a piece and not that of the batch.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hiernn.nn._encoder import Encoder, checked_field
from hiernn.nn._forms import FORMS
from hiernn.nn._handover import interceptor
from hiernn.nn._level import Level
from hiernn.ragged import Batch

# Reading twice makes a step a third slower, so a level that needs less than this is read whole.
_MOST_BYTES = 2**30
_PIECE_BYTES = 2**27


def is_too_large(batch: Batch, encoder: Encoder, level: Level) -> bool:
    """A GPU reads any batch whole."""
    if interceptor() or batch.count(encoder.depth) * _item_bytes(encoder, level) <= _MOST_BYTES:
        return False
    return all(weight.is_cpu for weight in level.parameters())


def in_pieces(
    summarise: Callable[[Batch], Tensor], batch: Batch, encoder: Encoder, level: Level
) -> Tensor:
    """The summaries of the innermost groups, in natural order. A piece's samples are some of them."""
    offsets, items = batch.offsets[-1], max(1, _PIECE_BYTES // _item_bytes(encoder, level))
    # This also refuses a field of the wrong length, whose pieces could look right.
    fields = [(spec, checked_field(spec, batch, encoder.depth)) for spec in encoder.specs]

    def read(first: int, end: int) -> Tensor:
        own = offsets[first : end + 1]
        start, stop = int(own[0]), int(own[-1])
        values = {spec.name: FORMS[spec.kind].between(whole, start, stop) for spec, whole in fields}
        return summarise(Batch(values, (own - start,)))

    run = partial(checkpoint, read, use_reentrant=False) if torch.is_grad_enabled() else read
    return torch.cat([run(*bounds) for bounds in _bounds(offsets.numpy(), items)])


def _item_bytes(encoder: Encoder, level: Level) -> int:
    """Roughly what is held for an item: its gates and states, and its input with a mask and a gradient."""
    return 4 * (6 * level.units + 3 * encoder.size)


def _bounds(offsets: np.ndarray, items: int) -> Iterator[tuple[int, int]]:
    """Runs of groups with at most so many items. A group that has more is a run by itself."""
    first = 0
    while first < len(offsets) - 1:
        end = max(first + 1, int(np.searchsorted(offsets, offsets[first] + items, "right")) - 1)
        yield first, end
        first = end
