"""What cameras and programs write where a person's description belongs. Photo libraries copy it into XMP."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pyro_kacap.data.discovery import has_image_suffix

_BRANDS = (
    "agfa agfaphoto aiptek benq browning bushnell canon casio concord dji eastman epson fuji fujifilm ge gopro hitachi "
    "hp huawei jvc kodak konica kyocera leica lg medion minolta moultrie nikon nokia olympus om panasonic pentax "
    "polaroid praktica reconyx ricoh rollei samsung sanyo sharp sigma sony techwin toshiba traveler vivitar yashica"
)
_CAMERA_WORDS = "digital still stillcamera camera cam dsc csc picture pictures image photo game trail imaging video"
_PROGRAMS = (
    "acd|adobe|affinity|camscanner|canva|dxo|focos|gimp|google|graphicconverter|hipstamatic|imlib|inkscape|lensa|matlab"
    "|moldiv|paint\\.net|photoshop|picasa|picsart|pixlr|rawtherapee|rni|snapseed|the gimp|vsco"
)
_STOCK_PHRASES = re.compile(
    r"default|untitled([ -]?\d+)?|binary comment|charset=\S+|applemark|hellomoto|my beautiful picture|picasa|dcf \d\.\d"
    r"|exif_jpeg_\w+|lead technologies inc.*|creator: gd-jpeg.*|autosave-file vom d-lab.*|dvc [\d.]+ hdmi"
    r"|maker:.*,date:.*|<(samsung|digimax|kenox|vluu)\b[^<>]*>|([a-z]:)?[\\/]?dcim([\\/\d]\S*)?|\d{3}(media|gopro)"
    rf"|(created|processed|made|edited|shot|scanned|generated|(file )?written) (with|by|using|in) ({_PROGRAMS})"
    r"(cam)?( (?!and\b|of\b|for\b|from\b|in\b|at\b)[\w.®]+){0,5}"
    r"|_?(img|dsc[fn]?|pxl|dji|gopr|sam|imgp|pict|cimg|mvimg|mg|scan)[-_]?\d{4}[\w~-]*|p[\dabc]\d{6}"
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\0-/:-@\[-`{-\x7f\ufffd]*",
    re.IGNORECASE,
)
# Phones name the shooting mode, as in "dav", "btfhdr", "oznorWO" or "sdr_HDRB". Letter case tells "nor" from "Nor".
_MODES = "nor|dav|cof|sdr|hdr|edf|mde|btf|btr|bsh|bdr|bty|bhdp|fbt|rbt|ptr|qrf|rpt|mdn|mon|rem|shbty|dig"
_MODE = re.compile(rf"(oz|front|r|f(?=rem|sh|hdr))?({_MODES})+(pl)?([A-Z]{{2,}}|_[A-Za-z]+)*|_[a-z]{{3,6}}|burst|smart")
_WORDS_LIKE_MODES = ("dig", "rem")
_DATA = re.compile(
    r"\{\s*[\"'].*|\[\s*\{.*|<\?xml.*|<(ome|metadata|\w+ xmlns)\b.*|(imagej|scifio)=.*|shape=\(.*"
    r"|aperio [^\n]*\bv\d.*|aperio image.*|(\[[^\]\n]+\]\s+)?([\w.]+ ?=[^\n]*(\n\s*|$)){3}.*"
    r"|((?-i:[a-z])[\w-]*: ?[^;\s]* ?;\s*){4}.*",
    re.IGNORECASE | re.DOTALL,
)
_NO_BRANDS = ("a", "my", "our", "the", "old", "new")
_LONGEST = 200  # characters of boilerplate that is not data


def is_programs_data(text: str) -> bool:
    """JSON, XML or settings, as ImageJ, OME, Aperio, tifffile and instruments write them."""
    return bool(_DATA.fullmatch(text[:1_000]))


def is_boilerplate(text: str, makers: Sequence[str] = (), file_name: str = "") -> bool:
    """``makers`` are the camera's make and model and the program, as the file names them. In doubt, say no."""
    if is_programs_data(text):
        return True
    if len(text) > _LONGEST:
        return False
    text = " ".join(text.split())
    is_mode = _MODE.fullmatch(text) and text not in _WORDS_LIKE_MODES
    is_file_name = text.lower() == file_name.lower() or (" " not in text and has_image_suffix(text))
    return bool(is_mode or is_file_name or _STOCK_PHRASES.fullmatch(text) or _names_the_maker(text, makers))


def _names_the_maker(text: str, makers: Sequence[str]) -> bool:
    """As "SONY DSC" does. "Canon IXUS digital camera" and "Apple" are a person's words."""
    words, names = _words(text), [_words(maker[:_LONGEST]) for maker in makers[:10]]
    own = {word for name in names for word in name}
    if "huawei" in own and re.fullmatch(r"[b-df-hj-np-tv-xz]{3,8}", text):  # a mode that is not listed
        return True
    if len(words) > 1 and words in (*names, *(make + model for make, model in pairwise(names))):
        return True
    if not words or any(word.isalpha() and word.islower() for word in text.split()):  # cameras use capitals
        return False
    rest = {word for word in words if word not in _CAMERA_WORDS.split()}
    is_brand, in_capitals = rest <= {*own, *_BRANDS.split()}, text.split()[0].isupper()
    if rest == {*words}:  # a name alone
        return in_capitals and (rest <= own or words == ["samsung"])
    if "digital" in words and words[-1].endswith(("camera", "image")):
        return is_brand or (in_capitals and len(rest) == 1 and rest.isdisjoint(_NO_BRANDS))
    return bool(rest) and is_brand and (in_capitals or rest <= own)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
