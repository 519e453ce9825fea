"""Several targets of one model. Each is a target of its own kind, and this stands for them together."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import SerializeAsAny

from hiernn.data._plain import of_its_kind
from hiernn.data._samples import Stored
from hiernn.data._splits.strata import Strata
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Target


class SeveralTargets(Target):
    """Its depth is that of its deepest member. All that is particular to one is in `Schema.views`."""

    kind: str = "several"
    members: tuple[Annotated[SerializeAsAny[Target], of_its_kind(*TARGETS.values())], ...]

    @classmethod
    def of(cls, members: Sequence[Target]) -> Self:
        return cls(
            members=tuple(members),
            name=", ".join(member.name for member in members),
            depth=max(member.depth for member in members),
            model_depth=max(member.model_depth for member in members),
            shift=members[0].shift,
            outputs=sum(member.outputs for member in members),
            labelled=sum(member.labelled for member in members),
        )

    def strata(self, stored: Stored) -> Strata:
        """Those of the first target. The samples that have only other labels are one more sort."""
        first, *others = (one.strata(Stored(stored.samples, one.owner)) for one in self.members)
        rest = np.setdiff1d(np.concatenate([other.samples for other in others]), first.samples)
        sort = len(first.names) or first.codes.max(initial=-1) + 1
        codes = np.append(first.codes, np.full(len(rest), sort))
        return Strata(np.append(first.samples, rest), codes, first.names)


class TargetsByName(dict[str, Target]):
    """Iterating over it still gives the targets."""

    def nameless(self) -> tuple[Target, ...]:
        own = (one if one.has_column else one.updated(name="") for one in self.values())
        return tuple(own) or (Target(),)

    def __iter__(self) -> Any:
        return iter(self.nameless())

    def __missing__(self, key: str) -> Target:
        if isinstance(key, int):
            return self.nameless()[key]
        if not key and len(self) == 1:
            return next(iter(self.values()))
        raise KeyError(key)

    def __reduce__(self) -> Any:
        return type(self), (list(self.items()),)


class OnlyView(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        return self[""]


def named(targets: Iterable[Target]) -> dict[str, Target]:
    members = [one for target in targets for one in getattr(target, "members", [target])]
    members = [one if one.has_column else one.updated(name=one.kind) for one in members]
    return {one.name: one for one in members if one.kind != "none"}


def stored_by_name(stored: dict[str, Any]) -> dict[str, Any]:
    rest = dict(stored)
    target = rest.pop("target")
    if isinstance(target, dict):
        members = target.get("members", [target])
        return rest | {"targets": named(TARGETS[one["kind"]](**one) for one in members)}
    return rest | {"targets": named([target])}


NextSet, NextToken, Label = TARGETS["next_set"], TARGETS["next_token"], TARGETS["class"]
