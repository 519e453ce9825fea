"""The data module for a config: the user's data, or else the demo's."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hiernn.data import (
    IN_MEMORY,
    DataModule,
    DataState,
    Schema,
    TextDataModule,
    is_paths,
    write_demo,
)
from hiernn.errors import HiernnError
from hiernn.training import Checkpoint, read_checkpoint
from hiernn.workflows._config.train_config import SOURCES, TrainConfig
from hiernn.workflows._runs.ahead import data_arguments, prepared_ahead
from hiernn.workflows._runs.folder import DEMO

_log = logging.getLogger(__name__)


def data_to_score(config: TrainConfig, checkpoint: Checkpoint, schema: Schema) -> DataModule:
    """The data of an evaluation, whose `config` is the checkpoint's with some changes."""
    labels = config.data.labels
    has_own_labels = not is_paths(labels) or labels != checkpoint.config["data"].get("labels")
    return prepared_data(
        config, schema, stored=checkpoint.data_state, has_own_labels=has_own_labels
    )


def prepared_data(
    config: TrainConfig,
    schema: Schema | None = None,
    folder: Path | None = None,
    *,
    stored: DataState | None = None,
    has_own_labels: bool = False,
) -> DataModule:
    """The demo's files are written under `folder`, if there is one, for the user to look at."""
    settings = dict(config.data)
    for key in SOURCES:
        if isinstance(settings[key], list) and settings[key] == [IN_MEMORY]:
            raise HiernnError(
                f"This run's data.{key} was given in memory, so it has to be given again."
            )
    init = None
    if config.init and not schema:
        earlier = read_checkpoint(config.init)
        init, stored = earlier.schema, DataState(fingerprints={}).after(earlier.data_state)
    if config.task.name == "next_token" and not config.data.inputs:
        if config.model.pretrained or config.model.summaries is True:
            key = "pretrained" if config.model.pretrained else "summaries"
            raise HiernnError(f"model.{key} is for nested data, and plain text has no data.inputs.")
        return TextDataModule(seed=config.seed, schema=schema, init=init, **settings)
    with ExitStack() as stack:
        if not config.data.inputs and config.data.train is None:
            home = folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            demo = write_demo(home / DEMO)
            settings |= demo
            if config.data.test is not None:
                settings |= {"train": None, "val": None, "test": config.data.test}
            if config.data.folds:
                settings["test"] = None
            if folder:
                notice = "No data.train is given, so this is the demo, on synthetic data: %s"
                _log.info(notice, demo["train"])
        data = DataModule(
            schema=schema,
            stored=stored,
            init=init,
            has_own_labels=has_own_labels,
            **data_arguments(config),
            **settings,
        )
        if not schema and (prepared := prepared_ahead(config)):
            vars(data)["_prepared"] = prepared
        data.setup()
    return data
