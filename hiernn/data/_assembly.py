"""From a survey to a schema: its fields, targets and cutoffs are put together, and checked."""

from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.embedded import Embedded
from hiernn.data._fields.field import Field, Owner
from hiernn.data._fields.spelling import Spelling
from hiernn.data._fields.time import Elapsed, Time, Weekday
from hiernn.data._fields.tokens import Category, Text
from hiernn.data._infer import infer_fields
from hiernn.data._inheritance import inherited_fields
from hiernn.data._limits import MOST_LEVELS
from hiernn.data._parse.clock import Clock
from hiernn.data._parse.dates import own_pattern
from hiernn.data._purpose import Purpose
from hiernn.data._samples import target_owner
from hiernn.data._schema import Schema
from hiernn.data._survey import Survey
from hiernn.data._tables.layout import Grouping, ordering_columns
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError

_MANY_WORDS = 1_000
_FEW_GROUPS = 0.05  # So many may have rows at several times, as an invoice that took a minute has.


def infer_schema(
    survey: Survey, purpose: Purpose, source: str, clock: Clock | None = None
) -> Schema:
    """`clock` is that of the events, if the samples are the cutoffs of histories."""
    for name, found in survey.fields.items():
        if not found.stats.present:
            raise HiernnError(
                f"{source}: field '{name}' has no values. Check its name, and any key that it is joined on."
            )
    _check_time_formats(survey)
    if purpose.earlier:
        fields, leader = inherited_fields(purpose.earlier, survey, purpose)
    else:
        fields, leader = infer_fields(survey, purpose)
    schema = Schema(
        fields=tuple(fields),
        leader=fields.index(leader),
        known=tuple(survey.settings.known),
        group_size=survey.settings.group_size,
        cells=dict(survey.cells),
    )
    _check_levels(schema, survey.settings, purpose, source)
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
        target.updated(owner=target_owner(index), **purpose.next_item)
        if target.kind == "next_item"
        else target.updated(owner=target_owner(index), shift=is_forecast and target.has_column)
        for index, target in enumerate(targets)
    )
    for target in schema.targets.values():
        _check_target(target, schema, source)
    for known in schema.known_inputs:
        known.check()
    return _with_spellings(schema, survey, purpose)


def with_ties(schema: Schema, survey: Survey, grouping: Grouping) -> Schema:
    """Rows that have one time have no order but the file's, which nothing should depend on."""
    keys, times = [key.column for key in grouping.levels], survey.times
    inputs = [field.name for field in schema.fields if field.is_time]
    # A number that only counts the groups, such as a sentence's, says nothing of their rows.
    is_counter = grouping.event_format.unit == "plain" and any(
        name in keys and name not in inputs for name in grouping.event_columns
    )
    are_items = schema.levels == len(keys) == schema.leading_field.depth
    has_tie_break = not {*grouping.order} <= {*grouping.event_columns, *keys}
    if is_counter or has_tie_break or not are_items or times.varying >= _FEW_GROUPS * times.groups:
        return schema
    fields = (
        field.updated(shares_gaps=True)
        if isinstance(field, Time) and field.depth == schema.levels
        else field
        for field in schema.fields
    )
    return schema.updated(fields=tuple(fields), has_unordered_items=True)


def _with_cutoffs(schema: Schema, cutoffs: Cutoffs, source: str) -> Schema:
    if not schema.leading_field.depth:
        raise HiernnError(
            f"{source}: no input changes from one event to the next, so all of a history's cutoffs "
            "would look alike. Add one that does to data.inputs, such as the events' time."
        )
    fields = schema.fields
    if cutoffs.is_single_pass:
        fields = tuple(field.for_single_pass() for field in fields)
    if cutoffs.is_single_pass or cutoffs.outcomes:
        fields = (*fields, Elapsed())
    if cutoffs.has_dates and any(outcome.may_be_censored for outcome in cutoffs.outcomes):
        fields = (*fields, Weekday(times=cutoffs.format))
    return schema.updated(fields=fields, cutoffs=cutoffs)


def _with_spellings(schema: Schema, survey: Survey, purpose: Purpose) -> Schema:
    """A run that starts from another has the spellings of that one."""
    tagged, settings = _tagged_tokens(schema, survey), survey.settings
    is_usual = settings.spelling == ["auto"] and not purpose.earlier
    names = [tagged] if tagged and is_usual else settings.spelled
    fields = list(schema.fields)
    present = {one.name for one in schema.fields if isinstance(one, Spelling)}
    for name in (name for name in names if name not in present):
        at, field = next((at, field) for at, field in enumerate(fields) if name in field.columns)
        if purpose.earlier:
            raise HiernnError(
                f"The model of init has no spelling of '{name}'. Leave out data.spelling."
            )
        if not _has_tokens(field):
            raise HiernnError(
                f"data.spelling names '{name}', which is not read as one word or category at each place."
            )
        assert isinstance(field, Category | Text)
        naming = field.format
        if isinstance(field, Category):
            naming = field.format.updated(usual_cases=())
            fields[at] = field.updated(is_spelled=len(survey.stats(name).distinct) >= _MANY_WORDS)
        fields.append(Spelling(name=name, depth=field.depth, format=naming))
    return schema.updated(fields=tuple(fields), tokens=tagged)


def _tagged_tokens(schema: Schema, survey: Survey) -> str | None:
    """The items' words, if each item has a class. Beside their parts of speech, they vary the most."""
    targets = (one for one in schema.targets.values() if one.kind == "class" and not one.shift)
    are_events = schema.cutoffs or any(field.is_time for field in schema.fields)
    if are_events or all(target.model_depth < schema.levels for target in targets):
        return None
    own = (field for field in schema.fields if schema.depth_of(field) == schema.levels)
    stats = {field.name: survey.stats(field.name) for field in own if _has_tokens(field)}
    words = (name for name, found in stats.items() if found.texts > 2 * found.numbers)
    return max(words, key=lambda name: len(stats[name].distinct), default=None)


def _has_tokens(field: Field) -> bool:
    is_words = isinstance(field, Text) and not field.is_set and field.format.steps[-1] == "words"
    return is_words or isinstance(field, Category)


def _check_time_formats(survey: Survey) -> None:
    settings = survey.settings
    read = [*survey.fields, *ordering_columns(settings), settings.cutoff or ""]
    # Each table of `data.events` has a time column of its own.
    for entry in () if settings.events else settings.time_format:
        if not any(own_pattern([entry], name) for name in read):
            raise HiernnError(f"data.time_format has '{entry}', but no such column is read.")


def _check_levels(schema: Schema, settings: ReadingSettings, purpose: Purpose, source: str) -> None:
    if not schema.unfolded_levels:
        raise HiernnError(
            f"{source}: each input has one value per sample, so there is no sequence to read. For a long "
            "table, set data.levels; if a field is text to split, name it in data.text."
        )
    if schema.levels > MOST_LEVELS:
        name = schema.leading_field.name
        raise HiernnError(
            f"{source}: field '{name}' has {schema.levels} levels, past the limit of {MOST_LEVELS}."
        )
    steps = settings.tokenize
    kinds = Text if purpose.tokenizer else (Text, Embedded)
    has_text = any(isinstance(field, kinds) for field in schema.fields)
    if (steps or purpose.tokenizer) and not has_text:
        key = "data.tokenize" if steps else "model.pretrained"
        raise HiernnError(f"{key} is set, but no input is read as text. Name one in data.text.")
    if purpose.tokenizer and "characters" in steps:
        raise HiernnError(
            "model.pretrained has a tokenizer of its own, so data.tokenize ends in words."
        )


def _check_label_rows(owners: list[Owner], survey: Survey) -> None:
    for owner in owners:
        if owner.depth and owner.name in survey.of_cutoffs:
            raise HiernnError(
                f"'{owner.name}' has a list in each row of data.labels, where one value or a set "
                "is expected. Name an input in data.sets; for a target, set task=multilabel."
            )


def _check_target(target: Target, schema: Schema, source: str) -> None:
    if target.shift and target.may_be_censored:
        raise HiernnError("A wait looks ahead already, so leave out data.target_shift.")
    if target.may_be_censored and target.model_depth > 1:
        raise HiernnError(
            f"'{target.name}' has a wait for each item, which would see the later items of its group. "
            "Give data.levels only the sample's key, or give one end for each sample."
        )
    if target.shift and target.has_column and target.model_depth != 1:
        advice = "For the set of them, set task=multilabel; for a number, give their total"
        found = f"several in a group. {advice}" if target.model_depth else "one per sample"
        raise HiernnError(
            f"data.target_shift predicts the next group's value, but '{target.name}' has {found}."
        )
    if target.depth > schema.unfolded_levels:
        raise HiernnError(
            f"{source}: the target '{target.name}' has lists {target.depth} deep, "
            f"but the inputs have only {schema.unfolded_levels} levels."
        )
