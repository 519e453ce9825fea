"""Several trained models that answer as one, with the mean of their answers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from hiernn.data import END, Arrays, KeyedBatch, NextItemTarget, Schema, Target, WaitTarget
from hiernn.inference._joint import check_alike, joint_batches, joint_columns
from hiernn.inference._members import check_agreement
from hiernn.inference._model import Query, of_members
from hiernn.inference._trained import Pass, TorchModel, TrainedModel
from hiernn.nn import BLOCK_TARGETS, ScoredRepeats, SetScores
from hiernn.tasks import Calibration, NextItemTask, Task
from hiernn.training import Checkpoint

if TYPE_CHECKING:
    from hiernn.inference._explain.wording import Reason


def torch_model(
    checkpoints: Sequence[Checkpoint], trust_code: bool, device: str = "cpu"
) -> TorchModel:
    if len(checkpoints) == 1:
        return TrainedModel(checkpoints[0], trust_code, device)
    return EnsembleModel(checkpoints, trust_code, device)


class EnsembleModel(TorchModel):
    """A member gives a class that it never saw a probability of zero.

    Its schema is the first member's, but with the classes of all.
    """

    def __init__(
        self, checkpoints: Sequence[Checkpoint], trust_code: bool, device: str = "cpu"
    ) -> None:
        check_agreement(checkpoints)
        self._members = [TrainedModel(one, trust_code, device) for one in checkpoints]
        first = self._members[0]
        own = {name: [member.tasks[name] for member in self._members] for name in first.tasks}
        schema = first.schema.with_targets(map(_joint_target, own.values()))
        self.tasks = {name: _joint_task(tasks, schema) for name, tasks in own.items()}
        # For each target and member, the ensemble's place of each of the member's outputs.
        self._columns = {
            name: [torch.from_numpy(joint_columns(it.target, schema.targets[name])) for it in tasks]
            for name, tasks in own.items()
        }
        super().__init__(first.name, schema, first.reading, trust_code)

    @property
    def members(self) -> Sequence[TrainedModel]:
        return self._members

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        return joint_batches(self.members, query)

    def joined(self, passes: Sequence[Pass], target: str) -> tuple[Any, None]:
        """The logits that a single network would give, if its answers were the members' mean."""
        task, columns = self.tasks[target], self._columns[target]
        check_alike(self.members, [own.arrays for own in passes], task.target.model_depth)
        pairs = list(zip(self.members, passes, strict=True))
        if task.target.is_sampled:
            tasks = [member.tasks[target] for member in self.members]
            scores = [member.tasks[target].conditioned(own.logits[target]) for member, own in pairs]
            first, members = scores[0], list(zip(scores, columns, tasks, strict=True))
            queries, rows = first.queries.float(), torch.arange(len(first))
            return _MeanScores(first.head, queries, rows, first.history, members, task), None
        values = [_values(member, own, task.target) for member, own in pairs]
        total = torch.zeros(len(values[0]), task.target.head_size, dtype=torch.float64)
        for own, places in zip(values, columns, strict=True):
            total[:, places] += own
        mean = (total / len(values)).to(values[0].dtype)
        return task.logits_of(mean).to(passes[0].logits[target].device), None

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        """The members' embeddings, end to end."""
        check_alike(self.members, [own.arrays for own in of_members(batch)], depth)
        pairs = zip(self.members, of_members(batch), strict=True)
        return np.hstack([member.embed(own, depth) for member, own in pairs])

    def surprise(self, batch: KeyedBatch, target: str) -> np.ndarray:
        """That of the mean of the chances which the members' own surprises stand for."""
        pairs = zip(self.members, of_members(batch), strict=True)
        each = torch.from_numpy(np.stack([member.surprise(own, target) for member, own in pairs]))
        return np.log(len(each)) - (-each).logsumexp(0).numpy()

    def reasons(
        self, batch: KeyedBatch, target: str, count: int, label: str | None, rows: np.ndarray | None
    ) -> list[list["Reason"]]:
        check_alike(self.members, [own.arrays for own in of_members(batch)], depth=1)
        return super().reasons(batch, target, count, label, rows)

    def attention_of(self, batches: Sequence[Arrays]) -> dict[int, np.ndarray]:
        """At each depth, the mean of the members that have an attention pool there."""
        each = [one.attention_of([own]) for one, own in zip(self.members, batches, strict=True)]
        depths = sorted({depth for weights in each for depth in weights})
        for depth in range(1, 1 + max(depths, default=0)):
            check_alike(self.members, batches, depth)
        return {at: np.mean([own[at] for own in each if at in own], 0) for at in depths}


def _values(member: TrainedModel, own: Pass, joint: Target) -> Tensor:
    """A member's probabilities, or its numbers and then any quantiles. A wait's are in `joint`'s bins."""
    name, target = joint.name, member.schema.targets[joint.name]
    values, *_, details = member.outputs([own], rows={name: None})[name]
    if isinstance(target, WaitTarget) and isinstance(joint, WaitTarget):
        values = target.bins.rebinned(values, joint.bins.edges)
    return torch.from_numpy(values if details is None else np.hstack([values, details]))


def _joint_target(tasks: Sequence[Task]) -> Target:
    """Its classes are in the order that training gives them, and its counts are the members' mean."""
    targets, counts = [task.target for task in tasks], Counter[str]()
    first = targets[0]
    if isinstance(first, WaitTarget):
        waits = _with_joint_bins(targets)
        return waits.updated(outputs=len(waits.bins.usual))
    if isinstance(first, NextItemTarget) and first.bins:
        first = first.updated(bins=_with_joint_bins(targets).bins)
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


def _with_joint_bins(targets: Sequence[Any]) -> Any:
    """The bins have every member's edges, as far as all of them look. So their mean loses nothing."""
    shortest = min(targets, key=lambda target: target.bins.edges[-1])
    edges = sorted({edge for target in targets for edge in target.bins.edges})
    edges = [edge for edge in edges if edge <= shortest.bins.edges[-1]]
    each = [one.bins.rebinned(np.array([one.bins.usual]), edges)[0] for one in targets]
    return shortest.updated(
        bins=shortest.bins.updated(edges=edges, usual=np.mean(each, 0).tolist())
    )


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


@dataclass(frozen=True)
class _MeanScores(SetScores):
    """The mean of the members' scores for a next set or item, computed a few targets at a time.

    No class is a repeat here, since each member has scored its own repeats.

    Attributes:
        members: for each, its scores, the ensemble's place of each of its classes, and its task.
    """

    members: Sequence[tuple[Any, Tensor, Task]]
    task: Task

    ways = (0,)  # Each member has mixed its own.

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

    def wait_outputs(self, classes: np.ndarray, way: int) -> Tensor:
        """With `task.timed`: the members' waits for some classes, weighed by their chances of those."""
        joint, waits, logits = self.task, [], []
        assert isinstance(joint, NextItemTask)
        assert joint.hazards
        assert joint.target.bins
        for whole, columns, task in self.members:
            assert isinstance(task, NextItemTask)
            assert task.target.bins
            scores, unknown = whole[self.rows], task.target.outputs
            places = np.full(self.outputs + 1, unknown)
            places[columns] = np.arange(unknown)
            own = places[classes]
            chances = task.wait_chances(scores, own).cpu().double().numpy()
            waits.append(task.target.bins.rebinned(chances, joint.target.bins.edges))
            found = scores.at(torch.from_numpy(own.clip(max=unknown - 1))[:, None])[:, 0].cpu()
            # The logit is finite, so that a class that no member knows has the plain mean.
            logits.append(found.masked_fill(torch.from_numpy(own == unknown), -1e9))
        shares = torch.stack(logits).softmax(0)[..., None]
        mean = (shares * torch.from_numpy(np.stack(waits))).sum(0)
        return self.sent(joint.hazards.outputs_of(mean).to(self.queries.dtype))

    @cached_property
    def _logits(self) -> Tensor:
        return self.task.logits_of(self._totals[0] / len(self.members))

    @cached_property
    def _totals(self) -> tuple[Tensor, Tensor]:
        """The members' probabilities, added up; and whether the ranking may have each class."""
        total = self.queries.new_zeros(len(self), self.outputs)
        is_allowed = torch.zeros_like(total, dtype=torch.bool)
        for whole, columns, _ in self.members:
            scores = whole[self.rows]
            for rows, first, logits in scores._blocks():
                classes = self.sent(columns[first:][: logits.shape[1]])
                total[rows, classes] += scores.head.probabilities(logits.float())
                is_allowed[rows, classes] |= ~scores.shortlisted(rows, first, logits).isneginf()
        return total, is_allowed
