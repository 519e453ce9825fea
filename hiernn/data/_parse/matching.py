"""Finding a name among known ones, after another program has respelled it.

The exact spelling always wins. Only a name that is not known is tried in looser and looser forms,
and it matches only if a form points to exactly one known name. So "7" finds "007" after a
spreadsheet has dropped the zeros, but where both are known they stay two names.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Journal
from hiernn.data._parse.dates import DateOrder, read_dates
from hiernn.errors import HiernnError

NO_MATCH = -1

# Gives the same value for names that it takes to be the same, and None where it does not apply.
_Form = Callable[[Sequence[str]], Iterable[Hashable]]
_Indexes = list[tuple[_Form, dict[Hashable, int]]]  # each form, with the places of names by it

_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{WORD JOINER}\ufeff"))
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([^']*)""")  # A spreadsheet is told so to keep zeros.
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-][0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"[+-]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_SPARE_ZEROS = (re.compile(r"[+-]?0[0-9][0-9.]*"), re.compile(r"[+-]?[0-9]*\.[0-9]+0"))
_MAYBE_TIME = re.compile(r"[0-9][-/.][0-9]+[-/.][0-9]|[0-9]:[0-9]{2}|[a-z]{3}.{1,5}[0-9]{2}$")
# Two different names of these shapes never match each other: whole numbers, and codes like sku-12.
_SETTLED = re.compile(
    r"0|-?[1-9][0-9]*|(?!(?i:true|false|t|f|yes|no)$)[A-Za-z_]\w*(-[0-9]+)?", re.ASCII
)
_FLOAT32_DIGITS = 7
_TRUTHS = {"true": True, "false": False}
_TRUTH_WORDS = _TRUTHS | {"t": True, "f": False, "yes": True, "no": False}
_TRUTH_NUMBERS = _TRUTHS | {digit + end: digit == "1" for digit in "01" for end in ("", ".0", ",0")}


class Matcher:
    """Gives each name its place in `known`, or `NO_MATCH`.

    Args:
        others: names that are known to be none of `known`, however alike they look.
    """

    def __init__(
        self, known: Sequence[str], *, others: Iterable[str] = (), is_loose: bool = True
    ) -> None:
        self.known = known
        self._exact = dict.fromkeys(others, NO_MATCH) | {name: at for at, name in enumerate(known)}

    def places(self, names: Sequence[str]) -> list[int]:
        places = [self._exact.get(name) for name in names]
        if None not in places:
            return places  # type: ignore[return-value]
        new = [name for name, place in zip(names, places, strict=True) if place is None]
        found = self._loosely(new)
        pairs = zip(names, places, strict=True)
        return [found.get(name, NO_MATCH) if place is None else place for name, place in pairs]

    def is_exact(self, name: str) -> bool:
        return name in self._exact

    def lookalikes(self, names: Iterable[str]) -> list[str]:
        """Those that match only loosely."""
        new = sorted(name for name in names if name not in self._exact)
        return [name for name, at in zip(new, self.places(new), strict=True) if at != NO_MATCH]

    def _loosely(self, names: Sequence[str]) -> dict[str, int]:
        """A large catalogue is nearly all settled names, which need little looking at."""
        unsettled = [name for name in names if not _SETTLED.fullmatch(name)]
        found = self._by_forms(unsettled, self._indexes) if unsettled else {}
        if len(unsettled) < len(names) and self._indexes_of_unsettled:
            settled = list(filter(_SETTLED.fullmatch, names))
            found |= self._by_forms(settled, self._indexes_of_unsettled)
        return found

    def _by_forms(self, names: Sequence[str], indexes: _Indexes) -> dict[str, int]:
        found: dict[str, int] = {}
        left = {name: plain for name in names if (plain := _plain(name))}
        for form, index in indexes:
            for name, value in zip(list(left), form(list(left.values())), strict=True):
                if value in index:
                    found[name] = index[value]
                    del left[name]
        return {name: place for name, place in found.items() if not self._adds_zeros(name, place)}

    def _adds_zeros(self, name: str, place: int) -> bool:
        """Known names that have spare zeros never lost them, so "007" is then not the known "7"."""
        name, match = _plain(name), _plain(self.known[place])
        return len(name) > len(match) and any(
            zeros.fullmatch(name) and name != f"{match}.0" for zeros in self._zeros
        )

    @cached_property
    def _zeros(self) -> list[re.Pattern[str]]:
        known = [_plain(name) for name in self.known if not _SETTLED.fullmatch(name)]
        return [zeros for zeros in _SPARE_ZEROS if any(map(zeros.fullmatch, known))]

    @cached_property
    def _indexes(self) -> _Indexes:
        return self._indexed(range(len(self.known)))

    @cached_property
    def _indexes_of_unsettled(self) -> _Indexes:
        named = enumerate(self.known)
        return self._indexed([place for place, name in named if not _SETTLED.fullmatch(name)])

    def _indexed(self, places: Sequence[int]) -> _Indexes:
        """Each form that applies to some of these known names, the strictest first."""
        known, indexes = [_plain(self.known[place]) for place in places], []
        forms: list[_Form] = [list, _each(_truth, _TRUTHS)]
        forms += [_each(form) for form in (_without_final_zeros, _number, _float32)]
        for truths in (_TRUTH_WORDS, _TRUTH_NUMBERS):
            if all(name.lower() in truths for name in map(_plain, self.known) if name):
                forms.append(_each(_truth, truths))
        forms.append(partial(_times, orders=_likeliest_orders(known)))
        for form in forms:
            index: dict[Hashable, int] = {}
            for place, value in zip(places, form(known), strict=True):
                if value is not None:
                    index[value] = NO_MATCH if value in index else place
            if index:
                indexes.append((form, index))
        return indexes


class KeyMatcher:
    """Matches one table's keys with another's, a block at a time.

    A known key goes to only one spelling: if "7" has its row, then "007" is someone else.
    """

    def __init__(self, known: Sequence[str], *, is_loose: bool = True) -> None:
        self._matcher = Matcher(known)
        self._taken: set[str] = set()
        self._respelled: dict[str, str] = {}  # By known key, the spelling that matched it loosely.

    def matches(self, keys: Sequence[str]) -> list[str]:
        """Each key as the other table spells it, or else as it is."""
        matcher, claims = self._matcher, dict[str, set[str]]()
        self._taken.update(filter(matcher.is_exact, keys))
        for key, place in zip(keys, matcher.places(keys), strict=True):
            if place != NO_MATCH and matcher.known[place] not in self._taken:
                claims.setdefault(matcher.known[place], set()).add(key)
        for known, (key, *rivals) in claims.items():
            if not rivals:
                self._respelled.setdefault(known, key)
        by_key = {self._respelled[known]: known for known in claims.keys() & self._respelled.keys()}
        return [by_key.get(key, key) for key in keys]

    def report(self, table: str, journal: Journal) -> None:
        """Call this after the last block. A key may have turned up after a lookalike took its row."""
        for known in sorted(self._taken & self._respelled.keys())[:1]:
            raise HiernnError(
                f"The data has both the keys '{self._respelled[known]}' and '{known}', but {table} "
                "has only the second. Give each a row there, with an empty label if it has none."
            )
        for known, key in list(self._respelled.items())[:1]:
            what = f"keys that {table} spells another way, such as {key!r} for {known!r}"
            journal.note(what, len(self._respelled))


def _each(form: Callable[..., Hashable], *arguments: object) -> _Form:
    return lambda names: [form(name, *arguments) for name in names]


def _plain(name: str) -> str:
    """Without padding, invisible characters, or Unicode's variants of a character."""
    name = " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).split())
    wrapped = _KEPT_AS_TEXT.fullmatch(name)
    return (wrapped[1] or wrapped[2] or name) if wrapped else name


def _truth(name: str, truths: dict[str, bool]) -> bool | None:
    return truths.get(name.lower())


def _without_final_zeros(name: str) -> str | None:
    if not _NUMBER.fullmatch(name) or "e" in name.lower():
        return None
    return name.rstrip("0").rstrip(".") if "." in name else name


def _number(name: str) -> Decimal | None:
    if _DECIMAL_COMMA.fullmatch(name):
        name = name.replace(",", ".")
    elif _THOUSANDS.fullmatch(name):
        name = name.replace(",", "")
    return Decimal(name) if _NUMBER.fullmatch(name) else None


def _float32(name: str) -> float | None:
    """Only for a fraction that is small enough for float32 to tell it from those a cent away."""
    number = _number(name)
    if number is None or not 1e-30 < abs(number) < 10 ** (_FLOAT32_DIGITS - 2) or not number % 1:
        return None
    return float(np.float32(number))


def _readings(names: Sequence[str]) -> dict[DateOrder, np.ndarray]:
    """By each order of day and month, the seconds of the names that are times and NaN for others."""
    cells = [name if _MAYBE_TIME.search(name.lower()) else None for name in names]
    if not any(cells):
        return {}
    readings = read_dates(pa.array([cell or "?" for cell in cells]))
    # A month or a quarter is not the same name as its first day.
    return {
        order: np.where(readings.is_period, np.nan, seconds)
        for order, seconds in readings.seconds.items()
        if order != "ymd"
    }


def _likeliest_orders(known: Sequence[str]) -> list[DateOrder]:
    counts = {order: np.isfinite(seconds).sum() for order, seconds in _readings(known).items()}
    return [order for order, count in counts.items() if count == max(counts.values())]


def _times(names: Sequence[str], orders: Sequence[DateOrder]) -> list[float | None]:
    """A date that reads two ways takes the `orders` of the known names, if that settles it."""
    readings = _readings(names)
    found = []
    for index in range(len(names)):
        ways = {order: seconds[index] for order, seconds in readings.items()}
        ways = {order: seconds for order, seconds in ways.items() if np.isfinite(seconds)}
        likely = {ways[order] for order in orders if order in ways} or set(ways.values())
        found.append(float(likely.pop()) if len(likely) == 1 else None)
    return found
