"""The `model.*` keys. docs/configuration.md says what each one means.

The defaults here are what a key means when it is left out, so they never change. A new run gets
those in conf/.
"""

from typing import Annotated, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from hiernn._validation import Settings, Several
from hiernn.data import SummariesChoice
from hiernn.errors import suggest
from hiernn.nn import POOLS, Backend, Cell, PoolName
from hiernn.training._setting_types import Share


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
