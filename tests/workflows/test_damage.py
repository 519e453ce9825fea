"""A checkpoint with any entry missing or of the wrong type is refused by name, or works as before."""

import copy
import random
import shutil
from pathlib import Path

import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.workflows import export, report
from tests.report.pages import Page

LAST = Path("run/checkpoints/last.ckpt")
USES = {
    "load": lambda: hiernn.load(LAST).predict("test.jsonl"),
    "evaluate": lambda: hiernn.evaluate(checkpoint=LAST),
    "resume": lambda: hiernn.train("resume=run trainer.max_epochs=2").metrics,
    "export": lambda: hiernn.load_onnx(export([f"checkpoint={LAST}", "output=run/m.onnx"])).predict(
        "test.jsonl"
    ),
    "report": lambda: Page(report(["run"])).after("All the scores"),
}
MISSING = object()


def entries(node, place=()):
    """The place of each entry. Of many alike, such as weights, only the first is taken."""
    is_uniform = isinstance(node, list) or place[-1:] in [("state_dict",), ("state",)]
    if isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        for key in keys[:1] if is_uniform else keys:
            yield (*place, key)
            yield from entries(node[key], (*place, key))


def damaged(content, place, value):
    node = content = copy.deepcopy(content)
    for key in place[:-1]:
        node = node[key]
    if value is MISSING:
        del node[place[-1]]
    else:
        node[place[-1]] = value
    return content


def damages(content):
    """Each entry of a mapping missing, and each entry replaced by a value that fits nowhere."""
    for place in entries(content):
        yield place, [[{"a": None}]]
        if isinstance(place[-1], str):
            yield place, MISSING


@pytest.fixture
def check(job):
    """Gives the whole checkpoint, and a function that says what is wrong with a use of another."""
    hiernn.train([*job, "hydra.run.dir=whole", "trainer.max_epochs=1", "trainer.max_time=600"])

    def outcome(use, content):
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree("whole", "run")
        torch.save(content, LAST)
        if use == "report":
            LAST.with_name("best.ckpt").unlink()
        return USES[use]()

    whole, expected = torch.load("whole/checkpoints/last.ckpt"), {}

    def fault(use, place, value):
        if use not in expected:
            expected[use] = outcome(use, whole)
        try:
            found = outcome(use, damaged(whole, place, value))
        except HiernnError as error:
            return None if "last.ckpt" in str(error) else f"unnamed: {error}"
        return None if found == expected[use] else "another result"

    return whole, fault


@pytest.mark.parametrize("use", USES)
def test_a_damaged_entry(check, use):
    whole, fault = check
    cases = list(damages(whole))
    chosen = random.Random(use).sample(cases, 8 if use == "report" else 25)
    chosen += [((key,), MISSING) for key in whole if use == "resume"]
    faults = {place: fault(use, place, value) for place, value in chosen}
    assert {place: found for place, found in faults.items() if found} == {}


@pytest.mark.parametrize(
    ("use", "place", "message"),
    [
        ("load", ("hiernn", "config", "model", "head", "pool"), "hiernn.config.model.head.pool"),
        ("resume", ("callbacks", "Referee"), "callbacks.Referee.best"),
        ("resume", ("callbacks", "Referee", "best", "val/loss"), "callbacks.Referee.best.val/loss"),
        ("resume", ("callbacks", "StopIdleRNN", "useful_at"), "callbacks.StopIdleRNN.useful_at"),
        ("resume", ("loops", "fit_loop", "state_dict"), "loops.fit_loop.state_dict"),
        ("resume", ("loops", "fit_loop", "epoch_progress"), "loops.fit_loop.epoch_progress.*"),
        ("resume", ("optimizer_states", 0, "state", 0, "exp_avg"), "optimizer_states"),
    ],
)
def test_the_message_names_the_entry(job, use, place, message):
    hiernn.train([*job, "hydra.run.dir=run", "trainer.max_epochs=1"])
    torch.save(damaged(torch.load(LAST), place, MISSING), LAST)
    with pytest.raises(HiernnError, match=f"last.ckpt is damaged: .*'{message}'"):
        USES[use]()


@pytest.mark.parametrize(("owner", "use"), [("input", "load"), ("target", "evaluate")])
def test_a_field_that_was_renamed_in_the_schema_is_refused_by_name(job, owner, use):
    hiernn.train([*job, "hydra.run.dir=run", "trainer.max_epochs=1"])
    content = torch.load(LAST)
    schema = content["hiernn"]["schema"]
    (schema["fields"][0] if owner == "input" else schema["targets"]["y"])["name"] = "renamed"
    torch.save(content, LAST)
    with pytest.raises(HiernnError, match=r"no field 'renamed'|'hiernn\.schema' cannot be read"):
        USES[use]()
