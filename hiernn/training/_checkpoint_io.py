"""Checkpoints as Lightning writes them and resumes from them."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO
from pydantic import Field, create_model
from torch import Tensor

from hiernn._files import as_path
from hiernn._lightning import saved_loops_example
from hiernn._plugins import Plugin
from hiernn.data import Schema
from hiernn.errors import HiernnError
from hiernn.training._checkpoints import (
    Entry,
    checked_entry,
    damaged,
    load_content,
    own_entry,
    save_content,
)
from hiernn.training._module import TrainingModule
from hiernn.training._optimizer import build_optimizer


class AtomicCheckpointIO(CheckpointIO):
    """Adds what prediction needs to each checkpoint, and never leaves half of one.

    Lightning's own writes through the system's temporary folder, and swallows a PermissionError.
    """

    def __init__(self, config: dict[str, Any], schema: Schema) -> None:
        self._own = own_entry(config, schema)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: object = None
    ) -> None:
        _check_is_plain({key: checkpoint.get(key) for key in ("callbacks", "lr_schedulers")})
        save_content(checkpoint | {"hiernn": self._own}, as_path(path))

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return load_content(as_path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        as_path(path).unlink()


def _check_is_plain(states: dict[str, Any]) -> None:
    """A user's own part may have a state that no later command could load."""
    torch.save(states, archive := io.BytesIO())
    archive.seek(0)
    if kinds := torch.serialization.get_unsafe_globals_in_checkpoint(archive):
        raise HiernnError(
            f"The state_dict of a callback or of optimizer.schedule holds a {min(kinds)}. A "
            "checkpoint takes only tensors, numbers, text, lists and dicts."
        )


def _shape(entries: Mapping[str, Any], *, are_examples: bool = False) -> type[Entry]:
    """From the type of each entry, or an example of each. A dict is the shape of an inner entry."""
    fields: dict[str, Any] = {}
    for place, (key, entry) in enumerate(entries.items()):
        if isinstance(entry, dict):
            kind = _shape(entry, are_examples=are_examples)
        else:
            kind = type(entry) if are_examples else entry
        fields[f"entry_{place}"] = (kind, Field(alias=key))
    return create_model("Shape", __base__=Entry, **fields)


_PROGRESS = {
    "epoch": int,
    "global_step": int,
    "pytorch-lightning_version": Annotated[str, Field(pattern=r"^\d")],
    "training": {"plateau_factor": float, "epoch_loss": list[float]},
    "callbacks": {
        "History": {"rows": list[dict[str, float]]},
        "Referee": {
            "best": dict[str, float],
            "stale": int,
            "mark": float | None,
            "judged_step": int,
        },
    },
    "optimizer_states": list[dict[str, Any]],
    "lr_schedulers": list,
}


def check_resumable(path: Path, module: TrainingModule, trainer: Trainer) -> None:
    """Refuse a checkpoint that lacks any of the state that `trainer` needs to go on with `module`."""
    content = load_content(path)
    checked_entry(_shape(_PROGRESS), content, path)
    checked_entry(_shape({"loops": saved_loops_example(trainer)}, are_examples=True), content, path)
    callbacks: dict[str, object] = {}
    if content["callbacks"]["Referee"]["best"]:
        callbacks["Referee"] = {"best": {content["hiernn"]["config"]["task"]["monitor"]: float}}
    if "Timer" in content["callbacks"]:
        callbacks["Timer"] = {"time_elapsed": dict[str, float]}
    checked_entry(_shape({"callbacks": callbacks}), content, path)
    if not any(str(key).endswith("DataModule") for key in content):
        raise damaged(path, "it has no record of its data")
    if _sizes(content["state_dict"]) != _sizes(module.state_dict()):
        raise damaged(path, "its weights do not fit the model that it describes")
    settings = module._optimizer
    if len(content["lr_schedulers"]) != isinstance(settings.schedule, Plugin):
        raise damaged(path, "its 'lr_schedulers' do not fit optimizer.schedule")
    if not _fits_optimizer(content["optimizer_states"], module):
        raise damaged(path, "its 'optimizer_states' do not fit the model that it describes")


def _sizes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _fits_optimizer(states: list[dict[str, Any]], module: TrainingModule) -> bool:
    optimizer = build_optimizer(module.network, module._optimizer)
    is_users = isinstance(module._optimizer.name, Plugin)  # Its state may have any form.
    shapes = [_shape(group, are_examples=True) for group in optimizer.param_groups]
    is_rmsprop = isinstance(optimizer, torch.optim.RMSprop)
    moments = ["square_avg"] if is_rmsprop else ["exp_avg", "exp_avg_sq"]
    try:
        (state,) = states
        optimizer.load_state_dict(state)
        if is_users:
            return True
        for shape, group in zip(shapes, optimizer.param_groups, strict=True):
            shape.model_validate(group)
        return all(
            _sizes(kept) == {"step": (), **dict.fromkeys(moments, weight.shape)}
            for weight, kept in optimizer.state.items()
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
