"""From overrides and config files to a checked config."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from hiernn._files import is_url
from hiernn._plugins import plugins_in
from hiernn._secrets import without_secrets
from hiernn._validation import as_list, flattened, unknown_key, validated, with_values
from hiernn.data import ReadLog, Records, Request, find
from hiernn.errors import HiernnError, suggest
from hiernn.training import FIXED_ARGUMENTS, OptimizerSettings
from hiernn.workflows._config.overrides import each_choice, for_hydra, key_of, quote
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig

_OWN_CONFIGS = "hiernn.conf"
# These defaults are interpolations, so that they can be told from the same value if it is chosen.
_UNCHOSEN = {
    "task.name": "${oc.decode:multiclass}",  # This is the name in conf/task/default.yaml.
    **{
        f"optimizer.{key}": f"${{oc.decode:'{OptimizerSettings.model_fields[key].default}'}}"
        for key in ("lr", "weight_decay")
    },
}
_KEYS = TRAIN_TYPES | dict.fromkeys(f"trainer.{name}" for name in FIXED_ARGUMENTS)
_OWN_GROUPS = ("data", "model", "task", "trainer", "experiment", "ablation")
# The keys of `data` that it takes to list the fields of the sources.
_LISTING_KEYS = "train labels join root reader columns delimiter quoting encoding"


class ConfigFiles(NamedTuple):
    """Where the config files are, as Hydra's options of the same names say."""

    config_dir: str | Path | None = None
    config_path: str | Path | None = None
    config_name: str = "train"

    @property
    def main_folder(self) -> Path | None:
        """The folder of the user's main config, if one takes the place of conf/train.yaml."""
        is_renamed = self.config_name not in ("train", "train.yaml")
        name = self.config_path or (self.config_dir if is_renamed else None)
        return _config_folder(name) if name else None

    def folders(self) -> list[Path]:
        return [_config_folder(name) for name in (self.config_path, self.config_dir) if name]

    def main_files(self) -> list[str]:
        """The paths that the user's main config may have."""
        name = f"{self.config_name.removesuffix('.yaml')}.yaml"
        return [str(folder / name) for folder in self.folders()]

    def overrides(self, arguments: Sequence[str], *, is_sweep: bool = False) -> list[str]:
        """`KEY=VALUE` arguments in Hydra's grammar, after the one that says where else to look."""
        search_path = [f"pkg://{_OWN_CONFIGS}"] if self.main_folder else []
        if self.config_dir:
            search_path.append(f"file://{_config_folder(self.config_dir)}")
        subfolders = (path for folder in self.folders() for path in folder.iterdir())
        groups = {path.name for path in subfolders if path.is_dir()}.union(_OWN_GROUPS)
        overrides = for_hydra(
            arguments,
            _KEYS,
            groups=groups,
            listed_groups=() if self.main_folder else _OWN_GROUPS,
            has_files=bool(self.folders()) or "hydra.searchpath" in map(key_of, arguments),
            is_sweep=is_sweep,
        )
        if search_path:
            overrides.insert(0, f"hydra.searchpath=[{','.join(map(quote, search_path))}]")
        return overrides

    def check_keys(self, arguments: Sequence[str]) -> None:
        """Refuse a mistyped key, in the arguments or in the user's files. This takes no torch."""
        overrides = self.overrides(arguments, is_sweep=True)
        if self.folders() or any(re.match(r"\+[^+]", argument) for argument in overrides):
            with composing(next(each_choice(overrides)), self) as composed:
                _written(composed)


def _config_folder(name: str | Path) -> Path:
    if not (folder := Path(name).expanduser().absolute()).is_dir():
        raise HiernnError(f"There is no config folder {name}.")
    return folder


class Command(NamedTuple):
    """What the user asked for.

    Attributes:
        sources: the tables and the records in memory, by their dotted keys.
        is_sweep: the arguments are written as they are with -m.
    """

    arguments: Sequence[str]
    files: ConfigFiles = ConfigFiles()
    sources: Mapping[str, object] = {}
    is_sweep: bool = False
    keeps_tables: bool = True

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.arguments))

    @property
    def overrides(self) -> list[str]:
        return self.files.overrides(self.arguments, is_sweep=self.is_sweep)


class Composed(NamedTuple):
    config: TrainConfig
    hydra: DictConfig
    run_folder: str


def config_from(
    arguments: Sequence[str],
    files: ConfigFiles | None = None,
    values: Mapping[str, object] | None = None,
) -> Composed:
    """The config for `KEY=VALUE` arguments as a user types them.

    `values` are set afterwards, by dotted key, and may be objects such as DataFrames.
    """
    files = files or ConfigFiles()
    with composing(files.overrides(arguments), files) as composed:
        return Composed(checked(composed, values), composed.hydra, composed.hydra.run.dir)


@contextmanager
def composing(overrides: Sequence[str], files: ConfigFiles) -> Iterator[DictConfig]:
    """Hydra's whole config for `overrides` in its grammar. `${hydra:...}` resolves inside the block."""
    start = hydra.initialize_config_dir if files.main_folder else hydra.initialize_config_module
    source = str(files.main_folder or _OWN_CONFIGS)
    with _own_hydra(), start(source, job_name="train", version_base="1.3"):
        composed = hydra.compose(files.config_name, list(overrides), return_hydra_config=True)
        _set_runtime(composed)
        yield composed


def _set_runtime(composed: DictConfig) -> None:
    """Fill in the keys that Hydra sets only when it runs a job itself."""
    composed.hydra.job.num, composed.hydra.job.id = 0, "0"
    HydraConfig.instance().set_config(composed)
    folder = str(composed.hydra.run.dir)
    absolute = folder if is_url(folder) else str(Path(folder).expanduser().absolute())
    OmegaConf.set_readonly(composed.hydra, False)
    composed.hydra.runtime.output_dir = absolute.replace("${", r"\${")
    HydraConfig.instance().set_config(composed)


def checked(
    composed: DictConfig, values: Mapping[str, object] | None = None, *, is_sweep: bool = False
) -> TrainConfig:
    own, written = _written(composed)
    with _clear_errors():
        plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    for key, value in flattened(written):
        if _UNCHOSEN.get(key, ()) == value:
            group, name = key.split(".")
            del plain[group][name]
    given = with_values(plain, values or {})
    if dict(flattened(given)).get("task.name") == "next_token" and given["data"].get("inputs"):
        # Only plain text needs its own task.
        given = with_values(given, {"task.name": "next_item"})
    if given.get("init"):
        from hiernn.workflows._config.stored import inheriting  # noqa: PLC0415  It loads torch.

        typed = map(key_of, HydraConfig.get().overrides.task)
        given = inheriting(given, {*typed, *(values or {}), *_changed_keys(plain)})
    config = validated(TrainConfig, _with_whole_target(given)).anchored()
    if is_sweep or config.search.trials:
        for key, value in flattened(written):
            if without_secrets(value) != value and "${" not in str(value):
                raise HiernnError(
                    f"The URL in {key} has a password or another credential, and a sweep or a search "
                    "writes down its arguments. Put the URL in a variable, and give ${oc.env:NAME}."
                )
    return config


def _written(composed: DictConfig) -> tuple[DictConfig, dict[str, Any]]:
    """All but Hydra's own keys; and the same as plain data, unresolved. Their names are checked."""
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    written: Any = OmegaConf.to_container(own)
    groups = TrainConfig.model_fields
    for key, _ in flattened({name: written[name] for name in groups if name in written}, "", _KEYS):
        if not any(f"{known}.".startswith(f"{key}.") for known in _KEYS):
            raise HiernnError(unknown_key(key, _KEYS))
    # In a run's own config.yaml, nothing shows any more which keys were referred to.
    has_chosen_trainer = "trainer" in HydraConfig.get().runtime.choices
    is_stored = "checkpoint_minutes" in written and not has_chosen_trainer
    for name in map(str, () if is_stored else written.keys() - groups.keys()):
        is_used = re.search(rf"\$\{{([\w.]+:)?\.*{re.escape(name)}\b", OmegaConf.to_yaml(composed))
        if not is_used and _seems_mistaken(name, written.get(name)):
            raise HiernnError(
                f"{unknown_key(name, [*_KEYS, *groups])} If it is your own, refer to it as "
                f"${{{name}}}, or rename it."
            )
    return own, written


def _seems_mistaken(name: str, value: object) -> bool:
    """Whether a user's own key is like one of hiernn's, or names code that nothing would run."""
    namesakes = {key.rpartition(".")[2] for key in _KEYS} - {"name"} | {"resume", "trust_code"}
    likeness = 0.75 if isinstance(value, dict) else 0.85
    is_alike = get_close_matches(name, list(TrainConfig.model_fields), cutoff=likeness)
    return bool(is_alike or name in namesakes or plugins_in(value))


@cache
def _defaults() -> dict[str, object]:
    """Those of `TrainConfig`, by dotted key. conf/train.yaml starts from them."""
    defaults = TrainConfig().by_key()
    # Hydra would refuse a file's mapping in place of a list, but not in place of null or one value.
    for key, value in defaults.items():
        if isinstance(value, list | dict) and len(value) < 2:
            defaults[key] = next(iter(value), None)
    return defaults | {key: one for key, one in _UNCHOSEN.items() if key != "task.name"}


def _changed_keys(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in flattened(config, leaves=TRAIN_TYPES):
        # A config has task.name only if someone chose it.
        if key == "task.name" or as_list(value) != as_list(_defaults().get(key)):
            yield key


def _with_whole_target(config: dict[str, Any]) -> dict[str, Any]:
    """A comma divides targets, unless the data has a column such as `Price, USD` that they spell."""
    data = config.get("data")
    if not (isinstance(data, dict) and isinstance(names := data.get("target"), list)):
        return config
    joined = ",".join(map(str, names))
    with suppress(HiernnError):  # A source that cannot be read is reported when it is needed.
        keys = {key: data[key] for key in _LISTING_KEYS.split() if key in data}
        settings = validated(TrainConfig, {"data": keys}).anchored().data
        for source in (settings.train, settings.labels, *([path] for path in settings.join)):
            if source is None:
                continue
            fields = Records(source, Request(settings, ReadLog(), [])).fields
            if name := find(joined, fields) or find(f"[{joined}]", fields):
                return with_values(config, {"data.target": name})
    return config


def run_hydra(
    arguments: Sequence[str], files: ConfigFiles, task: Callable[[DictConfig], object]
) -> None:
    """Run `task` as a Hydra program whose command line is `arguments`."""
    path = str(files.main_folder or f"pkg://{_OWN_CONFIGS}")
    argv, sys.argv = sys.argv, ["hiernn", *arguments]
    try:
        # Without HYDRA_FULL_ERROR, Hydra prints an error and exits instead of raising it.
        with _own_hydra(), env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(path, files.config_name, version_base="1.3")(task)()
    finally:
        sys.argv = argv


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Lets this work inside a user's own Hydra application, whose state is put back afterwards."""
    callers_hydra, callers_config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().hydra = None
    ConfigStore.instance().store("hiernn_defaults", with_values({}, _defaults()))
    try:
        with _clear_errors():
            yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = callers_hydra, callers_config


@contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(choice, error.options) if error.options else ""
        if choice == "joblib":
            hint = "Install hiernn with its 'parallel' extra."
        raise HiernnError(f"There is no {group or 'config'} '{choice}'. {hint}".strip()) from None
    except MissingMandatoryValue as error:
        raise HiernnError(f"Set {error.full_key}: this config leaves it for you to give.") from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        if unknown := re.match(r"Could not override '(.*?)'\.\nTo append", str(error)):
            raise HiernnError(
                f"{unknown_key(unknown[1], [*_KEYS, *_OWN_GROUPS])} A key of your own needs a +."
            ) from None
        raise HiernnError(" ".join(str(error).split("\n")[:2]).strip()) from None
