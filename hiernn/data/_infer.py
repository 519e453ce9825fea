"""From a survey to the fields. Every guess here is printed, and has a key that overrides it."""

from hiernn.data._fields import FIELDS
from hiernn.data._fields.embedded import Embedded
from hiernn.data._fields.field import Field
from hiernn.data._fields.number import Number
from hiernn.data._fields.time import Calendar, Time
from hiernn.data._fields.tokens import Category, CategorySet, Measurement, Text
from hiernn.data._guess import KindGuess, guess_kind
from hiernn.data._parse.text import TextFormat
from hiernn.data._pretrained import pinned
from hiernn.data._purpose import Purpose
from hiernn.data._survey import FieldSurvey, Survey
from hiernn.errors import HiernnError

_Kinds = dict[str, type[Field]]  # of each input


def infer_fields(survey: Survey, purpose: Purpose) -> tuple[list[Field], Field]:
    """The fields of the surveyed source, and their leader."""
    fields = _with_rows_kept(column_fields(survey, purpose), survey)
    fields = _beside_next_item(fields, survey) if purpose.predicts_next else fields
    leader = max(fields, key=lambda field: (field.depth, field.priority))
    return [it if it is leader else beside(it, leader, survey) for it in fields], leader


def column_fields(survey: Survey, purpose: Purpose) -> list[Field]:
    """Each input's field, before one of them is chosen to lead."""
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
    has_text = {Text, Embedded} & {*given.values(), *(guess.kind for guess in guesses.values())}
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
        steps = tuple(settings.tokenize) or ("words",)
        splitting = TextFormat(steps=steps, tokenizer=purpose.tokenizer)
        return Text(name=name, depth=depth, format=splitting.with_keys(settings))
    if kind is Embedded:
        # The model takes the place of the words. A lone text has to be split, to give a sequence.
        is_alone = not any(survey.input_depth(other) for other in kinds)
        units = settings.tokenize or ["sentences"] * is_alone
        steps = tuple(unit for unit in units if unit in ("lines", "sentences"))
        splitting, model = TextFormat(steps=steps), pinned(settings.embedders[name], "data.embed")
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


def beside(field: Field, leader: Field, survey: Survey) -> Field:
    """Beside a leader, text is a bag of words, and a list that does not go with the leader's is a set."""
    if isinstance(field, Text):
        return field.updated(is_set=True)
    if isinstance(field, Embedded):
        return field.updated(format=field.format.updated(steps=()))
    name, alignment = field.name, survey.alignment(field.name, leader.name)
    may_be_set = survey.fields[name].in_lists and name not in survey.settings.sequences
    if not (isinstance(field, Category) and may_be_set):
        return field
    if not alignment.is_parallel:
        return _as_set(field)
    if alignment.differing:
        raise HiernnError(
            f"{alignment.example}. Nearly all of their other lists match, so this looks like a "
            f"faulty record. If the lists have nothing to do with each other, set data.sets={name}."
        )
    return field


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
    movable = [it for it in fields if survey.fields[it.name].variations and it.name not in fixed]
    has_rows = any(field.depth >= row_depth for field in fields)
    if has_rows or not (movable and survey.has_repeated_rows):
        return fields
    deepest = max(movable, key=lambda field: field.depth)
    return [field.updated(depth=row_depth) if field is deepest else field for field in fields]
