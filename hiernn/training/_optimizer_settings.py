"""The `optimizer.*` keys. As for `model.*`, the defaults here never change."""

from typing import Literal, Self, get_args

from pydantic import (
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from hiernn._validation import Settings, Several
from hiernn.training._setting_types import Entries, is_positive

Part = Literal["inputs", "inner", "middle", "outer", "head"]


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
