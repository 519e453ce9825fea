"""Formats 1 and 2 stored no membership, and knew a source by the files of its store.

Such a run's membership is drawn here as it was drawn then. Its next checkpoint holds the result.
"""

import json
import re
import zlib
from collections.abc import Iterator
from hashlib import sha256
from itertools import product
from typing import Any

import numpy as np

from hiernn.data import (
    PART_SPELLINGS,
    DataSettings,
    DataState,
    Members,
    Membership,
    Part,
    Samples,
    Store,
    are_times,
    content_hashes,
    hash_names,
    hold_out,
    look_like_dates,
    mix,
    threshold,
)

_TIME_WORDS = r"(?i:time|stamp|date|year|quarter|month|week|day|hour|period)"


class Format2State(DataState):
    def is_source(self, name: str, store: Store) -> bool:
        return self.fingerprints.get(name) == _fingerprint(store.manifest.checksums)

    def membership_in(
        self, store: Store, pool: Samples, settings: DataSettings, seed: int
    ) -> Membership | None:
        """It is today's draw, but that cutoffs played no part, and that it guessed what numbers mean."""
        pool = pool.only(pool.columns.keys() - {"cutoffs"})
        if "split.number" in pool.columns:
            numbers, name = pool.column("split.number"), settings.split_by or ""
            known = np.unique(numbers[np.isfinite(numbers)])
            are_likely = ((known >= 1900) & (known <= 2100)).all() or re.search(_TIME_WORDS, name)
            is_time = are_times(numbers, has_folds=bool(settings.folds)) or (
                not settings.folds and (are_likely or look_like_dates(known))
            )
            whole = store.samples.column("split.number")
            column = ("split.time", whole) if is_time else ("split.group", (whole + 0).view("u8"))
            pool = pool.only(pool.columns.keys() - {"split.number"})
            pool = pool.beside({column[0]: Part("0", column[1])})
        return hold_out(store, pool, settings, seed)


class Format1State(DataState):
    """Format 1 held out whole samples, without stratifying, and had one column for `data.split_by`."""

    def is_source(self, name: str, store: Store) -> bool:
        return bool(self._matching(name, store))

    def membership_in(
        self, store: Store, pool: Samples, settings: DataSettings, seed: int
    ) -> Membership | None:
        if not (matching := self._matching("train", store)):
            return None
        if (column := matching[0]) is not None:
            places = column[pool.spans["0"].starts]
        else:
            places = (
                pool.column("key") if store.manifest.has_ids else content_hashes(pool, "content")
            )
        is_time = places.dtype.kind == "f"
        places = places if is_time else mix(places, seed)
        is_left = np.ones(len(pool), bool)
        held_out = {}
        if settings.folds:
            is_left = np.unique(places, return_inverse=True)[1] % settings.folds != settings.fold
            held_out["test"] = Members.of(
                pool, ~is_left, f"fold {settings.fold} of {settings.folds}"
            )
        if settings.val is None and settings.val_fraction:
            is_val = is_left & (places >= threshold(places[is_left], settings.val_fraction))
            origin = (
                f"the latest samples by '{settings.split_by}'" if is_time else "drawn at random"
            )
            held_out["val"], is_left = Members.of(pool, is_val, origin), is_left & ~is_val
        return {"train": Members.of(pool, is_left), **held_out}

    def _matching(self, name: str, store: Store) -> list[np.ndarray | None]:
        """The column of `data.split_by` that gives the stored fingerprint, if any does."""
        checksums = {
            file: checksum
            for file, checksum in store.manifest.checksums.items()
            if not file.startswith(("split.", "groups."))
        }
        for column in _format_1_columns(store.samples):
            own = {} if column is None else {"split": zlib.crc32(column.tobytes())}
            if _fingerprint(checksums | own) == self.fingerprints.get(name):
                return [column]
        return []


def _format_1_columns(samples: Samples) -> Iterator[np.ndarray | None]:
    """What that column may have held: times, or hashes of names. Numbers and parts were names."""
    name = next((name for name in samples.columns if name.startswith("split.")), None)
    yield (values := samples.column(name) if name else None)
    if values is None or name == "split.group":
        return
    distinct, places = np.unique(values, return_inverse=True)
    if name == "split.part":
        each = [[word for word, part in PART_SPELLINGS.items() if part == one] for one in distinct]
        for words, case in product(
            product(*(one or [""] for one in each)), ("lower", "upper", "title")
        ):
            yield hash_names(getattr(word, case)() for word in words)[places]
    else:
        yield hash_names(f"{one:.16g}" if np.isfinite(one) else "" for one in distinct)[places]


def _fingerprint(checksums: dict[str, int]) -> str:
    counted = {
        name: checksum
        for name, checksum in checksums.items()
        if name not in ("inputs", "opening") and not re.search(r"^uncut\.|\.shown$", name)
    }
    return sha256(json.dumps(counted, sort_keys=True).encode()).hexdigest()


def upgraded_hashes(state: dict[str, Any]) -> dict[str, Any]:
    """An id alone now marks a sample as learned only together with a cutoff."""
    for record in filter(None, [state.get("trained_on"), *state.get("inherited", ())]):
        ids, openings = record.pop("ids"), record["openings"]
        record |= {"openings": openings if len(openings) else ids, "ends": ids[:0], "targets": []}
    return state


def state_of(fingerprints: dict[str, str]) -> DataState:
    """For the fingerprints in a search's record, which does not say what format it has."""
    is_old = any(len(fingerprint) == 64 for fingerprint in fingerprints.values())
    return (Format2State if is_old else DataState)(fingerprints=fingerprints)
