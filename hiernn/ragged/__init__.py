"""Nested, variable-length data without padding, and the plans that RNNs read it by."""

from hiernn.ragged._batch import Batch, FieldSpec
from hiernn.ragged._ragged import Ragged

__all__ = ["Batch", "FieldSpec", "Ragged"]
