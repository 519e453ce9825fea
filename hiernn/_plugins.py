"""A user's own code, which a key names, and libraries that come with an extra."""

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from hiernn._secrets import HIDDEN
from hiernn.errors import HiernnError, abridge, suggest

OWN_READER = "hiernn.data:read_idx"
TARGET = "_target_"

IMPORTED: set[str] = set()  # the modules that keys have named in this process


class Plugin(str):
    """`module:name`. If it was written as Hydra's mapping, with `_target_`, it carries that too."""

    mapping: dict[str, Any] | None = None

    @classmethod
    def of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        is_mapping = isinstance(value, Mapping)
        name = re.sub(r"\.(?=\w+$)", ":", str(value.get(TARGET))) if is_mapping else value
        if not (isinstance(name, str) and re.fullmatch(r"[^:]+:[^:]+", name)):
            raise PydanticCustomError("plugin", "Input should be module:name, or have a _target_")
        plugin = cls(name)
        plugin.mapping = dict(value) if is_mapping else None
        return plugin

    def written(self) -> dict[str, Any] | str:
        return self.mapping or str(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(cls.written)
        return core_schema.no_info_plain_validator_function(cls.of, serialization=dump)


def _by_name(value: Any) -> object:
    """A mapping, in which null removes one; or entries `NAME:module:name`, whose NAME is optional."""
    if isinstance(value, Mapping) and TARGET not in value:
        return {name: one for name, one in value.items() if one is not None}
    named: dict[str, Plugin] = {}
    for entry in value if isinstance(value, list | tuple) else filter(None, [value]):
        name, *reference = entry.rsplit(":", 2) if isinstance(entry, str) else [""]
        plugin = Plugin.of(":".join(reference) if len(reference) == 2 else entry)
        name = name if len(reference) == 2 else plugin.partition(":")[2]
        named[f"{name}_{len(named)}" if name in named else name] = plugin
    return named


NamedPlugins = Annotated[dict[str, Plugin], BeforeValidator(_by_name)]


def plugins_in(value: object) -> list[str]:
    """The code that some settings name, at any depth."""
    if isinstance(value, Plugin):
        return plugins_in(value.mapping) or [value]
    if isinstance(value, Mapping | BaseModel):
        parts = dict(value)
        return [*([str(parts[TARGET])] if TARGET in parts else []), *plugins_in([*parts.values()])]
    return [name for one in value for name in plugins_in(one)] if isinstance(value, list) else []


def load_plugin(reference: str, key: str, **offered: object) -> Callable[..., Any]:
    """The function or class that the setting `key` names, with the arguments that it gives.

    Args:
        offered: arguments that are passed too, if it has them and the setting leaves them out.
    """
    plugin = Plugin.of(reference)
    call = partial(_call, plugin, key, offered)
    return update_wrapper(call, _imported(plugin, key), updated=())


def built(factory: Callable[[], object], kind: type, setting: str) -> Any:
    """What a user's `factory` gives, which must be a `kind`."""
    try:
        part = factory()
    except HiernnError:
        raise
    except (ModuleNotFoundError, ValueError) as error:  # A library is missing, or refuses a value.
        raise HiernnError(f"{setting} cannot start: {error}") from error
    if not isinstance(part, kind):
        raise HiernnError(f"{setting} gives a {type(part).__name__}, which is no {kind.__name__}.")
    return part


def callable_plugin(plugin: Plugin, key: str, **offered: object) -> Callable[..., Any]:
    """A function that still lacks arguments is itself the result. Anything else is called for it."""
    factory = _instantiated(plugin, key, offered)
    parameters = inspect.signature(factory).parameters.values()
    lacks = any(one.default is one.empty and one.kind < one.VAR_POSITIONAL for one in parameters)
    return factory if lacks and not inspect.isclass(factory.func) else _call(plugin, key, offered)


def _call(plugin: Plugin, key: str, offered: dict[str, object], /, *args: Any, **own: Any) -> Any:
    factory = _instantiated(plugin, key, offered)
    for name in own.keys() & factory.keywords.keys():
        raise HiernnError(f"{key} cannot set '{name}', because hiernn gives that argument itself.")
    try:
        inspect.signature(factory.func).bind(*factory.args, *args, **factory.keywords, **own)
    except TypeError as error:
        raise HiernnError(f"{key}={plugin} cannot be called: {error}.") from None
    return factory(*args, **own)


def _instantiated(plugin: Plugin, key: str, offered: Mapping[str, object]) -> "partial[Any]":
    """Hydra builds the arguments anew for each call, so that two parts never share a module."""
    from hydra.errors import HydraException  # noqa: PLC0415  Only a plugin needs Hydra.
    from hydra.utils import instantiate  # noqa: PLC0415

    target, given = _imported(plugin, key), plugin.mapping or {}
    if any(HIDDEN in str(value) for value in given.values()):
        raise HiernnError(f"{key} was stored without its password or token. Give it again in full.")
    taken = offered.keys() & inspect.signature(target).parameters.keys() if offered else ()
    config = {name: offered[name] for name in taken} | {"_convert_": "all", **given}
    try:
        return instantiate(config | {TARGET: _dotted(plugin), "_partial_": True})
    except HydraException as error:
        raise HiernnError(f"{key}={plugin} cannot be built: {error}") from None


def _dotted(plugin: Plugin) -> str:
    return re.sub(r"\.py:|[:/]", ".", plugin)


def _imported(plugin: Plugin, key: str) -> Callable[..., Any]:
    home, _, name = _dotted(plugin).rpartition(".")
    IMPORTED.add(home)
    # An installed command does not look for modules in the working folder by itself.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        is_class = home.rpartition(".")[2][:1].isupper()  # as in Model.from_pretrained
        owner = pkgutil.resolve_name(home) if is_class else importlib.import_module(home)
    except (ModuleNotFoundError, AttributeError) as error:
        raise HiernnError(f"{key}={plugin} cannot be imported: {error}.") from None
    if not callable(target := getattr(owner, name, None)):
        names = [name for name in dir(owner) if not name.startswith("_")]
        raise HiernnError(f"{home} has no function or class '{name}'. {suggest(name, names)}")
    return target


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise HiernnError(
            f"This needs the package {error.name}. Install hiernn with its '{extra}' extra."
        ) from None


def check_trusted(file: object, references: Sequence[str], trust_code: bool) -> None:
    """Refuse to run code that only a stored file has named."""
    if references and not trust_code:
        raise HiernnError(
            f"{file} needs to run {abridge(references)}. If you trust that code, add trust_code=true."
        )


def check_reader(file: object, reader: object, trust_code: bool) -> None:
    code = plugins_in(Plugin.of(reader)) if reader else []
    check_trusted(file, [] if code == [OWN_READER] else code, trust_code)
