"""Which formulas read a changed column, directly or through others. In doubt, one does."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyro_kacap.data.xlsx.cells import COLUMNS, block_of, column_of
from pyro_kacap.data.xlsx.excel_tables import ExcelTable
from pyro_kacap.data.xlsx.package import Package
from pyro_kacap.data.xlsx.sheets import Formula, Sheet

_LONGEST_CHAIN = 30  # of columns that read one another; past it, all count as changed
_OPERAND = re.compile(
    r"""
    "(?:[^"]|"")*+"
    | (?:(?P<sheet>'(?:[^']|'')*+'|[\w.]++(?::[\w.]++)?)!)?
      (?: \$?(?P<left>[A-Z]{1,3})(?:\$?\d+)?:\$?(?P<right>[A-Z]{1,3})(?:\$?\d+)?(?![\w.(!])
        | \$?(?P<column>[A-Z]{1,3})\$?\d+(?![\w.(\[])
        | (?P<rows>\$?\d+:\$?\d+)
        | (?P<name>[\w.\\]++)(?P<fields>\[(?:[^\[\]]|\[[^\[\]]*+\])*+\])?
      )
    """,
    re.VERBOSE | re.IGNORECASE,
)


class _Columns(NamedTuple):
    sheet: str | None  # its title in lower case; None for any
    left: int
    right: int


_ANY = _Columns(None, 0, COLUMNS)


def outdated(
    package: Package,
    sheets: Sequence[Sheet],
    tables: Mapping[str, Sequence[ExcelTable]],
    changed: Iterable[tuple[str, int]],
) -> Iterator[tuple[Sheet, Formula]]:
    """``tables`` and the ``changed`` columns go by the title of their sheet."""
    reader = _Reader(package, tables)
    waiting = defaultdict[tuple[frozenset[_Columns], _Columns], list[tuple[Sheet, Formula]]](list)
    for sheet in sheets:
        title, shared = sheet.tab.title.casefold(), dict[str | None, frozenset[_Columns]]()
        for formula in sheet.formulas:
            about, fills = formula.attributes, _Columns(title, formula.column, formula.column)
            reads = (
                reader.reads(formula.text, title) if formula.text else shared.get(about.get("si"), frozenset([_ANY]))
            )
            if "ref" in about:
                block = block_of(about["ref"])
                if about.get("t") == "shared":  # each cell to the right reads as much further to the right
                    reads = frozenset(each._replace(right=each.right + block.right - block.left) for each in reads)
                    shared[about.get("si")] = reads
                else:
                    fills = _Columns(title, block.left, block.right)
            waiting[reads, fills].append((sheet, formula))

    fresh = {_Columns(title.casefold(), column, column) for title, column in changed}
    for step in range(_LONGEST_CHAIN + 1):
        if step == _LONGEST_CHAIN or len(fresh) > _LONGEST_CHAIN:
            fresh = {_ANY}
        found = [key for key in waiting if any(_overlap(read, each) for read in key[0] for each in fresh)]
        for key in found:
            yield from waiting.pop(key)
        if not (fresh := {fills for _, fills in found}):
            return


def _overlap(one: _Columns, other: _Columns) -> bool:
    same_sheet = one.sheet == other.sheet or None in (one.sheet, other.sheet)
    return same_sheet and one.left <= other.right and other.left <= one.right


class _Reader:
    def __init__(self, package: Package, tables: Mapping[str, Sequence[ExcelTable]]) -> None:
        self._package = package
        self._tables = {each.name.casefold(): (title.casefold(), each) for title in tables for each in tables[title]}
        self._names = {"indirect": frozenset([_ANY]), "offset": frozenset([_ANY])}  # they work out what they read
        defined = [each for each in package.outline if each.name == "definedName"]
        self._names |= {each.attributes["name"].casefold(): frozenset([_ANY]) for each in defined}  # within a name
        meanings = defaultdict[str, frozenset[_Columns]](frozenset)
        for each in defined:  # each sheet may give a name its own meaning
            meanings[each.attributes["name"].casefold()] |= self.reads("".join(each.texts), None)
        self._names |= meanings

    def reads(self, formula: str, home: str | None) -> frozenset[_Columns]:
        self._package.spend(len(formula) // 4)
        if len(formula) > 8_192:  # Excel's limit
            return frozenset([_ANY])
        found = set[_Columns]()
        for operand in _OPERAND.finditer(formula):
            sheet, left, right, column, rows, name, fields = operand.groups()
            sheet = home if not sheet else None if ":" in sheet else sheet.strip("'").replace("''", "'").casefold()
            if left or column:
                found.add(_Columns(sheet, *sorted((column_of(left or column), column_of(right or column)))))
            elif rows:
                found.add(_ANY._replace(sheet=sheet))
            elif name and name.casefold() in self._tables:
                found.add(self._fields(*self._tables[name.casefold()], fields or ""))
            elif name:
                found |= self._names.get(name.casefold(), frozenset())
        return frozenset(found if len(found) <= _LONGEST_CHAIN else [_ANY])

    def _fields(self, sheet: str, table: ExcelTable, fields: str) -> _Columns:
        """As in `Stock[Caption]` and `Stock[[#This Row],[Title]:[Caption]]`."""
        names = [name.casefold() for name in re.findall(r"\[@?([^\[\]#@][^\[\]]*)\]", fields)]
        known = [name.casefold() for name in table.columns]
        if not names or not set(names) <= set(known):
            return _Columns(sheet, table.block.left, COLUMNS)  # with any column that it gains
        positions = [table.block.left + known.index(name) for name in names]
        return _Columns(sheet, min(positions), max(positions))
