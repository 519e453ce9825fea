"""Work that is done ahead in a forked process, as a run's data is while the command imports torch.

So nothing that this file imports may import torch.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Generic, TypeVar

from hiernn._signals import stop_signals
from hiernn.data import TASK_KINDS, Preparation, Prepared, is_paths
from hiernn.workflows._config.compose import ConfigFiles, config_from
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._console import console

# A smaller file is soon read. For a larger one, a second or two are not worth a silent wait.
_FEWEST_BYTES, _MOST_BYTES = 2**20, 128 * 2**20

_Result = TypeVar("_Result")
_Ahead = tuple[dict[str, Any], Prepared]  # the config, and its data
_started: list["Later[_Ahead | None]"] = []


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
        if torch := sys.modules.get("torch"):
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


def data_arguments(config: TrainConfig) -> dict[str, Any]:
    """What a `DataModule` must know of the task and the model."""
    kinds = {name: TASK_KINDS[task.name] for name, task in config.tasks.items()}
    return {
        "seed": config.seed,
        "pretrains": config.task.name == "pretrain",
        "predicts_next": config.task.name == "next_token",
        "target_kind": kinds if len(kinds) > 1 else next(iter(kinds.values())),
        "ends": config.task.ends,
        "timed": config.task.timed,
        "quantiles": config.task.quantiles,
        "attributes": config.model.head.attributes,
        "pretrained": config.model.pretrained,
        "pretrained_size": config.model.pretrained_size,
        "summaries": config.model.summaries,
        "future": config.future.model_dump(),
        "causal": config.is_causal,
        # A user's own head has an output for each class.
        "ranks_sets": "set" in kinds.values() and not config.model.head.module,
    }


def prepare_ahead(overrides: Sequence[str], files: ConfigFiles) -> None:
    """Whatever goes wrong there is left for the run itself to find, and to report."""
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        _started.append(later := Later(partial(_prepared, overrides, files)))
        later.start()


def prepared_ahead(config: TrainConfig) -> Prepared | None:
    if not _started:
        return None
    with closing(_started.pop()) as later:
        found = later.received()
    return found[1] if found and found[0] == config.stored() else None


def _prepared(overrides: Sequence[str], files: ConfigFiles) -> _Ahead | None:
    """Only a plain run's, from local files that can be read again if this fails."""
    config = config_from(overrides, files).config
    data, is_one_process = config.data, config.trainer.devices == 1 and not config.search.trials
    reads_more = config.init or config.model.pretrained or data.reader or data.events or data.join
    if reads_more or not (is_one_process and data.inputs):
        return None
    sources = [data.train, data.val, data.test, data.labels]
    paths = [Path(name) for source in sources if is_paths(source) for name in source]
    if not all(path.is_file() for path in paths):
        return None
    if not _FEWEST_BYTES <= sum(path.stat().st_size for path in paths) <= _MOST_BYTES:
        return None
    with console():
        return config.stored(), Preparation(**data_arguments(config), **dict(data))._prepared
