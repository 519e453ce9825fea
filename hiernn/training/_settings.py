"""The `model.*` and `optimizer.*` keys. docs/configuration.md says what each one means."""

from typing import Annotated, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hiernn._validation import Entries, Settings, Several, Share, is_positive
from hiernn.data import SummariesChoice
from hiernn.errors import suggest
from hiernn.nn import POOLS, Backend, Cell, PoolName

Part = Literal["inputs", "inner", "middle", "outer", "head"]


class LevelSettings(Settings):
    # One of the built-in cells, or a user's module:Class.
    cell: str = "lstm"
    hidden_size: PositiveInt = 128
    num_layers: PositiveInt = 1
    # None means bidirectional unless the level would then see what it is to predict.
    bidirectional: bool | None = None


class PoolSettings(Settings):
    pool: Several[PoolName] = Field(default=["max"], min_length=1)


class HeadSettings(PoolSettings):
    crf: bool = False
    module: str | None = None
    next_set: Literal["both", "history", "rnn"] = "both"


class ModelSettings(Settings):
    embedding_size: PositiveInt = 128
    number_size: NonNegativeInt = 0
    summaries: SummariesChoice = "auto"
    rnn_share: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    dropout: Share = 0.3
    token_dropout: Share = 0.1
    locked_dropout: Share = 0
    weight_drop: Share = 0
    pretrained: str | None = None
    pretrained_size: PositiveInt | None = None
    freeze_pretrained: bool = False
    encoders: Several[Annotated[str, Field(pattern=r"^.+:[^:]+:[^:]+$")]] = []
    causal: bool = False
    backend: Backend = "auto"
    inner: LevelSettings = Field(default_factory=LevelSettings)
    middle: LevelSettings = Field(default_factory=LevelSettings)
    outer: LevelSettings = Field(default_factory=LevelSettings)
    bridge: PoolSettings = Field(default_factory=PoolSettings)
    head: HeadSettings = Field(default_factory=HeadSettings)

    @property
    def own_encoders(self) -> dict[str, str]:
        """The `module:Class` of each field that has the user's own encoder."""
        parts = (entry.rsplit(":", 2) for entry in self.encoders)
        return {field: f"{module}:{name}" for field, module, name in parts}

    @property
    def plugins(self) -> list[str]:
        """The user's own code that building this model runs."""
        named = [self.inner.cell, self.middle.cell, self.outer.cell, *self.own_encoders.values()]
        return [name for name in named if ":" in name] + [*filter(None, [self.head.module])]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.pretrained and (self.pretrained_size or self.freeze_pretrained):
            raise ValueError(
                "model.pretrained_size and model.freeze_pretrained need model.pretrained."
            )
        if self.causal and self.outer.bidirectional:
            raise ValueError(
                "model.outer.bidirectional=true would see later groups, which model.causal forbids."
            )
        for level, part in (("inner", "bridge"), ("middle", "bridge"), ("outer", "head")):
            cell = getattr(self, level).cell
            if cell not in get_args(Cell) and ":" not in cell:
                raise ValueError(
                    f"model.{level}.cell cannot be '{cell}'. {suggest(cell, get_args(Cell))}"
                )
            if cell == "none" and any(POOLS[name].needs_order for name in getattr(self, part).pool):
                raise ValueError(
                    f"With model.{level}.cell=none, a first or last step knows nothing of the others. "
                    f"Set model.{part}.pool to mean, max or attention."
                )
        return self


class OptimizerSettings(Settings):
    name: Literal["adamw", "rmsprop"] = "adamw"
    lr: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["plateau", "cosine", "constant"] = "plateau"
    averaging: bool = True
    freeze: Several[Part] = []
    rates: Entries = []

    @property
    def shares(self) -> dict[str, float]:
        """Each part that has a rate of its own, and that rate as a share of `lr`."""
        return {part: float(text) for part, _, text in (one.partition(":") for one in self.rates)}

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        for entry in self.rates:
            part, _, share = entry.partition(":")
            if part not in get_args(Part) or not is_positive(share):
                raise ValueError(
                    f"optimizer.rates takes entries such as inner:0.1, not '{entry}'. The parts are "
                    f"{', '.join(get_args(Part))}, and a share is above zero."
                )
        return self
