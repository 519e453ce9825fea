"""The `model.*`, `task.*` and `optimizer.*` keys. docs/configuration.md says what each one means."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hiernn._settings import Settings, Several
from hiernn.nn._bridge import Pool
from hiernn.nn._level import Cell
from hiernn.nn._rnn import Backend

_Share = Annotated[float, Field(ge=0, lt=1)]


class LevelSettings(Settings):
    cell: Cell = "lstm"
    hidden_size: PositiveInt = 128
    num_layers: PositiveInt = 1
    bidirectional: bool | None = None  # by default, wherever `model.causal` allows


class PoolSettings(Settings):
    pool: Several[Pool] = Field(default=["max"], min_length=1)


class ModelSettings(Settings):
    embedding_size: PositiveInt = 128
    dropout: _Share = 0.3
    token_dropout: _Share = 0.1
    causal: bool = False
    backend: Backend = "auto"
    inner: LevelSettings = Field(default_factory=LevelSettings)
    middle: LevelSettings = Field(default_factory=LevelSettings)
    outer: LevelSettings = Field(default_factory=LevelSettings)
    bridge: PoolSettings = Field(default_factory=PoolSettings)
    head: PoolSettings = Field(default_factory=PoolSettings)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.causal and self.outer.bidirectional:
            raise ValueError(
                "model.outer.bidirectional=true would see later groups, which model.causal forbids."
            )
        for level, part in (("inner", "bridge"), ("middle", "bridge"), ("outer", "head")):
            if getattr(self, level).cell == "none" and {"first", "last"} & set(
                getattr(self, part).pool
            ):
                raise ValueError(
                    f"With model.{level}.cell=none, a first or last step knows nothing of the others. "
                    f"Set model.{part}.pool to mean, max or attention."
                )
        return self


class TaskSettings(Settings):
    name: Literal["multiclass", "next_token"] = "multiclass"
    monitor: Literal["val/loss", "val/accuracy", "val/f1_macro", "val/f1_weighted", "val/auroc"] = (
        "val/loss"
    )


class OptimizerSettings(Settings):
    lr: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["plateau", "cosine", "constant"] = "plateau"
    averaging: bool = True
