"""What a workspace knows an image by, so that another program can rewrite its metadata and nothing is lost."""

import logging
import os
import sqlite3
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from pyro_kacap.data import ImageLike, StoredImage, image_digest, load_image, store_image
from pyro_kacap.data.images import reading_key
from pyro_kacap.data.metadata.containers import picture_digest
from pyro_kacap.data.rewriting import repair
from pyro_kacap.errors import ImageError
from pyro_kacap.feedback import Feedback
from pyro_kacap.workspace.results import FeedbackItem
from pyro_kacap.workspace.storage.store import Store

log = logging.getLogger(__name__)

_KNOWN = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE digest = :digest" for table in ("feedback", "written"))
_NAMESAKES = "SELECT digest, data FROM feedback JOIN images USING (digest) WHERE substr(path, -length(:name)) = :name"


def identify(store: Store, path: Path) -> str:
    """The digest of its pixel data, where the format lets that be told from the metadata, or else of the whole file.

    Format 1 knew every image by the whole file. Such an image, if it was taught, is recognised by its name and its
    stored copy once the file has changed.
    """
    repair(path)
    digests = [*filter(None, (image_digest(path), picture_digest(path)))]
    with store.reading() as db:
        if known := next((digest for digest in digests if db.execute(_KNOWN, {"digest": digest}).fetchone()), None):
            return known
        namesakes = db.execute(_NAMESAKES, {"name": os.sep + path.name.encode("utf-8", "replace").decode()}).fetchall()
    for digest, data in namesakes:
        with suppress(ImageError):
            kept = load_image(StoredImage(data, digest))
            if load_image(path).resize(kept.size, Image.Resampling.LANCZOS).tobytes() == kept.tobytes():
                return digest
    return digests[-1]


def copy_of(store: Store, image: ImageLike) -> StoredImage:
    return store_image(image, identify(store, Path(image)) if isinstance(image, str | os.PathLike) else None)


def outlive_metadata(db: sqlite3.Connection, path: Path, digest: str) -> str:
    """Before kacap itself changes the file: move what format 1 stored to the digest that will still be the file's."""
    picture = picture_digest(path) or digest
    if picture == digest or db.execute("SELECT 1 FROM feedback WHERE digest = ?", (picture,)).fetchone():
        return digest
    for table in ("feedback", "images", "captions", "files", "written"):
        db.execute(f"UPDATE OR IGNORE {table} SET digest = ? WHERE digest = ?", (picture, digest))
    return picture


def with_sound_copies(store: Store, examples: dict[FeedbackItem, Feedback]) -> dict[FeedbackItem, Feedback]:
    """A copy that is damaged, or was read otherwise than its file now is, is made again if that file is still there."""
    sound = {}
    for item, example in examples.items():
        if isinstance(copy := example.image, StoredImage):
            damaged = _is_damaged(copy)
            if fresh := _fresh_copy(store, Path(item.image), copy, damaged):
                with store.writing() as db:
                    db.execute("UPDATE images SET data = ? WHERE digest = ?", (fresh.data, copy.original_digest))
                example = replace(example, image=fresh)
            if damaged:
                outcome = "was made again" if fresh else "is left out; teach that image again"
                log.warning("The stored copy of %s (feedback %d) is damaged, and %s.", item.image, item.id, outcome)
                if not fresh:
                    continue
        sound[item] = example
    return sound


def _fresh_copy(store: Store, file: Path, copy: StoredImage, damaged: bool) -> StoredImage | None:
    with suppress(ImageError):
        if (
            file.is_absolute()
            and (damaged or reading_key(file) != copy.reading)
            and identify(store, file) == copy.original_digest
        ):
            return store_image(file, copy.original_digest)
    return None


def _is_damaged(copy: StoredImage) -> bool:
    try:
        load_image(copy)
    except ImageError:
        return True
    return False
