"""Kinds of value that several groups of keys take."""

import json
import math
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo

from hiernn._validation import as_list

Share = Annotated[float, Field(ge=0, lt=1)]


def _as_entries(weights: object, info: ValidationInfo) -> list[str]:
    """A mapping in a config file, or in braces, is the same as a list of `label:weight`."""
    if isinstance(weights, dict):
        return [
            f"{json.dumps(name) if isinstance(name, bool) else name}:{weight}"
            for name, weight in weights.items()
        ]
    if any(isinstance(entry, list) for entry in as_list(weights)):
        raise ValueError(f"task.{info.field_name} cannot hold lists within its list.")
    entries = [str(entry) for entry in as_list(weights)]
    if entries and entries[0].startswith("{") and entries[-1].endswith("}"):
        return [entry.strip("{}") for entry in entries]
    return entries


Entries = Annotated[list[str], BeforeValidator(_as_entries)]


def is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False
