"""Small images and XMP packets for the tests of metadata, and ExifTool as the judge of them."""

import io
import json
import shutil
import subprocess
import zlib
from xml.sax.saxutils import escape

import numpy as np
import pytest
import tifffile
from PIL import Image

from pyro_kacap.data.metadata.photo import Metadata
from pyro_kacap.data.metadata.xmp import NAMESPACES

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")

PIXELS = np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8)
TIFFS = {"little.tif": {"byteorder": "<"}, "big.tif": {"byteorder": ">"}, "bigtiff.tif": {"bigtiff": True}}
XMP_HEAD = b"http://ns.adobe.com/xap/1.0/\0"


def photo(path, **options):
    if path.name in TIFFS:
        tifffile.imwrite(path, PIXELS, **{"metadata": None, **TIFFS[path.name], **options})
    else:
        Image.fromarray(PIXELS).save(path, **options)
    return path


def exif(**tags):
    block = Image.Exif()
    numbers = {"description": 270, "make": 271, "model": 272, "software": 305}
    block.update({numbers[name]: value for name, value in tags.items()})
    return block.tobytes()


def packet(*properties, attributes=""):
    declared = "".join(f' xmlns:{prefix}="{namespace}"' for prefix, namespace in NAMESPACES.items())
    holder = f"<rdf:Description rdf:about='' {attributes}>{''.join(properties)}</rdf:Description>"
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF{declared}>{holder}</rdf:RDF></x:xmpmeta>'.encode()


def listed(name, *items):
    return f"<{name}><rdf:Bag>{''.join(f'<rdf:li>{escape(item)}</rdf:li>' for item in items)}</rdf:Bag></{name}>"


def worded(name, text):
    return f"<{name}><rdf:Alt><rdf:li xml:lang='x-default'>{escape(text)}</rdf:li></rdf:Alt></{name}>"


def segment(kind, body):
    return bytes([0xFF, kind]) + (len(body) + 2).to_bytes(2) + body


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def insert(path, *pieces):
    """After a JPEG's JFIF segment, or a PNG's header."""
    data, place = path.read_bytes(), 33 if path.suffix == ".png" else 20
    path.write_bytes(data[:place] + b"".join(pieces) + data[place:])
    return path


def write(path, texts, source="model", *keywords, **options):
    Metadata(path).write(out := io.BytesIO(), texts, source, *keywords, **options)
    path.write_bytes(out.getvalue())
    return Metadata(path)


def change(path, *arguments):
    subprocess.run(["exiftool", "-q", "-m", "-overwrite_original", *arguments, path], check=True)
    return path


def tags(path, *arguments):
    command = [
        "exiftool",
        "-j",
        "-G1",
        "-a",
        "-b",
        "-struct",
        "-charset",
        "exif=utf8",
        "--System:all",
        *arguments,
        path,
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]


def warnings(path):
    command = ["exiftool", "-validate", "-warning", "-error", "-a", "-s", path]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    return {line for line in lines if not line.startswith("Validate")}
