"""Telling a file's kind from its first bytes, since names are often wrong or have no extension."""

import re

HEAD_BYTES = 132

_HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
# Old scanners leave out the preamble and begin with the first element of group 0002 or 0008.
_DICOM = re.compile(rb".{128}DICM|[\x02\x08]\x00[\x00\x01\x05\x08\x16]\x00([A-Z]{2}|.\x00\x00\x00)", re.DOTALL)
_COMMON = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II\*\x00|MM\x00\*|RIFF....WEBP", re.DOTALL)


def is_heic(head: bytes) -> bool:
    return bool(_HEIC.match(head)) and b"avif" not in head[:40]


def is_dicom(head: bytes) -> bool:
    return bool(_DICOM.match(head))


def is_image(head: bytes) -> bool:
    return bool(_COMMON.match(head)) or is_heic(head) or is_dicom(head)
