"""A `.txt` beside each image, holding its caption or its tags."""

import re
from collections import Counter
from pathlib import Path
from statistics import median

from pyro_kacap.data.discovery import find_images, is_file
from pyro_kacap.data.records import Dataset, Record
from pyro_kacap.data.splits import normal_split
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned, decode, read_bytes
from pyro_kacap.errors import DataError

MAX_SIDECAR_BYTES = 1_000_000
_TAG_WORDS = 3


def read_sidecars(folder: Path, images: Path | None) -> Dataset:
    """Pair the images under `images`, by default `folder` itself, with the text files at the same place in `folder`."""
    root = (images or folder).absolute()
    sidecars = {image: _sidecar(folder.absolute() / image.relative_to(root)) for image in find_images([root])}
    sharers = Counter(sidecars.values())
    texts: dict[Path, str] = {}
    problems = []
    for image, sidecar in sidecars.items():
        try:
            if sidecar is None:
                raise DataError(f"{image} has no caption; write one in {image.stem}.txt.")
            if sharers[sidecar] > 1:
                raise DataError(f"{sidecar} could describe several images; give this one {image.name}.txt.")
            texts[image] = _read(sidecar)
        except DataError as error:
            problems.append(str(error))

    # Among tag lists, a file that holds a single tag is one too.
    mostly_tags = 2 * sum(map(is_tag_list, texts.values())) >= len(texts)
    records = []
    for image, text in texts.items():
        split = normal_split(image.relative_to(root).parts[0])
        if is_tag_list(text) or (mostly_tags and len(text.split()) <= _TAG_WORDS and not text.endswith(".")):
            records.append(Record(image, keywords=re.sub(r",?\s*\n\s*", ", ", text), split=split))
        else:
            records.append(Record(image, caption=text, split=split))
    return Dataset(tuple(records), tuple(problems) if any(sidecars.values()) else ())


def is_tag_list(text: str) -> bool:
    """Tags are short phrases between commas. In doubt, say yes: tags learned as a caption spoil the model."""
    lengths = [len(part.split()) for part in re.split(r"[,;\n]", text) if part.strip()]
    if len(lengths) < 2:
        return False
    short = sum(length <= _TAG_WORDS for length in lengths) / len(lengths)
    if text.endswith((".", "!", "?", "。")):
        return len(lengths) > 2 and short == 1 and median(lengths) <= 2
    return short >= 0.75 or (short >= 0.5 and max(lengths) <= _TAG_WORDS + 2)


def _sidecar(image: Path) -> Path | None:
    names = (stem + suffix for stem in (image.name, image.stem) for suffix in (".txt", ".TXT"))
    return next((path for name in names if is_file(path := image.parent / name)), None)


def _read(sidecar: Path) -> str:
    text = cleaned(decode(read_bytes(sidecar, MAX_SIDECAR_BYTES), sidecar).strip())
    if not text:
        raise DataError(f"{sidecar} is empty; write a caption in it.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise DataError(f"{sidecar} is past the limit of {MAX_TEXT_CHARACTERS:,} characters; shorten it.")
    return text
