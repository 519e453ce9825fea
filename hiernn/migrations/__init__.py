"""What earlier releases stored, turned into today's format as it loads.

No other code knows that older formats exist. Importing this package does not import torch.
"""

from hiernn.migrations._splits import state_of
from hiernn.migrations._targets import earlier_fingerprint
from hiernn.migrations._upgrade import (
    FORMAT_VERSION,
    count_entries,
    upgrade_checkpoint,
    upgrade_config,
    upgrade_export,
    upgrade_stream_state,
)
