"""Targets as earlier formats stored them."""

import json
from pathlib import Path

import torch

from hiernn.data import DataModule, Schema
from hiernn.migrations import upgrade_checkpoint

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


def test_a_set_of_format_1_is_still_divided_by_its_separator():
    content = torch.load(FORMAT_1 / "run/checkpoints/best.ckpt", weights_only=True)
    old = content["hiernn"]["schema"]
    old["layout"] |= {"target_kind": "set", "label_separator": ";"}
    schema = Schema.model_validate(upgrade_checkpoint(content, "it")["hiernn"]["schema"])
    record = json.loads((FORMAT_1 / "synthetic-test.jsonl").read_text().splitlines()[0])
    ((name, target),) = schema.targets.items()
    cells = [";".join(target.classes), target.classes[-1]]
    records = [record | {name: cell} for cell in cells]
    inputs = content["hiernn"]["config"]["data"]["inputs"]
    module = DataModule(test=records, inputs=inputs, target=name, target_kind="set", schema=schema)
    (batch,) = module.test_dataloader()
    assert sorted(batch.target.sum(1).tolist()) == [1, target.outputs]
