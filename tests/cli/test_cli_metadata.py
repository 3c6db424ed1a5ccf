"""XMP and IPTC, against ExifTool; and feedback that outlives a change of metadata."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyro_kacap import Workspace, read_captions
from pyro_kacap.data import image_digest
from pyro_kacap.data.metadata.photo import Metadata

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")

MINE, THEIRS = 'Un café <noir> & "腫瘍".', "Smørrebrød on a plate."
NAMES = ["p.jpg", "p.png", "p.tif"]


def photo(name, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 255, (20, 30, 3), np.uint8)
    (path := Path("photos", name)).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def description(path):
    return Metadata(path).text("description").text


def exiftool(path, *changes):
    if changes:
        return subprocess.run(["exiftool", "-q", "-overwrite_original", *changes, path], check=True)
    command = ["exiftool", "-j", "-G", "-a", "--File:all", "--XMPToolkit", "-struct", path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]


@pytest.mark.parametrize("name", NAMES)
def test_exiftool_reads_what_is_embedded_and_all_else_is_as_it_was(kacap, name):
    path = photo(name)
    exiftool(path, "-EXIF:Artist=Us", "-XMP:Rating=4", "-XMP:Subject=old", "-IPTC:City=Oslo", "-XMP:CreatorWorkURL=x")
    path.chmod(0o640)
    before, pixels = exiftool(path), Image.open(path).tobytes()
    for caption in ("A first try.", MINE):
        Workspace().teach(path, caption=caption, keywords="café, Old")
        assert "into the images" in kacap("export photos --format xmp --embed").stdout
    after = exiftool(path)
    assert (after["XMP:Description"], after["XMP:Subject"]) == (MINE, ["old", "café"])
    assert {key for key in before | after if before.get(key) != after.get(key)} == {
        "XMP:Description",
        "XMP:Subject",
        "XMP:CaptionSource",
        "XMP:Copies",
        *(f"IPTC:{tag}" for tag in ("Caption-Abstract", "Keywords", "CodedCharacterSet", "EnvelopeRecordVersion")),
        "Photoshop:IPTCDigest",
    }
    assert (after["IPTC:Caption-Abstract"], after["IPTC:Keywords"]) == (MINE, ["old", "café"])
    assert pixels == Image.open(path).tobytes()
    assert (path.stat().st_mode & 0o777, b"A first try" in path.read_bytes()) == (0o640, False)
    assert (len(Workspace().feedback()), description(path)) == (1, MINE)


@pytest.mark.parametrize(("dtype", "layout"), [("u1", {"bigtiff": True, "byteorder": ">"}), ("f4", {})])
def test_a_tiff_that_pillow_cannot_open_keeps_its_xmp_and_its_pages(kacap, dtype, layout):
    exiftool("rated.xmp", "-XMP:Rating=4")
    pixels, packet = (
        np.random.default_rng(0).integers(0, 255, (2, 8, 8, 3)).astype(dtype),
        Path("rated.xmp").read_bytes(),
    )
    tifffile.imwrite("t.tif", pixels, photometric="rgb", extratags=[(700, "B", len(packet), packet, True)], **layout)
    kacap("export t.tif --embed")
    assert (exiftool("t.tif")["XMP:Description"], exiftool("t.tif")["XMP:Rating"]) == ("a picture", 4)
    assert (tifffile.imread("t.tif") == pixels).all()


def test_a_sidecar_keeps_its_other_properties_and_languages(kacap):
    Workspace().teach(photo("p.jpg"), caption=MINE, keywords="café")
    exiftool("photos/p.jpg.xmp", "-XMP:Rating=4", f"-XMP:Description={THEIRS}", "-XMP:Description-de=Ein Brot.")
    assert "differs from that of p.jpg.xmp" in kacap("export photos --format xmp").stderr
    kacap("export photos --format xmp --replace")
    found = exiftool("photos/p.jpg.xmp")
    assert [found[f"XMP:{key}"] for key in ("Description", "Description-de", "Rating")] == [MINE, "Ein Brot.", 4]


@pytest.mark.parametrize(
    ("name", "group", "options"),
    [
        *((name, "XMP", []) for name in (*NAMES, "p.webp", "p.xmp")),
        ("p.jpg", "IPTC", []),
        ("p.jpg", "IPTC", ["-IPTC:CodedCharacterSet=UTF8"]),
        ("p.tif", "IPTC", []),
    ],
)
def test_what_exiftool_wrote_is_read(kacap, name, group, options):
    image = photo("p.jpg" if name == "p.xmp" else name)
    caption, keywords = (
        ("XMP:Description", "XMP:Subject") if group == "XMP" else ("IPTC:Caption-Abstract", "IPTC:Keywords")
    )
    exiftool(f"photos/{name}", *options, f"-{caption}={THEIRS}", f"-{keywords}=smør", f"-{keywords}=rye bread")
    [record] = read_captions("photos").records
    assert (record.caption, record.keywords) == (THEIRS, "smør, rye bread")
    assert kacap(f"caption {image} --tags --no-record").stdout == "a rye bread smør picture\n"


@pytest.mark.parametrize("tag", ["XMP:Description", "IPTC:Caption-Abstract", "EXIF:ImageDescription"])
def test_a_persons_description_is_replaced_only_with_overwrite_and_a_cameras_always(kacap, tag):
    exiftool(theirs := photo("p.jpg"), f"-{tag}={THEIRS}")
    exiftool(cameras := photo("q.jpg", 1), f"-{tag}=OLYMPUS DIGITAL CAMERA")
    before = theirs.read_bytes()
    assert "kept (1)" in kacap("export photos --embed").stderr
    assert (theirs.read_bytes(), description(cameras)) == (before, "a picture")
    kacap("export photos --embed --overwrite")
    assert description(theirs) == "a picture"


def test_the_models_description_is_known_anywhere_until_a_person_edits_it(kacap):
    first, second = photo("p.jpg"), photo("q.jpg", 1)
    kacap("export photos --embed")
    exiftool(second, f"-XMP:Description={THEIRS}")
    assert "Skipped 1 caption" in kacap("fit photos --workspace other").stderr
    assert Workspace("other").load().knows == [THEIRS]
    kacap("export photos --embed --prefix See --workspace third")
    assert [description(path) for path in (first, second)] == ["See a picture", THEIRS]


@pytest.mark.parametrize("name", [*NAMES, "p.webp", "p.gif"])
def test_feedback_follows_an_image_whose_metadata_another_program_rewrites(kacap, name):
    Workspace().teach(path := photo(name), caption=MINE)
    exiftool(path, "-XMP:Rating=5")
    if name != "p.gif":  # which is known by its name and its pixels
        exiftool(path := path.rename(path.with_stem("renamed")), "-EXIF:Artist=Us")
    assert json.loads(kacap(f"caption {path} --json").stdout)["person_caption"] == MINE
    kacap(f"teach {path} --keywords cup")
    assert [(item.caption, item.keywords) for item in Workspace().feedback()] == [(MINE, ("cup",))]
    photo(name, seed=1).replace(path)
    assert json.loads(kacap(f"caption {path} --json").stdout)["person_caption"] is None


@pytest.mark.parametrize("by", ["kacap", "exiftool"])
def test_so_does_feedback_that_format_1_stored_by_the_whole_file(kacap, by):
    Workspace().teach(path := photo("p.jpg"), caption=MINE)
    with closing(sqlite3.connect(".kacap/kacap.sqlite")) as db, db:
        for table in ("feedback", "images"):
            db.execute(f"UPDATE {table} SET digest = ?", (image_digest(path),))
    kacap("export photos --embed") if by == "kacap" else exiftool(path, "-XMP:Rating=5")
    assert "a person's: 1" in kacap("export photos --reviewed").stdout


def test_a_kill_in_the_middle_leaves_the_old_file(kacap, monkeypatch):
    def killed(metadata, out, *_, **__):
        out.write(before[:100])
        out.flush()
        assert path.read_bytes() == before
        raise KeyboardInterrupt

    before = (path := photo("p.jpg")).read_bytes()
    monkeypatch.setattr(Metadata, "write", killed)
    kacap("export photos --embed", 1)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_entities_are_not_expanded_and_such_a_sidecar_is_left_alone(kacap):
    photo("p.jpg")
    kacap("export photos --format xmp")
    Path("secret.txt").write_text("The secret.")
    body = Path("photos/p.xmp").read_text("utf-8").replace("a picture", "&e;")
    Path("photos/p.xmp").write_text(text := f'<!DOCTYPE x [<!ENTITY e SYSTEM "../secret.txt">]>{body}', "utf-8")
    assert "defines entities" in kacap("fit photos", 1).stderr
    assert "defines entities" in kacap("export photos --format xmp --overwrite", 1).stderr
    assert Path("photos/p.xmp").read_text("utf-8") == text
