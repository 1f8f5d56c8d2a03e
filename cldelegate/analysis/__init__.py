"""Runs a model on files and reports its answers, plan, speed and accuracy. This is all that `clrun` does."""

from cldelegate.analysis.job import Job, run
from cldelegate.analysis.report import Report
from cldelegate.media.inputs import Source

__all__ = ["Job", "Report", "Source", "run"]
