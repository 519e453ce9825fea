"""Using a trained model.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.inference._onnx.runtime import OnnxPredictor, load_onnx

if TYPE_CHECKING:
    from hiernn.inference._continuations import Drawing, continuations
    from hiernn.inference._drift import drift_of, profile_of
    from hiernn.inference._ensemble import torch_model
    from hiernn.inference._explain.importance import (
        Importance,
        importance_of,
        read_importance,
        write_importance,
    )
    from hiernn.inference._explain.labelled import held_out
    from hiernn.inference._explain.reasons import Explanation, explain, shared_levels, views_of
    from hiernn.inference._explain.wording import Reason, as_cells
    from hiernn.inference._generate import continue_text
    from hiernn.inference._members import (
        Runs,
        asked_alike,
        last_training_cutoff,
        odd_ones_in,
        read_members,
        refits_of,
    )
    from hiernn.inference._model import Query
    from hiernn.inference._onnx.export import export_onnx
    from hiernn.inference._output import write_predictions
    from hiernn.inference._predictor import Ensemble, Predictor, load
    from hiernn.inference._records import DEPTHS
    from hiernn.inference._server import build_app
    from hiernn.inference._stream import Stream
    from hiernn.inference._trained import TorchModel, TrainedModel, load_network

__all__ = ["Ensemble", "OnnxPredictor", "Predictor", "Stream", "load", "load_onnx"]

__getattr__ = lazy_exports(__name__)
