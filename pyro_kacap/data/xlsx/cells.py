"""Cells: blocks such as `A1:C9`, whose rows count from 1 and columns from 0, and their texts.

A workbook spells a character that XML cannot hold as `_xHHHH_`.
"""

import re
from typing import NamedTuple

from openpyxl.utils import column_index_from_string, get_column_letter

from pyro_kacap.data.discovery import names_image
from pyro_kacap.data.tables import guarded

COLUMNS = 16_384  # of a sheet, up to XFD
LONGEST_CELL = 32_767  # characters

_UNSPELLABLE = "\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff"  # with CR, which XML reads as a line feed
# One underscore may end an escape and begin the next, so the ending is only looked at.
_NEEDS_ESCAPE = re.compile(f"_(?=x[0-9A-Fa-f]{{4}}[_{_UNSPELLABLE}])|[{_UNSPELLABLE}]")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_(?=([yY]\d)?)")


class Block(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    def __str__(self) -> str:
        return f"{cell_name(self.top, self.left)}:{cell_name(self.bottom, self.right)}"


def block_of(reference: str) -> Block:
    first, _, last = reference.replace("$", "").partition(":")
    return Block(*position_of(first), *position_of(last or first))


def position_of(name: str) -> tuple[int, int]:
    letters = name.rstrip("0123456789")
    return int(name[len(letters) :]), column_of(letters)


def column_of(letters: str) -> int:
    return column_index_from_string(letters) - 1


def cell_name(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row}"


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
