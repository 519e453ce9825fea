"""An ensemble that predicts from raw records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from hiernn.data import KeyedBatch, Outputs, Source
from hiernn.errors import HiernnError
from hiernn.inference._ensemble.committee import Committee, Shares
from hiernn.inference._ensemble.shares import Supply
from hiernn.inference._model import Rows
from hiernn.inference._predictor import Predictor
from hiernn.inference._records import RecordPredictor
from hiernn.nn import HierarchicalRNN
from hiernn.training import Checkpoint


@dataclass(frozen=True)
class _JointBatch(KeyedBatch):
    shares: Shares


class Ensemble(Predictor):
    """What `hiernn.load` returns for several runs, or for a sweep's folder.

    It predicts the mean of its members' probabilities or numbers. An embedding is theirs, end to end.

    Attributes:
        members: a `Predictor` for each run.
        labels: the classes that any member has.
    """

    def __init__(
        self, checkpoints: Sequence[Checkpoint], trust_code: bool, device: str = "cpu"
    ) -> None:
        self._committee = Committee(checkpoints)
        self.members = [Predictor(checkpoint, trust_code, device) for checkpoint in checkpoints]
        first, schema = self.members[0], self._committee.schema
        RecordPredictor.__init__(self, first._name, schema, first._reading, trust_code)

    @property
    def network(self) -> HierarchicalRNN:
        raise _for_one_model("network")

    @network.setter
    def network(self, network: HierarchicalRNN) -> None:
        raise _for_one_model("network")

    def importance(self, *args: object, **kwargs: object) -> NoReturn:
        raise _for_one_model("importance")

    def stream(self, *args: object, **kwargs: object) -> NoReturn:
        raise _for_one_model("stream")

    def _reasons(self, *args: object, **kwargs: object) -> NoReturn:
        raise _for_one_model("explain")

    def _outputs(self, keyed: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        assert isinstance(keyed, _JointBatch)
        return {"": self._committee.outputs(keyed.shares, top_k, rows[""])}

    def _embeddings(self, keyed: KeyedBatch, depth: int) -> np.ndarray:
        assert isinstance(keyed, _JointBatch)
        return np.hstack(
            [np.vstack([piece.embeddings(depth) for piece in own]) for own in keyed.shares]
        )

    def _batches(
        self,
        source: Source,
        changes: Mapping[str, object],
        at: object = None,
        *,
        of_groups: bool = False,
        is_quiet: bool = False,
    ) -> Iterator[KeyedBatch]:
        first, *others = self.members
        supplies = []
        for member in others:
            # A member with the first one's inputs would only repeat its warnings.
            repeats = is_quiet or member._reading["inputs"] == first._reading["inputs"]
            batches = member._batches(source, changes, at, of_groups=of_groups, is_quiet=repeats)
            supplies.append(Supply(member._name, member._model, (one.arrays for one in batches)))
        depths = {self._schema.target_depth, int(of_groups)} - {0}
        for keyed in first._batches(source, changes, at, of_groups=of_groups, is_quiet=is_quiet):
            own = Supply(first._name, first._model, [keyed.arrays])
            counts = {depth: np.diff(keyed.arrays.bounds(depth)) for depth in depths}
            shares = [supply.take(keyed.arrays.ids, counts) for supply in (own, *supplies)]
            yield _JointBatch(**vars(keyed), shares=shares)
        for supply in supplies:
            supply.check_is_spent()


def _for_one_model(name: str) -> HiernnError:
    return HiernnError(
        f"{name} is for one model, not an ensemble. Use one of its runs, which in Python are in `members`."
    )
