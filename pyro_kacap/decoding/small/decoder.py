"""A decoder on the small transformer, apart from how it writes."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from pyro_kacap.decoding.decoder import (
    NOT_PREFERRED,
    POSTERIOR_SAMPLES,
    Decoder,
    KeywordScores,
    Piece,
    Request,
    Search,
    uncertainty,
)
from pyro_kacap.decoding.examples import Example, KeywordSampler, features_of
from pyro_kacap.decoding.small import networks
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import inherit
from pyro_kacap.models import Tempering
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.transformer import Architecture, Context, Prompt, Transformer, pad_keywords
from pyro_kacap.settings import FitSettings
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import token_key, tokenize
from pyro_kacap.text.vocabulary import SPECIAL_NAMES

_WORDS_AT_ONCE = 128  # each is predicted under every posterior sample, over the whole vocabulary


class Written(NamedTuple):
    pieces: list[Piece]
    path: Any  # the decoder's own record of how it wrote them


class SmallDecoder(Decoder):
    network_class: ClassVar[type[Transformer]]
    stored_names: ClassVar[dict[str, str]] = {
        "feature_mean": "feature_mean",
        "feature_scale": "feature_scale",
        "lexicon.meanings": "lexicon.meanings",
        "lexicon.meaning_mean": "lexicon.meaning_mean",
        "lexicon.project": "lexicon.project",
        "lexicon.own": "lexicon.own",
        "lexicon.bias": "lexicon.bias",
        "pooled": "pooled",
        "grid": "grid",
        "places": "places",
        "keyword": "keyword",
        "memory_norm": "memory_norm",
        "output_norm": "output_norm",
        "topic": "topic",
        "affinity_gain": "affinity_gain",
        "layers.*.self_norm": "layers.*.self_norm",
        "layers.*.cross_norm": "layers.*.cross_norm",
        "layers.*.unit_norm": "layers.*.unit_norm",
        "layers.*.fixed_units": "layers.*.fixed_units",
        "layers.*.self_attention.query": "layers.*.self_attention.query",
        "layers.*.self_attention.key_value": "layers.*.self_attention.key_value",
        "layers.*.self_attention.output": "layers.*.self_attention.output",
        "layers.*.cross_attention.query": "layers.*.cross_attention.query",
        "layers.*.cross_attention.key_value": "layers.*.cross_attention.key_value",
        "layers.*.cross_attention.output": "layers.*.cross_attention.output",
    }

    @abstractmethod
    def write(
        self, prompt: Prompt, context: Context, stack: FrozenStack, requests: Sequence[Request], search: Search
    ) -> list[list[Written]]:
        """Each request's captions, best first."""

    @abstractmethod
    def retrace(self, context: Context, captions: Sequence[Written]) -> Tensor:
        """The logits that each piece but the keywords was chosen from. The context has a row for each caption."""

    @classmethod
    def new_network(
        cls,
        corpus: Sequence[Example],
        router: Router,
        encoders: Encoders,
        settings: FitSettings,
        start: Decoder | None,
        progress: bool,
    ) -> Transformer:
        if start is None:
            vocabulary = networks.corpus_vocabulary(corpus, Vocabulary())
            return networks.untrained(cls.network_class, vocabulary, router, encoders, settings, progress)
        if not isinstance(start, SmallDecoder):
            raise KacapError(
                f"The {cls.name} decoder cannot start from a {start.name} model; run `kacap use mc3` first."
            )
        fitted = Vocabulary(start.vocabulary[len(SPECIAL_NAMES) : start.network.architecture.fitted_words])
        vocabulary = networks.corpus_vocabulary(corpus, fitted)
        network = networks.with_vocabulary(start.network, vocabulary, encoders, progress, fitted=True)
        if isinstance(start, cls):
            return network
        other = cls.network_class(network.architecture, vocabulary)
        other.load_state_dict(network.state_dict(), strict=False)  # the weights that both decoders have
        return other

    def description(self) -> dict[str, Any]:
        return {"architecture": asdict(self.network.architecture), "words": self.network.vocabulary.words}

    @classmethod
    def empty_network(cls, description: dict[str, Any], encoders: Encoders) -> Transformer:
        shape, vocabulary = Architecture(**description["architecture"]), Vocabulary(description["words"])
        if len(vocabulary) != shape.words:
            raise ValueError("its vocabulary does not match its weights")
        return cls.network_class(shape, vocabulary)

    def grown(
        self, examples: Sequence[Example], field: int, tempering: Tempering, wake: dict[str, int], progress: bool
    ) -> Self:
        """The examples' words join the vocabulary, and get offsets in ``field``."""
        typed = [token for example in examples for token in example.typed]
        vocabulary = self.network.vocabulary.extended((example.tokens for example in examples), typed=typed)
        network = networks.with_vocabulary(self.network, vocabulary, self.encoders, progress, fitted=False)
        words = [vocabulary.id(token) for example in examples for token in (*example.tokens, *example.typed)]
        pair = inherit(self.model, self.guide, network, tempering, field=field, wake=wake, words=words)
        return type(self)(*pair, self.encoders)

    def search(self, requests: Sequence[Request], search: Search) -> list[list[list[Piece]]]:
        field, prompt = search.field, self.prompt(requests, search.quick)
        if search.noise is None:
            latents = self.mean(field)
            stack = self.cached("stack", field, lambda _: FrozenStack(self.network, latents))
        else:
            stack = FrozenStack(self.network, latents := self.latents(field, search.noise))
        context = self.network.read(prompt, latents)
        with torch.inference_mode():  # not around the reading, which keeps tables that training may use later
            found = self.write(prompt, self._steered(context, requests), stack, requests, search)
        wanted = [(row, written) for row, captions in enumerate(found) for written in captions[: search.measured]]
        values = self._uncertainties(context, field, wanted)
        for _, (pieces, _) in wanted:
            pieces[:] = [piece if piece.keyword else piece._replace(uncertainty=next(values)) for piece in pieces]
        return [[written.pieces for written in captions] for captions in found]

    @torch.no_grad()
    def keyword_scores(self, features: Tensor, field: int) -> KeywordScores:
        """A word's fit adds the keyword head's log-odds against the mean image to the encoder's standardised cosine."""
        prompt = self.prompt([Request(features), Request(self.network.feature_mean.cpu())])
        context = self.network.read(prompt, self.mean(field))
        here, anywhere = self.network.keyword_logits(context).log_softmax(-1)
        affinity, known = context.word_bias[0] - context.words.bias, context.words.bias > NEVER / 2
        spread, mean = torch.std_mean(affinity[known], correction=0) if known.any() else torch.ones(2)
        standardised = (affinity - mean) / spread.clamp_min(1e-3)
        return KeywordScores(self.network.vocabulary, here.cpu(), ((here - anywhere + standardised) * known).cpu())

    def poppable(self, request: Request) -> tuple[str, ...]:
        """The prefix's unknown words, which have no other action, and then the pending keywords."""
        unknown = (token for token in tokenize(request.style.opening) if token not in self.network.vocabulary)
        return (*unknown, *request.pending)

    def prompt(self, requests: Sequence[Request], quick: bool = False) -> Prompt:
        vocabulary = self.network.vocabulary
        tokens = [[tokenize(keyword) for keyword in self.poppable(request)] for request in requests]
        unknown = sorted({word for image in tokens for keyword in image for word in keyword if word not in vocabulary})
        numbers = {word: 2 * len(vocabulary) + s for s, word in enumerate(unknown)}
        ids = [[[numbers.get(w) or vocabulary.id(w) for w in keyword] for keyword in image] for image in tokens]
        strangers = torch.zeros(len(unknown), self.network.architecture.meaning_width)
        # Encoding a word takes longer than writing a caption, and while someone types, most are only half typed.
        if ready := sorted(self.encoders.encoded_words(unknown) if quick and unknown else unknown):
            strangers[[unknown.index(word) for word in ready]] = self.encoders.meanings(ready)
        features, ordered = torch.stack([r.features for r in requests]), torch.tensor([r.ordered for r in requests])
        return Prompt(features, pad_keywords(ids), strangers, ordered).to(self.encoders.device)

    def under_samples(self, context: Context, field: int, rows: Sequence[int]) -> Context:
        """``context``'s ``rows`` once for each sample, so that one pass covers them all. It was read at the mean."""
        samples = self.samples(field)
        repeated = context.select(torch.tensor([*rows] * POSTERIOR_SAMPLES, device=context.image.device))
        return replace(repeated, latents=samples, words=context.words.varied(context.latents.words, samples.words))

    def _uncertainties(self, context: Context, field: int, captions: list[tuple[int, Written]]) -> Iterator[float]:
        """For each piece that is no keyword. Each caption comes with its row of the context."""
        guessed = [(row, written) for row, written in captions if not all(piece.keyword for piece in written.pieces)]
        count = max(1, _WORDS_AT_ONCE // max((len(written.pieces) for _, written in guessed), default=1))
        for start in range(0, len(guessed), count):
            rows, written = zip(*guessed[start : start + count], strict=True)
            logits = self.retrace(self.under_samples(context, field, rows), written * POSTERIOR_SAMPLES)
            yield from uncertainty(logits, len(self.vocabulary))

    def _steered(self, context: Context, requests: Sequence[Request]) -> Context:
        vocabulary, bias = self.network.vocabulary, context.word_bias.clone()
        for row, request in enumerate(requests):
            if request.preferred is not None:
                discouraged = content_mask(vocabulary).clone()
                discouraged[[vocabulary.id(word) for word in request.preferred]] = False
                bias[row] -= NOT_PREFERRED * discouraged.to(bias.device)
            if request.style.exclude:  # the rules would refuse them too, but they would crowd out the other options
                bias[row, _excluded_words(vocabulary, request.style)] = NEVER
        return replace(context, word_bias=bias)


class WordBatcher:
    def __init__(self, decoder: SmallDecoder, corpus: Sequence[Example], unaided: float) -> None:
        self.decoder, self.vocabulary = decoder, decoder.network.vocabulary
        self.sample_keywords = KeywordSampler(corpus, unaided, self.vocabulary)

    def ids(self, tokens: Sequence[str]) -> list[int]:
        return list(map(self.vocabulary.id, tokens))

    def disguised(self, tokens: Sequence[str], rng: random.Random) -> list[int]:
        """Pass some words off as never seen, rare ones most often, so that the model learns to place strangers."""
        counts, size = self.sample_keywords.counts, len(self.vocabulary)
        return [
            self.vocabulary.id(key) + size * (is_content_word(key) and rng.random() < 0.1 + 8 / (16 + counts[key]))
            for key in map(token_key, tokens)
        ]

    def prompt(self, examples: Sequence[Example], keywords: list[list[list[int]]], ordered: list[bool]) -> Prompt:
        no_strangers = torch.zeros(0, self.decoder.network.architecture.meaning_width)
        return Prompt(features_of(examples), pad_keywords(keywords), no_strangers, torch.tensor(ordered))


@lru_cache(maxsize=4)
def content_mask(vocabulary: Vocabulary) -> Tensor:
    return torch.tensor(list(map(is_content_word, vocabulary.lower_case)))


@lru_cache(maxsize=4)
def _excluded_words(vocabulary: Vocabulary, style: Style) -> Tensor:
    first = len(vocabulary) - len(vocabulary.words)
    numbers = [i for i in range(first, len(vocabulary)) if style.excluded_in([vocabulary.lower_case[i]])]
    return torch.tensor(numbers, dtype=torch.long)
