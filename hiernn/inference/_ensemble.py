"""Several trained models that answer as one, with the mean of their answers.

Each member reads the source with its own formats and vocabularies, and so has batches of its own.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn.data import (
    END,
    Arrays,
    KeyedBatch,
    NextItemTarget,
    Outputs,
    Schema,
    Target,
    WaitBins,
    WaitTarget,
)
from hiernn.errors import HiernnError
from hiernn.inference._members import check_agreement
from hiernn.inference._model import Model, Query, Rows, finite
from hiernn.inference._trained import TrainedModel
from hiernn.nn import BLOCK_TARGETS, ScoredRepeats, SetScores
from hiernn.ragged import Batch
from hiernn.tasks import Calibration, Task
from hiernn.training import Checkpoint


class Pass(NamedTuple):
    """One network's forward pass: what it was given, each target's logits, and the batch that it read."""

    arrays: Arrays
    logits: dict[str, Any]
    batch: Batch


@dataclass(frozen=True)
class _JointBatch(KeyedBatch):
    of_members: Sequence[KeyedBatch]  # Each has the same samples.


class EnsembleModel(Model):
    """A member gives a class that it never saw a probability of zero.

    Its schema is the first member's, but with the classes of all.
    """

    def __init__(
        self, checkpoints: Sequence[Checkpoint], trust_code: bool, device: str = "cpu"
    ) -> None:
        check_agreement(checkpoints)
        self.members = [TrainedModel(one, trust_code, device) for one in checkpoints]
        first = self.members[0]
        own = {name: [member.tasks[name] for member in self.members] for name in first.tasks}
        schema = first.schema.with_targets(map(_joint_target, own.values()))
        self.tasks = {name: _joint_task(tasks, schema) for name, tasks in own.items()}
        # For each target and member, the ensemble's place of each of the member's outputs.
        self._columns = {
            name: [_columns(task.target, schema.targets[name]) for task in tasks]
            for name, tasks in own.items()
        }
        super().__init__(first.name, schema, first.reading, trust_code)

    def networks(self, feature: str) -> list[TrainedModel]:
        return self.members

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        """A batch ends wherever that of any member does."""
        # A single pass keeps a history's cutoffs in one batch, so all members make it, or none does.
        is_mixed = len({member.schema.is_single_pass for member in self.members}) > 1
        query = query._replace(at=self.times(query.at), of_groups=query.of_groups or is_mixed)
        readings = self._readings(query)
        current: list[Any] = [next(reading, None) for reading in readings]
        starts = np.zeros(len(readings), np.int64)
        while all(current):
            sizes = np.array([len(batch.arrays.ids) for batch in current])
            stops = starts + min(sizes - starts)
            parts = list(map(KeyedBatch.part, current, map(slice, starts, stops)))
            yield _JointBatch(**vars(parts[0]), of_members=parts)
            starts = stops % sizes
            for place in np.flatnonzero(starts == 0):
                current[place] = next(readings[place], None)
        for member, rest in zip(self.members, current, strict=True):
            if bool(rest) != bool(current[0]):
                raise _misfit(member, f"it finds {'more' if rest else 'fewer'} samples")

    def _readings(self, query: Query) -> list[Iterator[KeyedBatch]]:
        """Each member's batches. The one whose training data ends last decides the default time."""
        leader = max(self.members, key=_data_end)
        led = leader.batches(query)
        if not query.at and np.isfinite(_data_end(leader)):
            batch = next(led)
            led, at = chain([batch], led), batch.sample_keys["cutoff"][0].as_py()
            query = query._replace(at=at)
        readings = []
        for member in self.members:
            # A member with the leader's inputs would only repeat its warnings.
            is_quiet = query.is_quiet or member.reading["inputs"] == leader.reading["inputs"]
            own = query._replace(is_quiet=is_quiet)
            readings.append(led if member is leader else member.batches(own))
        return readings

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        return self.outputs(self._passes(_arrays_of(batch)), top_k, rows)

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        """The members' embeddings, end to end."""
        self._check_alike(arrays := _arrays_of(batch), depth)
        pairs = zip(self.members, arrays, strict=True)
        return np.hstack([member.embeddings(own, depth) for member, own in pairs])

    def surprise(self, batch: KeyedBatch, target: str) -> np.ndarray:
        """That of the mean of the chances which the members' own surprises stand for."""
        assert isinstance(batch, _JointBatch)
        pairs = zip(self.members, batch.of_members, strict=True)
        each = torch.from_numpy(np.stack([member.surprise(own, target) for member, own in pairs]))
        return np.log(len(each)) - (-each).logsumexp(0).numpy()

    def logits(self, batches: Sequence[Arrays]) -> dict[str, Any]:
        """From each member's own batch of the same samples."""
        passes = self._passes(batches)
        return {name: self._mean(passes, name) for name in self.tasks}

    @torch.no_grad()
    def outputs(self, passes: Sequence[Pass], top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        batch = passes[0].batch
        return {
            name: self.tasks[name].decode(self._mean(passes, name), batch, None, top_k, own)
            for name, own in rows.items()
        }

    def _passes(self, batches: Sequence[Arrays]) -> list[Pass]:
        pairs = zip(self.members, batches, strict=True)
        return [Pass(arrays, *member.logits(arrays)) for member, arrays in pairs]

    def _mean(self, passes: Sequence[Pass], name: str) -> Any:
        """The logits that a single network would give, if its answers were the members' mean."""
        task, columns = self.tasks[name], self._columns[name]
        self._check_alike([own.arrays for own in passes], task.target.model_depth)
        pairs = zip(self.members, passes, strict=True)
        if task.target.is_sampled:
            scores = [member.tasks[name].conditioned(own.logits[name]) for member, own in pairs]
            first, members = scores[0], list(zip(scores, columns, strict=True))
            queries, rows = first.queries.float(), torch.arange(len(first))
            return _MeanScores(first.head, queries, rows, first.history, members, task)
        values = [_values(member, own, task.target) for member, own in pairs]
        total = torch.zeros(len(values[0]), task.target.head_size, dtype=torch.float64)
        for own, places in zip(values, columns, strict=True):
            total[:, places] += own
        return task.logits_of((total / len(values)).to(values[0].dtype))

    def _check_alike(self, batches: Sequence[Arrays], depth: int) -> None:
        """The members' batches must have the same samples, with as many nodes at `depth`."""
        first = batches[0]
        for member, own in zip(self.members[1:], batches[1:], strict=True):
            for found, name in zip_longest(own.ids, first.ids):
                if found != name:
                    sample = "no sample" if found is None else f"the sample '{found}'"
                    raise _misfit(member, f"it has {sample} in the place of '{name}'")
            theirs, ours = np.diff(own.bounds(depth)), np.diff(first.bounds(depth))
            for at in np.flatnonzero(theirs != ours)[:1] if depth else ():
                nodes = f"{theirs[at]} {member.schema.node_name(depth)}s"
                reason = f"it finds {nodes} in the sample '{first.ids[at]}', not {ours[at]}"
                raise _misfit(member, reason)


def _arrays_of(batch: KeyedBatch) -> list[Arrays]:
    assert isinstance(batch, _JointBatch)
    return [own.arrays for own in batch.of_members]


def _values(member: TrainedModel, own: Pass, joint: Target) -> Tensor:
    """A member's probabilities, or its numbers and then any quantiles. A wait's are in `joint`'s bins."""
    name, target = joint.name, member.schema.targets[joint.name]
    values, *_, details = finite(member.decoded(name, own.logits[name], own.batch), own.arrays)
    if isinstance(target, WaitTarget) and isinstance(joint, WaitTarget):
        values = _by_edges(values, target.bins, joint.bins.edges)
    return torch.from_numpy(values if details is None else np.hstack([values, details]))


def _by_edges(chances: np.ndarray, bins: WaitBins, edges: list[float]) -> np.ndarray:
    if edges == bins.edges:
        return chances
    curves = np.stack([bins.by(chances, edge) for edge in edges], 2)
    return curves.reshape(len(curves), curves.shape[1] * len(edges))


def _misfit(model: Model, reason: str) -> HiernnError:
    return HiernnError(
        f"{model.name} does not read the data as the ensemble's first member does: {reason}."
    )


def _data_end(model: Model) -> float:
    schedule = model.schema.schedule
    return schedule.data_end if schedule else -np.inf


def _joint_target(tasks: Sequence[Task]) -> Target:
    """Its classes are in the order that training gives them, and its counts are the members' mean."""
    targets, counts = [task.target for task in tasks], Counter[str]()
    first = targets[0]
    if waits := [target for target in targets if isinstance(target, WaitTarget)]:
        return _joint_wait(waits)
    if not first.classes:
        return first
    for target in targets:
        counts.update(dict(zip(target.classes, target.class_counts, strict=True)))
    classes = first.classes
    if len(counts) > len(classes):
        are_integers = all(re.fullmatch(r"-?[0-9]+", name) for name in counts)
        classes = sorted(counts, key=int) if are_integers else sorted(counts)
    if isinstance(first, NextItemTarget) and classes is not first.classes:
        classes.sort(key=lambda name: name == END)  # The end is the last class of training.
        first = first.updated(trained=len(classes))
    return first.updated(
        classes=classes,
        outputs=len(classes),
        class_counts=[-(-counts[name] // len(targets)) for name in classes],
        labelled=-(-sum(target.labelled for target in targets) // len(targets)),
        lookalikes=[name for name in getattr(first, "lookalikes", ()) if name not in counts],
    )


def _joint_wait(targets: Sequence[WaitTarget]) -> Target:
    """It has every member's edges, as far as all of them look. So their mean loses nothing."""
    shortest = min(targets, key=lambda target: target.bins.edges[-1])
    edges = sorted({edge for target in targets for edge in target.bins.edges})
    edges = [edge for edge in edges if edge <= shortest.bins.edges[-1]]
    each = [_by_edges(np.array([one.bins.usual]), one.bins, edges)[0] for one in targets]
    bins = WaitBins(edges=edges, usual=np.mean(each, 0).tolist())
    return shortest.updated(bins=bins, outputs=len(bins.usual))


def _joint_task(tasks: Sequence[Task], schema: Schema) -> Task:
    """The first member's, without any choice on which the others differ."""
    first, changes = tasks[0], dict[str, object]()
    if len({task.settings.loss_for(task.target) for task in tasks}) > 1:
        changes["loss"] = "squared"
    # The probabilities of a model that is not calibrated have the weights in them already.
    weights = first.settings.class_weights
    if not all(task.calibration and task.settings.class_weights == weights for task in tasks):
        changes["class_weights"] = []
    settings = first.settings.model_copy(update=changes)
    joint = type(first)(schema.targets[first.name], settings, schema)
    joint.weight = first.weight
    if settings.class_weights:  # The mean is calibrated already. This lets the weights choose.
        joint.calibration = Calibration(scale=1, shifts=[0] * joint.target.outputs)
    return joint


def _columns(own: Target, joint: Target) -> Tensor:
    places = {name: place for place, name in enumerate(joint.classes)}
    return torch.tensor([places[name] for name in own.classes] or range(joint.head_size))


@dataclass(frozen=True)
class _MeanScores(SetScores):
    """The mean of the members' scores for a next set or item, computed a few targets at a time.

    No class is a repeat here, since each member has scored its own repeats.

    Attributes:
        members: for each, its scores, and the ensemble's place of each of its classes.
    """

    members: Sequence[tuple[SetScores, Tensor]]
    task: Task

    @property
    def outputs(self) -> int:
        return self.task.target.outputs

    @cached_property
    def repeats(self) -> ScoredRepeats:
        none = self.rows[:0].to(self.device)
        return ScoredRepeats(none, none, self.queries[:0, 0])

    def of_pairs(self, targets: Tensor, classes: Tensor) -> Tensor:
        return self._logits[targets, classes]

    def as_new(self, classes: Tensor) -> Tensor:
        return self._logits[:, classes]

    def blocks(self) -> Iterator[tuple[slice, int, Tensor]]:
        for start in range(0, len(self), BLOCK_TARGETS):
            rows = slice(start, start + BLOCK_TARGETS)
            own = self if len(self) <= BLOCK_TARGETS else self[rows]
            yield rows, 0, own._logits.masked_fill(~own._totals[1], -torch.inf)

    @cached_property
    def _logits(self) -> Tensor:
        return self.task.logits_of(self._totals[0] / len(self.members))

    @cached_property
    def _totals(self) -> tuple[Tensor, Tensor]:
        """The members' probabilities, added up; and whether the ranking may have each class."""
        total = self.queries.new_zeros(len(self), self.outputs)
        is_allowed = torch.zeros_like(total, dtype=torch.bool)
        for whole, columns in self.members:
            scores = whole[self.rows]
            for rows, first, logits in scores._blocks():
                classes = self.sent(columns[first:][: logits.shape[1]])
                total[rows, classes] += scores.head.probabilities(logits.float())
                is_allowed[rows, classes] |= ~scores.shortlisted(rows, first, logits).isneginf()
        return total, is_allowed
