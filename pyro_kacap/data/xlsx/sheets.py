"""A workbook's sheets, as the text that a person sees in each cell."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property
from typing import NamedTuple
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from pyro_kacap.data.xlsx.cells import COLUMNS, Block, block_of, column_of, unescaped
from pyro_kacap.data.xlsx.package import LocalNames, Package, Tab

_GAPS_A_STEP = 3  # an empty cell between two others costs little, but a row may have 16,000
_CHARACTERS_A_STEP = 20  # of a text that many cells share
_LONGEST_FORMAT = 255


class Formula(NamedTuple):
    row: int
    column: int
    text: str  # empty where it shares an earlier one's
    attributes: dict[str, str]


@dataclass
class Sheet:
    tab: Tab
    rows: dict[int, list[str]] = field(default_factory=dict)  # by their number, without the empty ones
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)  # where in the XML a row and its end tag begin
    formulas: list[Formula] = field(default_factory=list)
    merges: dict[int, list[Block]] = field(default_factory=lambda: defaultdict(list))  # by the rows that they touch
    arrays: dict[int, list[Block]] = field(default_factory=lambda: defaultdict(list))  # one formula fills each


class _Format(NamedTuple):
    digits: int = 0  # 007 is stored as 7 with the format 000
    is_date: bool = False
    is_duration: bool = False


class SheetReader:
    def __init__(self, package: Package) -> None:
        self._package = package
        settings = next((each.attributes for each in package.outline if each.name == "workbookPr"), {})
        self._epoch = MAC_EPOCH if settings.get("date1904") in ("1", "true") else WINDOWS_EPOCH

    def visible(self) -> list[Sheet]:
        """Those that hold anything."""
        return [sheet for tab in self._package.tabs if tab.visible and (sheet := self.read(tab)).rows]

    def read(self, tab: Tab) -> Sheet:
        """Its callbacks run for every tag, so they keep their state in local names."""
        sheet, parser, local, spend = Sheet(tab), expat.ParserCreate(), LocalNames(), self._package.spend
        texts, merges, cells, cell, formula = list[str](), list[Block](), list[str](), dict[str, str](), {}
        number, column, begins, value, phonetic, in_data = 0, -1, 0, "", False, False
        strings, formats = self._strings, self._formats

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal cell, column, value, number, begins, cells, formula, phonetic, in_data
            name = local[name]
            texts.clear()
            if name == "c":
                cell, value = attributes, ""
                column = column_of(cell["r"].rstrip("0123456789")) if "r" in cell else column + 1
            elif name == "v" or name == "t":
                pass
            elif name == "row" and in_data:
                number = int(float(attributes["r"])) if "r" in attributes else number + 1
                column, begins, cells = -1, parser.CurrentByteIndex, []
            elif name == "f":
                formula = attributes
            elif name == "rPh":  # how to pronounce it
                phonetic = True
            elif name == "mergeCell":
                merges.append(block_of(attributes["ref"]))
            elif name == "sheetData":
                in_data = True

        def end(name: str) -> None:
            nonlocal value, phonetic, in_data
            name = local[name]
            if name == "v":
                value = "".join(texts)
            elif name == "c":
                if not value:
                    return
                kind = cell.get("t", "n")
                if kind == "s":
                    shown = strings[int(value)]
                    if len(shown) > _CHARACTERS_A_STEP:
                        spend(len(shown) // _CHARACTERS_A_STEP)
                else:
                    shown = self._shown(value, kind, formats.get(cell.get("s", "0")))
                if column == len(cells):
                    cells.append(shown)
                elif shown:
                    self._put(cells, column, shown)
            elif name == "t":
                if not phonetic:
                    spend(len(value) // 1000)
                    value += "".join(texts)
            elif name == "row" and in_data:
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    sheet.rows[number] = cells
                sheet.spans[number] = begins, parser.CurrentByteIndex
                spend(4)
            elif name == "f" and in_data:
                sheet.formulas.append(Formula(number, column, "".join(texts), formula))
                spend(4)
            elif name == "rPh":
                phonetic = False
            elif name == "sheetData":
                in_data = False

        self._package.parse(tab.member, parser, start, end, texts.append)
        sheet.rows = {number: sheet.rows[number] for number in sorted(sheet.rows)}
        self._spread(sheet, merges)
        return sheet

    def _put(self, cells: list[str], column: int, text: str) -> None:
        if column >= COLUMNS:
            raise ValueError("a sheet has no such column")
        self._package.spend(max(0, column - len(cells)) // _GAPS_A_STEP)
        cells += [""] * (column + 1 - len(cells))
        cells[column] = text

    def _spread(self, sheet: Sheet, merges: list[Block]) -> None:
        """A merged cell counts for each of its rows."""
        numbers = list(sheet.rows)
        filling = (each.attributes for each in sheet.formulas if each.attributes.get("t") in ("array", "dataTable"))
        arrays = [block_of(attributes["ref"]) for attributes in filling if "ref" in attributes]
        for blocks, by_row in ((merges, sheet.merges), (arrays, sheet.arrays)):
            for block in blocks:
                touched = numbers[bisect_left(numbers, block.top) : bisect_right(numbers, block.bottom)]
                shared = "".join(sheet.rows.get(block.top, [])[block.left : block.left + 1])
                self._package.spend(4 + len(touched) * (4 + len(shared) // _CHARACTERS_A_STEP))
                for number in touched:
                    by_row[number].append(block)
                    if blocks is merges and number > block.top and (shared or block.left < len(sheet.rows[number])):
                        self._put(sheet.rows[number], block.left, shared)

    def _shown(self, value: str, kind: str, form: _Format | None) -> str:
        if kind == "n":
            if form is None and value.isdigit():
                return value
            return self._shown_number(value, form or _Format()) if value.strip() else ""
        if kind == "d":
            return _shown_date(from_ISO8601(value))
        if kind == "b":
            return str(value.strip() in ("1", "true"))
        return "" if kind == "e" else _shown_text(value)

    def _shown_number(self, value: str, form: _Format) -> str:
        number = int(value) if value.isdigit() else float(value)
        if form.is_date:
            self._package.spend(3)
            try:
                return _shown_date(from_excel(number, self._epoch, timedelta=form.is_duration))
            except (OverflowError, ValueError):
                return ""
        return str(int(number)).zfill(form.digits) if number % 1 == 0 else str(number)

    @cached_property
    def _strings(self) -> list[str]:
        """The texts that cells refer to by their number."""
        strings, runs, texts, local, phonetic = list[str](), list[str](), list[str](), LocalNames(), False

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal phonetic
            texts.clear()
            phonetic = phonetic or local[name] == "rPh"

        def end(name: str) -> None:
            nonlocal phonetic
            name = local[name]
            if name == "t" and not phonetic:
                runs.extend(texts)
            elif name == "si":
                strings.append(_shown_text("".join(runs)))
                runs.clear()
            elif name == "rPh":
                phonetic = False

        for member in self._package.related(self._package.book, "sharedStrings").values():
            self._package.parse(member, expat.ParserCreate(), start, end, texts.append)
        return strings

    @cached_property
    def _formats(self) -> dict[str, _Format]:
        """Those that change how a number reads, by the number of the style."""
        members = self._package.related(self._package.book, "styles").values()
        elements = [element for member in members for element in self._package.elements(member)]
        codes = {str(number): code for number, code in BUILTIN_FORMATS.items()}
        own = (each.attributes for each in elements if each.parent == "numFmts")
        codes |= {each.get("numFmtId", ""): each.get("formatCode", "")[:_LONGEST_FORMAT] for each in own}
        styles = [each.attributes.get("numFmtId", "0") for each in elements if each.parent == "cellXfs"]
        forms = {name: _format(codes.get(name, "")) for name in set(styles)}
        return {str(style): forms[name] for style, name in enumerate(styles) if any(forms[name])}


def _format(code: str) -> _Format:
    return _Format(len(code) if re.fullmatch("0+", code) else 0, is_date_format(code), is_timedelta_format(code))


def _shown_date(value: object) -> str:
    return value.date().isoformat() if isinstance(value, datetime) and value.time() == time() else str(value)


def _shown_text(stored: str) -> str:
    return unescaped(stored).replace("\r\n", "\n").replace("\r", "\n")
