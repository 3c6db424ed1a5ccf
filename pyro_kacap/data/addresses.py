"""Web addresses of images, as shops and agencies list them, and the downloaded files that they stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from pyro_kacap.data.discovery import IMAGE_SUFFIXES, names_image
from pyro_kacap.data.records import quoted
from pyro_kacap.data.text import folded

_SCHEME = r"(?:(?:https?|s?ftps?|s3|gs)://|//(?=[\w-]+\.\w)|www\.(?=[\w.-]+/))"
_ADDRESS = re.compile(rf"\s*{_SCHEME}[^/?#\s]*(?P<path>[^?#\n]*)(?:\?(?P<query>[^#\n]*))?(?:#\S*)?\s*", re.IGNORECASE)
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
_SEVERAL = re.compile(rf"[,;|\s]{_SCHEME}|(?:{_SUFFIX})(?:\?[^\s,;|]*+)?[,;|\s]", re.IGNORECASE)
_EXTENSIONS = re.compile(rf"(?:{_SUFFIX}){{1,2}}(?:[?@][^/]*)?$")  # wget keeps the query in the name
_IIIF = re.compile(r"/([^/]+)/[^/]+/[^/]+/!?\d+/(?:default|native|color|gray)\.\w+$")
# As Shopify, WordPress, Etsy and Wikimedia name a smaller copy.
_SIZE = re.compile(
    r"(?:_(?:\d{2,4}x\d{0,4}|x\d{2,4}|pico|icon|thumb|small|compact|medium|large|grande|original|master)"
    r"(?:_crop_[a-z]+)?|-\d{2,4}x\d{2,4}|-scaled)(?:@\dx)?$|@\dx$|^il_\w+x\w+\.|^\d{2,4}px-"
)
# These ask for a size or a version, or give leave to fetch. Any other may be what tells two images apart.
_OF_DELIVERY = re.compile(
    r"v|ver|version|t|ts|c|[wh]|width|height|size|q|quality|fit|crop|format|fm|auto|dpr|resize|ssl|dl|raw|download"
    r"|token|expires|sig|signature|key-pair-id|policy|x-(amz|goog)-.*|utm_.*|ix\w+|pad_color"
)
_LONGEST = 8_000  # characters, as web servers allow


class _Address(NamedTuple):
    folders: tuple[str, ...]
    names: tuple[str, ...]  # what a download may be called, likeliest first
    query: frozenset[tuple[str, str]]

    @property
    def picture(self) -> object:
        """Equal for the sizes and versions of one picture."""
        name = self.names[0]
        return self.folders, _sizeless(name), name[len(_stem(name)) :], self.query


def is_address(cell: str) -> bool:
    return len(cell) < _LONGEST and bool(_ADDRESS.fullmatch(cell))


def refers_to_image(cell: str) -> bool:
    """By a file's name or by an address."""
    if "/" in cell and (first := _ADDRESS.match(cell[:_LONGEST])):
        return names_image(cell[-_LONGEST:]) or bool(re.search(rf"(?i)(?:{_SUFFIX})\b", first[0][first.start(1) :]))
    return "." in cell and names_image(cell[-_LONGEST:])


def names_several(cell: str) -> bool:
    found = _SEVERAL.search(cell := cell.strip()[:_LONGEST])
    return bool(found and (found[0][0] != "." or refers_to_image(cell[found.end() :].lstrip(",;| \n"))))


class Downloads:
    """Finds an address's file by its name. Nothing is fetched."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_name, self._by_stem, self._by_sizeless = (defaultdict[str, list[Path]](list) for _ in range(3))
        for file in files:
            name = folded(file.name)
            self._by_name[name].append(file)
            self._by_stem[_stem(name)].append(file)
            self._by_sizeless[_sizeless(name)].append(file)
        self._found: dict[str, tuple[list[Path], tuple[int, int], object]] = {}
        self._best: dict[Path, tuple[tuple[int, int], dict[object, str]]] = {}  # the addresses that fit a file best

    def expect(self, written: str) -> None:
        """Two pictures may have one name, in different folders of a site. Neither may get the other's file."""
        if written in self._found:
            return
        address = _parsed(written)
        files, fit, picture = self._found[written] = *self._search(address), address.picture
        if len(files) == 1:
            if files[0] not in self._best or fit > self._best[files[0]][0]:
                self._best[files[0]] = fit, {}
            if fit == self._best[files[0]][0]:
                self._best[files[0]][1].setdefault(picture, written)

    def locate(self, written: str) -> Path | str:
        """Return the file, or the reason why there is none."""
        self.expect(written)
        files, _, picture = self._found[written]
        if not files:
            return f"no file is named like the web address {quoted(written)}; download the image, and keep its name"
        if len(files) > 1:
            return f"{quoted(written)} could be {files[0]} or {files[1]}; remove one, or give its path"
        if rival := next((other for key, other in self._best[files[0]][1].items() if key != picture), None):
            return f"{files[0]} could be {quoted(rival)} as well as {quoted(written)}; give each row its file's path"
        return files[0]

    def _search(self, address: _Address) -> tuple[list[Path], tuple[int, int]]:
        """The files that fit best, and how well: by the folders that agree, then by the name."""
        tries = [self._by_name.get(name) for name in address.names]
        for name in address.names:
            tries += self._by_stem.get(_stem(name)), self._by_sizeless.get(_sizeless(name))
        attempt, files = next(((i, files) for i, files in enumerate(tries) if files), (0, []))
        agreeing = {file: _shared_folders(file, address.folders) for file in files}
        most = max(agreeing.values(), default=0)
        return [file for file in files if agreeing[file] == most], (most, -(attempt >= len(address.names)))


def _parsed(written: str) -> _Address:
    parts = _ADDRESS.fullmatch(written)
    assert parts
    path, query = parts["path"].strip().rstrip("/"), parts["query"] or ""
    if served := _IIIF.search(path):
        path = path[: served.end(1)]
    *folders, last = folded(unquote(path)).split("/")
    pairs = [(key.lower(), value) for key, value in parse_qsl(query, keep_blank_values=True)]
    # A script may be given the name, and a resizer may put its orders after it.
    inner = [folded(value).rpartition("/")[2] for _, value in pairs if names_image(value)]
    inner += filter(names_image, folders)
    as_written = folded(path.rpartition("/")[2])
    own = [f"{last}?{folded(query)}"] * bool(query and not names_image(last))
    names = [last, *inner] if names_image(last) else [*inner, *own, last]
    names += as_written, last.replace("+", " ")
    telling = frozenset(pair for pair in pairs if pair[1] and not _OF_DELIVERY.fullmatch(pair[0]))
    return _Address(tuple(folders), tuple(dict.fromkeys(names)), telling)


def _stem(name: str) -> str:
    """A site may serve another format than the address names."""
    return _EXTENSIONS.sub("", name)


def _sizeless(name: str) -> str:
    stem = _stem(name)
    is_tile = re.search(r"(?:^|[-_])y\d+", stem)  # `slide_y512_x1024` has a place and no size
    return stem if is_tile else _SIZE.sub("", stem) or stem


def _shared_folders(file: Path, folders: tuple[str, ...]) -> int:
    pairs = list(zip(reversed(file.parts[:-1]), reversed(folders), strict=False))
    return next((i for i, (own, theirs) in enumerate(pairs) if folded(own) != theirs), len(pairs))
