"""What every group of settings has in common. Each layer declares the keys that it reads."""

import inspect
import math
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from hiernn.errors import HiernnError, suggest

_Item = TypeVar("_Item")
_Settings = TypeVar("_Settings", bound="Settings")


class Settings(BaseModel):
    """Immutable, and refuses a key that it does not declare."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def _faults(self) -> Iterator[str]:
        """What is wrong with the keys taken together. Only the first fault is asked for."""
        return iter(())

    @model_validator(mode="after")
    def _refuse_faults(self) -> Self:
        if fault := next(self._faults(), None):
            raise ValueError(fault)
        return self


def as_list(value: object) -> list[Any]:
    """Lets one value stand for a list of one, and null for a list of none."""
    if value is None:
        return []
    values = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in values]


Several = Annotated[list[_Item], BeforeValidator(as_list)]
Share = Annotated[float, Field(ge=0, lt=1)]


def _as_entries(weights: object) -> list[str]:
    """A mapping in a config file, or in braces, is the same as a list of `label:weight`."""
    if isinstance(weights, dict):
        return [
            f"{str(name).lower() if isinstance(name, bool) else name}:{weight}"
            for name, weight in weights.items()
        ]
    entries = as_list(weights)
    if entries and str(entries[0]).startswith("{") and str(entries[-1]).endswith("}"):
        return [str(entry).strip("{}") for entry in entries]
    return entries


Entries = Annotated[list[str], BeforeValidator(_as_entries)]


def is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def validated(kind: type[_Settings], values: Mapping[str, object], prefix: str = "") -> _Settings:
    """The settings, or an error that names the key and offers the nearest valid key or value."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
        raise HiernnError(_explain(kind, prefix, unknown or problems)) from None


def types_of(kind: type[BaseModel], prefix: str = "") -> dict[str, object]:
    """The type annotation of each dotted key that takes a value."""
    types: dict[str, object] = {}
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            types |= types_of(field.annotation, f"{prefix}{name}.")
        else:
            types[prefix + name] = field.annotation
    return types


def show_keys(function: Callable[..., object], kind: type[BaseModel]) -> None:
    """List the keys that `function` takes as `**settings` in its signature, for help and completion."""
    signature = inspect.signature(function)
    *named, _ = signature.parameters.values()
    keys = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in kind.model_fields.items()
        if name not in signature.parameters
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *keys])


def flattened(
    config: Mapping[str, Any], prefix: str = "", leaves: Container[str] = ()
) -> Iterator[tuple[str, object]]:
    """Each dotted key, and its value. The value of one of the `leaves` may be a mapping."""
    for name, value in config.items():
        if isinstance(value, Mapping) and f"{prefix}{name}" not in leaves:
            yield from flattened(value, f"{prefix}{name}.", leaves)
        else:
            yield f"{prefix}{name}", value


def with_values(config: Mapping[str, Any], values: Mapping[str, object]) -> dict[str, Any]:
    """A copy of `config` with each dotted key of `values` set."""
    result = dict(config)
    for key, value in values.items():
        name, _, rest = key.partition(".")
        result[name] = with_values(result.get(name) or {}, {rest: value}) if rest else value
    return result


def unknown_key(key: str, keys: Iterable[str]) -> str:
    keys = list(keys)
    # A key in the wrong group is the likeliest mistake after a misspelt one.
    namesakes = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = get_close_matches(key, namesakes or keys, n=1, cutoff=0)
    return f"There is no key '{key}'. Did you mean '{nearest[0]}'?"


def _explain(kind: type[BaseModel], prefix: str, problems: Sequence[ErrorDetails]) -> str:
    leaves, first = types_of(kind, f"{prefix}." if prefix else ""), problems[0]
    groups = [key.rsplit(".", up)[0] for key in leaves for up in (1, 2)]
    keys = list(dict.fromkeys([*leaves, *groups]))
    path = [*filter(None, [prefix]), *map(str, first["loc"])]
    if first["type"] == "extra_forbidden":
        return unknown_key(".".join(path), keys)
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    # pydantic's location goes on past the key, into list positions and the members of a union.
    longest_first = (".".join(path[:end]) for end in range(len(path), 0, -1))
    key = next((key for key in longest_first if key in keys), prefix)
    depth = key.count(".") + (not prefix)
    related = [
        problem
        for problem in problems
        if problem["input"] is first["input"] and problem["loc"][:depth] == first["loc"][:depth]
    ]
    choices = [
        choice
        for problem in related
        if problem["type"] == "literal_error"
        for choice in re.findall(r"'([^']*)'", problem["ctx"]["expected"])
    ]
    is_name = not isinstance(first["input"], Mapping)
    if choices and is_name and {one["type"] for one in related} <= {"literal_error", "plugin"}:
        return f"{key} cannot be {first['input']!r}. {suggest(str(first['input']), choices)}"
    needs = dict.fromkeys(
        re.sub(r"^\w+ should |, unable to .*", "", problem["msg"]) for problem in related
    )
    return f"{key} cannot be {first['input']!r}: it should {' or '.join(needs)}."
