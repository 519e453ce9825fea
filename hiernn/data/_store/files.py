"""A store on disk: a raw file per column, and a manifest that vouches for them."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np

from hiernn.data._mapped import Folder, MappedColumn
from hiernn.data._parse.clock import Coverage
from hiernn.data._plain import Plain
from hiernn.data._samples import INPUTS, OPENING, TIMES, Part, Samples
from hiernn.data._schema import Schema

# Part of every cache key. Raise it when the files change, or what is written into them does.
LAYOUT_VERSION = 3

_MANIFEST = "manifest.json"
_DICTIONARIES = "dictionaries.json"
_COUNTS = "counts."


class _ColumnFile(Plain):
    extent: str
    dtype: str
    item_shape: tuple[int, ...]


class Manifest(Plain):
    format_version: int = LAYOUT_VERSION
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

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same samples, wherever their files have moved to."""
        # Training does not depend on these, and stores of the first format lacked them.
        checksums, added = self.manifest.checksums, {INPUTS, OPENING, *self.shown.columns}
        counted = {name: checksums[name] for name in checksums.keys() - added}
        return sha256(json.dumps(counted, sort_keys=True).encode()).hexdigest()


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
            self._write(name, values.tobytes())

    def finish(
        self,
        inferred: Schema,
        dictionaries: Mapping[str, list[str]],
        notes: Mapping[str, int],
        has_ids: bool,
        coverage: Coverage | None = None,
    ) -> None:
        self._write(_DICTIONARIES, json.dumps(dictionaries).encode())
        manifest = Manifest(
            inferred=inferred,
            has_ids=has_ids,
            coverage=coverage,
            notes=dict(notes),
            columns=self._columns,
            checksums=self._checksums,
        )
        text = manifest.model_dump_json()
        (self._folder / _MANIFEST).write_text(f"{zlib.crc32(text.encode())}\n{text}", "utf-8")

    def _write(self, name: str, content: bytes) -> None:
        with (self._folder / name).open("ab") as file:
            file.write(content)
        self._checksums[name] = zlib.crc32(content, self._checksums.get(name, 0))


def open_store(folder: Path) -> Store | None:
    """The store in `folder`, or None if there is none that is whole."""
    try:
        checksum, _, text = (folder / _MANIFEST).read_bytes().partition(b"\n")
        manifest = Manifest.model_validate_json(text)
        if int(checksum) != zlib.crc32(text) or manifest.format_version != LAYOUT_VERSION:
            return None
        if any(
            _checksum(folder / name) != expected for name, expected in manifest.checksums.items()
        ):
            return None
    except (OSError, ValueError):
        return None
    home = Folder(folder)
    columns = {
        name: Part(file.extent, MappedColumn(home, name, file.dtype, file.item_shape).open())
        for name, file in manifest.columns.items()
    }
    names = [name for name in columns if name.startswith(_COUNTS)]
    counts = {name.removeprefix(_COUNTS): np.array(columns.pop(name).values) for name in names}
    dictionaries = json.loads((folder / _DICTIONARIES).read_bytes())
    samples = Samples.of(columns, counts, manifest.inferred.levels, dictionaries)
    shown = [name for name in columns if name.endswith(f".{TIMES}")]
    read = [name for name in columns if name not in shown]
    return Store(manifest, samples.only(read), home, samples.only(shown))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
