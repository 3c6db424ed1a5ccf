"""Finding the images of a catalogue whose rows have an id, such as an object number, in place of a file's name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pyro_kacap.data.addresses import is_address
from pyro_kacap.data.discovery import find_images, is_picture
from pyro_kacap.data.records import quoted
from pyro_kacap.data.text import folded

Located = dict[str, Path | str]  # for each name, its image or the reason why it has none


def located_by_id(ids: Iterable[str], paths: Sequence[Path], ignore: Collection[str] = ()) -> Located:
    """An id is a file's name without its extension. A name cannot hold a slash, so any mark may stand for another."""
    exact, loose = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for image in filter(is_picture, find_images(paths, ignore)):
        for name in dict.fromkeys((image.stem, image.name)):
            exact[folded(name)].append(image)
            loose[_unmarked(name)].append(image)

    def locate(name: str) -> Path | str:
        match exact.get(folded(name)) or loose.get(_unmarked(name), []):
            case [image]:
                return Path(os.path.abspath(image))  # noqa: PTH100 - resolving would replace a link with its target
            case [first, second, *_]:
                return f"{quoted(name)} could be {first} or {second}"
        return f"no image is named {quoted(name)}"

    return {name: locate(name) for name in ids if not is_address(name)}


def _unmarked(name: str) -> str:
    return re.sub(r"[\W_]+", "-", folded(name)).strip("-")
