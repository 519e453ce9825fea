"""Time zones: what their written names mean, and what their clocks read."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import to_numpy

UTC = "UTC"

_ABBREVIATIONS = {
    "-10:00": "HST",
    "-09:00": "AKST",
    "-08:00": "PST AKDT",
    "-07:00": "MST PDT",
    "-06:00": "MDT CST",
    "-05:00": "EST CDT",
    "-04:00": "EDT AST",
    "-03:00": "ADT BRT",
    UTC: "Z UT UTC GMT WET",
    "+01:00": "CET WEST WAT BST IST",
    "+02:00": "CEST EET SAST CAT IST",
    "+03:00": "EEST MSK EAT IDT AST",
    "+05:00": "PKT",
    "+05:30": "IST",
    "+06:00": "BST",
    "+07:00": "WIB",
    "+08:00": "HKT SGT AWST CST",
    "+09:00": "JST KST",
    "+09:30": "ACST",
    "+10:00": "AEST",
    "+10:30": "ACDT",
    "+11:00": "AEDT",
    "+12:00": "NZST",
    "+13:00": "NZDT",
}
# Go, JavaScript and Java follow the offset with a name, which adds nothing to it.
_OFFSET = re.compile(
    r"(?i)(?:Z|UTC|GMT)? ?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?(?::00)?"
    r"(?: [a-z]{3,5}| [+-]\d+| \(.*\)| ?\[.*\])?"
)
_REGION = re.compile(r"\[?[\w-]+(/[\w+-]+){1,2}\]?", re.ASCII)
_UTC_NAMES = re.compile(r"(?i)(Etc/)?(UTC|GMT)|[+-]00:?00|Z\[.*\]")


@lru_cache(maxsize=1024)
def zones_meant(text: str) -> tuple[str, ...]:
    """The zones that the end of a time may stand for, as Arrow names them.

    >>> zones_meant("GMT+0100 (Central European Time)"), zones_meant("CST")
    (('+01:00',), ('-06:00', '+08:00'))
    """
    if offset := _OFFSET.fullmatch(text):
        text = f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    if _UTC_NAMES.fullmatch(text):
        return (UTC,)
    meant = tuple(zone for zone, names in _ABBREVIATIONS.items() if text.upper() in names.split())
    if meant or not (offset or _REGION.fullmatch(text)):
        return meant
    try:
        local_to_utc(np.zeros(1), zone := text.strip("[]"))
    except pa.ArrowInvalid:
        return ()
    return (zone,)


def local_to_utc(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """When a clock in `zone` reads these times. Of a time that it reads twice, the first is taken."""
    if zone in (None, UTC):
        return seconds
    whole = _whole(seconds)
    local = pa.array(whole, pa.timestamp("s"))
    utc = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    return seconds + (to_numpy(utc.view(pa.int64())) - whole)


def utc_to_local(seconds: np.ndarray, zone: str | None) -> np.ndarray:
    """What a clock in `zone` reads at these times."""
    if zone in (None, UTC):
        return seconds
    whole = _whole(seconds)
    local = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone)))
    return seconds + (to_numpy(local.view(pa.int64())) - whole)


def named_to_utc(seconds: np.ndarray, name: str, home: str | None) -> np.ndarray:
    """A `name` of several zones is the one that agrees with `home`. A name of no zone gives NaN."""
    candidates = [local_to_utc(seconds, zone) for zone in (zones_meant(name) if name else [home])]
    if len(candidates) == 1:
        return candidates[0]
    agreements = [np.abs(utc_to_local(utc, home) - seconds) < 1 for utc in candidates]
    return np.select(agreements, candidates, np.nan) if candidates else seconds * np.nan


def _whole(seconds: np.ndarray) -> np.ndarray:
    return np.floor(np.nan_to_num(seconds)).astype(np.int64)
