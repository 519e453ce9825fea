"""What a checkpoint holds of its run's data. It has no sample's key or values."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from hiernn.data._data_settings import DataSettings
from hiernn.data._plain import Plain
from hiernn.data._samples import Samples
from hiernn.data._splits.hashes import TrainingHashes, as_array
from hiernn.data._store import Store

if TYPE_CHECKING:
    from hiernn.data._splits.splits import Split


def _compressed(numbers: np.ndarray) -> np.ndarray:
    """The steps between rising places are small, and take about a bit each."""
    steps = np.diff(numbers, prepend=0).astype("<i4")
    return np.array(bytearray(zlib.compress(steps.tobytes())))


def _expanded(stored: object) -> np.ndarray:
    try:
        steps = zlib.decompress(as_array(stored, np.uint8).tobytes())
    except zlib.error as error:
        raise ValueError(error) from None
    return np.frombuffer(steps, "<i4").cumsum(dtype=np.int64)


_Compressed = Annotated[np.ndarray, PlainValidator(_expanded), PlainSerializer(_compressed, object)]


class Members(Plain):
    """The samples of the training source that are in one split.

    Attributes:
        places: their places in the source.
        groups: if the split divides samples, then for each member how many groups train, or the
            first group that is scored.
        origin, is_drawn, is_by_time: as in `Split`.
    """

    places: _Compressed
    groups: _Compressed | None
    origin: str
    is_drawn: bool
    is_by_time: bool

    @classmethod
    def of(
        cls,
        pool: Samples,
        is_member: np.ndarray,
        origin: str = "",
        *,
        is_drawn: bool = True,
        is_by_time: bool = False,
        groups: np.ndarray | None = None,
    ) -> Self:
        """`is_member` and `groups` have an entry for each sample of `pool`."""
        return cls.model_construct(
            places=pool.spans["0"].starts[is_member],
            groups=None if groups is None else groups[is_member],
            origin=origin,
            is_drawn=is_drawn,
            is_by_time=is_by_time,
        )

    def are(self, other: "Members | None") -> bool:
        if other is None or not np.array_equal(self.places, other.places):
            return False
        return bool(np.all(self.groups == other.groups))


Membership = dict[str, Members]  # by split


class DataState(Plain):
    """The sources of a run, how it divided the training source, and what the model learned from.

    Attributes:
        fingerprints: that of each split's source.
        tuned_on: the validation samples, if they came from the training source. They chose the
            epoch and the calibration, so they are no test.
        inherited: the training samples of the runs that this one started from.
        until: the time of the last event that the model could have learned from.
    """

    fingerprints: dict[str, str]
    membership: Membership | None = None
    trained_on: TrainingHashes | None = None
    tuned_on: TrainingHashes | None = None
    inherited: list[TrainingHashes] = []
    until: float | None = None

    def after(self, *others: "DataState") -> Self:
        """This state, for a model that also knows what those of other runs learned."""
        records = [
            record
            for run in others
            if run is not self
            for record in (run.trained_on, *run.inherited)
            if record
        ]
        times = [time for time in (self.until, *(run.until for run in others)) if time is not None]
        return self.updated(inherited=[*self.inherited, *records], until=max(times, default=None))

    def is_source(self, name: str, store: Store) -> bool:
        """Whether `store` holds what the source of the split `name` held."""
        return self.fingerprints.get(name) == store.fingerprint

    def changed(self, splits: Mapping[str, "Split"]) -> list[str]:
        """The splits that only the run has, that only `splits` has, or whose source has changed."""
        same = {name for name, split in splits.items() if self.is_source(name, split.store)}
        return [name for name in dict.fromkeys([*splits, *self.fingerprints]) if name not in same]

    def membership_in(
        self, store: Store, pool: Samples, settings: DataSettings, seed: int
    ) -> Membership | None:
        """The run's membership, if `store` is its training source. The rest is as for `hold_out`."""
        return self.membership if self.is_source("train", store) else None
