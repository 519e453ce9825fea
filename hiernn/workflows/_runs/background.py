"""Work that a run needs only later, done meanwhile in a forked process on a core that is free."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection
from typing import Generic, Self, TypeVar

import torch

from hiernn._signals import stop_signals
from hiernn.data import Dataset

_Result = TypeVar("_Result")

# With fewer items and labels, the work is soon done. With more bytes, memory matters more than time.
_FEWEST_NODES, _MOST_BYTES = 100_000, 128 * 2**20


class Later(Generic[_Result]):
    """Calling it gives the work's result and its messages. If no process has them, it does the work."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work = work
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = None

    def __call__(self) -> _Result:
        result = self.received()
        return self._work() if result is None else result

    def received(self) -> _Result | None:
        """It waits for the process. The result is None if there is none, or if it failed."""
        if self._child:
            with suppress(EOFError, OSError):
                result: _Result
                result, records = self._child[1].recv()
                for record in () if result is None else records:
                    logging.getLogger(record.name).handle(record)
                return result
        return None

    def start(self) -> None:
        """A fork already has the data and the imports, and shares no interpreter lock with training."""
        if self._child:
            return
        with suppress(OSError):
            ours, theirs = multiprocessing.Pipe(duplex=False)
            process = multiprocessing.get_context("fork").Process(target=self._run, args=(theirs,))
            process.daemon = True  # The program's end then does not wait for it.
            with theirs:
                process.start()
            self._child = process, ours

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def _run(self, pipe: Connection) -> None:
        for number in stop_signals():
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        gc.freeze()  # A collection would touch, and so copy, all of the parent's objects.
        gc.enable()
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        log, kept = logging.getLogger("hiernn"), BufferingHandler(sys.maxsize)
        log.handlers, log.propagate = [kept], False
        with suppress(Exception):  # The run then does the work again, and reports the error.
            pipe.send((self._work(), kept.buffer))


def _exit_with_parent() -> None:
    """A run that is killed cannot end this process, which would keep its folder locked."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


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
        """The work must change nothing, and use no parallel kernel."""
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
