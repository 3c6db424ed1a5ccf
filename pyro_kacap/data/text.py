"""Reading text whose encoding nobody recorded."""

import logging
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from pyro_kacap.data.rewriting import repair
from pyro_kacap.errors import DataError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000_000
_LONGEST_LINE = 2_000_000  # bytes, of a table's first line
MAX_TEXT_CHARACTERS = 20_000  # of one caption, or of one image's keywords

# Without the Central European, Baltic and Mac code pages, which a lone accent cannot tell from Windows-1252.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "cp1253"),
    *("cp1254", "cp1255", "cp1256", "cp866", "koi8-r", "iso8859-5", "cp874", "cp932", "euc-jp", "gb18030", "big5"),
    "cp949",
)
_BLANK_CONTROLS = bytes.maketrans(bytes([*range(1, 9), *range(14, 32)]), b" " * 26)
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
    import chardet

    # Terminal colours, Ctrl-Z and padding would make text look binary. Three zeros may end a wide character.
    shown = data[: len(data.rstrip(b"\0")) + 3].translate(_BLANK_CONTROLS)
    guesses = chardet.detect_all(shown, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=MAX_FILE_BYTES)
    # Captions are English, so Windows-1252 is likelier beforehand. Without that, a lone "à" is a Russian word.
    encoding = max(guesses, key=lambda g: g["confidence"] * (3 if g["encoding"] == "Windows-1252" else 1))["encoding"]
    if encoding is None:
        raise DataError(f"{path} is not a caption file in a known format; save it as CSV, JSON or xlsx.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not valid {encoding.upper()}; save it again as UTF-8.") from None
    if not encoding.lower().startswith(("utf", "ascii")):
        logger.warning("%s is not UTF-8 and was read as %s; if letters look wrong, save it as UTF-8.", path, encoding)
    return text, encoding


def cleaned(text: str) -> str:
    """Remove what is no part of any caption or name."""
    return text if text.isprintable() else _HALF_CHARACTER.sub("\ufffd", _CONTROL.sub("", text)).strip()


def folded(name: str) -> str:
    """A name without what people do not see or mind: letter case, the form of accents, the kind of space."""
    return unicodedata.normalize("NFKC", name).casefold()
