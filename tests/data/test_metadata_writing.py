"""What is written into images and sidecars, as ExifTool reads it."""

import hashlib
import io
import struct

import numpy as np
import pytest
import tifffile
from metadata_files import (
    PIXELS,
    TIFFS,
    XMP_HEAD,
    change,
    exif,
    insert,
    listed,
    needs_exiftool,
    packet,
    photo,
    segment,
    tags,
    warnings,
    worded,
    write,
)
from PIL import Image

from pyro_kacap.data.metadata import jpeg
from pyro_kacap.data.metadata.containers import picture_digest
from pyro_kacap.data.metadata.photo import Metadata, Text
from pyro_kacap.errors import DataError

pytestmark = needs_exiftool

OLD, NEW = "Former words about a quay.", 'Un café <noir> & "腫瘍",\nsur deux lignes.'
TEXTS = {"description": NEW, "alt-text": "A cup.", "title": "Café"}
OURS = {"Description", "ImageDescription", "Caption-Abstract", "AltTextAccessibility", "Title", "ObjectName"}
OURS |= {"Subject", "Keywords", "IPTCDigest", "CurrentIPTCDigest", "CodedCharacterSet", "EnvelopeRecordVersion"}
EXTENDED = b"http://ns.adobe.com/xmp/extension/\0"


def others(found):
    return {key: value for key, value in found.items() if key.split(":")[-1] not in OURS and "kacap" not in key}


def shown(path, name="Description"):
    return tags(path, "-use", "MWG", f"-MWG:{name}").get(f"MWG:{name}")


def iptc_of(png):
    resources = bytes.fromhex(Image.open(png).text["Raw profile type iptc"].split("\n", 3)[3])
    return resources[12 : 12 + int.from_bytes(resources[8:12])]


def field(record, number, value):
    return bytes([0x1C, record, number]) + len(value).to_bytes(2) + value


def with_iptc(path, *fields):
    data = b"".join(fields)
    resource = b"8BIM\x04\x04\0\0" + len(data).to_bytes(4) + data + bytes(len(data) % 2)
    return insert(path, segment(0xED, b"Photoshop 3.0\0" + resource))


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", *TIFFS, "a.xmp"])
def test_all_blocks_agree_and_nothing_else_changes(tmp_path, name, filled):
    path = tmp_path / name
    if name == "a.xmp":
        write(path, {})
    elif name == "bigtiff.tif" and filled:  # ExifTool cannot write one
        xmp, iptc = packet(listed("dc:subject", "quay"), attributes="xmp:Rating='4'"), field(2, 0, b"\0\4")
        iptc += field(2, 25, b"quay") + field(2, 90, b"Troms\xf8") + field(2, 120, OLD.encode())
        photo(path, description=OLD, extratags=[(700, 1, len(xmp), xmp, True), (33723, 7, len(iptc), iptc, True)])
    else:
        photo(path)
    if filled and name != "bigtiff.tif":
        old = [f"-{tag}={OLD}" for tag in ("EXIF:ImageDescription", "IPTC:Caption-Abstract", "XMP:Description")]
        more = "-EXIF:Artist=Us", "-EXIF:ISO=200", "-IPTC:City=Tromsø", "-XMP:Rating=4", "-XMP:CreatorWorkURL=x"
        change(path, *old, *more, "-IPTC:Keywords=quay", "-XMP:Subject=quay")
    before, warned, digest = tags(path), warnings(path), picture_digest(path)

    for texts in (dict.fromkeys(TEXTS, "First try, which is longer than the second one will be, by far."), TEXTS):
        assert not Metadata(path).says(texts, "person")
        after = write(path, texts, "person", ["tasse"])
    found = tags(path)
    assert (shown(path), shown(path, "Keywords")) == (NEW, ["quay"] * filled + ["tasse"])
    assert (found["XMP-iptcCore:AltTextAccessibility"], found["XMP-dc:Title"]) == ("A cup.", "Café")
    if filled and name != "a.xmp":
        assert [found[key] for key in ("IFD0:ImageDescription", "IPTC:Caption-Abstract")] == [NEW, NEW]
        assert (found["IPTC:ObjectName"], found["IPTC:Keywords"]) == ("Café", ["quay", "tasse"])
        assert found["IPTC:CodedCharacterSet"] == "UTF8"
        if name == "a.png":  # of which ExifTool computes no digest
            assert found["Photoshop:IPTCDigest"] == hashlib.md5(iptc_of(path)).hexdigest()
        else:
            assert found["Photoshop:IPTCDigest"] == found["File:CurrentIPTCDigest"]
    assert others(found) == others(before)
    assert warnings(path) <= warned
    assert after.says(TEXTS, "person") and not after.says(TEXTS, "model")
    assert [after.held(part) for part in TEXTS] == [[Text(text, "person")] for text in TEXTS.values()]
    assert b"Former words" not in path.read_bytes() and b"First try" not in path.read_bytes()
    assert picture_digest(path) == digest
    if name.endswith((".png", ".tif")):
        assert (np.asarray(Image.open(path)) == PIXELS).all()

    emptied = write(path, dict.fromkeys(TEXTS, ""), "person", [], ["tasse"])
    assert (shown(path), emptied.keywords, emptied.says({"title": ""}, "model")) == (None, ("quay",) * filled, True)
    assert not any(word.encode() in path.read_bytes() for word in ("noir", "tasse", "Café"))
    assert warnings(path) <= warned


def test_the_digests_that_workspaces_store_are_the_same(tmp_path):
    path = photo(tmp_path / "little.tif")
    assert picture_digest(path) == hashlib.sha256(b"picture((16, 24, 3), 'uint8', 2)" + PIXELS.tobytes()).hexdigest()


def test_a_cameras_description_in_exif_gives_way_and_its_maker_note_and_thumbnail_stay(tmp_path):
    block = Image.Exif()
    block.update({270: "SONY DSC", 271: "Canon"})
    for _ in range(2):  # the note holds an offset from the block's start, as Canon's do
        start = max(0, block.tobytes().find(b"Firmware 1.0") - 6)
        block.get_ifd(0x8769)[0x927C] = struct.pack(">HHHIII", 1, 7, 2, 14, start, 0) + b"Firmware 1.0\0\0"
    path = photo(tmp_path / "a.jpg", exif=block.tobytes())
    thumbnail = photo(tmp_path / "small.jpg")
    change(path, f"-ThumbnailImage<={thumbnail}")
    before = tags(path)
    assert before["Canon:CanonFirmwareVersion"] == "Firmware 1.0" and before["IFD1:ThumbnailImage"]
    write(path, {"description": NEW * 5})
    assert (shown(path), others(tags(path))) == (NEW * 5, others(before))


def test_a_text_that_does_not_fit_in_exif_leaves_none_there(tmp_path):
    path = photo(tmp_path / "a.jpg", exif=exif(description=OLD, software="x" * 65_000))
    assert write(path, {"description": NEW * 30}).says({"description": NEW * 30}, "model")
    assert (shown(path), OLD.encode() in path.read_bytes()) == (NEW * 30, False)


def test_a_correction_in_iptc_alone_still_wins_after_a_write(tmp_path):
    path = change(photo(tmp_path / "a.jpg"), "-IPTC:City=Oslo", "-XMP:City=Oslo", "-IPTCDigest=new")
    write(change(path, "-IPTC:City=Bergen"), {"description": NEW})
    assert (shown(path), shown(path, "City")) == (NEW, "Bergen")


def test_a_stale_digest_is_renewed_once_the_blocks_agree(tmp_path):
    path = write(change(photo(tmp_path / "a.jpg"), "-IPTC:City=Oslo"), {"description": "A quay."}).path
    write(change(path, f"-IPTC:Caption-Abstract={OLD}"), {"description": NEW})
    assert tags(path)["Photoshop:IPTCDigest"] == tags(path)["File:CurrentIPTCDigest"]


def test_latin_1_is_converted_and_binary_fields_are_not(tmp_path):
    path = with_iptc(photo(tmp_path / "a.jpg"), field(2, 80, b"Ren\xe9"), field(2, 202, b"\xfe\x80\xff"))
    write(path, {"description": NEW})
    assert (tags(path)["IPTC:By-line"], field(2, 202, b"\xfe\x80\xff") in path.read_bytes()) == ("René", True)


def test_a_text_that_iptc_cuts_keeps_its_mark_wherever_it_is_copied(tmp_path):
    path, long = change(photo(tmp_path / "a.jpg"), "-IPTC:City=Oslo"), "a" + "é" * 1_500
    assert write(path, {"description": long, "title": long}).held("title") == [Text(long, "model")]
    assert (shown(path), tags(path)["IPTC:ObjectName"]) == (long, long[:32])
    assert Metadata(change(path, "-IPTC:City=Bergen")).text("description") == Text(long, "model")
    change(path, "-XMP:Description<IPTC:Caption-Abstract", "-XMP:AltTextAccessibility<IPTC:ObjectName")
    assert Metadata(path).text("description") == Text(long[:1_000], "model")
    assert write(path, {"description": NEW, "title": NEW}, "person").text("alt-text") == Text(long[:32], "model")


def test_comments_that_repeat_the_description_follow_it_and_others_stay(tmp_path):
    echoes = "Comment", "EXIF:UserComment", "XMP-exif:UserComment", "XMP-acdsee:Notes", "XMP-tiff:ImageDescription"
    path = change(photo(tmp_path / "a.jpg"), *(f"-{tag}={OLD}" for tag in echoes), "-XPComment=Ask Jo.")
    write(path, {"description": NEW})
    found = tags(path)
    assert (OLD in found.values(), [*found.values()].count(NEW), found["IFD0:XPComment"]) == (False, 6, "Ask Jo.")


@pytest.mark.parametrize("name", ["PNG:Description", "PNG:Title"])
def test_a_pngs_own_text_follows(tmp_path, name):
    path = change(photo(tmp_path / "a.png"), f"-{name}={OLD}", f"-{name}-de=Ein Kai.")
    write(path, {"description": NEW, "title": NEW})
    assert (tags(path)[name], tags(path)[f"{name}-de"]) == (NEW, "Ein Kai.")


@pytest.mark.parametrize("layout", [{}, {"imagej": True}, {"ome": True}, {"description": OLD}])
def test_a_description_that_says_how_to_read_the_pixels_stays(tmp_path, layout):
    stack = np.arange(2 * 5 * 6 * 7, dtype="u2").reshape(2, 5, 6, 7)
    tifffile.imwrite(path := tmp_path / "stack.tif", stack, **layout)
    assert [text.text for text in Metadata(path).held("description")] == [OLD] * ("description" in layout)
    assert write(path, {"description": NEW}).text("description") == Text(NEW, "model")
    assert np.array_equal(tifffile.imread(path), stack) and OLD.encode() not in path.read_bytes()


def test_a_tiff_does_not_grow_with_every_export(tmp_path):
    path = photo(tmp_path / "little.tif", description=OLD)
    sizes = [write(path, {"description": f"Try {i}."}).path.stat().st_size for i in range(4)]
    assert len(set(sizes)) == 1


@pytest.mark.parametrize("xmp_last", [False, True])
def test_further_pictures_and_a_video_after_them_stay_where_the_index_says(tmp_path, xmp_last):
    first, second = Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)
    first.save(path := tmp_path / "a.jpg", "MPO", save_all=True, append_images=[second], exif=exif(description="dav"))
    data, old = bytearray(path.read_bytes()), segment(0xE1, XMP_HEAD + packet(attributes="xmp:Rating='4'"))
    if xmp_last:  # as some phones have it
        index, place = data.index(b"MPF\0"), data.index(b"\xff\xdb")
        rows = index + 4 + struct.unpack_from("<I", data, data.index(b"\x02\xb0", index) + 8)[0]
        for at in (rows + 4, rows + 24):
            struct.pack_into("<I", data, at, struct.unpack_from("<I", data, at)[0] + len(old))
        data[place:place] = old
    path.write_bytes(data + b"\0\0\0\x18ftypmp42 a film")
    before = tags(path)
    write(path, {"description": NEW})
    after = tags(path)
    assert after["MPImage2:MPImage2"] == before["MPImage2:MPImage2"]
    assert after["MPImage1:MPImageLength"] == after["MPImage2:MPImageStart"] > before["MPImage2:MPImageStart"]
    assert path.read_bytes().endswith(b"ftypmp42 a film")


def test_two_packets_become_one_with_all_that_they_held(tmp_path):
    one = packet(listed("dc:subject", "Turkey", "turkey"), attributes="xmp:Rating='4' xmp:Label='a&#xA;b'")
    two = packet(listed("dc:subject", "Maße", "Masse"), worded("dc:rights", "Ours"), attributes="xmp:Rating='2'")
    path = insert(photo(tmp_path / "a.jpg"), segment(0xE1, XMP_HEAD + one), segment(0xE1, XMP_HEAD + two))
    assert Metadata(path).keywords == ("Turkey", "turkey", "Maße", "Masse")
    write(path, {"description": NEW}, "model", ["bird", "BIRD"])
    found = tags(path)
    assert found["XMP-dc:Subject"] == ["Turkey", "turkey", "Maße", "Masse", "bird", "BIRD"]
    assert [found[key] for key in ("XMP-xmp:Rating", "XMP-xmp:Label", "XMP-dc:Rights")] == [4, "a\nb", "Ours"]
    assert [path.read_bytes().count(text) for text in (XMP_HEAD, b'Rating="2"', b"a&#10;b")] == [1, 1, 1]


def test_a_phones_extended_xmp_stays_byte_for_byte(tmp_path):
    path = change(photo(tmp_path / "a.jpg"), "-XMP-GDepth:Near=1", f"-XMP-GImage:ImageMimeType={'x' * 100_000}")
    data = path.read_bytes()
    write(path, {"description": NEW})
    assert data[data.index(EXTENDED) :] in path.read_bytes()
    assert (shown(path), tags(path)["XMP-GImage:ImageMimeType"]) == (NEW, "x" * 100_000)


def test_xmp_past_a_segment_is_read_and_written(tmp_path):
    path = change(photo(tmp_path / "a.jpg"), f"-XMP:Description={OLD * 3_000}", f"-XMP:Label={'x' * 70_000}")
    assert EXTENDED in path.read_bytes() and Metadata(path).text("description").text == OLD * 3_000
    warned = warnings(path)
    write(path, {"description": NEW})
    assert (shown(path), tags(path)["XMP-xmp:Label"], OLD.encode() in path.read_bytes()) == (NEW, "x" * 70_000, False)
    assert warnings(path) <= warned


def test_keywords_join_every_list_that_is_there_and_hierarchies_stay(tmp_path):
    lists = (
        "-XMP:Subject=Rivera, Ana",
        "-XMP:HierarchicalSubject=People|Rivera, Ana",
        "-XMP:TagsList=People/Rivera, Ana",
    )
    image = change(photo(tmp_path / "a.jpg"), *lists)
    assert write(tmp_path / "a.xmp", {"description": NEW}, inherit=Metadata(image)).keywords == ()
    for path in (tmp_path / "a.xmp", image):
        after = write(path, {}, "model", ["AC/DC", "ball", "rivera, ana"], inherit=Metadata(image))
        assert after.keywords == ("Rivera, Ana", "AC/DC", "ball")
        assert tags(path)["XMP-lr:HierarchicalSubject"] == ["People|Rivera, Ana", "AC/DC", "ball"]
        assert tags(path)["XMP-digiKam:TagsList"] == ["People/Rivera, Ana", "ball"]
        assert write(path, {}, "model", [], ["ball", "AC/DC"]).keywords == ("Rivera, Ana",)


def test_keywords_in_iptc_alone_are_not_hidden_by_new_ones(tmp_path):
    path = change(photo(tmp_path / "a.jpg"), "-IPTC:Keywords=quay", "-XPKeywords=quay")
    write(path, {}, "model", ["rope"])
    assert (shown(path, "Keywords"), tags(path)["IFD0:XPKeywords"]) == (["quay", "rope"], "quay;rope")


def test_other_languages_stay(tmp_path):
    path = change(tmp_path / "a.xmp", f"-Description={OLD}", f"-Description-en={OLD}", "-Description-de=Ein Kai.")
    write(path, {"description": NEW})
    assert [tags(path)[f"XMP-dc:Description{end}"] for end in ("", "-en", "-de")] == [NEW, NEW, "Ein Kai."]


def test_what_cannot_be_written_is_refused(tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"a\.webp is no JPEG, PNG or TIFF.*export a sidecar"):
        write(photo(tmp_path / "a.webp"), TEXTS)
    with pytest.raises(DataError, match="not valid"):
        write(photo(tmp_path / "a.jpg", xmp=b"<x:xmpmeta"), TEXTS)
    monkeypatch.setattr(jpeg, "splice", lambda file, out, edits: Image.new("RGB", (4, 4)).save(out, "JPEG"))
    with pytest.raises(DataError, match="pixels would not be the same"):
        Metadata(photo(tmp_path / "a.jpg")).write(io.BytesIO(), TEXTS, "model")
