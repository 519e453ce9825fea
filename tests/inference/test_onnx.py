import json
import subprocess
import sys
from pathlib import Path

import pytest

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from tests.data.helpers import write_jsonl
from tests.inference.cases import CASES, numbers, patients, trained


def export(run):
    return main(["export", f"checkpoint={run.path}", "output=model.onnx"])


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_equals_hiernn_on_other_shapes_and_on_empty_ones(case):
    run = trained(case)
    assert export(run) == 0
    ours, exported, records = (
        hiernn.load(run),
        hiernn.load_onnx("model.onnx"),
        patients(9, 1, most=7),
    )
    empty_group = records[1] | {
        "visits": [records[1]["visits"][0] | {"codes": [], "values": [], "drugs": [], "note": ""}]
    }
    for batch in (records, [records[0], empty_group], records[7:8]):
        assert numbers(exported.predict(batch)) == pytest.approx(
            numbers(ours.predict(batch)), abs=1e-4
        )


def test_an_export_runs_on_a_file_without_torch_and_with_no_groups_at_all(job):
    run = hiernn.train(job)
    export(run)
    write_jsonl("empty.jsonl", [{"id": "e", "x": []}])
    script = (
        "import sys, json, hiernn; model = hiernn.load_onnx('model.onnx');"
        "print(json.dumps(model.predict('test.jsonl') + model.predict('empty.jsonl'))); assert "
        "'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    expected = hiernn.load(run).predict(["test.jsonl", "empty.jsonl"])
    assert numbers(json.loads(printed)) == pytest.approx(numbers(expected), abs=1e-4)

    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:999])
    with pytest.raises(HiernnError, match="cut short"):
        hiernn.load_onnx("model.onnx")


def test_what_it_cannot_express_is_refused_by_name(capsys):
    assert export(trained("text", "model.head.module=torch.nn:Linear")) == 1
    assert "cannot express torch.nn:Linear" in capsys.readouterr().err
    assert not Path("model.onnx").exists()
