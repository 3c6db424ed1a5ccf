"""What an image or an XMP sidecar says of a photo, and writing that."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pyro_kacap.data.metadata import containers
from pyro_kacap.data.metadata.embedded import is_description, read_embedded
from pyro_kacap.data.metadata.xmp import Packet
from pyro_kacap.data.records import Part
from pyro_kacap.data.text import read_bytes

PARTS: tuple[Part, ...] = ("description", "alt-text", "title")


class Text(NamedTuple):
    text: str
    source: str | None = None  # kacap's mark ("model", "person" or "file"), if it is of exactly this text
    edited: bool = False  # kacap once marked this part, and the text is another now
    boilerplate: bool = False  # a camera's or a program's


class Metadata:
    """Of an image, or of an ``.xmp`` sidecar that need not exist. Raises ``DataError`` if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_sidecar = path, path.suffix.lower() == ".xmp"
        self.problem: str | None = None
        if self._is_sidecar:
            self._packet = Packet(read_bytes(path, 20_000_000) if path.exists() else None, path)
            self._description, keywords = self._packet.description, self._packet.keywords
        else:
            self._packet, self._description, keywords, _ = read_embedded(path)
        self.keywords = tuple(keywords)

    def text(self, part: Part) -> Text | None:
        return next((text for text in self.held(part) if not text.boilerplate), None)

    def held(self, part: Part) -> list[Text]:
        if part != "description" or not (text := self._description):
            return []
        return [Text(text, self._packet.source, self._packet.edited, not is_description(text))]

    def says(self, texts: Mapping[Part, str], source: str) -> bool:
        return all(self.text(part) == Text(text, source) for part, text in texts.items())

    def write(
        self,
        out: BinaryIO,
        texts: Mapping[Part, str],
        source: str,
        add_keywords: Iterable[str] = (),
        drop_keywords: Iterable[str] = (),
        *,
        inherit: "Metadata | None" = None,
    ) -> None:
        added = list(add_keywords)
        keywords = [*inherit.keywords, *added] if inherit and added else added
        packet = self._packet.with_caption(texts["description"], keywords, source)
        if self._is_sidecar:
            out.write(packet)
        else:
            containers.write_with_packet(self.path, packet, out)
