"""Workbooks are read and changed by the format's rules, and oversized tables cost little."""

import io
import re
import subprocess
import sys
import zipfile
from datetime import datetime, time

import openpyxl
import pytest
from hypothesis import given, settings, strategies as st
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from pyro_kacap.data import read_captions
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.writers import Exported, write_workbook
from pyro_kacap.data.xlsx.cells import escaped, unescaped
from pyro_kacap.errors import DataError

SHEET, BOOK, TILE = "xl/worksheets/sheet1.xml", "xl/workbook.xml", "tile_x1024_y2048.png"
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a.png").touch()
    return tmp_path / "t.xlsx"


def book_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def parts_of(table):
    with zipfile.ZipFile(table) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def save(table, parts):
    with zipfile.ZipFile(table, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


def row_of(*texts):
    return "<row>" + "".join(f'<c t="inlineStr"><is><t>{text}</t></is></c>' for text in texts) + "</row>"


def by_hand(table, rows="", after="", strings="", **more):
    """A header and one row, then what is given."""
    book_of(["x"]).save(table)
    parts, start = parts_of(table), row_of("image", "caption") + row_of("a.png", "A cat.")
    link = '<Relationship Id="s" Type="http://x/sharedStrings" Target="texts.xml"/></Relationships>'
    parts["xl/_rels/workbook.xml.rels"] = re.sub(
        "<Relationship [^>]*sharedStrings[^>]*>", "", parts["xl/_rels/workbook.xml.rels"]
    ).replace("</Relationships>", link)
    parts["xl/texts.xml"] = f'<sst xmlns="{MAIN}">{strings}</sst>'
    parts[SHEET] = f'<worksheet xmlns="{MAIN}"><sheetData>{start}{rows}</sheetData>{after}</worksheet>'
    save(table, parts | more)


def fill(table, changes):
    open_catalogue(table).write(changes, out := io.BytesIO())
    table.write_bytes(out.getvalue())


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["_", "x", "_x", "0041", "005F", "1024", "y2", "\r", "\1", "😀", ".png"])).map("".join))
def test_escaped_text_reads_back_by_the_specification(text):
    assert re.sub("_x([0-9A-Fa-f]{4})_", lambda found: chr(int(found[1], 16)), escaped(text)) == text
    if "\1" not in text:
        assert unescaped(escaped(text)) == text


def test_a_name_that_looks_like_an_escape_is_written_and_read_as_it_is(table):
    table.with_name(TILE).touch()
    with table.open("wb") as out:
        write_workbook(out, [Exported(table, TILE, "Tile _x0041_x0042_.", "", "person", ["_x000A_"])], ["_x0009_"])
    assert "tile_x005F_x1024_y2048.png" in "".join(parts_of(table).values())
    assert list(open_catalogue(table).grids[0].values()) == [
        ["image", "caption", "keywords", "source", "_x0009_"],
        [TILE, "Tile _x0041_x0042_.", "", "person", "_x000A_"],
    ]
    fill(table, {(0, 2, 1): f"See {TILE}"})
    assert "See tile_x005F_x1024_y2048.png" in parts_of(table)[SHEET]
    assert [(each.image.name, each.caption) for each in read_captions(table).records] == [(TILE, f"See {TILE}")]


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("<t>tile_x005F_x1024_y2048.png</t>", TILE),
        (f"<t>{TILE}</t>", TILE),  # as openpyxl and pandas store it
        ("<t>tile_x0000_y0016</t>", "tile_x0000_y0016"),
        ("<t>a_x000D_\nb_x0020_caf_x00e9_ _xD83D__xDE00_ x005F_</t>", "a\nb café 😀 x005F_"),
        ("<r><t>Two </t></r><r><rPr><b/></rPr><t><![CDATA[<runs>]]></t></r><rPh><t>sound</t></rPh>", "Two <runs>"),
    ],
)
def test_shared_and_inline_texts(table, stored, shown):
    cells = f'<c t="s"><v>0</v></c><c t="inlineStr"><is>{stored}</is></c>'
    by_hand(table, f"<row>{cells}</row>", strings=f"<si>{stored}</si>")
    assert open_catalogue(table).grids[0][3] == [shown, shown]


def test_dates_numbers_and_errors_read_as_they_are_shown(table):
    book_of([datetime(1961, 5, 4), datetime(1961, 5, 4, 9), time(9, 30), 1.5, -2, 1e20, True, "#N/A", "x"]).save(table)
    shown = ["1961-05-04", "1961-05-04 09:00:00", "09:30:00", "1.5", "-2", str(10**20), "True", "", "x"]
    assert open_catalogue(table).grids[0][1] == shown


def test_cells_without_names_and_with_a_prefix_are_filled(table):
    by_hand(table, row_of("b.png") + "<row/>" + row_of("c.png", "", "kept"))
    parts = parts_of(table)
    parts[SHEET] = re.sub("<(/?)", r"<\1x:", parts[SHEET]).replace("xmlns=", "xmlns:x=")
    save(table, parts)
    fill(table, {(0, 3, 1): "B.", (0, 5, 1): "C."})
    assert list(openpyxl.load_workbook(table).active.values)[2:] == [
        ("b.png", "B.", None),
        (None, None, None),
        ("c.png", "C.", "kept"),
    ]


@pytest.mark.parametrize("settings", ["", '<calcPr calcId="1"/>', '<calcPr fullCalcOnLoad="0" />'])
def test_only_formulas_that_read_a_caption_lose_their_old_result(table, settings):
    reading = ["=LEN(B2)", "=D2+1", "=COUNTA(A:C)", "=COUNTA(Texts)", "=COUNTA(Stock[caption])", "=COUNTA(2:2)"]
    others = ["=C2*2", '="B2"&LOG10(C2)', "=SUM(Stock[price])", "=Other!B9"]
    book = book_of(["image", "caption", "price"], ["a.png", None, 3, *reading, *others])
    book.active.title = "Anna's list"
    book.active.add_table(Table(displayName="Stock", ref="A1:C2"))
    book.defined_names["Texts"] = DefinedName("Texts", attr_text="'Anna''s list'!$B$2:$B$9")
    (other := book.create_sheet("Other")).append(["='Anna''s list'!B2", "=1+1"])
    other.sheet_state = "hidden"
    book.save(table)
    parts = {name: re.sub("</f><v ?(/>|></v>)", "</f><v>7</v>", text) for name, text in parts_of(table).items()}
    save(table, parts | {BOOK: re.sub("<calcPr[^>]*>", settings, parts[BOOK])})

    fill(table, {(0, 2, 1): "A cat."})
    results, formulas = openpyxl.load_workbook(table, data_only=True), openpyxl.load_workbook(table)
    assert list(results.active.values)[1][3:] == (None,) * len(reading) + (7,) * len(others)
    assert list(results["Other"].values) == [(None, 7)]
    assert list(formulas.active.values)[1] == ("a.png", "A cat.", 3, *reading, *others)
    assert re.findall("fullCalcOnLoad=...", parts_of(table)[BOOK]) == ['fullCalcOnLoad="1"']


def test_a_shared_formula_loses_its_result_in_every_cell(table):
    first = '<c r="C3"><f t="shared" ref="C3:D4" si="0">LEN(A3)</f><v>7</v></c>'
    rest = '<c r="D3" t="str"><f t="shared" si="0"/><v>7</v></c>'
    by_hand(table, f'<row r="3">{first}{rest}</row>')
    fill(table, {(0, 2, 1): "New."})
    assert '<c r="D3"><f t="shared" si="0"/></c>' in parts_of(table)[SHEET]


def test_a_table_grows_even_with_notes_and_styles_further_right(table):
    book = book_of(["Our stock"], [None, "image", "price", None, None, None, "A note"], [None, "a.png", 3])
    book.active.add_table(Table(displayName="Stock", ref="B2:C3"))
    book.active["Z3"].font = openpyxl.styles.Font(bold=True)
    book.save(table)
    assert open_catalogue(table).free_columns(0, 2, 2) == [3, 4]
    fill(table, {(0, 2, 3): 'Alt & "text"', (0, 2, 4): "status", (0, 3, 3): "A cat."})
    grown = openpyxl.load_workbook(table).active.tables["Stock"]
    assert grown.ref == grown.autoFilter.ref == "B2:E3"
    assert [(each.id, each.name) for each in grown.tableColumns][2:] == [(4, 'Alt & "text"'), (5, "status")]
    assert 'count="4"' in parts_of(table)["xl/tables/table1.xml"]


def test_cells_under_a_merge_or_in_an_array_formula_are_fixed(table):
    book = book_of(["image", "title", "caption"], *([f"{number}.png"] for number in range(2, 10)))
    for cells in ("B2:C2", "C3:C4", "A5:D5"):
        book.active.merge_cells(cells)
    book.active["C6"] = ArrayFormula("C6:C7", "=A6:A7")
    book.save(table)
    catalogue = open_catalogue(table)
    assert [number for number in range(2, 10) if not catalogue.is_fixed((0, number, 2))] == [3, 8, 9]


def far_cells(inside):
    return "".join(f'<row r="{n}"><c r="XFD{n}" s="0">{inside}</c></row>' for n in range(3, 20_000))


OVERSIZED = {
    "styled cells in the last column": (lambda t: by_hand(t, far_cells("")), "read"),
    "values in the last column": (lambda t: by_hand(t, far_cells("<v>1</v>")), "limit"),
    "a far row": (lambda t: by_hand(t, '<row r="999999999"><c><v>1</v></c></row>'), "read"),
    "empty cells": (lambda t: by_hand(t, f"<row>{'<c/>' * 10_000_000}</row>"), "limit"),
    "one long text": (lambda t: by_hand(t, strings=f"<si><t>{'a' * 110_000_000}</t></si>"), "limit"),
    "a long text in many cells": (
        lambda t: by_hand(t, '<row><c t="s"><v>0</v></c></row>' * 50_000, strings=f"<si><t>{'a ' * 15_000}</t></si>"),
        "limit",
    ),
    "merges over everything": (
        lambda t: by_hand(t, row_of("x") * 20_000, '<mergeCell ref="C1:XFD1048576"/>' * 20_000),
        "limit",
    ),
    "deep nesting": (lambda t: by_hand(t, after="<a>" * 2_900_000 + "</a>" * 2_900_000), "xlsx"),
    "entities": (lambda t: by_hand(t, **{SHEET: '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}), "xlsx"),
    "a million empty rows": (lambda t: t.write_text("image,caption\na.png,A cat.\n" + ",,,,\n" * 1_048_000), "read"),
    "empty lines": (lambda t: t.write_text("image,caption\n" + "\n" * 20_000_000 + "a.png,A cat.\n"), "empty rows"),
    "a line of commas": (lambda t: t.write_text("image,caption\n" + "," * 20_000_000 + "a\n"), "empty rows"),
}
MEASURED = """
import re, sys, time
from pathlib import Path
from pyro_kacap.data import read_captions
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.errors import DataError
for read in (read_captions, open_catalogue):
    started, said = time.process_time(), "was read"
    try:
        read(Path(sys.argv[1]))
    except DataError as error:
        said = error
    print(time.process_time() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], said)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_tables_are_read_or_refused_in_five_seconds_and_500_mb(table, kind):
    make, outcome = OVERSIZED[kind]
    make(table)
    lines = subprocess.check_output([sys.executable, "-c", MEASURED, table], text=True).splitlines()
    for seconds, kilobytes, *said in map(str.split, lines):
        assert float(seconds) < 5 and int(kilobytes) < 500_000 and outcome in " ".join(said)
    assert len(lines) == 2


def test_a_text_too_long_for_a_cell_is_refused_and_not_cut_short(table):
    with pytest.raises(DataError, match="32,767"):
        write_workbook(io.BytesIO(), [Exported(table, "a.png", "a" * 40_000, "", "file")], [])
