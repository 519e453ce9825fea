"""What a source is read for, when there is no trained model to say how to read it."""

from typing import Any, Self

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._plain import Plain
from hiernn.data._schema import Schema
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Target


class Purpose(Plain):
    """What the task and the model ask of a schema, beyond the `data.*` keys.

    Attributes:
        target_kind, own_kinds: the kind of each target, and by name those that have another.
        next_item: the attributes of a `NextItemTarget` that keys decide.
        ranks_sets: a set that is yet to come is a `NextSet`, however few its classes.
        is_causal: the model can answer at all of a history's cutoffs in one pass.
        outcomes: those of the questions about the future.
        earlier: that of the model which this one starts from.
    """

    target_kind: str = "none"
    own_kinds: dict[str, str] = {}
    next_item: dict[str, Any] = {}
    quantiles: tuple[str, ...] = ()
    tokenizer: str | None = None
    ranks_sets: bool = False
    is_causal: bool = False
    outcomes: tuple[Outcome, ...] = ()
    earlier: Schema | None = None

    def unfitted(self) -> Self:
        return self.updated(quantiles=(), earlier=self.earlier and _handed_on(self.earlier))

    @property
    def predicts_next(self) -> bool:
        return self.target_kind in ("next_token", "next_item")

    def kind_of(self, target: str) -> str:
        return self.own_kinds.get(target, self.target_kind)

    def kinds(self, settings: ReadingSettings) -> dict[str, type[Target]]:
        """By the name of each target's column, which is empty if it has none."""
        kinds = {name: self.kind_of(name) for name in settings.targets or [""]}
        return {name: TARGETS[kind] for name, kind in kinds.items() if kind != "none"}


def _handed_on(earlier: Schema) -> Schema:
    """What decides how the new run reads its sources. Runs that share it share their stores."""
    columns = {name for field in earlier.fields for name in field.columns}
    return Schema(
        fields=tuple(field.handed_on() for field in earlier.fields),
        leader=earlier.leader,
        group_size=earlier.group_size,
        cells={name: cells for name, cells in earlier.cells.items() if name in columns},
        is_plain_text=earlier.is_plain_text,
    )
