"""`task.class_weights`, when they are given as numbers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hiernn.errors import HiernnError, abridge, suggest


def named_weights(entries: Sequence[str], classes: Sequence[str]) -> Tensor:
    """Each entry is `label:weight`, and other classes weigh 1; or there is a number for each class."""
    if not all(":" in entry for entry in entries):
        weights = list(map(_weight, entries))
        if len(weights) != len(classes):
            raise HiernnError(
                f"task.class_weights has {len(weights)} numbers for the {len(classes)} classes "
                f"{abridge(classes)}."
            )
        return torch.tensor(weights)
    by_name = dict.fromkeys(classes, 1.0)
    for name, weight in (entry.rsplit(":", 1) for entry in entries):
        if name not in by_name:
            raise HiernnError(
                f"task.class_weights: there is no class '{name}'. {suggest(name, classes)}"
            )
        by_name[name] = _weight(weight)
    return torch.tensor(list(by_name.values()))


def _weight(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise HiernnError(
        f"task.class_weights cannot hold '{text}'. It is balanced, positive numbers, or a list "
        f"such as rare:5,common:1."
    )
