"""The LightningModule, its tasks and metrics, callbacks and checkpoints.

`__all__` is public. The other names are for the layers above.
"""

from hiernn.training._build import build_network
from hiernn.training._build import describe_network
from hiernn.training._build import is_causal
from hiernn.training._build import level_names
from hiernn.training._build import level_specs
from hiernn.training._callbacks import BestAndEarlyStop
from hiernn.training._callbacks import CURVES
from hiernn.training._callbacks import EpochProgress
from hiernn.training._callbacks import History
from hiernn.training._callbacks import Referee
from hiernn.training._callbacks import Row
from hiernn.training._callbacks import read_curves
from hiernn.training._checkpoint_io import AtomicCheckpointIO
from hiernn.training._checkpoint_io import check_resumable
from hiernn.training._checkpoints import BEST
from hiernn.training._checkpoints import Checkpoint
from hiernn.training._checkpoints import LAST
from hiernn.training._checkpoints import add_calibration
from hiernn.training._checkpoints import add_calibrations
from hiernn.training._checkpoints import read_checkpoint
from hiernn.training._module import TrainingModule
from hiernn.training._saver import Saver
from hiernn.training._scoring import ScoringModule
from hiernn.training._settings import EarlyStoppingSettings
from hiernn.training._settings import ModelSettings
from hiernn.training._settings import OptimizerSettings
from hiernn.training._settings import TrainerSettings
from hiernn.training._transfer import transfer

__all__ = ["TrainingModule"]
