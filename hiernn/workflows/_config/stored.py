"""A checkpoint's config, with the changes that a later command may make to it."""

import logging
from collections.abc import Mapping
from pathlib import Path

import torch

from hiernn._files import as_path
from hiernn._plugins import check_reader
from hiernn._validation import validated, with_values
from hiernn.errors import HiernnError
from hiernn.training import Checkpoint
from hiernn.workflows._config.train_config import TrainConfig

_log = logging.getLogger(__name__)

# Keys that say where and how a job runs, and do not change its results.
MACHINE_KEYS = (
    "data.cache_dir",
    "data.num_workers",
    "data.pin_memory",
    "model.backend",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.enable_progress_bar",
    "trainer.profiler",
    "trainer.logger",
    "report",
    "baseline",
    "importance",
)
# Keys that say how a source is read. Another source may need other values than training's.
_READING = (
    "labels labels_key cutoff join events id levels order_by reader columns delimiter quoting encoding "
    "decimal date_order timezone missing missing_keys batch_size max_items"
)
SOURCE_KEYS = tuple(f"data.{key}" for key in _READING.split())


def is_true(trust_code: object) -> bool:
    if not isinstance(trust_code, bool):
        raise HiernnError(f"trust_code must be true or false, not {trust_code!r}.")
    return trust_code


def stored_config(
    checkpoint: Checkpoint,
    changes: Mapping[str, object],
    *,
    trust_code: bool,
    resumes: bool = False,
) -> TrainConfig:
    """The stored values are plain data: they never pass through Hydra, so nothing in them is resolved."""
    config = checkpoint.settings(TrainConfig)
    check_reader(checkpoint.path, config.data.reader, trust_code or "data.reader" in changes)
    checkpoint.model_settings(trust_code)
    if config.data.cache_dir and not Path(config.data.cache_dir).is_dir():
        changes = {"data.cache_dir": None, **changes}
    # The model has its own copy of the lookups. A resumed run checks the files that are still there.
    are_there = resumes and all(as_path(path).exists() for path in config.data.join)
    if checkpoint.schema.table.lookups and not are_there:
        changes = {"data.join": [], **changes}
    changes = {**_without_gpu(config, changes), **changes}
    return validated(TrainConfig, with_values(checkpoint.config, changes)).anchored()


def _without_gpu(config: TrainConfig, changes: Mapping[str, object]) -> dict[str, object]:
    """If a run that asked for a GPU is now to go on a CPU, the settings that suit that."""
    trainer, has_triton = config.trainer, config.model.backend == "triton"
    is_on_cpu = changes.get("trainer.accelerator") == "cpu" or not torch.cuda.is_available()
    if not is_on_cpu or not (trainer.accelerator in ("cuda", "gpu") or has_triton):
        return {}
    _log.info("This run asked for a GPU. Here it runs on the CPU.")
    suited: dict[str, object] = {"trainer.accelerator": "cpu", "trainer.devices": 1}
    if trainer.precision.endswith("mixed"):
        suited["trainer.precision"] = "32-true"
    return suited | {"trainer.num_nodes": 1} | ({"model.backend": "auto"} if has_triton else {})
