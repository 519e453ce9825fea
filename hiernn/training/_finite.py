"""Stopping a run whose loss is not finite, and naming the samples behind it."""

from typing import Any

from torch import Tensor

from hiernn.errors import HiernnError, abridge

_MOST_PENDING = 50


class FiniteGuard:
    """Reading a value off an accelerator stalls it, so there the checks are made in arrears."""

    def __init__(self) -> None:
        self._pending: list[tuple[Tensor, list[Any], str]] = []

    def watch(self, value: Tensor, ids: list[Any], what: str) -> None:
        self._pending.append((value.detach(), ids, what))
        if value.is_cpu or len(self._pending) >= _MOST_PENDING:
            self.check()

    def check(self) -> None:
        pending, self._pending = self._pending, []
        for value, ids, what in pending:
            if not value.isfinite().all():
                raise HiernnError(
                    f"{what} is not finite for the batch of samples {abridge(ids, 64)}. Any "
                    "checkpoints are as "
                    "they were. Look at those samples, or try a lower optimizer.lr."
                )
