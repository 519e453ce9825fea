"""A layout: the type and depth of each field. It is inferred once, and all other data must follow it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["text", "category", "number", "time", "measurement"]
TargetKind = Literal["class", "set", "number"]


class Plain(BaseModel):
    """Immutable, and stored in caches and checkpoints as plain data."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class FieldLayout(Plain):
    """One input, or the target.

    Attributes:
        depth: of its values in the source, before text is split or sequences are folded.
        width: the size of its vectors, or zero if its values are single.
        is_bag: its innermost values or tokens are an unordered set at the depth above them.
        value: for a measurement, the field that holds the numbers.
    """

    name: str
    kind: Kind
    depth: int
    width: int = 0
    is_bag: bool = False
    value: str | None = None


class Purpose(Plain):
    """What the task and the model ask of a layout, beyond the `data.*` keys."""

    target_kind: TargetKind = "class"
    tokenizer: str | None = None


class Layout(Plain):
    """The fields of a data set.

    Attributes:
        fields: the inputs.
        leader: the one among them whose lists are the levels; the others' must match.
        label_type: what the labels were before they became names.
        target_kind: what each labelled place has. A set's `width` is that of its 0-or-1 vector.
        label_separator: divides the text of a cell into a set of labels.
        target_shift: each group predicts the target of the next.
        tokenizer: a Hugging Face tokenizer as JSON, which then does the splitting into words.
        table_levels: `data.levels`, as given or implied.
    """

    fields: tuple[FieldLayout, ...]
    leader: int
    target: FieldLayout | None
    label_type: Literal["text", "integer", "truth"] = "text"
    target_kind: TargetKind = "class"
    label_separator: str | None = None
    target_shift: bool = False
    tokenize: tuple[str, ...]
    tokenizer: str | None = None
    group_size: int | None
    table_levels: tuple[str, ...]

    @property
    def unfolded_levels(self) -> int:
        leader = self.fields[self.leader]
        return leader.depth + (len(self.tokenize) if leader.kind == "text" else 0)

    @property
    def levels(self) -> int:
        return self.unfolded_levels + (self.group_size is not None)

    def depth_of(self, field: FieldLayout) -> int:
        """Where a field enters the model."""
        if field.kind == "text" and not field.is_bag:
            return self.levels
        depth = field.depth - (field.is_bag and field.kind != "text")
        return self.levels if depth == self.unfolded_levels else depth


def node_name(depth: int, levels: int) -> str:
    return "sample" if depth == 0 else "item" if depth == levels else "sub" * (depth - 1) + "group"
