"""What a source holds that training did not prepare the model for, added up over its blocks.

`_profile.py` has the statistics that only many samples show, and loads once there are so many.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from hiernn.data._parse.matching import Matcher
from hiernn.data._plain import Plain
from hiernn.data._samples import Stored
from hiernn.errors import HiernnError, abridge

if TYPE_CHECKING:
    from hiernn.data._dataset import Dataset
    from hiernn.data._profile import Profiler

_log = logging.getLogger(__name__)

FEWEST_COMPARED = 20  # samples

_EXAMPLES = 3
_NEGLIGIBLE = 0.01


class Spread(Plain):
    """One statistic of so many `samples`. It has a few rounded numbers, and no sample's own.

    Attributes:
        shares: that of some marks; or those of some numbers below each of `edges`, then above each.
        sizes: some quantiles of the numbers' magnitudes, if they have units.
    """

    samples: int
    edges: list[float]
    shares: list[float]
    sizes: list[float]


Profile = dict[str, Spread]


class Move(NamedTuple):
    """How a statistic of an input differs from training's. `factor` is given for other units."""

    what: str
    moved: Literal["no", "some", "far"]
    distance: float
    text: str
    factor: float | None


class Drift(NamedTuple):
    """It reads as "has 3 `what` (1.5% of 200), such as `examples`. `fate`".

    Attributes:
        usual_share: above this share of the `total` it is a warning, and otherwise a note. If some
            are usual, a negligible share is not mentioned.
    """

    what: str
    fate: str
    found: int
    total: int
    examples: Sequence[str] = ()
    usual_share: float = 0.0

    def log(self, source: str, move: Move | None = None) -> None:
        """A `move` from training's own share takes the place of `usual_share`."""
        what, fate, found, total, examples, usual_share = self
        if usual_share and found < _NEGLIGIBLE * total:
            return
        such_as = f", such as {abridge(examples)}" if examples else ""
        is_far = move.moved == "far" if move else found > max(usual_share, _NEGLIGIBLE) * total
        _log.log(
            logging.WARNING if is_far else logging.INFO,
            f"{source} has {found:,} {what} ({found / total:.1%} of {total:,}){such_as}. {fate}.",
        )


class DriftLog:
    """Given a model's `profile`, it also compares with that the datasets which it is to `watch`."""

    def __init__(self, drifts: Iterable[Drift] = (), profile: Profile | None = None) -> None:
        self._profile, self._waiting = profile or {}, list["Dataset"]()
        self._profiler: Profiler | None = None
        self._by_what: dict[str, Drift] = {}
        self._totals = Counter[str]()  # Most of a stream's updates add only to these.
        self._next_logged: dict[str, int] = {}
        self.add(drifts)

    def add(self, drifts: Iterable[Drift]) -> None:
        for new in drifts:
            self._totals[new.what] += new.total
            if new.found:
                old = self._by_what.get(new.what) or new._replace(found=0)
                examples = list(dict.fromkeys([*old.examples, *new.examples]))[:_EXAMPLES]
                found = old.found + new.found
                self._by_what[new.what] = new._replace(found=found, examples=examples)

    def watch(self, dataset: "Dataset") -> None:
        if not (self._profile and len(dataset)):
            return
        self._waiting.append(dataset)
        if not self._profiler and sum(map(len, self._waiting)) >= FEWEST_COMPARED:
            from hiernn.data._profile import Profiler  # noqa: PLC0415

            self._profiler = Profiler()
        while self._profiler and self._waiting:
            self._profiler.add(self._waiting.pop())

    def log(self, source: str) -> None:
        """Numbers that are plainly in other units are refused."""
        found = self._profiler.moves(self._profile) if self._profiler else []
        for move in (move for move in found if move.factor):
            raise HiernnError(
                f"The {source}'s {move.text} Convert them, or if they are right, set "
                "check_drift=false."
            )
        moves = {move.what: move for move in found}
        for what, drift in self._by_what.items():
            drift._replace(total=self._totals[what]).log(source, moves.pop(what, None))
        if far := [move.text for move in moves.values() if move.moved == "far"]:
            listed = "\n  ".join(far[:_EXAMPLES])
            _log.warning(
                f"{source} has drifted, and hiernn drift lists all that moved:\n  {listed}"
            )

    def log_growth(self, source: str) -> None:
        """For a source with no end: logs each count when it begins, and when it has grown tenfold."""
        for what, drift in list(self._by_what.items()):
            if drift.found >= self._next_logged.get(what, 1):
                self._next_logged[what] = 10 * drift.found
                drift._replace(total=self._totals[what]).log(source)


def commonest(counts: np.ndarray, is_chosen: np.ndarray) -> list[int]:
    """The codes of a few examples."""
    (codes,) = (counts * is_chosen).nonzero()
    if len(codes) > 1:
        codes = codes[(-counts[codes]).argsort(kind="stable")[:_EXAMPLES]]
    return codes.tolist()


def shown(name: str) -> str:
    return repr(name if len(name) <= 40 else name[:37] + "...")


def respellings(name: str, stored: Stored, counts: np.ndarray, matcher: Matcher) -> Drift:
    """The values of the column `name` that match only loosely. `counts` are those of its codes."""
    names = stored.dictionary
    found = matcher.respelled(names)
    is_loose = np.fromiter(map(found.__contains__, names), bool, len(names))
    return Drift(
        f"values of '{name}' that training spelled another way",
        "They are read as in training",
        int(counts[:-1][is_loose].sum()),
        int(counts.sum()),
        [
            f"{shown(names[code])} for {shown(found[names[code]])}"
            for code in commonest(counts[:-1], is_loose)
        ],
        usual_share=1.0,
    )
