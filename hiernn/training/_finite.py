"""Stopping a run whose loss is not finite, and naming the samples behind it."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hiernn.errors import HiernnError, abridge


class _Verdict(NamedTuple):
    is_finite: Tensor  # on the host, but readable only after its `arrival`
    arrival: torch.cuda.Event | None
    ids: Sequence[object]
    what: str


class FiniteGuard:
    """A GPU sends each verdict when it gets there, and a later step reads it, so no step waits."""

    def __init__(self) -> None:
        self._pending: deque[_Verdict] = deque()

    def watch(self, value: Tensor, ids: Sequence[object], what: str) -> None:
        self._pending.append(_Verdict(*_sent_back(value.detach().isfinite().all()), ids, what))
        self.check(waits=False)

    def check(self, *, waits: bool = True) -> None:
        while self._pending:
            is_finite, arrival, ids, what = self._pending[0]
            if arrival and not arrival.query():
                if not waits:
                    return
                arrival.synchronize()
            self._pending.popleft()
            if not is_finite:
                self._pending.clear()
                raise HiernnError(
                    f"{what} is not finite for the batch of samples {abridge(ids, 64)}. No "
                    "checkpoint was changed. Look at those samples, or try a lower optimizer.lr."
                )


def _sent_back(value: Tensor) -> tuple[Tensor, torch.cuda.Event | None]:
    if not value.is_cuda:
        return value, None
    return value.to("cpu", non_blocking=True), torch.cuda.current_stream(
        value.device
    ).record_event()
