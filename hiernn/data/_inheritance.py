"""What a run's schema takes over from that of the run that it starts from, which is `init`.

A field that a level reads must be the same in both. One with a single value per sample reaches only
the head, so it may come or go.
"""

import logging
from collections.abc import Sequence

from hiernn.data._data_settings import DataSettings, ReadingSettings
from hiernn.data._fields import FIELDS
from hiernn.data._fields.field import Field
from hiernn.data._infer import beside, column_fields
from hiernn.data._parse.lists import ListFormat
from hiernn.data._purpose import Purpose
from hiernn.data._schema import Schema
from hiernn.data._summaries.layout import Summaries, are_sound
from hiernn.data._survey import Survey
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError, abridge

_log = logging.getLogger(__name__)

_SAME_INPUTS = "Use the same data.inputs, or leave out init."


def inherited_cells(
    earlier: Schema, survey: Survey, inferred: dict[str, ListFormat]
) -> dict[str, ListFormat]:
    """The earlier inputs keep their formats, and other columns have the `inferred` ones."""
    depths = {name: field.depth for field in earlier.fields for name in field.columns}
    # Lists that the earlier source had as such may be in the cells of this one.
    own = {
        name: cells
        for name, cells in inferred.items()
        if name not in depths or survey.fields[name].depth < depths[name]
    }
    return own | {name: cells for name, cells in earlier.cells.items() if name in survey.fields}


def inherited_fields(
    earlier: Schema, survey: Survey, purpose: Purpose
) -> tuple[list[Field], Field]:
    """The fields of the surveyed source, and their leader. Only those that are new are inferred."""
    settings, leader = survey.settings, earlier.leading_field
    fields = []
    for field in filter(lambda field: field.columns, earlier.fields):
        if {*field.columns} <= {*field.allowed(settings)}:
            _check_is_read_alike(field, survey)
            fields.append(field.with_keys(settings))
        elif earlier.depth_of(field):
            raise HiernnError(
                f"The model of init reads '{field.title}', and this run does not. {_SAME_INPUTS}"
            )
    leader = next(field for field in fields if field.title == leader.title)
    read = {(name, field.is_derived) for field in fields for name in field.columns}
    wanted = {(name, kind.is_derived) for kind in FIELDS for name in _columns_for(kind, settings)}
    for field in column_fields(survey, purpose) if wanted - read else ():
        if (field.name, field.is_derived) not in read:
            fields.append(beside(field, leader, survey))
            if depth := earlier.depth_of(fields[-1]):
                raise HiernnError(
                    f"The model of init has no input '{field.title}', which has a value per "
                    f"{earlier.node_name(depth)}. {_SAME_INPUTS}"
                )
    order = [*settings.inputs, *(field.name for field in fields)]
    return sorted(fields, key=lambda field: (field.is_derived, order.index(field.name))), leader


def _columns_for(kind: type[Field], settings: ReadingSettings) -> list[str]:
    return kind.declared(settings) if kind.is_derived else settings.inputs


def _check_is_read_alike(field: Field, survey: Survey) -> None:
    settings, found = survey.settings, survey.fields[field.name]
    for kind in (kind for kind in FIELDS if not (kind.is_derived or field.is_derived)):
        is_own = kind is type(field) or (kind.key, field.key) == ("categorical", "sets")
        if not is_own and (named := {*kind.declared(settings)} & {*field.columns}):
            raise HiernnError(
                f"data.{kind.key} names '{min(named)}', but the model of init reads it as "
                f"{field.key}. Leave out one of the two."
            )
    depth = min(found.depth, settings.fixed_depths.get(field.name, field.depth))
    if depth != field.depth:
        raise HiernnError(
            f"The model of init reads '{field.name}' at depth {field.depth}, and here it is at "
            f"depth {depth}. Check data.levels and data.depths."
        )


def continuing_fields(
    fields: Sequence[Field], earlier: Schema, settings: DataSettings
) -> tuple[Field, ...]:
    """Fitted `fields`, with the `earlier` scaling, and with its vocabularies before their own."""
    before, continued = {(field.title, field.kind): field for field in earlier.fields}, []
    for field in fields:
        old = before.get((field.title, field.kind))
        kept = old and field.continuing(old, settings)
        if old and not kept and earlier.depth_of(old):
            raise HiernnError(
                f"The model of init also reads how long before a cutoff each '{field.name}' is. "
                "This run would need cutoffs too, and model.outer.bidirectional=true."
            )
        continued.append(kept or field)
    return tuple(continued)


def same_targets(schema: Schema, earlier: Schema) -> list[str]:
    """The names of the targets that an earlier head answers too."""
    old = earlier.targets
    return [
        name for name, own in schema.targets.items() if name in old and _is_same(own, old[name])
    ]


def _is_same(target: Target, earlier: Target) -> bool:
    """Its classes may have changed, but not all of them."""
    traits = ("kind", "depth", "width", "shift")
    is_alike = all(getattr(target, name) == getattr(earlier, name) for name in traits)
    return is_alike and not (target.classes and {*target.classes}.isdisjoint(earlier.classes))


def with_earlier_scaling(schema: Schema, earlier: Schema) -> Schema:
    """A head that is kept needs the scaling of the targets that it learned."""
    targets = dict(schema.targets)
    for name in same_targets(schema, earlier):
        target, old = targets[name], earlier.targets[name]
        if lost := sorted({*old.classes} - {*target.classes}):
            _log.warning(
                f"The training data lacks {len(lost):,} classes of '{old.name}' that init has, so "
                f"this model cannot predict them: {abridge(map(repr, lost))}."
            )
        targets[name] = target.scaled_as(old)
    return schema.with_targets(targets.values())


def earlier_summaries(schema: Schema, earlier: Schema) -> Summaries | None:
    """Those that the earlier networks read, if they can go on doing so."""
    summaries = earlier.summaries
    if not (summaries and _titles(schema) == _titles(earlier) and same_targets(schema, earlier)):
        return None
    # Where each category has a series, a new one gets its own too.
    sources = tuple(
        source.updated(categories=schema.fields[source.key].categories)
        if source.key is not None and source.categories == earlier.fields[source.key].categories
        else source
        for source in summaries.sources
    )
    summaries = summaries.updated(sources=sources)
    return summaries if are_sound(summaries, schema) else None


def _titles(schema: Schema) -> list[str]:
    return [spec.name for spec in schema.field_specs]
