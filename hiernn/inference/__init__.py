"""Using a trained model.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from hiernn._lazy import lazy_exports
from hiernn.inference._onnx.runtime import OnnxPredictor
from hiernn.inference._onnx.runtime import load_onnx
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hiernn.inference._ensemble import EnsembleModel
    from hiernn.inference._explain.importance import Importance
    from hiernn.inference._explain.importance import importance_of
    from hiernn.inference._explain.importance import read_importance
    from hiernn.inference._explain.importance import write_importance
    from hiernn.inference._explain.labelled import held_out
    from hiernn.inference._explain.reasons import Explanation
    from hiernn.inference._explain.wording import Reason
    from hiernn.inference._generate import continue_text
    from hiernn.inference._members import Runs
    from hiernn.inference._members import read_members
    from hiernn.inference._members import read_single
    from hiernn.inference._model import Query
    from hiernn.inference._onnx.export import export_onnx
    from hiernn.inference._output import write_predictions
    from hiernn.inference._predictor import Ensemble
    from hiernn.inference._predictor import Predictor
    from hiernn.inference._predictor import load
    from hiernn.inference._records import DEPTHS
    from hiernn.inference._server import build_app
    from hiernn.inference._stream import Stream
    from hiernn.inference._trained import TrainedModel
    from hiernn.inference._trained import load_network

__all__ = ["Ensemble", "OnnxPredictor", "Predictor", "Stream", "load", "load_onnx"]

__getattr__ = lazy_exports(
    __name__,
    {
    },
)
