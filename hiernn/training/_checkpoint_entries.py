"""The entries that a checkpoint must have, so that a damaged one is refused by name."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from hiernn._lightning import saved_loops_example
from hiernn.migrations import count_entries

# The form of a value. A type stands for its instances, and [shape] for a list of that shape. A dict
# gives the shapes of entries that must be there, and its key `str` or `int` stands for every key.
Shape: TypeAlias = "type | tuple[type, ...] | list[Shape] | Mapping[Any, Shape]"

_NUMBER = (int, float)


def _keys(names: str) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), object)


# A missing key would take its default in silence. Keys that came after format 1 are not listed,
# because older checkpoints lack them. The settings classes check the values.
_LEVEL = _keys("cell hidden_size num_layers bidirectional")
_FIRST_CONFIG: Shape = {
    "seed": object,
    "data": _keys(
        "inputs target id split_by reader columns delimiter quoting encoding decimal date_order "
        "missing levels order_by labels labels_key cutoff join text categorical numeric time "
        "vectors depths name_value tokenize group_size train val test val_fraction folds fold "
        "sequence_length stride segment batch_size max_items window truncate chunks chunk_megabytes"
    ),
    "model": {
        **_keys("embedding_size dropout token_dropout causal"),
        **dict.fromkeys(("inner", "middle", "outer"), _LEVEL),
        **dict.fromkeys(("bridge", "head"), _keys("pool")),
    },
    "task": _keys("name monitor"),
    "optimizer": _keys("lr weight_decay schedule averaging"),
    "early_stopping": _keys("patience min_delta"),
    "trainer": _keys(
        "precision max_epochs min_epochs max_steps min_steps max_time limit_train_batches "
        "limit_val_batches limit_test_batches val_check_interval check_val_every_n_epoch "
        "fast_dev_run accumulate_grad_batches gradient_clip_val gradient_clip_algorithm"
    ),
}
# These entries joined format 1 late, together with the key `report`.
_LATER_CONFIG: Shape = {
    "data": _keys("target_shift"),
    "model": {
        **_keys("locked_dropout weight_drop pretrained pretrained_size freeze_pretrained encoders"),
        "head": _keys("crf module"),
    },
    "task": _keys("class_weights label_smoothing recall_at"),
    "optimizer": _keys("name"),
}
_LATER_CALLBACKS: Shape = {"History": {"rows": [{str: _NUMBER}]}}

_MODEL: Shape = {"state_dict": {str: Tensor}, "hiernn": {"config": _FIRST_CONFIG, "schema": dict}}
_PROGRESS: Shape = {
    "epoch": int,
    "global_step": int,
    "pytorch-lightning_version": str,
    "training": {"plateau_factor": _NUMBER, "epoch_loss": [_NUMBER]},
    "callbacks": {
        "Referee": {
            "best": {str: _NUMBER},
            "stale": int,
            "mark": (*_NUMBER, type(None)),
            "judged_step": int,
        }
    },
    "optimizer_states": [{"state": {int: {str: Tensor}}, "param_groups": [{"params": [int]}]}],
    "lr_schedulers": list,
}
_ROSTER: Shape = {
    **dict.fromkeys(("inputs", "ids", "openings"), Tensor),
    **dict.fromkeys(("source", "count"), int),
    "repeats": [float],
}
_OPTIONAL_OF_DATA: dict[str, Shape] = {
    "trained_on": _ROSTER,
    "inherited": [_ROSTER],
    "until": float,
}
_TIMER: Shape = {"time_elapsed": {str: _NUMBER}}


def model_faults(content: dict[str, Any]) -> Iterator[str]:
    """What is wrong with the entries that every use needs. Only the first fault may be taken."""
    yield from _faults(content, _MODEL)
    own = content["hiernn"]
    if "schema_entries" in own and own["schema_entries"] != count_entries(own["schema"]):
        yield "its entry 'hiernn.schema' is not whole"
    yield from _faults(content, {"hiernn": {"config": _LATER_CONFIG}})
    yield from _faults(
        content, {key: {"fingerprints": {str: str}} for key in data_entries(content)}
    )
    for name, shape in _OPTIONAL_OF_DATA.items():
        having = [key for key in data_entries(content) if name in content[key]]
        yield from _faults(content, {key: {name: shape} for key in having})


def data_entries(content: dict[str, Any]) -> list[str]:
    """Lightning stores a data module's state under the name of its class."""
    return [key for key in content if str(key).endswith("DataModule")]


def training_faults(
    content: dict[str, Any], module: LightningModule, trainer: Trainer
) -> Iterator[str]:
    """What keeps `module` from resuming. Only the first fault may be taken."""
    yield from _faults(content, _PROGRESS)
    yield from _faults(content, {"loops": _shape_of(saved_loops_example(trainer))})
    yield from _faults(content, {"callbacks": _LATER_CALLBACKS})
    if content["callbacks"]["Referee"]["best"]:
        monitor = content["hiernn"]["config"]["task"]["monitor"]
        yield from _faults(content, {"callbacks": {"Referee": {"best": {monitor: _NUMBER}}}})
    if not content["pytorch-lightning_version"][:1].isdecimal():
        yield "its entry 'pytorch-lightning_version' is not a version"
    if "Timer" in content["callbacks"]:
        yield from _faults(content, {"callbacks": {"Timer": _TIMER}})
    if not data_entries(content):
        yield "it has no record of its data"
    if _sizes(content["state_dict"]) != _sizes(module.state_dict()):
        yield "its weights do not fit the model that it describes"
    if not _fits_optimizer(content["optimizer_states"], module):
        yield "its 'optimizer_states' do not fit the model that it describes"


def _sizes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _fits_optimizer(states: list[dict[str, Any]], module: LightningModule) -> bool:
    optimizer = module.configure_optimizers()
    assert isinstance(optimizer, torch.optim.Optimizer)
    group_shapes = [_shape_of(group | {"params": []}) for group in optimizer.param_groups]
    try:
        (state,) = states
        optimizer.load_state_dict(state)
    except (KeyError, ValueError):
        return False
    is_rmsprop = isinstance(optimizer, torch.optim.RMSprop)
    moments = ["square_avg"] if is_rmsprop else ["exp_avg", "exp_avg_sq"]
    has_whole_groups = not any(
        next(_faults(group, shape), None)
        for group, shape in zip(optimizer.param_groups, group_shapes, strict=True)
    )
    return has_whole_groups and all(
        isinstance(weight, Tensor)
        and _sizes(kept) == {"step": (), **dict.fromkeys(moments, weight.shape)}
        for weight, kept in optimizer.state.items()
    )


def _shape_of(example: object) -> Shape:
    if isinstance(example, dict):
        return {key: _shape_of(value) for key, value in example.items()}
    return type(example)


def _faults(value: Any, shape: Shape, name: str = "") -> Iterator[str]:
    kind = dict if isinstance(shape, Mapping) else list if isinstance(shape, list) else shape
    is_right_kind = isinstance(value, kind)
    if not is_right_kind:
        yield f"its entry '{name}' cannot be of type {type(value).__name__}"
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            yield from _faults(item, shape[0], f"{name}[{index}]")
    elif isinstance(shape, Mapping):
        for wanted, inner in shape.items():
            for key in value if isinstance(wanted, type) else [wanted]:
                entry = f"{name}.{key}" if name else str(key)
                if key not in value:
                    yield f"it has no entry '{entry}'"
                elif isinstance(wanted, type) and not isinstance(key, wanted):
                    yield f"it has an unknown entry '{entry}'"
                else:
                    yield from _faults(value[key], inner, entry)
