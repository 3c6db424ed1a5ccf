"""What an image or an XMP sidecar says of a photo, and writing that, by the Metadata Working Group's rules."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pyro_kacap.data.metadata.blocks import CannotHold
from pyro_kacap.data.metadata.boilerplate import is_boilerplate
from pyro_kacap.data.metadata.containers import stream_digest
from pyro_kacap.data.metadata.formats import Sidecar, blocks_of
from pyro_kacap.data.metadata.iptc import LONGEST_KEYWORD, cut
from pyro_kacap.data.metadata.keywords import FLAT, Keywords
from pyro_kacap.data.metadata.limits import MAX_BLOCKS, MAX_BYTES, MAX_ITEMS, Allowance, TooLarge
from pyro_kacap.data.metadata.marks import Marks, short_forms
from pyro_kacap.data.metadata.xmp import InvalidXmp, Packet
from pyro_kacap.data.records import Part
from pyro_kacap.data.writers import NOT_XML
from pyro_kacap.errors import DataError

PARTS: tuple[Part, ...] = ("description", "alt-text", "title")

# The first is always written, and the others where they are there.
_IN_XMP: dict[Part, tuple[str, ...]] = {
    "description": ("dc:description", "tiff:ImageDescription"),
    "alt-text": ("Iptc4xmpCore:AltTextAccessibility",),
    "title": ("dc:title",),
}
_MAKERS = ("tiff:Make", "tiff:Model", "tiff:Software", "xmp:CreatorTool")


class Text(NamedTuple):
    text: str
    source: str | None = None  # kacap's mark ("model", "person" or "file"), if it is of exactly this text
    edited: bool = False  # kacap once marked this part, and the text is another now
    boilerplate: bool = False  # a camera's or a program's


class Metadata:
    """Of an image, or of an ``.xmp`` sidecar that need not exist. Raises ``DataError`` if it cannot be read.

    If only some of an image's metadata can be read, ``problem`` says so, and nothing can be written into it.
    ``image`` is the metadata of a sidecar's image, from which a library may have copied the sidecar's texts.
    """

    def __init__(self, path: Path, image: "Metadata | None" = None) -> None:
        self.path, self._image = path, image
        self.problem: str | None = None
        try:
            with self._open() as file:
                self._read(file)
        except OSError as error:
            raise DataError(f"{path} cannot be read ({error.strerror}); check its name and permissions.") from error
        if self.problem and isinstance(self._blocks, Sidecar):
            raise DataError(self.problem)

    @property
    def keywords(self) -> tuple[str, ...]:
        """A person's: the last level of each hierarchy, without programs' bookkeeping."""
        return self._keywords.persons

    def has_model_keywords(self, words: Sequence[str]) -> bool:
        """Writing these would change nothing."""
        return {*self._keywords.for_model([*map(_clean, words)])} == {*self._keywords.models}

    def text(self, part: Part) -> Text | None:
        """The newest. None if there is none but boilerplate."""
        texts = [text for text in self.held(part) if not text.boilerplate]
        if self._marks.made_agree(part):  # then a text with no mark was written later
            return min(texts, key=lambda text: text.source is not None, default=None)
        # Otherwise kacap left EXIF and IPTC as they were, and only the model's text gives way to theirs.
        newest = (text for text in texts if text.source in ("person", "file") and not self._blocks.iptc_is_newer)
        return next(newest, None) or min(texts, key=lambda text: text.source == "model", default=None)

    def held(self, part: Part) -> list[Text]:
        """Every distinct text that writing this part would overwrite, in the order in which readers prefer them."""
        copies = {_spaced(text): text for text in reversed(self._copies(part))}
        shortened = {_spaced(form): text for text in copies.values() for form in short_forms(text)}
        whole = [shortened.get(key) or copies[key] for key in map(_spaced, self._copies(part))]
        in_xmp = self._packet.texts(_IN_XMP[part][0])
        # A text that kacap left in EXIF or IPTC is no edit.
        may_be_edit = self._marks.made_agree(part) or not any(self._marks.source(part, text) for text in in_xmp)
        return [self._judged(part, text, self._marks.has(part) and may_be_edit) for text in dict.fromkeys(whole)]

    def says(self, texts: Mapping[Part, str], source: str) -> bool:
        """Writing these would change nothing."""
        return all(self._says(part, _clean(text), source) for part, text in texts.items())

    def loss(self) -> str | None:
        """What writing would cost the file, apart from the texts that it replaces."""
        with self._open() as file:
            return None if self.problem else self._blocks.loss(file)

    def write(
        self,
        out: BinaryIO,
        texts: Mapping[Part, str],
        source: str,
        add_keywords: Iterable[str] = (),
        drop_keywords: Iterable[str] = (),
        *,
        model_keywords: Sequence[str] | None = None,
        inherit: "Metadata | None" = None,
    ) -> None:
        """Write the whole new file into ``out``, which is open for reading too. An empty text removes its part.

        ``model_keywords`` replace those that the model gave before.
        ``inherit`` is the image's metadata. A sidecar that gets its first keywords takes over the image's, since a
        reader that finds some in the sidecar no longer looks inside.
        """
        draft = Metadata(self.path, self._image)  # so that this object still tells of the old file
        if draft.problem:
            raise DataError(draft.problem)
        try:
            draft._set_texts({part: _clean(text) for part, text in texts.items()}, source)
            if ((add := [*filter(None, map(_clean, add_keywords))]) or model_keywords) and inherit:
                draft._take_over(inherit)
            draft._change_keywords(add, {*drop_keywords})
            if model_keywords is not None:
                draft._read_keywords()
                draft._mirror(*draft._keywords.set_models([*map(_clean, model_keywords)]))
            draft._save(out)
        except OSError:
            raise
        except CannotHold as error:
            raise DataError(f"{self.path} {error}; export a sidecar for it.") from None
        except Exception as error:  # a damaged file fails in many ways
            raise DataError(f"{self.path} is damaged or too large ({error}); export a sidecar for it.") from error

    def _open(self) -> BinaryIO:
        if self.path.suffix.lower() == ".xmp" and not self.path.exists():
            return io.BytesIO()
        if self.path.exists() and not self.path.is_file():  # reading a pipe might never end
            raise DataError(f"{self.path} is not a file; name an image or an XMP sidecar.")
        return self.path.open("rb")

    def _read(self, file: BinaryIO) -> None:
        self._blocks, self._packet = blocks_of(self.path, file.read(12)), Packet()
        self._keywords = Keywords(self._packet, [])
        file.seek(0)
        for step in (lambda: self._read_blocks(file), self._read_packet, self._read_keywords):
            try:
                step()
            except OSError:
                raise
            except Exception as error:  # a damaged file fails in many ways
                self.problem = self.problem or _problem(self.path, error)
        self._marks = Marks(self._packet)
        self._makers = [text for name in _MAKERS for text in self._packet.values(name)[:1]]
        self._makers += [maker for exif in self._blocks.exif for maker in exif.makers]

    def _read_blocks(self, file: BinaryIO) -> None:
        self._blocks.read(file)
        if self._blocks.is_incomplete:
            raise TooLarge

    def _read_packet(self) -> None:
        packet = Packet(self._blocks.xmp)
        Allowance(MAX_BLOCKS).spend(sum(len(packet.nodes(name)) for names in _IN_XMP.values() for name in names))
        self._packet = packet

    def _read_keywords(self) -> None:
        flat = self._packet.values(FLAT)
        in_iptc = next((block.keywords for block in self._blocks.iptc if block.keywords), [])
        if in_iptc and (self._blocks.iptc_is_newer or not flat):
            whole = {cut(word, LONGEST_KEYWORD): word for word in flat}
            flat = [whole.get(word, word) for word in in_iptc]
        flat = flat or [word for exif in self._blocks.exif for word in exif.keywords]
        Allowance(MAX_ITEMS).spend(len(flat))
        self._keywords = Keywords(self._packet, [_clean(word) for word in flat])

    def _copies(self, part: Part) -> list[str]:
        """EXIF comes first, since a program that knows only EXIF leaves no trace of its change."""
        exif = [text for block in self._blocks.exif for text in block.texts(part)]
        iptc = [text for block in self._blocks.iptc for text in block.texts(part)][:MAX_BLOCKS]
        xmp = [text for name in _IN_XMP[part] for text in self._packet.texts(name)]
        notes = [note.text for note in self._blocks.notes if note.part == part and note.text]
        shared = iptc + xmp if self._blocks.iptc_is_newer else xmp + iptc
        return exif + shared + notes if part == "description" else shared + exif + notes  # the title is Windows' own

    def _judged(self, part: Part, text: str, is_marked: bool) -> Text:
        files = [self, self._image] if self._image else [self]
        source = next(filter(None, (each._marks.source(part, text) for each in files)), None)
        makers, name = [maker for each in files for maker in each._makers], files[-1].path.name
        boilerplate = source in (None, "file") and is_boilerplate(text, makers, name.removesuffix(".xmp"))
        return Text(text, source, is_marked and source is None, boilerplate)

    def _says(self, part: Part, text: str, source: str) -> bool:
        if not text:
            return not (self._copies(part) or self._marks.has(part))
        return (
            self._packet.texts(_IN_XMP[part][0]) == [text]
            and self._marks.is_of(part, text, source)
            and len(self.held(part)) == 1
            and all(block.says(part, text) for block in self._blocks.iptc)
        )

    def _set_texts(self, texts: Mapping[Part, str], source: str) -> None:
        held = {part: self.held(part) for part in PARTS}
        for part, text in texts.items():
            main, *others = _IN_XMP[part]
            for name in (main, *filter(self._packet.nodes, others)):
                self._packet.set_text(name, text)
            self._blocks.set_text(part, text)
            self._replace_echoes(part, {old.text for old in held[part] if not old.boilerplate}, text)
            self._marks.note(part, text, source)
        for part in PARTS:  # a copy in another part must not lose its mark along with the original
            for old in held[part] if part not in texts else ():
                if old.source and self._marks.source(part, old.text) != old.source:
                    self._marks.note_copies(part, [old.text, *short_forms(old.text)], old.source)
        self._marks.save(self._packet)

    def _replace_echoes(self, part: Part, old: set[str], text: str) -> None:
        """digiKam, ACDSee and Windows repeat a text in fields that may also hold a comment, which must stay."""
        plain = {"description": "acdsee:notes", "title": "acdsee:caption"}.get(part)
        if plain and old.intersection(self._packet.values(plain)):
            self._packet.set_value(plain, text)
        if part != "description":
            return
        if old.intersection(self._packet.texts("exif:UserComment")):
            self._packet.set_text("exif:UserComment", text)
        for exif in self._blocks.exif:
            exif.replace_comments(old, text)
        for note in self._blocks.notes:
            if note.part is None and note.text in old:
                note.set(text)

    def _take_over(self, image: "Metadata") -> None:
        if not self.keywords:
            image._keywords.copy_to(self._packet)
            self._read_keywords()

    def _change_keywords(self, add: list[str], drop: set[str]) -> None:
        present = {word.lower() for word in self.keywords if word not in drop}
        add = [word for word in add if word.lower() not in present]
        drop -= {*add}
        if add or drop:
            self._keywords.change(add, drop)
            self._mirror(add, drop)

    def _mirror(self, add: list[str], drop: set[str]) -> None:
        """A change of XMP's flat keywords, in IPTC and EXIF."""
        for block in self._blocks.iptc:
            block.change_keywords(add if block.keywords or not add else self._packet.values(FLAT), drop)
        for exif in self._blocks.exif:
            exif.set_keywords([word for word in dict.fromkeys([*exif.keywords, *add]) if word not in drop])

    def _save(self, out: BinaryIO) -> None:
        blocks = self._blocks
        # A new digest would hide a correction that was made in IPTC alone, of the city, say.
        if not (blocks.iptc_is_newer and blocks.iptc[0].contradicts(self._packet)):
            blocks.renew_digest()
        with self._open() as file:
            blocks.write(file, out, self._packet)
            out.flush()
            name = self.path.name
            if not isinstance(blocks, Sidecar) and stream_digest(out, name) != stream_digest(file, name):
                raise ValueError("its pixels would not be the same")
        out.seek(0, io.SEEK_END)


def _problem(path: Path, error: Exception) -> str:
    if isinstance(error, TooLarge):
        limits = f"{MAX_BYTES // 10**6} MB or {MAX_ITEMS:,} entries"
        return f"The metadata of {path} is past the limit of {limits}; remove what is not needed, with ExifTool."
    if isinstance(error, InvalidXmp):
        return f"The XMP of {path} is not valid, or defines entities; write it again."
    return f"The metadata of {path} cannot be read ({error}); replace it with a good copy."


def _clean(text: str) -> str:
    return NOT_XML.sub(" ", text).strip()


def _spaced(text: str) -> str:
    """Programs differ on line ends."""
    return text.replace("\r\n", "\n").replace("\r", "\n")
