"""The folder that holds a user's model versions and feedback.

Importing this loads no torch, NumPy or Pillow: the functions that need a model or `pyro_kacap.data` import it.
"""

from pyro_kacap.workspace.entries import CaptionedFile, FeedbackItem, Status, UpdateOutcome, Version
from pyro_kacap.workspace.workspace import Workspace

__all__ = ["CaptionedFile", "FeedbackItem", "Status", "UpdateOutcome", "Version", "Workspace"]
