"""The whole config of a training run. docs/configuration.md says what each key means."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictInt,
    model_validator,
)

from hiernn._settings import Settings, as_list
from hiernn.data._settings import DataSettings, is_paths
from hiernn.training._settings import ModelSettings, OptimizerSettings, TaskSettings

SOURCES = ("train", "val", "test", "labels")
IN_MEMORY = "<in memory>"  # what a stored config has in place of a DataFrame

Seed = Annotated[int, Field(ge=0, lt=2**63)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Batches = Annotated[StrictInt, Field(ge=0)] | _Share | None  # a count of them, or a share
_Limit = Annotated[int, Field(ge=-1)]  # -1 is none


def _as_clock(value: Any) -> Any:
    """Lightning wants DD:HH:MM:SS. Shorter forms are allowed, down to plain seconds."""
    parts = str(value).split(":")
    if len(parts) > 4 or not all(part.isdecimal() for part in parts):
        return value
    seconds = sum(
        int(part) * unit for part, unit in zip(parts[::-1], (1, 60, 3_600, 86_400), strict=False)
    )
    return f"{seconds // 86_400:02}:{seconds // 3_600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


class TrainerSettings(Settings):
    """Arguments of Lightning's Trainer, under their own names."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto"
    devices: PositiveInt | Literal["auto", -1] | list[NonNegativeInt] = 1
    num_nodes: PositiveInt = 1
    strategy: Literal["auto", "ddp"] = "auto"
    precision: Annotated[
        Literal["32-true", "64-true", "bf16-mixed", "16-mixed", "bf16-true"],
        BeforeValidator(
            lambda name: {
                "32": "32-true",
                "64": "64-true",
                "16": "16-mixed",
                "bf16": "bf16-mixed",
            }.get(str(name), name)
        ),
    ] = "32-true"

    max_epochs: _Limit = 30
    min_epochs: PositiveInt | None = None
    max_steps: _Limit = -1
    min_steps: PositiveInt | None = None
    max_time: Annotated[
        Annotated[str, Field(pattern=r"^\d+:\d+:\d+:\d+$")] | None, BeforeValidator(_as_clock)
    ] = None
    limit_train_batches: _Batches = None
    limit_val_batches: _Batches = None
    limit_test_batches: _Batches = None
    val_check_interval: _Batches = None
    check_val_every_n_epoch: PositiveInt | None = 1
    num_sanity_val_steps: _Limit = 0
    fast_dev_run: bool | NonNegativeInt = False

    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: NonNegativeFloat | None = 1.0
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"

    deterministic: bool | Literal["warn"] | None = None
    benchmark: bool | None = None
    detect_anomaly: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    enable_progress_bar: bool = True
    enable_model_summary: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("max_epochs", "max_steps", "limit_train_batches", "val_check_interval"):
            if getattr(self, key) == 0:
                raise ValueError(f"trainer.{key} cannot be 0.")
        return self


class EarlyStoppingSettings(Settings):
    patience: PositiveInt | None = 4
    min_delta: NonNegativeFloat = 0.001


class TrainConfig(Settings):
    seed: Seed = 0
    checkpoint_minutes: PositiveFloat = 10
    data: DataSettings = Field(default_factory=DataSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    task: TaskSettings = Field(default_factory=TaskSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    early_stopping: EarlyStoppingSettings = Field(default_factory=EarlyStoppingSettings)
    trainer: TrainerSettings = Field(default_factory=TrainerSettings)

    @model_validator(mode="before")
    @classmethod
    def _target_as_first_input(cls, values: Any) -> Any:
        """The next token's target is an input shifted by one, and by convention the first input."""
        task, data = values.get("task"), values.get("data")
        if not (isinstance(task, dict) and isinstance(data, dict)):
            return values
        if task.get("name") != "next_token" or not data.get("target"):
            return values
        inputs = list(dict.fromkeys([data["target"], *as_list(data.get("inputs"))]))
        return with_values(values, {"data.inputs": inputs, "data.target": None})

    @model_validator(mode="after")
    def _check_next_token(self) -> Self:
        if self.task.name == "next_token":
            backward = [
                f"model.{name}.bidirectional=true"
                for name in ("inner", "middle", "outer")
                if getattr(self.model, name).bidirectional
            ]
            if backward or not self.model.causal:
                setting = backward[0] if backward else "model.causal=false"
                raise ValueError(
                    f"With {setting}, task=next_token would see the token that it is to predict."
                )
            if self.task.monitor not in ("val/loss", "val/accuracy"):
                raise ValueError("For task=next_token, task.monitor is val/loss or val/accuracy.")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (
            self.optimizer.schedule == "cosine"
            and self.trainer.max_epochs == self.trainer.max_steps == -1
        ):
            raise ValueError(
                "optimizer.schedule=cosine needs an end: set trainer.max_epochs or trainer.max_steps."
            )
        return self

    def anchored(self) -> Self:
        """With absolute paths, so that it means the same from any working folder."""
        data, root = self.data, Path(self.data.root or "").expanduser()

        def anchor(path: str) -> str:
            if path == IN_MEMORY:
                return path
            return os.path.normpath((root / Path(path).expanduser()).absolute())

        paths = {
            key: list(map(anchor, source))
            for key in (*SOURCES, "join")
            if is_paths(source := getattr(data, key))
        }
        cache = data.cache_dir and str(data.cache_folder.absolute())
        return self.model_copy(
            update={"data": data.model_copy(update={**paths, "root": None, "cache_dir": cache})}
        )

    def stored(self) -> dict[str, Any]:
        """As plain data, for config.yaml and checkpoints."""
        held = {
            key: [IN_MEMORY]
            for key in SOURCES
            if (source := getattr(self.data, key)) is not None and not is_paths(source)
        }
        return self.model_copy(update={"data": self.data.model_copy(update=held)}).model_dump(
            mode="json"
        )


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key, and its value."""
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `config` with each dotted key of `values` set."""
    result = dict(config)
    for key, value in values.items():
        name, _, rest = key.partition(".")
        result[name] = with_values(result.get(name) or {}, {rest: value}) if rest else value
    return result
