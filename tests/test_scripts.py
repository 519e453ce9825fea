import datetime
import gzip
import importlib
import io
import itertools
import runpy
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import openpyxl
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


@pytest.fixture
def steps(job, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    module = importlib.import_module("benchmarks.steps")
    # These models are too small to move the real peak, which would make a ratio divide by zero.
    monkeypatch.setattr(module, "_resident_peak", itertools.count().__next__)
    return module


def measure(steps, target="y"):
    settings = {"train": "train.jsonl", "inputs": "x", "target": target}
    return steps._measure(settings, 8, torch.device("cpu"), rounds=1)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
@pytest.mark.parametrize("target", ["y", "long"])
def test_the_step_benchmark_compares_with_the_fastest_bucket_count(steps, monkeypatch, target):
    seconds = {None: 0.01, 4: 0.05, 8: 0.03, 16: 0.04, 32: 0.06, 0: 0.2}
    monkeypatch.setattr(steps, "_step_seconds", lambda data, buckets, *_, **__: seconds[buckets])
    assert measure(steps, target)[:5] == ["10", "30 (8)", "200", "3.0", "20.0"]


@pytest.mark.parametrize("buckets", [None, 2])
def test_the_step_benchmark_times_only_the_steps_after_its_warm_up(steps, monkeypatch, buckets):
    done, step = [], steps.TrainingModule.training_step
    monkeypatch.setattr(
        steps.TrainingModule, "training_step", lambda *given: done.append(1) or step(*given)
    )
    # On this clock the nth step takes 2n - 1 seconds, so the third and fourth take 5 and 7.
    monkeypatch.setattr(steps, "time", SimpleNamespace(perf_counter=lambda: len(done) ** 2))
    data = steps.DataModule(train="train.jsonl", inputs="x", target="y")
    assert steps._step_seconds(data, buckets, 8, torch.device("cpu"), steps=2, warm_up=2) == 6


def test_the_step_benchmark_refuses_models_that_disagree(steps, monkeypatch):
    forward = steps.StockModel.forward
    monkeypatch.setattr(steps.StockModel, "forward", lambda *given: forward(*given) + 0.01)
    with pytest.raises(AssertionError, match="not close"):
        measure(steps)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_layer_benchmark_races_only_layers_that_agree(monkeypatch, bidirectional):
    monkeypatch.syspath_prepend(SCRIPTS)
    layer = importlib.import_module("benchmarks.layer")
    case = layer.Case("LSTM", 8, torch.tensor([3, 1, 7, 3]), torch.device("cpu"), bidirectional)
    ways = case.ragged_ways()
    assert min(case.race(ways, rounds=1).values()) > 0
    case.stock.bias_hh_l0.data += 0.01
    with pytest.raises(AssertionError, match="padded and hiernn disagree"):
        case.race(ways, rounds=1)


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


def fetch(name, content_of):
    """The files that are laid out, when each URL holds what `content_of` gives for it."""

    def get(url, folder):
        path = folder / url.rpartition("/")[2]
        path.write_bytes(content_of(url))
        return path

    runpy.run_path(str(SCRIPTS / "fetch_data.py"))["fetch"](name, Path("root"), get)
    files = filter(Path.is_file, Path("root").rglob("*"))
    return {path.relative_to("root").as_posix(): path.read_bytes() for path in files}


def test_the_retail_workbook_becomes_a_table_with_whole_ids():
    book, sheet, zipped = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    time = datetime.datetime(2010, 12, 1, 8, 26)
    for row in [["No", "Date", "Price", "ID"], [536365, time, 2.55, 17850], ["C5", time, 1, None]]:
        book.active.append(row)
    book.save(sheet)
    with zipfile.ZipFile(zipped, "w") as members:
        members.writestr("Online Retail.xlsx", sheet.getvalue())
    ((name, content),) = fetch("online_retail", lambda _: zipped.getvalue()).items()
    assert name == "online_retail/online_retail.csv.gz"
    assert gzip.decompress(content).decode().splitlines() == [
        "No,Date,Price,ID",
        "536365,2010-12-01 08:26:00,2.55,17850",
        "C5,2010-12-01 08:26:00,1,",
    ]


def test_the_spend_table_is_the_retail_table_with_an_amount():
    Path("root/online_retail").mkdir(parents=True)
    table = b"StockCode,Quantity,UnitPrice\n85123A,6,2.55\n007,-3,0.1\n"
    Path("root/online_retail/online_retail.csv.gz").write_bytes(gzip.compress(table))
    runpy.run_path(str(SCRIPTS / "fetch_data.py"))["fetch"](
        "online_retail_spend", Path("root"), get=None
    )
    rows = gzip.decompress(Path("root/online_retail_spend/online_retail.csv.gz").read_bytes())
    assert rows.split() == [
        b"StockCode,Quantity,UnitPrice,Amount",
        b"85123A,6,2.55,15.30",
        b"007,-3,0.1,-0.3",
    ]


def test_the_earlier_and_the_last_baskets_become_one_table():
    earlier, last = b'{"7": [[-1], [0, 1], [2], [-1]]}', b'{"7": [[-1], [1], [-1]]}'
    ((name, content),) = fetch("tafeng", lambda url: earlier if "history" in url else last).items()
    assert name == "tafeng/baskets.csv.gz"
    rows = gzip.decompress(content).decode().split()
    assert rows == ["user_id,order_number,product_id", "7,1,0", "7,1,1", "7,2,2", "7,3,1"]


def test_the_sessions_of_three_parts_become_one_table_in_order():
    sessions = {"train": "0\t7\t4,2", "valid": "10\t7\t1", "test": "9\t8\t3"}
    served = {
        f"{name}.txt": f"sessionId\tuserId\titems\n{row}\n".encode()
        for name, row in sessions.items()
    }
    (content,) = fetch("delicious", lambda url: served[url.rpartition("/")[2]]).values()
    rows = gzip.decompress(content).decode().split()
    assert rows == [
        "user,session,tag,part",
        "7,0,4,train",
        "7,0,2,train",
        "8,9,3,test",
        "7,10,1,val",
    ]


def test_files_that_are_used_as_published_get_their_places():
    answers = fetch("assist09", str.encode)
    assert sorted(answers) == ["assist09/test.tsv.gz", "assist09/train.tsv.gz"]
    assert gzip.decompress(answers["assist09/test.tsv.gz"]).endswith(b"_test.csv")
    stays = fetch("meds_demo", str.encode)
    assert stays["mimic_demo_meds/data/tuning/0.parquet"].endswith(b"/data/tuning/0.parquet")
    assert b"%20" in stays["mimic_demo_meds/tasks/ICU Mortality first 24h.parquet"]


@pytest.mark.parametrize("name", ORIGINS)
def test_a_fetched_set_is_laid_out_for_its_experiment(name, capsys):
    fetch(name, lambda url: ORIGINS[name][url.rpartition("/")[2]])
    local = [
        "data.root=root",
        "data.val_fraction=0",
        "model.pretrained=null",
        "model.pretrained_size=null",
    ]
    assert main(["inspect", f"experiment={name}", *local]) == 0
    assert "2 classes" in capsys.readouterr().out
