"""Pointing out keys that the user set, but that this data gives no effect."""

import logging
from collections.abc import Sequence

from hiernn.data._base import EpochDataModule
from hiernn.training._build import level_names
from hiernn.workflows._config import TrainConfig

_log = logging.getLogger(__name__)


def warn_of_idle_keys(given: Sequence[str], config: TrainConfig, data: EpochDataModule) -> None:
    schema, has_validation = data.schema, bool(data.val_dataloader())
    levels = f"the data has {schema.levels} level{'s' * (schema.levels > 1)}"
    idle = {
        f"model.{name}.": levels
        for name in ("inner", "middle")
        if name not in level_names(schema.levels)
    }
    conditions = {
        "model.bridge.": (schema.levels == 1, levels),
        "model.head.pool": (schema.target_depth > 0, "labels are not per sample"),
        "model.embedding_size": (
            all(spec.kind == "vector" for spec in schema.field_specs),
            "every input is numeric",
        ),
        "data.val_fraction": (
            config.data.val is not None or config.data.train is None,
            "there is validation data",
        ),
        "early_stopping.": (not has_validation, "there is no validation data"),
        "task.monitor": (not has_validation, "there is no validation data"),
    }
    idle |= {prefix: reason for prefix, (holds, reason) in conditions.items() if holds}
    for key in given:
        for reason in (reason for prefix, reason in idle.items() if key.startswith(prefix)):
            _log.warning("%s has no effect: %s.", key, reason)
