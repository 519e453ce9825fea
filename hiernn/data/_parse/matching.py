"""Finding a name among known ones, after another program has respelled it.

The exact spelling always wins. Only a name that is not known is tried in looser and looser forms,
and it matches only if a form points to exactly one known name. So "7" finds "007" after a
spreadsheet has dropped the zeros, but where both are known they stay two names.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import filterfalse, repeat

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ReadLog
from hiernn.data._parse.times import read_dates
from hiernn.errors import HiernnError

NO_MATCH = -1

# Some names, their places, and those that match only loosely.
_Matched = tuple[Sequence[str], list[int], dict[str, str]]

_INVISIBLE = dict.fromkeys(map(ord, "\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{WORD JOINER}\ufeff"))
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([^']*)""")  # A spreadsheet is told so to keep zeros.
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-][0-9]{1,2})?")
_DECIMAL_COMMA = re.compile(r"[+-]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_SPARE_ZEROS = (re.compile(r"[+-]?0[0-9][0-9.]*"), re.compile(r"[+-]?[0-9]*\.[0-9]+0"))
_MAYBE_TIME = re.compile(r"[0-9][-/.][0-9]+[-/.][0-9]|[0-9]:[0-9]{2}|[a-z]{3}.{1,5}[0-9]{2}$")
# Whole numbers and codes like sku-12 are their own forms. A large catalogue has little else.
_SETTLED = re.compile(
    r"(?!(?i:true|false|t|f|yes|no|1)$)(-?[1-9][0-9]*|[A-Za-z_]\w*(-[0-9]+)?)", re.ASCII
)
_TRUTHS = {"true": "true", "false": "false"}
# These stand for truth values only among others of their own sort.
_TRUTH_WORDS = _TRUTHS | {"t": "true", "f": "false", "yes": "true", "no": "false"}
_TRUTH_NUMBERS = _TRUTHS | {
    digit + end: truth
    for digit, truth in zip("10", _TRUTHS, strict=True)
    for end in ("", ".0", ",0")
}


class Matcher:
    """Gives each name its place in `known`, or `NO_MATCH`.

    `others` are names that are known to be none of `known`, however alike they look.
    """

    _last: _Matched = (), [], {}

    def __init__(self, known: Sequence[str], *, others: Iterable[str] = ()) -> None:
        self.known = known
        self._exact = dict.fromkeys(others, NO_MATCH) | {name: at for at, name in enumerate(known)}

    def __getstate__(self) -> dict[str, object]:
        """A pickled model must not carry its last input."""
        return {name: value for name, value in vars(self).items() if name != "_last"}

    def places(self, names: Sequence[str]) -> list[int]:
        return self._matched(names)[1]

    def respelled(self, names: Sequence[str]) -> dict[str, str]:
        """For each name that matches only loosely, the known one."""
        return self._matched(names)[2]

    def is_exact(self, name: str) -> bool:
        return name in self._exact

    def lookalikes(self, names: Sequence[str]) -> list[str]:
        return sorted(self.respelled(names))

    def _matched(self, names: Sequence[str]) -> _Matched:
        """The check for drift and the batch ask about one dictionary in turn, so the last is kept."""
        if (matched := self._last)[0] is not names:
            strangers = list(filterfalse(self._exact.__contains__, names))
            found = self._loosely(strangers) if strangers else {}
            meant = map(found.get, names, names) if found else names
            matched = self._last = names, list(map(self._exact.get, meant, repeat(NO_MATCH))), found
        return matched

    def _loosely(self, names: list[str]) -> dict[str, str]:
        found, forms = {}, self._forms([name for name in names if not _SETTLED.fullmatch(name)])
        for name in names if self._unsettled else forms:
            for strictness, form in enumerate(forms.get(name, (name,) * 3)):
                alike = self._by_form.get((strictness, form), [])
                if self._exact.get(form, NO_MATCH) != NO_MATCH and _SETTLED.fullmatch(form):
                    alike = [*alike, form]
                if form and len(alike) == 1 and not self._adds_zeros(name, alike[0]):
                    found[name] = alike[0]
                if alike:
                    break
        return found

    def _forms(self, names: list[str]) -> dict[str, tuple[str, str, str]]:
        """Each name without padding, then without final zeros, and then as what it means."""
        if not names:
            return {}
        plain = list(map(_plain, names))
        times = _times(plain, self._date_orders)
        return {
            name: (
                text,
                _without_final_zeros(text),
                self._truths.get(text.lower()) or _number(text) or time or text,
            )
            for name, text, time in zip(names, plain, times, strict=True)
        }

    def _adds_zeros(self, name: str, match: str) -> bool:
        """Known names that have spare zeros never lost them, so "007" is then not the known "7"."""
        name, match = _plain(name), _plain(match)
        is_longer = len(name) > len(match) and name != f"{match}.0"
        return is_longer and any(zeros.fullmatch(name) for zeros in self._zeros)

    @cached_property
    def _unsettled(self) -> list[str]:
        return [name for name in self.known if not _SETTLED.fullmatch(name)]

    @cached_property
    def _by_form(self) -> dict[tuple[int, str], list[str]]:
        by_form = defaultdict(list)
        for name, forms in self._forms(self._unsettled).items():
            for key in enumerate(forms):
                by_form[key].append(name)
        return by_form

    @cached_property
    def _zeros(self) -> list[re.Pattern[str]]:
        return [zeros for zeros in _SPARE_ZEROS if any(map(zeros.fullmatch, self._unsettled))]

    @cached_property
    def _truths(self) -> dict[str, str]:
        truths = dict(_TRUTHS)
        for spellings in (_TRUTH_WORDS, _TRUTH_NUMBERS):
            if all(_plain(name).lower() in spellings for name in self.known if name):
                truths |= spellings
        return truths

    @cached_property
    def _date_orders(self) -> np.ndarray:
        """Whether the day first, and whether the month first, reads the most known names."""
        counts = np.isfinite(_readings(self._unsettled)).sum(1)
        return counts == counts.max()


class CaselessMatcher(Matcher):
    """Last of all it tries another case, but not for one letter, or if two known names differ only so."""

    def _loosely(self, names: list[str]) -> dict[str, str]:
        cased = {name: self._by_case.get(name.strip().casefold(), "") for name in names}
        return {name: it for name, it in cased.items() if len(it) > 1} | super()._loosely(names)

    @cached_property
    def _by_case(self) -> dict[str, str]:
        by_case = {name.casefold(): name for name in self.known}
        return by_case if len(by_case) == len(self.known) else {}


class KeyMatcher:
    """Matches one table's keys with another's, a block at a time.

    A known key goes to only one spelling: if "7" has its row, then "007" is someone else.
    """

    def __init__(self, known: Sequence[str]) -> None:
        self._matcher = CaselessMatcher(known)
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

    def report(self, table: str, log: ReadLog) -> None:
        """Call this after the last block. A key may have turned up after a lookalike took its row."""
        for known in sorted(self._taken & self._respelled.keys())[:1]:
            raise HiernnError(
                f"The data has both the keys '{self._respelled[known]}' and '{known}', but {table} "
                "has only the second. Give each a row there, with an empty label if it has none."
            )
        for known, key in list(self._respelled.items())[:1]:
            what = f"keys that {table} spells another way, such as {key!r} for {known!r}"
            log.note(what, len(self._respelled))


def _plain(name: str) -> str:
    """Without padding, invisible characters, or Unicode's variants of a character."""
    name = " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).split())
    wrapped = _KEPT_AS_TEXT.fullmatch(name)
    return (wrapped[1] or wrapped[2] or name) if wrapped else name


def _without_final_zeros(name: str) -> str:
    has_decimals = "." in name and "e" not in name.lower() and _NUMBER.fullmatch(name)
    return name.rstrip("0").rstrip(".") if has_decimals else name


def _number(name: str) -> str | None:
    if _DECIMAL_COMMA.fullmatch(name):
        name = name.replace(",", ".")
    elif _THOUSANDS.fullmatch(name):
        name = name.replace(",", "")
    if not _NUMBER.fullmatch(name):
        return None
    # A fraction may have been through float32, which can tell cents apart up to this size.
    if 1e-30 < abs(number := Decimal(name)) < 100_000 and number % 1:
        return str(float(np.float32(number)))
    return _without_final_zeros(f"{number:f}")


def _readings(names: Sequence[str]) -> np.ndarray:
    """Seconds with the day first and with the month first, and NaN for a name that is no time."""
    seconds = np.full((2, len(names)), np.nan)
    if places := [at for at, name in enumerate(names) if _MAYBE_TIME.search(name.lower())]:
        readings = read_dates(pa.array([names[at] for at in places]))
        both = [readings.seconds["dmy"], readings.seconds["mdy"]]
        # A month or a quarter is not the same name as its first day.
        seconds[:, places] = np.where(readings.is_period, np.nan, both)
    return seconds


def _times(names: Sequence[str], is_likely: np.ndarray) -> list[str | None]:
    """A date that reads two ways takes the likely order, if only one is."""
    if not any(_MAYBE_TIME.search(name.lower()) for name in names):
        return [None] * len(names)
    seconds = _readings(names)
    ways = np.where(np.isfinite(seconds[is_likely]).any(0) & ~is_likely[:, None], np.nan, seconds)
    return [
        f"\0{early}" if early == late else None
        for early, late in zip(np.fmin(*ways), np.fmax(*ways), strict=True)
    ]
