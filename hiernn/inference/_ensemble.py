"""Several trained models that answer as one, with the mean of their answers.

Each member reads the source with its own formats and vocabularies. The samples come in one order,
but a member with other inputs cuts them into batches at other places.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, groupby, islice, repeat, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from hiernn.data import END, Arrays, KeyedBatch, NextItemTarget, Outputs, Schema, Target
from hiernn.errors import HiernnError
from hiernn.inference._members import check_agreement
from hiernn.inference._model import Model, Query, Rows, finite
from hiernn.inference._trained import TrainedModel
from hiernn.nn import BLOCK_TARGETS, ScoredRepeats, SetScores
from hiernn.tasks import Calibration, Task
from hiernn.training import Checkpoint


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

    def trained(self, feature: str) -> NoReturn:
        raise HiernnError(
            f"{feature} is for one model, not an ensemble. Use one of its runs, which in Python "
            "are in `members`."
        )

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        first, *others = self.members
        of_first, *of_others = self._readings(query._replace(at=self.times(query.at)))
        pairs = zip(others, of_others, strict=True)
        samples = [_samples(member, (batch.arrays for batch in own)) for member, own in pairs]
        for batch in of_first:
            everyone = [_samples(first, [batch.arrays]), *samples]
            pieces = self._lined_up(everyone, batch.arrays, of_groups=query.of_groups)
            yield _JointBatch(**vars(batch), pieces=pieces)
        for member, rest in zip(others, samples, strict=True):
            if next(rest, None):
                raise _misfit(member, "it finds more samples")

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

    @torch.no_grad()
    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        assert isinstance(batch, _JointBatch)
        tensors = batch.pieces[0][0].batch.logits()[1]
        return {
            name: self.tasks[name].decode(self._mean(batch.pieces, name), tensors, None, top_k, own)
            for name, own in rows.items()
        }

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        """The members' embeddings, end to end."""
        assert isinstance(batch, _JointBatch)
        each = [np.vstack([piece.embeddings(depth) for piece in own]) for own in batch.pieces]
        return np.hstack(each)

    def logits(self, batches: Sequence[Arrays]) -> dict[str, Any]:
        """From each member's own batch of the same samples."""
        samples = [_samples(one, [own]) for one, own in zip(self.members, batches, strict=True)]
        pieces = self._lined_up(samples, batches[0])
        return {name: self._mean(pieces, name) for name in self.tasks}

    def _lined_up(
        self, samples: Sequence["_Samples"], arrays: Arrays, *, of_groups: bool = False
    ) -> "list[list[_Piece]]":
        depths = {target.model_depth for target in self.schema.targets.values()} | {int(of_groups)}
        pairs = zip(self.members, samples, strict=True)
        return [_taken(member, own, arrays, depths - {0}) for member, own in pairs]

    def _mean(self, pieces: "list[list[_Piece]]", name: str) -> Any:
        """The logits that a single network would give, if its answers were the members' mean."""
        task, columns = self.tasks[name], self._columns[name]
        answers = [[piece.answers(name) for piece in own] for own in pieces]
        if task.target.is_sampled:
            first = answers[0][0]
            queries = torch.cat([scores.queries for scores in answers[0]]).float()
            members = list(zip(answers, columns, strict=True))
            rows = torch.arange(len(queries))
            return _MeanScores(first.head, queries, rows, first.history, members, task)
        values = [torch.from_numpy(np.concatenate(own)) for own in answers]
        total = torch.zeros(len(values[0]), task.target.head_size, dtype=torch.float64)
        for own, places in zip(values, columns, strict=True):
            total[:, places] += own
        return task.logits_of((total / len(values)).to(values[0].dtype))


def _data_end(model: Model) -> float:
    schedule = model.schema.schedule
    return schedule.data_end if schedule else -np.inf


def _joint_target(tasks: Sequence[Task]) -> Target:
    """Its classes are in the order that training gives them, and its counts are the members' mean."""
    targets, counts = [task.target for task in tasks], Counter[str]()
    first = targets[0]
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
    return torch.tensor([places[name] for name in own.classes] or range(own.head_size))


class _MemberBatch:
    """The network reads it once, however many pieces it is cut into."""

    def __init__(self, model: TrainedModel, arrays: Arrays) -> None:
        self.model, self.arrays = model, arrays
        self.logits = cache(partial(model.logits, arrays))
        self.embeddings = cache(partial(model.embeddings, arrays))


# A member's samples in order: the batch of each, and its place there.
_Samples = Iterator[tuple[_MemberBatch, int]]


class _Piece(NamedTuple):
    """Some consecutive samples of a member's batch."""

    batch: _MemberBatch
    start: int
    stop: int

    def answers(self, name: str) -> Any:
        """A target's probabilities or numbers; or of a next set or item, its `Scores`."""
        model, (logits, batch) = self.batch.model, self.batch.logits()
        target = model.tasks[name].target
        nodes = self._nodes(target.model_depth)
        if target.is_sampled:
            return model.tasks[name].conditioned(logits[name][torch.from_numpy(nodes)])
        outputs = finite(model.decoded(name, logits[name], batch, rows=nodes), self.batch.arrays)
        if outputs.details is None:
            return outputs.values
        return np.hstack([outputs.values, outputs.details])

    def embeddings(self, depth: int) -> np.ndarray:
        return self.batch.embeddings(depth)[self._nodes(depth)]

    def _nodes(self, depth: int) -> np.ndarray:
        bounds = self.batch.arrays.bounds(depth) if depth else range(self.stop + 1)
        return np.arange(bounds[self.start], bounds[self.stop])


@dataclass(frozen=True)
class _JointBatch(KeyedBatch):
    pieces: list[list[_Piece]]  # For each member, those that hold the batch's samples.


def _samples(model: TrainedModel, batches: Iterable[Arrays]) -> _Samples:
    for arrays in batches:
        yield from zip(repeat(_MemberBatch(model, arrays)), range(len(arrays.ids)))


def _taken(model: Model, samples: _Samples, wanted: Arrays, depths: set[int]) -> list[_Piece]:
    """A member's next samples. They must be those that are `wanted`, with as many nodes at `depths`."""
    pieces = []
    for batch, run in groupby(islice(samples, len(wanted.ids)), key=itemgetter(0)):
        places = [place for _, place in run]
        pieces.append(_Piece(batch, places[0], places[-1] + 1))
    ids = (name for batch, start, stop in pieces for name in batch.arrays.ids[start:stop])
    for found, name in zip_longest(ids, wanted.ids):
        if found != name:
            own = "no sample" if found is None else f"the sample '{found}'"
            raise _misfit(model, f"it has {own} in the place of '{name}'")
    for depth in depths:
        sizes = [np.diff(batch.arrays.bounds(depth))[start:stop] for batch, start, stop in pieces]
        theirs, ours = np.concatenate(sizes), np.diff(wanted.bounds(depth))
        for at in np.flatnonzero(theirs != ours)[:1]:
            nodes = f"{theirs[at]} {model.schema.node_name(depth)}s"
            reason = f"it finds {nodes} in the sample '{wanted.ids[at]}', not {ours[at]}"
            raise _misfit(model, reason)
    return pieces


def _misfit(model: Model, reason: str) -> HiernnError:
    return HiernnError(
        f"{model.name} does not read the data as the ensemble's first member does: {reason}."
    )


@dataclass(frozen=True)
class _MeanScores(SetScores):
    """The mean of the members' scores for a next set or item, computed a few targets at a time.

    No class is a repeat here, since each member has scored its own repeats.

    Attributes:
        members: for each, the scores of its pieces, and the ensemble's place of each of its classes.
    """

    members: Sequence[tuple[Sequence[SetScores], Tensor]]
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
        for pieces, columns in self.members:
            start = 0
            for piece in pieces:
                (places,) = ((self.rows >= start) & (self.rows < start + len(piece))).nonzero().T
                scores, start = piece[self.rows[places] - start], start + len(piece)
                for own, first, logits in scores._blocks():
                    classes = columns[first:][: logits.shape[1]]
                    cells = self.sent(places[own, None]), self.sent(classes)
                    total[cells] += piece.head.probabilities(logits.float())
                    is_allowed[cells] |= ~scores.shortlisted(own, first, logits).isneginf()
        return total, is_allowed
