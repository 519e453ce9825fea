"""What a schema of format 2 kept about tables."""

from typing import Any


def upgrade_schema(schema: dict[str, Any]) -> dict[str, Any]:
    table = schema["table"]
    # Keys are now always matched in one way.
    table.pop("keys", None)
    for lookup in table.get("lookups", ()):
        lookup.pop("naming", None)
    fields = schema["fields"]
    # Rows could not move in format 1, nor out of subgroups, nor where `data.known` read them all.
    deep = {
        it["name"] for it in fields if it["depth"] > 1 and it["kind"] not in ("time", "calendar")
    }
    are_stuck = len(table["levels"]) > 2 or deep & set(schema.get("known", ()))
    table["moves_late_rows"] = not (schema.get("splits_as_format_1") or are_stuck)
    table["refused_keys"], table["pinned"] = [], [field["name"] for field in fields]
    return schema
