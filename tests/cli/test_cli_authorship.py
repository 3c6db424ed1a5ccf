"""Who wrote a text, in this workspace and in another; and that what an export replaces can be had back."""

import csv
import io
import json
import os
import shutil
import zlib
from pathlib import Path

import openpyxl
import pytest
from PIL import Image
from workspace_fakes import DOUBTFUL, FakeCaptioner, draw

from pyro_kacap import Workspace
from pyro_kacap.data.metadata.photo import Metadata
from pyro_kacap.workspace.authors import receipts

THEIRS, NEWER = "A ball lies on the lawn.", "A ball has rolled under the hedge."


def packet(description="", *keywords):
    items = "".join(f"<rdf:li>{keyword}</rdf:li>" for keyword in keywords)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>'
        f'<rdf:li xml:lang="x-default">{description}</rdf:li></rdf:Alt></dc:description>'
        f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
    )


@pytest.fixture
def photo():
    Path("t.csv").write_text("image,caption\nphotos/p.jpg,\n")
    return draw("photos/p.jpg", "red")


def rows(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def described(file, part="description"):
    return (text := Metadata(Path(file)).text(part)) and text.text


def taught(workspace=None):
    return [item.caption for item in Workspace(workspace).feedback()]


TARGETS = {
    "--embed": lambda: described("photos/p.jpg"),
    "--format txt --extension caption": lambda: Path("photos/p.caption").read_text().strip(),
    "--into t.csv": lambda: rows("t.csv")[0]["caption"],
    "--out out.csv": lambda: rows("out.csv")[0]["caption"],
}
SOURCES = {"p.jpg.json": json.dumps({"description": THEIRS}), "p.xmp": packet(THEIRS), "p.txt": THEIRS}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_copy_of_a_persons_text_outlives_the_file_that_it_came_from(kacap, photo, source, target):
    (file := Path("photos", source)).write_text(SOURCES[source])
    kacap(f"export photos {target}")
    file.unlink()
    kacap(f"export photos {target}")
    assert TARGETS[target]() == THEIRS
    kacap(f"teach {photo} --caption '{NEWER}'")
    kacap(f"export photos {target}")
    assert (TARGETS[target](), [old.text for old in Workspace().replaced()]) == (NEWER, [THEIRS])


@pytest.mark.parametrize("target", TARGETS)
def test_a_copy_of_feedback_goes_when_that_is_deleted_and_does_not_bring_it_back(kacap, photo, target):
    kacap(f"teach {photo} --caption '{THEIRS}' --keywords secret")
    kacap(f"export photos {target}")
    kacap("feedback delete 1")
    kacap(f"update {target.split()[-1] if 'csv' in target else 'photos'}")
    assert taught() == []
    kacap(f"export photos {target}")
    assert (TARGETS[target](), Metadata(photo).keywords, Workspace().replaced()) == ("a picture", (), [])


@pytest.mark.parametrize("sidecar_first", [False, True])
def test_a_sidecar_takes_no_deleted_keyword_over_from_its_image(kacap, photo, sidecar_first):
    kacap(f"teach {photo} --keywords secret")
    kacap("export photos --embed")
    if sidecar_first:
        kacap(f"caption {photo} --keywords hedge")
        kacap("export photos --format xmp")
    kacap("feedback delete 1")
    kacap(f"teach {photo} --keywords lawn")
    kacap("export photos --format xmp")
    assert {*Metadata(photo.with_suffix(".xmp")).keywords} - {"hedge"} == {"lawn"}


def test_a_persons_own_file_stays_when_the_feedback_that_came_from_it_is_deleted(kacap, photo):
    Path("photos/p.txt").write_text(THEIRS)
    Path("photos/twin").mkdir()
    shutil.copy(photo, "photos/twin")
    kacap("update photos")
    kacap("export photos")
    kacap("feedback delete 1")
    kacap("export photos")
    assert Path("photos/p.txt").read_text() == THEIRS


def test_a_caption_that_the_model_recites_is_still_the_persons(kacap, photo):
    Path("photos/p.txt").write_text("a picture")
    Workspace().teach(photo, caption="a picture")
    kacap("caption photos")
    assert "Written by a person: 1;" in kacap("export photos --out out.csv").stderr


@pytest.mark.parametrize("source", ["photos", "out.csv"])
def test_taking_in_the_same_files_again_undoes_no_newer_feedback(kacap, photo, source):
    Path("photos/p.txt").write_text(THEIRS)
    kacap("update photos")
    kacap(f"teach {photo} --keywords ball")
    kacap("export photos --out out.csv")
    kacap(f"teach {photo} --caption '{NEWER}' --keywords hedge")
    assert "replaced or deleted since" in kacap(f"update {source}").stderr
    assert [(item.caption, item.keywords) for item in Workspace().feedback()] == [(NEWER, ("hedge",))]


@pytest.mark.parametrize("change", ["copy", "rename", "resize"])
@pytest.mark.parametrize("prefix", ["", "--prefix 'red, round, small, shiny,'"])
def test_another_workspace_knows_the_models_text_files_and_an_edit_of_one(kacap, photo, change, prefix):
    draw("photos/q.png", "blue")
    kacap(f"export photos {prefix}")
    shutil.copytree("photos", "sent")
    Path("sent/q.txt").write_text(THEIRS)
    if change == "rename":
        for suffix in (".jpg", ".txt"):
            Path(f"sent/p{suffix}").rename(f"sent/renamed{suffix}")
    elif change == "resize":
        Image.open(photo).resize((8, 8)).save("sent/p.jpg")
    assert "Skipped 1 caption" in kacap("update sent --workspace other").stderr
    assert [(item.caption, item.keywords) for item in Workspace("other").feedback()] == [(THEIRS, ())]
    kacap("fit sent --workspace third")
    assert Workspace("third").load().knows == [THEIRS]


@pytest.mark.parametrize("target", ["--into t.csv", "--out t.csv --overwrite"])
def test_another_workspace_knows_the_models_cells_and_an_edit_of_one(kacap, photo, target):
    draw("photos/q.png", "blue")
    Path("t.csv").write_text("image,caption\nphotos/p.jpg,\nphotos/q.png,\n")
    kacap(f"export photos {target}")
    Path("t.csv").write_bytes(Path("t.csv").read_bytes().replace(b"a picture", THEIRS.encode(), 1))
    kacap("update t.csv --workspace other")
    assert taught("other") == [THEIRS]


def test_a_table_from_another_model_is_not_taken_for_an_edit_of_ours(kacap, photo):
    kacap("export photos --out ours.csv")
    kacap("export photos --out theirs.csv --prefix Otherwise --workspace other")
    Path(receipts.NAME).unlink()
    assert "Skipped 1 caption" in kacap("update theirs.csv").stderr
    assert taught() == []


def test_the_models_description_stays_the_models_when_another_program_copies_it(kacap, photo):
    kacap("export photos --embed")
    Path("photos/p.jpg.json").write_text(json.dumps({"description": "a picture"}))
    kacap("update photos --workspace other")
    kacap("export photos --out out.csv --prefix See --workspace other")
    assert (taught("other"), rows("out.csv")[0]["source"]) == ([], "model")


def test_a_caption_that_was_accepted_is_a_persons_elsewhere_too(kacap, photo):
    kacap("export photos")
    kacap(f"teach {photo} --caption 'a picture'")
    kacap("export photos")
    kacap("update photos --workspace other")
    assert taught("other") == ["a picture"]


@pytest.mark.parametrize("target", ["--embed", "--format txt", "--into t.csv", "--out t.csv"])
def test_what_overwrite_replaces_can_be_had_back(kacap, photo, target):
    Image.open(photo).save(photo, xmp=packet(THEIRS).encode())
    Path("photos/p.txt").write_text(THEIRS)
    Path("t.csv").write_text(f"image,caption\nphotos/p.jpg,{THEIRS}\n")
    assert "`kacap replaced` lists" in kacap(f"export photos {target} --overwrite").stderr
    old = json.loads(kacap("replaced --json").stdout)
    assert THEIRS in (Path(old["text"]).read_text() if old["part"] == "file" else old["text"])
    kacap("replaced --forget")
    assert (kacap("replaced").stdout, list(Path(".kacap/replaced").iterdir())) == ("", [])


@pytest.mark.parametrize("text", ["Canon IXUS digital camera", "OLYMPUS DIGITAL CAMERA"])
def test_a_description_that_looks_like_a_cameras_is_never_destroyed(kacap, photo, text):
    Image.open(photo).save(photo, xmp=packet(text).encode())
    kacap("export photos --embed")
    assert text in [described(photo), *(old.text for old in Workspace().replaced())]


@pytest.mark.parametrize(
    "text", ["A ball lies here.\nIt is red.\nNobody plays with it.", "Anna, Piet and Marie, Zwolle, 1961"]
)
def test_the_whole_of_a_text_file_reaches_an_export_and_the_feedback(kacap, photo, text):
    Path("photos/p.txt").write_text(text)
    kacap("export photos --out out.csv")
    kacap("update photos")
    assert [rows("out.csv")[0]["caption"]] == taught() == [text]


def test_a_keyword_with_a_comma_stays_one_keyword_on_every_way_round(kacap, photo):
    Path("photos/p.xmp").write_text(packet("", "Rivera, Ana", "ball"))
    assert json.loads(kacap("caption photos --tags --json").stdout)["keywords"] == ["Rivera, Ana", "ball"]
    kacap("export photos --format xmp")
    kacap("export photos --out out.csv")
    kacap("update out.csv")
    assert Metadata(Path("photos/p.xmp")).keywords == Workspace().feedback()[0].keywords == ("Rivera, Ana", "ball")


@pytest.mark.parametrize("target", ["--out s.csv", "--into s.csv"])
def test_an_export_counts_and_marks_who_has_read_each_caption(kacap, target):
    names = [draw(f"set/{n}.png", colour) for n, colour in enumerate(["red", "green", "blue", DOUBTFUL])]
    if "into" in target:
        Path("s.csv").write_text("image,caption\n" + "".join(f"{name.as_posix()},\n" for name in names))
    kacap("caption set")
    kacap("teach set/0.png --caption Mine.")
    kacap("teach set/1.png --caption 'a picture'")
    for _ in range(2):
        said = kacap(f"export set {target} --status-column Status").stderr
    assert "Written by a person: 1; by the model and reviewed: 1; unreviewed: 2, of which doubtful: 1." in said
    assert [row["Status"] for row in rows("s.csv")] == ["person", "reviewed", "unreviewed", "doubtful"]


@pytest.mark.parametrize("part", ["alt-text", "title"])
def test_the_caption_can_go_to_another_field_and_leaves_the_description(kacap, photo, part):
    Path("photos/p.xmp").write_text(packet(THEIRS))
    for prefix in ("First", "Second"):
        kacap(f"export photos --metadata-field {part} --prefix {prefix}")
    assert (described("photos/p.xmp"), described("photos/p.xmp", part)) == (THEIRS, "Second a picture")


@pytest.mark.parametrize(("option", "name"), [("", "p.xmp"), ("--sidecar-name name", "p.jpg.xmp")])
def test_the_sidecars_name_can_be_chosen(kacap, photo, option, name):
    kacap(f"export photos --format xmp {option}")
    assert [file.name for file in Path("photos").glob("*.xmp")] == [name]


def test_an_image_keeps_its_date_and_its_other_name(kacap, photo):
    os.link(photo, "link.jpg")
    os.utime(photo, (1_300_000_000, 1_300_000_000))
    kacap("export photos --embed")
    assert (photo.stat().st_mtime, described("link.jpg")) == (1_300_000_000, "a picture")


def signed(data, suffix):
    if suffix == ".jpg":
        return data[:2] + b"\xff\xeb\0\x16JP\0\1\0\0\0\1jumbjumdc2pa" + data[2:]
    return data[:33] + b"\0\0\0\0caBX" + zlib.crc32(b"caBX").to_bytes(4) + data[33:]


def with_preview(data, suffix):
    def saved(offset):
        (exif := Image.Exif())[0x927C] = b"MAKER" + offset.to_bytes(4)
        Image.open(io.BytesIO(data)).save(file := io.BytesIO(), "JPEG", exif=exif)
        return file.getvalue()

    return saved(len(saved(0)) - saved(0).index(b"Exif") - 6) + data


@pytest.mark.parametrize(
    ("name", "change", "loss"),
    [("p.jpg", signed, "Content Credentials"), ("p.png", signed, "signature"), ("p.jpg", with_preview, "preview")],
)
def test_what_embedding_cannot_keep_is_said_before_the_file_is_changed(kacap, name, change, loss):
    (image := draw(name, "red")).write_bytes(before := change(Path(name).read_bytes(), Path(name).suffix))
    assert loss in kacap(f"export {name} --embed", 1).stderr
    assert image.read_bytes() == before
    kacap(f"export {name} --embed --overwrite")
    assert described(name) == "a picture"


def test_a_sidecar_is_written_for_an_image_whose_own_xmp_is_invalid(kacap, photo):
    Image.open(photo).save(photo, xmp=b"<x:xmpmeta><oops")
    kacap("export photos --format xmp")
    assert described("photos/p.xmp") == "a picture"


@pytest.mark.parametrize("target", ["--into t.csv", "--out t.csv --overwrite"])
def test_a_save_during_the_export_is_not_undone(kacap, photo, target, monkeypatch):
    def saving(self, requests, **options):
        Path("t.csv").write_text(saved)
        return written(self, requests, **options)

    saved, written = f"image,caption\nphotos/p.jpg,{THEIRS}\n", FakeCaptioner.caption_many
    monkeypatch.setattr(FakeCaptioner, "caption_many", saving)
    assert "t.csv" in kacap(f"export photos {target}", 1).stderr
    assert Path("t.csv").read_text() == saved


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--status-column status", "names a table's column"),
        ("--format csv --status-column caption", "taken for another"),
        ("--format csv --metadata-field title", "--format xmp"),
        ("--embed --sidecar-name name", "no sidecar"),
    ],
)
def test_options_that_do_not_go_together_are_refused(kacap, photo, options, message):
    assert message in kacap(f"export photos {options}", 1).stderr


def test_the_models_caption_in_a_merged_cell_is_learned_for_none_of_its_rows(kacap):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["image", "caption"], ["a.png"], ["b.png"]):
        sheet.append(row)
    sheet.merge_cells("B2:B3")
    book.save("t.xlsx")
    kacap("export --into t.xlsx")
    assert "Skipped 2 captions" in kacap("update t.xlsx --workspace other").stderr
