"""Self-contained HTML pages about a run, an evaluation or a sweep."""

from hiernn.report._run import ReportInputs, run_pages
from hiernn.report._scores import run_cell
from hiernn.report._sweep import Job, sweep_cell, sweep_page
