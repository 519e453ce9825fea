"""The LightningModule, its tasks and metrics, callbacks and checkpoints."""

from hiernn.training._module import TrainingModule

__all__ = ["TrainingModule"]
