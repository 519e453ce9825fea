"""A search's space: for each key, a range or some choices. `search.space` gives them, or a default."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeGuard

from hiernn._validation import flattened
from hiernn.data import DataModule
from hiernn.errors import HiernnError
from hiernn.workflows._config.checks import idle_keys
from hiernn.workflows._config.overrides import as_typed, takes_fractions
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig

Value = int | float | str
Point = dict[str, Value]  # A value for each key of a space.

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
_CHANGE_THE_LOSS = ("task.class_weights", "task.label_smoothing", "task.loss", "task.weights")
_CHANGE_THE_TOKENS = ("data.inputs", "data.min_count", "data.max_vocabulary")
_NOT_OF_THE_MODEL = (*MACHINE_KEYS, "checkpoint_minutes", "search.*", "hydra*")

_LEVELS = ("inner", "middle", "outer")


@dataclass(frozen=True)
class Range:
    """Both ends are included. It holds whole numbers if its ends are of the type int."""

    low: float
    high: float
    is_log: bool = False

    @property
    def extremes(self) -> Sequence[Value]:
        return self.low, self.high

    def holds(self, value: object) -> TypeGuard[float]:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" + ":log" * self.is_log


@dataclass(frozen=True)
class Choices:
    values: tuple[str, ...]

    @property
    def extremes(self) -> Sequence[Value]:
        return self.values

    def __str__(self) -> str:
        return "|".join(self.values)


@dataclass(frozen=True)
class Space:
    """`start` has the config's own value of each key, where that lies within the space."""

    dimensions: dict[str, Range | Choices]
    start: Point

    @property
    def entries(self) -> list[str]:
        return [f"{key}:{dimension}" for key, dimension in self.dimensions.items()]


def as_arguments(point: Point) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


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
        for value in dimension.extremes:
            try:
                changed = config_at({key: value})
            except HiernnError as error:
                raise HiernnError(f"search.space has '{entry}'. {error}") from None
            if changed.stored() == config.stored():
                space.start[key] = value
        if isinstance(dimension, Range) and dimension.holds(current := own.get(key)):
            space.start[key] = current
    return space


def _parsed(entry: str) -> tuple[str, Range | Choices]:
    key, _, values = (part.strip() for part in entry.partition(":"))
    if found := _RANGE.fullmatch(values):
        return key, _range(key, float(found[1]), float(found[2]), is_log=bool(found[3]))
    choices = tuple(dict.fromkeys(choice.strip() for choice in values.split("|")))
    if len(choices) < 2 or not all(choices):
        raise HiernnError(f"search.space has '{entry}', but each entry is {_FORMS}.")
    return key, Choices(choices)


def _range(key: str, low: float, high: float, *, is_log: bool) -> Range:
    if low >= high:
        raise HiernnError(f"In search.space, the range of {key} must go from low to high.")
    if is_log and low <= 0:
        raise HiernnError(f"In search.space, the range of {key} is log, so it must start above 0.")
    is_whole = low.is_integer() and high.is_integer() and not takes_fractions(TRAIN_TYPES.get(key))
    return Range(int(low), int(high), is_log) if is_whole else Range(low, high, is_log)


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


def changes_the_monitor(key: str, config: TrainConfig) -> bool:
    """A user's own loss only trains, so with classes the loss that is scored is always the same."""
    if key == "task.loss" and all(task.name != "regression" for task in config.tasks.values()):
        return False
    return key in _CHANGE_THE_LOSS and config.task.monitor.endswith("/loss")


def _is_among(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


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
    config = config.model_copy(update={"model": config.model.for_data(data.schema)})
    left_out = (*given, *idle_keys(config, data), *_unsuited(config))
    groups = tuple(key for key in left_out if key.endswith("."))
    space, values = Space({}, {}), dict(flattened(config.stored()))
    for key, usual in _USUAL.items():
        if key in left_out or key.startswith(groups):
            continue
        own = values[key]
        if isinstance(usual, Choices):
            own = as_typed(own[0] if isinstance(own, list) and len(own) == 1 else own)
            space.dimensions[key] = Choices(tuple(dict.fromkeys([*usual.values, own])))
        else:
            assert isinstance(own, int | float)
            low, high = float(min(usual.low, own)), float(max(usual.high, own))
            space.dimensions[key] = Range(low, high, usual.is_log and low > 0)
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
