"""The folder that holds a user's model versions and feedback.

Importing this loads no torch, NumPy or Pillow: the functions that need a model or `pyro_kacap.data` import it.
"""

from pyro_kacap.workspace.entries import CaptionedFile, ExportReport, FeedbackItem, Info, Status, UpdateOutcome, Version
from pyro_kacap.workspace.workspace import Workspace

__all__ = ["CaptionedFile", "ExportReport", "FeedbackItem", "Info", "Status", "UpdateOutcome", "Version", "Workspace"]
