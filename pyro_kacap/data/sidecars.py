"""What lies with an image: text and JSON files beside it, XMP sidecars, and its own metadata."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Literal

from pyro_kacap.data.discovery import entries, has_image_suffix, is_file, is_picture
from pyro_kacap.data.json_formats import sidecar_texts
from pyro_kacap.data.metadata.photo import Metadata
from pyro_kacap.data.records import Part, Said
from pyro_kacap.data.tags import as_keywords, captions_and_tags, could_be_tags
from pyro_kacap.data.takeout import Takeout
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_bytes
from pyro_kacap.errors import DataError
from pyro_kacap.text.keywords import join_keywords

MAX_SIDECAR_BYTES = 1_000_000
TEXT_SUFFIXES = (".caption", ".txt", ".tags")
_VIDEO_SUFFIXES = (".mov", ".mp4", ".m4v", ".avi", ".mts", ".3gp")

Naming = Literal["stem", "name"]  # a.xmp or a.jpg.xmp


class Neighbourhood:
    """Finds the files that go with images. It lists a folder once, so make a new one to see a new JSON file."""

    def __init__(self) -> None:
        cached = lru_cache(maxsize=64)  # a walk comes back to a folder after each subfolder
        self._stems, self._takeouts = cached(_image_stems), cached(Takeout)
        self._owners, self._usual_naming = cached(_sidecar_owners), cached(_usual_naming)

    def sidecar(self, image: Path, suffix: str = ".txt", folder: Path | None = None) -> Path:
        """Where it is or would be: ``a.txt``, unless two images share that stem; then ``a.jpg.txt``."""
        place = (folder or image.parent) / image.name
        shared, found = self._shares_its_stem(image), find_sidecar(place, suffix)
        if found and (found.stem == image.name or not shared):
            return found
        return place.with_name(f"{image.name if shared else image.stem}{suffix}")

    def xmp_sidecar(self, image: Path, folder: Path | None = None, naming: Naming | None = None) -> Path:
        """Where to write: as ``naming`` says, else the one that is there, else named like the folder's others.

        No new ``a.xmp`` is made beside another file called ``a``, since programs would take it for that file's.
        """
        folder = folder or image.parent
        by_name, by_stem = (_existing(folder, stem, ".xmp") for stem in (image.name, image.stem))
        if naming == "name" or (by_name and not naming) or self._shares_its_stem(image):
            return by_name or folder / f"{image.name}.xmp"
        if by_stem:  # a raw file and its JPEG are one photo, and share the one that they have
            return by_stem
        owners = {name for place in (folder, image.parent) for name in self._owners(place).get(_key(image.stem), ())}
        naming = naming or self._usual_naming(folder) or self._usual_naming(image.parent)
        if naming == "name" or owners - {_key(image.name)}:
            return by_name or folder / f"{image.name}.xmp"
        return folder / f"{image.stem}.xmp"

    def why_unused(self, image: Path, folder: Path | None = None) -> str | None:
        """Of a text that lies beside the image and is not read."""
        for suffix in TEXT_SUFFIXES * self._shares_its_stem(image):
            if (found := find_sidecar((folder or image.parent) / image.name, suffix)) and found.stem != image.name:
                return f"{found.name} could describe several images, so it is not used; name it {image.name}{suffix}."
        return None

    def said(
        self,
        image: Path,
        folder: Path | None = None,
        is_caption: Callable[[str], bool] = lambda text: False,
        part: Part | None = None,
    ) -> Iterator[Said]:
        """The most deliberate first. ``is_caption`` knows a text that is one caption, however it looks.

        Metadata gives its description and then its alt text, or else ``part`` alone.
        """
        folder = folder or image.parent
        from_text = partial(_from_text, is_caption=is_caption)
        parts: list[Part] = [part] if part else ["description", "alt-text"]
        inside = cache(partial(Metadata, image))

        def from_xmp(file: Path) -> Iterator[Said]:
            own = None
            with suppress(DataError):  # it is reported in its turn
                own = inside()
            return _from_metadata(Metadata(file, own), parts)

        for suffix in TEXT_SUFFIXES:
            yield from _reported(from_text, self.sidecar(image, suffix, folder))
        for stem in dict.fromkeys((image.name, image.stem)):
            yield from _reported(from_xmp, _existing(folder, stem, ".xmp"))
        yield from _reported(_from_json, self._takeouts(folder).find(image) or self.sidecar(image, ".json", folder))
        yield from _reported(lambda _: _from_metadata(inside(), parts), image)

    def tags(self, image: Path) -> str | None:
        """Where tags are expected, a text of a few words counts too. Raises ``DataError`` if they may be unread."""
        problems = []
        for said in map(terse_as_tags, self.said(image)):
            if said.keywords:
                return said.keywords
            problems += [said.problem] if said.problem else []
        if problems:
            raise DataError(problems[0])
        return None

    def _shares_its_stem(self, image: Path) -> bool:
        return self._stems(image.parent)[_key(image.stem)] > 1


def find_sidecar(image: Path, suffix: str = ".txt") -> Path | None:
    return _existing(image.parent, image.name, suffix) or _existing(image.parent, image.stem, suffix)


def read_sidecar(sidecar: Path) -> str:
    return _checked(decode(read_bytes(sidecar, MAX_SIDECAR_BYTES), sidecar), sidecar)


def terse_as_tags(said: Said) -> Said:
    """A ``.txt`` of a few words, read as keywords."""
    terse = said.file.suffix.lower() == ".txt" and not said.keywords and len(said.captions) == 1
    return Said(said.file, [], as_keywords(said.captions[0])) if terse and could_be_tags(said.captions[0]) else said


def _reported(read: Callable[[Path], Iterator[Said]], file: Path | None) -> Iterator[Said]:
    if file and is_file(file):
        try:
            yield from read(file)
        except DataError as error:
            yield Said(file, [], problem=str(error))


def _from_text(file: Path, is_caption: Callable[[str], bool]) -> Iterator[Said]:
    if not (text := read_sidecar(file)):
        return
    if (suffix := file.suffix.lower()) == ".tags":
        yield Said(file, [], as_keywords(text))
    elif is_caption(text) or (suffix == ".caption" and "\n" not in text):
        yield Said(file, [text])
    else:
        captions, keywords = captions_and_tags(text)
        yield Said(file, captions, keywords, passage="\n".join(captions) if keywords else text)


def _from_json(file: Path) -> Iterator[Said]:
    captions, keywords = sidecar_texts(file)
    yield Said(file, [_checked(text, file) for text in captions], _checked(keywords, file))


def _from_metadata(metadata: Metadata, parts: list[Part]) -> Iterator[Said]:
    file, problems = metadata.path, [metadata.problem]

    def usable(text: str) -> str:
        try:
            return _checked(text, file)
        except DataError as error:
            problems.append(str(error))
            return ""

    keywords = usable(join_keywords(word[: MAX_TEXT_CHARACTERS + 1] for word in metadata.keywords))
    for part in parts:
        if (found := metadata.text(part)) and (text := usable(found.text)):
            yield Said(file, [text], keywords, found.source, found.edited, part)
        else:
            yield Said(file, [], keywords, part=part)
    yield from (Said(file, [], problem=problem) for problem in dict.fromkeys(problems) if problem)


def _checked(text: str, file: Path) -> str:
    if len(text := cleaned(text.strip())) > MAX_TEXT_CHARACTERS:
        raise DataError(f"{file} is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it.")
    return text


def _existing(folder: Path, stem: str, suffix: str) -> Path | None:
    return next((path for ending in (suffix, suffix.upper()) if is_file(path := folder / (stem + ending))), None)


def _key(name: str) -> str:
    return name.casefold()


def _image_stems(folder: Path) -> Counter[str]:
    return Counter(_key(entry.stem) for entry in entries(folder) if is_picture(entry))


def _may_have_sidecar(name: str) -> bool:
    return has_image_suffix(name) or name.lower().endswith(_VIDEO_SUFFIXES)


def _sidecar_owners(folder: Path) -> dict[str, set[str]]:
    """The names of the images, raw files and videos, by their stem. An ``a.CR2.xmp`` stands for its ``a.CR2``."""
    owners: dict[str, set[str]] = {}
    for entry in entries(folder):
        if _may_have_sidecar(name := _key(entry.name).removesuffix(".xmp")):
            owners.setdefault(Path(name).stem, set()).add(name)
    return owners


def _usual_naming(folder: Path) -> Naming | None:
    """Two images with one stem leave no choice, so their sidecars do not count."""
    stems = [entry.stem for entry in entries(folder) if entry.suffix.lower() == ".xmp"]
    images = _image_stems(folder) if stems else Counter()
    by_name = [_may_have_sidecar(stem) for stem in stems if images[_key(Path(stem).stem)] < 2]
    return None if not by_name else "name" if 2 * sum(by_name) > len(by_name) else "stem"
