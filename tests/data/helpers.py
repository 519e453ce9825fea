"""Small files, and a data module's batches read back as plain lists."""

import json
from pathlib import Path

import torch

from hiernn import Ragged
from hiernn.data import DataModule


def write_jsonl(path, records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def write_text(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))
    return str(path)


def load(train, **settings):
    data = DataModule(train=train, **({"val_fraction": 0, "summaries": False} | settings))
    data.setup()
    return data


def unscaled(values, centers, scales):
    return (values.double().sinh() * torch.tensor(scales) + torch.tensor(centers)).round(decimals=3)


def decoded_field(values, spec, fitted):
    tokens = ["<unknown>", *getattr(fitted, "vocabulary", [])]
    if spec.kind == "token":
        return [tokens[index] for index in values]
    if spec.kind == "bag":
        return [
            [tokens[index] for index in bag] for bag in Ragged(values[0], values[1:]).to_lists()
        ]
    if spec.kind == "measurement":
        return [
            (
                tokens[name],
                None if gap else unscaled(value, fitted.centers[name], fitted.scales[name]).item(),
            )
            for name, (value, gap) in zip(*values, strict=True)
        ]
    width = len(fitted.centers)
    rows = unscaled(values[:, :width], fitted.centers, fitted.scales).tolist()
    for row, column in values[:, width:].nonzero():
        rows[row][column] = None
    return [row[0] if width == 1 else tuple(row) for row in rows]


def decoded(data, loader=None):
    """Each sample by its id: every field, and the target, as nested lists of the user's values."""
    schema, samples = data.schema, {}
    for batch in data.train_dataloader() if loader is None else loader:
        flat = {
            spec.name: (decoded_field(batch.fields[spec.name], spec, fitted), spec.depth)
            for spec, fitted in zip(schema.field_specs, schema.fields, strict=True)
        }
        if batch.target is not None:
            labels = dict(enumerate(schema.labels)) | {-100: None}
            flat["target"] = (
                [labels.get(index, "<unseen>") for index in batch.target.tolist()],
                schema.target_depth,
            )
        for name, (values, depth) in flat.items():
            positions = torch.arange(len(values))
            nested = (
                Ragged(positions, batch.offsets[:depth]).to_lists() if depth else positions.tolist()
            )
            for sample, node in zip(batch.ids, nested, strict=True):
                samples.setdefault(sample, {})[name] = _filled(node, values)
    return dict(sorted(samples.items()))


def _filled(node, values):
    return [_filled(child, values) for child in node] if isinstance(node, list) else values[node]


def content(data):
    """What the model is given in an epoch, in order."""
    return [(batch.fields, batch.offsets, batch.target) for batch in data.train_dataloader()]
