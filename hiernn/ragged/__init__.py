"""Nested, variable-length data without padding, and the plans that RNNs read it by.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.ragged._fields import (
    GROUP_CLASSES,
    GROUP_COPIES,
    NO_CLASS,
    SOLE_FIELD,
    SUMMARIES,
    UNKNOWN_TOKEN,
    UNLABELLED,
    WAITS,
    FieldSpec,
    Labels,
)
from hiernn.ragged._item_history import (
    FADED_COUNT,
    IN_LATEST_GROUP,
    RECENT_ITEMS,
    REPEAT_FEATURES,
    CarriedHistory,
    ItemRepeats,
    RepeatCounts,
    Repeats,
)
from hiernn.ragged._offsets import Paths, folded, inverse, offsets_of, owners_of, ranges

if TYPE_CHECKING:
    from hiernn.ragged._batch import Batch
    from hiernn.ragged._fields import SOLE_TARGET, unwrapped
    from hiernn.ragged._plan import (
        Layout,
        Pasts,
        Plan,
        UnevenPlan,
        plan_even,
        plan_levels,
        plan_uneven,
    )
    from hiernn.ragged._ragged import Ragged
    from hiernn.ragged._transfer import PinnedBatch, delivered, on_host, send, widest_float

__all__ = ["Batch", "FieldSpec", "Ragged"]

__getattr__ = lazy_exports(__name__)
