"""From users' files to batches.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.data._arrays import Arrays, Observed
from hiernn.data._batcher import Batcher
from hiernn.data._cutoffs.future_settings import FutureSettings
from hiernn.data._data_settings import IN_MEMORY, DataSettings, ReadingSettings, Source, is_paths
from hiernn.data._demo import DEMO_FIELDS, write_demo
from hiernn.data._drift import FEWEST_COMPARED, DriftLog, Move, Profile
from hiernn.data._inheritance import same_targets
from hiernn.data._keyed import KeyedBatch
from hiernn.data._limits import MOST_CATALOGUE, MOST_CLASSES
from hiernn.data._parse.clock import as_texts, spans_as_texts
from hiernn.data._parse.names import KEY_FORMAT
from hiernn.data._plain import Plain
from hiernn.data._read import Records, list_files, locate
from hiernn.data._read.arrays import is_arrays, read_idx
from hiernn.data._read.finding import DATABASE_SUFFIXES
from hiernn.data._read.memory import as_table, is_saved_as, is_table, save_table
from hiernn.data._read.request import Request, find
from hiernn.data._samples import Samples
from hiernn.data._schema import Schema
from hiernn.data._shuffles import Shuffle, shuffles_of
from hiernn.data._splits.splits import Split
from hiernn.data._summaries.fit import SummariesChoice, fit_summaries
from hiernn.data._tables.events import event_sources
from hiernn.data._tables.layout import LevelKey
from hiernn.data._tables.meds import meds_paths
from hiernn.data._targets import TARGETS, TASK_KINDS
from hiernn.data._targets.target import Choices, NumberLoss, Outputs, Target
from hiernn.data._text import for_records, text_field
from hiernn.data._updates import Group, Record, Update, Updates, plain

if TYPE_CHECKING:
    from hiernn.data._attributes import class_tokens
    from hiernn.data._blocks import ReadLog, log_notes
    from hiernn.data._collate import collate
    from hiernn.data._data_settings import loosely
    from hiernn.data._datamodule import DataModule
    from hiernn.data._dataset import Dataset, Places
    from hiernn.data._editing import EditableSamples
    from hiernn.data._growth import Growth
    from hiernn.data._keyed import KeyedReader, time_now
    from hiernn.data._loader import as_batch
    from hiernn.data._memory import release_freed_memory
    from hiernn.data._parse.clock import span_as_text
    from hiernn.data._parse.format import USUAL
    from hiernn.data._parse.names import hash_names, mix
    from hiernn.data._preparation import Preparation, Prepared
    from hiernn.data._profile import FEWEST_PROFILED, Profiler, Series
    from hiernn.data._read.database import Table
    from hiernn.data._read.typed_cells import quoted
    from hiernn.data._readable import ReadableSample
    from hiernn.data._refit import RefitDataModule, held_out_of_training
    from hiernn.data._samples import Part, cut_into_pieces
    from hiernn.data._shortlist import Shortlist
    from hiernn.data._splits.columns import PART_SPELLINGS, are_times, look_like_dates
    from hiernn.data._splits.holdout import content_hashes, threshold
    from hiernn.data._splits.splits import hold_out
    from hiernn.data._splits.state import DataState, Members, Membership
    from hiernn.data._store import Store
    from hiernn.data._targets.next_item import END, NextItemTarget
    from hiernn.data._targets.number import NumberTarget
    from hiernn.data._targets.ranked import RankedTarget
    from hiernn.data._targets.sets import NextSetTarget
    from hiernn.data._targets.wait import WaitTarget
    from hiernn.data._targets.wait_bins import WaitBins, incidences
    from hiernn.data._text_windows import TextDataModule, Windows

__all__ = ["DataModule", "TextDataModule", "Windows", "collate", "read_idx"]

__getattr__ = lazy_exports(__name__)
