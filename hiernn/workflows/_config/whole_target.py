"""A comma in `data.target` divides targets, unless it is part of one column's name."""

from contextlib import suppress
from typing import Any

from hiernn._validation import validated, with_values
from hiernn.data import Journal, Records, Request, find
from hiernn.errors import HiernnError
from hiernn.workflows._config.train_config import TrainConfig

# The keys that it takes to list the fields of the sources.
_KEYS = "train labels join root reader columns delimiter quoting encoding"


def with_whole_target(config: dict[str, Any]) -> dict[str, Any]:
    """If the data has a column such as `Price, USD`, a list that spells it becomes that name."""
    data = config.get("data")
    if not (isinstance(data, dict) and isinstance(names := data.get("target"), list)):
        return config
    joined = ",".join(map(str, names))
    with suppress(HiernnError):  # A source that cannot be read is reported when it is needed.
        keys = {key: data[key] for key in _KEYS.split() if key in data}
        settings = validated(TrainConfig, {"data": keys}).anchored().data
        for source in (settings.train, settings.labels, *([path] for path in settings.join)):
            fields = (
                [] if source is None else Records(source, Request(settings, Journal(), [])).fields
            )
            if name := find(joined, fields) or find(f"[{joined}]", fields):
                return with_values(config, {"data.target": name})
    return config
