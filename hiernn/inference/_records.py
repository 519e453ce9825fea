"""A batch's answers as a user gets them: a record for each sample, or a row for each target."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from hiernn.data import Arrays, Choices, KeyedBatch, Outputs, Schema, Target
from hiernn.errors import HiernnError
from hiernn.inference._explain.wording import Reason, as_structs
from hiernn.inference._model import Model
from hiernn.ragged import owners_of

_log = logging.getLogger(__name__)

_Step = TypeVar("_Step")

_PROGRESS_SECONDS = 10
DEPTHS = {"samples": 0, "groups": 1}  # of what can be embedded


class _Answer(NamedTuple):
    """What a batch gives for one target: at its `rows`, or at all its places if those are None."""

    target: Target
    choices: Choices
    rows: np.ndarray | None
    outputs: Outputs
    reasons: list[list[Reason]] | None
    surprises: pa.Array | None


def check_has_labels(model: Model) -> None:
    if model.schema.predicts_next and not model.schema.has_labels:
        raise HiernnError(
            f"{model.name} predicts next tokens, not labels. See hiernn generate, ask for "
            "embeddings, or train with task=next_item."
        )
    if model.schema.is_pretraining:
        raise HiernnError(
            f"{model.name} is pretrained, and predicts no labels. Ask for embeddings, or train "
            "from it with init."
        )


def in_parts(
    results_of: Callable[..., Any],
    model: Model,
    batches: Iterable[KeyedBatch],
    choices: Choices,
    **options: object,
) -> Iterator[Any]:
    """What `records_of` or `table_of` gives for each batch; or with `top`, for the highest of all."""
    of_batch = partial(results_of, model, choices=choices, **options)
    batches = with_progress(batches, "samples are predicted", lambda batch: len(batch.arrays.ids))
    if not choices.top:
        return map(of_batch, batches)
    from hiernn.inference._top import highest  # noqa: PLC0415

    return highest(model, batches, choices, lambda batch, rows: of_batch(batch, explained=rows))


def with_progress(
    steps: Iterable[_Step], done_what: str, size: Callable[[_Step], int] = lambda _: 1
) -> Iterator[_Step]:
    """Long work says how far it has come. An input's length is not known before its end."""
    began, said, done = time.monotonic(), 0.0, 0
    for step in steps:
        yield step
        done, spent = done + size(step), time.monotonic() - began
        if spent >= said + max(_PROGRESS_SECONDS, said / 4):
            _log.info(f"{done:,} {done_what}, after {(said := spent):,.0f} s.")


def records_of(
    model: Model,
    batch: KeyedBatch,
    choices: Choices,
    embedded_depth: int | None = None,
    explained: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    schema, arrays, results = model.schema, batch.arrays, {}
    for answer in _answers(model, batch, choices, explained):
        target, found = answer.target, answer.target.results(answer.outputs, answer.choices)
        if answer.surprises is not None:
            found["surprise"] = answer.surprises.to_pylist()
        if answer.reasons is not None:
            found["reasons"] = [[reason._asdict() for reason in each] for each in answer.reasons]
        results[target.name] = {
            name: _by_sample(arrays, nodes, target.model_depth, answer.rows, schema)
            for name, nodes in found.items()
        }
    columns = {name: keys.to_pylist() for name, keys in batch.sample_keys.items()}
    if name := _token_column(schema, choices):
        ((name, tokens),) = batch.tokens(name).items()
        rows = wanted_rows(arrays, schema.levels, choices, schema) if schema.tokens else None
        columns[name] = _by_sample(
            arrays, _at(tokens, rows).to_pylist(), schema.levels, rows, schema
        )
    columns |= joined_results(results)
    if choices.attention:
        weights = model.attention(batch).items()
        named = {f"{schema.node_name(at)}s": arrays.nested(own.tolist(), at) for at, own in weights}
        samples = zip(*named.values(), strict=True)
        columns["attention"] = [dict(zip(named, own, strict=True)) for own in samples]
    if embedded_depth is not None:
        rows = wanted_rows(arrays, embedded_depth, choices, schema)
        vectors = _at(model.embed(batch, embedded_depth), rows).tolist()
        columns["embedding"] = _by_sample(arrays, vectors, embedded_depth, rows, schema)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def table_of(
    model: Model,
    batch: KeyedBatch,
    choices: Choices,
    embedded_depth: int | None = None,
    form: Callable[[list[list[Reason]]], pa.Array] = as_structs,
    explained: np.ndarray | None = None,
) -> pa.Table:
    """A row for each target. `form` makes a column of the reasons."""
    schema, depth = model.schema, model.schema.deepest_target
    if any(target.model_depth != depth for target in schema.targets.values()):
        raise HiernnError(
            "This model's targets lie at different levels, so no one table holds them. Write "
            "a .jsonl file, or leave out as_frame."
        )
    if choices.attention:
        raise HiernnError("attention is nested, so write a .jsonl file, or leave out as_frame.")
    rows, keys = wanted_rows(batch.arrays, depth, choices, schema), [*batch.keys_at(depth).items()]
    keys += batch.tokens(schema.tokens).items() if schema.tokens else ()
    columns = [(name, _at(values, rows)) for name, values in keys]
    for target, own, _, outputs, reasons, surprises in _answers(model, batch, choices, explained):
        found = target.result_columns(outputs, own)
        found += [] if surprises is None else [("surprise", surprises)]
        found += [] if reasons is None else [("reasons", form(reasons))]
        columns += [(schema.prefix(target.name) + name, values) for name, values in found]
    if embedded_depth is not None:
        vectors = model.embed(batch, embedded_depth)
        for offsets in batch.arrays.offsets[embedded_depth:depth]:
            vectors = vectors[owners_of(offsets)]
        columns += _embedding_columns(_at(vectors, rows)).items()
    return pa.table([values for _, values in columns], names=[name for name, _ in columns])


def embedding_table(model: Model, batch: KeyedBatch, depth: int) -> pa.Table:
    return pa.table(batch.keys_at(depth) | _embedding_columns(model.embed(batch, depth)))


def joined_results(results: Mapping[str, dict[str, list[object]]]) -> dict[str, list[object]]:
    """From each target's results for some samples. With several, each result is a dict by target."""
    if len(results) == 1:
        return next(iter(results.values()))
    joined: dict[str, list[object]] = {}
    for kind in dict.fromkeys(kind for own in results.values() for kind in own):
        having = {target: own[kind] for target, own in results.items() if kind in own}
        samples = zip(*having.values(), strict=True)
        joined[kind] = [dict(zip(having, values, strict=True)) for values in samples]
    return joined


def _answers(
    model: Model, batch: KeyedBatch, choices: Choices, explained: np.ndarray | None
) -> Iterator[_Answer]:
    """One for each target, or none if it predicts no labels. Only any `explained` rows get reasons."""
    schema = model.schema
    if not schema.has_labels:
        return
    if choices.groups == "last" and not schema.deepest_target:
        raise HiernnError(
            "groups=last is for a model with a target per group or item. This one gives one "
            "prediction for each sample already."
        )
    wanted = {
        name: wanted_rows(batch.arrays, target.model_depth, choices, schema)
        for name, target in schema.targets.items()
    }
    for name, outputs in model.answer(batch, choices.top_k, wanted).items():
        target, rows = schema.targets[name], wanted[name]
        own, reasons, surprises = _choices_for(target, schema, choices), None, None
        if own.explain and explained is not None:
            places = explained if rows is None else rows[explained]
            found = model.reasons(batch, name, own.explain, own.explain_label, places)
            by_row = dict(zip(explained.tolist(), found, strict=True))
            reasons = [by_row.get(row, []) for row in range(len(outputs.values))]
        elif own.explain:
            reasons = model.reasons(batch, name, own.explain, own.explain_label, rows)
        if reasons is not None and outputs.classes is not None:  # A ranking may be empty.
            pairs = zip(reasons, outputs.classes[:, 0], strict=True)
            reasons = [its if best >= 0 else [] for its, best in pairs]
        if own.surprise and (target.is_sampled or not schema.ranked):
            values = model.surprise(batch, name)
            surprises = pa.array(_at(values, rows), from_pandas=True)
        yield _Answer(target, own, rows, outputs, reasons, surprises)


def _at(values: Any, rows: np.ndarray | None) -> Any:
    """Some `rows` of a NumPy or an Arrow array, or all of it."""
    if rows is None:
        return values
    return values[rows] if isinstance(values, np.ndarray) else values.take(rows)


def _token_column(schema: Schema, choices: Choices) -> str | None:
    """Tags and attention are given beside their tokens, since hiernn may have done the splitting."""
    leader = schema.leading_field
    is_split = choices.attention and leader.added_levels and not schema.cutoffs
    return schema.tokens or (leader.name if is_split else None)


def wanted_rows(arrays: Arrays, depth: int, choices: Choices, schema: Schema) -> np.ndarray | None:
    if not (depth and choices.groups == "last"):
        return None
    if _is_of_next_items(depth, schema):
        bounds = arrays.bounds(depth)
        return bounds[1:][np.diff(bounds) > 0] - 1
    return arrays.in_last_groups(depth)


def _is_of_next_items(depth: int, schema: Schema) -> bool:
    return schema.predicts_next and depth == schema.levels


def _choices_for(target: Target, schema: Schema, choices: Choices) -> Choices:
    """Of several targets, `top_k` and `threshold` are for those that have classes."""
    if len(schema.targets) > 1 and choices.explain_label is not None:
        raise HiernnError("This model has several targets, so explain takes no label.")
    if choices.within and not any(one.may_be_censored for one in schema.targets.values()):
        raise HiernnError("within is for a model of a wait: future.target=wait, or task=survival.")
    if target.classes or not any(one.classes for one in schema.targets.values()):
        return choices
    return choices.model_copy(update={"top_k": None, "threshold": None})


def _by_sample(
    arrays: Arrays, nodes: list[object], depth: int, rows: np.ndarray | None, schema: Schema
) -> list[object]:
    """From one entry for each node at `depth`; or for just the `rows` of the samples' last groups."""
    if rows is None:
        return arrays.nested(nodes, depth) if depth else nodes
    if _is_of_next_items(depth, schema):
        lasts = iter(nodes)
        return [next(lasts) if size else None for size in np.diff(arrays.bounds(depth))]
    given = dict(zip(rows.tolist(), nodes, strict=True))
    every_node = [given.get(row) for row in range(arrays.bounds(depth)[-1])]
    groups = arrays._replace(offsets=arrays.offsets[1:]).nested(every_node, depth - 1)
    return [groups[end - 1] if end > start else None for start, end in pairwise(arrays.offsets[0])]


def _embedding_columns(vectors: np.ndarray) -> dict[str, np.ndarray]:
    return {f"embedding_{index}": values for index, values in enumerate(vectors.T)}
