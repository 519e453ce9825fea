"""A command imports only the large libraries that it uses."""

import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import hiernn
from hiernn import nn
from hiernn._validation import types_of
from hiernn.training import ModelSettings
from tests.future.events import JOB, QUESTION, make_events

SCRIPT = """
import sys
from hiernn.cli import main
status = main(sys.argv[1:])
print(status, *sorted({"torch", "lightning", "torchmetrics", "sklearn"} & sys.modules.keys()))
"""


def run(command, before=""):
    """Its exit status and the large libraries that it imported; and its errors."""
    arguments = [sys.executable, "-c", before + SCRIPT, *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()[-1], done.stderr


@pytest.mark.parametrize("command", ["train", "inspect"])
def test_a_mistyped_key_is_refused_before_torch_is_imported(command):
    imported, errors = run(f"{command} seed=1 model.droput=0.1")
    assert imported == "1"
    assert "Did you mean 'model.dropout'" in errors


def test_the_settings_load_without_pandas_which_arrow_imports_for_its_first_array():
    script = "import sys, hiernn.data; assert 'pandas' not in sys.modules"
    assert not subprocess.run([sys.executable, "-c", script]).returncode


def test_predict_and_serve_import_nothing_that_only_training_needs(job):
    hiernn.train([*job, "trainer.max_steps=1"], folder="run")
    assert run("predict checkpoint=run input=test.jsonl output=out.csv")[0] == "0 torch"
    no_loop = "import uvicorn; uvicorn.Server.run = lambda *_, **__: None"
    assert run("serve checkpoint=run port=0", no_loop)[0] == "0 torch"


def test_the_settings_offer_the_choices_that_the_modules_have():
    types = types_of(ModelSettings)
    assert types["backend"] == nn.Backend
    assert get_args(types["bridge.pool"]) == (nn.PoolName,)
    assert {name for name, pool in nn.POOLS.items() if pool.needs_order} == {"first", "last"}
    for cell in get_args(nn.Cell):
        assert ModelSettings(inner={"cell": cell}).inner.cell == cell


def test_a_runs_data_is_prepared_ahead_without_torch():
    make_events(0).to_csv("events.csv", index=False)
    script = (
        "import sys; sys.modules['torch'] = None; from hiernn.workflows._runs import ahead; "
        "ahead._FEWEST_BYTES = 0; assert ahead._prepared(sys.argv[1:], ahead.ConfigFiles())"
    )
    subprocess.run([sys.executable, "-c", script, *JOB, *QUESTION], check=True)


def test_a_file_that_a_users_own_code_left_open_is_written_at_exit(job):
    code = "file = open('log.txt', 'w'); file.write('kept'); from lightning import Callback"
    Path("mine.py").write_text(code)
    command = [sys.executable, "-m", "hiernn", "train", *job, "callbacks=mine:Callback"]
    subprocess.run([*command, "trainer.max_steps=1"], check=True)
    assert Path("log.txt").read_text() == "kept"
