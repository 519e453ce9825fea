"""Plain torch modules. Importing them loads neither Lightning nor Hydra, and patches nothing.

`__all__` is public. The other names are for the layers above.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.nn._backends import Backend
from hiernn.nn._bridge import POOLS, Bridge, PoolName
from hiernn.nn._crf import CRF
from hiernn.nn._encoder import FORMS, Bags, Encoder, Tokens
from hiernn.nn._heads import Head, NextItemHead
from hiernn.nn._item_head import ClassVectors, ItemHead, ItemScores
from hiernn.nn._level import Cell, Level, LevelSpec, RecurrentLevel, UnorderedLevel
from hiernn.nn._model import HierarchicalRNN, forward_pass
from hiernn.nn._packing import pack_sequence, unpack_sequence
from hiernn.nn._pretraining import PretrainingRNN
from hiernn.nn._rnn import GRU, LSTM, RNN, to_torch
from hiernn.nn._scores import RankingHead, Scores
from hiernn.nn._set_head import (
    BLOCK_CLASSES,
    BLOCK_TARGETS,
    ClassTable,
    ScoredRepeats,
    SetHead,
    SetScores,
    places_in,
)
from hiernn.nn._softmax_loss import Cells, softmax_loss
from hiernn.nn._stacks import Convolution, FeedForward, SelfAttention, Stack
from hiernn.nn._stages import Stages
from hiernn.nn._streaming import OWN_HISTORY, TALLY, Carried, TokenStepper, advance, restore_carried
from hiernn.nn._summary_nets import SummaryNets

if TYPE_CHECKING:
    from hiernn.nn._fused import compile_ahead
    from hiernn.nn._level import UsersLevel
    from hiernn.nn._streaming import frozen

__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "RNN",
    "Bridge",
    "HierarchicalRNN",
    "LevelSpec",
    "pack_sequence",
    "to_torch",
    "unpack_sequence",
]

__getattr__ = lazy_exports(__name__)
