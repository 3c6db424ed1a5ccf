"""Reading text whose encoding nobody recorded."""

import json
import logging
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from turbohtml.detect import Detection, detect

from pyro_kacap.data.rewriting import repair
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000_000
_LONGEST_LINE = 2_000_000  # bytes, of a table's first line
MAX_TEXT_CHARACTERS = 20_000  # of one caption, or of one image's keywords

# Captions are English, so a lone accent is Western. The detector names the web's encodings, some wider than Python's.
_ENGLISH = Detection(tld="uk")
_CODECS = {"Shift_JIS": "cp932", "GBK": "gb18030", "EUC-KR": "cp949", "Big5": "cp950", "windows-874": "cp874"}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell half an emoji, which cannot be stored or printed
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f]")  # terminal colours, padding and the like


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        repair(path)
        if path.stat().st_size > limit:
            raise DataError(f"{path} is past the limit of {limit // 10**6:,} MB; split it into smaller files.")
        return path.read_bytes()
    except FileNotFoundError:
        raise DataError(f"{path} does not exist; check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read ({cause}); check its name and permissions.") from error


def read_table(path: Path) -> bytes:
    """A large file that is plainly no table is refused by its beginning, before it is read whole."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        head = file.read(_LONGEST_LINE) if path.stat().st_size > _LONGEST_LINE else b"\n"
        if not (re.search(rb"[\r\n]", head) or re.match(rb"PK|[\s\0\xef\xbb\xbf\xfe\xff]*[\[{]", head)):
            raise DataError(
                f"{path} has a line of over {_LONGEST_LINE // 10**6} MB, so it is no table; check the file."
            )
    return read_bytes(path)


def decode(data: bytes, path: Path) -> str:
    """Return the text with LF line ends and no byte-order mark."""
    text = decoded_as_is(data, path)[0].replace("\ufeff", "").rstrip("\x1a\0")  # joined files have a mark in the middle
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def decoded_as_is(data: bytes, path: Path) -> tuple[str, str]:
    """The text, and its encoding."""
    encoding: str = json.detect_encoding(data)  # which of Unicode's, if it is one
    if encoding == "utf-8" and not data.isascii():
        encoding = detect(data, _ENGLISH).encoding or encoding
    try:
        text = data.decode(encoding := _CODECS.get(encoding, encoding))
    except (UnicodeDecodeError, LookupError):
        raise DataError(f"{path} is no text in a known format; save it again as UTF-8, or as xlsx.") from None
    if not encoding.lower().startswith("utf"):
        if "\0" in text.rstrip("\0"):
            raise DataError(f"{path} is not a caption file in a known format; save it as CSV, JSON or xlsx.")
        logger.warning("%s is not UTF-8 and was read as %s; if letters look wrong, save it as UTF-8.", path, encoding)
    return text, encoding


def cleaned(text: str) -> str:
    """Remove what is no part of any caption or name."""
    return text if text.isprintable() else _HALF_CHARACTER.sub("\ufffd", _CONTROL.sub("", text)).strip()


def folded(name: str) -> str:
    """A name without what people do not see or mind: letter case, the form of accents, the kind of space."""
    return unicodedata.normalize("NFKC", name).casefold()
