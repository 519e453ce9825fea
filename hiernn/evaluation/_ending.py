"""Why a run stopped, and which of its weights were kept. Both follow from its curves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from hiernn.tasks import is_minimized


class Limits(NamedTuple):
    """The keys that can end training. A number of epochs or steps is -1 if it is not limited."""

    monitor: str
    patience: int | None
    min_delta: float
    max_epochs: int
    max_steps: int
    has_max_time: bool = True


@dataclass(frozen=True)
class Ending:
    """Epochs count as in curves.csv, so the end of the first is 1.

    Attributes:
        reason: a sentence that says why training stopped.
        monitor: the metric that chose the kept weights, or None if nothing was validated.
        has_run_its_course: it reached its limit of patience, epochs or steps.
    """

    reason: str
    kept_epoch: float
    last_epoch: float
    monitor: str | None
    has_run_its_course: bool

    @classmethod
    def of(cls, curves: Sequence[Mapping[str, float]], limits: Limits) -> Self | None:
        if not curves:
            return None
        last, sign = curves[-1], 1 if is_minimized(limits.monitor) else -1
        validated = [row for row in curves if limits.monitor in row]
        costs = [sign * row[limits.monitor] for row in validated]
        kept = validated[costs.index(min(costs))] if costs else last
        stale = _since_progress(costs, limits.min_delta)
        if limits.patience and stale >= limits.patience:
            validations = "1 validation" if stale == 1 else f"{stale} validations"
            why = f"{limits.monitor} had made no progress for {validations}"
        elif 0 <= limits.max_epochs <= last["epoch"]:
            why = "that is the limit, trainer.max_epochs"
        elif 0 <= limits.max_steps <= last["step"]:
            why = "it had reached trainer.max_steps"
        else:
            why = ""
        other = (
            "it had reached trainer.max_time"
            if limits.has_max_time
            else "it was interrupted or pruned"
        )
        reason = f"Training stopped at epoch {_spelled(last['epoch'])}, because {why or other}."
        return cls(
            reason, kept["epoch"], last["epoch"], limits.monitor if costs else None, bool(why)
        )

    def in_words(self) -> str:
        if self.monitor is None:
            return f"{self.reason} With no validation, the last weights were kept."
        kept = f"The weights of epoch {_spelled(self.kept_epoch)} were kept"
        if self.kept_epoch < self.last_epoch:
            return f"{self.reason} {kept}, as they had the best {self.monitor}."
        return f"{self.reason} {kept}. They had the best {self.monitor}, so more training may help."


def _since_progress(costs: Sequence[float], min_delta: float) -> int:
    """How many validations have followed the last that gained more than `min_delta`."""
    mark, stale = math.inf, 0
    for cost in costs:
        mark, stale = (cost, 0) if cost < mark - min_delta else (mark, stale + 1)
    return stale


def _spelled(epoch: float) -> str:
    return f"{round(epoch, 2):g}"
