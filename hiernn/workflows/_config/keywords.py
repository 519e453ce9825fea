"""Settings as Python gives them, in a dict or as keywords, turned into `KEY=VALUE` arguments."""

import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hiernn._files import is_url
from hiernn._plugins import plugins_in
from hiernn._validation import flattened
from hiernn.data import is_arrays, is_table, span_as_text
from hiernn.errors import HiernnError
from hiernn.workflows._config.compose import Command, ConfigFiles
from hiernn.workflows._config.overrides import as_arguments, as_typed, literal, takes_a_list
from hiernn.workflows._config.train_config import SOURCES, TRAIN_TYPES, space_entries

# `KEY=VALUE` strings, or a dict whose keys are nested or dotted.
Overrides = Sequence[str] | str | Mapping[str, Any]

_SOURCE_KEYS = tuple(f"data.{key}" for key in (*SOURCES, "join"))


def command_of(
    overrides: Overrides,
    keywords: Mapping[str, object],
    files: ConfigFiles,
    *,
    is_sweep: bool = False,
) -> Command:
    """A keyword comes after the overrides, and so takes the place of one for the same key.

    >>> command_of({"model": {"dropout": 0.1}}, {"inputs": ["a", "b"]}, ConfigFiles()).arguments
    ['model.dropout=0.1', "data.inputs=['a','b']"]

    Args:
        is_sweep: several values for a key that takes one are then choices to sweep over.
    """
    settings, arguments, sources = {}, [], {}
    if isinstance(overrides, Mapping):
        settings = dict(flattened(overrides, leaves=TRAIN_TYPES))
    elif not is_table(overrides):
        arguments = as_arguments(overrides)
    if is_table(overrides) or not all(isinstance(argument, str) for argument in arguments):
        raise HiernnError(
            "The first argument holds the settings: a dict, or KEY=VALUE strings. "
            "Give data by keyword, as in data=frame."
        )
    for name, value in keywords.items():
        key = name.replace("__", ".")
        if key not in TRAIN_TYPES and f"data.{key}" in TRAIN_TYPES:
            key = f"data.{key}"
        if value is not None or key not in ("data", *_SOURCE_KEYS):
            is_data = key == "data" and not _is_group(value)
            settings |= flattened({"data.train" if is_data else key: value}, leaves=TRAIN_TYPES)
    for key, value in settings.items():
        if key in _SOURCE_KEYS and not _names_files(value):
            sources[key] = value
        else:
            arguments.append(f"{key}={_spelled(key, value, is_sweep)}")
    return Command(arguments, files, sources, is_sweep)


def _is_group(value: object) -> bool:
    # A Hugging Face DatasetDict is a mapping too, and has this method.
    if not isinstance(value, Mapping) or hasattr(value, "with_format"):
        return False
    return not is_arrays(value) or not value.keys().isdisjoint(["train", "val", "test"])


def _names_files(source: object) -> bool:
    if isinstance(source, Mapping):
        return bool(source) and all(isinstance(time, str) for time in source.values())
    if isinstance(source, list | tuple):
        are_files = (not isinstance(one, Mapping) and _names_files(one) for one in source)
        return bool(source) and all(are_files)
    return source is None or isinstance(source, str | os.PathLike)


def _spelled(key: str, value: object, is_sweep: bool) -> str:
    value = _plain(key, space_entries(value) if key == "search.space" else value)
    kind = TRAIN_TYPES.get(key)
    if isinstance(value, list) and (not takes_a_list(kind) or list in map(type, value)):
        if is_sweep and value:
            return ",".join(as_typed(one, literal) for one in value)
        if kind:  # Any other key is the user's own, or is refused later.
            wanted = "one list" if takes_a_list(kind) else "one value"
            hint = " To try each of them, use hiernn.sweep." if value else ""
            raise HiernnError(f"{key} takes {wanted}, not {value}.{hint}")
    return as_typed(value, literal)


def _plain(key: str, value: Any, is_argument: bool = False) -> object:
    """As None, a truth value, a number, text, or a list of those. A plugin stays a mapping."""
    if isinstance(value, np.ndarray | np.datetime64) and value.dtype.kind == "M":
        value = np.datetime_as_string(value, unit="auto")  # `tolist` could give nanoseconds.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_url(value):  # The folder of a remote run is a UPath.
        return str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return span_as_text(value)
    if isinstance(value, Mapping) and (is_argument or plugins_in(value)):
        return {name: _plain(key, own, True) for name, own in value.items()}
    if isinstance(value, Mapping):
        # The keys that pair names with values take `NAME:VALUE` entries.
        pairs = ((_plain(key, name), _plain(key, own)) for name, own in value.items())
        return [
            f"{as_typed(name)}:{as_typed(one)}"
            for name, own in pairs
            for one in (own if isinstance(own, list) else [own])
        ]
    is_unordered, is_frame = isinstance(value, set | frozenset), hasattr(value, "columns")
    if isinstance(value, Iterable) and not (is_unordered or is_frame or isinstance(value, bytes)):
        return [_plain(key, one, is_argument) for one in value]
    raise HiernnError(f"{key} cannot be a {type(value).__name__}. Give text, a number or a list.")
