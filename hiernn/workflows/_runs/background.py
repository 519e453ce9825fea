"""Work that a run needs only later, done meanwhile on a core that is free."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Self, TypeVar

import torch

from hiernn.data import Dataset
from hiernn.workflows._runs.ahead import Later

_Result = TypeVar("_Result")

# With fewer items and labels, the work is soon done. With more bytes, memory matters more than time.
_FEWEST_NODES, _MOST_BYTES = 100_000, 128 * 2**20


class Background:
    """It starts work only once a core is free, since torch's threads crawl if one must wait its turn.

    Args:
        busy_cores: those that training takes.
    """

    def __init__(self, train: Dataset, busy_cores: int) -> None:
        self._threads, self._jobs = torch.get_num_threads(), list[Later[object]]()
        nodes = int(train.costs.sum() + train.sizes(0).sum())
        self._is_worthwhile = nodes >= _FEWEST_NODES and train.samples.nbytes <= _MOST_BYTES
        self._busy_cores = busy_cores

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        torch.set_num_threads(self._threads)
        for job in self._jobs:
            job.close()

    def later(self, work: Callable[[], _Result]) -> Later[_Result]:
        """The work must change no object, be safe to do twice, and use no parallel kernel."""
        self._jobs.append(job := Later(work))  # type: ignore[arg-type]
        self._start()
        return job

    def halve_threads(self) -> None:
        """It does so whether or not any work is waiting, so that no result depends on that."""
        if self._is_worthwhile and self._threads > 1:
            torch.set_num_threads(self._threads // 2)
            self._busy_cores //= 2
            self._start()

    def _start(self) -> None:
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        if self._is_worthwhile and can_fork and len(os.sched_getaffinity(0)) > self._busy_cores:
            for job in self._jobs:
                job.start()
