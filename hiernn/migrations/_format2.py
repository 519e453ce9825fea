"""Format 2's schema and weights, as format 3 has them."""

import copy
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from hiernn.migrations._formats import upgrade_formats

_PARTS = {"head": "output", "crf": "crf", "summary_nets": "summary_nets"}
_OLD_PARTS = {part: old for old, part in _PARTS.items()}


def schema_as_format_3(schema: dict[str, Any]) -> dict[str, Any]:
    schema = _with_targets(copy.deepcopy(schema))
    upgrade_formats(schema)
    _upgrade_table(schema)
    _upgrade_cutoffs(schema)
    return schema


def _with_targets(schema: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stored one `target`, which held any others."""
    target = schema.pop("target")
    members = [] if target["kind"] == "none" else target.get("members", [target])
    for member in members:
        member["name"] = member.get("name") or member["kind"]
        if separator := member.pop("separator", None):  # Format 1 divided a set's cells itself.
            depth = len(schema["table"]["levels"])
            schema.setdefault("cells", {})[member["name"]] = {
                "separator": separator,
                "depth": depth,
            }
    return schema | {"targets": {member["name"]: member for member in members}}


def _upgrade_table(schema: dict[str, Any]) -> None:
    table = schema["table"]
    # Keys are now always matched in one way.
    table.pop("keys", None)
    for lookup in table.get("lookups", ()):
        lookup.pop("naming", None)
        lookup |= {"own_key": lookup["key"].rpartition(".")[2], "ignores_case": False}
    fields = schema["fields"]
    # Rows could not move in format 1, nor out of subgroups, nor where `data.known` read them all.
    deep = {
        it["name"] for it in fields if it["depth"] > 1 and it["kind"] not in ("time", "calendar")
    }
    are_stuck = len(table["levels"]) > 2 or deep & set(schema.get("known", ()))
    table["moves_late_rows"] = not (schema.pop("splits_as_format_1", None) or are_stuck)
    table["refused_keys"], table["pinned"] = [], [field["name"] for field in fields]


def _upgrade_cutoffs(schema: dict[str, Any]) -> None:
    """Format 2 kept the first target's outcome apart from the others."""
    if cutoffs := schema.get("cutoffs"):
        outcomes = [cutoffs.pop("outcome", None), *cutoffs.pop("other_outcomes", ())]
        # An amount counted at every row.
        cutoffs["outcomes"] = [outcome | {"per": "row"} for outcome in outcomes if outcome]


def upgrade_content(content: dict[str, Any]) -> None:
    schema, data = content["hiernn"]["schema"], content["hiernn"]["config"]["data"]
    for name, target in schema["targets"].items():
        # Only the config says that a sample's cell is in a label table, and not down a table's rows.
        if data.get("labels") and not target["depth"] and name in schema.get("cells", ()):
            schema["cells"][name]["depth"] = 0
    # The heads of several targets were numbered under `head`, and an only one's parts were at the top.
    place = r"head\.(\d+)\." if len(schema["targets"]) > 1 else "()"
    pattern = re.compile(rf"^(network|average)\.{place}({'|'.join(_PARTS)})\.")

    def renamed(found: re.Match[str]) -> str:
        return f"{found[1]}.head_{found[2] or 0}.{_PARTS[found[3]]}."

    for optimizer in content.get("optimizer_states", ()):
        for group in optimizer["param_groups"]:
            group.setdefault("share", 1)
    weights = content["state_dict"].items()
    content["state_dict"] = {pattern.sub(renamed, name): weight for name, weight in weights}


def earlier_fingerprint(weights: Mapping[str, Any]) -> str:
    """What a stream's state of format 1 or 2 knows a network by: its weights, by their old names."""
    has_several = any(name.startswith("head_1.") for name in weights)

    def renamed(found: re.Match[str]) -> str:
        return (f"head.{found[1]}." if has_several else "") + _OLD_PARTS[found[2]]

    digest = hashlib.sha256()
    for name in sorted(weights, key=lambda name: re.sub(r"^head_(\d+)\.(\w+)", renamed, name)):
        digest.update(weights[name].cpu().float().numpy().tobytes())
    return digest.hexdigest()[:16]
