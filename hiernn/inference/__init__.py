"""Using a trained model."""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.inference._onnx_runtime import OnnxPredictor, load_onnx
    from hiernn.inference._predictor import Predictor, load
    from hiernn.inference._stream import Stream

__all__ = ["OnnxPredictor", "Predictor", "Stream", "load", "load_onnx"]

__getattr__ = lazy_exports(
    __name__,
    {
        "OnnxPredictor": "_onnx_runtime",
        "Predictor": "_predictor",
        "Stream": "_stream",
        "load": "_predictor",
        "load_onnx": "_onnx_runtime",
    },
)
