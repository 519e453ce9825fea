"""Hierarchical RNNs on nested, variable-length sequences, with no padding."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hiernn.errors import HiernnError
    from hiernn.inference import load
    from hiernn.ragged import Batch, FieldSpec, Ragged
    from hiernn.workflows import evaluate, train

__all__ = ["Batch", "FieldSpec", "HiernnError", "Ragged", "evaluate", "load", "train"]

# Each name is imported on first use, so that nobody waits for a library that they do not need.
_HOMES = {
    "Batch": "ragged",
    "FieldSpec": "ragged",
    "HiernnError": "errors",
    "Ragged": "ragged",
    "evaluate": "workflows",
    "load": "inference",
    "train": "workflows",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"hiernn.{_HOMES[name]}"), name)
    if name in ("data", "nn"):
        return import_module(f"hiernn.{name}")
    raise AttributeError(f"module 'hiernn' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
