"""Prepared data on disk: a memory-mapped file for each column, and a manifest that vouches for them.

A store holds all of a source's samples, before any split. Its tokens are codes into the source's
own dictionaries and its numbers are raw, so one store serves every seed, fold and vocabulary.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from hiernn._secrets import without_secrets
from hiernn.data._memory import Folder, MappedColumn
from hiernn.data._parse.clock import Coverage
from hiernn.data._plain import Plain
from hiernn.data._samples import (
    CONTENT,
    GROUP_ENDS,
    GROUP_STARTS,
    IDS,
    INPUTS,
    OPENING,
    TIMES,
    UNCUT,
    Part,
    Samples,
)
from hiernn.data._schema import Schema

# Part of every cache key. Raise it when the files change, or what is written into them does.
LAYOUT_VERSION = 7

_MANIFEST = "manifest.json"
_DICTIONARIES = "dictionaries.json"
_COUNTS = "counts."
# These columns follow from the others, or change nothing that a run learns.
_DERIVED = (CONTENT, INPUTS, OPENING, IDS, _COUNTS + IDS, GROUP_STARTS, GROUP_ENDS, *UNCUT.values())


class _ColumnFile(Plain):
    extent: str
    dtype: str
    item_shape: tuple[int, ...]


class Manifest(Plain):
    """`fingerprint` is a hash of the values that were read, whatever files they came from."""

    fingerprint: str
    inferred: Schema
    has_ids: bool
    coverage: Coverage | None = None
    notes: dict[str, int]
    columns: dict[str, _ColumnFile]
    checksums: dict[str, int]


@dataclass(frozen=True)
class Store:
    """`shown` has the columns that are only for people to read, so batches never load them."""

    manifest: Manifest
    samples: Samples
    folder: Folder
    shown: Samples

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint


class StoreWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._columns: dict[str, _ColumnFile] = {}
        self._checksums: dict[str, int] = {}

    def append(self, parts: Mapping[str, Part], counts: Mapping[str, np.ndarray]) -> None:
        sizes = {
            _COUNTS + extent: Part("0", values.astype(np.int64))
            for extent, values in counts.items()
        }
        for name, (extent, values) in {**parts, **sizes}.items():
            self._columns[name] = _ColumnFile(
                extent=extent, dtype=values.dtype.str, item_shape=values.shape[1:]
            )
            self._write(name, np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def finish(
        self,
        inferred: Schema,
        dictionaries: Mapping[str, list[str]],
        notes: Mapping[str, int],
        has_ids: bool,
        coverage: Coverage | None = None,
    ) -> None:
        self._write(_DICTIONARIES, json.dumps(dictionaries).encode())
        read = [
            self._checksums[name]
            for name in self._columns
            if name not in _DERIVED and not _is_shown(name)
        ]
        values = json.dumps([read, list(dictionaries.values())])
        manifest = Manifest(
            fingerprint=sha256(values.encode()).hexdigest()[:32],
            inferred=inferred,
            has_ids=has_ids,
            coverage=coverage,
            notes=without_secrets(notes),
            columns=self._columns,
            checksums=self._checksums,
        )
        text = manifest.model_dump_json()
        (self._folder / _MANIFEST).write_text(f"{zlib.crc32(text.encode())}\n{text}", "utf-8")

    def _write(self, name: str, content: bytes | memoryview) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(content)
        self._checksums[name] = zlib.crc32(content, self._checksums.get(name, 0))


def is_whole(folder: Path) -> bool:
    """Whether `folder` holds a store whose files are all as they were written."""
    try:
        checksum, _, text = (folder / _MANIFEST).read_bytes().partition(b"\n")
        return int(checksum) == zlib.crc32(text) and all(
            _checksum(folder / name) == expected
            for name, expected in Manifest.model_validate_json(text).checksums.items()
        )
    except (OSError, ValueError):
        return False


def open_store(folder: Path) -> Store:
    manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes().partition(b"\n")[2])
    home = Folder(folder)
    columns = {
        name: Part(file.extent, MappedColumn(home, name, file.dtype, file.item_shape).open())
        for name, file in manifest.columns.items()
    }
    names = [name for name in columns if name.startswith(_COUNTS)]
    counts = {name.removeprefix(_COUNTS): np.array(columns.pop(name).values) for name in names}
    dictionaries = json.loads((folder / _DICTIONARIES).read_bytes())
    samples = Samples.of(columns, counts, manifest.inferred.levels, dictionaries)
    read = [name for name in columns if not _is_shown(name)]
    return Store(manifest, samples.only(read), home, samples.only([*filter(_is_shown, columns)]))


def _is_shown(column: str) -> bool:
    return column.endswith(f".{TIMES}")


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
