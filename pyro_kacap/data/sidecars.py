"""What lies with an image: text and JSON files beside it, an XMP sidecar, and its own metadata."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pyro_kacap.data.discovery import entries, find_images, is_file, is_picture
from pyro_kacap.data.json_formats import sidecar_texts
from pyro_kacap.data.metadata.embedded import is_description, read_embedded
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Dataset, Reading, Record, normal_split
from pyro_kacap.data.tags import as_keywords, captions_and_tags, could_be_tags
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_bytes
from pyro_kacap.errors import DataError

MAX_SIDECAR_BYTES, MAX_XMP_BYTES = 1_000_000, 20_000_000
TEXT_SUFFIXES = (".caption", ".txt", ".tags")
# Google Takeout's: "a.jpg.supplemental-metadata.json", cut short to any length, and "a.jpg(1).json" for "a(1).jpg".
_TAKEOUT = re.compile(r"(?P<stem>.+?)(?P<suffix>\.\w{3,4})(\.s[a-z-]*|\.)?(?P<copy>\(\d+\))?\.json", re.IGNORECASE)


class Said(NamedTuple):
    """What one file says of an image."""

    file: Path
    captions: list[str]
    keywords: str = ""
    source: str | None = None  # whose the caption is, if kacap wrote that into its XMP and nobody has edited it
    edited: bool = False  # kacap wrote that, and the caption is another now


class Neighbourhood:
    """Finds the files that go with images. It lists a folder once, so make a new one to see a new JSON file."""

    def __init__(self) -> None:
        self._stems = lru_cache(maxsize=64)(_image_stems)  # a walk comes back to a folder after each subfolder
        self._takeouts = lru_cache(maxsize=64)(takeout_sidecars)

    def sidecar(self, image: Path, suffix: str = ".txt", folder: Path | None = None) -> Path:
        """Where it is or would be: ``a.txt``, unless two images share that stem; then ``a.jpg.txt``."""
        place = (folder or image.parent) / image.name
        shared, found = self._shares_its_stem(image), find_sidecar(place, suffix)
        if found and (found.stem == image.name or not shared):
            return found
        return place.with_name(f"{image.name if shared else image.stem}{suffix}")

    def why_unused(self, image: Path, folder: Path | None = None) -> str | None:
        """Of a text that lies beside the image and is not read."""
        for suffix in TEXT_SUFFIXES * self._shares_its_stem(image):
            if (found := find_sidecar((folder or image.parent) / image.name, suffix)) and found.stem != image.name:
                return f"{found.name} could describe several images, so it is not used; name it {image.name}{suffix}."
        return None

    def said(
        self, image: Path, folder: Path | None = None, is_caption: Callable[[str], bool] = lambda text: False
    ) -> Iterator[Said]:
        """The most deliberate first. ``is_caption`` knows a text that is one caption, however it looks."""
        for suffix in TEXT_SUFFIXES:
            if is_file(file := self.sidecar(image, suffix, folder)) and (text := read_sidecar(file)):
                if suffix == ".tags":
                    yield Said(file, [], as_keywords(text))
                elif is_caption(text) or (suffix == ".caption" and "\n" not in text):
                    yield Said(file, [text])
                else:
                    yield Said(file, *captions_and_tags(text))
        # A raw file and its JPEG are one photo, and share their XMP.
        if xmp := find_sidecar((folder or image.parent) / image.name, ".xmp"):
            packet = read_xmp(xmp)
            yield _from_packet(xmp, packet, packet.description, packet.keywords)
        file = self._takeouts(folder or image.parent).get(image.name) or self.sidecar(image, ".json", folder)
        if is_file(file):
            captions, keywords = sidecar_texts(file, decode(read_bytes(file, MAX_XMP_BYTES), file))
            yield Said(file, [_checked(text, file) for text in captions], _checked(keywords, file))
        packet, description, subjects, _ = read_embedded(image)
        yield _from_packet(image, packet, description, subjects)

    def tags(self, image: Path) -> str | None:
        """Where tags are expected, a text of a few words counts too."""
        for said in self.said(image):
            terse = said.file.suffix.lower() == ".txt" and len(said.captions) == 1 and could_be_tags(said.captions[0])
            if tags := said.keywords or (as_keywords(said.captions[0]) if terse else ""):
                return tags
        return None

    def _shares_its_stem(self, image: Path) -> bool:
        return self._stems(image.parent)[image.stem.casefold()] > 1


def read_sidecars(folder: Path, reading: Reading) -> Dataset:
    """Pair the images under `reading.images`, by default `folder` itself, with the texts at that place in `folder`."""
    root, nearby = (reading.images or folder).absolute(), Neighbourhood()
    found: dict[Path, list[Said]] = {}
    problems, any_file = [], False
    for image in find_images([root]):
        place = folder.absolute() / image.parent.relative_to(root)
        try:
            if said := [
                each for each in nearby.said(image, place, reading.known_caption) if each.captions or each.keywords
            ]:
                found[image] = said
            elif unused := nearby.why_unused(image, place):
                raise DataError(f"{place / unused}")
            elif empty := find_sidecar(place / image.name):
                raise DataError(f"{empty} is empty; write a caption in it.")
            else:
                problems.append(f"{image} has no caption; write one in {image.stem}.txt.")
        except DataError as error:
            problems.append(str(error))
            any_file = True

    texts = [each for said in found.values() for each in said if each.file.suffix.lower() == ".txt"]
    mostly_tags = 2 * sum(not each.captions for each in texts) >= len(texts)
    records = []
    for image, said in found.items():
        if mostly_tags:
            said = [each if reading.known_caption(", ".join(each.captions)) else _terse_as_tags(each) for each in said]
        # A person's caption in any of them comes before the model's.
        described = min((each for each in said if each.captions), key=lambda each: each.source == "model", default=None)
        keywords = next((each.keywords for each in said if each.keywords), None)
        split, source = normal_split(image.relative_to(root).parts[0]), described.source if described else None
        source = None if source == "file" else source  # naming its folder teaches it, as it would any other file's
        for caption in described.captions if described else [None]:
            records.append(Record(image, caption, keywords, split, source=source))
    return Dataset(tuple(records), tuple(problems) if found or any_file else (), beside=True)


def find_sidecar(image: Path, suffix: str = ".txt") -> Path | None:
    names = (stem + ending for stem in (image.name, image.stem) for ending in (suffix, suffix.upper()))
    return next((path for name in names if is_file(path := image.parent / name)), None)


def takeout_sidecars(folder: Path) -> dict[str, Path]:
    """By the name of the image."""
    matches = ((file, _TAKEOUT.fullmatch(file.name)) for file in entries(folder))
    return {f"{name['stem']}{name['copy'] or ''}{name['suffix']}": file for file, name in matches if name}


def read_sidecar(sidecar: Path) -> str:
    return _checked(decode(read_bytes(sidecar, MAX_SIDECAR_BYTES), sidecar), sidecar)


def read_xmp(file: Path) -> Packet:
    return Packet(read_bytes(file, MAX_XMP_BYTES) if file.exists() else None, file)


def _terse_as_tags(said: Said) -> Said:
    terse = said.file.suffix.lower() == ".txt" and not said.keywords and len(said.captions) == 1
    return (
        said._replace(captions=[], keywords=as_keywords(said.captions[0]))
        if terse and could_be_tags(said.captions[0])
        else said
    )


def _from_packet(file: Path, packet: Packet, description: str, subjects: list[str]) -> Said:
    captions = [_checked(description, file)] * is_description(description)
    return Said(file, captions, _checked(", ".join(subjects), file), packet.source, packet.edited)


def _checked(text: str, file: Path) -> str:
    if len(text := cleaned(text.strip())) > MAX_TEXT_CHARACTERS:
        raise DataError(f"{file} is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it.")
    return text


def _image_stems(folder: Path) -> Counter[str]:
    return Counter(entry.stem.casefold() for entry in entries(folder) if is_picture(entry))
