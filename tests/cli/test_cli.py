import shlex
import subprocess
import sys

from hiernn.cli import main
from tests.data.helpers import write_jsonl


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
    assert "1/8" in progress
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
