"""A catalogue comes in: its subject terms, its facts, and its finished descriptions."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest
from workspace_fakes import draw

from pyro_kacap import Workspace

HEADER = ["Object number", "Title", "Maker", "Subjects", "Description", "Label text"]
ROWS = [
    ["1961.5/a", "Harvest", "Morisot, Berthe", "gardens--France|cranes (birds)", "", "Lent in 1970."],
    ["007", "", "", "", "A finished description.", ""],
    ["1962.1", "", "Goya", "", "", "Another text."],
]


@pytest.fixture(params=["csv", "xlsx", "json"])
def table(request):
    Path("scans").mkdir()
    for shade, name in enumerate(("1961-5-a", "007", "1962.1")):
        draw(f"scans/{name}.png", (shade, 7, 7))
    file = Path(f"objects.{request.param}")
    if request.param == "json":
        file.write_text(json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS]))
    elif request.param == "xlsx":
        book = openpyxl.Workbook()
        for row in (["Our collection"], HEADER, *ROWS):
            book.active.append(row)
        book.save(file)
    else:
        with file.open("w", newline="", encoding="utf-8-sig") as out:
            csv.writer(out, delimiter=";").writerows([["Our collection"], HEADER, *ROWS])
    return f'{file} --id-column "object number"'


def captions(result):
    return [line.split("\t")[1] for line in result.stdout.splitlines()]


def test_subject_terms_are_the_keywords_and_facts_are_seen(kacap, table):
    result = kacap(f'caption scans --keywords-file {table} --facts "title, maker"')
    harvest = "a France cranes gardens picture Title=Harvest Maker=Morisot, Berthe"
    assert captions(result) == ["a picture", harvest, "a picture Maker=Goya"]
    assert "problem" not in result.stderr
    kacap("teach a.png --caption Taught")
    kacap("update")
    kacap("export scans")  # asks the new version as the batch asked
    assert Path("scans/1962.1.txt").read_text().strip() == "a picture Taught Maker=Goya"


def test_one_command_fills_the_catalogue_from_its_own_columns(kacap, table):
    if ".json" in table:
        assert "cannot be filled" in kacap(f"export scans --into {table} --facts maker", 1).stderr
        return
    kacap(f"export scans --into {table} --keywords-column Subjects --facts Maker --facts Title")
    rows = kacap(f"caption scans --keywords-file {table} --keywords-column Title --facts Description")
    assert [text.partition("Description=")[2] for text in captions(rows)] == [
        "A finished description.",
        "a France cranes gardens picture Maker=Morisot, Berthe Title=Harvest",
        "a picture Maker=Goya",
    ]
    assert "the one to fill" in kacap(f"export scans --into {table} --facts Description", 1).stderr


def test_one_command_learns_the_finished_descriptions(kacap, table):
    assert "problem" not in kacap(f"update {table} --images scans").stderr
    assert [(Path(item.image).name, item.caption) for item in Workspace().feedback()] == [("007.png", ROWS[1][4])]
    kacap(f"update {table} --images scans --keywords-column Subjects")
    assert Workspace().feedback()[1].keywords == ("gardens", "France", "cranes")


def test_mistakes_name_their_remedy(kacap, table):
    assert (
        'no column "artist"; give --facts one of'
        in kacap(f"caption scans --keywords-file {table} --facts artist", 1).stderr
    )
    assert "--keywords-file" in kacap("caption scans --facts maker", 2).stderr
    assert "--into" in kacap("export scans --facts maker", 1).stderr
    kacap("use mc3")
    for option in (f"--keywords-file {table} --facts maker", "--instruction Brief"):
        assert kacap(f"caption scans {option}", 1).stderr.count("kacap use vlm") == 1


def test_an_instruction_and_a_limit_last_until_the_export_and_never_outlast_a_model_that_reads_them(kacap, table):
    assert captions(kacap("caption scans --instruction 'Be brief' --max-chars 12"))[0] == "a picture Be"
    kacap("export scans --max-chars 99")
    assert Path("scans/007.txt").read_text().strip() == "a picture Be brief"
    kacap("use mc3")
    kacap("export scans")
    assert Path("scans/007.txt").read_text().strip() == "a picture"
    assert (
        "take 9 characters but the maximum is 5"
        in kacap("caption scans --keywords 'red, grass' --max-chars 5", 1).stderr
    )
