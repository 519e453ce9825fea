"""A schema: a layout, with the vocabularies, scaling and classes fitted on training samples."""

from typing import Any

from hiernn.data._schema.layout import FieldLayout, Layout, Plain
from hiernn.ragged import FieldSpec


class FittedField(Plain):
    """What was learned about one input.

    Attributes:
        vocabulary: most frequent first. Id 0 is the unknown token, so the first of these is 1.
        centers, scales: one for each component of a vector, or for each id of a measurement's name.
        marks_missing: training had gaps, so a 0-or-1 mark follows each number.
    """

    vocabulary: list[str] = []
    centers: list[float] = []
    scales: list[float] = []
    marks_missing: bool = False


class Schema(Plain):
    """Everything needed to turn raw records into a model's batches."""

    layout: Layout
    fitted: tuple[FittedField, ...]
    classes: list[str]

    @property
    def field_specs(self) -> list[FieldSpec]:
        """The `fields` argument of `HierarchicalRNN`."""
        return [self._spec(*pair) for pair in zip(self.layout.fields, self.fitted, strict=True)]

    @property
    def levels(self) -> int:
        return self.layout.levels

    @property
    def target_depth(self) -> int:
        return self.layout.depth_of(self.layout.target) if self.layout.target else 0

    @property
    def labels(self) -> list[Any]:
        """The classes as the user's data has them: text, integers or truth values."""
        if self.layout.label_type == "truth":
            return [name == "true" for name in self.classes]
        return (
            [int(name) for name in self.classes]
            if self.layout.label_type == "integer"
            else list(self.classes)
        )

    def _spec(self, field: FieldLayout, fitted: FittedField) -> FieldSpec:
        depth, tokens = self.layout.depth_of(field), 1 + len(fitted.vocabulary)
        if field.kind in ("number", "time"):
            return FieldSpec(
                field.name, "vector", len(fitted.centers) * (1 + fitted.marks_missing), depth
            )
        if field.kind == "measurement":
            return FieldSpec(field.name, "measurement", tokens, depth)
        return FieldSpec(field.name, "bag" if field.is_bag else "token", tokens, depth)
