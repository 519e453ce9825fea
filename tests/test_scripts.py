import importlib
import io
import itertools
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from hiernn.cli import main

SCRIPTS = Path(__file__).parents[1] / "scripts"


def test_a_run_killed_at_random_moments_ends_with_the_same_weights(job):
    command = [
        sys.executable,
        SCRIPTS / "kill_and_resume.py",
        "--kills",
        "3",
        *job,
        "data.max_items=25",
        "trainer.max_epochs=25",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "After 3 kills, the last and best weights equal" in result.stdout, result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
@pytest.mark.parametrize("target", ["y", "long"])
def test_the_step_benchmark_races_models_that_agree(job, monkeypatch, target):
    monkeypatch.syspath_prepend(SCRIPTS)
    steps = importlib.import_module("benchmarks.steps")
    monkeypatch.setattr(steps, "_BUCKET_COUNTS", [2])
    monkeypatch.setattr(steps, "_resident_peak", itertools.count().__next__)  # too small to show
    settings = {"train": "train.jsonl", "inputs": "x", "target": target}
    assert steps._measure(settings, torch.device("cpu"), rounds=1)[1].endswith("(2)")


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_layer_benchmark_races_layers_that_agree(monkeypatch, bidirectional):
    monkeypatch.syspath_prepend(SCRIPTS)
    layer = importlib.import_module("benchmarks.layer")
    case = layer.Case("LSTM", 8, torch.tensor([3, 1, 7, 3]), torch.device("cpu"), bidirectional)
    assert set(case.race(case.ragged_ways(), rounds=1)) > {"hiernn", "padded", "packed", "limit"}


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as members:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            members.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


SPLITS = ("train", "val", "test")
ORIGINS = {
    "swda": {
        "master.tar.gz": archive(
            {
                f"repo/swda_data/{split}/1.txt": f"A|Hello {split}.|fp\nB|Yes, it is.|ny\n"
                for split in SPLITS
            }
        )
    },
    "imdb": {
        "aclImdb_v1.tar.gz": archive(
            {
                f"aclImdb/{split}/{label}/{label}.txt": f"A {label} {split} film."
                for split in SPLITS
                for label in ("neg", "pos", "unsup")
            }
        )
    },
}


@pytest.mark.parametrize("name", ORIGINS)
def test_a_fetched_set_is_laid_out_for_its_experiment(name, capsys):
    def get(url, folder):
        path = folder / url.rpartition("/")[2]
        path.write_bytes(ORIGINS[name][path.name])
        return path

    runpy.run_path(str(SCRIPTS / "fetch_data.py"))["fetch"](name, Path("root"), get)
    local = [
        "data.root=root",
        "data.val_fraction=0",
        "model.pretrained=null",
        "model.pretrained_size=null",
    ]
    assert main(["inspect", f"experiment={name}", *local]) == 0
    assert "2 classes" in capsys.readouterr().out
