"""A schema: all that turns raw records into a model's batches. It is plain data in a checkpoint."""

from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import SerializeAsAny, model_validator

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._cutoffs.schedule import Cutoffs, Schedule
from hiernn.data._fields import FIELDS
from hiernn.data._fields.field import Field, Owner
from hiernn.data._known_inputs import Known
from hiernn.data._limits import MOST_CLASSES
from hiernn.data._parse.lists import ListFormat
from hiernn.data._plain import Plain, of_its_kind
from hiernn.data._samples import field_owner
from hiernn.data._summaries.layout import Summaries, are_sound
from hiernn.data._tables.layout import TableLayout
from hiernn.data._targets import TARGETS
from hiernn.data._targets.ranked import RankedTarget
from hiernn.data._targets.sets import NextSetTarget, SetTarget
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError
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


def _of_target(attribute: str) -> property:
    return property(attrgetter(f"target.{attribute}"))


class Schema(Plain):
    """Kinds, depths and formats are inferred from the training source. The rest is then fitted.

    Attributes:
        leader: the place of the field whose lists are the levels. The others' lists must match.
        known: the columns of `data.known`.
        targets: by name. Data that is only predicted for has none.
        group_size: the innermost sequences are folded into groups of this size.
        has_unordered_items: the items are a table's rows, and those of a group have one time.
        tokens: the column of the items' tokens, if each has a tag. Predictions repeat them.
        cells: the format of each column whose cells are lists.
        table: what is particular to a long table and the tables joined to it.
        cutoffs: if each history is kept once, and the samples are its cutoffs.
        is_plain_text: the data is one run of tokens, in `segments` if it has two levels.
        pretrained: the Hugging Face model that gave the first vectors, as NAME@COMMIT.
    """

    fields: tuple[Annotated[SerializeAsAny[Field], of_its_kind(*FIELDS)], ...]
    leader: int = 0
    known: tuple[str, ...] = ()
    targets: dict[str, Annotated[SerializeAsAny[Target], of_its_kind(*TARGETS.values())]] = {}
    group_size: int | None = None
    has_unordered_items: bool = False
    tokens: str | None = None
    cells: dict[str, ListFormat] = {}
    table: TableLayout = TableLayout()
    cutoffs: Cutoffs | None = None
    is_plain_text: bool = False
    segments: Segments | None = None
    pretrained: str | None = None
    summaries: Summaries | None = None

    def model_post_init(self, _: object, /) -> None:
        """Each target learns its depth in the model, which follows from the fields and their folding."""
        if not 0 <= self.leader < len(self.fields):
            raise ValueError("The leader is not one of the fields.")
        placed = dict(self.targets)
        for name, target in self.targets.items():
            if target.model_depth != (depth := self.depth_of(target)):
                placed[name] = target.updated(model_depth=depth)
        vars(self)["targets"] = placed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(name != target.name for name, target in self.targets.items()):
            raise ValueError("A target is stored under another's name.")
        if self.summaries and not are_sound(self.summaries, self):
            raise ValueError("The schema's summaries do not fit its fields.")
        return self

    # The inputs and their levels.

    @property
    def leading_field(self) -> Field:
        return self.fields[self.leader]

    @property
    def field_specs(self) -> list[FieldSpec]:
        """The `fields` argument of `HierarchicalRNN`."""
        specs = [field.spec(self.depth_of(field)) for field in self.fields]
        return specs + [known.spec for known in self.known_inputs]

    @property
    def known_inputs(self) -> list[Known]:
        fields = (field for field in self.fields if field.name in self.known)
        return [Known(field, self.depth_of(field)) for field in fields]

    @cached_property
    def fitted(self) -> tuple[FittedField, ...]:
        names = set(FittedField.model_fields)
        return tuple(FittedField(**field.model_dump(include=names)) for field in self.fields)

    @cached_property
    def unfolded_levels(self) -> int:
        return self.leading_field.depth + self.leading_field.added_levels

    @property
    def levels(self) -> int:
        return self.unfolded_levels + bool(self.group_size or self.segments)

    def depth_of(self, owner: Owner) -> int:
        """Where a field enters the model, or a target leaves it."""
        depth = owner.depth + owner.added_levels
        return self.levels if depth == self.unfolded_levels else depth

    def node_name(self, depth: int) -> str:
        return {self.levels: "item", 0: "sample"}.get(depth, "sub" * (depth - 1) + "group")

    @cached_property
    def owned_fields(self) -> dict[str, Field]:
        """The fields, by the name that their columns in a store begin with."""
        return {field_owner(index): field for index, field in enumerate(self.fields)}

    @cached_property
    def owners(self) -> dict[str, Owner]:
        """The fields and then the targets, by the same names."""
        return {**self.owned_fields, **{target.owner: target for target in self.targets.values()}}

    @property
    def schedule(self) -> Schedule | None:
        return self.cutoffs.schedule if self.cutoffs else None

    @property
    def is_single_pass(self) -> bool:
        return bool(self.cutoffs and self.cutoffs.is_single_pass)

    @cached_property
    def summary_reader(self) -> "SummaryReader":
        # This import loads Numba, which a model without summaries may never need.
        from hiernn.data._summaries.reader import SummaryReader  # noqa: PLC0415

        assert self.summaries
        return SummaryReader(self.summaries)

    # The targets together.

    @property
    def deepest_target(self) -> int:
        return max((target.model_depth for target in self.targets.values()), default=0)

    @property
    def is_forecast(self) -> bool:
        """Whether each group or item predicts the next, in samples that go on."""
        return any(target.shift for target in self.targets.values())

    @property
    def has_landmarks(self) -> bool:
        """Whether each group is asked how much longer, which the groups after it would give away."""
        return any(one.may_be_censored and one.model_depth for one in self.targets.values())

    @property
    def predicts_next(self) -> bool:
        return any(target.kind in ("next_token", "next_item") for target in self.targets.values())

    @property
    def is_pretraining(self) -> bool:
        return any(target.kind == "contents" for target in self.targets.values())

    @property
    def has_labels(self) -> bool:
        """Whether it predicts classes or numbers, and is not only for embeddings or for writing text."""
        return all(target.has_column or target.is_sampled for target in self.targets.values())

    @property
    def ranked(self) -> RankedTarget | None:
        """The target that is ranked with the sample's own history, if one is."""
        return next((one for one in self.targets.values() if isinstance(one, RankedTarget)), None)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        """Those of the questions about the future, which each give one target."""
        return self.cutoffs.outcomes if self.cutoffs else ()

    def outcome_of(self, target: Target) -> Outcome | None:
        return next((outcome for outcome in self.outcomes if outcome.owner == target.owner), None)

    def prefix(self, name: str) -> str:
        """What the names of a target's metrics and columns begin with."""
        return f"{name}/" if len(self.targets) > 1 else ""

    # For users' models of one target. hiernn itself goes through `targets`.

    @property
    def target(self) -> Target:
        if len(self.targets) != 1:
            raise HiernnError(
                f"This schema has {len(self.targets)} targets, not one. `targets` has each by name."
            )
        return next(iter(self.targets.values()))

    outputs = _of_target("outputs")
    target_depth = _of_target("model_depth")
    classes = _of_target("classes")
    labels = _of_target("labels")
    labelled = _of_target("labelled")
    class_counts = _of_target("class_counts")
    target_centers = _of_target("centers")
    target_scales = _of_target("scales")

    # Changed copies.

    def with_targets(self, targets: Iterable[Target]) -> Self:
        """With only the outcomes that give these targets."""
        by_name = {target.name: target for target in targets}
        outcomes = filter(None, map(self.outcome_of, by_name.values()))
        return self.updated(targets=by_name, cutoffs=self.cutoffs and self.cutoffs.asking(outcomes))

    def with_next_set(self, *, always: bool) -> Self:
        """A fitted set that is yet to come becomes a next set: always, or if it has many classes.

        A batch has the history of only one, so of several it is the one with the most classes.
        """
        sets = [target for target in self.targets.values() if isinstance(target, SetTarget)]
        if not (sets and (self.is_forecast or self.outcomes)):
            return self
        largest, *others = sorted(sets, key=lambda target: -target.outputs)
        if others and others[0].outputs > MOST_CLASSES:
            raise HiernnError(
                f"Both '{largest.name}' and '{others[0].name}' are sets of over {MOST_CLASSES:,} "
                "classes, and a model can rank only one such set. Train a model for each."
            )
        if not (always or largest.outputs > MOST_CLASSES):
            return self
        column = outcome.column if (outcome := self.outcome_of(largest)) else largest.name
        inputs = [(field, self.depth_of(field)) for field in self.fields]
        ranked = NextSetTarget.in_place_of(largest, column, inputs)
        return self.updated(targets=self.targets | {ranked.name: ranked})

    def unfitted(self) -> Self:
        return self.updated(
            fields=tuple(field.unfitted() for field in self.fields),
            targets={name: target.unfitted() for name, target in self.targets.items()},
            cutoffs=self.cutoffs and self.cutoffs.unfitted(),
            segments=None,
            pretrained=None,
            summaries=None,
        )
