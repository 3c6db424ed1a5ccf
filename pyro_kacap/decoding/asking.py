"""From what a user asks for to requests: the keywords and facts checked, and the images encoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from pyro_kacap.data import ImageLike
from pyro_kacap.decoding.decoder import Decoder, Request
from pyro_kacap.decoding.posterior import Posterior
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.fields.identity import identities_of
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.known import Facts, parse_facts
from pyro_kacap.text.style import Style


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image as an encoder saw it. It stands for the image with every model that has that encoder."""

    _features: Tensor
    _encoder: str
    _identities: tuple[str, ...] = ()

    @property
    def pooled(self) -> Tensor:
        return self._features[0]


Keywords = str | Iterable[str] | None
Image = ImageLike | EncodedImage
Asked = tuple[Image, Keywords] | tuple[Image, Keywords, Facts]


def requests_for(
    posterior: Posterior, asked: Sequence[Asked], ordered: bool, style: Style, field: str | None
) -> list[Request | KacapError]:
    number, encoders = None if field is None else posterior.field_named(field), posterior.decoder.encoders
    if style.instruction or any(any(facts) for _, _, *facts in asked):
        require_prompts(posterior.decoder)
    # The text comes first, so that too many keywords are refused before any image is encoded.
    waiting: dict[int, tuple[Image, Request]] = {}
    results: dict[int, Request | KacapError] = {}
    for i, (image, typed, *facts) in enumerate(asked):
        try:
            style.check(keywords := parse_keywords(typed), ordered)
            waiting[i] = image, Request(Tensor(), keywords, ordered, style, number, known=parse_facts(*facts or [None]))
        except KacapError as error:
            results[i] = error
    unread = [image for image, _ in waiting.values() if not isinstance(image, EncodedImage)]
    read = iter(encoded(encoders, unread, identified=bool(posterior.fields)))
    for i, (image, request) in waiting.items():
        if isinstance(seen := image if isinstance(image, EncodedImage) else next(read), KacapError):
            results[i] = seen
        elif seen._encoder != encoders.fingerprint:
            results[i] = KacapError("This image was encoded by another encoder; encode it with this model.")
        else:
            results[i] = replace(request, features=seen._features, identities=seen._identities)
    return [results[i] for i in range(len(asked))]


def encoded(
    encoders: Encoders, images: Sequence[ImageLike], identified: bool = True
) -> list[EncodedImage | KacapError]:
    """Only a model with taught fields needs them ``identified``, which takes another pass over each file."""
    if not images:
        return []
    features = encoders.features(images, passing=len(images) > 1)

    def of(row: int) -> EncodedImage | KacapError:
        try:
            identities = identities_of(images[row]) if identified else ()
        except KacapError as error:
            return error
        return EncodedImage(features[[row]][0], encoders.fingerprint, identities)

    return [features.failures.get(row) or of(row) for row in range(len(images))]


def require_prompts(decoder: Decoder) -> None:
    if not decoder.reads_prompts:
        raise KacapError(f"The {decoder.name} decoder cannot read an instruction or facts; run `kacap use vlm` first.")
