"""``check``, ``keywords`` and ``search`` as commands, and the model's keywords in an export."""

import csv
import json
import os
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
import torch
from click.testing import CliRunner
from toy_world import balls

from pyro_kacap import DataError, Workspace, read_captions
from pyro_kacap.cli import main
from pyro_kacap.data.metadata.photo import Metadata
from pyro_kacap.data.terms import read_terms

BALLS = balls(6, seed=4)
pytestmark = pytest.mark.usefixtures("even_match")


@pytest.fixture(autouse=True)
def project(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KACAP_WORKSPACE", raising=False)
    fitted.save("model")
    Workspace().import_model("model")
    Path("photos").mkdir()
    for i, (image, _) in enumerate(BALLS):
        image.save(f"photos/{i}.png")


def kacap(line, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def rows(line, exit_code=0):
    return [json.loads(row) for row in kacap(f"{line} --json", exit_code).stdout.splitlines()]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("where", ["table", "the folder's table", "beside"])
def test_check_puts_a_caption_on_the_wrong_row_first_and_changes_nothing(where):
    texts = [BALLS[0][1] if i == 1 else text for i, (_, text) in enumerate(BALLS[:5])]
    table = Path("list.csv" if where == "table" else "photos/captions.csv")
    if where == "beside":
        for i, text in enumerate(texts):
            Path(f"photos/{i}.txt").write_text(text)
    else:
        table.write_text("image,caption\n" + "".join(f"{i}.png,{text}\n" for i, text in enumerate(texts)))
    before, line = files(), "check photos" + " --captions list.csv" * (where == "table")
    first, *others = rows(line)
    assert (Path(first["image"]).name, first["caption"], len(others)) == ("1.png", texts[1], 4)
    assert first.keys() == rows("caption photos/0.png")[0].keys()
    printed = kacap(line)
    assert printed.stdout.splitlines()[0].split("\t")[3] in ("red", "snow", "snow, red", "red, snow")
    assert "Passed over 1 image without a caption" in printed.stderr
    assert len(rows(line.replace("photos", "photos/2.png"))) == 1
    assert files() == before


def test_check_says_so_where_there_is_no_caption():
    assert "--captions" in kacap("check photos", exit_code=1).stderr


@pytest.mark.parametrize("command", ["check", "keywords", "search ball"])
def test_a_bad_file_is_named_and_the_rest_are_done(command):
    Path("photos/broken.png").write_bytes(b"no image")
    for image in [*Path("photos").iterdir()]:
        image.with_suffix(".txt").write_text(BALLS[0][1])
    result = kacap(f"{command} photos missing.png --json", exit_code=1)
    assert len(result.stdout.splitlines()) == 6
    assert [name in result.stderr for name in ("broken.png", "missing.png")] == [True, True]


def test_search_orders_by_siglips_cosine_and_follows_a_file_that_changes(fitted):
    def scores():
        return {Path(row["image"]).name: row["score"] for row in rows("search 'red ball' photos")}

    for image in Path("photos").iterdir():
        os.utime(image, (1e9, 1e9))
    found, [meaning] = scores(), fitted._encoders.sentences(["red ball"])
    assert [*found.values()] == sorted(found.values(), reverse=True)
    for name, score in found.items():
        pooled = fitted.encode(f"photos/{name}").pooled
        assert score == pytest.approx(float(torch.cosine_similarity(pooled, meaning, 0)), abs=0.002)
    shutil.copy2("photos/1.png", "photos/0.png")
    assert scores()["0.png"] == found["1.png"] != found["0.png"]
    assert len(rows("search ball photos --count 2")) == 2
    assert "nothing to search for" in kacap("search ' ' photos", exit_code=1).stderr


def test_keywords_are_counted_and_can_come_from_a_list():
    Path("terms.txt").write_text("red\ngreen\nblue\n")
    assert [len(row["keywords"]) for row in rows("keywords photos --count 3")] == [3] * 6
    best = [row["keywords"][0]["text"] for row in rows("keywords photos --terms terms.txt")]
    assert best == [text.split()[1] for _, text in BALLS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.txt", "\ufeffcafé\r\n\r\nred ball \r\n"),
        ("typed.txt", "café, red ball"),
        ("bullets.md", "- café\n2. red ball\n"),
        ("lightroom.txt", "[PLACES]\n\tcafé\n\t\t{coffee house}\nred ball\n"),
        ("branches.txt", "places|café\ntoys|red ball\n"),
        ("titled.csv", "Our subjects\nterm\ncafé\nred ball\n"),
        ("quoted.txt", '"café", "red ball"'),
        ("bare.csv", "café\nred ball\n"),
        ("columns.csv", "id;Term;note\n1;café;to sit in\n2;red ball;\n"),
        ("book.xlsx", "Keyword\ncafé\nred ball"),
    ],
)
def test_a_controlled_list_is_read_as_people_keep_it(name, text):
    if name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for line in text.split("\n"):
            book.active.append([line])
        book.save(name)
    else:
        Path(name).write_bytes(text.encode())
    assert read_terms(Path(name)) == ["café", "red ball"]


def test_a_list_whose_column_cannot_be_told_is_refused():
    Path("list.csv").write_text("café,to sit in\nred ball,a toy\n")
    with pytest.raises(DataError, match='"term"'):
        read_terms(Path("list.csv"))


@pytest.mark.parametrize("embed", [False, True])
def test_the_models_keywords_in_metadata_are_never_taken_for_a_persons(embed):
    workspace, image = Workspace(), Path("photos/0.png")
    file = image if embed else image.with_suffix(".xmp")

    def exported(*terms):
        workspace.export(image, format="xmp", embed=embed, model_keywords=5, terms=terms)
        return Metadata(file).keywords, Metadata(file)._keywords.flat

    workspace.teach(image, keywords="snow")
    assert exported("red", "snow", "blue") == (("snow",), ["snow", "red"])
    assert b"kacap|red" in (written := file.read_bytes())
    assert exported("red", "snow", "blue") and file.read_bytes() == written
    assert exported("ball") == (("snow",), ["snow", "ball"])
    workspace.teach(image, keywords="snow, ball")
    assert exported("red") == (("snow", "ball"), ["snow", "ball", "red"])


@pytest.mark.parametrize("option", ["--out", "--into"])
def test_the_models_keywords_have_a_column_of_their_own(option):
    Path("terms.txt").write_text("red\ngreen\nblue\n")
    if option == "--into":
        Path("t.csv").write_text("image,caption\n" + "".join(f"photos/{i}.png,Mine.\n" for i in range(6)))
    for _ in range(2):
        kacap(f"export photos {option} t.csv --model-keywords 1 --terms terms.txt")
    header, *lines = csv.reader(Path("t.csv").read_text("utf-8-sig").splitlines())
    assert (header[-1], header.count("model_keywords")) == ("model_keywords", 1)
    assert [line[-1] for line in lines] == [text.split()[1] for _, text in BALLS]
    assert not any(record.keywords for record in read_captions("t.csv").records)
    assert "no place" in kacap("export photos --model-keywords 3", exit_code=1).stderr
