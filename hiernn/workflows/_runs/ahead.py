"""Preparing a run's data in another process, while the command still imports Lightning."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from hiernn.data import TASK_KINDS, Preparation, Prepared, is_paths
from hiernn.workflows._config.compose import ConfigFiles, config_from
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._console import console
from hiernn.workflows._runs.background import Later

# A smaller file is soon read. For a larger one, a second or two are not worth a silent wait.
_FEWEST_BYTES, _MOST_BYTES = 2**20, 128 * 2**20

_Ahead = tuple[dict[str, Any], Prepared]  # the config, and its data
_started: list[Later[_Ahead | None]] = []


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
