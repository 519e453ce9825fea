"""A cause as a reason, in the user's own values; and reasons as the cells of a table."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data import ReadableSample
from hiernn.inference._explain.search import Search

_LINE = 120  # characters
_QUOTED = 14  # A reason's text quotes so many words of a group.
_LISTED = 3  # Of other items, it lists so many, or as many as fit.
_WAIT = "time since the last event"

_ARROW_TYPE = pa.struct(
    {
        "effect": pa.float64(),
        "label": pa.string(),
        "text": pa.string(),
        "level": pa.string(),
        "position": pa.list_(pa.int64()),
        "repeats": pa.int64(),
        "key": pa.map_(pa.string(), pa.string()),
        "time": pa.string(),
        "fields": pa.map_(pa.string(), pa.string()),
        "field_effects": pa.map_(pa.string(), pa.float64()),
    }
)


class Reason(NamedTuple):
    """One entry of a record's `reasons`. docs/inference.md says what each part means."""

    effect: float
    label: object
    text: str
    level: str
    position: list[int]
    repeats: int
    key: dict[str, object]
    time: str | float | None
    fields: dict[str, object]
    field_effects: dict[str, float]


def as_reason(views: Sequence[ReadableSample], search: Search, index: int, target: int) -> Reason:
    """The cause at `index`, with no label yet. Several items are placed by the last of them.

    Args:
        views: the sample as each member reads it. The first that reads the cause's input tells of it.
    """
    depth, nodes, effects, name = search.causes[index]
    readable = next(
        view for view in views if (name in view.values if name else depth or view.sample.elapsed)
    )
    sample, node, effect = readable.sample, int(nodes[-1]), float(effects[target])
    fields: dict[str, object] = {}
    for view in views if depth else ():
        fields |= _fields(view, depth, nodes)
    field_effects = {name: float(own[target]) for name, own in search.by_input[index].items()}
    if depth and name:
        text = _of_repeats(readable, depth, nodes, name)
    elif depth:
        parts = (search.causes[part] for part in search.parts(index))
        items = (part for part in parts if part.depth == sample.levels and not part.input)
        shares = {int(item.nodes[0]): item.effects[target] / effect for item in items}
        text = _of_node(readable, depth, node, shares)
    elif name:
        text, field_effects = readable.phrase(name, 0), {name: effect}
        if typical := readable.typical(name):
            is_number = "numbers" in sample.samples.parts(sample.inputs[name][0])
            text += f", against {'the median' if is_number else 'the commonest'} of all, {typical}"
        fields = {column: only for column, (only,) in readable.values[name].items()}
    else:
        assert sample.elapsed
        wait, usual = map(readable.span, (sample.since_last_event()[0], sample.elapsed.usual))
        text = f"a wait of {wait} since the last event, against the median of all, {usual}"
        fields, field_effects = {_WAIT: wait}, {_WAIT: effect}
    return Reason(
        effect=effect,
        label=None,
        text=_in_a_line(text),
        level=sample.schema.node_name(depth),
        position=readable.position(depth, node),
        repeats=len(nodes),
        key=readable.keys(depth, node),
        time=readable.time(depth, node),
        fields=fields,
        field_effects=dict(sorted(field_effects.items(), key=lambda pair: -abs(pair[1]))),
    )


def _in_a_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LINE else f"{text[: _LINE - 3]}..."


def _fields(readable: ReadableSample, depth: int, nodes: np.ndarray) -> dict[str, object]:
    """One value for each column or, where the nodes have several, a list of them all."""
    fields: dict[str, object] = {}
    for own in range(1, readable.sample.levels + 1):
        is_within = own > depth
        lines = readable.ancestors[depth]
        places = readable.under(depth, nodes[0], own) if is_within else lines[own][nodes]
        for name in readable.inputs_at(own):
            for column, values in readable.values[name].items():
                found = [values[place] for place in places]
                fields[column] = found if is_within or len(nodes) > 1 else found[0]
    return fields


def _of_node(readable: ReadableSample, depth: int, node: int, shares: Mapping[int, float]) -> str:
    """`shares` are those of the node's effect that its measured items have."""
    levels, line = readable.sample.levels, [nodes[node] for nodes in readable.ancestors[depth]]
    text, time = readable.line(depth, node), readable.time(depth, node)
    # An item is found by its group, and by its own values.
    place = ", ".join(readable.title(at, line[at]) for at in range(1, max(2, levels))[:depth])
    if time is not None:
        place += f" ({time})"
    if depth < levels:
        start = f"{place}: {text}; " if text else f"{place}: "
        items = readable.under(depth, node, levels)
        return start + _of_items(readable, items, shares, _LINE - len(start))
    if readable.text:
        text += f" in {_quotation(readable, readable.under(depth - 1, line[-2], depth), node)}"
    if text and time is not None and not readable.keys(depth, node):
        return f"{text} at {time}"
    return f"{place}: {text}" if text else place


def _of_items(
    readable: ReadableSample, items: range, shares: Mapping[int, float], room: int
) -> str:
    if not items:
        return "no items"
    ranked = sorted(items, key=lambda item: -shares.get(item, 0))
    if readable.text:
        return _quotation(readable, items, ranked[0])
    lines = [readable.line(readable.sample.levels, item) for item in ranked[:_LISTED]]
    if not (lines := list(filter(None, lines))):
        return f"{len(items):,} items"
    texts = [
        (f"{len(items):,} items, such as " if count < len(items) else "") + "; ".join(lines[:count])
        for count in range(len(lines), 0, -1)
    ]
    return next((text for text in texts if len(text) <= room), texts[-1])


def _of_repeats(readable: ReadableSample, depth: int, nodes: np.ndarray, name: str) -> str:
    names, *amounts = readable.values[name].values()
    text = (
        f"{names[nodes[0]] if amounts else readable.phrase(name, nodes[0])}, {len(nodes):,} times"
    )
    first, last = readable.time(depth, nodes[0]), readable.time(depth, nodes[-1])
    if first is not None and last is not None:
        text += f" at {first}" if first == last else f" from {first} to {last}"
    values = (own[node] for own in amounts for node in nodes)
    if numbers := [value for value in values if isinstance(value, int | float)]:
        low, high = min(numbers), max(numbers)
        text += f": always {low}" if low == high else f": {low} to {high}, last {numbers[-1]}"
    return text


def _quotation(readable: ReadableSample, items: range, centre: int) -> str:
    start = max(items.start, min(centre - _QUOTED // 2, items.stop - _QUOTED))
    quoted = range(start, min(items.stop, start + _QUOTED))
    before = "... " if start > items.start else ""
    after = " ..." if quoted.stop < items.stop else ""
    return f'"{before}{readable.passage(quoted)}{after}"'


def as_cells(reasons: Sequence[list[Reason]]) -> pa.Array:
    """For a spreadsheet: each target's reasons in one line of text."""
    return pa.array([" | ".join(map(_in_a_cell, own)) for own in reasons], pa.string())


def as_structs(reasons: Sequence[list[Reason]]) -> pa.Array:
    """For Parquet, where a column has one type, so the user's values become text."""
    return pa.array([list(map(_as_struct, own)) for own in reasons], pa.list_(_ARROW_TYPE))


def _in_a_cell(reason: Reason) -> str:
    effect = f"{reason.effect:+,.0f}" if abs(reason.effect) >= 100 else f"{reason.effect:+.3g}"
    return f"{reason.text} [{effect}{'' if reason.label is None else f' for {reason.label}'}]"


def _as_struct(reason: Reason) -> dict[str, object]:
    return reason._asdict() | {
        "label": _as_text(reason.label),
        "time": _as_text(reason.time),
        "key": {name: _as_text(key) for name, key in reason.key.items()},
        "fields": {name: _as_text(value) for name, value in reason.fields.items()},
    }


def _as_text(value: object) -> str | None:
    if isinstance(value, list | bool):
        return json.dumps(value, ensure_ascii=False)
    return None if value is None else str(value)
