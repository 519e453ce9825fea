"""The schema's cutoffs, from format 2 to 3."""

from typing import Any


def upgrade_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept the first target's outcome apart from the others."""
    if cutoffs := schema.get("cutoffs"):
        outcomes = [cutoffs.pop("outcome", None), *cutoffs.pop("other_outcomes", ())]
        # An amount counted at every row.
        cutoffs["outcomes"] = [outcome | {"per": "row"} for outcome in outcomes if outcome]
    return schema
