"""From a survey to a schema. Every guess here is printed, and has a key that overrides it."""

from typing import Any, Self

from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields import FIELDS
from hiernn.data._fields.embedded import Embedded
from hiernn.data._fields.field import Field, Owner
from hiernn.data._fields.number import Number
from hiernn.data._fields.spelling import Spelling
from hiernn.data._fields.time import Calendar, Elapsed, Time, Weekday
from hiernn.data._fields.tokens import Category, CategorySet, Measurement, Text
from hiernn.data._guess import KindGuess, guess_kind
from hiernn.data._inheritance import handed_on, inherited_fields
from hiernn.data._limits import MOST_LEVELS
from hiernn.data._parse.clock import Clock
from hiernn.data._parse.dates import own_pattern
from hiernn.data._parse.text import TextFormat
from hiernn.data._plain import Plain
from hiernn.data._pretrained import pinned
from hiernn.data._samples import target_owner
from hiernn.data._schema import Schema
from hiernn.data._survey import FieldSurvey, Survey
from hiernn.data._tables.layout import Grouping, ordering_columns
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError

_Kinds = dict[str, type[Field]]  # of each input

_MANY_WORDS = 1_000
_FEW_GROUPS = 0.05  # So many may have rows at several times, as an invoice that took a minute has.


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
        return self.updated(quantiles=(), earlier=self.earlier and handed_on(self.earlier))

    @property
    def predicts_next(self) -> bool:
        return self.target_kind in ("next_token", "next_item")

    def kind_of(self, target: str) -> str:
        return self.own_kinds.get(target, self.target_kind)

    def kinds(self, settings: ReadingSettings) -> dict[str, type[Target]]:
        """By the name of each target's column, which is empty if it has none."""
        kinds = {name: self.kind_of(name) for name in settings.targets or [""]}
        return {name: TARGETS[kind] for name, kind in kinds.items() if kind != "none"}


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
        fields, leader = inherited_fields(
            purpose.earlier,
            survey,
            lambda: _inferred_fields(survey, purpose),
            lambda field, leader: _beside(field, leader, survey),
        )
    else:
        fields = _with_rows_kept(_inferred_fields(survey, purpose), survey)
        fields = _beside_next_item(fields, survey) if purpose.predicts_next else fields
        leader = max(fields, key=lambda field: (field.depth, field.priority))
        fields = [field if field is leader else _beside(field, leader, survey) for field in fields]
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


def with_ties(schema: Schema, survey: Survey, grouping: Grouping) -> Schema:
    """Rows that have one time have no order but the file's, which nothing should depend on."""
    keys, times = [key.column for key in grouping.levels], survey.times
    inputs = [field.name for field in schema.fields if field.is_time]
    # A number that only counts the groups, such as a sentence's, says nothing of their rows.
    is_counter = grouping.event_format.unit == "plain" and any(
        name in keys and name not in inputs for name in grouping.event_columns
    )
    are_items = schema.levels == len(keys) == schema.fields[schema.leader].depth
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


def _check_time_formats(survey: Survey) -> None:
    settings = survey.settings
    read = [*survey.fields, *ordering_columns(settings), settings.cutoff or ""]
    # Each table of `data.events` has a time column of its own.
    for entry in () if settings.events else settings.time_format:
        if not any(own_pattern([entry], name) for name in read):
            raise HiernnError(f"data.time_format has '{entry}', but no such column is read.")


def _with_cutoffs(schema: Schema, cutoffs: Cutoffs, source: str) -> Schema:
    if not schema.fields[schema.leader].depth:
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


def _check_label_rows(owners: list[Owner], survey: Survey) -> None:
    for owner in owners:
        if owner.depth and owner.name in survey.of_cutoffs:
            raise HiernnError(
                f"'{owner.name}' has a list in each row of data.labels, where one value or a set "
                "is expected. Name an input in data.sets; for a target, set task=multilabel."
            )


def _inferred_fields(survey: Survey, purpose: Purpose) -> list[Field]:
    settings, kinds = survey.settings, _kinds(survey, purpose)
    # A name and its value are one field, which stands in the place of the name.
    names = [name for name in kinds if name not in settings.name_value[1:]]
    fields = [_field(name, kinds, survey, purpose) for name in names]
    for name in settings.calendar:
        if name in settings.targets and not settings.target_shift:
            raise HiernnError(f"'{name}' is data.target, so no input can be derived from it.")
        if (times := survey.stats(name).time_format()).unit == "plain":
            raise HiernnError(f"data.calendar needs dates, but '{name}' holds plain numbers.")
        fields.append(Calendar(name=name, depth=survey.input_depth(name), format=times))
    return fields


def _kinds(survey: Survey, purpose: Purpose) -> _Kinds:
    """Each input's kind: the one that a key declares, or else the one that its values suggest."""
    settings = survey.settings
    given = {
        name: kind for kind in FIELDS if not kind.is_derived for name in kind.declared(settings)
    }
    catalogues = {outcome.column for outcome in purpose.outcomes if outcome.target_kind == "set"}
    are_amounts = dict.fromkeys(catalogues, False)
    for name, target in purpose.kinds(settings).items():
        are_amounts = target.needs_amounts(name, settings) | are_amounts
        if settings.target_shift and purpose.kind_of(name) == "set":
            catalogues.add(name)
    guesses = {
        name: guess_kind(name, survey, are_amounts.get(name), is_catalogue=name in catalogues)
        for name in settings.inputs
        if name not in given
    }
    has_text = {Text, Embedded} & {*given.values()} or any(
        guess.kind is Text for guess in guesses.values()
    )
    has_sequence = any(survey.fields[name].depth for name in settings.inputs)
    if not has_text and (settings.tokenize or purpose.tokenizer or not has_sequence):
        stats = {
            name: survey.stats(name) for name, guess in guesses.items() if guess.kind is Category
        }
        if strings := [name for name, own in stats.items() if own.texts > 2 * own.numbers]:
            wordiest = max(strings, key=lambda name: (stats[name].word_breaks, stats[name].texts))
            guesses[wordiest] = KindGuess(
                Text, "that is only because the model needs a column to split"
            )
    for name, (kind, doubt, rivals) in guesses.items():
        if doubt:
            keys = " or ".join(f"data.{other.key}" for other in (kind, *rivals))
            survey.log.warn(
                f"'{name}' is read as {kind.key}, but {doubt}. To settle it, name it in {keys}."
            )
    return {name: given.get(name) or guesses[name].kind for name in settings.inputs}


def _field(name: str, kinds: _Kinds, survey: Survey, purpose: Purpose) -> Field:
    """An input's field, with the format that its values show."""
    found, settings, depth = survey.fields[name], survey.settings, survey.input_depth(name)
    stats, kind = found.stats, kinds[name]
    if kind is Time:
        if (times := stats.time_format()).unit == "plain":
            survey.log.note(f"column of plain numbers, '{name}', read as seconds")
        return Time(name=name, depth=depth, format=times)
    if kind is Text:
        splitting = TextFormat(
            steps=tuple(settings.tokenize) or ("words",), tokenizer=purpose.tokenizer
        )
        return Text(name=name, depth=depth, format=splitting.with_keys(settings))
    if kind is Embedded:
        # The model takes the place of the words. A lone text has to be split, to give a sequence.
        is_alone = not any(survey.input_depth(other) for other in kinds)
        units = settings.tokenize or ["sentences"] * is_alone
        splitting = TextFormat(
            steps=tuple(unit for unit in units if unit in ("lines", "sentences"))
        )
        model = pinned(settings.embedders[name], "data.embed")
        return Embedded(name=name, depth=depth, format=splitting.with_keys(settings), model=model)
    if kind is Number:
        width = _vector_width(found, kinds, survey)
        return Number(
            name=name, depth=depth - bool(width), width=width, format=stats.number_format()
        )
    if kind is Measurement:
        value = settings.name_value[1]
        return Measurement(
            name=name,
            value=value,
            depth=max(depth, survey.input_depth(value)),
            format=stats.name_format(),
            value_format=survey.stats(value).number_format(),
        )
    if kind is Category and (not found.unopened or _needs_order(found, kinds, survey)):
        return Category(name=name, depth=depth, format=stats.name_format())
    if not found.in_lists:
        raise HiernnError(
            f"data.sets names '{name}', which holds no lists. If its cells are lists, "
            "say how they are divided with data.lists."
        )
    return CategorySet(name=name, depth=found.depth - 1, format=stats.name_format())


def _vector_width(found: FieldSurvey, kinds: _Kinds, survey: Survey) -> int:
    """Innermost lists of numbers are vectors if they are all one size, and are not needed as a level."""
    lacks_features = survey.settings.axes and "features" not in survey.settings.axes
    if not found.widths or survey.settings.vectors is False or lacks_features:
        return 0
    ((width, count),) = found.widths.most_common(1)
    is_regular = width > 0 and count >= 0.9 * found.widths.total()
    if not survey.settings.vectors and (not is_regular or _is_a_level(found, kinds, survey)):
        return 0
    for odd, place in found.width_examples.items():
        if odd != width:
            raise HiernnError(
                f"{place}: field '{found.name}' has {odd} numbers where most of its vectors have {width}. "
                "If these are sequences and not vectors, set data.vectors=false."
            )
    return width


def _is_a_level(found: FieldSurvey, kinds: _Kinds, survey: Survey) -> bool:
    """Whether another field is aligned with these innermost lists, or there is no other sequence."""
    has_sequence = found.depth > 1
    for name, other in survey.fields.items():
        if name not in (found.name, survey.settings.split_by, survey.settings.event):
            is_joined = kinds.get(name) in (Number, CategorySet)  # Its own lists may be no level.
            if not is_joined and survey.are_parallel(other, found):
                return True
            has_sequence |= name in kinds and (other.depth > is_joined or kinds[name] is Text)
    return not has_sequence


def _needs_order(found: FieldSurvey, kinds: _Kinds, survey: Survey) -> bool:
    """Whether lists in cells are items: numbers or labels go with them, or nothing else is a sequence."""
    has_sequence = False
    for name, other in survey.fields.items():
        is_peer = other is not found and kinds.get(name) not in (Category, CategorySet)
        if is_peer and survey.are_parallel(other, found):
            return True
        if name in kinds and not other.unopened:
            has_sequence |= survey.input_depth(name) > 0 or kinds[name] is Text
    return not has_sequence or found.name in survey.settings.sequences


def _beside(field: Field, leader: Field, survey: Survey) -> Field:
    """Beside a leader, text is a bag of words, and a list that does not go with the leader's is a set."""
    if isinstance(field, Text):
        return field.updated(is_set=True)
    if isinstance(field, Embedded):
        return field.updated(format=field.format.updated(steps=()))
    name, alignment = field.name, survey.alignment(field.name, leader.name)
    if (
        not (isinstance(field, Category) and survey.fields[name].in_lists)
        or name in survey.settings.sequences
    ):
        return field
    if alignment.is_parallel and alignment.differing:
        raise HiernnError(
            f"{alignment.example}. Nearly all of their other lists match, so this looks like a "
            f"faulty record. If the lists have nothing to do with each other, set data.sets={name}."
        )
    if alignment.is_parallel:
        return field
    return _as_set(field)


def _beside_next_item(fields: list[Field], survey: Survey) -> list[Field]:
    """The first input has the items, so any deeper list of names is a set."""
    if not isinstance(fields[0], Category):
        return fields
    deeper = [it for it in fields if it.depth > fields[0].depth and survey.fields[it.name].in_lists]
    return [_as_set(it) if isinstance(it, Category) and it in deeper else it for it in fields]


def _as_set(field: Category) -> Field:
    return CategorySet(name=field.name, depth=field.depth - 1, format=field.format)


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


def _check_levels(schema: Schema, settings: ReadingSettings, purpose: Purpose, source: str) -> None:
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
    steps = settings.tokenize
    kinds = Text if purpose.tokenizer else (Text, Embedded)
    if (steps or purpose.tokenizer) and not any(
        isinstance(field, kinds) for field in schema.fields
    ):
        key = "data.tokenize" if steps else "model.pretrained"
        raise HiernnError(f"{key} is set, but no input is read as text. Name one in data.text.")
    if purpose.tokenizer and "characters" in steps:
        raise HiernnError(
            "model.pretrained has a tokenizer of its own, so data.tokenize ends in words."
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
