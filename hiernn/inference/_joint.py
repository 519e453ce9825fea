"""How an ensemble's members read one source side by side, and how their outputs line up.

Each member reads with its own formats and vocabularies, and so has batches of its own. An export
reads in the same way, so this module imports no torch.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from hiernn.data import Arrays, KeyedBatch, Target
from hiernn.errors import HiernnError
from hiernn.inference._model import InputReader, JointBatch, Query


def joint_batches(members: Sequence[InputReader], query: Query) -> Iterator[KeyedBatch]:
    """A batch ends wherever that of any member does."""
    # A single pass keeps a history's cutoffs in one batch, so all members make it, or none does.
    is_mixed = len({member.schema.is_single_pass for member in members}) > 1
    query = query._replace(at=members[0].times(query.at), of_groups=query.of_groups or is_mixed)
    readings = _readings(members, query)
    current: list[Any] = [next(reading, None) for reading in readings]
    starts = np.zeros(len(readings), np.int64)
    while all(current):
        sizes = np.array([len(batch.arrays.ids) for batch in current])
        stops = starts + min(sizes - starts)
        parts = list(map(KeyedBatch.part, current, map(slice, starts, stops)))
        yield JointBatch(**vars(parts[0]), of_members=parts)
        starts = stops % sizes
        for place in np.flatnonzero(starts == 0):
            current[place] = next(readings[place], None)
    for member, rest in zip(members, current, strict=True):
        if bool(rest) != bool(current[0]):
            raise _misfit(member, f"it finds {'more' if rest else 'fewer'} samples")


def _readings(members: Sequence[InputReader], query: Query) -> list[Iterator[KeyedBatch]]:
    """Each member's batches. The one whose training data ends last decides the default time."""
    leader = max(members, key=_data_end)
    led = leader.batches(query)
    if not query.at and np.isfinite(_data_end(leader)):
        batch = next(led)
        led, at = chain([batch], led), batch.sample_keys["cutoff"][0].as_py()
        query = query._replace(at=at)
    readings = []
    for member in members:
        # A member with the leader's inputs would only repeat its warnings.
        is_quiet = query.is_quiet or member.reading["inputs"] == leader.reading["inputs"]
        own = query._replace(is_quiet=is_quiet)
        readings.append(led if member is leader else member.batches(own))
    return readings


def _data_end(member: InputReader) -> float:
    schedule = member.schema.schedule
    return schedule.data_end if schedule else -np.inf


def check_alike(members: Sequence[InputReader], batches: Sequence[Arrays], depth: int) -> None:
    """The members' batches must have the same samples, with the same nodes at `depth`."""
    first = batches[0]
    for member, own in zip(members[1:], batches[1:], strict=True):
        for found, name in zip_longest(own.ids, first.ids):
            if found != name:
                sample = "no sample" if found is None else f"the sample '{found}'"
                raise _misfit(member, f"it has {sample} in the place of '{name}'")
        if depth and not have_one_order([members[0], member]):
            raise _misfit(member, "it has another data.order_by")
        theirs, ours = np.diff(own.bounds(depth)), np.diff(first.bounds(depth))
        for at in np.flatnonzero(theirs != ours)[:1] if depth else ():
            nodes = f"{theirs[at]} {member.schema.node_name(depth)}s"
            reason = f"it finds {nodes} in the sample '{first.ids[at]}', not {ours[at]}"
            raise _misfit(member, reason)


def have_one_order(members: Sequence[InputReader]) -> bool:
    return len({str(member.reading.get("order_by")) for member in members}) == 1


def _misfit(member: InputReader, reason: str) -> HiernnError:
    return HiernnError(
        f"{member.name} does not read the data as the ensemble's first member does: {reason}."
    )


def joint_columns(own: Target, joint: Target) -> np.ndarray:
    """The ensemble's place of each of a member's outputs."""
    places = {name: place for place, name in enumerate(joint.classes)}
    return np.array([places[name] for name in own.classes] or range(joint.head_size))


def own_columns(own: Target, joint: Target) -> np.ndarray:
    """The member's place of each of the ensemble's classes, or one past its last."""
    places = {name: place for place, name in enumerate(own.classes)}
    return np.array([places.get(name, own.outputs) for name in joint.classes])
