"""A folder of images as a person works through it: each image's status, a search, and which one to teach next."""

import io
import json
import logging
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyro_kacap.captioner import Captioner, EncodedImage
from pyro_kacap.data import load_image, store_image
from pyro_kacap.errors import DataError, ImageError, MissingImageError
from pyro_kacap.text.english import content_words
from pyro_kacap.text.style import Style
from pyro_kacap.workspace.gallery import edits, finding
from pyro_kacap.workspace.gallery.files import GalleryFile
from pyro_kacap.workspace.gallery.folder import Folder
from pyro_kacap.workspace.gallery.indexing import Index, Wanted
from pyro_kacap.workspace.gallery.texts import replaced
from pyro_kacap.workspace.results import FeedbackItem, GalleryImage, GalleryPage, GalleryStatus, Version, plural
from pyro_kacap.workspace.storage import feedback, ledger, names
from pyro_kacap.workspace.storage.feedback import Keywords, Label
from pyro_kacap.workspace.storage.store import Store
from pyro_kacap.workspace.workspace import Workspace

log = logging.getLogger(__name__)


class Gallery:
    """The images that ``folder`` holds now. An id belongs to the pixels: it outlasts a name, and copies share it.

    No file outside the folder is ever shown. Threads can share a gallery. Its feedback goes to ``field``, and its
    captions are written for that field once the model has it.
    """

    def __init__(
        self, workspace: Workspace, folder: str | Path, *, field: str | None = None, device: str = "auto"
    ) -> None:
        self._store, self._style = Store(workspace.folder), Style()
        self.field = field
        if not Path(folder).is_dir():
            raise ImageError(f"{folder} is not a folder; name the folder that holds the images.")
        self.folder = Path(folder).resolve()
        self._folder = Folder(self._store, self.folder)
        if not self._folder.files:
            links = ", only links to images elsewhere" if self.links_out else ""
            raise ImageError(f"There are no images in {folder}{links}; name the folder that holds them.")
        if self.links_out:
            log.warning("Left out %s to files outside the folder.", plural(len(self.links_out), "link"))
        self._index = Index(self._store, self._folder, device)
        self._status: tuple[object, GalleryStatus] | None = None
        self._index.model()

    def __contains__(self, image_id: str) -> bool:
        return self._folder.find(image_id) is not None

    def __getitem__(self, image_id: str) -> GalleryImage:
        return self._folder.using(image_id, lambda file: self._images([file])[0])

    def named(self, name: str | Path) -> GalleryImage | None:
        """The image whose file has this path, or this one below the folder."""
        return self._images([file])[0] if (file := self._folder.named(self._folder.name_of(Path(name)))) else None

    @property
    def links_out(self) -> list[Path]:
        """The links that are left out, since they lead outside the folder."""
        return sorted(self._folder.links_out)

    @property
    def field(self) -> str | None:
        """It follows a rename, whoever makes that."""
        with self._store.reading() as db:
            return names.now(db, *self._field)

    @field.setter
    def field(self, name: str | None) -> None:
        self._field = feedback.optional_field(name), self.renames

    @property
    def renames(self) -> int:
        """How often a field of the workspace has been renamed."""
        with self._store.reading() as db:
            return names.renames(db)

    @property
    def kept_field(self) -> str | None:
        """One that the workspace keeps for this folder, for the next gallery to begin with."""
        return names.kept_for(self._store, self.folder)

    @kept_field.setter
    def kept_field(self, name: str | None) -> None:
        names.keep_for(self._store, self.folder, feedback.optional_field(name))

    @property
    def wording(self) -> dict[str, Any]:
        """The ``instruction`` and ``max_chars`` that its captions follow, beside what their field keeps."""
        return {"instruction": self._style.instruction, "max_chars": self._style.max_chars}

    def set_wording(self, *, instruction: str | None = None, max_chars: int | None = None) -> None:
        """For this gallery alone. ``Workspace.set_field`` keeps them with a field."""
        style = Style.of(max_chars=max_chars, instruction=instruction)
        self._store.require_prompts(style.instruction)
        self._style = style

    def paths(self, query: str = "", *, status: str | None = None, ids: Collection[str] | None = None) -> list[Path]:
        """Of all the images, or of those that ``search`` finds, or with these ``ids``. Their copies are among them."""
        self._folder.follow(at_once=True)
        found = finding.matching(self._folder.images(), query, status, feedback.by_digest(self._store))
        wanted = {name for file in found if ids is None or file.id in ids for name in (file.name, *file.copies)}
        return [file.path for file in self._folder.files if file.name in wanted and self._folder.is_inside(file.path)]

    def status(self) -> GalleryStatus:
        key = self._edition(), self._wanted(), self._index.progress, len(self._folder.unread)
        if self._status is None or self._status[0] != key:
            self._status = key, self._counted(*key[:2])
        return self._status[1]

    def search(
        self, query: str = "", *, status: str | None = None, offset: int = 0, limit: int = 48, order: str = "files"
    ) -> tuple[int, list[GalleryImage]]:
        """How many images have every word of the query in their name, caption, keywords or .txt, and a page of them."""
        found = self.page(query, status=status, offset=offset, limit=limit, order=order)
        return found.total, list(found.images)

    def page(
        self,
        query: str = "",
        *,
        status: str | None = None,
        offset: int = 0,
        limit: int = 48,
        order: str = "files",
        after: str | None = None,
        until: str | None = None,
    ) -> GalleryPage:
        """As ``search``, but from the ``end`` of one page, and no further than that of another.

        The order is "files"; by confidence "doubtful" or "confident" first; or "shows", which ranks all the pictures
        by how well they show the query.
        """
        if order not in ("files", "doubtful", "confident", "shows"):
            raise ValueError(f"The order is 'files', 'doubtful', 'confident' or 'shows', not {order!r}.")
        self._folder.follow()
        taught, by_picture = feedback.by_digest(self._store), order == "shows"
        found = finding.matching(self._folder.images(), "" if by_picture else query, status, taught)
        if by_picture:
            self._index.vectors_first = True
            placed = finding.by_picture(found, self._index.model().meaning(query))
        else:
            placed = finding.by_confidence(found, order, status == "doubted", taught)
        bounds = finding.place_of(after, -math.inf), finding.place_of(until, math.inf)
        start, stop = (bisect_right(placed, place, key=lambda pair: pair[0]) for place in bounds)
        start = end = start + offset
        shown = dict[GalleryFile, GalleryImage]()
        # A file may turn out to be a copy only when it is read, and the page is then filled up.
        while part := [file for _, file in placed[end : min(stop, end + limit - len(shown))]]:
            shown |= {file: image for file, image in zip(part, self._images(part), strict=True) if not file.is_copy}
            end += len(part)
        self._index.on_view = [*shown]
        place = None if end >= len(placed) else until if until and end >= stop else json.dumps(placed[end - 1][0])
        total = sum(not file.is_copy for _, file in placed)
        return GalleryPage(total, start, tuple(shown.values()), place, len(found) - len(placed))

    def replacements(
        self, find: str, replacement: str, *, whole_words: bool = True, match_case: bool = False, mine: bool = True
    ) -> list[tuple[GalleryImage, str]]:
        """Each image whose caption would change, with the new text. Nothing is stored.

        Without ``mine``, the model's captions and those of .txt files are among them.
        """
        if not find.strip():
            raise DataError("There is nothing to find; type a word or a phrase.")
        self._folder.follow()
        taught, changes = feedback.by_digest(self._store), []
        for file in finding.matching(self._folder.images(), "", "taught" if mine else None, taught):
            old = file.caption(item := taught.get(file.digest))
            if old and not file.problem and (new := replaced(old, find, replacement, whole_words, match_case)) != old:
                changes.append((file.image(item), new))
        return changes

    def next_to_teach(self, order: str = "suggested", skipped: Collection[str] = ()) -> GalleryImage | None:
        """The next image that is neither taught nor skipped, in the order "suggested", "random" or "files"."""
        if order not in ("suggested", "random", "files"):
            raise ValueError(f"The order is 'suggested', 'random' or 'files', not {order!r}.")
        self._folder.follow()
        taught, passed = feedback.by_digest(self._store), set(skipped)
        files = self._folder.images() if order == "files" else self._folder.shuffled()

        def is_open(file: GalleryFile) -> bool:
            return file.digest not in taught and file.id not in passed and not (file.problem or file.is_copy)

        def choose() -> GalleryFile | None:
            best = finding.suggested(files, taught, is_open) if order == "suggested" else None
            return best or next((file for file in files if is_open(file)), None)

        while file := choose():
            [image] = self._images([file])  # only now may it turn out to be taught, a copy or unreadable
            if is_open(file) and not image.feedback:
                return image
            passed.update([file.id] * is_open(file))
        return None

    def teach(
        self, image_id: str, stamp: str | None, *, caption: str | None = None, keywords: Keywords = None
    ) -> GalleryImage:
        """Set the feedback, if ``stamp`` is still its own. ``None`` keeps a part, and an empty text removes it."""
        file, copy = self._folder.using(image_id, lambda file: (file, store_image(file.path, file.digest)))
        item = edits.edit_if_unchanged(self._store, copy, file.path, stamp, keywords, caption, self.field)
        return self._changed(file, item)

    def revise(
        self,
        image_id: str,
        was: tuple[Keywords, str | None],
        now: tuple[Keywords, str | None],
        *,
        field: str | None = None,
        accepted: bool = False,
        renames: int | None = None,
        restores: FeedbackItem | None = None,
    ) -> GalleryImage:
        """Change the keywords and the caption from ``was`` to ``now``. It is safe to repeat. Both empty is no feedback.

        A ``field`` of ``None`` is kept, and an empty one removed; it is the name that the field had at that count of
        ``renames``. ``accepted``: the caption is the model's, unchanged. To undo a change, ``restores`` is what it
        ``replaced``. Feedback that is there can be changed after its file has gone.
        """
        wanted, copy = Label.of(*now), None
        with self._store.reading() as db:
            digest = feedback.digest_of(db, image_id)
        file = self._folder.find(image_id)
        if digest is None and wanted:  # the copy of the image is made outside the transaction, and only if it is needed
            file, copy = self._folder.using(image_id, lambda file: (file, store_image(file.path, file.digest)))
        digest, path = digest or (file.digest if file else ""), file.path if file else Path()
        with self._store.writing() as db:
            field = names.now(db, field, renames) if field and renames is not None else field
            unchanged = accepted or (file is not None and wanted.caption == file.from_file)
            older = feedback.find(db, digest)
            item = edits.swap(db, digest, Label.of(*was), wanted, field, unchanged, copy, path)
            if item and restores and item != older:
                item = edits.restore(self._store, db, digest, restores)
            if accepted and wanted.caption:
                ledger.note(db, digest, wanted.caption, by_model=True)
        image = self._changed(file, item) if file else _gone(image_id, older.image if older else "", item)
        return replace(image, revised=item != older, replaced=older)

    def delete_feedback(self, image_id: str, stamp: str) -> GalleryImage:
        file = self._folder.using(image_id, lambda file: file)
        edits.delete_if_unchanged(self._store, file.digest, stamp)
        return self._changed(file, None)

    def taught_words(self) -> list[str]:
        """Whole keywords and the content words of captions, commonest first. On a tie, a keyword leads."""
        items = feedback.by_digest(self._store).values()
        counts = Counter(word for item in items for word in {*item.keywords, *content_words(item.caption or "")})
        typed = {keyword for item in items for keyword in item.keywords}
        return sorted(counts, key=lambda word: (-counts[word], word not in typed, word))

    def jpeg(self, image_id: str, size: int) -> bytes:
        """The image as the model is given it, with no metadata and no side longer than ``size``."""
        shown, buffer = self._folder.using(image_id, lambda file: load_image(file.path)), io.BytesIO()
        shown.thumbnail((size, size))
        shown.info.clear()
        shown.save(buffer, "JPEG", quality=95, subsampling=0)
        return buffer.getvalue()

    def current(self) -> tuple[Version, Captioner]:
        """Follows the workspace, so that an update or a rollback by another process shows too."""
        return self._index.model()[:2]

    def encode(self, image_id: str) -> tuple[Captioner, EncodedImage]:
        """The current model with every answer taken in, and the image as it reads it. A keystroke reads no file."""
        model = self._index.model()

        def encode(file: GalleryFile) -> EncodedImage:
            with file.encoding:
                return model.encode(file.path, file.digest, file.signature)

        encoded = self._folder.using(image_id, encode)
        return model.answering.model(), encoded

    def facts(self, image_id: str) -> Mapping[Any, str]:
        """What the image's last batch was told by its catalogue, as ``Captioner.caption`` takes it."""
        job = self._folder.using(image_id, lambda file: file.job)
        return self._index.model().batch.as_facts(job.facts if job else ())

    def index(self) -> Iterator[None]:
        """Read, caption and check what is not up to date. It yields before each short step, so the caller can pause."""
        return self._index.steps(self._edition(), self._wanted)

    def _edition(self) -> str:
        self._folder.follow()
        return f"{self._folder.edition}.{edits.edition(self._store)}"

    def _wanted(self) -> Wanted:
        return Wanted(self._store.usable().number, self.field, self._style)

    def _counted(self, edition: str, wanted: Wanted) -> GalleryStatus:
        images, unread = self._folder.images(), len(self._folder.unread)
        digests = {file.digest for file in images}
        items = {
            digest: item
            for digest, item in feedback.by_digest(self._store).items()
            # Until all are read, where an image was taught has to do.
            if digest in digests or (unread and Path(item.image).is_relative_to(self.folder))
        }
        earlier = ledger.accepted_unchanged(self._store)  # of feedback that does not say so itself
        accepted = [d in earlier if i.accepted is None else i.accepted for d, i in items.items() if i.caption]
        return GalleryStatus(
            version=self._store.usable(),
            images=len(images),
            read=sum(bool(file.id) for file in images),
            captioned=sum(file.done_for == wanted or bool(file.problem) for file in images),
            corrected=accepted.count(False),
            accepted=accepted.count(True),
            keywords_only=len(items) - len(accepted),
            files=len(self._folder.files),
            searchable=sum(file.vector is not None for file in images),
            edition=edition,
        )

    def _images(self, files: Sequence[GalleryFile]) -> list[GalleryImage]:
        read = self._folder.read(files)
        return [file.image(read[file].feedback if file in read else None) for file in files]

    def _changed(self, file: GalleryFile, item: FeedbackItem | None) -> GalleryImage:
        """With ``item`` as it was written, or the stamp that goes back could be that of somebody's later edit."""
        self._folder.read([file])
        file.done_for = None  # its automatic caption follows its keywords
        return file.image(item)


def _gone(image_id: str, path: str, item: FeedbackItem | None) -> GalleryImage:
    return GalleryFile(Path(path).name, Path(path), id=image_id, problem=str(MissingImageError())).image(item)
