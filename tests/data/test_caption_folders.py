import pytest

from pyro_kacap.data import read_captions
from pyro_kacap.errors import DataError


def write(folder, files, *images):
    for name, text in (dict.fromkeys(images, "") | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def by_image(dataset, folder, field):
    return {record.image.relative_to(folder).as_posix(): getattr(record, field) for record in dataset.records}


def test_split_lists_leave_unlisted_images_without_a_split(tmp_path, caplog):
    files = {
        "Set_text/Set.token.txt": "a.jpg#0\tone\nb.jpg#0\ttwo\nc.jpg#0\tthree\n",
        "Set_text/Set.trainImages.txt": "a.jpg\nb.jpg\n",
        "Set_text/Set.devImages.txt": "b.jpg\n",
        "Set_text/readme.txt": "Thank you, and enjoy.\n",
    }
    write(tmp_path, files, "Set_Dataset/a.jpg", "Set_Dataset/b.jpg", "Set_Dataset/c.jpg")
    for source in (tmp_path, tmp_path / "Set_text", tmp_path / "Set_text" / "Set.token.txt"):
        assert [record.split for record in read_captions(source).records] == ["train", "val", None]
    assert "c.jpg, are in none of the split lists" in caplog.text


def test_one_table_for_each_split(tmp_path):
    row = '{"file_name": "1.jpg", "text": "x"}'
    write(tmp_path, {"train/metadata.jsonl": row, "validation/metadata.jsonl": row}, "train/1.jpg", "validation/1.jpg")
    assert by_image(read_captions(tmp_path), tmp_path, "split") == {"train/1.jpg": "train", "validation/1.jpg": "val"}


def test_several_tables_are_not_guessed_between(tmp_path):
    write(tmp_path, {"new.csv": "a.jpg,x", "old.csv": "a.jpg,y"}, "a.jpg")
    with pytest.raises(DataError, match=r"new\.csv, old\.csv"):
        read_captions(tmp_path)


def test_images_option_wins(tmp_path):
    write(tmp_path, {"t.csv": "a.jpg,x\nold/b.jpg,y"}, "a.jpg", "there/a.jpg", "there/b.jpg")
    dataset = read_captions(tmp_path / "t.csv", images=tmp_path / "there")
    assert by_image(dataset, tmp_path, "caption") == {"there/a.jpg": "x", "there/b.jpg": "y"}
    with pytest.raises(DataError, match="--images"):
        read_captions(tmp_path / "t.csv", images=tmp_path / "nowhere")


@pytest.mark.parametrize("images", [None, "images"])
def test_namesakes_are_never_mixed_up(tmp_path, images):
    table = "image,caption\ncat/1.jpg,a cat\n1.jpg,which\ncat/2.jpg,gone\ncat/3.jpg,gone\n"
    write(tmp_path, {"t.csv": table}, "images/cat/1.jpg", "images/dog/1.jpg", "images/dog/2.jpg", "images/3.jpg")
    dataset = read_captions(tmp_path, images=images and tmp_path / images)
    assert by_image(dataset, tmp_path, "caption") == {"images/cat/1.jpg": "a cat"}
    assert ["could be" in problem for problem in dataset.problems] == [True, False, False]


def test_sidecars(tmp_path):
    files = {"a.txt": "\ufeffA dog\nruns.\n", "sub/a.jpg.txt": "A cat sits.", "b.txt": "Which?", "empty.txt": ""}
    write(tmp_path, files, "a.jpg", "sub/a.jpg", "b.jpg", "b.png", "empty.jpg", "none.jpg")
    dataset = read_captions(tmp_path)
    assert by_image(dataset, tmp_path, "caption") == {"a.jpg": "A dog\nruns.", "sub/a.jpg": "A cat sits."}
    assert len(dataset.problems) == 4


@pytest.mark.parametrize(
    ("text", "is_tags"),
    [
        ("runway, jet", True),
        ("1girl, solo, looking at viewer, hand on own hip, outdoors,", True),
        ("dog, ball, wet sand.", True),
        ("A dog, a cat and a bird sit on a fence", False),
        ("Axial CT, contrast enhanced.", False),
        ("a tall, dark, narrow tower stands on a hill by the sea", False),
        ("dog", False),
        ("Two children, laughing", False),
        ("Axial CT, no contrast", False),
        ("a dog, wet, happy", False),
        ("Red Fox, Snow", True),
        ("Golden retriever, beach, ball", True),
        ("Anna, Piet and Marie, Zwolle, 1961", False),
        ("Jan, Els and Kees", False),
        ("Jan,\xa0Els\xa0en\xa0Kees, wedding, Kampen", False),
        ("Tom and Jerry, cartoon, cat, mouse", True),
        ("Market square, Delft, c. 1900", False),
        ("Opa, on his bike, Kampen, summer 1958", False),
        ("Harbour at dusk, fishing boats, 1920s", False),
        ("Paris, tower, night, 2019", True),
        ("Black and White, Portrait, Studio", True),
        ("Salt and pepper, table, kitchen", True),
        ('"Rivera, Ana | file_copy", ball, lawn', True),
    ],
)
def test_tag_lists_are_keywords(tmp_path, text, is_tags):
    write(tmp_path, {"a.txt": text}, "a.jpg")
    [record] = read_captions(tmp_path).records
    assert (record.caption, record.keywords) == ((None, text) if is_tags else (text, None))


def test_single_tag_among_tag_lists(tmp_path):
    write(tmp_path, {"a.txt": "dog, ball", "b.txt": "cat"}, "a.jpg", "b.jpg")
    assert by_image(read_captions(tmp_path), tmp_path, "keywords") == {"a.jpg": "dog, ball", "b.jpg": "cat"}


def test_folder_errors(tmp_path):
    write(tmp_path, {}, "a.jpg")
    with pytest.raises(DataError, match="no caption file"):
        read_captions(tmp_path)
    with pytest.raises(DataError, match="does not exist"):
        read_captions(tmp_path / "t.csv")
    write(tmp_path, {"t.csv": "image,caption,description\na.jpg,x,y"})
    with pytest.raises(DataError, match="--caption-column"):
        read_captions(tmp_path)
