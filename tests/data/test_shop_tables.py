"""Shops' and agencies' tables are read and filled as they are, from images that were downloaded."""

import csv
import io
import json

import openpyxl
import pytest
from PIL import Image

from pyro_kacap.data import read_captions
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.records import Chosen
from pyro_kacap.data.writers import Exported, write_coco, write_hugging_face
from pyro_kacap.errors import DataError
from pyro_kacap.text import parse_keywords
from pyro_kacap.workspace.exporting.catalogue import match

SITE, RED, BLUE = "https://cdn.example.com", "A red ball.", "A blue ball."
A, B = f"{SITE}/files/red.jpg?v=17", f"{SITE}/files/blue.jpg?v=18"


@pytest.fixture
def table(tmp_path):
    def write(rows, files=("red.jpg", "blue.jpg")):
        for path in (tmp_path / "images" / name for name in files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"\xff\xd8\xff")
        with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(row.split(";") if isinstance(row, str) else row for row in rows)
        return tmp_path / "t.csv"

    return write


def matched(table, id_column=None, caption_column=None, status_column=None):
    return match(open_catalogue(table), table, [], None, (), Chosen(caption_column, id_column), status_column)


def filled(table, **options):
    """The rows, after each image's cell got its colour's sentence."""
    found = matched(table, **options)
    texts = {cell.place: f"A {cell.image.stem} ball." for cell in found.cells}
    open_catalogue(table).write(found.headers | texts, out := io.BytesIO())
    table.write_bytes(out.getvalue())
    return [";".join(row) for row in csv.reader(io.StringIO(out.getvalue().decode()))]


SHOPS = {
    "Shopify": [
        "Handle;Title;Body (HTML);Variant Price;Image Src;Image Position;Image Alt Text;SEO Description;Variant Image",
        f"ball;Ball;<p>It bounces.\n</p>;9.00;{A};1;{RED};Buy it;{B}",
        "ball;;;12.00;;;;;",
        f"ball;;;;{B};2;{BLUE};;",
    ],
    "Shopify, newer": [
        "Title;URL handle;Description;SKU;Price;Product image URL;Image alt text;Variant image URL",
        f"Ball;ball;It bounces.;1;9;{A};{RED};",
        f";ball;;;;{B};{BLUE};",
    ],
    "Shopify, with files": [
        "Handle;Title;Variant Price;Image Src;Image Position;Image Alt Text",
        f"ball;Ball;9;red.jpg;1;{RED}",
        f"ball;;;blue.jpg;2;{BLUE}",
    ],
    "Magento": [
        "sku;name;description;price;base_image;base_image_label;small_image;small_image_label;swatch_image;"
        "swatch_image_label",
        f"1;Ball;It bounces.;9;/r/e/red.jpg;{RED};/b/l/blue.jpg;{BLUE};;",
    ],
    "BigCommerce": [
        "Product Name;Product Description;Price;Product Image File - 1;Product Image Description - 1;"
        "Product Image File - 2;Product Image Description - 2",
        f"Ball;It bounces.;9;red.jpg;{RED};blue.jpg;{BLUE}",
    ],
    "a media library": ["ID;Title;Description;URL;Alt Text", f"1;Red;Long.;{A};{RED}", f"2;Blue;;{B};{BLUE}"],
    "two columns": ["Photo URL;Alt", f"{A};{RED}", f"{B};{BLUE}"],
    "in German": ["Bild-URL;Alternativtext;Preis", f"{A};{RED};9", f"{B};{BLUE};9"],
    "Adobe Stock": ["Filename;Title;Keywords;Category;Releases", f"red.jpg;{RED};;8;", f"blue.jpg;{BLUE};;8;"],
    "an agency with prices": ["Filename;Title;Description;Price", f"red.jpg;Red;{RED};9", f"blue.jpg;Blue;{BLUE};9"],
    "a drone's log": ["image;lat;alt;description", f"red.jpg;52;120;{RED}", f"blue.jpg;52;;{BLUE}"],
}


@pytest.mark.parametrize("shop", SHOPS)
def test_the_alt_text_is_filled_and_read_back(table, shop):
    path = table(row.replace(RED, "").replace(BLUE, "") for row in SHOPS[shop])
    assert filled(path) == SHOPS[shop]
    dataset = read_captions(path)
    assert [(each.image.name, each.caption) for each in dataset.records] == [("red.jpg", RED), ("blue.jpg", BLUE)]
    assert not dataset.problems


@pytest.mark.parametrize(
    "header", ["ID;SKU;Name;Description;Regular price;Images", "SKU;QUANTITY;TITLE;DESCRIPTION;PRICE;IMAGE1"]
)
def test_a_products_description_is_no_caption(table, header):
    path = table([header, f"1;1;Ball;;9;{A}", f"2;2;Ball;It bounces.;9;{B}"])
    with pytest.raises(DataError, match="describes products"):
        read_captions(path)
    assert read_captions(path, caption_column="description").records[0].caption == "It bounces."
    wanted = [f"{header};caption", f"1;1;Ball;;9;{A};{RED}", f"2;2;Ball;It bounces.;9;{B};{BLUE}"]
    assert filled(path) == filled(path) == wanted
    assert [each.caption for each in read_captions(path).records] == [RED, BLUE]


def test_a_further_column_of_images_is_named_and_can_be_filled(table):
    path = table(["TITLE;PRICE;IMAGE1;IMAGE2", f"Ball;9;{A};{B}"])
    assert '--id-column "IMAGE2"' in matched(path).notes[0]
    assert filled(path, id_column="IMAGE2", caption_column="Alt 2")[1].endswith(BLUE)
    assert filled(path)[1] == f"Ball;9;{A};{B};{BLUE};{RED}"


@pytest.mark.parametrize(
    ("address", "files"),
    [
        ("/Caf%C3%A9%20noir.JPG?v=1&width=80#top", ["café noir.jpg", "café.jpg"]),
        ("/red%20ball.jpg", ["red%20ball.jpg"]),
        ("/red+ball.jpg", ["red ball.jpg"]),
        ("/red.jpg?v=17", ["red.jpg?v=17"]),
        ("/red.jpg", ["red.webp", "red_800x.jpg"]),
        ("/red_800x.jpg", ["red_800x.jpg", "red.jpg"]),
        ("/red_1024x1024@2x.jpg", ["red.jpg"]),
        ("/red-300x200.jpg", ["red.jpg"]),
        ("/red.jpg", ["red-scaled.jpg"]),
        ("/il/ab/12/il_fullxfull.12_k3.jpg", ["il_794xN.12_k3.jpg"]),
        ("/thumb/a/Red.jpg/220px-Red.jpg", ["Red.jpg"]),
        ("/upload/w_100,h_100/v1/red", ["red.jpg"]),
        ("/get?file=a%2Fred.jpg&w=9", ["red.jpg"]),
        ("/iiif/red/full/max/0/default.jpg", ["red.jpg"]),
        ("/2024/05/red.jpg", ["2024/05/red.jpg", "2023/05/red.jpg", "red.jpg"]),
    ],
)
def test_an_address_finds_its_file(table, address, files):
    path = table([["Image URL", "Alt text"], [SITE + address, RED]], files)
    wanted = path.parent / "images" / files[0]
    assert [each.image for each in (*matched(path).cells, *read_captions(path).records)] == [wanted] * 2


@pytest.mark.parametrize(
    ("cells", "files", "reason"),
    [
        ([f"{SITE}/red.jpg"], ["red_400x.jpg", "red_800x.jpg"], "could be"),
        ([f"{SITE}/red_800x.jpg"], ["red.jpg", "red.png"], "could be"),
        ([f"{SITE}/red.jpg"], ["a/red.jpg", "b/red.jpg"], "could be"),
        ([f"{SITE}/2023/red.jpg", f"{SITE}/2024/red.jpg"], ["red.jpg"], "as well as"),
        ([f"{SITE}/red.jpg?id=1", f"{SITE}/red.jpg?id=2"], ["red.jpg"], "as well as"),
        ([f"{SITE}/map_y512_x1024.jpg"], ["map_y512_x2048.jpg"], "download the image"),
        ([f"{A}, {B}", f"{A}|{B}", f"{A}\n{B}", "red.jpg;images/blue.jpg"], ["red.jpg"], "several images"),
    ],
)
def test_what_is_in_doubt_is_reported_and_not_guessed(table, cells, files, reason):
    found = matched(table([["Images", "Alt text"], *([cell, ""] for cell in [*cells, B])], [*files, "blue.jpg"]))
    assert [cell.image.name for cell in found.cells] == ["blue.jpg"]
    assert f"Left {len(cells)} row" in found.notes[0] and reason in found.notes[0]


def test_sizes_and_versions_of_one_picture_share_its_file(table):
    cells = [A, A + "0", f"{SITE}/files/red_800x.jpg"]
    assert len(matched(table(["Image Src;Alt", *(f"{cell};" for cell in cells)])).cells) == 3


def test_a_status_column_is_added_or_found_but_takes_no_other_columns_place(table):
    path = table(["image;Checked;Notes", "red.jpg;Reviewed;", "blue.jpg;;Ask Anna"])
    added = matched(path, status_column="status")
    assert (added.headers, added.cells[0].status) == ({(0, 1, 3): "caption", (0, 1, 4): "status"}, (0, 2, 4))
    assert matched(path, status_column="checked").cells[1].status == (0, 3, 1)
    for name, reason in (("image", "holds the images"), ("Caption", "column of captions"), ("notes", "Anna.*row 3")):
        with pytest.raises(DataError, match=reason):
            matched(path, status_column=name)


def test_a_row_under_a_merged_cell_is_reported(table):
    path, book = table([]).with_suffix(".xlsx"), openpyxl.Workbook()
    for row in (["image", "title", "caption", "status"], ["red.jpg"], ["blue.jpg"], ["blue.jpg", "Wide"]):
        book.active.append(row)
    for cells in ("C2:C3", "B4:C4", "D2:E2"):
        book.active.merge_cells(cells)
    book.save(path)
    found = matched(path, status_column="status")
    assert [(cell.label, [image.name for image in cell.also]) for cell in found.cells] == [("row 2", ["blue.jpg"])]
    assert found.fixed == 2 and "row 3; row 4" in found.notes[0]


@pytest.mark.parametrize("keywords", [["Rivera, Ana", "ball"], ["Rivera, Ana"]])
def test_a_list_of_keywords_stays_a_list(table, keywords):
    path = table([["image", "keywords"], ["red.jpg", repr(keywords)]])
    assert list(parse_keywords(read_captions(path).records[0].keywords)) == keywords


def test_a_json_list_and_a_quoted_keyword_stay_whole(table):
    path = table([["image", "keywords"], ["red.jpg", '"Rivera, Ana", ball']])
    path.with_suffix(".json").write_text(json.dumps([{"image": "red.jpg", "keywords": ["Rivera, Ana", "ball"]}]))
    for file in (path, path.with_suffix(".json")):
        assert parse_keywords(read_captions(file).records[0].keywords) == ("Rivera, Ana", "ball")


@pytest.mark.parametrize("write", [write_hugging_face, write_coco])
def test_json_formats_carry_a_further_column(tmp_path, write):
    Image.new("RGB", (4, 4)).save(image := tmp_path / "a.png")
    write(out := io.BytesIO(), [Exported(image, "a.png", RED, "", "model", ["doubtful"])], ["status"])
    written = json.loads(out.getvalue())
    assert written.get("annotations", [written])[0]["status"] == "doubtful"
