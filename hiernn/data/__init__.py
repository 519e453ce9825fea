"""From users' files to batches.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from hiernn._lazy import lazy_exports
from hiernn.data._arrays import Arrays
from hiernn.data._arrays import Observed
from hiernn.data._batcher import Batcher
from hiernn.data._batches.portion import Portion
from hiernn.data._batches.splits import Split
from hiernn.data._blocks import Journal
from hiernn.data._cutoffs.future_settings import FutureSettings
from hiernn.data._data_settings import DataSettings
from hiernn.data._data_settings import IN_MEMORY
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._data_settings import Source
from hiernn.data._data_settings import is_paths
from hiernn.data._demo import DEMO_FIELDS
from hiernn.data._demo import write_demo
from hiernn.data._drift import Surprises
from hiernn.data._excerpts.choosing import excerpt_of
from hiernn.data._excerpts.choosing import unit_sizes
from hiernn.data._excerpts.excerpt import Excerpt
from hiernn.data._inheritance import same_targets
from hiernn.data._keyed import KeyedBatch
from hiernn.data._keyed import keyed_batches
from hiernn.data._limits import MOST_CLASSES
from hiernn.data._migration import read_schema
from hiernn.data._parse.clock import as_texts
from hiernn.data._parse.names import KEY_FORMAT
from hiernn.data._plain import Plain
from hiernn.data._read import Records
from hiernn.data._read import list_files
from hiernn.data._read import locate
from hiernn.data._read.arrays import read_idx
from hiernn.data._read.memory import as_table
from hiernn.data._read.memory import is_saved_as
from hiernn.data._read.memory import is_table
from hiernn.data._read.memory import save_table
from hiernn.data._read.request import Request
from hiernn.data._read.request import find
from hiernn.data._samples import Samples
from hiernn.data._schema import Schema
from hiernn.data._shuffles import Shuffle
from hiernn.data._shuffles import shuffles_of
from hiernn.data._summaries.fit import SummariesChoice
from hiernn.data._summaries.fit import fit_summaries
from hiernn.data._tables.events import event_sources
from hiernn.data._tables.layout import LevelKey
from hiernn.data._tables.meds import meds_paths
from hiernn.data._targets import TARGETS
from hiernn.data._targets import TargetKind
from hiernn.data._targets.several import NextSet
from hiernn.data._targets.target import Choices
from hiernn.data._targets.target import NumberLoss
from hiernn.data._targets.target import Outputs
from hiernn.data._targets.target import Target
from hiernn.data._text import for_records
from hiernn.data._text import text_field
from hiernn.data._updates import Record
from hiernn.data._updates import Update
from hiernn.data._updates import Updates
from hiernn.data._updates import plain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hiernn.data._blocks import ReadLog
    from hiernn.data._blocks import log_notes
    from hiernn.data._collate import collate
    from hiernn.data._corpus import Corpus
    from hiernn.data._cutoffs.future_settings import span_as_text
    from hiernn.data._datamodule import DataModule
    from hiernn.data._dataset import Dataset
    from hiernn.data._editing import EditableSamples
    from hiernn.data._loader import as_batch
    from hiernn.data._parse.format import USUAL
    from hiernn.data._parse.names import hash_names
    from hiernn.data._parse.names import mix
    from hiernn.data._places import Places
    from hiernn.data._readable import ReadableSample
    from hiernn.data._samples import Part
    from hiernn.data._splits.columns import PART_SPELLINGS
    from hiernn.data._splits.columns import are_times
    from hiernn.data._splits.columns import look_like_dates
    from hiernn.data._splits.holdout import content_hashes
    from hiernn.data._splits.holdout import threshold
    from hiernn.data._splits.splits import hold_out
    from hiernn.data._splits.state import DataState
    from hiernn.data._splits.state import Members
    from hiernn.data._splits.state import Membership
    from hiernn.data._store.files import Store
    from hiernn.data._targets.sets import NextSetTarget
    from hiernn.data._text_windows import TextDataModule
    from hiernn.data._text_windows import Windows
    from hiernn.data._updates import Announcements
    from hiernn.data._updates import NextGroups

__all__ = ["DataModule", "TextDataModule", "Windows", "collate", "read_idx"]

__getattr__ = lazy_exports(
    __name__,
    {
    },
)
