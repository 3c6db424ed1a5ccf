"""What a person tells the model about one image."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyro_kacap.errors import DataError

if TYPE_CHECKING:
    from pyro_kacap.data import ImageLike

IDENTITY_LENGTH = 16  # a model knows a taught image by so many characters of its digest
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Feedback:
    """Keywords, a caption that a person wrote or accepted, or both. With no image it is a lesson in style."""

    image: ImageLike | None
    keywords: tuple[str, ...] | str = ()
    caption: str | None = None
    field: str | None = None  # None: the image decides


def field_name(text: str) -> str:
    """In one form, however its spaces and accents were typed."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise DataError(f"A field's name has 1 to {_LONGEST_NAME} printable characters; choose another.")
    return name
