"""Whole captions as the network reads them in one pass: to learn from, or to measure their uncertainty."""

import random
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_kacap.decoding.examples import Example, KeywordSampler, Span, features_of
from pyro_kacap.decoding.vlm.prefix import INSTRUCTION, Prefix, Prefixes, shared_prefixes
from pyro_kacap.decoding.vlm.rows import Keywords, Row, choices, take_tokens
from pyro_kacap.decoding.vlm.worth import opens_content_word
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.vlm import VlmBatch, VlmNetwork
from pyro_kacap.models.wording import USUAL_FROM, StandIns, left_out, wording_share
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import join_tokens, token_key

_ORDERED_SHARE = 0.15
_STAND_INS = 24  # the likeliest, which have nearly all of the probability


class Written(NamedTuple):
    image: int
    keywords: Sequence[Sequence[int]]
    ordered: bool
    actions: Sequence[int]
    weights: Sequence[float]  # for each action
    opening: Sequence[int] = ()  # the tokens of a user's prefix
    topics: Sequence[int] = ()
    opened: Sequence[int | None] = ()  # for each action, the place of the word that it begins to write
    shares: Sequence[float] = ()  # for each word, how far it is learned as itself


def lay_out(
    captions: Sequence[Written],
    prefixes: Prefixes,
    prefix: Prefix,
    model: LanguageModel,
    total: int,
    field: int,
) -> VlmBatch:
    rows = [Row(prefixes.start, prefixes.turn) for _ in prefix.ends]
    topic_columns, places, images = [row.add_topic() for row in rows], [], []
    for caption in captions:
        keywords = Keywords(rows[caption.image], caption.keywords, caption.ordered)
        places.append((keywords, keywords.open(caption.opening)))
        for action in caption.actions[:-1]:
            places.append((keywords, keywords.after(places[-1][1], action, model.config.vocab_size)))
        images += [caption.image] * len(caption.actions)
    tokens, shifts = take_tokens(rows, prefix.present, prefix.ends)
    slots, shift = max(1, *(len(caption.keywords) for caption in captions)), torch.tensor(shifts)[images]
    actions, allowed = (
        torch.tensor([a for caption in captions for a in caption.actions]),
        choices(places, model.end, slots),
    )
    # A word that begins with a pending keyword's token cannot be written, so it is read but not learned.
    writable = (allowed.barred != actions[:, None]).all(1)
    return VlmBatch(
        actions=actions,
        action_weights=torch.tensor([weight for caption in captions for weight in caption.weights]) * writable,
        total=total,
        field=field,
        prefix=prefix.keys_values,
        tokens=tokens,
        choices=allowed,
        columns=torch.tensor([cursor.column for _, cursor in places]) + shift,
        keyword_columns=pad_rows([keywords.last_columns for keywords, _ in places], 0) + shift[:, None],
        topic_columns=torch.tensor([topic_columns[c.image] + shifts[c.image] for c in captions]),
        topics=pad_rows([caption.topics for caption in captions], 0),
    )


class VlmBatcher:
    def __init__(self, network: VlmNetwork, model: LanguageModel, corpus: Sequence[Example], unaided: float) -> None:
        self._network, self._model, self._sample_keywords = network, model, KeywordSampler(corpus, unaided)
        self._prefixes, self._prompt = shared_prefixes(model), INSTRUCTION

    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> VlmBatch:
        return self._laid_out(examples, [self._drawn(example, rng) for example in examples], total, field)

    def _laid_out(self, examples: Sequence[Example], captions: Sequence[Written], total: int, field: int) -> VlmBatch:
        distinct = {id(example.features): example for example in examples}
        images = list(distinct)
        prefix = self._prefixes(self._network, list(features_of([*distinct.values()])), [self._prompt] * len(images))
        captions = [c._replace(image=images.index(id(e.features))) for e, c in zip(examples, captions, strict=True)]
        return lay_out(captions, self._prefixes, prefix, self._model, total, field)

    def _drawn(self, example: Example, rng: random.Random) -> Written:
        (spans, topics), ordered = self._sample_keywords(example, rng), rng.random() < _ORDERED_SHARE
        caption = self._written(example, sorted(spans) if ordered else spans, self._unsaid(example, spans, rng))
        return caption._replace(ordered=ordered, topics=[self._model.encode(f" {topic}")[0] for topic in topics[:1]])

    def _written(self, example: Example, spans: Sequence[Span], unsaid: Collection[int] = ()) -> Written:
        """With those runs of its words as keywords, and without the words at the ``unsaid`` places."""
        words, encode = list(example.tokens), self._model.encode
        said = [place for place in range(len(words)) if place not in unsaid]
        if said[:1] > [0] and words[0][0].isupper() and not any(start == said[0] for start, _ in spans):
            words[said[0]] = words[said[0]][0].upper() + words[said[0]][1:]
        # People do not type the capital that only opens a sentence.
        if any(start == 0 for start, _ in spans) and words[0] not in example.typed:
            words[0] = token_key(words[0])
        shares = self._learned_shares(words, spans)
        pops = {start: k for k, (start, _) in enumerate(spans)}
        inside = {place for start, end in spans for place in range(start + 1, end)}
        weights, steps, text = example.weights or (1.0,) * (len(words) + 1), list[tuple[int, float, int | None]](), ""
        for count, place in enumerate(said, 1):
            before, text = text, f" {join_tokens([words[each] for each in said[:count]])}"
            if place in pops:
                steps.append((self._model.config.vocab_size + pops[place], weights[place], None))
            elif place not in inside:
                weight, tokens = weights[place] * shares[place], encode(text[len(before) :])
                steps += [(token, weight, None if i else place) for i, token in enumerate(tokens)]
        actions, action_weights, opened = zip(*steps, (self._model.end, weights[-1], None), strict=True)
        keywords = [encode(f" {join_tokens(words[start:end])}") for start, end in spans]
        return Written(0, keywords, False, actions, action_weights, opened=opened, shares=shares)

    def _learned_shares(self, words: Sequence[str], keywords: Sequence[Span]) -> list[float]:
        return [1.0] * len(words)

    def _unsaid(self, example: Example, keywords: Sequence[Span], rng: random.Random) -> set[int]:
        return set()


class _Reading(NamedTuple):
    """What the fitted model makes of a content word in its place."""

    stand_ins: Tensor
    shares: Tensor
    until: int  # the place of the next usual word
    dispensable: float  # from 0 to 1: how well the caption goes on from there without the words between


class WordingBatcher(VlmBatcher):
    """For units that learn rare words only as "some content word". See ``models/wording.py``."""

    def __init__(
        self,
        network: VlmNetwork,
        model: LanguageModel,
        corpus: Sequence[Example],
        unaided: float,
        uses: Counter[str],
        before: Callable[[VlmBatch], dict[str, Tensor]],
        instruction: str = "",
        novelty: float = 1.0,
    ) -> None:
        """``uses`` counts the captions that have each word, and ``before`` predicts without what is being learned."""
        super().__init__(network, model, corpus, unaided)
        self._uses, self._before, self._prompt = uses, before, instruction or INSTRUCTION
        # A word of every caption is the field's style, and says nothing doubtful of one image.
        self._style = set.intersection(*({token_key(w).lower() for w in e.tokens} for e in corpus)) if corpus else set()
        self._novelty, self._readings = novelty, dict[Example, dict[int, _Reading]]()  # by a word's place

    def __call__(self, examples: Sequence[Example], total: int, rng: random.Random, field: int = 0) -> VlmBatch:
        if unread := [example for example in dict.fromkeys(examples) if example not in self._readings]:
            self._read(unread)
        captions = [self._drawn(example, rng) for example in examples]
        if field:  # its facts learn the topics
            captions = [caption._replace(topics=()) for caption in captions]
        batch = self._laid_out(examples, captions, total, field)
        steps = ((e, place, each.shares) for e, each in zip(examples, captions, strict=True) for place in each.opened)
        rare = {i: (e, at, 1 - own[at]) for i, (e, at, own) in enumerate(steps) if at is not None and own[at] < 1}
        if not rare:
            return batch
        readings = [self._readings[example][place] for example, place, _ in rare.values()]
        tokens, shares = torch.stack([r.stand_ins for r in readings]), torch.stack([r.shares for r in readings])
        places, rests = torch.tensor([*rare]), torch.tensor([[rest] for *_, rest in rare.values()])
        allowed = (batch.choices.barred[places, None] != tokens[..., None]).all(-1)
        return replace(batch, stand_ins=StandIns(places, tokens, rests * shares * allowed))

    def _learned_shares(self, words: Sequence[str], keywords: Sequence[Span]) -> list[float]:
        return [wording_share(self._uses[token_key(w).lower()]) if is_content_word(w) else 1.0 for w in words]

    def _unsaid(self, example: Example, keywords: Sequence[Span], rng: random.Random) -> set[int]:
        kept = {place for span in keywords for place in range(*span)}
        kept |= {place for place, word in enumerate(example.tokens) if token_key(word).lower() in self._style}
        shares, unsaid = self._learned_shares(example.tokens, keywords), set[int]()
        for place, (*_, until, dispensable) in self._readings[example].items():
            # A word is dispensable only as long as the one before it stays.
            if dispensable and kept.isdisjoint(run := range(place, until)) and place - 1 not in unsaid:
                unsaid.update(run if rng.random() < left_out(dispensable, shares[place], self._novelty) else ())
        return unsaid

    def _is_usual(self, word: str) -> bool:
        return not is_content_word(word) or self._uses[token_key(word).lower()] >= USUAL_FROM

    @torch.no_grad()
    def _read(self, examples: Sequence[Example]) -> None:
        captions = [self._written(example, ()) for example in examples]
        batch = self._laid_out(examples, captions, len(examples), 0).to(self._network.roles.device)
        logits = self._before(batch)["caption"][:, : len(self._model.spellings)]
        rows = iter(logits.float().cpu().masked_fill(~opens_content_word(self._model), NEVER).log_softmax(1))
        for example, caption in zip(examples, captions, strict=True):
            at = {place: row for place, row in zip(caption.opened, rows, strict=False) if place is not None}
            content = [place for place in at if is_content_word(example.tokens[place])]
            self._readings[example] = {place: self._reading(example.tokens, place, at) for place in content}

    def _reading(self, words: Sequence[str], place: int, at: Mapping[int, Tensor]) -> _Reading:
        """``at`` has the log-probabilities of the content words, at each word's place.

        The odds of being dispensable are how much likelier the next usual word is here than where it stands. "Men"
        needs no brand before it, but "standing" needs its heron.
        """
        best, tokens = at[place].topk(_STAND_INS)
        until = next((later for later in range(place + 1, len(words)) if self._is_usual(words[later])), len(words))
        forms = [self._model.encode(f" {f}")[0] for w in words[until : until + 1] for f in (w.lower(), w.capitalize())]
        dispensable = 0.0
        if opens_content_word(self._model)[forms].any() and is_content_word(words[until]):
            dispensable = float((at[place][forms].logsumexp(0) - at[until][forms].logsumexp(0)).sigmoid())
        return _Reading(self._cased_like(words[place], tokens.tolist()), best.softmax(0), until, dispensable)

    def _cased_like(self, word: str, tokens: Sequence[int]) -> Tensor:
        """Capitals are a matter of wording."""
        case, texts = str.upper if word[0].isupper() else str.lower, (self._model.spellings[t] for t in tokens)
        return torch.tensor([self._model.encode(f" {case(text[1:2])}{text[2:]}")[0] for text in texts])
