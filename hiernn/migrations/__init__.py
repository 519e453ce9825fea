"""What earlier releases stored, turned into today's format as it loads.

No other code knows that older formats exist. Importing this package does not import torch.
"""

from hiernn.migrations._format2 import earlier_fingerprint
from hiernn.migrations._splits import state_of
from hiernn.migrations._upgrade import (
    FORMAT_VERSION,
    count_entries,
    release_of,
    upgrade_checkpoint,
    upgrade_config,
    upgrade_export,
    upgrade_stream_state,
)
