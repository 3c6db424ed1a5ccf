"""The pretrained decoder as a ``Decoder``."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, ClassVar, Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from pyro_kacap.decoding.decoder import (
    POSTERIOR_SAMPLES,
    Decoder,
    KeywordScores,
    Piece,
    Recipe,
    Request,
    Search,
    uncertainty,
)
from pyro_kacap.decoding.examples import Example
from pyro_kacap.decoding.rules import Hypothesis
from pyro_kacap.decoding.vlm.batches import VlmBatcher, WordingBatcher, Written, lay_out
from pyro_kacap.decoding.vlm.evidence import likelihoods, read
from pyro_kacap.decoding.vlm.prefix import Prefix, prompt_of, shared_prefixes
from pyro_kacap.decoding.vlm.rows import Keywords, Row, take_tokens
from pyro_kacap.decoding.vlm.search import beam_search
from pyro_kacap.decoding.vlm.subwords import SubwordRules
from pyro_kacap.decoding.vlm.taught import in_field
from pyro_kacap.decoding.vlm.worth import Worth
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import KacapError
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.router import Router
from pyro_kacap.guides import inherit, initial_pair
from pyro_kacap.models import Tempering
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.support import PRETRAINED, Evidence
from pyro_kacap.models.vlm import VlmNetwork, VlmShape
from pyro_kacap.settings import DEFAULT_BACKBONE, FitSettings
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word

_LAYERS_TAUGHT = 16  # the top ones; a backbone with fewer has none to spare
_HYPOTHESES_AT_ONCE, _IMAGES_AT_ONCE = 32, 8  # more would take more memory, and no less time
_LONGEST_ASKED = 80  # words and marks, after an instruction
_SEARCHES_KEPT = 32

Found = list[list[Hypothesis]]


class VlmDecoder(Decoder):
    name = "vlm"
    stored_names: ClassVar[dict[str, str]] = {
        "roles": "roles",
        "strength": "strength",
        "pointer": "pointer",
        "pointed": "pointed",
        "plain_units.*": "plain_units.*",
    }
    recipe = Recipe(
        defaults={"units": 16, "pseudo_tokens": 2, "batch_size": 16, "learning_rate": 1e-3},
        meaningless=("width", "layers", "multiplicative_residual"),
        fit_steps=400,
        fewest_epochs=1,
        update_batch=8,
        characters_at_once=600,
        autocast=False,
        update_pace=0.5,
        update_rate=2e-3,
        update_unaided=0.6,
        update_mask_step=0.6,
        most_woken={"units": 16, "tokens": 0},
        support=PRETRAINED,
    )
    growth, reads_facts, reads_prompts = "pyro_kacap.learning.update.passes:grow", True, True

    @classmethod
    def encoders_named(cls, name: str | None, device: torch.device) -> Encoders:
        if not Source.find(name or DEFAULT_BACKBONE).is_backbone:
            raise KacapError(
                f"The vlm decoder needs a backbone with a language model, not {name}; leave out --encoder."
            )
        encoders = Encoders.named(name or DEFAULT_BACKBONE, device)
        _ = encoders.language_model  # one that cannot work is refused before any image is encoded
        return encoders

    @classmethod
    def new_network(
        cls,
        corpus: Sequence[Example],
        router: Router,
        encoders: Encoders,
        settings: FitSettings,
        start: Decoder | None,
        progress: bool,
    ) -> VlmNetwork:
        if isinstance(start, cls):
            return start._network_with(corpus)
        if start is not None:
            raise KacapError(f"The vlm decoder cannot start from a {start.name} model; run `kacap use vlm` first.")
        config = encoders.language_model.config
        shape = VlmShape(
            layers=config.num_hidden_layers,
            width=config.hidden_size,
            key_width=config.num_key_value_heads * config.head_dim,
            units=settings.units,
            pseudo_tokens=settings.pseudo_tokens * settings.expandable_tokens,
            expandable_units=settings.expandable_units,
            standard_normal_prior=settings.priors == "paper",
        )
        return VlmNetwork(shape, _extended(Vocabulary(), corpus), encoders)

    def description(self) -> dict[str, Any]:
        return {"architecture": asdict(self.network.shape), "words": self.words}

    @classmethod
    def empty_network(cls, description: dict[str, Any], encoders: Encoders) -> VlmNetwork:
        return VlmNetwork(VlmShape(**description["architecture"]), Vocabulary(description["words"]), encoders)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        return self._language_model.spellings

    @property
    def words(self) -> tuple[str, ...]:
        return self.network.vocabulary.words

    def batcher(self, corpus: Sequence[Example], unaided: float) -> VlmBatcher:
        return VlmBatcher(self.network, self._language_model, corpus, unaided)

    def field_batcher(self, corpus: Sequence[Example], unaided: float, field: TaughtField | None) -> VlmBatcher:
        if field is None:
            return self.batcher(corpus, unaided)
        fitted = partial(self.network.predict, latents=self.mean(0))
        lesson, model = field.lesson, self._language_model
        return WordingBatcher(
            self.network, model, corpus, unaided, lesson.uses, fitted, field.instruction, lesson.novelty
        )

    def learning(self) -> AbstractContextManager:
        return shared_prefixes(self._language_model).for_training()

    @classmethod
    def stand_in(cls, encoders: Encoders, words: Sequence[str], shape: Sequence[int]) -> np.ndarray:
        """The words' own embeddings, spread over the places of the image's tokens."""
        model, features = encoders.language_model, np.zeros(shape, np.float16)
        ids = [token for word in words for token in model.encode(f" {word}")][: shape[0] - 1]
        places = 1 + np.linspace(0, shape[0] - 2, len(ids)).astype(int)
        features[places, : model.config.hidden_size] = model.embedded(ids).cpu().numpy()
        return features

    def grown(
        self, examples: Sequence[Example], field: int, tempering: Tempering, wake: dict[str, int], progress: bool
    ) -> Self:
        """Unless its bank is named, nothing wakes in the lower layers, so no gradient has to pass through them."""
        wake = {f"layer{i}_units": 0 for i in range(self.network.shape.layers - _LAYERS_TAUGHT)} | wake
        pair = inherit(
            self.model, self.guide, self._network_with(examples), tempering, field=field, wake=wake, words=()
        )
        return type(self)(*pair, self.encoders)

    def search(self, requests: Sequence[Request], search: Search) -> list[list[list[Piece]]]:
        count = max(1, min(_IMAGES_AT_ONCE, _HYPOTHESES_AT_ONCE // (search.beam or 1)))
        runs = ([*run] for _, run in groupby(requests, lambda request: _overrules(request, search)))
        chunks = (run[start : start + count] for run in runs for start in range(0, len(run), count))
        return [captions for chunk in chunks for captions in self._search(chunk, search)]

    @torch.no_grad()
    def keyword_scores(self, features: Tensor, field: int) -> KeywordScores:
        """A word is scored by its first token. Its fit is the keyword head's log-odds against having no image.

        A field's units leave that head alone, since its facts do that work.
        """
        prefixes, latents = shared_prefixes(self._language_model), self.mean(0)

        def head(image: Tensor) -> Tensor:
            (prefix, present, ends), row = prefixes(self.network, [image]), Row(prefixes.start, prefixes.turn)
            row.add_topic()
            tokens = take_tokens([row], present, ends)[0].to(self.encoders.device)
            states, _ = self.network(tokens, self.network.remember(prefix, latents), latents)
            return self.network.keyword_logits(states)[0].log_softmax(0).cpu()

        here, anywhere = head(features), self.cached("no image", 0, lambda _: head(torch.zeros_like(features)))
        words, first = _judged_words(self.network.vocabulary, self._language_model)
        return KeywordScores(words, torch.where(first > 0, here[first], NEVER), (here - anywhere)[first] * (first > 0))

    def evidence(self, request: Request, texts: Sequence[Sequence[str]], alone: bool, lifted: bool) -> list[Evidence]:
        readings = read(self.network, self.mean(0), self._language_model, request.features, texts, alone, lifted)
        return [reading.evidence for reading in readings]

    def rivals(self, request: Request, tokens: Sequence[str]) -> Sequence[str]:
        if not any(map(is_content_word, tokens)):
            return ()
        *_, last = read(self.network, self.mean(0), self._language_model, request.features, [tokens], False, False)
        return [word for word in last.rivals if word in self.network.vocabulary]  # the others are parts of words

    def likelihoods(self, request: Request, texts: Sequence[Sequence[str]]) -> Sequence[float]:
        return likelihoods(self.network, self.mean(0), self._language_model, request.features, texts)

    def bare(self) -> "VlmDecoder":
        """The backbone with nothing that was learned. Its pops are scored by their keywords' tokens alone."""

        def empty(_: int) -> VlmDecoder:
            shape = replace(self.network.shape, units=0, pseudo_tokens=0, expandable_units=False)
            with torch.random.fork_rng([]):
                network = VlmNetwork(shape, self.network.vocabulary, self.encoders)
                return VlmDecoder(*initial_pair(network, self.model.tempering), self.encoders)

        return self.cached("bare", 0, empty)

    @property
    def _language_model(self) -> LanguageModel:
        return self.encoders.language_model

    def _network_with(self, examples: Sequence[Example]) -> VlmNetwork:
        network = VlmNetwork(self.network.shape, _extended(self.network.vocabulary, examples), self.encoders)
        network.load_state_dict(self.network.state_dict())
        return network

    def _search(self, requests: Sequence[Request], search: Search) -> Iterator[list[list[Piece]]]:
        if _overrules(requests[0], search):
            asked = search._replace(field=0, taught=None, longest=max(search.longest, _LONGEST_ASKED), quick=True)
            return self.bare()._worded(requests, asked, None)
        if search.taught is None:
            return self._worded(requests, search, None)
        return in_field(search.taught, requests, search, self._language_model, self._worded)

    def _worded(self, requests: Sequence[Request], search: Search, worth: Worth | None) -> Iterator[list[list[Piece]]]:
        model, prefixes = self._language_model, shared_prefixes(self._language_model)
        latents = self.mean(search.field) if search.noise is None else self.latents(search.field, search.noise)
        prefix = prefixes(self.network, [request.features for request in requests], [*map(prompt_of, requests)])
        given = [
            Written(
                0, [*map(self._as_read, r.pending)], r.ordered, (), (), model.encode(f" {r.style.opening}".rstrip())
            )
            for r in requests
        ]
        keywords = [Keywords(Row(prefixes.start, prefixes.turn), each.keywords, each.ordered) for each in given]
        starts = [(laid_out, laid_out.open(each.opening)) for laid_out, each in zip(keywords, given, strict=True)]
        lesson = search.taught.lesson if search.taught else None
        rules = [SubwordRules.of(request, search.longest, model, lesson, search.closed) for request in requests]
        tell = search.settled and _settling(rules[0], requests[0], search.settled)
        run = partial(beam_search, self.network, latents, prefix, starts, rules, worth, search, tell)
        found = run() if len(requests) > 1 or search.noise else self._once(requests[0], search, run)
        for i, (request, hypotheses) in enumerate(zip(requests, found, strict=True)):
            captions = []
            for rank, hypothesis in enumerate(hypotheses):
                values = [math.nan] * len(actions := hypothesis.actions)
                if rank < search.measured:
                    caption = given[i]._replace(image=i, actions=actions, weights=[1.0] * len(actions))
                    values = self._uncertainties(caption, prefix, search)
                captions.append(rules[i].pieces(actions, request.pending, values))
            yield captions

    def _once(self, request: Request, search: Search, run: Callable[[], Found]) -> Found:
        """While a person types, most requests were made a moment ago: before a comma, a slip, or the full check."""
        last: dict[tuple, Found] = self.cached("searches", search.field, lambda _: {})
        image = xxhash.xxh3_128_digest(request.features.contiguous().numpy().data), request.identities
        asked = request.pending, request.added, request.ordered, request.room, request.style, prompt_of(request)
        key = image, asked, search._replace(measured=0, quick=False, settled=None)
        found = last[key] = last.pop(key, []) or run()
        for old in [*last][:-_SEARCHES_KEPT]:
            last.pop(old, [])
        return found

    def _as_read(self, keyword: str) -> tuple[int, ...]:
        """A known word is read in its usual letter case, or "Blue" would pass for a name. It is written as typed."""
        known = self.network.vocabulary
        words = (known.spellings[known.id(word)] if word in known else word for word in keyword.split())
        return self._language_model.encode(f" {' '.join(words)}")

    def _uncertainties(self, caption: Written, prefix: Prefix, search: Search) -> list[float]:
        """For each action. The caption is read under each posterior sample in one pass, or quickly at the mean."""
        field, model = search.field, self._language_model
        count, latents = (1, self.mean(field)) if search.quick else (POSTERIOR_SAMPLES, self.samples(field))
        copies = [caption._replace(image=i) for i in range(count)]
        batch = lay_out(copies, shared_prefixes(model), prefix.of([caption.image] * count), model, count, field)
        return uncertainty(
            self.network.predict(batch.to(self.encoders.device), latents)["caption"], len(model.spellings), count
        )


def _settling(
    rules: SubwordRules, request: Request, listener: Callable[[list[Piece]], object]
) -> Callable[[Sequence[int]], None]:
    """The listener hears each whole word once. The last may yet be continued, unless it is a keyword."""
    told = 0

    def hear(actions: Sequence[int]) -> None:
        nonlocal told
        spellings = rules.language_model.spellings
        opens = [i for i, action in enumerate(actions) if action >= len(spellings) or spellings[action][:1] == " "]
        whole = opens[-1] + (actions[opens[-1]] >= len(spellings)) if opens else 0
        if len(pieces := rules.pieces([*actions[:whole], rules.end], request.pending, [math.nan] * whole)) > told:
            told = len(pieces)
            listener(pieces)

    return hear


def _overrules(request: Request, search: Search) -> bool:
    """Learned wording would drown an instruction that it was not learned with, so the backbone follows that alone."""
    return request.style.instruction not in ("", search.taught and search.taught.worded_for)


def _extended(vocabulary: Vocabulary, examples: Sequence[Example]) -> Vocabulary:
    return vocabulary.extended((e.tokens for e in examples), typed=[token for e in examples for token in e.typed])


@lru_cache(maxsize=2)
def _judged_words(learned: Vocabulary, model: LanguageModel) -> tuple[Vocabulary, Tensor]:
    """The learned words, and the backbone's own so that none is taken for a slip, each with the token that scores it.

    That is 0 unless the word was learned, and its first token is the whole of it or tells enough: three letters that
    begin no likelier word.
    """
    scored: dict[int, int] = {}
    for i, word in sorted(enumerate(learned.words), key=lambda entry: len(model.encode(f" {entry[1]}")) > 1):
        first, *rest = model.encode(f" {word}")
        if not rest or len(model.spellings[first]) > 3:
            scored.setdefault(first, i + len(learned) - len(learned.words))
    words = learned.extended((), typed=[t[1:] for t in model.spellings if t.startswith(" ") and t[1:].isalpha()])
    first_tokens = torch.zeros(len(words), dtype=torch.long)
    first_tokens[list(scored.values())] = torch.tensor(list(scored), dtype=torch.long)
    return words, first_tokens
