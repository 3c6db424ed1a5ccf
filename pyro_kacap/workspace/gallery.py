"""A folder of images as a person works through it: each image's status, a search, and which one to teach next."""

import hashlib
import io
import logging
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from pyro_kacap.captioner import Captioner, EncodedImage
from pyro_kacap.data import find_images, load_image, store_image
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import DataError, ImageError, KacapError
from pyro_kacap.fields.ordering import POOL, doubt, most_worth_teaching
from pyro_kacap.learning.descriptions import DESCRIPTION
from pyro_kacap.text.english import content_words
from pyro_kacap.text.style import Style
from pyro_kacap.workspace import feedback, ledger, provenance
from pyro_kacap.workspace.authorship import Authorship, Origin, Place
from pyro_kacap.workspace.feedback import Keywords, Label
from pyro_kacap.workspace.gallery_files import GalleryFile, SidecarWatch, replaced, search_terms
from pyro_kacap.workspace.kept_captions import BatchCaptioner, chunks
from pyro_kacap.workspace.receipts import Receipts
from pyro_kacap.workspace.results import FeedbackItem, GalleryImage, GalleryStatus, Version, plural
from pyro_kacap.workspace.store import Store
from pyro_kacap.workspace.workspace import Workspace

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.5  # what one step of `index` should take
_ENCODED_KEPT = 64


class Gallery:
    """The images that ``folder`` holds now, named by id. No file outside it is ever shown. Threads can share it.

    Its feedback goes to ``field``, and its captions are written for that field once the model has it.
    """

    def __init__(
        self, workspace: Workspace, folder: str | Path, *, field: str | None = None, device: str = "cpu"
    ) -> None:
        self._field, self._style = feedback.optional_field(field), Style()
        if not Path(folder).is_dir():
            raise ImageError(f"{folder} is not a folder; name the folder that holds the images.")
        self.folder = Path(folder).resolve()
        found = [self._new_file(path) for path in find_images([self.folder])]
        self._files = [file for file in found if self._is_inside(file.path)]
        if not self._files:
            links = ", only links to images elsewhere" if found else ""
            raise ImageError(f"There are no images in {folder}{links}; name the folder that holds them.")
        if outside := len(found) - len(self._files):
            log.warning("Left out %s to files outside the folder.", plural(outside, "link"))
        self._by_id = {file.id: file for file in self._files}
        self._shuffled = random.Random(0).sample(self._files, len(self._files))
        self._on_view: list[GalleryFile] = []  # the last search's page, which is captioned before the rest
        self._store, self._device, self._nearby = Store(workspace.folder), device, Neighbourhood()
        self._read_count, self._loading, self._sidecars = 0, threading.Lock(), SidecarWatch(self._files)
        self._receipts, self._edition = Receipts(), (-1, 0)
        self._loaded: tuple[Version, Captioner, Callable[[Path, object], EncodedImage]] | None = None
        self._model()

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._by_id and self._is_inside(self._by_id[image_id].path)  # it may have become a link

    def __getitem__(self, image_id: str) -> GalleryImage:
        return self._images([self._file(image_id)])[0]

    @property
    def field(self) -> str | None:
        return self._field

    @field.setter
    def field(self, name: str | None) -> None:
        if (name := feedback.optional_field(name)) != self._field:
            self._field = name
            for file in self._files:
                file.version = None

    @property
    def wording(self) -> dict[str, Any]:
        """The ``instruction`` and ``max_chars`` that its captions follow, beside what their field keeps."""
        return {"instruction": self._style.instruction, "max_chars": self._style.max_chars}

    def set_wording(self, *, instruction: str | None = None, max_chars: int | None = None) -> None:
        """For this gallery alone. ``Workspace.set_field`` keeps them with a field."""
        style = Style.of(max_chars=max_chars, instruction=instruction)
        self._store.require_prompts(style.instruction)
        if style != self._style:
            self._style = style
            for file in self._files:
                file.version = None

    def paths(self, query: str = "", *, status: str | None = None) -> list[Path]:
        """Of all the images, or of those that ``search`` finds."""
        found = self._matching(query, status, feedback.by_digest(self._store))
        return [file.path for file in found if self._is_inside(file.path)]

    def status(self) -> GalleryStatus:
        version = self._store.usable()
        captioned = sum(not file.is_behind(version) for file in self._files)
        digests, inside = {file.digest for file in self._files}, os.path.join(self.folder, "")  # noqa: PTH118
        reading = self._read_count < len(self._files)  # until then, where an image was taught has to do
        items = {
            digest: item
            for digest, item in feedback.by_digest(self._store).items()
            if digest in digests or (reading and item.image.startswith(inside))
        }
        unchanged = ledger.accepted_unchanged(self._store)
        written = {digest for digest, item in items.items() if item.caption}
        counts = len(written - unchanged), len(written & unchanged), len(items) - len(written)
        return GalleryStatus(version, len(self._files), self._read_count, captioned, *counts)

    def search(
        self, query: str = "", *, status: str | None = None, offset: int = 0, limit: int = 48, order: str = "files"
    ) -> tuple[int, list[GalleryImage]]:
        """How many images have every word of the query in their name, caption, keywords or .txt, and a page of them.

        The order is "files", or by the model's confidence "doubtful" or "confident" first.
        """
        if order not in ("files", "doubtful", "confident"):
            raise ValueError(f"The order is 'files', 'doubtful' or 'confident', not {order!r}.")
        taught = feedback.by_digest(self._store)
        found = self._matching(query, status, taught)

        def rank(file: GalleryFile) -> float:
            confidence = file.model_confidence(taught.get(file.digest))
            return math.inf if confidence is None else confidence if order == "doubtful" else -confidence

        found = found if order == "files" else sorted(found, key=rank)
        shown = self._on_view = found[offset : offset + limit]
        return len(found), self._images(shown)

    def replacements(
        self, find: str, replacement: str, *, whole_words: bool = True, match_case: bool = False, mine: bool = True
    ) -> list[tuple[GalleryImage, str]]:
        """Each image whose caption would change, with the new text. Nothing is stored.

        Without ``mine``, the model's captions and those of .txt files are among them.
        """
        if not find.strip():
            raise DataError("There is nothing to find; type a word or a phrase.")
        taught, changes = feedback.by_digest(self._store), []
        for file in self._matching("", "taught" if mine else None, taught):
            old = file.caption(item := taught.get(file.digest))
            if old and not file.problem and (new := replaced(old, find, replacement, whole_words, match_case)) != old:
                changes.append((file.image(item), new))
        return changes

    def next_to_teach(self, order: str = "suggested", skipped: Collection[str] = ()) -> GalleryImage | None:
        """The next image that is neither taught nor skipped, in the order "suggested", "random" or "files"."""
        if order not in ("suggested", "random", "files"):
            raise ValueError(f"The order is 'suggested', 'random' or 'files', not {order!r}.")
        taught, passed = feedback.by_digest(self._store), set(skipped)
        while file := self._choose(order, lambda f: f.digest not in taught and f.id not in passed and not f.problem):
            [image] = self._images([file])  # only now may it turn out to be taught, or unreadable
            if not image.feedback and not image.problem:
                return image
            passed.add(file.id)
        return None

    def teach(
        self, image_id: str, stamp: str | None, *, caption: str | None = None, keywords: Keywords = None
    ) -> GalleryImage:
        """Set the feedback, if ``stamp`` is still its own. ``None`` keeps a part, and an empty text removes it."""
        file = self._file(image_id)
        item = feedback.edit_if_unchanged(self._store, file.path, stamp, keywords, caption, self.field)
        return self._changed(file, item)

    def revise(
        self,
        image_id: str,
        was: tuple[Keywords, str | None],
        now: tuple[Keywords, str | None],
        *,
        field: str | None = None,
        accepted: bool = False,
    ) -> GalleryImage:
        """Change the keywords and the caption from ``was`` to ``now``. It is safe to repeat. Both empty is no feedback.

        A ``field`` of ``None`` is kept, and an empty one removed. ``accepted``: the caption is the model's, unchanged.
        """
        file = self._file(image_id)
        digest, wanted = file.current_digest(self._store), Label.of(*now)
        # The copy of the image is made outside the transaction, and only if it is needed.
        with self._store.reading() as db:
            older = feedback.find(db, digest)
        copy = store_image(file.path, digest) if wanted and not older else None
        with self._store.writing() as db:
            item = feedback.swap(db, digest, Label.of(*was), wanted, field, copy, file.path)
            if accepted and wanted.caption:
                ledger.note(db, digest, wanted.caption, by_model=True)
        return self._changed(file, item)

    def delete_feedback(self, image_id: str, stamp: str) -> GalleryImage:
        file = self._file(image_id)
        feedback.delete_if_unchanged(self._store, file.current_digest(self._store), stamp)
        return self._changed(file, None)

    def taught_words(self) -> list[str]:
        """Whole keywords and the content words of captions, commonest first. On a tie, a keyword leads."""
        items = feedback.by_digest(self._store).values()
        counts = Counter(word for item in items for word in {*item.keywords, *content_words(item.caption or "")})
        typed = {keyword for item in items for keyword in item.keywords}
        return sorted(counts, key=lambda word: (-counts[word], word not in typed, word))

    def jpeg(self, image_id: str, size: int) -> bytes:
        """The image as the model is given it, with no metadata and no side longer than ``size``."""
        shown, buffer = load_image(self._file(image_id).path), io.BytesIO()
        shown.thumbnail((size, size))
        shown.info.clear()
        shown.save(buffer, "JPEG", quality=95, subsampling=0)
        return buffer.getvalue()

    def current(self) -> tuple[Version, Captioner]:
        """Follows the workspace, so that an update or a rollback by another process shows too."""
        return self._model()[:2]

    def encode(self, image_id: str) -> tuple[Captioner, EncodedImage]:
        """The current model, and the image as it reads it. The latest are kept, so that a keystroke reads no file."""
        file, (_, captioner, encode) = self._file(image_id), self._model()
        with file.encoding:
            file.current_digest(self._store)
            return captioner, encode(file.path, file.signature)

    def index(self) -> Iterator[None]:
        """Read and caption what is not up to date. It yields before each short step, so that the caller can pause."""
        if unread := self._files[self._read_count :]:
            yield from self._caption(self._shuffled[:8])  # the first suggestions should not wait for a huge folder
        for chunk in chunks(unread):
            yield
            self._read(chunk)
            self._read_count += len(chunk)
        yield from self._caption(self._shuffled)

    def _caption(self, files: list[GalleryFile]) -> Iterator[None]:
        """Ends early when another version becomes current, or another field or wording is chosen."""
        (version, captioner, encode), taught = self._model(), feedback.by_digest(self._store)
        pool = {*self._shuffled[:POOL], *(file for file in files if file.digest in taught)}
        waiting = sorted((file for file in files if file.is_behind(version)), key=lambda f: f.digest not in taught)
        for file in waiting:
            file.automatic = None  # another version's caption would look as if nothing had been learned
        batch = BatchCaptioner(self._store, version, self._device, captioner=captioner)
        queue, size, field, style = iter(waiting), 1, self.field, self._style
        while True:
            yield
            upcoming = (file for file in chain(self._on_view, queue) if file.is_behind(version))
            chunk = list(dict.fromkeys(islice(upcoming, size)))
            if not chunk or self.current()[1] is not captioner or (self.field, self._style) != (field, style):
                return
            began, read = time.monotonic(), self._read(chunk)
            jobs = {file: found.job.styled(style, field) for file, found in read.items()}
            for file, result in zip(jobs, batch.caption(list(jobs.values())), strict=True):
                if isinstance(result, KacapError):
                    file.problem = str(result)
                    continue
                file.automatic, file.confidence, file.doubt = result.text, result.confidence, doubt(result)
                file.doubtful = result.doubtful or result.unfamiliar
                file.pooled = encode(file.path, file.signature).pooled.clone() if file in pool else None
                file.version = version.number if (self.field, self._style) == (field, style) else None
            size = max(1, min(64, 2 * size, int(size * _STEP_SECONDS / (time.monotonic() - began + 1e-3))))

    def _read(self, files: Sequence[GalleryFile]) -> dict[GalleryFile, provenance.Provenance]:
        """Bring what the files and the workspace say of these images up to date. It needs no model."""
        read = {}
        for file in files:
            try:
                digest = file.current_digest(self._store)
                with self._store.reading() as db:
                    authors = Authorship(db, file.path, digest, self._receipts)
                    read[file] = provenance.look_up(db, authors, self._nearby, self._is_inside)
            except KacapError as error:
                file.problem, file.digest = str(error), ""
        for file, found in read.items():
            txt = self._nearby.sidecar(file.path)
            text = provenance.text_in(txt) if self._is_inside(txt) else None
            theirs = text and found.authors.origin(text, Place.beside(txt)) is Origin.PERSON
            file.beside = text if theirs else found.found.whole if found.found else None
            file.from_file, file.tags, file.note = found.caption if found.is_from_file else None, found.tags, found.note
        return read

    def _matching(self, query: str, status: str | None, taught: dict[str, FeedbackItem]) -> list[GalleryFile]:
        for chunk in chunks(self._sidecars.changed()):
            self._read(chunk)
        found, terms = self._files, search_terms(query)
        if status:
            found = [file for file in found if file.status(taught.get(file.digest)) == status]
        return [file for file in found if file.matches(terms, taught.get(file.digest))] if terms else found

    def _images(self, files: Sequence[GalleryFile]) -> list[GalleryImage]:
        read = self._read(files)
        return [file.image(read[file].feedback if file in read else None) for file in files]

    def _changed(self, file: GalleryFile, item: FeedbackItem | None) -> GalleryImage:
        """With ``item`` as it was written, or the stamp that goes back could be that of somebody's later edit."""
        self._read([file])
        file.version = None  # its automatic caption follows its keywords
        return file.image(item)

    def _choose(self, order: str, is_open: Callable[[GalleryFile], bool]) -> GalleryFile | None:
        if order == "suggested":
            version = self._store.usable().number
            pool = {file: pooled for file in self._files if (pooled := file.pooled) is not None}
            # While a new version is worked through, its features may be another encoder's.
            widths = [len(pool[file]) for file in pool if file.version == version] or [*map(len, pool.values())]
            files = [file for file in pool if len(pool[file]) == widths[0]]
            if any(candidates := [is_open(file) for file in files]):
                # A skipped image counts as taught, or its twin would come next.
                doubts, allowed = torch.tensor([file.doubt for file in files]), torch.tensor(candidates)
                return files[most_worth_teaching(torch.stack([pool[f] for f in files]), doubts, ~allowed, allowed)]
        return next(filter(is_open, self._files if order == "files" else self._shuffled), None)

    def _model(self) -> tuple[Version, Captioner, Callable[[Path, object], EncodedImage]]:
        with self._loading:
            version = self._store.usable()
            # Deleting feedback edits a version's description.
            edition = version.number, (self._store.model_folder(version) / DESCRIPTION).stat().st_mtime_ns
            if self._loaded is None or self._edition != edition:
                captioner, self._edition = self._store.load(version, self._device), edition
                self._loaded = version, captioner, lru_cache(_ENCODED_KEPT)(lambda path, _: captioner.encode(path))
            return self._loaded

    def _file(self, image_id: str) -> GalleryFile:
        if image_id not in self:
            raise ImageError("The folder has no such image.")
        return self._by_id[image_id]

    def _new_file(self, path: Path) -> GalleryFile:
        name = os.fsencode(str(path).removeprefix(str(self.folder)).lstrip(os.sep).replace(os.sep, "/"))
        return GalleryFile(hashlib.sha256(name).hexdigest()[:16], name.decode("utf-8", "replace"), path)

    def _is_inside(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(os.path.join(self.folder, ""))  # noqa: PTH118 - adds the separator
