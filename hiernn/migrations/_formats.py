"""Format 2's formats had switches for older models. Their effect becomes ordinary values."""

import re
from typing import Any

from hiernn.data import USUAL

_Stored = dict[str, Any]

# How format 1 split text. Each substitution is applied in turn, and a NUL then divides the pieces.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowel signs
_LETTER = rf"[\pL\pN_{_MARKS}]"
_SPACE = r"[\s\x1c-\x1f]"
_BREAK = r"\r\n?|<[bB][rR] ?/?>"
_FORMAT_1_RULES = {
    "sentences": [
        (r"\x00", ""),
        (r"(?a)\b((?:Mr|Mrs|Ms|Dr|Prof|St|Jr|vs|e\.g|i\.e|al|Fig|[A-HJ-Z])\.) ", "\\1\xa0"),
        (r"""([.!?…]+["'”)\]]*)[ \t]+|([。\uff01\uff1f]+)""", "\\1\\2\n"),
        (_BREAK, "\n"),
        (rf"^{_SPACE}+|{_SPACE}*(\n|\Z){_SPACE}*", "\0"),
    ],
    "words": [
        (r"\x00", ""),
        ("Σ", "\N{GREEK SMALL LETTER SIGMA}"),
        (_BREAK, " "),
        (r"[^\pL\pN\pM]|\p{Han}|\p{Hiragana}|\p{Katakana}", r" \g<0> "),
        (r"(\pL) ' (\pL)", r"\1'\2"),
        (f"{_SPACE}+", "\0"),
    ],
    "written words": [
        (rf"({_LETTER}+(?:['\u2019]{_LETTER}+)*|\n|[^\s\x1c-\x1f])|.", "\\1\0"),
    ],
}


def upgrade_formats(stored: object) -> None:
    """Formats lie in fields, targets, outcomes and the table's layout, so all of a schema is searched."""
    if isinstance(stored, dict):
        known = stored.get("vocabulary") or stored.get("classes")
        if known and stored.get("format") == {} and stored.get("kind") != "text":
            stored["format"] = _keeping(known)
        _upgrade_format(stored)
        stored = list(stored.values())
    for part in stored if isinstance(stored, list | tuple) else ():
        if not isinstance(part, str | float | int):
            upgrade_formats(part)


def _keeping(names: list[str]) -> _Stored:
    """Format 1 took a declared string as it was, so it may know names that a CSV cell never gave."""
    return {
        "literal": [name for name in USUAL if name in names],
        "drops_point_zero": not any(re.fullmatch(r"-?\d+\.0", name) for name in names),
        "lowers_truths": {"True", "TRUE", "False", "FALSE"}.isdisjoint(names),
    }


def _upgrade_format(stored: _Stored) -> None:
    # A table's columns are keys of dicts too, but only a format has these with such values.
    if isinstance(stored.get("spares_strings"), bool):
        del stored["spares_strings"], stored["is_loose"]
    if isinstance(stored.get("finds_epochs"), bool):
        stored |= stored.pop("numbers", {})
        if not stored.pop("finds_epochs"):
            stored["units"] = ["digits"]
        if not stored.pop("finds_year_first"):
            stored["orders"] = ["dmy", "mdy"]
    if stored.get("rules") in ("unicode", "format1") and stored.pop("rules") == "format1":
        stored["rewrites"] = _FORMAT_1_RULES
