"""Which text and keywords a photo has, and whose they are."""

import hashlib
import time
import tracemalloc
import zlib

import pytest
from metadata_files import (
    XMP_HEAD,
    change,
    chunk,
    exif,
    insert,
    listed,
    needs_exiftool,
    packet,
    photo,
    segment,
    tags,
    worded,
    write,
)

from pyro_kacap.data import read_captions
from pyro_kacap.data.metadata.photo import Metadata, Text
from pyro_kacap.data.sidecars import Neighbourhood
from pyro_kacap.errors import DataError
from pyro_kacap.text.keywords import parse_keywords

FIRST, LATER = "Boats at a quay.", "Skøyter ved kaia."


def sidecar(folder, *properties, **options):
    (path := folder / "a.xmp").write_bytes(packet(*properties, **options))
    return path


@needs_exiftool
@pytest.mark.parametrize(
    ("steps", "newest"),
    [
        ([[f"-XMP:Description={FIRST}", f"-EXIF:ImageDescription={LATER}"]], LATER),
        ([[f"-IPTC:Caption-Abstract={FIRST}"], [f"-XMP:Description={LATER}"]], LATER),
        ([[f"-IPTC:Caption-Abstract={FIRST}", "-IPTCDigest=new"], [f"-XMP:Description={LATER}"]], LATER),
        ([["-IPTC:City=Oslo", f"-XMP:Description={FIRST}", "-IPTCDigest=new"], [f"-Caption-Abstract={LATER}"]], LATER),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "big.tif"])
def test_the_newest_wins_as_in_exiftool(tmp_path, name, steps, newest):
    path = photo(tmp_path / name)
    for step in steps:
        change(path, "-charset", "exif=utf8", *step)
    assert Metadata(path).text("description").text == tags(path, "-MWG:Description")["MWG:Description"] == newest
    assert {text.text for text in Metadata(path).held("description")} == {FIRST, LATER}


@needs_exiftool
@pytest.mark.parametrize("tag", ["XMP:Description", "IPTC:Caption-Abstract", "EXIF:ImageDescription"])
def test_an_edit_in_any_one_block_is_a_persons(tmp_path, tag):
    path = change(photo(tmp_path / "a.jpg", exif=exif(description="SONY DSC")), "-IPTC:City=Oslo")
    write(path, {"description": FIRST})
    assert Metadata(change(path, f"-{tag}=Two boats.")).text("description") == Text("Two boats.", edited=True)


@pytest.mark.parametrize(("source", "newest"), [("person", Text(FIRST, "person")), ("model", Text("Our boats."))])
def test_the_marks_of_versions_that_wrote_only_xmp(tmp_path, source, newest):
    mark = f"kacap:captionSource='{source} {hashlib.sha256(FIRST.encode()).hexdigest()[:16]}'"
    xmp = packet(worded("dc:description", FIRST), attributes=mark)
    metadata = Metadata(photo(tmp_path / "a.jpg", xmp=xmp, exif=exif(description="Our boats.")))
    assert (metadata.text("description"), Text(FIRST, source) in metadata.held("description")) == (newest, True)
    edited = sidecar(tmp_path, worded("dc:description", LATER), attributes=mark)
    assert Metadata(edited).text("description") == Text(LATER, edited=True)


def test_a_copy_in_a_sidecar_has_the_images_mark(tmp_path):
    write(photo(tmp_path / "a.jpg"), {"description": FIRST})
    sidecar(tmp_path, worded("dc:description", FIRST))
    assert [record.source for record in read_captions(tmp_path).records] == ["model"]


@needs_exiftool
@pytest.mark.parametrize("tag", ["EXIF:ImageDescription", "PNG:Description", "IPTC:Caption-Abstract"])
def test_a_pngs_other_places(tmp_path, tag):
    assert Metadata(change(photo(tmp_path / "a.png"), f"-{tag}={LATER}")).text("description") == Text(LATER)


@pytest.mark.parametrize("name", ["a.webp", "a.avif", "a.heic"])
def test_formats_that_are_only_read(tmp_path, name):
    if name == "a.heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    metadata = Metadata(photo(tmp_path / name, exif=exif(description=FIRST), xmp=packet(worded("dc:title", LATER))))
    assert (metadata.text("description"), metadata.text("title")) == (Text(FIRST), Text(LATER))


def test_a_line_break_in_an_attribute(tmp_path):
    assert Metadata(sidecar(tmp_path, attributes="dc:description='a&#xA;b'")).text("description") == Text("a\nb")


@pytest.mark.parametrize(
    "text",
    [
        *("OLYMPUS DIGITAL CAMERA   ", "KODAK Digital Still Camera", "KONICA MINOLTA DIGITAL CAMERA", "SONY DSC"),
        *("SAMSUNG CAMERA PICTURES", "SAMSUNG", "Digital Camera", "MOULTRIE DIGITAL GAME CAMERA", "PENTAX Image"),
        *("<KENOX S630  / Samsung S630>", "Exif_JPEG_420", r"DCIM\100MEDIA\DJI_0042.JPG", "default", "IMG_0042"),
        *("_cuva", "hdr", "dav", "oznorCO", "sdr_HDRB", "btfmdn", "a.jpg", "Processed with VSCO with c1 preset"),
        *("Created with GIMP", '{"sensor": "rear"}', "ImageJ=1.54f\nimages=3", "gain=2\nbinning=1\nexposure=20", "-"),
        *("filter: 0; jpegRotation: 90; brp_mask: 0; module: photo; hw-remosaic: false;", "ACME DIGITAL CAMERA"),
        *("Zorki QX-7", "ZORKI", "QX-7", "Zorki Camera", "Darkroom Pro 2.1"),
    ],
)
def test_boilerplate_is_no_description(tmp_path, text):
    camera = exif(make="Zorki", model="QX-7", software="Darkroom Pro 2.1")
    metadata = Metadata(photo(tmp_path / "a.jpg", exif=camera, xmp=packet(worded("dc:description", text))))
    assert (metadata.text("description"), metadata.held("description")) == (
        None,
        [Text(text.strip(), boilerplate=True)],
    )


@pytest.mark.parametrize(
    "text",
    [
        *("Canon IXUS digital camera", "Old digital camera", "Nikon camera", "A Digital Camera", "Apple", "Camera"),
        *("cat", "Mon", "fish", "dig", "❤️", "1961", "E=mc2 on a blackboard", "Made with love", "GRANDMA", "SHARP"),
        *("Aperio scanner in the lab", "Created with GIMP for the school play", "<b>Boats</b>", "Untitled (Blue)", "a"),
        *("Who: Anna; Where: Zwolle; When: 1961; Why: wedding; at the town hall", "Apple 12", "[Boats at a quay]"),
    ],
)
def test_a_persons_words_are_no_boilerplate(tmp_path, text):
    path = photo(tmp_path / "a.jpg", exif=exif(make="Apple", model="iPhone 12"), xmp=packet(worded("dc:title", text)))
    assert Metadata(path).text("title") == Text(text)


CATEGORIES = '<Categories><Category Assigned="0">Toys<Category Assigned="1">ball</Category></Category></Categories>'
NESTED = (
    "<mwg-kw:Keywords rdf:parseType='Resource'><mwg-kw:Hierarchy><rdf:Bag><rdf:li rdf:parseType='Resource'>"
    "<mwg-kw:Keyword>Toys</mwg-kw:Keyword><mwg-kw:Children><rdf:Bag><rdf:li mwg-kw:Keyword='ball'/></rdf:Bag>"
    "</mwg-kw:Children></rdf:li></rdf:Bag></mwg-kw:Hierarchy></mwg-kw:Keywords>"
)


@pytest.mark.parametrize(
    ("flat", "hierarchy", "keywords"),
    [
        (["Things|Toys|ball"], "", ["ball"]),
        ([], listed("lr:hierarchicalSubject", "Things|Toys|ball"), ["ball"]),
        (["Toys", "ball", "sun"], listed("lr:hierarchicalSubject", "Toys|ball"), ["ball", "sun"]),
        (["darktable", "format", "jpg", "ball"], listed("lr:hierarchicalSubject", "darktable|format|jpg"), ["ball"]),
        (["darktable", "format"], listed("lr:hierarchicalSubject", "darktable|format|jpg", "format"), ["format"]),
        (["darktable", "exported", "ball"], "", ["ball"]),
        (["AC/DC"], listed("digiKam:TagsList", "Bands/AC/DC", "_Digikam_Internal_Tags_/Need Tagging"), ["AC/DC"]),
        (["Toys/ball"], listed("MicrosoftPhoto:LastKeywordXMP", "Toys/ball"), ["ball"]),
        ([], listed("mediapro:CatalogSets", "Toys|ball"), ["ball"]),
        (["Toys"], f"<acdsee:categories><![CDATA[{CATEGORIES}]]></acdsee:categories>", ["ball"]),
        (["Toys"], NESTED, ["ball"]),
        (["Pick Label Accepted", "geotagged", "geo:lat=52.5", "b/w"], "", ["b/w"]),
        (["Rivera, Ana", "ball"], "", ["Rivera, Ana", "ball"]),
    ],
)
def test_keywords_are_a_persons_and_whole(tmp_path, flat, hierarchy, keywords):
    sidecar(tmp_path, listed("dc:subject", *flat), hierarchy)
    assert list(parse_keywords(Neighbourhood().tags(photo(tmp_path / "a.jpg")))) == keywords


@pytest.mark.parametrize(
    ("column", "part", "caption"),
    [(None, "alt-text", FIRST), ("Alt text", "alt-text", FIRST), ("title", "title", LATER)],
)
def test_alt_text_stands_in_for_a_description_and_a_title_only_if_chosen(tmp_path, column, part, caption):
    xmp = packet(worded("Iptc4xmpCore:AltTextAccessibility", FIRST), worded("dc:title", LATER))
    image = photo(tmp_path / "a.jpg", xmp=xmp)
    [record] = read_captions(tmp_path, caption_column=column).records
    assert (record.caption, record.part, record.file) == (caption, part, image)


def test_an_unreadable_file_hides_no_other(tmp_path):
    image = photo(tmp_path / "a.jpg", xmp=b"<x:xmpmeta><rdf", exif=exif(description=FIRST))
    for name in ("a.xmp", "a.json"):
        (tmp_path / name).write_text("{<")
    dataset = read_captions(tmp_path)
    assert ([record.caption for record in dataset.records], len(dataset.problems)) == ([FIRST], 3)
    assert write(tmp_path / "a.jpg.xmp", {"title": LATER}, "model", ["quay"], inherit=Metadata(image)).text("title")
    with pytest.raises(DataError, match=r"a\.xmp is not valid"):
        Metadata(tmp_path / "a.xmp")


def test_a_damaged_chunk_hides_no_other(tmp_path):
    metadata = Metadata(insert(photo(tmp_path / "a.png", exif=exif(description=FIRST)), chunk(b"zTXt", b"Title\0\0?!")))
    assert ("damaged" in metadata.problem, metadata.text("description")) == (True, Text(FIRST))


def oversized(folder, kind):
    items = "<rdf:li>x</rdf:li>"
    many = packet(f"<photoshop:DocumentAncestors><rdf:Bag>{items * 5_000_000}</rdf:Bag></photoshop:DocumentAncestors>")
    camera = exif(description=FIRST)
    if kind == "packed":
        bomb = chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(many))
        return insert(photo(folder / "a.png", exif=camera), bomb)
    if kind == "tiff":
        return photo(folder / "little.tif", description=FIRST, extratags=[(700, 1, len(many), many, True)])
    if kind == "extended":
        head = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + len(many).to_bytes(4)
        pieces = (segment(0xE1, head + i.to_bytes(4) + many[i : i + 65_000]) for i in range(0, len(many), 65_000))
        main = segment(0xE1, XMP_HEAD + packet(attributes=f"xmpNote:HasExtendedXMP='{'A' * 32}'"))
        return insert(photo(folder / "a.jpg", exif=camera), main, *pieces)
    xmp = {
        "elements": lambda: packet("<a/>" * 4_000_000),
        "nested": lambda: packet("<a>" * 20_000 + "</a>" * 20_000),
        "entities": lambda: b'<!DOCTYPE x [<!ENTITY a "aa">]>' + packet("&a;"),
    }[kind]()
    return insert(photo(folder / "a.png", exif=camera), chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp))


@pytest.mark.parametrize("kind", ["packed", "tiff", "extended", "elements", "nested", "entities"])
def test_oversized_xmp_is_refused_quickly_and_exif_is_still_read(tmp_path, kind):
    path = oversized(tmp_path, kind)
    tracemalloc.start()
    start, metadata = time.process_time(), Metadata(path)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (path.name in metadata.problem, metadata.text("description")) == (True, Text(FIRST))
    assert seconds < 5 and peak < 250_000_000
