"""A trained model, as a user holds it."""

import logging
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import torch

from pyro_kacap import decoding, settings, storage
from pyro_kacap.data import ImageLike, Record
from pyro_kacap.devices import resolve_device
from pyro_kacap.encoders import Encoders, Source
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.guides import CaptionGuide
from pyro_kacap.learning import fitting, lessons, updating
from pyro_kacap.learning.examples import Example
from pyro_kacap.learning.makers import batch_maker
from pyro_kacap.models import Batch, CaptionModel
from pyro_kacap.posterior import Posterior
from pyro_kacap.results import Caption, UpdateReport
from pyro_kacap.settings import FitSettings
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.style import Style

logger = logging.getLogger(__name__)

MAX_BEAM = 64
_REQUESTS_AT_ONCE = 32

Keywords = str | Iterable[str] | None


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image as an encoder saw it. It stands for the image with every model that has that encoder."""

    _features: torch.Tensor
    _encoder: str

    @property
    def pooled(self) -> torch.Tensor:
        return self._features[0]


class Captioner:
    """Get one from ``starter``, ``load`` or ``fit``. No method changes it: ``update`` returns a new one."""

    def __init__(
        self, posterior: Posterior, encoders: Encoders, training: dict[str, Any], report: UpdateReport | None = None
    ) -> None:
        self._posterior, self._encoders = posterior, encoders
        self._draws: decoding.Draws | None = decoding.Draws(posterior)
        self.training = training  # the fit's settings, and its ELBO terms and active counts by epoch
        self.report = report  # what the update that made this model did; None after a fit

    @classmethod
    def starter(cls, *, device: str = "cpu") -> "Captioner":
        """The model that ships with kacap."""
        return cls.load(settings.STARTER_FOLDER, device=device)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "cpu") -> Self:
        where = resolve_device(device)
        posterior, about = storage.load_model(Path(folder))
        try:
            encoders = Encoders(Source(**about["image_encoder"]), Source(**about["word_encoder"]), where)
            report = about["update"] and UpdateReport(
                **{**about["update"], **{k: tuple(about["update"].get(k, ())) for k in ("new_words", "elbo_terms")}}
            )
            if encoders.precision not in (known := about["fit"]["precisions"]):
                logger.warning(
                    "The model in %s learned from %s features, but here they are %s; a few captions may differ.",
                    *(folder, " and ".join(known), encoders.precision),
                )
            return cls(posterior.to(where), encoders, about["fit"], report)
        except (KeyError, TypeError) as error:
            raise storage.damaged(Path(folder), error) from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        about = {
            "image_encoder": asdict(self._encoders.images),
            "word_encoder": asdict(self._encoders.words),
            "fit": self.training,
            "update": self.report and asdict(self.report),
        }
        storage.save_model(Path(folder), self._posterior, about)

    @classmethod
    def fit(
        cls,
        records: Sequence[Record],
        *,
        encoder: str | None = None,
        settings: FitSettings | None = None,
        start: "Captioner | None" = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        progress: bool = False,
    ) -> "Captioner":
        """Train on captioned images, from nothing or from ``start``. With a ``checkpoint`` folder it can resume."""
        where = resolve_device(device)
        if start is None:
            encoders = Encoders.named(encoder, where)
        elif encoder is None or Source.find(encoder).fingerprint == start._encoders.images.fingerprint:
            encoders = Encoders(start._encoders.images, start._encoders.words, where)
        else:
            raise KacapError(f"The current model reads {start.encoder_name}; to use {encoder}, fit from scratch.")
        posterior, training = fitting.fit(
            records,
            encoders,
            settings or FitSettings(),
            None if start is None else start._posterior,
            None if checkpoint is None else Path(checkpoint),
            progress,
        )
        return cls(storage.as_stored(posterior), encoders, training | {"precisions": [encoders.precision]})

    def update(
        self,
        feedback: Sequence[Feedback],
        *,
        learned: Sequence[Feedback] = (),
        method: str = "grow",
        concentration: float | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> "Captioner":
        """Learn from ``feedback``. Pass what earlier updates learned as ``learned``, so that it is rehearsed."""
        posterior, report = updating.update(self._posterior, self._encoders, feedback, learned, method, seed, progress)
        training = self.training | {"precisions": sorted({*self.training["precisions"], self._encoders.precision})}
        return Captioner(storage.as_stored(posterior), self._encoders, training, report)

    def caption(
        self,
        image: ImageLike | EncodedImage,
        keywords: Keywords = None,
        *,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
    ) -> Caption:
        """A caption that contains every keyword as typed, begins with ``prefix``, and has nothing in ``exclude``."""
        [result] = self.caption_many(
            [(image, keywords)], keep_order=keep_order, beam=beam, exclude=exclude, prefix=prefix, max_words=max_words
        )
        if isinstance(result, KacapError):
            raise result
        return result

    def caption_many(
        self,
        requests: Iterable[tuple[ImageLike | EncodedImage, Keywords]],
        *,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        uncertainty: bool = True,
    ) -> Iterator[Caption | KacapError]:
        """One result for each (image, keywords), in order. A bad image or keyword list yields its error.

        Without ``uncertainty`` no posterior samples are drawn, and that of each of the model's own words is NaN.
        """
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise KacapError(f"The beam's width lies between 1 and {MAX_BEAM}, not {beam}.")
        remaining, style = iter(requests), Style.of(exclude, prefix, max_words)
        while chunk := list(islice(remaining, _REQUESTS_AT_ONCE)):
            prepared = self._requests(chunk, keep_order, style)
            good = [request for request in prepared if isinstance(request, decoding.Request)]
            captions = iter(
                decoding.describe(self._posterior, self._encoders.meanings, good, beam, self._draws, uncertainty)
            )
            yield from (item if isinstance(item, KacapError) else next(captions) for item in prepared)

    def sample(
        self,
        image: ImageLike | EncodedImage,
        keywords: Keywords = None,
        *,
        count: int = 5,
        keep_order: bool = False,
        seed: int = 0,
    ) -> list[str]:
        """Captions drawn from the posterior predictive distribution. Each contains the keywords."""
        [request] = self._requests([(image, keywords)], keep_order, Style())
        if isinstance(request, KacapError):
            raise request
        return decoding.sample(self._posterior, self._encoders.meanings, request, count, seed)

    def encode(self, image: ImageLike) -> EncodedImage:
        """For an image that is captioned again and again: its file is then read once."""
        return EncodedImage(self._encoders.features([image]).complete()[[0]][0], self._encoders.images.fingerprint)

    def preview(
        self, image: ImageLike | EncodedImage, keywords: Keywords = None, *, beam: int | None = None
    ) -> Caption:
        """A caption that keeps up with typing: no uncertainties or warnings, and no wait to encode unseen words."""
        known, width = self._encoders.encoded_words, self._posterior.network.architecture.meaning_width

        def meanings(words: Sequence[str]) -> torch.Tensor:
            return torch.cat([self._encoders.meanings([w]) if known([w]) else torch.zeros(1, width) for w in words])

        request = self._request(image, keywords)
        [caption] = decoding.describe(self._posterior, meanings, [request], beam, self._draws, False, False)
        if isinstance(caption, KacapError):
            raise caption
        return caption

    def suggest_keywords(self, image: ImageLike | EncodedImage, count: int = 8) -> list[str]:
        """The keywords that the model expects for the image, likeliest first."""
        return decoding.suggestions(self._draws or decoding.Draws(self._posterior), self._request(image), count)

    def active_counts(self) -> dict[str, int]:
        """The active members of each bank."""
        return self._posterior.guide.active_counts()

    def _request(self, image: ImageLike | EncodedImage, keywords: Keywords = None) -> decoding.Request:
        [request] = self._requests([(image, keywords)], False, Style())
        if isinstance(request, KacapError):
            raise request
        return request

    @property
    def model(self) -> CaptionModel:
        """The Pyro model. It and the guide take one argument, from ``batch``."""
        self._draws = None  # the caller may now change the weights
        return self._posterior.model

    @property
    def guide(self) -> CaptionGuide:
        self._draws = None
        return self._posterior.guide

    @property
    def encoder_name(self) -> str:
        return self._encoders.images.name

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """What each action of the ``caption`` site writes, special tokens first."""
        return self._posterior.vocabulary.spellings

    def batch(self, captioned: Sequence[Feedback]) -> Batch:
        """Captioned images as data for ``model`` and ``guide``, in the field that most of them belong to."""
        if not captioned or not all(item.caption for item in captioned):
            raise KacapError("A batch needs at least one image, and a caption for each.")
        posterior, items = self._posterior, lessons.prepare(captioned, self._encoders, progress=False)
        examples = [Example.of(0, item.caption, item.keywords, posterior.vocabulary) for item in items]
        maker = batch_maker(posterior, examples, unaided=0.0)
        field = int(posterior.atlas.locate(lessons.pooled(items))[0].mode().values)
        features = torch.stack([item.features for item in items])
        return maker.batch(examples, features, len(examples), random.Random(0), field).to(posterior.device)

    def _requests(
        self, chunk: list[tuple[ImageLike | EncodedImage, Keywords]], ordered: bool, style: Style
    ) -> list[decoding.Request | KacapError]:
        # Keywords come first, so that too many are refused before any image is encoded.
        parsed: dict[int, tuple[str, ...]] = {}
        results: dict[int, decoding.Request | KacapError] = {}
        for i, (_, keywords) in enumerate(chunk):
            try:
                style.check(clean := parse_keywords(keywords), ordered)
                if isinstance(image := chunk[i][0], EncodedImage):
                    results[i] = decoding.Request(image._features, clean, ordered, style)
                else:
                    parsed[i] = clean
            except KacapError as error:
                results[i] = error
        features = self._encoders.features([chunk[i][0] for i in parsed])  # type: ignore[misc]
        for row, (i, keywords) in enumerate(parsed.items()):
            results[i] = features.failures.get(row) or decoding.Request(features[[row]][0], keywords, ordered, style)
        return [results[i] for i in range(len(chunk))]
