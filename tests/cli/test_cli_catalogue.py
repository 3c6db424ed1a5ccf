"""A person's own table goes round whole, and a training set gets what its trainer wants."""

import csv
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
from workspace_fakes import draw

from pyro_kacap import Workspace
from pyro_kacap.workspace.exporting import catalogue

TABLE = "\r\n".join(
    [
        'Our "best";;',
        "no;File;Description",
        "007;a.png;{}",
        "",
        '"8"; b.png ;Café, by a curator',
        "=1+1;gone.png;",
        "9;c.png{}",
    ]
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_only_the_empty_cells_of_a_csv_change_and_later_only_kacaps_own(kacap, encoding):
    (table := Path("t.csv")).write_bytes(TABLE.format("", "").encode(encoding))
    Workspace().teach("a.png", caption='=é; "x"')
    notes = kacap("export --into t.csv").stderr
    assert table.read_bytes() == TABLE.format('"\'=é; ""x"""', ";a picture").encode(encoding)
    assert all(part in notes for part in ("kept (1)", "1 row without an image", "row 6"))
    table.write_bytes(table.read_bytes().decode(encoding).replace("=é", "Edited").encode(encoding))
    kacap("export --into t.csv --prefix See")
    assert table.read_bytes() == TABLE.format('"\'Edited; ""x"""', ";See a picture").encode(encoding)
    assert "Skipped 1 caption that the model wrote" in kacap("fit t.csv").stderr


def test_a_caption_that_the_encoding_lacks_changes_nothing(kacap):
    Path("t.csv").write_bytes(before := TABLE.format("", "").encode("cp1252"))
    Workspace().teach("a.png", caption="腫瘍")
    assert "save it as UTF-8" in kacap("export --into t.csv", 1).stderr
    assert Path("t.csv").read_bytes() == before


def test_rows_are_matched_by_an_id_and_the_column_is_added(kacap):
    for name in ("1999_12.3.jpg", "7.jpg", "7.png"):
        draw(f"objects/{name}", "red")
    Path("t.csv").write_text("Title,Accession no.\nVase,1999/12.3\nCup,7\n")
    assert '"7" could be' in kacap('export objects --into t.csv --id-column "accession no"').stderr
    assert Path("t.csv").read_text() == "Title,Accession no.,caption\nVase,1999/12.3,a picture\nCup,7\n"


@pytest.mark.parametrize("source", ["https://cdn.example.com/s/files/1/{}?v=17", "{}"])
def test_a_shops_alt_text_is_filled_and_only_a_correction_is_learned_from_it(kacap, source):
    draw("images/red.jpg", (200, 0, 0)), draw("images/blue.jpg", (0, 0, 200))
    rows = [
        "Handle,Title,Body (HTML),Variant Price,Image Src,Image Position,Image Alt Text",
        f"ball,Ball,<p>It bounces.</p>,9.00,{source.format('red.jpg')},1,{{}}",
        "ball,,,12.00,,,",
        f"ball,,,,{source.format('blue.jpg')},2,{{}}",
    ]
    (table := Path("products.csv")).write_text((text := "\n".join(rows)).format("", ""))
    kacap("export images --into products.csv")
    assert table.read_text() == text.format("a picture", "a picture")
    table.write_text(text.format("a picture", "A blue ball."))
    kacap("update products.csv")
    assert [item.caption for item in Workspace().feedback()] == ["A blue ball."]


def test_a_save_during_the_export_is_not_undone(kacap, monkeypatch):
    (table := Path("t.csv")).write_text("image,caption,price\na.png,,10\n")
    before, open_catalogue = table.stat(), catalogue.open_catalogue

    def open_and_save(path):
        opened = open_catalogue(path)
        table.write_text("image,caption,price\na.png,,12\n")
        os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
        return opened

    monkeypatch.setattr(catalogue, "open_catalogue", open_and_save)
    assert "changed meanwhile" in kacap("export --into t.csv", 1).stderr
    assert table.read_text() == "image,caption,price\na.png,,12\n"


def test_a_workbook_keeps_every_other_cell_and_part_and_its_text_stays_text(kacap):
    (sheet := (book := openpyxl.Workbook()).active).append(["image", "caption", *"CDEFGHIJKLMNOPQRST"])
    for number in range(2, 300):
        sheet.append([f"{'abc'[number % 3]}.png", None, "007", number / 3, f"=D{number}*2", *range(15)])
    sheet["B2"].font, sheet["B5"] = openpyxl.styles.Font(bold=True), '=""'
    sheet.add_chart(openpyxl.chart.BarChart())
    book.create_sheet("Notes").append(["Do not lose this."])
    book.save("t.xlsx")

    def contents():
        with zipfile.ZipFile("t.xlsx") as archive:
            parts = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/sheet1.xml")}
        cells = [cell for row in openpyxl.load_workbook("t.xlsx").active.rows for cell in row]
        return parts, {cell.coordinate: (cell.value, cell.data_type, cell.font.b) for cell in cells}

    parts, before = contents()
    Workspace().teach("c.png", caption="=SUM(A1) <b> & co")
    kacap("export --into t.xlsx")
    assert contents()[0] == parts
    changed = {place: cell for place, cell in contents()[1].items() if cell != before[place]}
    assert changed.keys() == {f"B{number}" for number in range(2, 300)} - {"B5"}
    assert (changed["B2"], changed["B3"]) == (("=SUM(A1) <b> & co", "s", True), ("a picture", "s", False))


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_overwriting_an_export_keeps_a_column_that_was_added(kacap, name):
    Workspace().teach("a.png", caption="=1+1")
    rows = [["image", "caption", "Licence"], ["b.png", "Old.", "CC0"]]
    if name == "out.csv":
        Path(name).write_text("\n".join(map(",".join, rows)))
    else:
        book = openpyxl.Workbook()
        [book.active.append(row) for row in rows]
        book.save(name)
    kacap(f"export a.png b.png --out {name} --overwrite")
    if name == "out.csv":
        rows = list(csv.reader(Path(name).read_text("utf-8-sig").splitlines()))
    else:
        sheet = openpyxl.load_workbook(name).active
        assert sheet["B2"].data_type == "s"
        rows = list(sheet.values)
    assert [(row[1].lstrip("'"), row[4] or "") for row in rows] == [
        ("caption", "Licence"),
        ("=1+1", ""),
        ("a picture", "CC0"),
    ]


@pytest.mark.parametrize("out", ["--extension caption", "--out t.csv"])
def test_a_trigger_and_a_suffix_frame_every_caption_once_and_are_never_learned(kacap, out):
    Workspace().teach("a.png", caption="Mine.")
    Path("captions.csv").unlink()
    for _ in range(2):
        kacap(f'export . --trigger "zxq," --suffix ", film" --ignore c.* {out}')
    if "csv" in out:
        texts = [row["caption"] for row in csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines())]
    else:
        texts = [file.read_text().strip() for file in sorted(Path().glob("*.caption"))]
    assert texts == ["zxq, Mine., film", "zxq, a picture, film"]
    kacap("update .")
    assert [item.caption for item in Workspace().feedback()] == ["Mine."]


def test_a_table_gives_each_image_its_prefix(kacap):
    Path("t.csv").write_text("image,prefix\na.png,Front:\nb.png,Back:\n")
    lines = kacap("caption a.png b.png c.png --keywords-file t.csv --trigger zxq").stdout.splitlines()
    assert [line.partition("\t")[2] for line in lines] == [
        "zxq Front: a picture",
        "zxq Back: a picture",
        "zxq a picture",
    ]
    kacap("export b.png")
    assert Path("b.txt").read_text() == "Back: a picture\n"


def test_the_datasets_library_loads_split_folders_and_a_misleading_name_is_warned_of(kacap, tmp_path):
    for number, name in enumerate(
        ["set/train/a.png", "set/train/x/b.png", "set/test/c.png", "odd/train_station.png", "odd/b.png"]
    ):
        draw(name, (number, 0, 0))
    kacap("export set --format hf")
    assert 'data_files="FOLDER/**"' in kacap("export odd --format hf").stderr
    code = (
        "import datasets, json; ways = {'data_dir': 'set'}, {'data_files': 'odd/**'};"
        "loaded = [datasets.load_dataset('imagefolder', **way) for way in ways];"
        "print(json.dumps([{name: list(rows['text']) for name, rows in splits.items()} for splits in loaded]))"
    )
    environment = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    loaded = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout
    assert json.loads(loaded) == [{"train": ["a picture"] * 2, "test": ["a picture"]}, {"train": ["a picture"] * 2}]


def test_a_foreign_txt_is_never_reviewed(kacap):
    draw("first/x.png", "red"), draw("second/x.png", "red")
    kacap("export first")
    Path("second/x.txt").write_text("Another program wrote this sentence.")
    assert "from their files: 1" in kacap("export second --out t.csv").stdout
    kacap("update t.csv")
    assert "no caption to export" in kacap("export second --out t.csv --reviewed", 1).stderr


def test_a_reference_that_the_model_matched_stays_but_its_printed_output_is_no_training_data(kacap):
    Path("printed.tsv").write_text(kacap("caption a.png b.png").stdout)
    assert "The model itself wrote every caption" in kacap("fit printed.tsv", 1).stderr
    kacap("export a.png b.png")
    Path("t.csv").write_text("image,caption\na.png,a picture\nb.png,a picture\n")
    kacap("fit t.csv")
    assert Workspace().load().knows == ["a picture"] * 2
