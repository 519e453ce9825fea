"""`top=N`: only the highest predictions, in one pass over the input and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hiernn.data import Choices, KeyedBatch, Outputs, Schema, Target
from hiernn.errors import HiernnError
from hiernn.inference._model import Model
from hiernn.inference._records import wanted_rows, with_progress

# Reasons are slow, so a batch waits to see if later ones beat its samples. It holds its whole block.
_MOST_WAITING = 64


def highest(
    model: Model,
    batches: Iterable[KeyedBatch],
    choices: Choices,
    results_of: Callable[[KeyedBatch, np.ndarray], Any],
) -> Iterator[Any]:
    """The records or the table, once. Ties keep the input's order.

    Args:
        results_of: gives a batch's records or table, with reasons for only some of its predictions.
    """
    target, count = _only_target(model.schema, choices), choices.top
    leaders, kept, results = np.zeros(0), np.zeros(0), None
    waiting = deque[tuple[KeyedBatch, np.ndarray]]()

    def settle(batch: KeyedBatch, own: np.ndarray) -> None:
        nonlocal kept, results
        rows = np.sort(_best(own, count))
        rows = rows[own[rows] >= leaders[-1]] if len(rows) else rows
        if results is not None and not len(rows):
            return
        found, depth = results_of(batch, rows), target.model_depth
        if isinstance(found, list) and depth:  # A sample with no group has a record, but no row.
            found = _taken(found, np.flatnonzero(np.diff(batch.arrays.bounds(depth))))
        found = _taken(found, rows)
        if isinstance(results, list):
            found = results + found
        elif results is not None:
            found = pa.concat_tables([results, found])
        order = _best(kept := np.append(kept, own[rows]), count)
        kept, results = kept[order], _taken(found, order)

    for batch in batches:
        rows = wanted_rows(batch.arrays, target.model_depth, choices, model.schema)
        (outputs,) = model.answer(batch, choices.top_k, {target.name: rows}).values()
        own = _heights(target, outputs, choices)
        leaders = (both := np.append(leaders, own))[_best(both, count)]
        waiting.append((batch, own))
        if len(waiting) > (_MOST_WAITING if choices.explain else 0):
            settle(*waiting.popleft())
    for batch, own in with_progress(waiting, "batches of the top samples have their reasons"):
        settle(batch, own)
    yield results


def _heights(target: Target, outputs: Outputs, choices: Choices) -> np.ndarray:
    """Where the reasons are for one label, so is the order."""
    if choices.explain_label is None or outputs.classes is not None:
        return target.heights(outputs, choices)[1]
    return outputs.values[:, target.output_named(choices.explain_label)]


def _only_target(schema: Schema, choices: Choices) -> Target:
    if len(schema.targets) > 1 or not schema.has_labels:
        raise HiernnError(
            "top ranks the predictions of one target, and this model has no single one."
        )
    target, depth = schema.target, schema.target.model_depth
    if depth and not (choices.groups == "last" and (depth == 1 or schema.predicts_next)):
        raise HiernnError(
            "top needs one prediction for each sample. With a target per group, set groups=last."
        )
    if target.width > 1 and not target.classes and choices.explain_label is None:
        raise HiernnError(f"top cannot rank '{target.name}', since it is a vector of numbers.")
    return target


def _best(values: np.ndarray, count: int | None) -> np.ndarray:
    return np.argsort(-values, kind="stable")[:count]


def _taken(results: Any, rows: np.ndarray) -> Any:
    return [results[row] for row in rows] if isinstance(results, list) else results.take(rows)
