"""Reading a stored schema."""

from typing import Any

from hiernn.data._schema import Schema


def read_schema(stored: dict[str, Any], version: int) -> Schema:
    return Schema.model_validate(stored)
