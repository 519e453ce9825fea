"""Reading a stored schema."""

from typing import Any

from hiernn.data._schema import Schema
from hiernn.data._summaries.layout import are_sound
from hiernn.migrations import FORMAT_VERSION, upgraded_schema


def read_schema(stored: dict[str, Any], format_version: int = FORMAT_VERSION) -> Schema:
    """It raises a `ValueError` if the schema is damaged."""
    schema = Schema.model_validate(upgraded_schema(stored, format_version))
    if schema.summaries and not are_sound(schema.summaries, schema):
        raise ValueError("The schema's summaries do not fit its fields.")
    return schema
