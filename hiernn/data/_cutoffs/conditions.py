"""`future.where`: which events count for a target."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import UNTYPED, first_equal, to_numpy
from hiernn.data._parse.matching import NO_MATCH, Matcher
from hiernn.data._parse.names import NameFormat, sealed
from hiernn.data._plain import Plain
from hiernn.errors import HiernnError, suggest

Where = dict[str, list[str]]  # by column, the patterns of which an event must match one

_FEWEST_SHARING = 3  # A value that fewer keys have may identify them, so no model stores it.


def parse_where(entries: Sequence[str], columns: Collection[str] = ()) -> Where:
    """A condition's column may have colons, so it is the longest of `columns` that begins it."""
    where: Where = {}
    for entry in entries:
        if not re.match(r"[^:]+:.", entry):
            raise ValueError(f"future.where takes entries such as type:purchase, not '{entry}'.")
        names = (name for name in columns if entry.startswith(f"{name}:"))
        name = max(names, key=len, default=entry.partition(":")[0])
        where.setdefault(name, []).append(entry[len(name) + 1 :])
    return where


class Spellings(Plain):
    """How training read a column of `future.where`, so that other spellings of its values count too.

    Attributes:
        names: its `usual_cases` are the patterns whose case does not count.
        matched: the values that are a pattern, or that matched one and that several keys share.
        lookalikes: those that did not, though they look like one that did.
    """

    names: NameFormat = NameFormat(missing=("",))
    matched: list[str] = []
    lookalikes: list[str] = []

    @classmethod
    def of(cls, names: NameFormat, patterns: list[str]) -> Self:
        own = cls(names=names.updated(missing=("",)))
        caseless = [it for it in own._parsed(patterns) if len(it) > 1 and names.usual_cases]
        return cls(names=own.names.updated(usual_cases=tuple(map(sealed, caseless))))

    def keys_by_value(self, cells: pa.DictionaryArray, owners: np.ndarray) -> Counter[str]:
        """How many of the `owners` have each value. `fitted` takes the sum over the whole source."""
        places = to_numpy(cells.indices.fill_null(-1))
        firsts = places[(first_equal(owners, cells) == np.arange(len(places))) & (places >= 0)]
        keys, counts = Counter[str](), np.bincount(firsts, minlength=len(cells.dictionary))
        for value, count in zip(self._parsed(cells.dictionary), counts.tolist(), strict=True):
            keys[value] += count
        return keys

    def fitted(self, name: str, patterns: list[str], keys: Counter[str]) -> Self:
        values, matched = sorted(filter(None, keys)), set()
        for pattern, regex in zip(patterns, self._regexes(patterns), strict=True):
            if not (found := set(filter(regex.fullmatch, values))):
                raise HiernnError(
                    f"No event counts for future.where={name}:{pattern}: no '{name}' matches "
                    f"that. {suggest(pattern, values)}"
                )
            matched |= found
        others, typed = [value for value in values if value not in matched], self._parsed(patterns)
        kept = sorted(
            value for value in matched if value in typed or keys[value] >= _FEWEST_SHARING
        )
        return self.updated(matched=kept, lookalikes=Matcher(kept).lookalikes(others))

    def matches(self, cells: pa.DictionaryArray, patterns: list[str]) -> np.ndarray:
        values = self._parsed(cells.dictionary)
        regexes, matcher = self._regexes(patterns), Matcher(self.matched, others=self.lookalikes)
        found = [
            bool(value) and (place != NO_MATCH or any(one.fullmatch(value) for one in regexes))
            for value, place in zip(values, matcher.places(values), strict=True)
        ]
        return np.array([*found, False])[to_numpy(cells.indices.fill_null(-1))]

    def _parsed(self, values: pa.Array | list[str]) -> list[str]:
        values = pa.array(values, UNTYPED) if isinstance(values, list) else values
        return list(self.names.parse(values).fill_null("").to_pylist())

    def _regexes(self, patterns: list[str]) -> list[re.Pattern[str]]:
        regexes = []
        for name in self._parsed(patterns):
            case = re.IGNORECASE if sealed(name) in self.names.usual_cases else re.NOFLAG
            regexes.append(re.compile(re.escape(name).replace(r"\*", ".*"), re.DOTALL | case))
        return regexes
