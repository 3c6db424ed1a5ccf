"""The work that a gallery does ahead: reading each file, captioning it or checking its caption, and SigLIP's vector."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from pyro_kacap.captioner import Captioner, EncodedImage
from pyro_kacap.errors import DataError, ImageError, KacapError, WorkspaceError
from pyro_kacap.learning.descriptions import DESCRIPTION
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.captioning.answers import Answering
from pyro_kacap.workspace.captioning.batches import BatchCaptioner
from pyro_kacap.workspace.gallery.files import GalleryFile, Judged
from pyro_kacap.workspace.gallery.folder import Folder
from pyro_kacap.workspace.gallery.watch import signature
from pyro_kacap.workspace.results import Version
from pyro_kacap.workspace.storage import feedback, kept_captions
from pyro_kacap.workspace.storage.kept_captions import CHUNK, Job, chunks
from pyro_kacap.workspace.storage.ledger import fingerprint
from pyro_kacap.workspace.storage.store import Store

_STEP_SECONDS = 0.5  # what one step should take
_ENCODED_KEPT, _FIRST = 64, 8


class Wanted(NamedTuple):
    """What decides a gallery's captions, beside each image's own keywords."""

    version: int
    field: str | None
    style: Style


class Model(NamedTuple):
    version: Version
    captioner: Captioner
    encode: Callable[[Path, str, object], EncodedImage]  # by the path, the digest and the signature
    meaning: Callable[[str], Tensor]
    batch: BatchCaptioner
    answering: Answering


class Index:
    def __init__(self, store: Store, folder: Folder, device: str) -> None:
        self.on_view: list[GalleryFile] = []  # these come before the rest
        self.vectors_first = False  # somebody searches by what the pictures show
        self.progress = 0  # rises with each step
        self._store, self._folder, self._device, self._loading = store, folder, device, threading.Lock()
        self._loaded: tuple[object, Model] | None = None
        self._stamps: dict[str, str] = {}
        self._finished: object = None

    def model(self) -> Model:
        """Follows the workspace, so that an update or a rollback by another process shows too."""
        with self._loading:
            version = self._store.usable()
            # Deleting feedback edits a version's description.
            edition = version.number, (self._store.model_folder(version) / DESCRIPTION).stat().st_mtime_ns
            if self._loaded is None or self._loaded[0] != edition:
                captioner = self._store.load(version, self._device)
                if self._loaded and self._loaded[1].captioner.meaning_space != captioner.meaning_space:
                    for file in self._folder.files:
                        file.vector = None
                encode = lru_cache(_ENCODED_KEPT)(lambda path, *_: captioner.encode(path))
                batch = BatchCaptioner(self._store, version, self._device, captioner=captioner)
                meaning, answering = lru_cache(16)(captioner.meaning), Answering(self._store, captioner)
                self._loaded = edition, Model(version, captioner, encode, meaning, batch, answering)
            return self._loaded[1]

    def steps(self, edition: str, wanted: Callable[[], Wanted]) -> Iterator[None]:
        """It yields before each, and ends early when something else is ``wanted``."""
        if (goal := (edition, now := wanted())) == self._finished:
            return
        files, taught = self._folder.shuffled(), feedback.by_digest(self._store)
        stamps = {digest: item.stamp for digest, item in taught.items()}
        changed, self._stamps = {digest for digest, _ in stamps.items() ^ self._stamps.items()}, stamps
        for file in files:
            if file.done_for != now or file.digest in changed:
                # Another version's caption would look as if nothing had been learned.
                file.done_for = file.automatic = file.checked = None
            if file.item != taught.get(file.digest):
                file.job = None
        if len(self._folder.unread) > CHUNK:  # the first suggestions should not wait for a huge folder
            yield from self._work(files[:_FIRST], now, wanted)
        while unread := self._folder.some_unread(CHUNK):
            yield
            self._folder.read(unread)
            self.progress += 1
        yield from self._work(sorted(files, key=lambda file: file.digest not in taught), now, wanted)
        if all(file.done_for == now or file.problem for file in self._folder.images()):
            self._finished = goal
            self.model().meaning("picture")  # or the first search would wait for SigLIP's text tower to load

    def _work(self, files: list[GalleryFile], now: Wanted, wanted: Callable[[], Wanted]) -> Iterator[None]:
        def is_behind(file: GalleryFile) -> bool:
            return file.done_for != now and not (file.problem or file.is_copy)

        queue, size, model = iter(files), 1, self.model()
        unseen = chunks((file for file in files if file.vector is None and not file.problem), _FIRST)
        while True:
            yield
            if wanted() != now or self.model() is not model:
                return
            if self.vectors_first and (some := next(unseen, None)):
                self._see(model, some)
                continue
            if not (chunk := [*dict.fromkeys(islice(filter(is_behind, chain(self.on_view, queue)), size))]):
                return
            began = time.monotonic()
            self._judge(model, chunk, now)
            size = max(1, min(64, 2 * size, int(size * _STEP_SECONDS / (time.monotonic() - began + 1e-3))))

    def _judge(self, model: Model, files: list[GalleryFile], now: Wanted) -> None:
        self._folder.read([file for file in files if file.job is None])
        # One that has changed meanwhile is another image now, and the folder will soon say so.
        read = {file: file.job for file in files if file.job and signature(file.path) == file.signature}
        jobs = {file: job.styled(now.style, now.field) for file, job in read.items()}
        texts = {file: text for file in read if (text := file.existing(file.item))}
        missing = [file for file in jobs if file not in texts]
        for file, result in zip(missing, model.batch.caption([jobs[file] for file in missing]), strict=True):
            if isinstance(result, KacapError):
                file.problem = str(result)
            else:
                file.automatic = Judged(result.text, result.confidence, result.marked, result.unfamiliar)
        for file, text in texts.items():
            try:
                file.checked = self._checked(model, file, Job(file.path, file.digest, field=jobs[file].field), text)
            except (DataError, ImageError) as error:
                file.problem = str(error)
        self._see(model, [file for file in read if file.vector is None and not file.problem])
        for file in files:
            file.done_for = now

    def _checked(self, model: Model, file: GalleryFile, job: Job, text: str) -> Judged:
        """It is kept as a caption is, but without its text, which is a person's and may be deleted."""
        key = model.version.number, job.digest, fingerprint(f"check {job.key} {json.dumps(text)}")
        with self._store.reading() as db:
            kept = kept_captions.kept(db, *key)
        if kept:
            return Judged(text, kept["confidence"], tuple(map(tuple, kept["marked"])))
        field = next((each.name for each in model.captioner.fields if each.name == job.field), None)
        found = model.captioner.check(model.encode(file.path, file.digest, file.signature), text, field=field)
        kept = {"text": "", "keywords": [], "alternatives": [], "confidence": found.confidence, "marked": found.marked}
        with suppress(WorkspaceError), self._store.writing() as db:
            kept_captions.keep(db, *key, kept)
        return Judged(text, found.confidence, found.marked)

    def _see(self, model: Model, files: Sequence[GalleryFile]) -> None:
        if files:
            pictures = model.captioner.pictures([file.path for file in files])
            for file, vector in zip(files, pictures.vectors.numpy(), strict=True):
                if error := pictures.failures.get(file.path):
                    file.problem = str(error)
                else:
                    file.vector = vector
        self.progress += 1
