"""What the header of a shop's table says: which texts are a product's, and which belong to which image."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_IMAGE = {"image", "images", "img", "photo", "photos", "picture", "pictures", "media", "thumbnail", "bild", "imagen"}
_ALT = {"alt", "alts", "alttext", "alternativtext", "alternativetext", "altext"}
_ALTERNATIVE = {"alternative", "alternate", "alternatif", "alternativo", "alternatieve", "alternativer"}
_TEXT = {"text", "texts", "texte", "texto", "testo", "tekst"}
_LABEL = {"label", "labels", "lable", "description", "caption"}  # "lable" is Magento 1's spelling
_FILLER = {"product", "src", "source", "url", "urls", "link", "file", "name", "path", "tag", "attribute", "of", "de"}
_STOCK = {"sku", "gtin", "ean", "upc", "inventory", "vendor"}
_PRICE = {"price", "preis", "prix", "precio", "prezzo", "prijs"}


class Pair(NamedTuple):
    image: int
    alt_text: int


def words_of(name: str) -> set[str]:
    """`Image Alt Text (EN)`, `image_alt_text` and `imageAltText` have the same."""
    bare = re.sub(r"\([^()]*\)", " ", name[:200])
    return set(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).casefold()))


def speaks_of_image(name: str) -> bool:
    return not _IMAGE.isdisjoint(words_of(name))


def is_shop(header: Sequence[str], image: int, by_address: bool) -> bool:
    """Its rows are products. An agency's table has prices too, but there the row is the picture, named as a file."""
    names = [words_of(name) for name in header]
    if not by_address and _IMAGE.isdisjoint(names[image]):
        return False
    titled = any(name - {"product"} in ({"name"}, {"title"}) for name in names)
    priced = any(name & _PRICE for name in names)
    handled = any(name - {"url"} == {"handle"} for name in names)
    marked = any(name & _STOCK or name in ({"body"}, {"short", "description"}) for name in names)
    return (marked or priced or (handled and any("position" in name for name in names))) and (by_address or titled)


def alt_text_columns(header: Sequence[str], in_shop: bool) -> list[int]:
    """Outside a shop an image's label is its class. Beside a latitude, "alt" is an altitude."""
    names = [words_of(name) for name in header]
    located = any(name & {"lat", "latitude"} for name in names)

    def is_alt_text(name: set[str]) -> bool:
        if name & (_ALT | _ALTERNATIVE) and name & _TEXT:
            return True
        if name & _ALT:  # "Alt title" is another title, and "Alt image URL" another image
            rest = {word for word in name - _ALT - _IMAGE - {"tag", "attribute"} if not word.isdigit()}
            is_picture = rest & {"url", "src", "file", "link"}
            return not is_picture if name & _IMAGE else not rest and not (located and "alt" in name)
        return in_shop and bool(name & _IMAGE and name & _LABEL)

    found = [i for i, name in enumerate(names) if is_alt_text(name)]
    return [i for i in found if not names[i] & _LABEL] or found


def paired(header: Sequence[str], images: Sequence[int], alt_texts: Sequence[int]) -> list[Pair]:
    """`small_image_label` goes with `small_image`, and `Image Description - 2` with `Image File - 2`."""
    common = (_IMAGE - {"thumbnail", "media"}) | _ALT | _ALTERNATIVE | _TEXT | _LABEL | _FILLER
    image_of = {frozenset(words_of(header[i]) - common): i for i in reversed(images)}
    owners = ((image_of.get(frozenset(words_of(header[i]) - common)), i) for i in alt_texts)
    return [Pair(image, alt_text) for image, alt_text in owners if image is not None]
