"""Which caption an image has: a person's, one found in a file beside it, or else the model's."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pyro_kacap.data import sidecars
from pyro_kacap.data.discovery import entries, is_image_file
from pyro_kacap.data.tags import is_tag_list
from pyro_kacap.errors import DataError
from pyro_kacap.workspace import feedback, kept_captions
from pyro_kacap.workspace.kept_captions import Job, fingerprint
from pyro_kacap.workspace.results import FeedbackItem


@dataclass(frozen=True)
class Sidecar:
    path: Path
    text: str | None  # "" if there is none yet; None if it cannot be read
    ours: bool  # kacap wrote this text for this image, or there is no text to lose
    edited: bool  # kacap wrote a file beside this image, and this is not its text
    by_model: bool = False  # it is ours, and its text is the model's


@dataclass(frozen=True)
class Provenance:
    job: Job  # how the model would be asked
    caption: str | None  # None until the model is asked
    source: Literal["person", "file", "model"]
    feedback: FeedbackItem | None
    sidecar: Sidecar
    confidence: float | None = None  # of the model's caption


class SidecarNames:
    """``a.txt``, unless two images share that stem: then ``a.jpg.txt`` and ``a.png.txt``."""

    def __init__(self) -> None:
        self._stems = lru_cache(maxsize=64)(_image_stems)  # a walk comes back to a folder after each subfolder

    def of(self, image: Path, folder: Path | None = None) -> Path:
        place = (folder or image.parent) / image.name
        shared, found = self._stems(image.parent)[image.stem.casefold()] > 1, sidecars.find_sidecar(place)
        if found and (found.stem == image.name or not shared):
            return found
        return place.with_name(f"{image.name if shared else image.stem}.txt")

    def why_unused(self, image: Path) -> str | None:
        """Of a .txt that lies beside the image and is not read."""
        if self._stems(image.parent)[image.stem.casefold()] > 1:
            found = sidecars.find_sidecar(image)
            if found and found.stem != image.name:
                return f"{found.name} could describe several images, so it is not used; name it {image.name}.txt."
        return None


def _image_stems(folder: Path) -> Counter[str]:
    return Counter(
        entry.stem.casefold() for entry in entries(folder) if entry.suffix != ".txt" and is_image_file(entry)
    )


def look_up(db: sqlite3.Connection, image: Path, digest: str, txt: Path, trust_files: bool = True) -> Provenance:
    job, asked = kept_captions.last_job(db, image, digest)
    item, sidecar = feedback.find(db, digest), read_sidecar(db, digest, txt)
    if item and item.keywords and (item.changed >= asked or not job.keywords):
        job = replace(job, keywords=item.keywords)
    if item and item.field and (item.changed >= asked or not job.field):
        job = replace(job, field=item.field)
    in_file = trust_files and not sidecar.ours and _holds_a_caption(sidecar)
    if item and item.caption and not (in_file and sidecar.edited and _changed(txt) > item.changed):
        return Provenance(job, item.caption, "person", item, sidecar)
    if in_file:
        return Provenance(job, sidecar.text, "person" if sidecar.edited else "file", item, sidecar)
    return Provenance(job, None, "model", item, sidecar)


def read_sidecar(db: sqlite3.Connection, digest: str, path: Path) -> Sidecar:
    try:
        text = sidecars.read_sidecar(path) if path.exists() else ""
    except DataError:
        return Sidecar(path, None, ours=False, edited=False)
    written = kept_captions.written(db, digest)
    exported = {key for key, row in written.items() if row["as_txt"]}
    ours = not text or fingerprint(text) in exported
    edited = not ours and any(row["beside"] for row in written.values())
    return Sidecar(path, text, ours, edited, by_model=bool(text and ours and written[fingerprint(text)]["by_model"]))


def _holds_a_caption(sidecar: Sidecar) -> bool:
    """And not tags. An edit of our own file gets the benefit of the doubt."""
    return sidecar.text is not None and not is_tag_list(sidecar.text, fewest=3 if sidecar.edited else 2)


def _changed(path: Path) -> str:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="milliseconds")
