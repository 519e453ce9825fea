"""From overrides and config files to a checked config."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
from hiernn._secrets import without_secrets
from hiernn._validation import as_list, flattened, validated, with_values
from hiernn.data import ReadLog, Records, Request, find
from hiernn.errors import HiernnError, suggest
from hiernn.workflows._config.overrides import for_hydra, key_of, quote
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig

_OWN_CONFIGS = "hiernn.conf"
_UNCHOSEN_TASK = "${oc.decode:multiclass}"  # This is the name in conf/task/default.yaml.
_OWN_GROUPS = ("data", "model", "task", "trainer", "experiment")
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
            TRAIN_TYPES,
            groups=groups,
            listed_groups=() if self.main_folder else _OWN_GROUPS,
            is_sweep=is_sweep,
        )
        if search_path:
            overrides.insert(0, f"hydra.searchpath=[{','.join(map(quote, search_path))}]")
        return overrides


def _config_folder(name: str | Path) -> Path:
    if not (folder := Path(name).expanduser().absolute()).is_dir():
        raise HiernnError(f"There is no config folder {name}.")
    return folder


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
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    with _clear_errors():
        plain: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    written: Any = OmegaConf.to_container(own)
    if dict(flattened(written)).get("task.name") == _UNCHOSEN_TASK:
        del plain["task"]["name"]
    given = with_values(plain, values or {})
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


@cache
def _defaults() -> dict[str, object]:
    """Those of `TrainConfig`, by dotted key. conf/train.yaml starts from them."""
    # Hydra would refuse a file's mapping in place of a list, but not in place of null.
    return {key: None if value == [] else value for key, value in flattened(TrainConfig().stored())}


def _changed_keys(config: Mapping[str, Any]) -> Iterator[str]:
    for key, value in flattened(config):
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
            fields = (
                [] if source is None else Records(source, Request(settings, ReadLog(), [])).fields
            )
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
        raise HiernnError(" ".join(str(error).split("\n")[:2]).strip()) from None
