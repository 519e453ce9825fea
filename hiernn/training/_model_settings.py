"""The keys of the model. docs/configuration.md explains each one."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from hiernn._plugins import NamedPlugins, Plugin, plugins_in
from hiernn._validation import Settings, Several, Share
from hiernn.data import Schema, SummariesChoice
from hiernn.tasks import TaskSettings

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
