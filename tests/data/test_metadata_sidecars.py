"""Which file beside an image is its own."""

import json

import pytest
from metadata_files import packet, photo, worded

from pyro_kacap.data import read_captions
from pyro_kacap.data.sidecars import Neighbourhood

LONG = "the_ferry_leaves_the_harbour_on_a_grey_morning_in_march"


@pytest.mark.parametrize(
    ("others", "naming", "name"),
    [
        ("", None, "a.xmp"),
        ("", "name", "a.jpg.xmp"),
        ("b.jpg b.jpg.xmp", None, "a.jpg.xmp"),
        ("b.jpg b.jpg.xmp", "stem", "a.xmp"),
        ("b.NEF b.NEF.xmp c.jpg c.xmp d.v2.jpg d.v2.xmp", None, "a.xmp"),
        ("b.jpg b.png b.jpg.xmp b.png.xmp", None, "a.xmp"),
        ("a.XMP b.jpg.xmp c.jpg.xmp", None, "a.XMP"),
        ("a.xmp a.jpg.xmp", None, "a.jpg.xmp"),
        ("a.xmp", "name", "a.jpg.xmp"),
        ("a.CR2 a.xmp", None, "a.xmp"),
        ("a.CR2 a.CR2.xmp", "stem", "a.jpg.xmp"),
        ("a.CR2", None, "a.jpg.xmp"),
        ("a.MOV", None, "a.jpg.xmp"),
        ("a.png a.xmp", "stem", "a.jpg.xmp"),
    ],
)
def test_the_name_of_an_xmp_sidecar(tmp_path, others, naming, name):
    for other in ["a.jpg", *others.split()]:
        (tmp_path / other).touch()
    assert Neighbourhood().xmp_sidecar(tmp_path / "a.jpg", naming=naming) == tmp_path / name


def test_both_sidecars_are_read(tmp_path):
    photo(tmp_path / "a.jpg")
    (tmp_path / "a.jpg.xmp").write_bytes(packet())
    (tmp_path / "a.xmp").write_bytes(packet(worded("dc:description", "A ferry.")))
    assert [record.caption for record in read_captions(tmp_path).records] == ["A ferry."]


@pytest.mark.parametrize(
    "files",
    [  # each JSON file's name, its title, and the images that it describes
        [("Day out.supplemental-metadata", "Day out", ["Day out.jpg"])],
        [("Day out", "Day out", ["Day out.jpg", "Day out-edited.jpg"])],
        [(LONG[:46], f"{LONG}.jpg", [f"{LONG}.jpg"])],
        [(LONG[:46], f"{LONG}.jpg", [f"{LONG[:47]}.jpg"])],
        [(f"{LONG[:43]}.jp", f"{LONG[:43]}.jpg", [f"{LONG[:43]}.jpg", f"{LONG[:43]}-edi.jpg"])],
        [(f"{LONG[:46]}(1)", f"{LONG}1.jpg", [f"{LONG}1.jpg"]), (LONG[:46], f"{LONG}2.jpg", [f"{LONG}2.jpg"])],
        [("a.HEIC.supplemental-metadata", "a.HEIC", ["a-bearbeitet.jpg", "a-modifie\u0301.jpg", "a-編集済み.jpg"])],
        [("a.jpg.suppl", "a.jpg", ["a.jpg"]), ("a.jpg.suppl(1)", "a.jpg", ["a(1).jpg", "a-edited(1).jpg"])],
        [("a(1).jpg", "a(1).jpg", ["a(1).jpg", "a(1)-edited.jpg"]), ("a.jpg", "a.jpg", ["a.jpg"])],
    ],
)
def test_takeouts_names(tmp_path, files):
    expected = {}
    for number, (name, title, images) in enumerate(files):
        (tmp_path / f"{name}.json").write_text(json.dumps({"title": title, "description": f"Ferry {number}."}))
        expected |= {photo(tmp_path / image): f"Ferry {number}." for image in images}
    for stranger in ("a-cat.jpg", "a(2).jpg", "Day out 2.jpg"):
        photo(tmp_path / stranger)
    assert {record.image: record.caption for record in read_captions(tmp_path).records} == expected


def test_a_cut_name_is_not_given_to_another_image(tmp_path):
    first, _ = photo(tmp_path / f"{LONG}1.jpg"), photo(tmp_path / f"{LONG}2.jpg")
    (tmp_path / f"{LONG[:46]}.json").write_text(json.dumps({"title": first.name, "description": "A ferry."}))
    assert [record.image for record in read_captions(tmp_path).records] == [first]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("A ferry leaves.\nIt is March.\n\nGulls follow.", None),
        ("It sails.\nIt rains.\nsea, ship", "It sails.\nIt rains."),
    ],
)
def test_a_text_file_can_be_handed_over_whole(tmp_path, text, whole):
    (tmp_path / "a.txt").write_text(text)
    assert next(Neighbourhood().said(photo(tmp_path / "a.jpg"))).whole == (whole or text)
