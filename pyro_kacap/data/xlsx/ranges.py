"""Blocks of cells, such as `A1:C9`. Rows count from 1 and columns from 0."""

from typing import NamedTuple

from openpyxl.utils import column_index_from_string, get_column_letter

COLUMNS = 16_384  # of a sheet, up to XFD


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
