"""The data, the rival and the report are worked out in other processes, with the same results."""

import logging
import multiprocessing
import os
import sys
import threading

import pytest
import torch

import hiernn
from hiernn.data import Preparation
from hiernn.evaluation import _rivals
from hiernn.workflows import ConfigFiles
from hiernn.workflows._runs import ahead, background, job
from hiernn.workflows._runs.ahead import Later
from tests.future.events import JOB, QUESTION, make_events

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")


def test_a_run_gives_the_same_results_with_work_in_the_background(monkeypatch):
    keys, events = [*JOB, *QUESTION, "data.train=null", "model.rnn_share=0"], make_events(0)
    keys += ["baseline=true", "importance=true", "report=true", "refit=true"]
    plain = hiernn.train(keys, data=events)

    def only_in_a_child(owner, name):
        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: multiprocessing.parent_process() and work(*a))

    only_in_a_child(_rivals, "_answers")
    only_in_a_child(job, "run_importance")
    monkeypatch.setattr(background, "_FEWEST_NODES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        run = hiernn.train(keys, data=events)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert "baseline/test/auroc" in run.metrics
    assert run.metrics == pytest.approx(plain.metrics, abs=1e-4)
    assert run.verdict == plain.verdict
    assert "boosted trees" in (run.path / "report.html").read_text()
    assert (run.path / "importance.csv").read_text().count("\n") > 2
    assert not multiprocessing.active_children()


def test_data_that_was_prepared_ahead_serves_only_the_same_config(monkeypatch):
    make_events(0).to_csv("events.csv", index=False)
    keys = [*JOB, *QUESTION]
    plain = hiernn.train(keys)
    monkeypatch.setattr(ahead, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    ahead.prepare_ahead([*keys, "seed=1"], ConfigFiles())
    assert ahead.prepared_ahead(ahead.config_from(keys).config) is None

    ahead.prepare_ahead(keys, ConfigFiles())
    monkeypatch.delattr(Preparation, "_stores")  # The child still has it.
    assert hiernn.train(keys).metrics == plain.metrics
    assert not multiprocessing.active_children()


def test_the_messages_of_a_child_come_with_its_result(caplog):
    later = Later(lambda: logging.getLogger("hiernn.own").warning("%d done", 3) or os.getpid())
    later.start()
    assert later() != os.getpid()
    assert caplog.messages == ["3 done"]
    later.close()


@pytest.mark.parametrize("fail", [lambda: os._exit(1), lambda: 1 / 0])
def test_work_that_a_child_fails_at_is_done_again(fail, capfd):
    parent = os.getpid()
    later = Later(lambda: "done" if os.getpid() == parent else fail())
    later.start()
    assert later() == "done"
    later.close()
    assert not capfd.readouterr().err


def test_a_child_ends_with_its_run():
    later = Later(threading.Event().wait)
    later.start()
    later.close()
    assert not multiprocessing.active_children()
