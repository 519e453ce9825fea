"""From a survey to a schema. Every guess here is printed, and has a key that overrides it."""

from itertools import islice
from typing import NamedTuple, Self

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields import FIELDS
from hiernn.data._fields.elapsed import Elapsed
from hiernn.data._fields.field import Field, Kinds
from hiernn.data._inheritance import handed_on, inherited_fields
from hiernn.data._limits import MOST_LEVELS
from hiernn.data._owner import Owner
from hiernn.data._plain import Plain
from hiernn.data._samples import target_owner
from hiernn.data._schema import Schema
from hiernn.data._survey import Survey
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Target
from hiernn.data._values.instants import Clock
from hiernn.errors import HiernnError


class Purpose(Plain):
    """What the task and the model ask of a schema, beyond the `data.*` keys.

    Attributes:
        target_kind, own_kinds: the kind of each target, and by name those that have another.
        ranks_sets: a set that is yet to come is a `NextSet`, however few its classes.
        is_causal: the model can answer at all of a history's cutoffs in one pass.
        outcomes: those of the questions about the future.
        earlier: that of the model which this one starts from.
    """

    target_kind: str = "none"
    own_kinds: dict[str, str] = {}
    tokenizer: str | None = None
    ranks_sets: bool = False
    is_causal: bool = False
    outcomes: tuple[Outcome, ...] = ()
    earlier: Schema | None = None

    def unfitted(self) -> Self:
        return self.updated(earlier=self.earlier and handed_on(self.earlier))

    def kind_of(self, target: str) -> str:
        return self.own_kinds.get(target, self.target_kind)

    def kinds(self, settings: ReadingSettings) -> dict[str, type[Target]]:
        """By the name of each target's column, which is empty if it has none."""
        return {name: TARGETS[self.kind_of(name)] for name in settings.targets or [""]}


class _Guessed(NamedTuple):
    kind: type[Field]
    doubt: str
    keys: tuple[str, ...]  # Naming the column in one of these settles the doubt.


def infer_schema(
    survey: Survey, purpose: Purpose, source: str, clock: Clock | None = None
) -> Schema:
    """`clock` is that of the events, if the samples are the cutoffs of histories."""
    _tell_of_purpose(survey, purpose)
    for name, found in survey.fields.items():
        if not found.evidence.present:
            raise HiernnError(
                f"{source}: field '{name}' has no values. Check its name, and any key that it is joined on."
            )
    if purpose.earlier:
        fields, leader = inherited_fields(purpose.earlier, survey, lambda: _inferred_fields(survey))
    else:
        fields = _with_rows_kept(_inferred_fields(survey), survey)
        leader = max(fields, key=lambda field: (field.depth, field.priority))
        fields = [field if field is leader else field.beside(leader, survey) for field in fields]
    schema = Schema(
        fields=tuple(fields),
        leader=fields.index(leader),
        known=tuple(survey.settings.known),
        group_size=survey.settings.group_size,
        cells=dict(survey.cells),
    )
    _check_levels(schema, survey, source)
    answered = [outcome.infer(survey) for outcome in purpose.outcomes]
    targets = [target for _, target in answered] or [
        kind.infer(name, survey, schema.fields, leader)
        for name, kind in purpose.kinds(survey.settings).items()
    ]
    if clock:
        cutoffs = Cutoffs(
            is_single_pass=purpose.is_causal, format=clock.format, has_dates=clock.has_dates
        ).asking(outcome for outcome, _ in answered)
        schema = _with_cutoffs(schema, cutoffs, source)
        _check_label_rows([*schema.fields, *targets], survey)
    is_forecast = bool(survey.settings.target_shift)
    schema = schema.with_targets(
        target.updated(shift=is_forecast and bool(target.name), owner=target_owner(index))
        for index, target in enumerate(targets)
    )
    for view in schema.views.values():
        _check_target(view, source)
    for known in schema.known_inputs:
        known.check()
    return schema


def _tell_of_purpose(survey: Survey, purpose: Purpose) -> None:
    """What the targets and the model need of the inputs, before their kinds are guessed."""
    settings, survey.tokenizer = survey.settings, purpose.tokenizer
    for name, kind in purpose.kinds(settings).items():
        survey.are_amounts |= kind.needs_amounts(name, settings)
        if settings.target_shift and purpose.kind_of(name) == "set":
            survey.catalogues.add(name)
    for outcome in purpose.outcomes:
        if outcome.target_kind == "set":
            survey.catalogues.add(outcome.column)
            survey.are_amounts[outcome.column] = False


def _with_cutoffs(schema: Schema, cutoffs: Cutoffs, source: str) -> Schema:
    if not schema.fields[schema.leader].depth:
        raise HiernnError(
            f"{source}: no input changes from one event to the next, so all of a history's cutoffs "
            "would look alike. Add one that does to data.inputs, such as the events' time."
        )
    fields = schema.fields
    if cutoffs.is_single_pass:
        fields = tuple(field.for_single_pass() for field in fields)
    if cutoffs.is_single_pass or cutoffs.outcome:
        fields = (*fields, Elapsed())
    return schema.updated(fields=fields, cutoffs=cutoffs)


def _check_label_rows(owners: list[Owner], survey: Survey) -> None:
    for owner in owners:
        if owner.depth and owner.name in survey.of_cutoffs:
            raise HiernnError(
                f"'{owner.name}' has a list in each row of data.labels, where one value or a set "
                "is expected. Name an input in data.sets; for a target, set task=multilabel."
            )


def _inferred_fields(survey: Survey) -> list[Field]:
    settings = survey.settings
    declared = [(name, kind) for kind in FIELDS for name in kind.declared(settings)]
    given = {name: kind for name, kind in declared if not kind.is_derived}
    guesses = {name: _guessed(name, survey) for name in settings.inputs if name not in given}
    kinds = {name: given.get(name) or guesses[name].kind for name in settings.inputs}
    if _lacks_text(kinds, survey):
        claims = [
            (kind.claim_to_split(name, survey), name, kind) for name in guesses for kind in FIELDS
        ]
        claim, name, kind = max(claims, key=lambda entry: entry[0], default=(0, "", Field))
        if claim:
            doubt = "that is only because the model needs a column to split"
            guesses[name], kinds[name] = _Guessed(kind, doubt, (kind.key,)), kind
    for name, (kind, doubt, keys) in guesses.items():
        if doubt:
            choices = " or ".join(f"data.{key}" for key in keys)
            survey.journal.warn(
                f"'{name}' is read as {kind.key}, but {doubt}. To settle it, name it in {choices}."
            )
    derived = [(name, kind) for name, kind in declared if kind.is_derived]
    for name, _ in derived:
        if name in settings.targets and not settings.target_shift:
            raise HiernnError(f"'{name}' is data.target, so no input can be derived from it.")
    fields = {
        (name, kind): kind.infer(name, survey, kinds) for name, kind in [*kinds.items(), *derived]
    }
    # A field that reads several columns stands in the place of the one that it is named after.
    return [field for (name, _), field in fields.items() if field.name == name]


def _guessed(name: str, survey: Survey) -> _Guessed:
    """The first kind that fits, with the doubts of those that were asked."""
    doubts = {}
    for kind in FIELDS:
        fits, doubts[kind] = kind.guess(name, survey)
        if fits:
            break
    doubters = [asked for asked, doubt in doubts.items() if doubt]
    # A kind that doubts its own claim has as its rival the next kind that would take the column.
    later = FIELDS[FIELDS.index(kind) + 1 :] if doubts[kind] else ()
    rivals = islice((other for other in later if other.guess(name, survey).fits), 1)
    keys = dict.fromkeys(other.key for other in (kind, *doubters, *rivals))
    return _Guessed(kind, ", and ".join(filter(None, doubts.values())), tuple(keys))


def _lacks_text(kinds: Kinds, survey: Survey) -> bool:
    """Whether no input is split, though a key asks for that or there is no sequence without it."""
    if any(kind.depth_change > 0 for kind in kinds.values()):
        return False
    has_sequence = any(survey.fields[name].depth for name in kinds)
    return bool(survey.settings.tokenize or survey.tokenizer) or not has_sequence


def _with_rows_kept(fields: list[Field], survey: Survey) -> list[Field]:
    """If every column repeats within its groups, the number of rows is still information."""
    fixed, row_depth = survey.settings.fixed_depths, survey.rows.depth
    movable = [
        field
        for field in fields
        if survey.fields[field.name].variations and field.name not in fixed
    ]
    if (
        not movable
        or not survey.has_repeated_rows
        or max(field.depth for field in fields) >= row_depth
    ):
        return fields
    deepest = max(movable, key=lambda field: field.depth)
    return [field.updated(depth=row_depth) if field is deepest else field for field in fields]


def _check_levels(schema: Schema, survey: Survey, source: str) -> None:
    if not schema.unfolded_levels:
        raise HiernnError(
            f"{source}: each input has one value per sample, so there is no sequence to read. For a long "
            "table, set data.levels; if a field is text to split, name it in data.text."
        )
    if schema.levels > MOST_LEVELS:
        name = schema.fields[schema.leader].name
        raise HiernnError(
            f"{source}: field '{name}' has {schema.levels} levels, past the limit of {MOST_LEVELS}."
        )
    steps = survey.settings.tokenize
    if (steps or survey.tokenizer) and not any(field.depth_change > 0 for field in schema.fields):
        key = "data.tokenize" if steps else "model.pretrained"
        raise HiernnError(f"{key} is set, but no input is read as text. Name one in data.text.")
    if survey.tokenizer and "characters" in steps:
        raise HiernnError(
            "model.pretrained has a tokenizer of its own, so data.tokenize ends in words."
        )


def _check_target(schema: Schema, source: str) -> None:
    target = schema.target
    if target.shift and schema.target_depth != 1:
        advice = "For the set of them, set task=multilabel; for a number, give their total"
        found = f"several in a group. {advice}" if schema.target_depth else "one per sample"
        raise HiernnError(
            f"data.target_shift predicts the next group's value, but '{target.name}' has {found}."
        )
    if target.depth > schema.unfolded_levels:
        raise HiernnError(
            f"{source}: the target '{target.name}' has lists {target.depth} deep, "
            f"but the inputs have only {schema.unfolded_levels} levels."
        )
