"""The space that is searched when `search.space` is not given."""

from collections.abc import Collection
from dataclasses import replace

from hiernn._validation import flattened
from hiernn.data import DataModule
from hiernn.errors import HiernnError
from hiernn.workflows._config.checks import idle_keys
from hiernn.workflows._config.overrides import as_typed
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._search.space import Choices, Range, Space

_LEVELS = ("inner", "middle", "outer")
_SIZES = Choices(("32", "64", "128", "256"))
_POOLS = Choices(("max", "mean", "attention"))
_USUAL: dict[str, Range | Choices] = {
    "optimizer.lr": Range(5e-4, 1e-2, is_log=True),
    "optimizer.weight_decay": Range(1e-3, 0.3, is_log=True),
    "model.dropout": Range(0.0, 0.6),
    "model.token_dropout": Range(0.0, 0.3),
    "model.embedding_size": _SIZES,
    **{f"model.{level}.hidden_size": _SIZES for level in _LEVELS},
    "model.bridge.pool": _POOLS,
    "model.head.pool": _POOLS,
}


def default_space(config: TrainConfig, data: DataModule, given: Collection[str]) -> Space:
    """The usual keys that matter to this model, but for those that the user has `given`.

    Each is widened to take in the config's own value, so that the first trial is the config itself.
    """
    left_out = (*given, *idle_keys(config, data), *_unsuited(config))
    space, values = Space({}, {}), dict(flattened(config.stored()))
    for key, usual in _USUAL.items():
        if any(
            key == other or (other.endswith(".") and key.startswith(other)) for other in left_out
        ):
            continue
        own = values[key]
        if isinstance(usual, Choices):
            own = as_typed(own[0] if isinstance(own, list) and len(own) == 1 else own)
            space.dimensions[key] = Choices(tuple(dict.fromkeys([*usual.values, own])))
        else:
            assert isinstance(own, int | float)
            low, high = float(min(usual.low, own)), float(max(usual.high, own))
            space.dimensions[key] = replace(
                usual, low=low, high=high, is_log=usual.is_log and low > 0
            )
        space.start[key] = own
    if not space.dimensions:
        raise HiernnError("Every key of the default space is set already. Give search.space.")
    return space


def _unsuited(config: TrainConfig) -> list[str]:
    model = config.model
    keys = [f"model.{level}." for level in _LEVELS if getattr(model, level).cell == "none"]
    if model.pretrained:
        keys.append("model.embedding_size")
    if config.optimizer.name != "adamw":
        keys.append("optimizer.weight_decay")  # The range is for a decay, not for an L2 penalty.
    return keys
