"""Human-in-the-loop image captioning in Pyro. The names here are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyro_kacap.cache import clear_cache
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.results import Caption, Evaluation, UpdateReport, Word
from pyro_kacap.settings import FitSettings

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner
    from pyro_kacap.data import Record, read_captions
    from pyro_kacap.workspace import Workspace

__all__ = [
    "Caption",
    "Captioner",
    "Evaluation",
    "Feedback",
    "FitSettings",
    "KacapError",
    "Record",
    "UpdateReport",
    "Word",
    "Workspace",
    "clear_cache",
    "read_captions",
]

# Imported on first use, so that `kacap --help` does not wait for torch.
_LAZY = {"Captioner": "captioner", "Record": "data", "read_captions": "data", "Workspace": "workspace"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
