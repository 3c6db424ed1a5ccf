"""Human-in-the-loop image captioning in Pyro. The names here are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyro_kacap.cache import cache_folder, clear_cache
from pyro_kacap.errors import (
    DataError,
    EditedTableError,
    ImageError,
    KacapError,
    KeywordError,
    MissingImageError,
    StoppedError,
)
from pyro_kacap.feedback import Feedback
from pyro_kacap.progress import on_progress, on_words, stop_when
from pyro_kacap.results import Caption, Evaluation, Field, Keyword, Match, Mended, UpdateReport, Word
from pyro_kacap.settings import DECODERS as _DECODERS
from pyro_kacap.settings import FitSettings

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner, EncodedImage
    from pyro_kacap.data import Record, read_captions
    from pyro_kacap.learning.svi import ExactKL_ELBO
    from pyro_kacap.pictures import Pictures
    from pyro_kacap.text import join_keywords
    from pyro_kacap.workspace import Workspace
    from pyro_kacap.workspace.auditing.audit import Audit
    from pyro_kacap.workspace.feedback import ConflictError
    from pyro_kacap.workspace.gallery.gallery import Gallery
    from pyro_kacap.workspace.results import AuditItem, AuditResult, FeedbackItem, GalleryImage, ReplacedText, Version
    from pyro_kacap.workspace.sources import read_training_data

__all__ = [
    "Audit",
    "AuditItem",
    "AuditResult",
    "Caption",
    "Captioner",
    "ConflictError",
    "DataError",
    "EditedTableError",
    "EncodedImage",
    "Evaluation",
    "ExactKL_ELBO",
    "Feedback",
    "FeedbackItem",
    "Field",
    "FitSettings",
    "Gallery",
    "GalleryImage",
    "ImageError",
    "KacapError",
    "Keyword",
    "KeywordError",
    "Match",
    "Mended",
    "MissingImageError",
    "Pictures",
    "Record",
    "ReplacedText",
    "StoppedError",
    "UpdateReport",
    "Version",
    "Word",
    "Workspace",
    "cache_folder",
    "clear_cache",
    "decoder_names",
    "join_keywords",
    "on_progress",
    "on_words",
    "read_captions",
    "read_training_data",
    "stop_when",
]

# Imported on first use, so that `kacap --help` does not wait for torch.
_LAZY = {
    **dict.fromkeys(("Captioner", "EncodedImage"), "captioner"),
    **dict.fromkeys(("Record", "read_captions"), "data"),
    **dict.fromkeys(("FeedbackItem", "GalleryImage", "ReplacedText", "Version"), "workspace.results"),
    **dict.fromkeys(("AuditItem", "AuditResult"), "workspace.results"),
    "Audit": "workspace.auditing.audit",
    "ConflictError": "workspace.feedback",
    "ExactKL_ELBO": "learning.svi",
    "Gallery": "workspace.gallery.gallery",
    "Pictures": "pictures",
    "Workspace": "workspace",
    "join_keywords": "text",
    "read_training_data": "workspace.sources",
}


def decoder_names() -> tuple[str, ...]:
    """What ``FitSettings.decoder`` can be."""
    return tuple(_DECODERS)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
