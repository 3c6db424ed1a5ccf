"""Damaged files give a result or a clear error, and nothing else."""

import io
import json
import random
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
import tifffile
from metadata_files import chunk, exif, insert, listed, packet, segment, worded, write
from PIL import Image

from pyro_kacap.data import load_image, read_captions
from pyro_kacap.data.catalogues import open_catalogue
from pyro_kacap.data.metadata.containers import picture_digest
from pyro_kacap.errors import KacapError

ROUNDS = 120
SPLINTERS = [b'"', b",", b"\n", b"|", b"_", b". ", b"<", b"&", b"{", b"[", b"]", b"null", b"\xff", b"\0", b"\xff" * 4]
PACKET = packet(worded("dc:description", "A café."), listed("lr:hierarchicalSubject", "Things|cup", "saucer"))
IPTC = b"8BIM\4\4\0\0\0\0\0\x0a\x1c\2\x78\0\5Caf\xe9."
TEXTS = {
    "t.csv": 'Title\nimage,dc.description,keywords\na.jpg,"A ""big"" cat,\nwet.",cat|mat\r\n',
    "t.json": json.dumps([{"image": "a.jpg", "conversations": [{"from": "gpt", "value": "A cat."}]}]),
    "ls.json": json.dumps(
        [
            {
                "data": {"i": "/data/upload/1/a.jpg"},
                "annotations": [{"result": [{"type": "textarea", "value": {"text": ["A."]}}]}],
            }
        ]
    ),
    "a.jpg.json": json.dumps({"description": "A cat.", "tags": ["cat"]}),
    "a.txt": "A cat sits. cat, mat, rug\nA dog\nruns.\nred_ball, sky",
    "a.xmp": PACKET.decode(),
}


def damaged(data, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at, splinter = rng.randrange(len(changed) + 1), rng.choice(SPLINTERS)
            changed[at : at + rng.choice([0, len(splinter), len(splinter), 9])] = splinter
        yield bytes(changed[: rng.choice([None, None, None, rng.randrange(len(data))])])


@pytest.mark.parametrize("name", [*TEXTS, "t.xlsx"])
def test_caption_files(tmp_path, name):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg")
    (book := openpyxl.Workbook()).active.append(["a.jpg", "A cat."])
    book.save(whole := io.BytesIO())
    read = 0
    for data in damaged(TEXTS[name].encode() if name in TEXTS else whole.getvalue(), name):
        (tmp_path / name).write_bytes(data)
        with suppress(KacapError):
            read += bool(read_captions(tmp_path).records)
        if name in ("t.csv", "t.xlsx"):
            with suppress(KacapError):
                catalogue = open_catalogue(tmp_path / name)
                catalogue.write({(0, row, 1): "New." for grid in catalogue.grids for row in grid}, io.BytesIO())
    assert 0 < read < ROUNDS or name == "a.txt"


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "deep.tif"])
def test_images_with_metadata(tmp_path, name):
    file, embedded = tmp_path / name, 0
    if name == "deep.tif":
        tifffile.imwrite(file, np.arange(64, dtype="u2").reshape(4, 4, 4), photometric="rgb")
    else:
        Image.new("RGB", (4, 4), "red").save(file, exif=exif(description="A cup.", make="Zorki"))
    if name == "a.jpg":
        insert(file, segment(0xED, b"Photoshop 3.0\0" + IPTC))
    if name == "a.png":
        insert(file, chunk(b"tEXt", b"Raw profile type iptc\0\niptc\n22\n" + IPTC.hex().encode()))
    write(file, {"description": "A café."}, "model", ["cup", "saucer"])
    for data in damaged(file.read_bytes(), name):
        file.write_bytes(data)
        before = picture_digest(file)
        with suppress(KacapError):
            load_image(file)
        with suppress(KacapError):
            assert write(file, {"description": "New."}, "person").text("description").text == "New."
            embedded += 1
        assert picture_digest(file) == before
    assert 0 < embedded < ROUNDS
