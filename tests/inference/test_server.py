"""`hiernn serve`, on a port of this machine."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

import hiernn
from hiernn.cli import main
from tests.notebook.shop import KEYS, QUICK, orders

AT = {"at": "2024-05-01"}
ROWS = json.loads(orders().to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The model, and the server's address."""
    folder = tmp_path_factory.mktemp("served")
    keys = {"inputs": ["product", "amount", "time"], "cache_dir": folder / "cache", **KEYS}
    future = {"target": "none", "horizon": "14d"}
    run = hiernn.train(QUICK, data=orders(), future=future, folder=folder / "run", **keys)
    arguments = ["serve", f"checkpoint={run.path}", "port=0", "max_megabytes=0.1"]
    command = [sys.executable, "-m", "hiernn", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        yield hiernn.load(run), server.stderr.readline().split("/")[2]
        server.terminate()


def ask(address, path, body=None, **more_headers):
    connection = HTTPConnection(address, timeout=60)
    method, headers = "GET" if body is None else "POST", {"Content-Type": "application/json"}
    connection.request(
        method, path, json.dumps(body) if isinstance(body, dict) else body, headers | more_headers
    )
    response = connection.getresponse()
    return response.status, response.read().decode()


def check_concurrent_answers(model, address):
    bodies = [
        {"records": [row for row in ROWS if row["customer"] == 100 + number % 12], **AT, **more}
        for number, more in enumerate(
            6 * [{}, {"at": ["2024-04-20"]}, {"top_k": 1}, {"explain": 1}]
        )
    ]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda body: ask(address, "/predict", body), bodies))
    for body, (status, text) in zip(bodies, answers, strict=True):
        assert (status, text) == (200, json.dumps({"predictions": model.predict(**body)}))


def check_refusals(address):
    without_product = {key: value for key, value in ROWS[0].items() if key != "product"}
    for body, status, cause in [
        ({"records": [ROWS[0] | {"amount": "lots"}]}, 422, "'amount'"),
        ({"records": [ROWS[0] | {"time": None}]}, 422, "'time'"),
        ({"records": [without_product]}, 422, "'product'"),
        ({"records": ROWS[:1], "top_k": 0}, 422, "top_k"),
        ({"records": ROWS[:1], "topk": 1}, 422, "topk"),
        ({"records": ROWS, "at": None}, 422, "give at"),
        ({"records": ROWS, "at": ["2024-05-01"] * 100, "explain": 1}, 422, "1,200 answers"),
        ({"records": []}, 422, "records"),
        ({"records": "events.csv"}, 422, "records"),
        ({"records": ["events.csv"]}, 422, "records.0"),
        ({"records": ROWS[:1], "labels": ["labels.csv"]}, 422, "labels.0"),
        ('{"records": [', 422, "JSON"),
        ({"records": ROWS * 6}, 413, ""),
        (iter([json.dumps({"records": ROWS * 6}).encode()]), 413, ""),
    ]:
        found, text = ask(address, "/predict", AT | body if isinstance(body, dict) else body)
        assert found == status, text
        assert cause in text


def test_it_answers_as_predict_does_and_names_what_is_wrong(served):
    """One test, so that only one server has to start."""
    model, address = served
    assert address.startswith("127.0.0.1:")
    check_refusals(address)
    check_concurrent_answers(model, address)
    assert ask(address, "/health") == (200, '{"status":"ok"}')
    assert ask(address, "/health", Host="localhost:1")[0] == 200
    assert ask(address, "/openapi.json", Host="elsewhere.invalid")[0] == 400
    schema = json.loads(ask(address, "/openapi.json")[1])
    assert set(schema["paths"]) == {"/predict", "/health"}
    assert "`amount`: number" in schema["info"]["description"]


def test_a_port_that_is_taken_is_named(job, capsys):
    run = hiernn.train([*job, "trainer.max_epochs=1"])
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert main(["serve", f"checkpoint={run.path}", f"port={port}"]) == 1
    assert f"Cannot listen at host=127.0.0.1 port={port}" in capsys.readouterr().err
