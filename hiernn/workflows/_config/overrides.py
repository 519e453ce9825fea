"""KEY=VALUE arguments as a user types them, checked and quoted for Hydra's stricter grammar."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from os.path import exists, expanduser
from typing import Any, TypeVar, get_args, get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hiernn._plugins import TARGET, Plugin
from hiernn._validation import Settings, types_of, unknown_key, validated
from hiernn.errors import HiernnError

_Keys = TypeVar("_Keys", bound=Settings)

_HYDRA_PATHS = {"hydra.run.dir": str, "hydra.sweep.dir": str}
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|interval|sort|shuffle|tag|int|float)\(.*\)")
_WHOLE_PART = re.compile(rf"\[|\{{[^{{]*{TARGET}")
_INTERPOLATION = r"\$\{(?:[^{}]|\{[^{}]*\})*\}"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A comma splits unless it is inside a quoted string, brackets or an interpolation.
_LIST = rf"\[(?:{_QUOTED})(?:,(?:{_QUOTED}))*\]|\[[^\]]*\]"
_ELEMENT = re.compile(rf"\s*({_QUOTED}|{_LIST}|(?>{_INTERPOLATION}|[^,])*?)\s*(?:,|$)")
# The interpolations that need no config around them.
_STANDALONE_INTERPOLATION = re.compile(r"(?<!\\)\$\{(oc\.env|oc\.decode|now):")


def key_of(argument: str) -> str:
    """The key in `KEY=VALUE`, without any of Hydra's prefixes."""
    return argument.partition("=")[0].lstrip("+~")


def as_arguments(overrides: Sequence[str] | str) -> list[str]:
    """One string is split as a shell would split it."""
    return shlex.split(overrides) if isinstance(overrides, str) else list(overrides)


def for_hydra(
    arguments: Iterable[str],
    types: Mapping[str, object],
    *,
    groups: Collection[str],
    listed_groups: Collection[str],
    has_files: bool,
    is_sweep: bool = False,
) -> list[str]:
    """The overrides of a training command, in Hydra's grammar.

    Args:
        groups: the config groups that may be chosen.
        listed_groups: those that the main config is known to list. Any other keeps its `+`.
        has_files: the user has config files, which may have keys of the user's own.
    """
    types, overrides = {**types, **_HYDRA_PATHS}, []
    for argument in arguments:
        key = key_of(argument)
        is_hydras = key.startswith(("hydra.", "hydra/"))
        is_argument = any(key.startswith(f"{one}.") and _takes_code(types[one]) for one in types)
        is_own = not any(f"{known}.".startswith(f"{key.split('.')[0]}.") for known in types)
        is_own &= has_files or argument.startswith("+")
        if argument.startswith("~") and not argument.startswith("~/"):
            is_known = any(f"{known}.".startswith(f"{key}.") for known in [*types, *groups])
            if not (is_known or is_hydras or is_argument or is_own):
                raise HiernnError(unknown_key(key, [*types, *groups]))
            overrides.append(argument)
            continue
        prefixed, value = _split_argument(argument)
        if key in groups and not (key in types and ":" in value):
            name = key if key in listed_groups else prefixed
            overrides.append(f"{name}={_quoted(key, value, int, is_sweep)}")
        elif key in types or is_argument:
            value = _quoted(key, value, types.get(key), is_sweep)
            # Hydra would merge a whole part into a file's, which has another class's arguments.
            if _takes_code(types.get(key)) and has_files and _WHOLE_PART.match(value):
                overrides += [f"++{key}=null", f"{key}={value}"]
                continue
            # "++" sets a key whether or not the config has it, and a user's main config may not.
            is_there = listed_groups and types.get(key) and TARGET not in value
            overrides.append(f"{'' if is_there or is_hydras else '++'}{key}={value}")
        elif is_hydras:
            overrides.append(argument)
        elif is_own:
            overrides.append(f"{prefixed}={_quoted(key, value, None, is_sweep)}")
        else:
            raise HiernnError(unknown_key(key, [*types, *groups]))
    return overrides


def command_keys(
    kind: type[_Keys], arguments: Iterable[str], more: Mapping[str, object] = {}, needs: str = ""
) -> tuple[_Keys, dict[str, Any]]:
    """For a command that composes no config: its own keys, and the values of any that are `more`.

    Args:
        more: the types of the config's keys that it takes too.
        needs: an example, each of whose keys has to be set.
    """
    types, overrides = {**more, **types_of(kind)}, []
    for argument in arguments:
        prefixed, value = _split_argument(argument)
        if (key := prefixed.lstrip("+")) not in types:
            raise HiernnError(unknown_key(key, types))
        overrides.append(f"{key}={_quoted(key, value, types[key], is_sweep=False)}")
    values = {override.key_or_group: _resolved(override.value()) for override in parse(overrides)}
    for key in map(key_of, needs.split()):
        if not values.get(key):
            raise HiernnError(f"Set {key}, as in: {needs}")
    own = {key: values.pop(key) for key in kind.model_fields if key in values}
    return validated(kind, own), values


def parse(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except HydraException as error:
        argument, reason = getattr(error, "override", "an argument"), str(error).splitlines()[0]
        raise HiernnError(f"Cannot understand {argument}: {reason}") from None


def each_choice(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The first job, and then each other choice of each key in turn."""
    by_key: dict[str, list[str]] = {}
    for override in parse(overrides):
        key, line = override.get_key_element(), str(override.input_line)
        if override.is_discrete_sweep() and "glob(" not in line:
            by_key[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        elif not override.is_sweep_override():
            by_key[key] = [line]
    first = [values[0] for values in by_key.values()]
    yield first
    for position, values in enumerate(by_key.values()):
        for value in values[1:]:
            yield [*first[:position], value, *first[position + 1 :]]


def _split_argument(argument: str) -> tuple[str, str]:
    key, has_value, value = argument.partition("=")
    if not has_value:
        raise HiernnError(
            f"'{argument}' is not KEY=VALUE. If it is part of a value with spaces, put "
            "that value in quotes."
        )
    return key, value


def _resolved(value: object) -> object:
    if isinstance(value, list):
        return list(map(_resolved, value))
    if not isinstance(value, str):
        return value
    if not _STANDALONE_INTERPOLATION.search(value):
        return value.replace(r"\${", "${")
    setup_globals()  # This registers Hydra's `now`.
    try:
        return OmegaConf.create({"value": value}).value
    except OmegaConfBaseException as error:
        raise HiernnError(f"Cannot resolve {value}: {str(error).splitlines()[0]}") from None


def _quoted(key: str, value: str, kind: object, is_sweep: bool) -> str:
    """A key of no known `kind` is an argument of a user's own part, or a user's own key."""
    is_text, is_list = _admits(kind, (str, Any)), takes_a_list(kind)
    is_hydras = (
        value.startswith(("[", "{")) if kind is None else _takes_code(kind) and TARGET in value
    )
    if is_hydras or (is_sweep and _SWEEP_FUNCTION.fullmatch(value)):
        return value
    if is_text and (value == "," or _names_a_file(value)):
        return quote(value.replace("${", r"\${"))
    if is_text and not is_list and not is_sweep:
        return _element(value, is_text, is_list)
    elements = [_element(element, is_text, is_list) for element in _split(value)]
    if is_sweep or len(elements) == 1:
        return ",".join(elements)
    if not is_list:
        raise HiernnError(f"{key} takes one value, not {value}. To try each of them, add -m.")
    return f"[{','.join(elements)}]"


def _names_a_file(value: str) -> bool:
    # Unlike pathlib, os.path does not raise on text that cannot be a path.
    path = expanduser(value.removeprefix("file://"))  # noqa: PTH111
    return value != "null" and exists(path)  # noqa: PTH110


def _element(text: str, is_text: bool, is_list: bool) -> str:
    if is_list and text.startswith("[") and text.endswith("]"):
        parts = (_element(part, is_text, False) for part in _split(text[1:-1]) if part)
        return f"[{','.join(parts)}]"
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if is_quoted or text == "null" or (not is_text and re.fullmatch(r"[\w.+-]+", text, re.ASCII)):
        return text
    return quote(text)


def _split(text: str) -> Iterator[str]:
    return (match[1] for match in _ELEMENT.finditer(text) if match[0] or not text)


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def literal(text: str) -> str:
    """In quotes, and with nothing in it left for Hydra to interpolate."""
    return quote(re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def as_typed(value: object, spell: Callable[[str], str] = str) -> str:
    """A value as it would follow `KEY=` in a command. `spell` writes each text in it."""
    if isinstance(value, list):
        return f"[{','.join(as_typed(one, spell) for one in value)}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{name}:{as_typed(one, spell)}' for name, one in value.items())}}}"
    if isinstance(value, str):
        return spell(value)
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def takes_a_list(kind: object) -> bool:
    return _admits(kind, (list, dict, Any))


def _takes_code(kind: object) -> bool:
    return _admits(kind, (Plugin,))


def takes_fractions(kind: object) -> bool:
    return _admits(kind, (float,))


def _admits(kind: object, wanted: tuple[object, ...]) -> bool:
    return (
        kind in wanted
        or get_origin(kind) in wanted
        or any(_admits(part, wanted) for part in get_args(kind))
    )
