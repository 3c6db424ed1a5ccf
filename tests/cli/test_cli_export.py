import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from workspace_fakes import draw

from pyro_kacap import Workspace

AWKWARD = {
    "下載 (1).jpg": '=SUM(A1), "quoted"\nand a second line',
    "下載 (1).png": "Axial CT, no contrast",
    "sub/007.png": "NA",
    "sub/-x.png": "'@home; café 腫瘍",
}


@pytest.fixture
def photos(project):
    for number, (name, caption) in enumerate(AWKWARD.items()):
        Workspace().teach(draw(f"photos/{name}", (60 * number, 0, 9)), caption=caption)
    draw("photos/sub/auto.png", "white")
    return Path("photos")


def text(name):
    return Path(name).read_text("utf-8").strip()


def rows(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("kind", ["txt", "xmp", "csv", "xlsx", "hf", "coco"])
def test_every_export_reads_back_into_fit_unchanged_but_for_the_models_caption(kacap, photos, kind):
    assert "a person's: 4, from their files: 0, the model's: 1" in kacap(f"export photos --format {kind}").stdout
    assert "Skipped 1 caption that the model wrote" in kacap("fit photos").stderr
    assert sorted(Workspace().load().knows) == sorted(AWKWARD.values())


def test_a_spreadsheet_gets_text_and_the_source_of_each_caption(kacap, photos):
    kacap("export photos --out tables/all.csv")
    table = rows("tables/all.csv")
    assert table["../photos/下載 (1).jpg"]["caption"].startswith("'=SUM")
    assert [row["source"] for row in table.values()] == ["person", "person", "model", "person", "person"]
    kacap("export photos --out tables/all.csv --reviewed")
    assert len(rows("tables/all.csv")) == 4


def test_pycocotools_loads_the_coco_export(kacap, photos):
    kacap("export photos --out out.json")
    coco = COCO("out.json")
    found = {image["file_name"]: coco.imgToAnns[number][0]["caption"] for number, image in coco.imgs.items()}
    assert found == {f"photos/{name}": text for name, text in {**AWKWARD, "sub/auto.png": "a picture"}.items()}
    assert {(image["width"], image["height"]) for image in coco.imgs.values()} == {(16, 16)}


def test_the_datasets_library_loads_the_hugging_face_export(kacap, photos, tmp_path):
    kacap("export photos --format hf")
    code = (
        "import datasets, json; rows = datasets.load_dataset('imagefolder', data_dir='photos', split='train');"
        "print(json.dumps([[row['text'], row['image'].width] for row in rows]))"
    )
    environment = os.environ | {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    loaded = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout
    assert sorted(json.loads(loaded)) == sorted([caption, 16] for caption in [*AWKWARD.values(), "a picture"])


def test_exporting_again_refreshes_our_files_and_keeps_a_persons(kacap):
    Path("c.txt").write_text("night, sky, stars")
    kacap("caption a.png b.png c.png --prefix Look:")
    kacap("export")
    assert text("a.txt") == text("b.txt") == "Look: a picture"
    Path("b.txt").write_text("A lawn that I mowed.")
    kacap("teach c.png --keywords dark")
    kacap("update")
    assert "kept (2)" in kacap("export").stderr
    assert [text(f"{n}.txt") for n in "abc"] == ["Look: a picture dark", "A lawn that I mowed.", "night, sky, stars"]

    kacap("export --out out.csv")
    assert [(row["caption"], row["source"]) for row in rows("out.csv").values()][1:] == [
        ("A lawn that I mowed.", "person"),
        ("Look: a dark picture dark", "model"),
    ]
    kacap("export --overwrite")
    assert text("b.txt") == "Look: a picture dark"


def test_a_caption_from_elsewhere_wins_but_is_not_reviewed(kacap):
    Path("a.txt").write_text("Somebody wrote this one.")
    kacap("export a.png --out texts")
    kacap("export a.png --out out.csv")
    assert (text("texts/a.txt"), rows("out.csv")["a.png"]["source"]) == ("Somebody wrote this one.", "file")
    assert "no caption to export" in kacap("export a.png --out out.csv --reviewed", 1).stderr
    assert len(rows("out.csv")) == 1


def test_tags_become_sentences_in_another_folder_again_and_again(kacap):
    Path("a.txt").write_text("red, field")
    kacap("caption a.png b.png --tags")
    for prefix in ("First", "Second"):
        kacap(f"export --out sentences --prefix {prefix}")
        assert (text("sentences/a.txt"), text("a.txt")) == (f"{prefix} a field red picture", "red, field")


def test_a_moved_folder_is_still_refreshed(kacap):
    draw("old/x.png", "red")
    kacap("export old")
    shutil.move("old", "new")
    kacap("export new --prefix See")
    assert text("new/x.txt") == "See a picture"


def test_a_table_that_is_not_ours_is_never_overwritten(kacap):
    before = text("captions.csv")
    assert "--overwrite" in kacap("export . --format csv", 1).stderr
    assert text("captions.csv") == before


@pytest.mark.parametrize("out", ["out.csv", "texts"])
def test_update_learns_from_an_export_only_what_a_person_changed(kacap, out):
    kacap(f"export a.png b.png --out {out}")
    edited = Path(out if out.endswith(".csv") else "texts/a.txt")
    edited.write_bytes(edited.read_bytes().replace(b"a picture", b"It is all red.", 1))
    assert "Skipped 1 caption" in kacap(f"update {out} --images .").stderr
    assert [item.caption for item in Workspace().feedback()] == ["It is all red."]


def test_another_workspace_does_not_take_the_models_captions_for_a_persons(kacap):
    kacap("teach a.png --caption Red.")
    kacap("export a.png b.png --out out.csv")
    kacap("update out.csv --workspace other")
    assert [item.caption for item in Workspace("other").feedback()] == ["Red."]


def test_a_bad_file_is_named_and_the_rest_are_exported(kacap):
    Path("empty.jpg").touch()
    assert "empty.jpg is empty" in kacap("export . --out out.json", 1).stderr
    assert len(COCO("out.json").imgs) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "name the folder"), (". --out x.pdf", "--format"), (". --out sub/metadata.jsonl", "below")],
)
def test_mistakes_are_refused_and_create_nothing(kacap, arguments, message):
    assert message in kacap(f"export {arguments}", 1).stderr
    assert not Path(".kacap").exists()


def test_a_correction_replaces_a_foreign_txt_only_when_asked_and_no_other(kacap):
    for name in "ab":
        Path(f"{name}.txt").write_text("Somebody wrote this one.")
    kacap("teach a.png --caption Mine.")
    assert "differs from that of a.txt." in kacap("export a.png b.png").stderr
    assert text("a.txt") == "Somebody wrote this one."
    kacap("export a.png b.png --replace")
    assert (text("a.txt"), text("b.txt")) == ("Mine.", "Somebody wrote this one.")


def test_a_reviewed_export_names_what_it_left_out_and_what_is_stale(kacap):
    kacap("teach a.png --caption Mine.")
    kacap("teach b.png --keywords green")
    Path("c.txt").write_text("Somebody wrote this one.")
    kacap("export a.png b.png c.png")
    notes = kacap("export a.png b.png c.png --reviewed").stderr
    assert all(part in notes for part in ("Left out 2 images", "1 of those had only keywords", "is still in b.txt."))
    assert Path("b.txt").exists()
    kacap("export a.png b.png c.png --reviewed --remove-stale")
    assert [Path(f"{name}.txt").exists() for name in "abc"] == [True, False, True]


def test_the_edits_of_a_table_undo_no_newer_feedback_and_replacing_it_spares_other_captions(kacap):
    kacap("teach a.png --caption Old.")
    Path("c.txt").write_text("Somebody wrote this one.")
    kacap("export a.png b.png c.png --out out.csv")
    kacap("teach a.png --caption New.")
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"a picture", b"Edited."))
    Workspace().update("out.csv", edits_only=True)
    assert [item.caption for item in Workspace().feedback()] == ["New.", "Edited."]
    kacap("export a.png b.png c.png --out out.csv --replace")
    assert [row["caption"] for row in rows("out.csv").values()] == ["New.", "Edited.", "Somebody wrote this one."]
