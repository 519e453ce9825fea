"""The keys of the model, the optimiser and the trainer. docs/configuration.md explains each one."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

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

from hiernn._plugins import TARGET, NamedPlugins, Plugin, plugins_in
from hiernn._validation import Entries, Settings, Several, Share, as_list, is_positive
from hiernn.data import Schema, SummariesChoice
from hiernn.tasks import TaskSettings

Part = Literal["inputs", "inner", "middle", "outer", "head"]
# hiernn.nn has these choices too. Importing it would load torch before a key could be checked.
_Cell = Literal["lstm", "gru", "rnn", "transformer", "cnn", "none", "set", "auto"]
_Pool = Literal["last", "first", "mean", "max", "attention"]


class LevelSettings(Settings):
    cell: _Cell | Plugin = "gru"
    hidden_size: PositiveInt = 128
    num_layers: PositiveInt = 1
    # None means bidirectional unless the level would then see what it is to predict.
    bidirectional: bool | None = None
    residual: bool = False

    @property
    def is_ordered(self) -> bool:
        return self.cell not in ("none", "set")


class InnerSettings(LevelSettings):
    cell: _Cell | Plugin = "auto"


class PoolSettings(Settings):
    # A maximum gives every step a short path to the loss, so it learns faster than the last step.
    pool: Several[_Pool] = Field(default=["max"], min_length=1)

    @property
    def needs_order(self) -> bool:
        return "first" in self.pool or "last" in self.pool


class HeadSettings(PoolSettings):
    crf: Literal["auto"] | bool = "auto"
    module: Plugin | None = None
    attributes: Several[str] = []
    next_set: Literal["both", "history", "rnn"] = "both"


class ModelSettings(Settings):
    embedding_size: PositiveInt = 128
    number_size: NonNegativeInt = 8
    summaries: SummariesChoice = "auto"
    rnn_share: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    dropout: Share = 0.3
    token_dropout: Share = 0.1
    locked_dropout: Share = 0
    weight_drop: Share = 0
    pretrained: str | None = None
    pretrained_size: PositiveInt | None = None
    freeze_pretrained: bool = False
    encoders: NamedPlugins = {}  # by field
    causal: bool = False
    backend: Literal["auto", "fused", "triton", "cudnn", "torch"] = "auto"
    inner: InnerSettings = Field(default_factory=InnerSettings)
    middle: LevelSettings = Field(default_factory=LevelSettings)
    outer: LevelSettings = Field(default_factory=LevelSettings)
    bridge: PoolSettings = Field(default_factory=PoolSettings)
    head: HeadSettings = Field(default_factory=HeadSettings)

    @property
    def plugins(self) -> list[str]:
        """The user's own code that building this model runs."""
        return sorted(plugins_in(self))

    def for_data(self, schema: Schema) -> Self:
        """With a cell in place of each "auto": a GRU, or "set" for items that have no order."""
        asks_for_order = self.inner.bidirectional is not None or self.bridge.needs_order
        pools = schema.has_unordered_items and schema.deepest_target < schema.levels
        cells = {"inner": "set" if pools and not asks_for_order else "gru"}
        levels = {
            name: level.model_copy(update={"cell": cells.get(name, "gru")})
            for name, level in self
            if isinstance(level, LevelSettings) and level.cell == "auto"
        }
        return self.model_copy(update=levels)

    def for_task(self, task: TaskSettings) -> Self:
        """A CRF has a loss of its own, so "auto" gives way to any key that shapes the loss."""
        if self.head.crf != "auto" or not task.shapes_loss:
            return self
        return self.model_copy(update={"head": self.head.model_copy(update={"crf": False})})

    def _faults(self) -> Iterator[str]:
        if not self.pretrained and (self.pretrained_size or self.freeze_pretrained):
            yield "model.pretrained_size and model.freeze_pretrained need model.pretrained."
        if self.causal and self.outer.bidirectional:
            yield (
                "model.outer.bidirectional=true would see later groups, which model.causal forbids."
            )
        for name, part in (("inner", "bridge"), ("middle", "bridge"), ("outer", "head")):
            level = getattr(self, name)
            if not level.is_ordered and getattr(self, part).needs_order:
                yield (
                    f"With model.{name}.cell={level.cell}, a first or last step knows nothing of the "
                    f"others. Set model.{part}.pool to mean, max or attention."
                )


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
