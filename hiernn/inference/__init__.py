"""Using a trained model."""

from hiernn.inference._predictor import Predictor, load

__all__ = ["Predictor", "load"]
