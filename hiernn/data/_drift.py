"""What a source holds that training did not prepare the model for, added up over its blocks."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hiernn.data._parse.matching import Matcher
from hiernn.data._samples import Stored
from hiernn.errors import abridge

_log = logging.getLogger(__name__)

_EXAMPLES = 3
_NEGLIGIBLE = 0.01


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

    def log(self, source: str) -> None:
        what, fate, found, total, examples, usual_share = self
        if usual_share and found < _NEGLIGIBLE * total:
            return
        such_as = f", such as {abridge(examples)}" if examples else ""
        _log.log(
            logging.WARNING if found > max(usual_share, _NEGLIGIBLE) * total else logging.INFO,
            f"{source} has {found:,} {what} ({found / total:.1%} of {total:,}){such_as}. {fate}.",
        )


class DriftLog:
    def __init__(self, drifts: Iterable[Drift] = ()) -> None:
        self._by_what: dict[str, Drift] = {}
        self._next_logged: dict[str, int] = {}
        self.add(drifts)

    def add(self, drifts: Iterable[Drift]) -> None:
        for new in drifts:
            old = self._by_what.get(new.what, new._replace(found=0, total=0))
            self._by_what[new.what] = new._replace(
                found=old.found + new.found,
                total=old.total + new.total,
                examples=list(dict.fromkeys([*old.examples, *new.examples]))[:_EXAMPLES],
            )

    def log(self, source: str) -> None:
        for drift in self._by_what.values():
            if drift.found:
                drift.log(source)

    def log_growth(self, source: str) -> None:
        """For a source with no end: logs each count when it begins, and when it has grown tenfold."""
        for what, drift in list(self._by_what.items()):
            if drift.found >= self._next_logged.get(what, 1):
                self._next_logged[what] = 10 * drift.found
                drift.log(source)


def commonest(counts: np.ndarray, is_chosen: np.ndarray) -> list[int]:
    """The codes of a few examples."""
    codes = np.flatnonzero(is_chosen & (counts > 0))
    return codes[np.argsort(-counts[codes], kind="stable")[:_EXAMPLES]].tolist()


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
