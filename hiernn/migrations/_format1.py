"""A schema of format 1, as format 2 stored it."""

from collections.abc import Mapping
from typing import Any

_Stored = Mapping[str, Any]

# Format 1 stored no formats. These leave every choice to each file, as that release did.
_TIMES = {"finds_epochs": False, "finds_year_first": False}
_FORMATS: dict[str, _Stored] = {"time": _TIMES}
_SCALING = ("centers", "scales")
_KEPT = {
    "text": ("vocabulary", "pretrained_size"),
    "category": ("vocabulary", "pretrained_size"),
    "number": ("width", *_SCALING, "marks_missing"),
    "time": (*_SCALING, "marks_missing"),
    "measurement": ("value", "vocabulary", *_SCALING),
}


def schema_as_format_2(old: _Stored) -> dict[str, Any]:
    layout = old["layout"]
    fields = [
        _field(field | fitted, layout)
        for field, fitted in zip(layout["fields"], old["fitted"], strict=True)
    ]
    return {
        "fields": fields,
        "leader": layout["leader"],
        "target": _target(old, layout),
        "group_size": layout["group_size"],
        "table": {"levels": layout["table_levels"], "other_times": _TIMES},
        "is_plain_text": old.get("is_plain_text", False),
        "segments": old.get("segments"),
        "splits_as_format_1": True,
    }


def _field(old: _Stored, layout: _Stored) -> _Stored:
    kind = old["kind"]
    field = {name: old[name] for name in ("kind", "name", "depth", *_KEPT[kind]) if name in old}
    field["format"] = _FORMATS.get(kind, {})
    if kind == "text":
        splitting = {"steps": layout["tokenize"], "tokenizer": layout.get("tokenizer")}
        splitting["rules"] = "format1"
        return field | {"format": splitting, "is_set": old["is_bag"]}
    if old["is_bag"]:
        return field | {"kind": "set", "depth": old["depth"] - 1}
    return field | {"value_format": {}} if kind == "measurement" else field


def _target(old: _Stored, layout: _Stored) -> _Stored:
    if old.get("predicts_next"):
        first = layout["fields"][0]
        depth = first["depth"] + (len(layout["tokenize"]) if first["kind"] == "text" else 0)
        return {
            "kind": "next_token",
            "depth": depth,
            "outputs": 1 + len(old["fitted"][0]["vocabulary"]),
        }
    if layout["target"] is None:
        return {"kind": "none"}
    kind = layout.get("target_kind", "class")
    target = {name: layout["target"][name] for name in ("name", "depth", "width")}
    target |= {name: old[name] for name in ("classes", "class_counts", "labelled") if name in old}
    target |= {"kind": kind, "format": {}, "shift": layout.get("target_shift", False)}
    if kind == "number":
        centers, scales = old["target_centers"], old["target_scales"]
        return target | {"outputs": len(centers), "centers": centers, "scales": scales}
    target |= {"outputs": len(old["classes"]), "label_type": layout["label_type"]}
    return target | {"separator": layout["label_separator"]} if kind == "set" else target
