"""A trained model, as a user holds it."""

import copy
import logging
import os
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from statistics import mode
from typing import Any, Self, TypeVar

from torch import Tensor

from pyro_kacap.data import ImageLike, Record
from pyro_kacap.data.text import MAX_TEXT_CHARACTERS, cleaned
from pyro_kacap.decoding import Posterior, Request
from pyro_kacap.decoding.asking import Asked, EncodedImage, Image, Keywords, encoded, requests_for, require_prompts
from pyro_kacap.decoding.examples import features_of
from pyro_kacap.decoding.keywords import expected_keywords
from pyro_kacap.decoding.mending import mended
from pyro_kacap.encoders.devices import resolve_device
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import DataError, KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.fields.field import Facts
from pyro_kacap.guides import CaptionGuide
from pyro_kacap.learning import sharing, starters, storage
from pyro_kacap.learning.fit.training import decoder_for, fit
from pyro_kacap.learning.update.answers import Answered, answered
from pyro_kacap.learning.update.methods import update
from pyro_kacap.learning.update.training import examples_of
from pyro_kacap.models import Batch, CaptionModel
from pyro_kacap.pictures import Pictures
from pyro_kacap.results import Caption, Field, Keyword, Mended, Span, UpdateReport
from pyro_kacap.settings import DEFAULT_STARTER, FitSettings
from pyro_kacap.text.keywords import checked_count, checked_query, checked_terms
from pyro_kacap.text.style import Style

logger = logging.getLogger(__name__)

MAX_BEAM = 64
_REQUESTS_AT_ONCE = 32

Result = TypeVar("Result")


class Captioner:
    """Get one from ``starter``, ``load`` or ``fit``. No method changes it: ``update`` returns a new one."""

    def __init__(self, posterior: Posterior, training: dict[str, Any], report: UpdateReport | None = None) -> None:
        self._posterior, self._decoder, self._encoders = posterior, posterior.decoder, posterior.decoder.encoders
        self._decoder.editable = False  # until the model or the guide is handed out
        self.training = training  # the fit's settings, and its ELBO terms and active counts by epoch
        self.report = report  # what the update that made this model did; None after a fit
        self._answered = Answered(posterior, posterior, {})

    @classmethod
    def starter(cls, decoder: str = DEFAULT_STARTER, *, device: str = "auto") -> "Captioner":
        """A model that ships with kacap: "vlm", "vlm-small" or "mc3"."""
        return cls.load(starters.folder(decoder), device=device)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "auto") -> Self:
        posterior, about = storage.load_model(Path(folder), resolve_device(device))
        try:
            if report := about["update"]:
                report = UpdateReport(**{k: tuple(v) if isinstance(v, list) else v for k, v in report.items()})  # type: ignore[arg-type]
            if (precision := posterior.decoder.encoders.precision) not in (
                known := about["fit"]["precisions"]
            ) and known:
                logger.warning(
                    "The model in %s learned from %s features, but here they are %s; a few captions may differ.",
                    *(folder, " and ".join(known), precision),
                )
            return cls(posterior, about["fit"], report)
        except (KeyError, TypeError, AttributeError) as error:
            raise storage.damaged(Path(folder), error) from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        about = {"fit": self.training, "update": self.report and asdict(self.report)}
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
        device: str = "auto",
        progress: bool = False,
    ) -> "Captioner":
        """Train on captioned images, from nothing or from ``start``. With a ``checkpoint`` folder it can resume.

        The decoder is by default that of ``start``, or else "vlm"; but "mc3" for an encoder or a shape that needs it.
        """
        where, settings = resolve_device(device), settings or FitSettings()
        if start is None:
            kind = decoder_for(settings, None, encoder)
            encoders, settings = kind.encoders_named(encoder, where), replace(settings, decoder=kind.name)
        elif encoder is None or Source.find(encoder).fingerprint == start._encoders.images.fingerprint:
            encoders = Encoders(start._encoders.images, start._encoders.words, where)
        else:
            raise KacapError(f"The current model reads {start.encoder_name}; for {encoder}, fit from scratch.")
        posterior, training = fit(
            records,
            encoders,
            settings,
            None if start is None else start._posterior,
            None if checkpoint is None else Path(checkpoint),
            progress,
        )
        sources = start.training.get("sources", []) if start else []  # their terms bind whatever descends from them
        return cls(storage.as_stored(posterior), training | {"precisions": [encoders.precision], "sources": sources})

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
        """Learn from ``feedback``. Pass what earlier updates learned as ``learned``; a small decoder rehearses it."""
        posterior, report = update(self._answered.before, feedback, learned, method, concentration, seed, progress)
        training = self.training | {"precisions": sorted({*self.training["precisions"], self._encoders.precision})}
        return Captioner(storage.as_stored(posterior), training, report)

    def with_answers(self, feedback: Sequence[Feedback]) -> "Captioner":
        """One whose facts have taken these keywords in, and the words of these captions. That is quick, and unchecked.

        Its wording stays. Its ``update`` starts from the model that had no answers, so give that all the feedback.
        """
        later = copy.copy(self)
        later._answered = answered(self._answered, feedback)
        later._posterior = later._answered.after
        return later

    def caption(
        self,
        image: Image,
        keywords: Keywords = None,
        *,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
        facts: Mapping[str, str] | None = None,
        field: str | None = None,
    ) -> Caption:
        """A caption that contains every keyword as typed, begins with ``prefix``, and has nothing in ``exclude``.

        It is written for the taught ``field`` of that name. Without one, the image decides. ``facts`` are
        what is known of the image, by name, as {"maker": "Berthe Morisot"}. The model sees them, and need not use them.
        """
        style = Style.of(exclude, prefix, max_words, max_chars, instruction)
        return _only(self._captions([(image, keywords, facts)], keep_order, beam, style, field, uncertainty=True))

    def caption_many(
        self,
        requests: Iterable[Asked],
        *,
        keep_order: bool = False,
        beam: int | None = None,
        exclude: Keywords = None,
        prefix: str | None = None,
        max_words: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
        uncertainty: bool = True,
        field: str | None = None,
    ) -> Iterator[Caption | KacapError]:
        """One result for each (image, keywords) or (image, keywords, facts), in order. A bad one yields its error.

        Without ``uncertainty`` no posterior samples are drawn, and that of each of the model's own words is NaN.
        """
        style = Style.of(exclude, prefix, max_words, max_chars, instruction)
        yield from self._captions(requests, keep_order, beam, style, field, uncertainty)

    def preview(
        self,
        image: Image,
        keywords: Keywords = None,
        *,
        beam: int | None = None,
        max_chars: int | None = None,
        instruction: str | None = None,
        facts: Mapping[str, str] | None = None,
        field: str | None = None,
    ) -> Caption:
        """A caption that keeps up with typing: no uncertainties, support or warnings, and no wait for new words."""
        style = Style.of(max_chars=max_chars, instruction=instruction)
        asked = [(image, keywords, facts)]
        return _only(self._captions(asked, False, beam, style, field, uncertainty=False, quick=True))

    def sample(
        self,
        image: Image,
        keywords: Keywords = None,
        *,
        count: int = 5,
        keep_order: bool = False,
        seed: int = 0,
        field: str | None = None,
    ) -> list[str]:
        """Captions drawn from the posterior predictive distribution. Each contains the keywords."""
        return self._posterior.sample(self._request((image, keywords), field, keep_order), count, seed)

    def suggest_keywords(self, image: Image, count: int = 8, *, field: str | None = None) -> list[str]:
        """The keywords that the model expects for the image, likeliest first."""
        return self._posterior.suggest_keywords(self._request((image, None), field), count)

    def keywords(
        self, image: Image, count: int = 8, *, terms: Iterable[str] | None = None, field: str | None = None
    ) -> tuple[Keyword, ...]:
        """Those that it expects, or those of the controlled ``terms`` that suit the image, best supported first."""
        count, listed = checked_count(count), None if terms is None else checked_terms(terms)
        return expected_keywords(self._posterior.judge(self._request((image, None), field)), count, listed)

    def check(self, image: Image, caption: str, *, field: str | None = None) -> Caption:
        """A caption that exists already, whoever wrote it, with its words' support and its confidence."""
        if len(caption) > MAX_TEXT_CHARACTERS:
            raise DataError(f"A caption to check has at most {MAX_TEXT_CHARACTERS:,} characters; shorten it.")
        return self._posterior.check(self._request((image, None), field), cleaned(caption))

    def mend(self, image: Image, caption: str, span: Span, *, field: str | None = None) -> tuple[Mended, ...]:
        """The caption with likelier words in place of the one at ``span``, best first, and then without it."""
        if len(caption) > MAX_TEXT_CHARACTERS or not 0 <= span[0] < span[1] <= len(caption):
            raise DataError(f"A word to mend lies within a caption of up to {MAX_TEXT_CHARACTERS:,} characters.")
        return mended(self._posterior.judge(self._request((image, None), field)), caption, span)

    def meaning(self, text: str) -> Tensor:
        """SigLIP's unit vector, to be compared with ``Pictures.vectors`` of the same ``meaning_space``."""
        return self._encoders.sentences([checked_query(text)])[0]

    @property
    def meaning_space(self) -> str:
        return self._encoders.words.fingerprint

    def pictures(self, files: Iterable[str | os.PathLike[str]], *, progress: bool = False) -> Pictures:
        """To be searched by what they show. An image is read once, and needs no caption."""
        return Pictures(self._encoders, files, progress)

    def encode(self, image: ImageLike) -> EncodedImage:
        """For an image that is captioned again and again: its file is then read once."""
        return _only(encoded(self._encoders, [image]))

    def encode_many(self, images: Sequence[ImageLike]) -> list[EncodedImage | KacapError]:
        """Side by side, which is faster. A bad one gives its error."""
        return encoded(self._encoders, images)

    def given(self, values: Mapping[str, Tensor]) -> "Captioner":
        """A copy in which the named latent sites have these values, and no uncertainty."""
        posterior = self._posterior.copy()
        posterior.decoder.guide.fix(values)
        return Captioner(posterior, self.training, self.report)

    @property
    def fields(self) -> tuple[Field, ...]:
        """Those that updates taught, oldest first."""
        return tuple(map(self._posterior.summary, self._posterior.fields))

    def field_of(self, image: Image) -> str | None:
        """The taught field that the image's captions are written for, if any."""
        request = self._request((image, None), None)
        field = self._posterior.fields.get(self._posterior.field_of(request))
        return field.name if field else None

    def rename_field(self, old: str, new: str) -> "Captioner":
        return self._with(sharing.renamed(self._posterior, self._posterior.field_named(old), new))

    def set_field(self, name: str, *, instruction: str | None = None, max_chars: int | None = None) -> "Captioner":
        """Keep an instruction or a limit with a field, taught or not. ``None`` leaves one; "" or 0 removes it."""
        if instruction:
            require_prompts(self._decoder)
        return self._with(sharing.with_settings(self._posterior, name, instruction, max_chars))

    def drop_field(self, name: str) -> "Captioner":
        return self._with(sharing.without(self._posterior, self._posterior.field_named(name)))

    def export_field(self, name: str, file: str | os.PathLike[str]) -> None:
        """Write what the field learned, with its taught captions and keywords and no image, to a new file."""
        sharing.write(Path(file), self._posterior, self._posterior.field_named(name), self.training)

    def import_field(self, file: str | os.PathLike[str], name: str | None = None) -> "Captioner":
        """Add a field that was exported from a descendant of the same fitted model, by default under its own name."""
        return self._with(sharing.read(Path(file), self._posterior, name, self.training))

    @property
    def model(self) -> CaptionModel:
        """The Pyro model. It and the guide take one argument, from ``batch``. Captions follow any change to them."""
        self._decoder.editable = True
        return self._decoder.model

    @property
    def guide(self) -> CaptionGuide:
        self._decoder.editable = True
        return self._decoder.guide

    @property
    def facts(self) -> dict[str, Facts]:
        """By the name of each field that has them: its ``words``, and the Pyro ``model`` and ``guide`` of those."""
        return {field.name: field.facts for field in self._posterior.fields.values() if field.facts}

    @property
    def encoder_name(self) -> str:
        return self._encoders.images.name

    @property
    def capitalizes(self) -> bool:
        """Whether its sentences begin with a capital."""
        return self._posterior.capitalized

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """What each action of the ``caption`` site writes, special tokens first."""
        return self._decoder.vocabulary

    def active_counts(self) -> dict[str, int]:
        """The active members of each bank."""
        return self._decoder.guide.active_counts()

    def batch(self, captioned: Sequence[Feedback], *, total: int | None = None) -> Batch:
        """Captioned images as data for ``model`` and ``guide``, in the field that most of them belong to.

        They stand for a data set of ``total`` captions, by default themselves.
        """
        if not captioned or not all(item.caption for item in captioned):
            raise KacapError("A batch needs at least one image, and a caption for each.")
        if total is not None and (not isinstance(total, Integral) or total < len(captioned)):
            raise KacapError(
                f"A data set holds its batch, so total is a whole number from {len(captioned)}, not {total}."
            )
        examples = examples_of(captioned, self._posterior, progress=False)
        posterior = self._posterior
        field = mode(
            sorted(
                posterior.field_named(item.field) if item.field else posterior.router.field_of(features, [e.identity])
                for item, e, features in zip(captioned, examples, features_of(examples), strict=True)
            )
        )
        batcher = self._decoder.field_batcher(examples, 0.0, posterior.fields.get(field))
        batch = batcher(examples, int(total or len(examples)), random.Random(0), field)
        return batch.to(self._encoders.device)

    def _with(self, posterior: Posterior) -> "Captioner":
        return Captioner(storage.as_stored(posterior), self.training)

    def _captions(
        self,
        requests: Iterable[Asked],
        ordered: bool,
        beam: int | None,
        style: Style,
        field: str | None,
        uncertainty: bool,
        quick: bool = False,
    ) -> Iterator[Caption | KacapError]:
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise KacapError(f"The beam's width lies between 1 and {MAX_BEAM}, not {beam}.")
        remaining = iter(requests)
        while chunk := list(islice(remaining, _REQUESTS_AT_ONCE)):
            prepared = requests_for(self._posterior, chunk, ordered, style, field)
            good = [request for request in prepared if isinstance(request, Request)]
            captions = iter(self._posterior.caption(good, beam, uncertainty=uncertainty, quick=quick))
            yield from (item if isinstance(item, KacapError) else next(captions) for item in prepared)

    def _request(self, asked: Asked, field: str | None, ordered: bool = False) -> Request:
        return _only(requests_for(self._posterior, [asked], ordered, Style(), field))


def _only(results: Iterable[Result | KacapError]) -> Result:
    [result] = results
    if isinstance(result, KacapError):
        raise result
    return result
