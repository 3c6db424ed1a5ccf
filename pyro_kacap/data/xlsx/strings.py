"""A cell's text, and the escape `_xHHHH_` by which a workbook spells a character that XML cannot hold."""

import re

from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.tables import guarded

LONGEST_CELL = 32_767  # characters

_UNSPELLABLE = "\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff"  # with CR, which XML reads as a line feed
# One underscore may end an escape and begin the next, so the ending is only looked at.
_NEEDS_ESCAPE = re.compile(f"_(?=x[0-9A-Fa-f]{{4}}[_{_UNSPELLABLE}])|[{_UNSPELLABLE}]")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_(?=([yY]\d)?)")


def workbook_text(cell: str) -> str:
    """A workbook's cell has a type, and needs no guard. An apostrophe that would be read as one gets a second."""
    return re.sub(f"(?!\r)[{_UNSPELLABLE}]", " ", guarded(cell) if cell.startswith("'") else cell)


def escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def unescaped(text: str) -> str:
    """openpyxl and pandas escape nothing, so what is plainly a number in a name stays: `tile_x1024_y2048`."""
    if "_x" not in text:
        return text
    is_file_name = names_image(text)

    def character(escape: re.Match[str]) -> str:
        code, before_y = escape.groups()
        is_number = code.isdigit() and (before_y or code >= "0100" or (is_file_name and code != "0020"))
        return escape[0] if is_number else chr(int(code, 16))

    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
