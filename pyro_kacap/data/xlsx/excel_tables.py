"""Excel's Tables: blocks of a sheet that have a name, and whose columns a part of their own lists."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

from pyro_kacap.data.xlsx.cells import Block, block_of, escaped, unescaped
from pyro_kacap.data.xlsx.package import Package, Tab


class ExcelTable(NamedTuple):
    member: str
    name: str
    block: Block
    columns: list[str]
    last_id: int
    can_grow: bool  # it has a header, and no query or XML map decides its columns


def tables_on(package: Package, tab: Tab) -> list[ExcelTable]:
    tables = []
    for member in package.related(tab.member, "table").values():
        (*_, about, _), *elements = package.elements(member)
        columns = [each.attributes for each in elements if each.name == "tableColumn"]
        names, last_id = [unescaped(each["name"]) for each in columns], max(int(each["id"]) for each in columns)
        can_grow = about.get("headerRowCount") != "0" and about.get("tableType", "worksheet") == "worksheet"
        tables.append(ExcelTable(member, about["displayName"], block_of(about["ref"]), names, last_id, can_grow))
    return tables


def grown(xml: bytes, table: ExcelTable, header: Mapping[int, str]) -> bytes:
    """With the new columns that adjoin it. ``header`` has the cells that are written into its first row."""
    names = list[str]()
    while table.can_grow and (name := header.get(table.block.right + 1 + len(names))):
        names.append(name)
    if not names:
        return xml

    def widened(found: re.Match[str]) -> str:
        return f"{found[1]}{block_of(found[2])._replace(right=table.block.right + len(names))}"

    def listed(end: re.Match[str]) -> str:
        numbered = enumerate(names, table.last_id + 1)
        return "".join(f'<{end[1]}tableColumn id="{i}" name={quoteattr(escaped(n))}/>' for i, n in numbered) + end[0]

    text = re.sub(r"""(<(?:\w+:)?(?:table|autoFilter|sortState)\b[^>]*?\sref=["'])([^"']+)""", widened, xml.decode())
    count = len(table.columns) + len(names)
    text = re.sub(r"""(<(?:\w+:)?tableColumns\b[^>]*?\scount=["'])\d+""", rf"\g<1>{count}", text)
    return re.sub(r"</((?:\w+:)?)tableColumns\s*>", listed, text).encode()
