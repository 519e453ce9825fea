"""Checkpoints that a user's own Trainer writes, and a module's arguments from any checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hiernn._files import is_url
from hiernn._plugins import check_trusted, plugins_in
from hiernn._secrets import without_secrets
from hiernn._validation import Settings
from hiernn.data import IN_MEMORY, DataModule, DataSettings, Schema, is_paths
from hiernn.errors import HiernnError
from hiernn.tasks import TaskSettings
from hiernn.training._checkpoints import own_entry, read_checkpoint
from hiernn.training._settings import ModelSettings, OptimizerSettings

_GROUPS: dict[str, type[Settings]] = {
    "model": ModelSettings,
    "task": TaskSettings,
    "optimizer": OptimizerSettings,
}


def entry_of_own_trainer(
    config: Mapping[str, Any], schema: Schema, data: DataModule | None
) -> dict[str, Any]:
    """With no data module, new samples are taken to be records of the schema's fields."""
    inputs = [name for field in schema.fields for name in field.columns]
    settings = data.settings if data else DataSettings(train=IN_MEMORY, inputs=inputs)
    sources = {
        key: list(map(_absolute, source)) if is_paths(source) else [IN_MEMORY]
        for key in ("train", "val", "test", "labels", "events")
        if (source := getattr(settings, key)) is not None
    }
    groups: dict[str, Settings] = {"data": settings.model_copy(update=sources)}
    if data:
        groups["future"] = data._future
    plain = {name: group.model_dump(mode="json") for name, group in groups.items()}
    return own_entry({**config, **without_secrets(plain), "own_trainer": True}, schema)


def _absolute(path: str) -> str:
    return path if path == IN_MEMORY or is_url(path) else str(Path(path).expanduser().absolute())


def stored_arguments(
    source: Any, given: Mapping[str, object], trust_code: bool
) -> tuple[Any, dict[str, Any]]:
    """The checkpoint's file, and those arguments of its `TrainingModule` that are not `given`."""
    try:
        saved = read_checkpoint(source)
    except (HiernnError, TypeError):
        if "schema" not in given:
            raise
        # It is a plain Lightning checkpoint, and nothing that it may name is run.
        return source, dict.fromkeys(_GROUPS)
    groups = {
        name: saved.settings(kind, name) for name, kind in _GROUPS.items() if name not in given
    }
    check_trusted(saved.path, plugins_in(groups), trust_code)
    plain = {name: group.model_dump() for name, group in groups.items()}
    return str(saved.path), {"schema": saved.schema, "seed": saved.config["seed"], **plain}
