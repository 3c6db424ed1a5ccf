"""What kacap asks of a decoder. Only text and image features cross this boundary."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pyro_kacap.decoding.examples import Example
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import CaptionGuide, inherit
from pyro_kacap.models import Bank, Batch, CaptionModel, Latents, Network, Tempering
from pyro_kacap.models.support import SMALL, Evidence, Weights
from pyro_kacap.settings import DECODERS, FitSettings
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.known import Fact
from pyro_kacap.text.style import Style

POSTERIOR_SAMPLES = 8  # J of Eq. 19
NOT_PREFERRED = 6.0  # nats
_RAREST = -12.0  # nats
_MOST_CACHED = 12  # a few things for each of a few fields

Value = TypeVar("Value")


@dataclass(frozen=True)
class Request:
    features: Tensor  # (image tokens, feature width); token 0 is the pooled image
    keywords: tuple[str, ...] = ()
    ordered: bool = False
    style: Style = field(default_factory=Style)
    field: int | None = None  # None: the router decides
    preferred: frozenset[str] | None = None  # if given, every other content word is discouraged
    identities: tuple[str, ...] = ()  # under which the image may have been taught
    known: tuple[Fact, ...] = ()  # from a catalogue
    added: int = 0  # so many of the keywords, the last ones, are a field's facts and not the user's

    @property
    def pending(self) -> tuple[str, ...]:
        return self.style.still_to_place(self.keywords, self.ordered)

    @property
    def seen(self) -> list[Fact]:
        return [fact for fact in self.known if not fact.why_unseen]

    @property
    def given_words(self) -> int:
        return sum(len(text.split()) for text in (self.style.prefix, *self.pending))

    @property
    def room(self) -> int | None:
        """How many words the user's limit leaves beside the prefix and the keywords."""
        return None if self.style.max_words is None else self.style.max_words - self.given_words


class Search(NamedTuple):
    """How to caption some requests of one field."""

    field: int
    longest: int  # the usual limit on the words and marks around the keywords
    length_exponent: float = 1.0  # captions are ranked by their log-probability over their length to this power
    beam: int | None = None  # None: the decoder's own choice
    measured: int = 0  # so many of each request's captions get uncertainties
    quick: bool = False  # do not wait for anything that a caption can do without
    noise: torch.Generator | None = None  # draw the weights and every choice with this, and do not search
    taught: TaughtField | None = None  # the field itself, unless it is the fitted one
    closed: bool = False  # its captions end with a full stop
    settled: Callable[[list["Piece"]], object] | None = None  # hears the first words of a single request's caption


class Piece(NamedTuple):
    text: str  # a word, a mark, or a whole keyword
    keyword: bool
    stage: int  # the pass of the network that wrote it; 0 if it was there before the first
    uncertainty: float = math.nan  # Eq. 19, over its largest possible value


class KeywordScores(NamedTuple):
    words: Vocabulary
    likelihood: Tensor  # (words,): ln p(keyword | image)
    fit: Tensor  # (words,): how much better a word suits this image than an average one; 0 where it is unknown


class Recipe(NamedTuple):
    """How much training suits a decoder."""

    defaults: Mapping[str, Any] = {}  # in place of those of ``FitSettings``
    meaningless: tuple[str, ...] = ()  # settings that it refuses
    fit_steps: int = 2_500  # about so many, unless the user gives the epochs
    fewest_epochs: int = 3
    update_batch: int = 32
    characters_at_once: float = math.inf  # a batch of longer captions goes through the network in parts
    autocast: bool = True  # to bfloat16, where the CPU has it. Around packed weights that only costs time and memory
    update_pace: float = 1.0  # scales an update's steps
    update_rate: float = 1e-2
    update_unaided: float = 0.9  # the share of captions without keywords; the rest keep new units in practice with them
    update_mask_step: float = 0.3  # how far a mask's logit can move in one step
    most_woken: Mapping[str, int] = {"units": 128, "tokens": 4}  # in each layer
    support: Weights = SMALL

    def unusable(self, given: FitSettings) -> list[str]:
        return [name for name in self.meaningless if getattr(given, name) and not given.left_out(name)]

    def settings(self, given: FitSettings) -> FitSettings:
        if names := self.unusable(given):
            raise KacapError(f"This decoder has no setting {' or '.join(names)}; leave that out, or choose mc3.")
        return given.with_defaults(self.defaults)


class Batcher(Protocol):
    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> Batch: ...


class Decoder(ABC):
    """A model and its guide, a batch from examples, a search, and growth. ``settings.DECODERS`` lists them."""

    name: ClassVar[str]
    stored_names: ClassVar[dict[str, str]]  # each network tensor's name in a saved model, and its attribute
    recipe: ClassVar[Recipe] = Recipe()
    growth: ClassVar[str] = "pyro_kacap.learning.update.stages:grow"  # how it learns a field
    reads_facts: ClassVar[bool] = False  # its search uses each field's facts, so they are kept up with its lesson
    reads_prompts: ClassVar[bool] = False  # an instruction, and what a catalogue knows

    def __init__(self, model: CaptionModel, guide: CaptionGuide, encoders: Encoders) -> None:
        self.model, self.guide, self.encoders = model.to(encoders.device), guide.to(encoders.device), encoders
        self.network: Any = model.network
        self.editable = True  # someone may change the weights between two captions
        self._cache: dict[tuple[str, int], Any] = {}
        self._checksum = b""

    @classmethod
    def encoders_named(cls, name: str | None, device: torch.device) -> Encoders:
        return Encoders.named(name, device)

    @classmethod
    @abstractmethod
    def new_network(
        cls,
        corpus: Sequence[Example],
        router: Router,
        encoders: Encoders,
        settings: FitSettings,
        start: "Decoder | None",
        progress: bool,
    ) -> Network:
        """The network that a fit on ``corpus`` begins with. From ``start``, it must have that one's banks."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """What ``empty_network`` needs, as JSON."""

    @classmethod
    @abstractmethod
    def empty_network(cls, description: dict[str, Any], encoders: Encoders) -> Network:
        """A network for stored tensors to be loaded into."""

    @abstractmethod
    def batcher(self, corpus: Sequence[Example], unaided: float) -> Batcher:
        """``unaided`` is the share of captions that are shown with no keywords."""

    @abstractmethod
    def search(self, requests: Sequence[Request], search: Search) -> list[list[list[Piece]]]:
        """Each request's captions after its prefix, best first, all with every pending keyword."""

    def grown(
        self, examples: Sequence[Example], field: int, tempering: Tempering, wake: dict[str, int], progress: bool
    ) -> Self:
        """A decoder whose prior is this one's guide, with room to learn ``examples`` in ``field``."""
        pair = inherit(self.model, self.guide, self.network, tempering, field=field, wake=wake, words=())
        return type(self)(*pair, self.encoders)

    def field_batcher(self, corpus: Sequence[Example], unaided: float, field: TaughtField | None) -> Batcher:
        """For a decoder that reads what the field was taught."""
        return self.batcher(corpus, unaided)

    def learning(self) -> AbstractContextManager:
        """Within it the same images come again and again."""
        return nullcontext()

    @classmethod
    def stand_in(cls, encoders: Encoders, words: Sequence[str], shape: Sequence[int]) -> np.ndarray:
        """Features for a sentence that has no image, from its content words."""
        raise KacapError(f"The {cls.name} decoder cannot learn from sentences without images; run `kacap use vlm`.")

    def keyword_scores(self, features: Tensor, field: int) -> KeywordScores | None:
        """What suggestions and warnings are made from. A decoder without these gives none."""
        return None

    def evidence(self, request: Request, texts: Sequence[Sequence[str]], alone: bool, lifted: bool) -> list[Evidence]:
        """For each content word of the ``texts``, which are a caption's tokens, or keywords that stand ``alone``.

        Unless it is to be ``lifted``, a decoder may save itself the ``lift``.
        """
        scores = self.keyword_scores(request.features, request.field or 0)

        def of(word: str) -> Evidence:
            if not scores or word not in scores.words:
                return Evidence(expected=_RAREST)
            number = scores.words.id(word)
            return Evidence(expected=max(_RAREST, float(scores.likelihood[number])), lift=float(scores.fit[number]))

        return [of(word) for text in texts for word in text if is_content_word(word)]

    def rivals(self, request: Request, tokens: Sequence[str]) -> Sequence[str]:
        """Words that could stand in place of the last of these, likeliest first."""
        return ()

    def likelihoods(self, request: Request, texts: Sequence[Sequence[str]]) -> Sequence[float]:
        """The log-probability of each as a caption of the image. Empty if it cannot judge a sentence of any words."""
        return ()

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """What each action of the ``caption`` site writes."""
        return self.network.vocabulary.spellings

    @property
    def words(self) -> tuple[str, ...]:
        """Those that it has learned from, oldest first."""
        return self.vocabulary

    def latents(self, field: int, generator: torch.Generator | None = None) -> Latents:
        """A sample of what acts on ``field``, or with no generator the pruned network at its mean."""
        return self.model.latents(*self.guide.draw(generator), field)

    def mean(self, field: int) -> Latents:
        return self.cached("mean", field, self.latents)

    def samples(self, field: int) -> Latents:
        """Stacked along a new first dimension, and padded with shut members. They are seeded, so figures repeat."""

        def draw(field: int) -> Latents:
            generator = torch.Generator().manual_seed(0)
            banks, words = zip(*(self.latents(field, generator) for _ in range(POSTERIOR_SAMPLES)), strict=True)
            parts = {name: zip(*(sample[name] for sample in banks), strict=True) for name in banks[0]}
            return Latents(
                {name: Bank(*(pad_sequence(list(part), True) for part in bank)) for name, bank in parts.items()},
                words[0]._replace(offsets=torch.stack([sample.offsets for sample in words])),
            )

        return self.cached("samples", field, draw)

    def cached(self, what: str, field: int, compute: Callable[[int], Value]) -> Value:
        """For what follows from the weights. It is kept until ``notice_edits`` finds them changed."""
        if (value := self._cache.get((what, field))) is None:
            value = compute(field)
            self._cache = dict([*self._cache.items(), ((what, field), value)][-_MOST_CACHED:])
        return value

    def notice_edits(self) -> None:
        """By content, since neither ``.data`` nor Pyro's ClippedAdam counts as an edit for torch."""
        if self.editable:
            checksum, owners = xxhash.xxh3_128(), (prior.owner for prior in self.model.banks.values())
            for tensor in (*self.model.parameters(), *self.guide.parameters(), *owners):
                checksum.update(tensor.detach().cpu().contiguous().numpy().data)
            if checksum.digest() != self._checksum:
                self._cache, self._checksum = {}, checksum.digest()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}


def decoder_class(name: str) -> type[Decoder]:
    return resolve_name(DECODERS[name])


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp_min(1e-30).log()).sum(-1)


def uncertainty(logits: Tensor, choices: int, samples: int = POSTERIOR_SAMPLES) -> list[float]:
    """Eq. 19 over ln ``choices``. The rows are those of the first posterior sample, then of the second, and so on."""
    mean = logits.softmax(-1).unflatten(0, (samples, -1)).mean(0)
    return (entropy(mean) / math.log(choices)).nan_to_num(1.0).clamp(0, 1).tolist()
