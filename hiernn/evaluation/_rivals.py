"""The simple rival: what a practitioner would try first. It is fitted once for each data set and split."""

import logging
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from threadpoolctl import threadpool_limits

from hiernn._files import replacing
from hiernn.data import DataModule, Dataset, Target
from hiernn.errors import HiernnError
from hiernn.evaluation._calibration import class_shares
from hiernn.evaluation._estimator import Rival
from hiernn.evaluation._ngrams import NGrams, Successors
from hiernn.evaluation._verdict import RivalNote
from hiernn.tasks import FEW_CLASSES, Predictions, Task, is_minimized

_log = logging.getLogger(__name__)

_VERSION = 5  # Raise this when a rival's answers change, so that those in the cache are not used.
_MOST_OUTPUTS = 1_000  # Trees and linear models fit a model for each.

_Tables = dict[str, Predictions]  # by split
# The `share` of the training targets that a rival learned from, and the `counts` of their classes.
# For each split, named as in `test/values`: the `ids` of its targets, and columns of `Predictions`.
_Answers = dict[str, np.ndarray]


class RivalAnswers(NamedTuple):
    name: str
    arrays: _Answers


def rival_answers(data: DataModule, task: Task, *, sees_later: bool) -> RivalAnswers | str:
    """Those of the fitted rival, or why there is none. They need nothing of the model.

    Args:
        sees_later: whether the model reads ahead.
    """
    target = task.target
    if target.kind not in ("class", "set", "number", "wait", "next_item", "next_token"):
        return "this kind of target has none"
    if not (chosen := _rival_for(target, data)):
        return f"the target has over {_MOST_OUTPUTS:,} outputs"
    sees_later &= target.model_depth > 0
    rival = chosen(data.datasets, task, sees_later=sees_later)
    parts = {
        split: dataset.sample(task.most_kept, depth=target.model_depth)
        for split, dataset in data.datasets.items()
        if split != "train"
    }
    sizes = {split: int(part.costs.sum()) for split, part in parts.items()}
    is_absolute = task.settings.loss == "absolute"
    identity = [_VERSION, target.name, rival.name, sees_later, task.ks, sizes, is_absolute]
    answers = _cached(data.cache_path("rival", identity), lambda: _answers(rival, parts))
    if not answers["share"]:
        return "the part of the data that it reads has no labels"
    return RivalAnswers(rival.name, answers)


def strongest_rival(
    task: Task, tables: Mapping[str, Predictions], fitted: RivalAnswers | str
) -> tuple[dict[str, Predictions], RivalNote]:
    """Its predictions for the targets of each table. There are none if it is skipped.

    The fitted rival competes with a constant and, in a forecast, with the rule of repeating the past.
    """
    tables = {split: table.without_answers() for split, table in tables.items()}
    if task.target.kind == "next_set":
        return _strongest(task, _simple_rules(task, tables, np.array(task.target.class_counts)))
    if isinstance(fitted, str):
        return {}, RivalNote.skipped(fitted)
    name, answers = fitted
    own = {split: _answered(table, answers, split, task) for split, table in tables.items()}
    best, note = _strongest(task, {name: own} | _simple_rules(task, tables, answers["counts"]))
    best = {split: replace(one, quantiles=own[split].quantiles) for split, one in best.items()}
    share, remark = float(answers["share"]), ""
    if note.name != name:
        remark = f"The fitted rival, {name}, did no better than {note.name}, which takes its place."
    elif share < 1:
        remark = f"To save time, the simple rival was fitted on a random {share:.1%} of the training targets."
    return best, replace(note, remark=remark)


def _simple_rules(task: Task, tables: _Tables, counts: np.ndarray) -> dict[str, _Tables]:
    """The predictions of each rule that needs no fitting, by its name."""
    rules: dict[str, _Tables] = defaultdict(dict)
    for split, table in tables.items():
        if table.baseline is not None and task.target.classes:
            rules["a ranking by own favourites"][split] = replace(table, ranked=table.baseline)
        elif table.baseline is not None:
            rules["the latest value"][split] = task.with_values(table, table.baseline)
        rules["a constant"][split] = _constant(task, table, counts)
    return rules


def _constant(task: Task, table: Predictions, counts: np.ndarray) -> Predictions:
    """The training mean, or the classes' shares in training, for every target."""
    target = task.target
    if target.kind not in ("next_set", "next_item", "next_token"):
        values = class_shares(task) if target.classes else target.usual_outputs
        return task.with_values(table, np.tile(values, (len(table), 1)))
    # These have too many classes for a table of probabilities.
    ranks = 1 if table.baseline is None else table.baseline.shape[1]
    ranked = np.tile(np.argsort(-counts, kind="stable")[:ranks], (len(table), 1))
    if target.kind == "next_set":
        return replace(table, ranked=ranked)
    smoothed = np.pad(counts, (0, target.outputs - len(counts))) + 0.5
    losses = -np.log(np.append(smoothed / smoothed.sum(), np.nan))[table.truth]
    return replace(table, chosen=ranked[:, 0], ranked=ranked, losses=losses)


def _strongest(task: Task, rivals: Mapping[str, _Tables]) -> tuple[_Tables, RivalNote]:
    """By the verdict's own metric and split, so that a weak rival cannot flatter the model."""
    name, *_ = rivals
    split, wanted = "test" if "test" in rivals[name] else "val", task.verdict_metrics
    figures = {name: task.metrics(own[split], names=wanted) for name, own in rivals.items()}
    defined = (one for one in wanted if np.isfinite(figures[name].get(one, np.nan)).all())
    if metric := next(defined, None):
        sign = 1 if is_minimized(metric) else -1
        costs = {name: sign * own[metric][0] for name, own in figures.items() if metric in own}
        name = min(costs, key=costs.__getitem__)
    others = {other: own[split] for other, own in rivals.items() if other != name}
    return rivals[name], RivalNote(name, others=others)


def _rival_for(target: Target, data: DataModule) -> type[Rival] | None:
    """Those that need scikit-learn import it only once they are chosen."""
    schema, is_wide = data.schema, target.outputs > FEW_CLASSES
    if target.kind == "next_item":
        return Successors
    if schema.predicts_next or (target.kind == "class" and target.shift and is_wide):
        return NGrams
    if target.kind == "wait":
        from hiernn.evaluation._hazard_trees import HazardTrees  # noqa: PLC0415

        return HazardTrees
    if target.outputs > _MOST_OUTPUTS:
        return None

    from hiernn.evaluation._linear import Linear  # noqa: PLC0415
    from hiernn.evaluation._trees import Trees, TreesOnVectors  # noqa: PLC0415

    forms = {spec.kind for spec in schema.field_specs if spec.depth}
    is_text = schema.leading_field.added_levels > 0
    is_only_tokens = forms <= {"token", "bag"} and not (target.shift or schema.cutoffs)
    if is_text or is_only_tokens or is_wide:
        return Linear
    are_whole_samples = not (target.model_depth or schema.cutoffs)
    if forms == {"vector"} and are_whole_samples and _have_one_shape(data):
        return TreesOnVectors
    return Trees


def _have_one_shape(data: DataModule) -> bool:
    """Whether all samples have the same numbers of groups and items."""
    for depth in range(1, data.schema.levels + 1):
        sizes = np.concatenate([dataset.sizes(depth) for dataset in data.datasets.values()])
        if not sizes[0] or (sizes != sizes[0]).any():
            return False
    return True


def _cached(path: Path | None, compute: Callable[[], _Answers]) -> _Answers:
    """A cache that is damaged or cannot be written only costs time."""
    if path is None:
        return compute()
    file = path.with_suffix(".npz")
    with ExitStack() as stack:
        with suppress(OSError):  # Jobs that run side by side wait here for the first one's fit.
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        damage = OSError, EOFError, ValueError, zipfile.BadZipFile
        with suppress(*damage), np.load(file, allow_pickle=False) as stored:
            return dict(stored)
        found = compute()
        with suppress(HiernnError), replacing(file) as target:
            np.savez(target, allow_pickle=False, **found)
        return found


def _answers(rival: Rival, parts: Mapping[str, Dataset]) -> _Answers:
    _log.info("Fitting the simple rival: %s (baseline=false skips it)", rival.name)
    pieces = defaultdict(list)
    # One thread gives the same figures on any number of cores, and never waits for a busy one.
    with threadpool_limits(1):
        share = rival.fit()
        for split, part in parts.items() if share else ():
            for arrays, rows, places in rival.batches(part):
                columns = rival.answer(arrays, rows) | {"ids": places.ids} if len(rows) else {}
                for name, column in columns.items():
                    pieces[f"{split}/{name}"].append(column)
    found = {"share": np.array(share), "counts": rival.class_counts}
    return found | {key: np.concatenate(own) for key, own in pieces.items()}


def _answered(table: Predictions, answers: _Answers, split: str, task: Task) -> Predictions:
    rows = np.searchsorted(answers[f"{split}/ids"], table.places.ids)
    columns: dict[str, Any] = {
        name: answers[f"{split}/{name}"][rows]
        for name in ("values", "quantiles", "chosen", "ranked", "losses")
        if f"{split}/{name}" in answers
    }
    if "values" in columns:
        table = task.with_values(table, columns.pop("values"))
    return replace(table, **columns)
