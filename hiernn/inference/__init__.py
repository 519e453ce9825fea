"""Using a trained model.

`__all__` is public. The other names are for the layers above. Those that need torch load on first use.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.inference._onnx.runtime import OnnxPredictor, load_onnx

if TYPE_CHECKING:
    from hiernn.inference._ensemble.committee import Committee
    from hiernn.inference._ensemble.members import Runs, read_members, read_single
    from hiernn.inference._ensemble.predictor import Ensemble
    from hiernn.inference._ensemble.shares import Supply
    from hiernn.inference._generate import continue_text
    from hiernn.inference._importance.measure import importance_of
    from hiernn.inference._importance.table import Importance, read_importance, write_importance
    from hiernn.inference._labelled import held_out
    from hiernn.inference._model import Query
    from hiernn.inference._onnx.export import export_onnx
    from hiernn.inference._output import write_predictions
    from hiernn.inference._predictor import Predictor, load
    from hiernn.inference._reasons.story import Node, Story, story_of
    from hiernn.inference._reasons.wording import Reason
    from hiernn.inference._records import DEPTHS
    from hiernn.inference._server import build_app
    from hiernn.inference._stream import Stream
    from hiernn.inference._trained import TrainedModel, load_network

__all__ = ["Ensemble", "OnnxPredictor", "Predictor", "Stream", "load", "load_onnx"]

__getattr__ = lazy_exports(
    __name__,
    {
        "_ensemble.committee": ["Committee"],
        "_ensemble.members": ["Runs", "read_members", "read_single"],
        "_ensemble.predictor": ["Ensemble"],
        "_ensemble.shares": ["Supply"],
        "_generate": ["continue_text"],
        "_importance.measure": ["importance_of"],
        "_importance.table": ["Importance", "read_importance", "write_importance"],
        "_labelled": ["held_out"],
        "_model": ["Query"],
        "_onnx.export": ["export_onnx"],
        "_output": ["write_predictions"],
        "_predictor": ["Predictor", "load"],
        "_reasons.story": ["Node", "Story", "story_of"],
        "_reasons.wording": ["Reason"],
        "_records": ["DEPTHS"],
        "_server": ["build_app"],
        "_stream": ["Stream"],
        "_trained": ["TrainedModel", "load_network"],
    },
)
