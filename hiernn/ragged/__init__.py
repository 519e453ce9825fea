"""Nested, variable-length data without padding, and the plans that RNNs read it by."""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.ragged._batch import Batch
    from hiernn.ragged._fields import FieldSpec
    from hiernn.ragged._ragged import Ragged

__all__ = ["Batch", "FieldSpec", "Ragged"]

__getattr__ = lazy_exports(
    __name__, {"Batch": "_batch", "FieldSpec": "_fields", "Ragged": "_ragged"}
)
