"""The checkpoint file: a Lightning checkpoint of plain data, with one more entry, "hiernn"."""

import io
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO

from hiernn._files import as_path, replacing
from hiernn._plugins import check_trusted
from hiernn._validation import Settings, validated
from hiernn.data import DataSettings, Schema, is_paths, read_schema
from hiernn.errors import HiernnError
from hiernn.migrations import FORMAT_VERSION, count_entries, upgrade_checkpoint
from hiernn.training._calibration import Calibration
from hiernn.training._checkpoint_entries import (
    data_entries,
    model_faults,
    training_faults,
)
from hiernn.training._settings import ModelSettings
from hiernn.training._task_settings import TaskSettings

_Settings = TypeVar("_Settings", bound=Settings)

BEST = Path("checkpoints", "best.ckpt")
LAST = Path("checkpoints", "last.ckpt")


@dataclass(frozen=True)
class Checkpoint:
    """What using a trained model takes. `data_state` is its data module's, if it had one."""

    path: Path
    config: dict[str, Any]
    schema: Schema
    weights: dict[str, torch.Tensor]
    data_state: dict[str, Any]
    calibrations: dict[str, Calibration] = field(default_factory=dict)  # as `Schema.views` has them

    @property
    def calibration(self) -> Calibration | None:
        """That of an only target."""
        return self.calibrations.get("")

    @property
    def fingerprints(self) -> dict[str, str]:
        """They identify the data of each split."""
        return dict(self.data_state["fingerprints"])

    def settings(self, kind: type[_Settings], group: str = "") -> _Settings:
        """One group of the stored config, or all of it, checked."""
        try:
            return validated(kind, self.config[group] if group else self.config, group)
        except HiernnError as error:
            raise HiernnError(f"The config in {self.path} is damaged. {error}") from None

    def model_settings(self, trust_code: bool) -> ModelSettings:
        settings = self.settings(ModelSettings, "model")
        check_trusted(self.path, settings.plugins, trust_code)
        return settings


def read_checkpoint(run_or_file: str | os.PathLike[str], default: Path = BEST) -> Checkpoint:
    """Read a checkpoint, or a run folder's `default` one, without running any code."""
    path = as_path(run_or_file)
    if path.is_dir():
        candidates = (path / default, path / default.name, path / LAST)
        path = next((file for file in candidates if file.is_file()), path / default)
    content = _load(path)
    _refuse_first(model_faults(content), path)
    own = content["hiernn"]
    try:
        schema = read_schema(own["schema"])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise HiernnError(f"{path} is damaged: its entry 'hiernn.schema' cannot be read.") from None
    data_states = [content[key] for key in data_entries(content)]
    data_state = data_states[0] if data_states else {"fingerprints": {}}
    try:
        calibrations = stored_calibrations(content)
        if any(len(one.shifts) != schema.views[name].outputs for name, one in calibrations.items()):
            raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise HiernnError(
            f"{path} is damaged: its entry 'hiernn.calibrations' cannot be read."
        ) from None
    weights = content["state_dict"]
    checkpoint = Checkpoint(path, own["config"], schema, weights, data_state, calibrations)
    checkpoint.settings(TaskSettings, "task")
    data = checkpoint.settings(DataSettings, "data")
    sources = (data.train, data.val, data.test, data.labels)
    if not all(source is None or is_paths(source) for source in sources):
        raise HiernnError(f"The config in {path} is damaged: a source is not a list of paths.")
    return checkpoint


def stored_calibrations(content: Mapping[str, Any]) -> dict[str, Calibration]:
    """Those in a checkpoint's content. Only the best checkpoint of a finished run can have any."""
    stored = content.get("hiernn", {}).get("calibrations", {})
    return {name: Calibration.model_validate(one) for name, one in stored.items()}


def add_calibrations(path: Path, calibrations: Mapping[str, Calibration]) -> None:
    content = _load(path)
    content["hiernn"]["calibrations"] = {
        name: one.model_dump() for name, one in calibrations.items()
    }
    _save(content, path)


def add_calibration(path: Path, calibration: Calibration, target: str = "") -> None:
    content = _load(path)
    content["hiernn"].setdefault("calibrations", {})[target] = calibration.model_dump()
    _save(content, path)


def check_resumable(path: Path, module: LightningModule, trainer: Trainer) -> None:
    """Refuse a checkpoint that lacks any of the state that `trainer` needs to go on with `module`."""
    _refuse_first(training_faults(_load(path), module, trainer), path)


def _refuse_first(faults: Iterator[str], path: Path) -> None:
    if fault := next(faults, None):
        raise HiernnError(f"{path} is damaged: {fault}.")


class AtomicCheckpointIO(CheckpointIO):
    """Adds what prediction needs to each checkpoint, and never leaves half of one.

    Lightning's own writes through the system's temporary folder, and swallows a PermissionError.
    """

    def __init__(self, config: dict[str, Any], schema: Schema) -> None:
        stored = schema.model_dump(mode="json")
        self._own = {
            "format_version": FORMAT_VERSION,
            "config": config,
            "schema": stored,
            "schema_entries": count_entries(stored),
        }

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: object = None
    ) -> None:
        _save(checkpoint | {"hiernn": self._own}, as_path(path))

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return _load(as_path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        as_path(path).unlink()


def _save(content: dict[str, Any], path: Path) -> None:
    # It is built in memory, because torch would report a full disk as an internal error.
    archive = io.BytesIO()
    torch.save(content, archive)
    with replacing(path) as file:
        file.write(archive.getbuffer())


def _load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise HiernnError(f"There is no checkpoint at {path}. Give a run folder or a .ckpt file.")
    try:
        with path.open("rb") as file:
            # torch does not check the archive's checksums, so a flipped bit would go unnoticed.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise HiernnError(
            f"{path} is not a hiernn checkpoint: it holds objects that loading would have to run."
        ) from None
    except PermissionError as error:
        raise HiernnError(f"Cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError):
        raise HiernnError(f"{path} is cut short, damaged, or not a checkpoint.") from None
    own = content.get("hiernn") if isinstance(content, dict) else None
    if not isinstance(own, dict) or not isinstance(own.get("format_version"), int):
        raise HiernnError(f"{path} was not written by hiernn.")
    return upgrade_checkpoint(dict(content), str(path))
