import csv
import json

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from pyro_kacap.data import Record, read_captions
from pyro_kacap.errors import DataError

CAFE, DOG = "A café, at night.", "A dog runs."
CLEAN = [("a.jpg", CAFE), ("b.jpg", DOG)]
CSV = f'image,caption\na.jpg,"{CAFE}"\nb.jpg,{DOG}\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a.jpg", "b.jpg", "007.png"):
        (tmp_path / "images" / name).touch()

    def write_and_read(content, name="table.csv", **options):
        text = json.dumps(content) if isinstance(content, dict | list) else content
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_captions(tmp_path / name, **options)

    return write_and_read


def pairs(dataset):
    return [(record.image.name, record.caption) for record in dataset.records]


SAME_DATA = {
    "kaggle.txt": CSV,
    "flickr.token.txt": f"a.jpg#0\t{CAFE}\nb.jpg#0\t{DOG}\n",
    "bars.csv": f"image_name| comment_number| comment\na.jpg| 0| {CAFE}\nb.jpg| 0| {DOG}\n",
    "tabs.tsv": f"text\tfile_name\n{CAFE}\ta.jpg\n{DOG}\tb.jpg",
    "semicolons.csv": f"sep=;\nMy images, 2024;\n;\nIMAGE;Caption\n\nimages\\a.jpg;{CAFE}\n;\nB.JPG;{DOG}\n",
    "no-header.csv": f"a.jpg,{CAFE}\nb.jpg,{DOG}\n",
    "stems.txt": f"a\t{CAFE}\n\n\nb\t{DOG}\n",
    "typed.csv": f'image, caption\na.jpg, "{CAFE}" \nb.jpg, {DOG}\n',
    "german.csv": f"Bild;Beschreibung\na.jpg;{CAFE}\nb.jpg;{DOG}\n",
    "frame.csv": f",id,photo,caption\n0,1,a.jpg,\"['{CAFE}']\"\n1,2,b.jpg,{DOG}\n",
    "joined.csv": CSV.replace("b.jpg", "\ufeffimage,caption\nb.jpg"),
    "moved.csv": CSV.replace("a.jpg", r"C:\Users\me\images\a.jpg"),
    **{
        f"{name}.csv": CSV.replace("\n", "\r\n").encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")
    },
    "metadata.jsonl": "\n".join(json.dumps({"file_name": name, "text": text}) for name, text in CLEAN),
    "list.json": [{"Image": "a.jpg", "Caption": CAFE}, {"image": "b.jpg", "caption": [DOG], "size": 3}],
    "pasted.csv": f"```csv\n{CSV}```\n",
    "padded.csv": CSV.replace(DOG, f"\x1b[32m{DOG}\x1b[0m\0\0").replace("b.jpg", "ｂ.jpg"),
    "titled.csv": "From a.jpg to b.jpg,\n" + CSV,
    "edited.json": f'// checked\n{{"images//a.jpg": "{CAFE}", "b.jpg": ["{DOG}",],}}',
    "pasted.json": f'```json\n{{"a.jpg": "{CAFE}", /* both */ "b.jpg": "{DOG}"}}\n```\n',
    "map.json": dict(CLEAN),
    "coco.json": {
        "images": [{"id": 2, "file_name": "b.jpg", "coco_url": "http://x/b.jpg"}, {"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"id": 2, "image_id": 1, "caption": CAFE}, {"id": 1, "image_id": "2", "caption": DOG}],
    },
    "karpathy.json": {"images": [{"filepath": "images", "filename": n, "sentences": [{"raw": t}]} for n, t in CLEAN]},
}


@pytest.mark.parametrize("name", SAME_DATA)
def test_every_format_gives_the_same_records(read, name):
    dataset = read(SAME_DATA[name], name)
    assert (pairs(dataset), dataset.problems) == (CLEAN, ())


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [("cp1251", "Собака бежит по мокрому песку у моря"), ("cp932", "犬が海辺のぬれた砂の上を走っています")],
)
def test_other_scripts_are_detected_with_a_note(read, caplog, encoding, caption):
    assert pairs(read(f"image,caption\na.jpg,{caption}\n".encode(encoding))) == [("a.jpg", caption)]
    assert "not UTF-8" in caplog.text


@pytest.mark.parametrize("word", ["café", "piñata", "naïve", "Ménière's", "Málaga", "à", "m²", "20°C", "man’s", "€5"])
@pytest.mark.parametrize("rows_before", [0, 9_000])
def test_a_lone_accent_in_windows_1252(read, word, rows_before):
    table = "image,caption\n" + f"b.jpg,{DOG * 3}\n" * rows_before + f"a.jpg,A {word} here\n"
    assert pairs(read(table.encode("cp1252")))[-1] == ("a.jpg", f"A {word} here")


@pytest.mark.parametrize("text", ["BMX biker in a stream", "\x1b[32mA dog\x1b[0m", "A dog\x07", "A dog\n\x1a"])
def test_plain_text_is_not_taken_for_binary_data(tmp_path, caplog, text):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "a.txt").write_bytes(text.encode())
    [record] = read_captions(tmp_path).records
    assert (record.caption or record.keywords) in ("BMX biker in a stream", "A dog")
    assert not caplog.text


def test_json_that_is_cut_short_is_refused(read):
    text = "// checked\n" + json.dumps([{"image": name, "caption": text} for name, text in CLEAN], indent=1)
    for end in range(text.index("{"), len(text)):
        with pytest.raises(DataError, match="not valid"):
            read(text[:end], "t.json")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_text_stays_whole(read, tmp_path, delimiter):
    captions = ["NA", "null", "1.50", '"Stop", it says;\n\nthen\ta 5" nail', "a\u2028b", "word " * 188 + "end"]
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("image", "caption"), *(("007", text) for text in captions)])
    assert pairs(read_captions(tmp_path / "t.csv")) == [("007.png", text) for text in captions]


@pytest.mark.parametrize("start", ["a.jpg#0\t", "image\tcaption\na.jpg\t"])
def test_unquoted_formats_keep_quotation_marks(read, start):
    assert pairs(read(start + '" Stop " on a sign\n')) == [("a.jpg", '" Stop " on a sign')]


@pytest.mark.parametrize("caption", [CAFE, 'A sign says "stop".'])
def test_token_file_saved_by_a_spreadsheet(read, caption):
    assert pairs(read('a.jpg#0\t"{}"\n'.format(caption.replace('"', '""')))) == [("a.jpg", caption)]


def test_spreadsheet_guard_is_removed(read):
    assert pairs(read("image,caption\na.jpg,'=1 sign\nb.jpg,'tis a dog")) == [
        ("a.jpg", "=1 sign"),
        ("b.jpg", "'tis a dog"),
    ]


def test_keywords_splits_and_groups(read, tmp_path):
    a, b = tmp_path / "images" / "a.jpg", tmp_path / "images" / "b.jpg"
    rows = [
        {"image": str(a), "keywords": ["runway", "jet"], "split": "Dev", "group": 7},
        {"image": "b.jpg", "caption": ["one", "two"], "split": "restval"},
    ]
    assert read(rows, "t.json").records == (
        Record(a, None, "runway, jet", "val", "7"),
        Record(b, "one", None, "train"),
        Record(b, "two", None, "train"),
    )
    assert read("image,keywords\na.jpg,runway, jet\n").records == (Record(a, keywords="runway, jet"),)
    assert read("image,keywords,comment\na.jpg,jet,check this\n").records == (Record(a, keywords="jet"),)


def test_bad_rows_are_reported_by_line_and_the_rest_used(read):
    dataset = read(
        'image,caption,split\na.jpg,"two\nlines",train\ngone.jpg,x,train\nb.jpg\nb.jpg,x,y,train\n'
        f'b.jpg,"open,train\nb.jpg,a nail of 5",test\nb.jpg,x,holdout\n,x,train\nb.jpg,{"x" * 200_000},train\n'
    )
    assert pairs(dataset) == [("a.jpg", "two\nlines"), ("b.jpg", 'a nail of 5"')]
    causes = {
        4: "not found",
        5: "no caption",
        6: "4 cells",
        7: "never closed",
        9: "holdout",
        10: "no image",
        11: "limit",
    }
    for problem, (line, cause) in zip(dataset.problems, causes.items(), strict=True):
        assert f"table.csv, line {line}: " in problem
        assert cause in problem


def test_bad_json_line_costs_one_row(read):
    dataset = read('{"image": "a.jpg", "text"\n{"image": "b.jpg", "text": "half \\ud83d"}\n', "t.jsonl")
    assert pairs(dataset) == [("b.jpg", "half \ufffd")]
    assert "t.jsonl, line 1" in dataset.problems[0]


def test_rival_caption_columns(read):
    table = "image,caption_en,caption_fr\na.jpg,a dog,un chien\n"
    with pytest.raises(DataError, match=r"caption_en.*caption_fr.*--caption-column"):
        read(table)
    assert pairs(read(table, caption_column="Caption FR")) == [("a.jpg", "un chien")]
    assert len(read(table, caption_column="caption_en,caption_fr").records) == 2
    with pytest.raises(DataError, match='no column "title"'):
        read(table, caption_column="title")


def test_workbook(read, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Data")
    for row in (["Our scans"], [], ["Image", "Caption"], ["a.jpg", "NA"], [7, 747], ["gone.jpg", "x"]):
        sheet.append(row)
    sheet["A5"].number_format = "000"
    workbook.save(tmp_path / "t.xlsx")
    dataset = read_captions(tmp_path / "t.xlsx")
    assert pairs(dataset) == [("a.jpg", "NA"), ("007.png", "747")]
    assert 'sheet "Data", row 6' in dataset.problems[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no captions"),
        ("image,caption\n", "no captions"),
        ("image,caption\ngone.jpg,x\n", "line 2.*--images"),
        ("just some prose", "not a table"),
        ('[{"image": "a.jpg",\n"caption" "x"}]', "line 2"),
        ('[{"a":' * 50_000, "nested"),
        (b"PK\x03\x04broken", "xlsx"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "known format"),
    ],
    ids=range(8),
)
def test_unusable_files_are_explained(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)


PIECES = st.sampled_from(["image", "caption", "split", "a.jpg", "#0", "é", "..", *',;|\t\n\r"\0\\/[]{}: '])
KEYS = st.sampled_from(["images", "annotations", "image", "caption", "id", "image_id", "filepath", "train", "a.jpg"])
DOCUMENTS = st.recursive(
    st.none() | st.floats() | KEYS | PIECES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
TEXTS = st.builds(str.__add__, st.sampled_from(["", CSV]), st.lists(PIECES, max_size=30).map("".join))


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.binary(max_size=40) | TEXTS | DOCUMENTS.map(json.dumps), st.sampled_from(["t.csv", "t.json", "t.jsonl"]))
def test_any_content_gives_records_or_one_sentence(read, content, name):
    try:
        dataset = read(content, name)
    except DataError as error:
        assert name in str(error) and "\n" not in str(error)
    else:
        assert dataset.records
        assert all(record.image.is_file() and (record.caption or record.keywords) for record in dataset.records)
