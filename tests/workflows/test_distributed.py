"""Real ranks, with gloo on the CPU."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import hiernn
from hiernn import HiernnError
from tests.conftest import make_records
from tests.data.helpers import write_jsonl, write_text
from tests.evaluation.helpers import results_of
from tests.workflows.test_train import weights

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"


@pytest.fixture
def awkward(job):
    """A large table, unlabelled stretches, a last step of one sample, and one sample to validate."""
    records = make_records(497, 0, vocabulary=10**6)
    for record in records[::2] + records[::3]:
        record["long"] = None
    sources = {"train": records, "val": make_records(3, 5)[1:2]}
    paths = [f"data.{name}={write_jsonl(f'{name}.jsonl', part)}" for name, part in sources.items()]
    return [
        *job,
        *paths,
        "data.target=long",
        "model.dropout=0",
        "model.token_dropout=0",
        "trainer.max_epochs=1",
        "trainer.accelerator=cpu",
    ]


def assert_same_run(folder, single):
    torch.testing.assert_close(weights(folder), weights(single), atol=2e-4, rtol=1e-3)
    assert json.loads(Path(folder, "metrics.json").read_text()) == pytest.approx(
        single.metrics, abs=1e-4
    )


def test_two_ranks_equal_one_process_on_the_same_samples(awkward):
    command = [
        sys.executable,
        TRAIN_SCRIPT,
        *awkward,
        "data.batch_size=2",
        "trainer.devices=2",
        "hydra.run.dir=two",
    ]
    subprocess.run(command, check=True, timeout=180, env=os.environ | {"RANK": "not ours"})
    assert_same_run("two", hiernn.train([*awkward, "data.batch_size=4"]))


def torchrun_node(node, port):
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
    return [*launcher, "--master-addr=127.0.0.1", f"--master-port={port}"], {}


def slurm_node(node, port):
    """The variables that `srun` sets."""
    job = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "NNODES": 2, "JOB_ID": 1, "NODELIST": "127.0.0.1"}
    job["NTASKS_PER_NODE"] = 1
    own = {
        f"SLURM_{key}": str(value)
        for key, value in (job | {"PROCID": node, "NODEID": node, "LOCALID": 0}).items()
    }
    return [], own | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


@pytest.mark.parametrize("launch", [torchrun_node, slurm_node])
def test_two_nodes_equal_one_process(awkward, launch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    nodes = []
    for node in (0, 1):
        launcher, variables = launch(node, port)
        # Each node has a folder of its own, as machines with no shared disk would.
        arguments = [
            *awkward,
            "data.batch_size=16",
            "trainer.num_nodes=2",
            f"hydra.run.dir=node{node}",
        ]
        environment = os.environ | variables | {"OMP_NUM_THREADS": "1"}
        nodes.append(
            subprocess.Popen(
                [sys.executable, *launcher, "-m", "hiernn", "train", *arguments], env=environment
            )
        )
    try:
        assert [node.wait(timeout=180) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert not Path("node1").exists()
    assert_same_run("node0", hiernn.train([*awkward, "data.batch_size=32"]))


def test_item_budgets_over_two_ranks_and_evaluation_over_three(job):
    keys = "trainer.accelerator=cpu trainer.devices=2 data.max_items=20 data.chunks=7"
    run = hiernn.train([*job, *keys.split(), "baseline=true", "task.calibrate=true"])
    three = hiernn.evaluate(["trainer.accelerator=cpu", "trainer.devices=3"], checkpoint=run)
    assert three["test/count"] == run.metrics["test/count"] == 11
    assert three == pytest.approx(hiernn.evaluate(checkpoint=run), abs=1e-6)
    # One process gives the same intervals, and matches the same targets with the rival's answers.
    alone = results_of(run).metrics
    assert "difference/test/loss_low" in alone
    assert alone == pytest.approx({key: run.metrics[key] for key in alone}, abs=1e-5)


def test_a_mistake_found_by_the_ranks_is_reported_as_one(job):
    with pytest.raises(HiernnError, match="has no field 'z'"):
        hiernn.train([*job, "trainer.accelerator=cpu", "trainer.devices=2", "data.inputs=z"])


def test_a_script_with_no_main_guard_in_a_slurm_job_of_one_task(job):
    arguments = [*job, "trainer.accelerator=cpu", "trainer.devices=2"]
    script = (
        f"import hiernn\nprint('began')\nprint(hiernn.train({arguments}).metrics['test/count'])"
    )
    one_task = {
        "JOB_ID": "1",
        "JOB_NAME": "job",
        "NTASKS": "1",
        "NTASKS_PER_NODE": "1",
        "PROCID": "0",
    }
    environment = os.environ | {f"SLURM_{name}": value for name, value in one_task.items()}
    command = [sys.executable, write_text("script.py", script)]
    assert subprocess.check_output(command, env=environment, timeout=180).split() == [
        b"began",
        b"11",
    ]


def test_a_killed_rank_ends_in_a_short_message(job):
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    killed = "model.head.module=tests.workflows.spies:HeadThatKillsRankOne"
    with pytest.raises(HiernnError, match=r"^Rank 1 was killed by SIGKILL.{,80}$"):
        hiernn.train([*job, "trainer.accelerator=cpu", "trainer.devices=2", killed])
    assert {number: signal.getsignal(number) for number in before} == before
