"""What a person tells the model about one image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyro_kacap.data import ImageLike


@dataclass(frozen=True)
class Feedback:
    """Keywords, a caption that a person wrote or accepted, or both."""

    image: ImageLike
    keywords: tuple[str, ...] | str = ()
    caption: str | None = None
