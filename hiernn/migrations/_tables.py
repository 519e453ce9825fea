"""What a schema of format 2 kept about tables."""

from typing import Any


def upgrade_schema(schema: dict[str, Any]) -> dict[str, Any]:
    table = schema["table"]
    # Keys are now always matched in one way.
    table.pop("keys", None)
    for lookup in table.get("lookups", ()):
        lookup.pop("naming", None)
    table["moves_late_rows"] = not schema.get("splits_as_format_1")
    return schema
