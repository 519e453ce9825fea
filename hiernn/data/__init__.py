"""From users' files to batches: reader, schema, store, sampler, batch."""

from hiernn.data._collate import collate
from hiernn.data._datamodule import DataModule

__all__ = ["DataModule", "collate"]
