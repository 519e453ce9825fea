"""Whether to trust a model: the simple rival, intervals, calibration and the verdict.

Nothing here is public. These names are for the layers above.
"""

from hiernn.evaluation._bootstrap import Estimate, Part, Scored, estimates
from hiernn.evaluation._calibration import calibration_of, why_unsuited
from hiernn.evaluation._rivals import RivalAnswers, rival_answers, strongest_rival
from hiernn.evaluation._verdict import (
    FEW_LABELS,
    Ending,
    Judgement,
    Results,
    RivalNote,
    Verdict,
    judge,
)
