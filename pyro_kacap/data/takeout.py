"""Which JSON file Google Takeout wrote for an image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pyro_kacap.data.discovery import entries, has_image_suffix
from pyro_kacap.data.json_formats import sidecar_title

_LONGEST_NAME = 46  # characters before ".json"; an image's own name is cut one later
_TAIL = ".supplemental-metadata"
_COPY = re.compile(r"(.*?)(\(\d+\))?", re.DOTALL)
# An edit has no JSON of its own, and is named in the account's language.
_EDITS = (
    *("edited", "effects", "smile", "mix", "bearbeitet", "bewerkt", "modifié", "modificato", "editado", "editada"),
    *("ha editado", "editat", "edytowane", "redigerad", "redigeret", "redigert", "muokattu", "upraveno", "upravené"),
    *(
        "szerkesztve",
        "düzenlendi",
        "измененный",
        "изменено",
        "змінено",
        "編集済み",
        "已修改",
        "已编辑",
        "已編輯",
        "수정됨",
    ),
)
_ORIGINAL_SUFFIXES = (".heic", ".jpg", ".jpeg", ".png", ".dng", ".webp")  # an edit may be of another format


class Takeout:
    """The JSON files of one folder."""

    def __init__(self, folder: Path) -> None:
        contents = entries(folder)
        self._images = {_plain(file.name) for file in contents if has_image_suffix(file.name)}
        self._files: dict[str, dict[str, Path]] = defaultdict(dict)  # by the image's name, then by the copy's number
        for file in contents:
            if file.suffix.lower() == ".json":
                name, copy = _without_copy(_plain(file.stem))
                self._files[_without_tail(name)][copy] = file

    def find(self, image: Path) -> Path | None:
        """``a.jpg.supplemental-metadata(1).json`` for ``a(1).jpg``, say. A plain ``a.json`` is not looked for."""
        for stem, suffix in _originals(image) if self._files else ():
            for base, copy in dict.fromkeys([(stem, ""), _without_copy(stem)]):
                if found := self._files.get(base + suffix, {}).get(copy):
                    return found
                if found := self._by_part_of_name(base, suffix, copy, image):
                    return found
        return None

    def sidecars(self) -> set[Path]:
        """All that describe one image or video, and so are no tables."""
        files = ((name, file) for name, copies in self._files.items() for file in copies.values())
        named = {file for name, file in files if has_image_suffix(name) or _TAIL in file.name}
        return named | {found for name in self._images if (found := self.find(Path(name)))}

    def _by_part_of_name(self, stem: str, suffix: str, copy: str, image: Path) -> Path | None:
        """A name that is cut, or has no extension, can fit several images. The title inside tells them apart."""
        name = stem + suffix
        cut = [_without_tail(name[:_LONGEST_NAME])] * (len(name) > _LONGEST_NAME)
        for key in (*cut, stem):
            files = self._files.get(key, {})
            titles = {number: _plain(sidecar_title(file)) for number, file in files.items()}
            namesakes = [number for number, title in titles.items() if title == name]
            if key in cut and not copy and len(namesakes) == 1:
                return files[namesakes[0]]
            if copy in files and (titles[copy] == name or titles[copy] not in self._images):
                is_plain = _plain(files[copy].stem) == stem + copy
                if not is_plain or (titles[copy] and stem + copy != _plain(image.stem)):
                    return files[copy]
        return None


def _originals(image: Path) -> Iterator[tuple[str, str]]:
    """Its own stem and suffix, then those of the image that it may be an edit of."""
    stem, suffix = _plain(image.stem), image.suffix.lower()
    yield stem, suffix
    base, copy = _without_copy(stem)
    original, _, edit = base.rpartition("-")
    is_cut = len(base) >= _LONGEST_NAME
    if original and any(edit == word or (is_cut and word.startswith(edit)) for word in _EDITS):
        yield from ((original + copy, each) for each in dict.fromkeys((suffix, *_ORIGINAL_SUFFIXES)))


def _without_copy(stem: str) -> tuple[str, str]:
    match = _COPY.fullmatch(stem)
    assert match
    return match[1], match[2] or ""


def _without_tail(name: str) -> str:
    """The tail is cut to any length."""
    start, dot, end = name.rpartition(".")
    return start if dot and _TAIL.startswith(dot + end) else name


def _plain(name: str) -> str:
    """A Mac stores an accent as a letter of its own."""
    return unicodedata.normalize("NFC", name).lower()
