import logging
import os
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import hiernn
from hiernn.cli import main
from hiernn.training import TrainingModule
from tests.conftest import TINY
from tests.data.helpers import write_jsonl, write_text


def test_help_imports_nothing_slow():
    script = "import sys, hiernn.cli; hiernn.cli.main(['-h']); print({'torch', 'hydra'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "evaluate" in printed
    assert printed.endswith("set()\n")


def test_the_closing_command_can_be_pasted(job, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")  # so that the bar is drawn
    assert main(["train", *job, "hydra.run.dir=a b", "trainer.enable_progress_bar=true"]) == 0
    printed, progress = capsys.readouterr()
    assert "epoch 2" in progress
    assert "0/8" in progress
    command = shlex.split(printed.splitlines()[-1])
    assert main(command[command.index("evaluate") :]) == 0
    scores = capsys.readouterr().out.strip()
    assert "test/accuracy" in scores
    assert scores in printed


def test_inspect(capsys):
    records = [
        {"s": ["a b c d", "e"], "n": 1.5, "y": "p"},
        {"s": ["a b"], "n": None, "y": "q"},
        {"s": [], "n": 2.5, "y": "q"},
    ]
    assert (
        main(
            [
                "inspect",
                f"data.train={write_jsonl('a.jsonl', records)}",
                "data.inputs=s,n",
                "data.text=s",
                "data.target=y",
                "data.val_fraction=0",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    for line in (
        "train: 3 samples, 3 groups, 7 items",
        "input 's': text as words (5 distinct), per item",
        "input 'n': number (missing values marked), per sample",
        "items per group: 1, 2, 4, 4, 4",
        "66.7%          2  'q'",
        "s: [[a b c d] [e]]",
        f"{3 * 2 * 4 / 7:.1f} times",
    ):
        assert line in printed


RED = "\x1b[31m\x9b\r"
SPELLED_OUT = r"\x1b[31m\x9b"


@pytest.mark.parametrize(
    "command",
    [
        ["inspect", f"data.train={RED}"],
        ["inspect", f"--{RED}"],
        ["inspect", "data.train=a.jsonl", f"data.inputs={RED}x", "data.target=y"],
        ["inspect", "data.train=a.jsonl", "data.inputs=x", "data.reader=failing:read"],
        ["train", "data.train=a.jsonl", f"data.inputs={RED}x", "data.target=y", *TINY],
        ["train", "-m", "data.train=a.jsonl", f"data.inputs=x,{RED}x", "data.target=y", *TINY],
    ],
    ids=["error", "usage", "inspect", "traceback", "log", "leaderboard"],
)
def test_control_codes_are_spelled_out(command, capsys, monkeypatch):
    # Without pytest's handlers, hiernn prints its own log as it does for a user.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.syspath_prepend(Path.cwd())
    write_text("failing.py", f"def read(path):\n    raise KeyError from TypeError({RED!r})")
    write_jsonl("a.jsonl", [{"x": [1], f"{RED}x": [RED], "y": f"{RED}{n % 2}"} for n in range(20)])
    main([*command, "trainer.max_steps=1"])
    printed = "".join(capsys.readouterr())
    assert not set(printed) & set("\x1b\x9b\r")
    assert SPELLED_OUT in printed


def test_generated_text_has_its_control_codes_spelled_out(capsys):
    source = write_text("a.txt", "a \x1b b\n" * 99)
    run = hiernn.train(
        [
            "task=next_token",
            f"data.train={source}",
            "data.sequence_length=8",
            "trainer.max_steps=1",
            *TINY,
        ]
    )
    assert main(["generate", f"checkpoint={run.path}", "prompt=a \x1b", "length=0"]) == 0
    assert capsys.readouterr().out == "a \\x1b\n"


def test_a_librarys_warning_has_its_control_codes_spelled_out(job, monkeypatch):
    monkeypatch.setattr(TrainingModule, "on_fit_start", lambda _: warnings.warn(RED, stacklevel=1))
    with pytest.warns(UserWarning, match=re.escape(SPELLED_OUT)):
        hiernn.train([*job, "trainer.max_steps=1"])


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_under_tensorboard_ends_in_one_line(job, capsys, monkeypatch):
    def write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", write)
    assert main(["train", *job, "trainer.logger=tensorboard"]) == 1
    assert capsys.readouterr().err == "error: [Errno 28] No space left on device\n"


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return writing


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("descriptor", "reason"),
    [
        (lambda: os.open("/dev/full", os.O_WRONLY), "No space left on device"),
        (closed_pipe, "Broken pipe"),
    ],
    ids=["full", "closed"],
)
def test_output_that_cannot_be_written_ends_in_one_line(descriptor, reason, capsys, monkeypatch):
    with os.fdopen(descriptor(), "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        assert main(["train", "--cfg", "job"]) == 1
    assert capsys.readouterr().err == f"error: Cannot write to standard output: {reason}.\n"
