"""A search's space: for each key, a range or some choices. `search.space` gives them, or a default."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from hiernn._validation import flattened
from hiernn.data import DataModule
from hiernn.errors import HiernnError
from hiernn.workflows._config.checks import changes_the_monitor, idle_keys
from hiernn.workflows._config.overrides import as_typed, takes_fractions
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig

Dimension = CategoricalDistribution | FloatDistribution | IntDistribution
Point = dict[str, Any]  # A number or a choice for each key of a space.

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(:log)?")
_FORMS = "KEY:LOW..HIGH, KEY:LOW..HIGH:log or KEY:A|B|C"

# Trials are compared by one metric on the same targets, so the keys that decide those stay fixed.
_FIXED = (
    "seed data data.* future.* task task.name task.monitor task.score task.of experiment "
    "trainer.limit_val_batches"
)
_FREE_ALL_THE_SAME = (
    "data.inputs data.calendar data.min_count data.max_vocabulary data.batch_size data.max_items "
    "data.window data.truncate data.stride data.segment data.group_size future.every"
)
_CHANGE_THE_TOKENS = ("data.inputs", "data.min_count", "data.max_vocabulary")
_NOT_OF_THE_MODEL = (*MACHINE_KEYS, "checkpoint_minutes", "search.*", "hydra*")

_LEVELS = ("inner", "middle", "outer")


@dataclass(frozen=True)
class Space:
    """`start` has the config's own value of each key, where that lies within the space."""

    dimensions: dict[str, Dimension]
    start: Point

    @property
    def entries(self) -> list[str]:
        return [f"{key}:{_spelled(dimension)}" for key, dimension in self.dimensions.items()]


def _spelled(dimension: Dimension) -> str:
    if isinstance(dimension, CategoricalDistribution):
        return "|".join(map(str, dimension.choices))
    return f"{dimension.low}..{dimension.high}{':log' if dimension.log else ''}"


def given_space(
    entries: Sequence[str], config: TrainConfig, config_at: Callable[[Point], TrainConfig]
) -> Space:
    """Each end and each choice is tried, so that a mistake is refused before the first trial.

    Args:
        config_at: gives the config with some keys changed, or refuses them.
    """
    space, own = Space({}, {}), dict(flattened(config.stored()))
    for entry in entries:
        key, dimension = _parsed(entry)
        if key in space.dimensions:
            raise HiernnError(f"search.space names {key} twice.")
        _check_may_vary(key, config)
        space.dimensions[key] = dimension
        if isinstance(dimension, CategoricalDistribution):
            extremes = dimension.choices
        else:
            extremes = dimension.low, dimension.high
            if isinstance(now := own.get(key), int | float) and extremes[0] <= now <= extremes[1]:
                space.start[key] = now
        for value in extremes:
            try:
                changed = config_at({key: value})
            except HiernnError as error:
                raise HiernnError(f"search.space has '{entry}'. {error}") from None
            if changed.stored() == config.stored():
                space.start.setdefault(key, value)
    return space


def _parsed(entry: str) -> tuple[str, Dimension]:
    key, _, values = (part.strip() for part in entry.partition(":"))
    if found := _RANGE.fullmatch(values):
        return key, _range(key, float(found[1]), float(found[2]), is_log=bool(found[3]))
    choices = tuple(dict.fromkeys(choice.strip() for choice in values.split("|")))
    if len(choices) < 2 or not all(choices):
        raise HiernnError(f"search.space has '{entry}', but each entry is {_FORMS}.")
    return key, CategoricalDistribution(choices)


def _range(key: str, low: float, high: float, *, is_log: bool) -> Dimension:
    if low >= high:
        raise HiernnError(f"In search.space, the range of {key} must go from low to high.")
    if is_log and low <= 0:
        raise HiernnError(f"In search.space, the range of {key} is log, so it must start above 0.")
    if low.is_integer() and high.is_integer() and not takes_fractions(TRAIN_TYPES.get(key)):
        return IntDistribution(int(low), int(high), is_log)
    return FloatDistribution(low, high, is_log)


def _check_may_vary(key: str, config: TrainConfig) -> None:
    monitor = config.task.monitor
    if _is_among(key, _NOT_OF_THE_MODEL):
        reason = "it does not change the model"
    elif _is_among(key, _FIXED.split()) and key not in _FREE_ALL_THE_SAME.split():
        reason = "trials must be scored alike, on the same validation data. Sweep it with -m"
    elif changes_the_monitor(key, config):
        reason = f"it changes what {monitor} measures. Set task.monitor to another metric"
    elif key in _CHANGE_THE_TOKENS and config.task.name == "next_token":
        reason = "it changes which tokens are predicted"
    else:
        return
    raise HiernnError(f"search.space cannot vary {key}: {reason}.")


def _is_among(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


_SIZES, _POOLS = "32|64|128|256", "max|mean|attention"
_USUAL = (
    "optimizer.lr:5e-4..1e-2:log",
    "optimizer.weight_decay:1e-3..0.3:log",
    "model.dropout:0..0.6",
    "model.token_dropout:0..0.3",
    f"model.embedding_size:{_SIZES}",
    *(f"model.{level}.hidden_size:{_SIZES}" for level in _LEVELS),
    f"model.bridge.pool:{_POOLS}",
    f"model.head.pool:{_POOLS}",
)


def default_space(config: TrainConfig, data: DataModule, given: Collection[str]) -> Space:
    """The usual keys that matter to this model, but for those that the user has `given`.

    Each is widened to take in the config's own value, so that the first trial is the config itself.
    """
    config = config.model_copy(update={"model": config.model.for_data(data.schema)})
    left_out = (*given, *idle_keys(config, data), *_unsuited(config))
    groups = tuple(key for key in left_out if key.endswith("."))
    space, values = Space({}, {}), dict(flattened(config.stored()))
    for key, usual in map(_parsed, _USUAL):
        if key in left_out or key.startswith(groups):
            continue
        own = values[key]
        if isinstance(usual, CategoricalDistribution):
            own = as_typed(own[0] if isinstance(own, list) and len(own) == 1 else own)
            space.dimensions[key] = CategoricalDistribution([*dict.fromkeys([*usual.choices, own])])
        else:
            assert isinstance(own, int | float)
            low, high = min(usual.low, own), max(usual.high, own)
            space.dimensions[key] = FloatDistribution(low, high, usual.log and low > 0)
        space.start[key] = own
    if not space.dimensions:
        raise HiernnError("Every key of the default space is set already. Give search.space.")
    return space


def _unsuited(config: TrainConfig) -> list[str]:
    model = config.model
    keys = [f"model.{level}." for level in _LEVELS if not getattr(model, level).is_ordered]
    if model.pretrained:
        keys.append("model.embedding_size")
    if config.optimizer.name != "adamw":
        keys.append("optimizer.weight_decay")  # The range is for a decay, not for an L2 penalty.
    return keys
