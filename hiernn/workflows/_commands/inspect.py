"""Looking before training: how the data is understood, and the config as Hydra composes it."""

import io
import logging
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import yaml
from omegaconf import OmegaConf

from hiernn._terminal import printable
from hiernn.errors import HiernnError, suggest
from hiernn.workflows._config.checks import check_trainable
from hiernn.workflows._config.compose import ConfigFiles, checked, composing, config_from, run_hydra
from hiernn.workflows._config.keywords import Overrides, command_of
from hiernn.workflows._console import console
from hiernn.workflows._outputs import config_yaml
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.tables import as_files


class Description(str):
    """Text that a notebook shows as its lines, and not in quotes."""

    def __repr__(self) -> str:
        return printable(self)


def inspect(
    overrides: Overrides = (),
    *,
    config_dir: str | Path | None = None,
    config_path: str | Path | None = None,
    config_name: str = "train",
    **settings: object,
) -> str:
    """What `hiernn inspect` prints. It takes the settings and the data as `hiernn.train` does."""
    command = command_of(overrides, settings, ConfigFiles(config_dir, config_path, config_name))
    with console(), as_files(command.sources) as tables:
        config = config_from(command.arguments, command.files, tables).config
        check_trainable(config, needs_target=False)
        return Description(prepared_data(config).describe(in_full=True))


def config_text(
    arguments: Sequence[str], files: ConfigFiles, part: str, package: str | None, resolve: bool
) -> str:
    """The config as YAML. hiernn's own keys are always resolved, since they have been checked.

    Args:
        part: "job" for hiernn's keys, "hydra" for Hydra's, or "all".
        package: a dotted key, to show only what is under it.
        resolve: whether to resolve the interpolations in Hydra's keys.
    """
    shown: dict[str, object] = {}
    with composing(files.overrides(arguments), files) as composed:
        if part != "job":
            shown["hydra"] = yaml.safe_load(OmegaConf.to_yaml(composed.hydra, resolve=resolve))
        if part != "hydra":
            shown |= checked(composed).stored()
    if package in (None, "_global_"):
        return config_yaml(shown)
    node: object = shown
    for name in str(package).split("."):
        choices = node if isinstance(node, Mapping) else {}
        if name not in choices:
            raise HiernnError(f"The config has no package '{package}'. {suggest(name, choices)}")
        node = choices[name]
    if isinstance(node, Mapping):
        return f"# @package {package}\n{config_yaml(node)}"
    return config_yaml(node).removesuffix("...\n")


def hydra_info(arguments: Sequence[str], files: ConfigFiles, topic: str) -> str:
    # Hydra prints this through a handler that it adds to the root logger and never removes.
    handlers, level = list(logging.root.handlers), logging.root.level
    try:
        with redirect_stdout(io.StringIO()) as printed:
            run_hydra([*files.overrides(arguments), "--info", topic], files, lambda config: None)
    finally:
        logging.root.handlers = handlers
        logging.root.setLevel(level)
    return printed.getvalue()
