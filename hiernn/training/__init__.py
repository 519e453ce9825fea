"""The LightningModule, its tasks and metrics, callbacks and checkpoints.

`__all__` is public. The other names are for the layers above. Each loads on first use, so that
reading a checkpoint does not import Lightning.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.training._build import (
        build_network,
        describe_network,
        is_causal,
        level_names,
        level_specs,
    )
    from hiernn.training._callbacks import (
        CURVES,
        BestAndEarlyStop,
        EpochProgress,
        History,
        Row,
        read_curves,
    )
    from hiernn.training._checkpoints import (
        BEST,
        LAST,
        Checkpoint,
        load_weights,
        read_checkpoint,
        save_results,
    )
    from hiernn.training._idle_rnn import StopIdleRNN
    from hiernn.training._module import TrainingModule
    from hiernn.training._saver import AtomicCheckpointIO, Saver, check_resumable
    from hiernn.training._scoring import ScoringModule
    from hiernn.training._settings import (
        FIXED_ARGUMENTS,
        EarlyStoppingSettings,
        ModelSettings,
        OptimizerSettings,
        TrainerSettings,
    )
    from hiernn.training._transfer import transfer

__all__ = ["TrainingModule"]

__getattr__ = lazy_exports(__name__)
