"""A workbook's archive: its parts, how they refer to one another, and how much of them is worth reading."""

import io
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.parsers import expat

from pyro_kacap.data.text import MAX_FILE_BYTES
from pyro_kacap.data.xlsx.cells import unescaped
from pyro_kacap.errors import DataError

MAX_CELLS = 1_500_000
MAX_XML_BYTES = 100_000_000
_MAX_PARTS = 50_000  # each picture is one
_STRETCH = 1 << 20  # bytes
_STEPS_A_CELL = 4  # the two ends of its element, and those of its value


class Element(NamedTuple):
    name: str  # without a prefix, like the attributes' names
    parent: str
    attributes: dict[str, str]
    texts: list[str]


class Tab(NamedTuple):
    title: str
    member: str  # its XML's name in the archive
    visible: bool


class LocalNames(dict[str, str]):
    """`x:row` is `row`."""

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, name.rpartition(":")[2])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # a damaged archive fails in zipfile, zlib or the XML parser
        raise DataError(f"{path} is not a readable xlsx workbook; save it as xlsx or CSV.") from error


def _opened(xml: bytes, start: int) -> int:
    """About how many more elements a stretch opens than it closes."""
    tags, ends, empty = (xml.count(mark, start, start + _STRETCH) for mark in (b"<", b"</", b"/>"))
    return tags - 2 * ends - empty


class Package:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._steps, self._bytes = path, _STEPS_A_CELL * MAX_CELLS, MAX_XML_BYTES
        if data.count(b"PK\x01\x02") > _MAX_PARTS:
            raise self.too_large()
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        # Real workbooks unpack to some ten times their size.
        allowed = min(MAX_FILE_BYTES, MAX_XML_BYTES + 2 * len(data))
        if sum(item.file_size for item in self.archive.infolist()) > allowed:
            raise self.too_large()
        if any(item.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for item in self.archive.filelist):
            raise zipfile.BadZipFile("the format allows no other compression")
        self._members = {name.casefold(): name for name in self.archive.namelist()}
        self._parts: dict[str, bytes] = {}
        self.book = next(iter(self.related("", "officeDocument").values()), "xl/workbook.xml")

    @cached_property
    def outline(self) -> list[Element]:
        """What the workbook's own part lists: its sheets, names and settings."""
        return self.elements(self.book)

    @cached_property
    def tabs(self) -> list[Tab]:
        members = self.related(self.book, "worksheet")
        listed = (element.attributes for element in self.outline if element.name == "sheet")
        return [
            Tab(unescaped(sheet["name"]), members.pop(sheet["id"]), sheet.get("state", "visible") == "visible")
            for sheet in listed
            if sheet.get("id") in members
        ]

    def related(self, member: str, kind: str) -> dict[str, str]:
        """The parts of one kind that a part refers to, by the id that it gives them."""
        folder, name = posixpath.split(member)
        listing = self._members.get(posixpath.join(folder, "_rels", f"{name}.rels").casefold())
        found = {}
        for link in (element.attributes for element in self.elements(listing)) if listing else ():
            if link.get("Type", "").endswith(f"/{kind}"):
                target = posixpath.normpath(posixpath.join("/", folder, link["Target"].replace("\\", "/")))[1:]
                if known := self._members.get(target.casefold()) or self._members.get(unquote(target).casefold()):
                    found[link["Id"]] = known
        return found

    def read(self, member: str) -> bytes:
        if member not in self._parts:
            item = self.archive.getinfo(member)
            self._bytes -= item.file_size
            if self._bytes < 0:
                raise self.too_large()
            with self.archive.open(item) as part:
                self._parts[member] = part.read(item.file_size)  # without a size, a lie about it would not stop it
        return self._parts[member]

    def spend(self, steps: int) -> None:
        """Work is counted before it is done, so that a refusal is quick."""
        self._steps -= steps
        if self._steps < 0:
            raise self.too_large()

    def too_large(self) -> DataError:
        return DataError(
            f"{self.path} is past the limit of about {MAX_CELLS:,} cells or {MAX_XML_BYTES // 10**6} MB unpacked; "
            "save it as CSV, or split it."
        )

    def parse(
        self,
        member: str,
        parser: expat.XMLParserType,
        start: Callable[[str, dict[str, str]], None],
        end: Callable[[str], None],
        text: Callable[[str], None],
    ) -> None:
        def refuse(*_: object) -> None:
            raise ValueError("the format allows no document type, and so no entities")

        data = self.read(member)
        # An empty element has both ends in one tag. Without its "/>" it would be counted as half.
        self.spend(100 + max(data.count(b"<") + data.count(b"/>"), data.count(b'="'), data.count(b"='")))
        if any(
            depth > _STRETCH // 10 for depth in accumulate(_opened(data, at) for at in range(0, len(data), _STRETCH))
        ):
            raise ValueError("its elements lie too deep in one another")  # each costs the parser memory
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = refuse
        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text
        parser.Parse(data, True)

    def elements(self, member: str) -> list[Element]:
        """All those of a small part, in their order."""
        found, inside, local = list[Element](), [Element("", "", {}, [])], LocalNames()

        def start(name: str, attributes: dict[str, str]) -> None:
            self.spend(8)
            found.append(Element(local[name], inside[-1].name, {local[k]: v for k, v in attributes.items()}, []))
            inside.append(found[-1])

        def end(name: str) -> None:
            inside.pop()

        self.parse(member, expat.ParserCreate(), start, end, lambda text: inside[-1].texts.append(text))
        return found
