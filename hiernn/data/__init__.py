"""From users' files to batches: reader, schema, store, sampler, batch."""

from hiernn.data._collate import collate
from hiernn.data._datamodule import DataModule
from hiernn.data._text.datamodule import TextDataModule
from hiernn.data._text.windows import Windows

__all__ = ["DataModule", "TextDataModule", "Windows", "collate"]
