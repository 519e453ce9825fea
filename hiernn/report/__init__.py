"""Self-contained HTML pages about a run, an evaluation or a sweep.

Each name loads on first use, to keep a run's start quick.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.report._run import ReportInputs, run_pages
    from hiernn.report._scores import run_cell
    from hiernn.report._sweep import Job, sweep_cell, sweep_page

__getattr__ = lazy_exports(__name__)
