"""A schema: all that turns raw records into a model's batches. It is plain data in a checkpoint."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import SerializeAsAny, model_validator

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._fields import FIELDS
from hiernn.data._fields.field import Field, Owner
from hiernn.data._known_inputs import Known
from hiernn.data._limits import MOST_CLASSES
from hiernn.data._parse.lists import ListFormat
from hiernn.data._plain import Plain, of_its_kind
from hiernn.data._samples import field_owner
from hiernn.data._summaries.layout import Summaries
from hiernn.data._survey import Survey
from hiernn.data._tables.layout import TableLayout
from hiernn.data._targets import TARGETS
from hiernn.data._targets.sets import NextSetTarget, SetTarget
from hiernn.data._targets.several import (
    OnlyView,
    SeveralTargets,
    TargetsByName,
    named,
    stored_by_name,
)
from hiernn.data._targets.target import LabelValue, Target
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import FieldSpec, ranges

if TYPE_CHECKING:
    from hiernn.data._summaries.reader import SummaryReader


class FittedField(Plain):
    """What training learned of a field. What does not apply to its kind has the default."""

    vocabulary: list[str] = []
    centers: list[float] = []
    scales: list[float] = []
    marks_missing: bool = False
    pretrained_size: int | None = None


class Segments(Plain):
    """How plain text is cut into groups: every `length` tokens, or after each of some token ids."""

    length: int | None = None
    delimiters: tuple[int, ...] = ()

    def end_at(self, ids: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Whether each token, at its position in its window, is the last of a segment."""
        return (positions + 1) % self.length == 0 if self.length else np.isin(ids, self.delimiters)

    def cut(self, ids: np.ndarray, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two levels of offsets from those of the windows. No cut depends on a later token."""
        is_end = self.end_at(ids, ranges(np.zeros_like(windows[1:]), np.diff(windows)))
        is_end[windows[1:][np.diff(windows) > 0] - 1] = True
        bounds = np.append(0, np.flatnonzero(is_end) + 1)
        return np.searchsorted(bounds, windows), bounds


class Schema(Plain):
    """Kinds, depths and formats are inferred from the training source. The rest is then fitted.

    Attributes:
        leader: the place of the field whose lists are the levels. The others' lists must match.
        known: the columns of `data.known`.
        group_size: the innermost sequences are folded into groups of this size.
        cells: the format of each column whose cells are lists.
        table: what is particular to a long table and the tables joined to it.
        cutoffs: if each history is kept once, and the samples are its cutoffs.
        is_plain_text: the data is one run of tokens, in `segments` if it has two levels.
        pretrained: the Hugging Face model that gave the first vectors, as NAME@COMMIT.
        splits_as_format_1: samples are held out as they were for checkpoints of that format.
    """

    fields: tuple[Annotated[SerializeAsAny[Field], of_its_kind(*FIELDS)], ...]
    leader: int = 0
    known: tuple[str, ...] = ()
    targets: dict[str, Annotated[SerializeAsAny[Target], of_its_kind(*TARGETS.values())]] = {}
    group_size: int | None = None
    cells: dict[str, ListFormat] = {}
    table: TableLayout = TableLayout()
    cutoffs: Cutoffs | None = None
    is_plain_text: bool = False
    segments: Segments | None = None
    pretrained: str | None = None
    summaries: Summaries | None = None
    splits_as_format_1: bool = False

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, stored: Any) -> Any:
        return stored_by_name(stored) if isinstance(stored, dict) and "target" in stored else stored

    def updated(self, **changes: object) -> Self:
        return super().updated(**stored_by_name(changes) if "target" in changes else changes)

    @model_validator(mode="after")
    def _check_summaries(self) -> Self:
        if self.summaries:
            from hiernn.data._summaries.layout import are_sound  # noqa: PLC0415  (it imports this)

            if not are_sound(self.summaries, self):
                raise ValueError("The schema's summaries do not fit its fields.")
        return self

    def model_post_init(self, _: object, /) -> None:
        """Each target learns its depth in the model, which follows from the fields and their folding."""
        if not 0 <= self.leader < len(self.fields):
            raise ValueError("The leader is not one of the fields.")
        placed = TargetsByName(self.targets.items())
        for name, target in self.targets.items():
            if target.model_depth != (depth := self.depth_of(target)):
                placed[name] = target.updated(model_depth=depth)
        vars(self)["targets"] = placed

    @property
    def field_specs(self) -> list[FieldSpec]:
        """The `fields` argument of `HierarchicalRNN`."""
        specs = [field.spec(self.depth_of(field)) for field in self.fields]
        return specs + [known.spec for known in self.known_inputs]

    @property
    def knots(self) -> bool:
        return any(getattr(field, "knots", ()) for field in self.fields)

    @property
    def known_inputs(self) -> list[Known]:
        fields = (field for field in self.fields if field.name in self.known)
        return [Known(field, self.depth_of(field)) for field in fields]

    @cached_property
    def fitted(self) -> tuple[FittedField, ...]:
        names = set(FittedField.model_fields)
        return tuple(FittedField(**field.model_dump(include=names)) for field in self.fields)

    @property
    def unfolded_levels(self) -> int:
        return self.fields[self.leader].depth + self.fields[self.leader].added_levels

    @property
    def levels(self) -> int:
        return self.unfolded_levels + bool(self.group_size or self.segments)

    @cached_property
    def target(self) -> Target:
        first, *others = members = tuple(self.targets)
        return SeveralTargets.of(members) if others else first

    @property
    def deepest_target(self) -> int:
        return max((target.model_depth for target in self.targets.values()), default=0)

    @property
    def is_forecast(self) -> bool:
        """Whether each group predicts the targets of the next."""
        return any(target.shift for target in self.targets.values())

    def prefix(self, name: str) -> str:
        """What the names of a target's metrics and columns begin with."""
        return f"{name}/" if len(self.targets) > 1 else ""

    def outcome_of(self, target: Target) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.owner == target.owner), None)

    @property
    def has_several_targets(self) -> bool:
        return len(self.targets) > 1

    @property
    def views(self) -> "dict[str, Schema]":
        """For each target, the schema of a model that has only that one. They read the same stores.

        The keys are what metrics and predictions call the targets. An only target has the key "".
        """
        return self._views if self.has_several_targets else OnlyView({"": self})

    @cached_property
    def _views(self) -> "dict[str, Schema]":
        return {name: self.with_targets([target]) for name, target in self.targets.items()}

    def with_targets(self, targets: Iterable[Target]) -> Self:
        """With only the outcomes that give these targets."""
        by_name = named(targets)
        outcomes = filter(None, map(self.outcome_of, by_name.values()))
        return self.updated(targets=by_name, cutoffs=self.cutoffs and self.cutoffs.asking(outcomes))

    @property
    def outputs(self) -> int:
        return self.target.outputs

    @property
    def target_depth(self) -> int:
        return self.depth_of(self.target)

    @property
    def classes(self) -> list[str]:
        return self.target.classes

    @property
    def class_counts(self) -> list[int]:
        return self.target.class_counts

    @property
    def labelled(self) -> int:
        return self.target.labelled

    @property
    def labels(self) -> list[LabelValue]:
        return self.target.labels

    @property
    def target_centers(self) -> list[float]:
        return self.target.centers

    @property
    def target_scales(self) -> list[float]:
        return self.target.scales

    @property
    def predicts_next(self) -> bool:
        return isinstance(self.target, TARGETS["next_token"])

    @property
    def is_pretraining(self) -> bool:
        return isinstance(self.target, TARGETS["contents"])

    @property
    def has_labels(self) -> bool:
        """Whether it learns something other than its own inputs."""
        return not (self.predicts_next or self.is_pretraining)

    @property
    def outcome(self) -> Outcome | None:
        """That of a question about the future."""
        return self.cutoffs.outcome if self.cutoffs else None

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.cutoffs.outcomes if self.cutoffs else ()

    @property
    def next_set(self) -> NextSetTarget | None:
        """The target that is ranked with the sample's own history, if one is."""
        return next((one for one in self.targets.values() if isinstance(one, NextSetTarget)), None)

    @property
    def is_ranked(self) -> bool:
        return self.target.is_ranked

    @property
    def is_single_pass(self) -> bool:
        return bool(self.cutoffs and self.cutoffs.is_single_pass)

    @cached_property
    def owners(self) -> dict[str, Owner]:
        """The fields and then the targets, by the name that their columns in a store begin with."""
        fields = {field_owner(index): field for index, field in enumerate(self.fields)}
        return {**fields, **{target.owner: target for target in self.targets.values()}}

    @cached_property
    def summary_reader(self) -> "SummaryReader":
        # This import loads Numba, which a model without summaries may never need.
        from hiernn.data._summaries.reader import SummaryReader  # noqa: PLC0415

        assert self.summaries
        return SummaryReader(self.summaries)

    def depth_of(self, owner: Owner) -> int:
        """Where a field enters the model, or a target leaves it."""
        depth = owner.depth + owner.added_levels
        return self.levels if depth == self.unfolded_levels else depth

    def node_name(self, depth: int) -> str:
        return {self.levels: "item", 0: "sample"}.get(depth, "sub" * (depth - 1) + "group")

    def with_next_set(self, *, always: bool) -> Self:
        """A fitted set that is yet to come becomes a `NextSet`: always, or if it has many classes.

        A batch has the history of only one, so of several it is the one with the most classes.
        """
        sets = [target for target in self.targets if isinstance(target, SetTarget)]
        if not (sets and (self.target.shift or self.outcome)):
            return self
        largest, *others = sorted(sets, key=lambda target: -target.outputs)
        if others and others[0].outputs > MOST_CLASSES:
            raise HiernnError(
                f"Both '{largest.name}' and '{others[0].name}' are sets of over {MOST_CLASSES:,} "
                "classes, and a model can rank only one such set. Train a model for each."
            )
        if not (always or largest.outputs > MOST_CLASSES):
            return self
        columns = {outcome.owner: outcome.column for outcome in self.outcomes}
        inputs = [(field, self.depth_of(field)) for field in self.fields]
        ranked = NextSetTarget.in_place_of(
            largest, columns.get(largest.owner, largest.name), inputs
        )
        return self.with_targets(ranked if target is largest else target for target in self.targets)

    def without_target(self) -> Self:
        """For reading samples that are to be predicted for."""
        return self.with_targets([])

    def check_is_covered_by(self, survey: Survey) -> None:
        columns = [name for field in self.fields for name in field.columns]
        targets = self.targets if survey.settings.target else ()
        for name in [*columns, *(target.name for target in targets)]:
            if name and name not in survey.fields:
                raise HiernnError(
                    f"The model's schema has the field '{name}', but its data keys name only "
                    f"{abridge(survey.fields, 20)}. The schema is damaged, or is for other data."
                )

    def adapted(self, survey: Survey) -> Self:
        """With the formats for another source, and with no target if none is read from that."""
        schema = self.updated(fields=tuple(field.adapted(survey) for field in self.fields))
        if self.cutoffs and self.outcomes:
            outcomes = (outcome.adapted(survey) for outcome in self.outcomes)
            return schema.updated(cutoffs=self.cutoffs.asking(outcomes))
        targets = self.targets if survey.settings.target else ()
        return schema.with_targets([target.adapted(survey) for target in targets] or [Target()])

    def unfitted(self) -> Self:
        fields = tuple(field.unfitted() for field in self.fields)
        return self.with_targets(target.unfitted() for target in self.targets).updated(
            fields=fields,
            cutoffs=self.cutoffs and self.cutoffs.unfitted(),
            segments=None,
            pretrained=None,
            summaries=None,
        )
