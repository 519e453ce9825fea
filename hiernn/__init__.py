"""Hierarchical RNNs on nested, variable-length sequences, with no padding."""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn import data, nn
    from hiernn.errors import HiernnError
    from hiernn.inference import load, load_onnx
    from hiernn.ragged import Batch, FieldSpec, Ragged
    from hiernn.workflows import evaluate, inspect, sweep, train

__all__ = [
    "Batch",
    "FieldSpec",
    "HiernnError",
    "Ragged",
    "evaluate",
    "inspect",
    "load",
    "load_onnx",
    "sweep",
    "train",
]

__getattr__ = lazy_exports(__name__)


def __dir__() -> list[str]:
    return __all__
