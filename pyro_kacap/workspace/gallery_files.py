"""What a gallery remembers of each file, and how a search or a replacement reads its text."""

import os
import threading
import time
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import regex
from torch import Tensor

from pyro_kacap.data.sidecars import TEXT_SUFFIXES
from pyro_kacap.errors import ImageError
from pyro_kacap.workspace.feedback import valid_utf8
from pyro_kacap.workspace.identity import identify
from pyro_kacap.workspace.results import FeedbackItem, GalleryImage, Version
from pyro_kacap.workspace.store import Store

_RESTING = 10  # times as long as the last look at the .txt files took
_ALWAYS_AFFORDABLE = 0.05  # seconds


@dataclass(slots=True, eq=False)
class GalleryFile:
    id: str
    name: str
    path: Path
    signature: tuple[int, int] | None = None  # the file's size and time when the digest was taken
    digest: str = ""
    problem: str | None = None
    note: str | None = None
    beside: str | None = None
    tags: str | None = None
    from_file: str | None = None  # a caption that lies with it, unless newer feedback has one
    version: int | None = None  # that gave the five below
    automatic: str | None = None
    confidence: float = 0.0
    doubt: float = 0.0
    doubtful: bool = False
    pooled: Tensor | None = None
    encoding: threading.Lock = field(default_factory=threading.Lock)

    def current_digest(self, store: Store) -> str:
        """Hashed again only if the file has changed."""
        try:
            status = self.path.stat()
        except OSError:
            raise ImageError(f"{self.name} is no longer in the folder; put it back, or skip it.") from None
        signature = status.st_size, status.st_mtime_ns
        if not self.digest or self.signature != signature:
            self.digest, self.signature = identify(store, self.path), signature
            self.problem = self.version = self.automatic = self.pooled = None
        return self.digest

    def is_behind(self, version: Version) -> bool:
        return self.version != version.number and not self.problem

    def status(self, item: FeedbackItem | None) -> str:
        if self.problem:
            return "unreadable"
        if item:
            return "taught" if item.caption else "keywords"
        if self.from_file:
            return "file"
        if self.automatic is None:
            return "waiting"
        return "doubtful" if self.doubtful else "automatic"

    def caption(self, item: FeedbackItem | None) -> str | None:
        return self.from_file or (item and item.caption) or self.automatic

    def model_confidence(self, item: FeedbackItem | None) -> float | None:
        """None unless the caption is the model's."""
        by_model = self.automatic and not (self.problem or self.from_file or (item and item.caption))
        return self.confidence if by_model else None

    def matches(self, terms: Iterable[str], item: FeedbackItem | None) -> bool:
        text = _folded(
            " ".join(
                [self.name, self.caption(item) or "", self.beside or self.tags or "", *(item.keywords if item else ())]
            )
        )
        return all(term in text for term in terms)

    def image(self, item: FeedbackItem | None) -> GalleryImage:
        status, caption = self.status(item), self.caption(item)
        problem, note = (text and valid_utf8(text) for text in (self.problem, self.note))
        return GalleryImage(
            self.id,
            self.name,
            self.path,
            status,
            caption,
            self.beside,
            item,
            problem,
            self.model_confidence(item),
            note,
            self.tags,
            bool(self.from_file),
        )


def search_terms(query: str) -> set[str]:
    """Its words, and its phrases between double quotes."""
    terms = regex.findall(r'"[^"]+"|[^\s,;"]+', _folded(query))
    return {" ".join(term.strip("\"'.").split()) for term in terms} - {""}


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    plain = regex.sub(r"(?<=\p{Latin})\p{Mn}+", "", unicodedata.normalize("NFKD", text.casefold()))
    return regex.sub("[“”„«»]", '"', regex.sub("[‘’]", "'", plain))


def replaced(caption: str, find: str, replacement: str, whole_words: bool, match_case: bool) -> str:
    """Both are plain text. Unless the case must match, a capital that opens a sentence stays."""
    pattern = regex.escape(unicodedata.normalize("NFC", find))
    if whole_words:
        pattern = rf"(?<!\w(?=\w)){pattern}(?!(?<=\w)\w)"

    def new(found: regex.Match) -> str:
        opens = regex.search(r"(^|[.!?]\s+)$", found.string[: found.start()])
        keeps_capital = opens and not match_case and found[0][0].isupper() and replacement.islower()
        return replacement[0].upper() + replacement[1:] if keeps_capital else replacement

    text, count = regex.subn(pattern, new, unicodedata.normalize("NFC", caption), flags=0 if match_case else regex.I)
    if not count:
        return caption
    return text if replacement else regex.sub(r" +(?=[ .,;:])", "", text).strip()


class SidecarWatch:
    """Tells which images have had a text or XMP file beside them added, edited or removed."""

    def __init__(self, files: list[GalleryFile]) -> None:
        self._files, self._folders = files, {file.path.parent for file in files}
        self._seen, self._next_look, self._lock = self._texts(), 0.0, threading.Lock()

    def changed(self) -> list[GalleryFile]:
        """Since the last call. In a huge folder it looks less often."""
        with self._lock:
            if (began := time.monotonic()) < self._next_look:
                return []
            before, self._seen = self._seen, self._texts()
            took = time.monotonic() - began
            self._next_look = began + _RESTING * took * (took > _ALWAYS_AFFORDABLE)
            stems = {stem for stem, *_ in before ^ self._seen}
        return [file for file in self._files if file.path.stem in stems or file.path.name in stems] if stems else []

    def _texts(self) -> set[tuple[str, Path, int, int]]:
        found = set()
        for folder in self._folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in (entry for entry in entries if entry.name.lower().endswith((*TEXT_SUFFIXES, ".xmp"))):
                    with suppress(OSError):
                        found.add(
                            (entry.name.rpartition(".")[0], folder, entry.stat().st_mtime_ns, entry.stat().st_size)
                        )
        return found
