"""Captions as catalogues, photo libraries, labelling tools and trainers save them."""

import json

import openpyxl
import pytest
from PIL import Image

from pyro_kacap.data import read_captions
from pyro_kacap.errors import DataError

CAT, DOG = "A cat sits on a mat.", "A dog runs."


@pytest.fixture
def read(tmp_path):
    def read(files, *images, part=lambda record: (record.caption, record.keywords)):
        for name, content in files.items():
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        for name in images or ["a.jpg"]:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4)).save(tmp_path / name)
        return [part(record) for record in read_captions(tmp_path).records]

    return read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "filename,dc.title,dc.description[en],dc.description.provenance,dc.subject",
            f"a.jpg,Item,{CAT},Given.,cat||mat",
        ),
        ("file,dcterms:description @en,dcterms:subject", f"a.jpg,{CAT},cat | mat"),
        ("file,Dublin Core:Description,dc.subject.lcsh,dc.subject.other", f"a.jpg,{CAT},cat,mat"),
        ("file,http://purl.org/dc/terms/description,tags", f"a.jpg,{CAT},cat|mat"),
        ("SourceFile,Caption-Abstract,Description,ImageDescription,Subject", f'./a.jpg,{CAT},{CAT},,"cat, mat"'),
        ("SourceFile,XMP-dc:Description,IPTC:Keywords,XMP-dc:Subject", f'./a.jpg,{CAT},"cat, mat","cat, mat"'),
        ("image,subject,caption,keywords", f'a.jpg,patient 7,{CAT},"cat, mat"'),
    ],
)
def test_qualified_columns_and_bars(read, header, row):
    assert read({"table.csv": f"{header}\n{row}\n"}) == [(CAT, "cat, mat")]


def test_descriptions_that_differ_need_a_choice(read):
    with pytest.raises(DataError, match="could each be the caption"):
        read({"table.csv": f"SourceFile,Description,ImageDescription\na.jpg,{CAT},{DOG}\n"})


def test_a_merged_cell_counts_for_each_of_its_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our collection"], ["image", "caption", "split"], ["a.jpg", CAT, "test"], ["b.jpg"], ["c.jpg", DOG]):
        book.active.append(row)
    for cells in ("A1:C1", "B3:B4", "C3:C900"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "table.xlsx")
    assert read({}, "a.jpg", "b.jpg", "c.jpg", part=lambda r: (r.caption, r.split)) == [
        (c, "test") for c in (CAT, CAT, DOG)
    ]


def task(image, *annotations):
    results = ({"result": [{"type": "textarea", "value": {"text": [text]}}], **more} for text, more in annotations)
    return {"id": 1, "data": {"captioning": image}, "annotations": list(results), "predictions": [{"result": DOG}]}


@pytest.mark.parametrize(
    "items",
    [
        [
            {
                "id": "x",
                "image": "a.jpg",
                "conversations": [
                    {"from": who, "value": text}
                    for who, text in (("human", "<image>?"), ("gpt", CAT), ("human", "Sure?"), ("gpt", "Yes."))
                ],
            }
        ],
        [
            {
                "messages": [
                    {"role": "user", "content": [{"type": "image", "image": "a.jpg"}]},
                    {"role": "assistant", "content": [{"type": "text", "text": CAT}]},
                ]
            }
        ],
        [{"image": "a.jpg", "caption": text, "is_rejected": text == DOG, "is_precanned": False} for text in (DOG, CAT)],
        [task("/data/upload/3/0a1b2c3d-a.jpg", (DOG, {"was_cancelled": True}), (CAT, {}))],
        [task("/data/local-files/?d=our%20set/a.jpg", (CAT, {}))],
        [{"id": 1, "captioning": "/data/upload/3/0a1b2c3d-a.jpg", "caption": CAT, "annotator": 1}],
    ],
)
def test_other_programs_json(read, items):
    assert read({"export.json": items}, "images/a.jpg") == [(CAT, None)]


@pytest.mark.parametrize("name", ["table.json", "a.json"])
def test_an_item_of_a_json_list_is_one_keyword(read, name):
    assert read({name: [{"image": "a.jpg", "tags": ["Rivera, Ana"]}]}) == [(None, '"Rivera, Ana"')]


def test_a_rejected_row_is_counted(read, tmp_path):
    assert read({"t.csv": f"image,caption,is_rejected\na.jpg,{DOG},True\na.jpg,{CAT},False\n"}) == [(CAT, None)]
    assert "flagged as rejected" in read_captions(tmp_path).problems[0]


@pytest.mark.parametrize(
    ("image", "sidecar"),
    [("a.jpg", f"a{end}.json") for end in ("", ".jpg", ".jpg.supplemental-metadata", ".jpg.suppl")]
    + [("a(1).jpg", "a.jpg.supplemental-metadata(1).json")],
)
def test_a_json_file_beside_each_image(read, image, sidecar):
    album = {"title": "Holiday", "description": ""}
    assert read({sidecar: {"title": image, "description": CAT}, "metadata.json": album}, image) == [(CAT, None)]


@pytest.mark.parametrize(
    ("folders", "splits"), [(("train", "x/val"), ["train", "val"]), (("train", "bus"), [None] * 2)]
)
def test_folders_give_the_splits_unless_they_are_classes(read, folders, splits):
    names = [f"{folder}/a.jpg" for folder in folders]
    lines = "\n".join(json.dumps({"file_name": name, "text": CAT}) for name in names)
    assert read({"metadata.jsonl": lines}, *names, part=lambda record: record.split) == splits


@pytest.mark.parametrize(
    ("text", "captions", "keywords"),
    [
        (f"{CAT}\n\n{DOG}", [CAT, DOG], None),
        ("a cat on a mat\na dog that runs far", ["a cat on a mat", "a dog that runs far"], None),
        ("A cat sits\non a mat.", ["A cat sits\non a mat."], None),
        ("A cat, wet and tired,\nsits in\nParis.", ["A cat, wet and tired,\nsits in\nParis."], None),
        (f"{CAT} {DOG}", [f"{CAT} {DOG}"], None),
        (f"{CAT}\ncat, mat", [CAT], "cat, mat"),
        (f"cat, mat\n{CAT}\n{DOG}", [CAT, DOG], "cat, mat"),
        ("A cat that sits on a mat\ncat, mat, rug, fur", ["A cat that sits on a mat"], "cat, mat, rug, fur"),
        (f"{CAT} cat, mat, indoors", [CAT], "cat, mat, indoors"),
        (f"cat, mat, indoors. {CAT}", [CAT], "cat, mat, indoors"),
        ("cat\nred mat\nindoors", [None], "cat, red mat, indoors"),
        (r"red_mat, cat_\(animal\), ^_^, o_o", [None], "red mat, cat (animal), ^_^, o_o"),
        ("red_mat no_people indoors", [None], "red mat, no people, indoors"),
        ("A plot of max_len against batch_size", ["A plot of max_len against batch_size"], None),
    ],
)
def test_a_txt_holds_captions_or_tags_or_both(read, text, captions, keywords):
    assert read({"a.txt": text}) == [(caption, keywords) for caption in captions]


def test_other_extensions(read):
    files = {"a.caption": "Cat, sleeping", "a.txt": "cat, mat", "b.txt": DOG, "b.tags": "dog"}
    assert read(files, "a.jpg", "b.jpg") == [("Cat, sleeping", "cat, mat"), (DOG, "dog")]


@pytest.mark.parametrize("filler", [b"\0", b"0"])
def test_one_huge_line_is_refused_at_once(tmp_path, filler):
    with (tmp_path / "t.csv").open("wb") as file:
        file.write(filler * 3_000_000)
        file.truncate(990_000_000)
    with pytest.raises(DataError, match="line of over 2 MB"):
        read_captions(tmp_path / "t.csv")
