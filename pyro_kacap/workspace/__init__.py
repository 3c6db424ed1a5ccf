"""The folder that holds a user's model versions and feedback.

Importing this loads no torch, NumPy or Pillow: what needs a model or `pyro_kacap.data` is imported on demand.
"""

from pyro_kacap.workspace.workspace import Workspace

__all__ = ["Workspace"]
