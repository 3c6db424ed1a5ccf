"""The images that a folder holds now. Each is known by its pixels, as the workspace knows it."""

import hashlib
import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from pyro_kacap.data.discovery import is_image_file, masks_among
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import ImageError, KacapError, MissingImageError, WorkspaceError
from pyro_kacap.feedback import IDENTITY_LENGTH
from pyro_kacap.workspace.authors import provenance
from pyro_kacap.workspace.authors.authorship import Authorship, Origin, Place
from pyro_kacap.workspace.authors.provenance import Provenance
from pyro_kacap.workspace.authors.receipts import Receipts
from pyro_kacap.workspace.gallery.files import GalleryFile
from pyro_kacap.workspace.gallery.watch import Watch, signature
from pyro_kacap.workspace.results import FeedbackItem
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.identity import identify
from pyro_kacap.workspace.storage.paths import valid_utf8
from pyro_kacap.workspace.storage.store import Store

Result = TypeVar("Result")

_order = attrgetter("order")
_READ_AT_ONCE, _PATIENCE = 64, 2.0  # files that changed; and seconds in which an id is looked for among unread files


class Folder:
    """No file outside it is ever listed. Threads can share it."""

    def __init__(self, store: Store, root: Path) -> None:
        self.root, self.edition = root, 0  # which rises with every change
        self.files: list[GalleryFile] = []  # by name
        self.links_out: set[Path] = set()
        self.unread: dict[GalleryFile, None] = {}  # the latest change last
        self._store, self._watch, self._lock = store, Watch(root), threading.RLock()
        self._nearby, self._receipts, self._has_json = Neighbourhood(), Receipts(), False
        self._inside = os.path.join(root, "")  # noqa: PTH118 - adds the separator
        self._by_name, self._by_id = dict[str, GalleryFile](), defaultdict[str, list[GalleryFile]](list)
        self._by_stem = defaultdict[str, set[str]](set)
        self._take(self._watch.changes())

    def images(self) -> list[GalleryFile]:
        """One file for each."""
        return [file for file in self.files if not file.is_copy]

    def shuffled(self) -> list[GalleryFile]:
        """In an order that other files' coming and going does not change."""
        return sorted(self.images(), key=lambda file: zlib.crc32(file.name.encode()[::-1]))

    def follow(self, at_once: bool = False) -> None:
        with self._lock:
            changed = self._take(self._watch.changes(at_once))
            self.read(changed[:_READ_AT_ONCE])

    def some_unread(self, count: int) -> list[GalleryFile]:
        with self._lock:
            return [*islice(reversed(self.unread), count)]

    def named(self, name: str) -> GalleryFile | None:
        """The one that stands for the pixels under that name."""
        if (file := self._by_name.get(name)) is None:
            return None
        self.read([file] * (not file.id))
        return next(iter(self._by_id.get(file.id, ())), None)

    def find(self, image_id: str) -> GalleryFile | None:
        if file := self._unchanged(image_id):
            return file
        self.follow(at_once=True)
        deadline = time.monotonic() + _PATIENCE
        while not (file := self._unchanged(image_id)) and (some := self.some_unread(8)):
            if time.monotonic() > deadline:
                raise WorkspaceError("kacap is still reading the folder, and has not come to this image yet.")
            self.read(some)
        return file

    def using(self, image_id: str, work: Callable[[GalleryFile], Result]) -> Result:
        """The work is done again if another file takes the name meanwhile."""
        while file := self.find(image_id):
            try:
                result = work(file)
            except ImageError:
                if signature(file.path) == file.signature:
                    raise
            else:
                if signature(file.path) == file.signature:
                    return result
        raise MissingImageError

    def read(self, files: Sequence[GalleryFile]) -> dict[GalleryFile, Provenance]:
        """Bring what the files and the workspace say of these images up to date. It needs no model."""
        read = {}
        for file in files:
            try:
                if not file.id:
                    file.signature = signature(file.path)
                    file.digest = identify(self._store, file.path)
                if file.digest:
                    read[file] = self._described(file)
            except KacapError as error:
                file.problem = str(error)
            self._place(file)
        return read

    def is_inside(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(self._inside)

    def name_of(self, path: Path) -> str:
        name = os.fsencode(str(path).removeprefix(self._inside).replace(os.sep, "/"))
        return name.decode("utf-8", "backslashreplace")

    def _described(self, file: GalleryFile) -> Provenance:
        with self._store.reading() as db:
            authors = Authorship(db, file.path, file.digest, self._receipts)
            found = provenance.look_up(db, authors, self._nearby, self.is_inside)
        txt = self._nearby.sidecar(file.path)
        text = provenance.text_in(txt) if self.is_inside(txt) else None
        theirs = text and authors.origin(text, Place.beside(txt)) is Origin.PERSON
        file.beside = text if theirs else found.found.whole if found.found else None
        if (from_file := found.caption if found.is_from_file else None) != file.from_file:
            file.from_file, file.done_for = from_file, None
        file.tags, file.note, file.job, file.item = found.tags, found.note, found.job, found.feedback
        if found.feedback and found.feedback.image != valid_utf8(str(file.path)):
            self._note_move(file, found.feedback)
        return found

    def _note_move(self, file: GalleryFile, item: FeedbackItem) -> None:
        """So that the commands find the file too. It may only be a copy of one that is still in its place."""
        with suppress(ImageError):
            if identify(self._store, Path(item.image)) == file.digest:
                return
        with suppress(WorkspaceError), self._store.writing() as db:
            feedback.note_path(db, item, file.path)

    def _unchanged(self, image_id: str) -> GalleryFile | None:
        with self._lock:
            while file := next(iter(self._by_id.get(image_id, ())), None):
                if signature(file.path) == file.signature and self.is_inside(file.path):
                    return file
                self._remove(file)
                self._take([file.path])
            return None

    def _take(self, paths: Iterable[Path]) -> list[GalleryFile]:
        """Of files that came, changed or went. Returns the images that are to be read."""
        touched, masks = set[str](), dict[Path, set[Path]]()
        for path in paths:
            name = self.name_of(path)
            if (old := self._by_name.get(name)) and old.id and old.signature == signature(path):
                continue
            if old:
                self._remove(old)
            if "mask" in path.name.lower() and path.parent not in masks:
                masks[path.parent] = masks_among([path.parent / each for each in self._watch.names(path.parent)])
            self.links_out.discard(path)
            is_link = path.is_symlink()
            if is_link and not self.is_inside(path):
                self.links_out |= {path} if path.is_dir() or is_image_file(path) else set()
            elif (is_link or path.exists()) and is_image_file(path) and path not in masks.get(path.parent, ()):
                self._by_name[name] = GalleryFile(name, path)
                self._by_stem[_stem(name)].add(name)
            self._has_json |= path.suffix.lower() == ".json"
            # a.txt and a.jpg.txt describe a.jpg, and a.png changes which of them does.
            stems = accumulate(name.casefold().split("."), "{}.{}".format)
            touched.update({name}, *(self._by_stem.get(stem, ()) for stem in stems))
        if not touched:
            return []
        changed = sorted((self._by_name[name] for name in touched if name in self._by_name), key=_order)
        if self._has_json or any(
            len(self._by_stem[_stem(name)] - {name}) for name in touched if is_image_file(Path(name))
        ):
            self._nearby = Neighbourhood()  # only then, since it takes a second to list a huge folder
        kept = [file for file in self.files if self._by_name.get(file.name) is file]
        self.files = sorted(dict.fromkeys([*kept, *changed]), key=_order)
        self.unread |= dict.fromkeys(reversed(changed))
        self.edition += 1
        return changed

    def _remove(self, file: GalleryFile) -> None:
        del self._by_name[file.name]
        self._by_stem[_stem(file.name)].discard(file.name)
        self.unread.pop(file, None)
        if file in self._by_id.get(file.id, ()):
            self._by_id[file.id].remove(file)
            self._choose_among(file.id)

    def _place(self, file: GalleryFile) -> None:
        """Among its copies. One that cannot be read at all goes by its name."""
        with self._lock:
            self.unread.pop(file, None)
            file.id = (file.digest or hashlib.sha256(file.name.encode()).hexdigest())[:IDENTITY_LENGTH]
            if self._by_name.get(file.name) is file:
                if file not in (copies := self._by_id[file.id]):
                    copies.append(file)
                    self.edition += len(copies) > 1
                self._choose_among(file.id)

    def _choose_among(self, image_id: str) -> None:
        copies = self._by_id[image_id]
        copies.sort(key=lambda file: (not file.from_file, _order(file)))
        for file in copies:
            file.is_copy = file is not copies[0]
            file.copies = () if file.is_copy else tuple(other.name for other in copies[1:])


def _stem(name: str) -> str:
    return os.path.splitext(name.casefold())[0]  # noqa: PTH122 - with its folders
