"""A job that an earlier release began keeps that release's defaults."""

from collections.abc import Mapping, Sequence
from typing import Any

from hiernn._validation import flattened, validated, with_values
from hiernn.workflows._config.train_config import TrainConfig

# Every stored config has had this key since the defaults last changed.
_MARK = "model.summaries"
# Each key whose default changed, and what it is now.
_CHANGED: dict[str, object] = {
    "task.recall_at": None,
    "model.inner.cell": "gru",
    "model.middle.cell": "gru",
    "model.outer.cell": "gru",
}


def as_it_began(
    config: TrainConfig, stored: Mapping[str, Any], given: Sequence[str]
) -> TrainConfig:
    """`config`, with a job's `stored` values wherever only a newer default differs from them.

    Args:
        given: the keys that the user set, which stay as they are.
    """
    had = dict(flattened(stored))
    if _MARK in had:
        return config
    # The settings classes give a key that is missing the value that it had before it was a key.
    then = dict(flattened(validated(TrainConfig, stored).stored()))
    now = dict(flattened(config.stored()))
    changed = (key for key, default in _CHANGED.items() if now[key] == default)
    kept = {key: then[key] for key in (*changed, *(now.keys() - had)) if key not in given}
    return validated(TrainConfig, with_values(config.model_dump(), kept))
