"""One epoch of batches, as a torch Dataset and its DataLoader."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from hiernn._signals import TIME_LIMIT_NOTICE
from hiernn.data._arrays import Arrays
from hiernn.data._data_settings import DataSettings
from hiernn.data._sampler import Batches
from hiernn.ragged import (
    GROUP_COPIES,
    Batch,
    Labels,
    Pasts,
    PinnedBatch,
    Plan,
    delivered,
    plan_levels,
)


def as_batch(arrays: Arrays, plans: tuple[Plan, ...] = ()) -> Batch:
    """The same memory as tensors. It is planned here, unless its `plans` are known."""
    fields = {
        name: tuple(map(torch.from_numpy, values))
        if isinstance(values, tuple)
        else torch.from_numpy(values)
        for name, values in arrays.fields.items()
    }
    targets = {
        name: Labels(torch.from_numpy(values), _as_tensor(unshifted), unseen)
        for name, (values, unshifted, unseen) in arrays.targets.items()
    }
    offsets = tuple(map(torch.from_numpy, arrays.offsets))
    pasts, upper = None, offsets[:-1] if GROUP_COPIES in fields else offsets
    if arrays.paths is not None:
        pasts, plans = Pasts.plan(arrays.paths, upper)
    if GROUP_COPIES in fields:
        plans = (*(plans or plan_levels(upper)), *plan_levels(offsets[-1:]))
    return Batch(
        fields,
        offsets,
        ids=arrays.ids,
        targets=targets,
        _plans=plans,
        _pasts=pasts,
        _repeats=arrays.repeats,
        _places=arrays.places,
    )


def _as_tensor(values: np.ndarray | None) -> torch.Tensor | None:
    return None if values is None else torch.from_numpy(values)


class _TorchBatches(Dataset[Batch]):
    def __init__(self, epoch: Batches) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.epoch)

    def __getitem__(self, position: int) -> Batch:
        if not 0 <= position < len(self):
            raise IndexError(position)
        return as_batch(self.epoch[position])


class _Positions:
    """Skips the batches that are done. Its length is the whole epoch's, as Lightning expects."""

    def __init__(self, count: int, done: int) -> None:
        self._count, self._done = count, done

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._done, self._count))


class _Loader(DataLoader[Batch]):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if not self.num_workers or sys.platform != "linux":
            return super().__iter__()
        # Libraries start threads in a worker before its init function runs. They inherit this mask.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            return super().__iter__()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _LoaderToCuda(_Loader):
    """Its batches are on the `device` already. Each went there as one buffer, a step ahead."""

    def __init__(self, *args: Any, device: torch.device, **kwargs: Any) -> None:
        kwargs["collate_fn"] = PinnedBatch.of
        super().__init__(*args, **kwargs)
        self.device = device

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return delivered(super().__iter__(), self.device)


def make_loader(
    epoch: Batches, settings: DataSettings, device: torch.device | None, done: int = 0
) -> DataLoader[Batch]:
    """A loader of the epoch's batches from position `done` on. `device` is the trainer's, if any."""
    uses_cuda = device.type == "cuda" if device else torch.cuda.is_available()
    pins = uses_cuda if settings.pin_memory == "auto" else settings.pin_memory
    kind = partial(_LoaderToCuda, device=device) if device and uses_cuda and pins else _Loader
    return kind(
        _TorchBatches(epoch),
        batch_size=None,
        sampler=_Positions(len(epoch), done),
        num_workers=settings.num_workers,
        worker_init_fn=_leave_signals_to_the_trainer,
        pin_memory=pins and torch.accelerator.is_available(),
        # Without a generator of its own, starting an epoch would draw from the model's.
        generator=torch.Generator(),
    )


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ctrl-C and a scheduler signal every process, but the trainer needs its workers until it has saved."""
    for number in filter(None, (signal.SIGINT, TIME_LIMIT_NOTICE)):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        trainer = getattr(multiprocessing.parent_process(), "pid", None)
        threading.Thread(target=_exit_when_told_by, args=(trainer,), daemon=True).start()
    elif hasattr(os, "setpgrp"):
        os.setpgrp()


def _exit_when_told_by(parent: int | None) -> None:
    """SIGTERM cannot simply be ignored, since it is how the trainer ends a worker that hangs."""
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
        pass
    os._exit(0)
