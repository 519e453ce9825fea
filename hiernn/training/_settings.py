"""The keys of the optimiser and the trainer. docs/configuration.md explains each one."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args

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

from hiernn._plugins import TARGET, Plugin, plugins_in
from hiernn._validation import Entries, Settings, Several, as_list, is_positive

Part = Literal["inputs", "inner", "middle", "outer", "head"]


class OptimizerSettings(Settings):
    name: Literal["adamw", "rmsprop"] | Plugin = "adamw"
    lr: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat | None = 0.01
    # A plateau needs no horizon, so a run can be extended and stay on its course.
    schedule: Literal["plateau", "cosine", "constant"] | Plugin = "plateau"
    averaging: bool = True
    freeze: Several[Part] = []
    rates: Entries = []

    @model_validator(mode="before")
    @classmethod
    def _with_own_arguments(cls, values: Any) -> Any:
        """A user's own optimiser may hold these two keys, and has its own default decay."""
        if not (isinstance(values, dict) and isinstance(name := values.get("name"), dict | str)):
            return values
        own = name if isinstance(name, dict) else {}
        moved = {key: own[key] for key in ("lr", "weight_decay") if key in own}
        for key in (key for key in moved if values.get(key) not in (None, moved[key])):
            raise ValueError(f"optimizer.{key} and optimizer.name.{key} differ. Leave out one.")
        if own:
            moved["name"] = {key: one for key, one in own.items() if key not in moved}
        return ({"weight_decay": None} if own or ":" in name else {}) | values | moved

    @property
    def shares(self) -> dict[str, float]:
        """Each part that has a rate of its own, and that rate as a share of `lr`."""
        return {part: float(text) for part, _, text in (one.partition(":") for one in self.rates)}

    def _faults(self) -> Iterator[str]:
        for entry in self.rates:
            part, _, share = entry.partition(":")
            if part not in get_args(Part) or not is_positive(share):
                yield (
                    f"optimizer.rates takes entries such as inner:0.1, not '{entry}'. The parts are "
                    f"{', '.join(get_args(Part))}, and a share is above zero."
                )


class EarlyStoppingSettings(Settings):
    patience: PositiveInt | None = 4
    min_delta: NonNegativeFloat = 0.001
    rnn: bool = True


_PRECISION_NAMES = {"32": "32-true", "64": "64-true", "16": "16-mixed", "bf16": "bf16-mixed"}


def _as_count(value: object) -> object:
    """An environment variable is text, and "1" from one must mean one batch, not all of them."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


# A number of batches: an integer is a count, and a float is a share of them all.
_Batches = Annotated[
    Annotated[StrictInt, Field(ge=0)] | Annotated[float, Field(ge=0, le=1)] | None,
    BeforeValidator(_as_count),
]
# As in Lightning, -1 means that there is no limit.
_Limit = Annotated[int, Field(ge=-1)]
_Precision = Annotated[
    Literal["32-true", "64-true", "bf16-mixed", "16-mixed", "bf16-true"],
    BeforeValidator(lambda name: _PRECISION_NAMES.get(str(name), name)),
]


def _as_clock(value: object) -> object:
    """Lightning wants DD:HH:MM:SS. Shorter forms are allowed, down to plain seconds."""
    parts = str(value).split(":")
    if len(parts) > 4 or not all(part.isdecimal() for part in parts):
        return value
    units = zip(reversed(parts), (1, 60, 3_600, 86_400), strict=False)
    minutes, seconds = divmod(sum(int(part) * unit for part, unit in units), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days:02}:{hours:02}:{minutes:02}:{seconds:02}"


_Clock = Annotated[str, Field(pattern=r"^\d+:\d+:\d+:\d+$")]


def _as_loggers(value: object) -> list[object]:
    """They may be listed by name. As in Lightning, true means TensorBoard and false means none."""
    if isinstance(value, Mapping) and TARGET not in value and plugins_in(value):
        value = list(value.values())
    truths = {"true": "tensorboard", "false": None}
    return list(filter(None, (truths.get(str(one).lower(), one) for one in as_list(value))))


_Logger = Literal["tensorboard", "csv", "mlflow", "wandb"] | Plugin
_Strategy = Literal[
    "auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false"
]
# The Trainer's other arguments: the one value that each may have, and why.
FIXED_ARGUMENTS = {
    "callbacks": (None, "they go in the key callbacks"),
    "enable_checkpointing": (True, "resuming needs last.ckpt"),
    "barebones": (False, "resuming needs last.ckpt"),
    "model_registry": (None, "resuming needs the checkpoints in the run's folder"),
    "use_distributed_sampler": (False, "hiernn deals the batches, so that they resume exactly"),
    "reload_dataloaders_every_n_epochs": (1, "exact resume needs each epoch's own batches"),
    "limit_predict_batches": (None, "hiernn predict uses no Trainer"),
}


class TrainerSettings(Settings):
    """Arguments of Lightning's Trainer, under their own names."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu"] = "auto"
    devices: PositiveInt | Literal["auto", -1] | list[NonNegativeInt] = 1
    num_nodes: PositiveInt = 1
    strategy: _Strategy | Plugin = "auto"
    precision: _Precision = "32-true"
    plugins: Several[Plugin] = []
    sync_batchnorm: bool = False
    inference_mode: bool = True

    max_epochs: _Limit = 30  # Early stopping usually comes first.
    min_epochs: PositiveInt | None = None
    max_steps: _Limit = -1
    min_steps: PositiveInt | None = None
    max_time: Annotated[_Clock | None, BeforeValidator(_as_clock)] = None
    limit_train_batches: _Batches = None
    limit_val_batches: _Batches = None
    limit_test_batches: _Batches = None
    overfit_batches: _Batches = None
    val_check_interval: _Batches = None
    check_val_every_n_epoch: PositiveInt | None = 1
    num_sanity_val_steps: _Limit = 0
    fast_dev_run: bool | NonNegativeInt = False

    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: NonNegativeFloat | None = 1.0
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"

    logger: Annotated[list[_Logger], BeforeValidator(_as_loggers)] = ["tensorboard"]
    log_every_n_steps: NonNegativeInt = 50
    enable_autolog_hparams: bool = True
    default_root_dir: str | None = None
    deterministic: bool | Literal["warn"] | None = None
    benchmark: bool | None = None
    detect_anomaly: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | Plugin | None = None
    enable_progress_bar: bool = True
    enable_model_summary: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_fixed_arguments(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key, (fixed, reason) in FIXED_ARGUMENTS.items():
            if values.get(key, fixed) != fixed:
                raise ValueError(f"trainer.{key} cannot be {values[key]!r}: {reason}.")
        return {key: one for key, one in values.items() if key not in FIXED_ARGUMENTS}

    def _faults(self) -> Iterator[str]:
        for key in ("max_epochs", "max_steps", "limit_train_batches", "val_check_interval"):
            if getattr(self, key) == 0:
                yield f"trainer.{key} cannot be 0."
