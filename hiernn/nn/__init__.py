"""Plain torch modules. Importing them loads neither Lightning nor Hydra, and patches nothing."""

from hiernn.nn._bridge import Bridge
from hiernn.nn._crf import CRF
from hiernn.nn._level import LevelSpec
from hiernn.nn._model import HierarchicalRNN
from hiernn.nn._packing import pack_sequence, unpack_sequence
from hiernn.nn._rnn import GRU, LSTM, RNN

__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "RNN",
    "Bridge",
    "HierarchicalRNN",
    "LevelSpec",
    "pack_sequence",
    "unpack_sequence",
]
