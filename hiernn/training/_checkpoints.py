"""The checkpoint file: a Lightning checkpoint of plain data, with one more entry, "hiernn"."""

import io
import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hiernn._files import as_path, replacing
from hiernn._plugins import check_trusted
from hiernn._validation import Settings, flattened, types_of, validated
from hiernn.data import DataSettings, DataState, Profile, Schema, is_paths
from hiernn.errors import HiernnError
from hiernn.migrations import FORMAT_VERSION, count_entries, upgrade_checkpoint
from hiernn.tasks import Calibration, TaskSettings
from hiernn.training._settings import ModelSettings

_Settings = TypeVar("_Settings", bound=Settings)
_Shape = TypeVar("_Shape", bound=BaseModel)

BEST = Path("checkpoints", "best.ckpt")
LAST = Path("checkpoints", "last.ckpt")


class Entry(BaseModel):
    """The shape of a part of a checkpoint, which may have more keys than it names."""

    model_config = ConfigDict(strict=True, arbitrary_types_allowed=True, defer_build=True)


class _Model(Entry):
    stored_schema: dict[str, Any] = Field(alias="schema")
    schema_entries: int
    calibrations: dict[str, Calibration] = {}  # Only a finished run's best checkpoint has any.


class _Refit(_Model):
    state_dict: dict[str, torch.Tensor]
    until: float | None


class _Own(_Model):
    config: dict[str, Any]
    refit: _Refit | None = None
    profile: Profile = {}


class _Trained(Entry):
    state_dict: dict[str, torch.Tensor]
    hiernn: _Own


@dataclass(frozen=True)
class Checkpoint:
    """What using a trained model takes.

    Attributes:
        calibrations: by the name of each target.
        refit: the model after it also learned from the validation and test periods.
        refit_until: answers at a cutoff below this are not the refit's, which learned their windows.
        profile: what later inputs are compared with. Only a finished run's best checkpoint has one.
    """

    path: Path
    config: dict[str, Any]
    schema: Schema
    weights: dict[str, torch.Tensor]
    data_state: DataState
    calibrations: dict[str, Calibration]
    refit: "Checkpoint | None" = None
    refit_until: float | None = None
    profile: Profile = field(default_factory=dict)

    def settings(self, kind: type[_Settings], group: str = "") -> _Settings:
        """One group of the stored config, or all of it. A missing key does not take its default."""
        keys = types_of(kind, f"{group}." if group else "")
        stored = dict(flattened(self.config, leaves=keys))
        for key in keys:
            if key not in stored:
                raise damaged(self.path, f"it has no entry 'hiernn.config.{key}'")
        try:
            return validated(kind, self.config[group] if group else self.config, group)
        except HiernnError as error:
            raise HiernnError(f"The config in {self.path} is damaged. {error}") from None

    def model_settings(self, trust_code: bool) -> ModelSettings:
        settings = self.settings(ModelSettings, "model")
        check_trusted(self.path, settings.plugins, trust_code)
        return settings.for_task(self.settings(TaskSettings, "task"))


def read_checkpoint(run_or_file: str | os.PathLike[str], default: Path = BEST) -> Checkpoint:
    """Read a checkpoint, or a run folder's `default` one, without running any code."""
    path = as_path(run_or_file)
    if path.is_dir():
        candidates = (path / default, path / default.name, path / LAST)
        path = next((file for file in candidates if file.is_file()), path / default)
    content = load_content(path)
    own = checked_entry(_Trained, content, path).hiernn
    schema = _schema_of(own, path, "hiernn")
    # Lightning stores a data module's state under the name of its class.
    key = "TextDataModule" if schema.is_plain_text else "DataModule"
    data_state = checked_entry(DataState, content.get(key, {"fingerprints": {}}), path, key)
    weights = content["state_dict"]
    checkpoint = Checkpoint(
        path, own.config, schema, weights, data_state, own.calibrations, profile=own.profile
    )
    checkpoint.settings(TaskSettings, "task")
    data = checkpoint.settings(DataSettings, "data")
    sources = (data.train, data.val, data.test, data.labels, data.events)
    if not all(source is None or is_paths(source) for source in sources):
        raise HiernnError(f"The config in {path} is damaged: a source is not a list of paths.")
    if not own.refit:
        return checkpoint
    refit = replace(
        checkpoint,
        schema=_schema_of(own.refit, path, "hiernn.refit"),
        weights=own.refit.state_dict,
        calibrations=own.refit.calibrations,
    )
    return replace(checkpoint, refit=refit, refit_until=own.refit.until)


def _schema_of(model: _Model, path: Path, name: str) -> Schema:
    if model.schema_entries != count_entries(model.stored_schema):
        raise damaged(path, f"its entry '{name}.schema' is not whole")
    try:
        schema = Schema.model_validate(model.stored_schema)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise damaged(path, f"its entry '{name}.schema' cannot be read") from None
    outputs = {key: target.head_size for key, target in schema.targets.items()}
    if any(len(one.shifts) != outputs.get(key) for key, one in model.calibrations.items()):
        raise damaged(path, f"its entry '{name}.calibrations' does not fit its targets")
    return schema


def own_entry(config: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The entry "hiernn" of a new checkpoint."""
    return {"format_version": FORMAT_VERSION, "config": config, **_stored_model(schema, {})}


def _stored_model(schema: Schema, calibrations: Mapping[str, Calibration]) -> dict[str, Any]:
    stored, own = schema.model_dump(mode="json"), _dumped(calibrations)
    return {"schema": stored, "schema_entries": count_entries(stored), "calibrations": own}


def _dumped(models: Mapping[str, BaseModel]) -> dict[str, Any]:
    return {name: one.model_dump() for name, one in models.items()}


def stored_calibrations(content: Mapping[str, Any]) -> dict[str, Calibration]:
    stored = content.get("hiernn", {}).get("calibrations", {})
    return {name: Calibration.model_validate(one) for name, one in stored.items()}


def save_results(best: Checkpoint) -> None:
    """Give a run's best checkpoint what was fitted after training, in place of any from before."""
    content = _unpickled(best.path)
    own = content["hiernn"]
    own["calibrations"] = _dumped(best.calibrations)
    if best.profile:
        own["profile"] = _dumped(best.profile)
    own.pop("refit", None)
    if refit := best.refit:
        weights = {name: one.cpu() for name, one in refit.weights.items()}
        stored = _stored_model(refit.schema, refit.calibrations)
        own["refit"] = stored | {"state_dict": weights, "until": best.refit_until}
    save_content(content, best.path)


def load_weights(module: torch.nn.Module, weights: Mapping[str, torch.Tensor], path: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError:
        raise damaged(path, "its weights do not fit the model that it describes") from None


def checked_entry(shape: type[_Shape], entry: object, path: Path, name: str = "") -> _Shape:
    """The entry `name`, or all of a checkpoint, as a `shape`. An error names the part at fault."""
    try:
        return shape.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join([*filter(None, [name]), *map(str, fault["loc"])])
        if fault["type"] == "missing":
            raise damaged(path, f"it has no entry '{name}'") from None
        raise damaged(path, f"its entry '{name}' cannot be read") from None


def damaged(path: Path, fault: str) -> HiernnError:
    return HiernnError(f"{path} is damaged: {fault}.")


def save_content(content: dict[str, Any], path: Path) -> None:
    # It is built in memory, because torch would report a full disk as an internal error.
    archive = io.BytesIO()
    torch.save(content, archive)
    with replacing(path) as file:
        file.write(archive.getbuffer())


def load_content(path: Path) -> dict[str, Any]:
    """All of a checkpoint, in today's format."""
    return upgrade_checkpoint(_unpickled(path), str(path))


def _unpickled(path: Path) -> dict[str, Any]:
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
    if not (isinstance(content, dict) and isinstance(content.get("hiernn"), dict)):
        raise HiernnError(f"{path} was not written by hiernn.")
    return content
