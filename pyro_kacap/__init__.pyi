from .cache import cache_folder as cache_folder, clear_cache as clear_cache
from .captioner import Captioner as Captioner, EncodedImage as EncodedImage
from .data import Record as Record, read_captions as read_captions
from .errors import (
    ConflictError as ConflictError,
    DataError as DataError,
    EditedTableError as EditedTableError,
    ImageError as ImageError,
    KacapError as KacapError,
    KeywordError as KeywordError,
    MissingImageError as MissingImageError,
    StoppedError as StoppedError,
)
from .feedback import Feedback as Feedback
from .learning.svi import ExactKL_ELBO as ExactKL_ELBO
from .pictures import Pictures as Pictures
from .progress import on_progress as on_progress, on_words as on_words, stop_when as stop_when
from .results import (
    Caption as Caption,
    Evaluation as Evaluation,
    Field as Field,
    Keyword as Keyword,
    Match as Match,
    Mended as Mended,
    UpdateReport as UpdateReport,
    Word as Word,
)
from .settings import FitSettings as FitSettings, decoder_names as decoder_names, export_formats as export_formats
from .text import join_keywords as join_keywords
from .workspace import Workspace as Workspace
from .workspace.auditing.audit import Audit as Audit
from .workspace.gallery.gallery import Gallery as Gallery
from .workspace.importing.sources import read_training_data as read_training_data
from .workspace.results import (
    AuditItem as AuditItem,
    AuditResult as AuditResult,
    FeedbackItem as FeedbackItem,
    GalleryImage as GalleryImage,
    ReplacedText as ReplacedText,
    Version as Version,
)
