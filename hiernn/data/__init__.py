"""From users' files to batches: reader, schema, store, sampler, batch."""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.data._collate import collate
    from hiernn.data._datamodule import DataModule
    from hiernn.data._readers.idx import read_idx
    from hiernn.data._text.datamodule import TextDataModule
    from hiernn.data._text.windows import Windows

__all__ = ["DataModule", "TextDataModule", "Windows", "collate", "read_idx"]

__getattr__ = lazy_exports(
    __name__,
    {
        "DataModule": "_datamodule",
        "TextDataModule": "_text.datamodule",
        "Windows": "_text.windows",
        "collate": "_collate",
        "read_idx": "_readers.idx",
    },
)
