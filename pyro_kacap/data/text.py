"""Reading text whose encoding nobody recorded."""

import codecs
import logging
import re
import unicodedata
from pathlib import Path

from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000_000
MAX_TEXT_CHARACTERS = 20_000  # of one caption, or of one image's keywords

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTES = re.compile("[\udc80-\udcff]+")  # how "surrogateescape" keeps the bytes that are not UTF-8
_BINARY = re.compile(rb"\0.*[\x01-\x08]|[\x01-\x08].*\0|\A(\x89PNG|%PDF|PAR1)", re.DOTALL)
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell half an emoji, which cannot be stored or printed
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f]")  # terminal colours, padding and the like
_SAMPLE_BYTES = 200_000


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise DataError(f"{path} is past the limit of {limit // 10**6:,} MB; split it into smaller files.")
        return path.read_bytes()
    except FileNotFoundError:
        raise DataError(f"{path} does not exist; check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read ({cause}); check its name and permissions.") from error


def decode(data: bytes, path: Path) -> str:
    """Return the text with LF line ends and no byte-order mark."""
    encoding = _wide_encoding(data)
    if encoding is None and _BINARY.search(data[:1024].rstrip(b"\0")):
        raise DataError(f"{path} is not a caption file in a known format; save it as CSV, JSON or xlsx.")
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding:
            raise DataError(f"{path} is not valid {encoding.upper()}; save it again as UTF-8.") from None
        text = _decode_legacy(data, path)
    # Joined files have a mark in the middle, and old Windows programs end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a\0")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def cleaned(text: str) -> str:
    """Remove what is no part of any caption or name."""
    return text if text.isprintable() else _HALF_CHARACTER.sub("\ufffd", _CONTROL.sub("", text)).strip()


def folded(name: str) -> str:
    """A name without what people do not see or mind: letter case, the form of accents, the kind of space."""
    return unicodedata.normalize("NFKC", name).casefold()


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:1024]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_legacy(data: bytes, path: Path) -> str:
    text = data.decode("utf-8", "surrogateescape")
    runs = [len(run) for run in _STRAY_BYTES.findall(text)]
    # Accented letters come singly among plain ones. Detectors often misjudge such text, but do well on other scripts.
    if sum(run for run in runs if run > 2) > sum(runs) / 3:
        from charset_normalizer import from_bytes

        match = from_bytes(data[:_SAMPLE_BYTES] + data[_SAMPLE_BYTES:].partition(b"\n")[0]).best()
        if match is not None:
            _note_guess(path, match.encoding)
            return data.decode(match.encoding, "replace")
    _note_guess(path, "Windows-1252")
    # Only the stray bytes, so that rows pasted in from a UTF-8 file stay right.
    return _STRAY_BYTES.sub(lambda run: run[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace"), text)


def _note_guess(path: Path, encoding: str) -> None:
    logger.warning("%s is not UTF-8 and was read as %s; if letters look wrong, save it as UTF-8.", path, encoding)
