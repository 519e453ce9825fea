"""Which checkpoints a user means, and what they must have in common to form an ensemble."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from hiernn._files import as_path
from hiernn._validation import as_list
from hiernn.data import NextItemTarget, Schema, WaitTarget
from hiernn.errors import HiernnError, abridge
from hiernn.training import BEST, LAST, Checkpoint, read_checkpoint

if TYPE_CHECKING:
    from hiernn.data import DataModule

_log = logging.getLogger(__name__)

Runs: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_JOB = "job.json"  # A sweep's record of a job, which has an error until the job succeeds.
# These decide what a sample is.
_SAMPLE_KEYS = ("levels", "id", "labels_key", "cutoff", "cutoff_inclusive")
# These decide what a group or an item is.
_GROUP_KEYS = ("order_by", "group_size")


def read_members(runs: Runs) -> list[Checkpoint]:
    """Each of `runs` is a checkpoint, a run's folder or a sweep's folder."""
    checkpoints = list(map(read_checkpoint, _paths(runs)))
    if not checkpoints:
        raise HiernnError("Set checkpoint to a run folder or a .ckpt file.")
    places = [checkpoint.path.resolve() for checkpoint in checkpoints]
    for index, place in enumerate(places):
        if place in places[:index]:
            raise HiernnError(f"The ensemble has {checkpoints[index].path} twice.")
    return checkpoints


def refits_of(checkpoints: Sequence[Checkpoint]) -> tuple[list[Checkpoint], float | None]:
    """Each member's refit, if it has one; and the cutoff from which all of those may answer."""
    untils = (one.refit_until for one in checkpoints if one.refit_until is not None)
    return [one.refit or one for one in checkpoints], max(untils, default=None)


def last_training_cutoff(schema: Schema) -> float:
    return max(schema.schedule.cutoffs["train"]) if schema.schedule else 0


def asked_alike(schema: Schema, members: Sequence[Schema]) -> Schema:
    """To be scored together, members are asked at the cutoffs of the one that trained last."""
    if not schema.cutoffs:
        return schema
    cutoffs = schema.cutoffs.updated(
        schedule=max(members, key=last_training_cutoff).schedule,
        is_single_pass=all(member.is_single_pass for member in members),
    )
    return schema.updated(cutoffs=cutoffs)


def odd_ones_in(members: Sequence["DataModule"], split: str) -> list[int]:
    """The members whose split has other samples of the source than the first one's has."""
    splits = [data.splits.get(split) for data in members]
    places = [own.samples.spans["0"].starts if own else np.zeros(0) for own in splits]
    return [at for at, own in enumerate(places) if not np.array_equal(own, places[0])]


def _paths(runs: Runs) -> list[Path]:
    names = as_list(runs)
    if isinstance(runs, str) and "," in runs and not as_path(runs).exists():
        names = runs.split(",")
    paths = [as_path(name) for name in names if name]
    return [member for path in paths for member in _jobs(path) or [path]]


def _jobs(folder: Path) -> list[Path]:
    """The folders of a sweep's finished jobs. Any other path has none."""
    own = (folder / BEST, folder / BEST.name, folder / LAST)
    if not folder.is_dir() or any(file.is_file() for file in own):
        return []
    ended = {record.parent: _has_succeeded(record) for record in folder.glob(f"**/{_JOB}")}
    if not ended:
        return []
    begun = {file.parents[1] for file in folder.glob(f"**/{LAST.as_posix()}")}
    # Sorting by length first puts job 10 after job 9.
    jobs = sorted(begun | ended.keys(), key=lambda job: (len(str(job)), str(job)))
    finished = [job for job in jobs if ended.get(job)]
    if not finished:
        raise HiernnError(f"No job of the sweep in {folder} has finished without an error.")
    if left_out := [job for job in jobs if job not in finished]:
        _log.warning(f"The ensemble leaves out jobs that did not finish: {abridge(left_out)}.")
    return finished


def _has_succeeded(record: Path) -> bool:
    try:
        return not json.loads(record.read_bytes())["error"]
    except (ValueError, LookupError, TypeError):
        raise HiernnError(f"{record} is damaged, or hiernn did not write it.") from None


def check_agreement(members: Sequence[Checkpoint]) -> None:
    """Refuse members that do not answer the same question about the same things."""
    first, *others = members
    for other in others:
        misfit = f"{first.path} and {other.path} cannot form an ensemble"
        for (what, ours), (_, theirs) in zip(_question(first), _question(other), strict=False):
            if ours != theirs:
                raise HiernnError(
                    f"{misfit}: {what} is {_shown(ours)} in one and {_shown(theirs)} in the other."
                )
        # Each model's "unknown" would stand for other tokens, so their mean would mean nothing.
        if _next_tokens(first.schema) != _next_tokens(other.schema):
            raise HiernnError(f"{misfit}: they predict the next token of different vocabularies.")
        for name, target in first.schema.targets.items():
            classes, other_classes = target.classes, other.schema.targets[name].classes
            if classes and set(classes).isdisjoint(other_classes):
                raise HiernnError(
                    f"{misfit}: they share no class. One has {abridge(classes)}, and the other "
                    f"{abridge(other_classes)}."
                )


def _next_tokens(schema: Schema) -> object:
    is_next_token = schema.predicts_next and not schema.has_labels
    return (schema.fields[0].format, schema.fitted[0].vocabulary) if is_next_token else None


def _question(member: Checkpoint) -> Iterator[tuple[str, object]]:
    schema, data, future = member.schema, member.config["data"], member.config.get("future", {})
    yield "the target", list(schema.targets)
    for target in schema.targets.values():
        yield "the kind of target", target.kind
        yield "the level of the labels", schema.node_name(target.model_depth)
        yield "the depth of the labels", target.model_depth
        yield "the size of a label's vector", target.width
        yield "task.quantiles", getattr(target, "quantiles", None) or None
        if isinstance(target, WaitTarget):
            yield "the kinds of event", target.kinds
            yield "the unit of the waits", target.unit.unit
        if isinstance(target, NextItemTarget):
            yield "task.timed", target.is_timed
            yield "the seconds in a unit of the waits", target.unit
        yield "the type of the labels", next((type(one).__name__ for one in target.labels), None)
    yield "data.target_shift", int(schema.is_forecast)
    yield "future.target", future.get("target")
    for key in ("where", "per"):
        yield f"future.{key}", sorted(future.get(key) or ())
    for name in ("horizon", "gap", "active"):
        span = getattr(schema.schedule, name, None)
        yield f"future.{name}", span and span.in_words()
    keys = _SAMPLE_KEYS + (_GROUP_KEYS if schema.deepest_target else ())
    keys += ("sequence_length",) if schema.is_plain_text else ()
    # An event's time decides what a cutoff sees, and what its window holds.
    for key in (*keys, "order_by") if schema.cutoffs else keys:
        yield f"data.{key}", data.get(key) or None
    yield "data.events", [f"{table.name}:{table.time}" for table in schema.table.events[1:]]


def _shown(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    return "not set" if text in (None, "") else repr(text)
