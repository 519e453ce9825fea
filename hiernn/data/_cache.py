"""Stores by key. One process writes each, in a side folder; the others wait, and then share it."""

import errno
import hashlib
import inspect
import json
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from filelock import FileLock

from hiernn._files import as_path
from hiernn._plugins import load_plugin
from hiernn.data._data_settings import DataSettings, ReadingSettings, Source, is_paths
from hiernn.data._memory import release_freed_memory
from hiernn.data._prepare import write_store
from hiernn.data._purpose import Purpose
from hiernn.data._read import identify, identify_file, list_files, locate
from hiernn.data._schema import Schema
from hiernn.data._store import LAYOUT_VERSION, Store, is_whole, open_store
from hiernn.data._tables.events import event_sources
from hiernn.data._tables.meds import meds_paths
from hiernn.errors import HiernnError, abridge

_log = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Write = Callable[[Source, ReadingSettings, Schema | Purpose, Path, Path], None]


def get_store(
    source: Source, settings: DataSettings, schema: Schema | Purpose, write: Write | None = None
) -> Store:
    """The source's store, prepared now unless the cache has it. Data in memory is never cached."""
    cache, schema = settings.cache_folder, schema.unfitted()
    build = partial(_build, write or write_store, source, settings, schema)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        given = (table for table in (source, settings.labels, settings.events) if table is not None)
        if not all(map(is_paths, given)):
            return _temporary(build, cache)
        folder = cache / _key(source, settings, schema)
        if not is_whole(folder):
            with FileLock(folder.with_suffix(".lock")):
                if not is_whole(folder):
                    _log.info("Preparing %s", abridge(source, 3))
                    build(folder)
        return open_store(folder)
    except OSError as error:
        path = Path(str(error.filename)).absolute()
        is_in_cache = path.is_relative_to(cache.absolute()) or path in cache.absolute().parents
        if is_in_cache or error.errno in _NO_ROOM:
            problem = f"Cannot prepare data in {cache} (see data.cache_dir)"
        elif settings.reader:
            problem = f"data.reader={settings.reader} failed"
        else:
            problem = f"Cannot read {abridge(source, 3) if is_paths(source) else 'the data'}"
        raise HiernnError(f"{problem}: {str(error).rstrip('.')}.") from error


def _temporary(build: Callable[[Path], None], cache: Path) -> Store:
    """Its files last for as long as they are mapped, because spawned workers open them by name."""
    with ExitStack() as cleanup:
        home = Path(tempfile.mkdtemp(dir=cache)).absolute()
        cleanup.callback(shutil.rmtree, home, ignore_errors=True)
        build(home / "store")
        store = open_store(home / "store")
        weakref.finalize(store.folder, cleanup.pop_all().close)
    return store


def _build(
    write: Write, source: Source, settings: DataSettings, schema: Schema | Purpose, folder: Path
) -> None:
    scratch = folder.with_suffix(".partial")
    for stale in (scratch, folder):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        (scratch / "store").mkdir(parents=True)
        write(source, settings, schema, scratch / "store", scratch)
        (scratch / "store").rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    release_freed_memory()


def _key(source: list[str], settings: DataSettings, schema: Schema | Purpose) -> str:
    """Depends on what the files hold, not on where they are or when they were touched."""
    reading = settings.model_dump(
        include=set(ReadingSettings.model_fields) - {"labels", "join", "events"}
    )
    events = event_sources(settings.events)
    tables = [
        *([] if settings.reader else [meds_paths(source) if settings.meds else source]),
        *(table.source for table in events),
        *([settings.labels] if settings.labels else []),
        *([path] for path in settings.join),
    ]
    facts = {
        "format": LAYOUT_VERSION,
        "settings": reading,
        "schema": schema.model_dump(),
        "has_labels": settings.labels is not None,
        "events": [(table.name, table.time) for table in events],
        "shares_events": bool(events) and settings.has_several_sources,
        "split": settings.meds and as_path(source[0]).name,
        "files": [list(identify(patterns)) for patterns in tables],
        "reader": settings.reader and list(_identify_reader(settings.reader, source)),
    }
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def _identify_reader(reference: str, source: list[str]) -> Iterator[object]:
    """Its code, its input, and the files beside its input, which it may open too."""
    code = inspect.getsourcefile(inspect.unwrap(load_plugin(reference, "data.reader")))
    if code and Path(code).is_file():
        yield identify_file(Path(code))
    yield from map(identify_file, list_files(source))
    folders = {path.parent for pattern in source for path in locate(pattern) if path.is_file()}
    for folder in sorted(folders):
        for path in sorted(folder.iterdir()):
            if path.is_file():
                yield path.name, path.stat().st_size, path.stat().st_mtime
