import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hiernn import HiernnError
from hiernn.data import _cache as cache
from tests.data.helpers import decoded, load, write_jsonl, write_text

RECORDS = [{"x": ["a", "b"], "y": 0}, {"x": ["c"], "y": 1}]
KEYS = {"inputs": "x", "target": "y", "cache_dir": "stores"}


@pytest.fixture
def builds(monkeypatch):
    calls, write = [], cache.write_store
    monkeypatch.setattr(
        cache, "write_store", lambda *arguments: calls.append(arguments) or write(*arguments)
    )
    return calls


def test_only_what_changes_the_samples_prepares_them_again(builds):
    source = write_jsonl("a/data.jsonl", RECORDS)
    load(source, **KEYS)
    shutil.copytree("a", "moved/a")
    load("moved/a/data.jsonl", seed=3, batch_size=1, chunks=2, min_count=2, **KEYS)
    assert len(builds) == 1
    load(source, text="x", **KEYS)
    assert len(builds) == 2


def test_an_edit_that_keeps_size_and_time_is_noticed():
    source = Path(write_jsonl("data.jsonl", RECORDS))
    load(source, **KEYS)
    times = source.stat()
    source.write_text(source.read_text().replace('"c"', '"z"'))
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert decoded(load(source, **KEYS))["1"]["x"] == ["z"]


@pytest.mark.parametrize(
    "damage", [lambda old: old[:-1], lambda old: old[:-1] + bytes([old[-1] ^ 1]), None]
)
def test_damage_to_any_file_rebuilds_the_store(builds, damage):
    source = write_jsonl("data.jsonl", RECORDS)
    expected = decoded(load(source, **KEYS))
    files = list(Path("stores").glob("*/*"))
    for path in files:
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
        assert decoded(load(source, **KEYS)) == expected
    assert len(builds) == 1 + len(files) > 5


def test_a_failure_and_data_in_memory_leave_nothing_behind():
    with pytest.raises(HiernnError):
        load(write_text("data.jsonl", '{"x": ["a"], "y": 0}\n{'), **KEYS)
    load(RECORDS, **KEYS)
    assert not [path for path in Path("stores").iterdir() if path.is_dir()]


def test_concurrent_jobs_prepare_once():
    source = write_jsonl("data.jsonl", RECORDS * 20_000)
    script = f"""
import logging, sys
from hiernn.data import DataModule
logging.basicConfig(level="INFO", stream=sys.stdout)
print(DataModule(train={source!r}, **{KEYS!r}).schema.classes)
"""
    jobs = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    printed = "".join(job.communicate()[0] for job in jobs)
    assert (printed.count("Preparing"), printed.count("['0', '1']")) == (1, 2)


def test_a_readers_own_error_is_not_blamed_on_the_cache():
    write_text("broken_reader.py", "def read(path):\n    yield open('absent.txt')\n")
    with pytest.raises(HiernnError, match=r"absent\.txt") as refusal:
        load(write_text("data.bin", "x"), reader="broken_reader:read", **KEYS)
    assert "cache" not in str(refusal.value)
