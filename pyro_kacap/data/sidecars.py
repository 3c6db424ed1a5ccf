"""A `.txt` beside each image, holding its caption or its tags."""

from collections import Counter
from pathlib import Path

from pyro_kacap.data.discovery import find_images, is_file
from pyro_kacap.data.records import Dataset, Reading, Record, normal_split
from pyro_kacap.data.tags import as_keywords, could_be_tags, is_tag_list
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_bytes
from pyro_kacap.errors import DataError

MAX_SIDECAR_BYTES = 1_000_000


def read_sidecars(folder: Path, reading: Reading) -> Dataset:
    """Pair the images under `reading.images`, by default `folder` itself, with the texts at that place in `folder`."""
    root = (reading.images or folder).absolute()
    sidecars = {image: find_sidecar(folder.absolute() / image.relative_to(root)) for image in find_images([root])}
    sharers = Counter(sidecars.values())
    texts: dict[Path, str] = {}
    problems = []
    for image, sidecar in sidecars.items():
        try:
            if sidecar is None:
                raise DataError(f"{image} has no caption; write one in {image.stem}.txt.")
            if sharers[sidecar] > 1:
                raise DataError(f"{sidecar} could describe several images; give this one {image.name}.txt.")
            if not (text := read_sidecar(sidecar)):
                raise DataError(f"{sidecar} is empty; write a caption in it.")
            texts[image] = text
        except DataError as error:
            problems.append(str(error))

    doubtful = {text for text in texts.values() if could_be_tags(text) and not reading.known_caption(text)}
    mostly_tags = 2 * sum(text in doubtful and is_tag_list(text) for text in texts.values()) >= len(texts)
    records = []
    for image, text in texts.items():
        split = normal_split(image.relative_to(root).parts[0])
        if text in doubtful and (mostly_tags or is_tag_list(text)):
            records.append(Record(image, keywords=as_keywords(text), split=split))
        else:
            records.append(Record(image, caption=text, split=split))
    return Dataset(tuple(records), tuple(problems) if any(sidecars.values()) else ())


def find_sidecar(image: Path) -> Path | None:
    names = (stem + suffix for stem in (image.name, image.stem) for suffix in (".txt", ".TXT"))
    return next((path for name in names if is_file(path := image.parent / name)), None)


def read_sidecar(sidecar: Path) -> str:
    text = cleaned(decode(read_bytes(sidecar, MAX_SIDECAR_BYTES), sidecar).strip())
    if len(text) > MAX_TEXT_CHARACTERS:
        raise DataError(f"{sidecar} is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it.")
    return text
