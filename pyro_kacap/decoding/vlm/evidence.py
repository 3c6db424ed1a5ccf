"""What the bare backbone makes of a caption's words, in one pass.

It reads the caption with the image, and for the lift also without. It is asked of each word, with the few before it,
whether the image shows that. The answer is the best sign of the model's own mistakes, since it did not choose the word.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.decoding.vlm.prefix import shared_prefixes
from pyro_kacap.decoding.vlm.reader import ANYWHERE
from pyro_kacap.decoding.vlm.rows import Cursor, Row, take_tokens
from pyro_kacap.decoding.vlm.worth import opens_content_word
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.models import Latents
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.support import Evidence
from pyro_kacap.models.vlm import BARE, VlmNetwork
from pyro_kacap.text.english import is_content_word, same_but_for_number
from pyro_kacap.text.tokens import join_tokens

_QUESTION, _BEFORE = "Does this image show", 3  # words of context
_ANSWERS = " Yes", " No"
_LONGEST_WORD = 12  # tokens
_CANDIDATES, _SAME_KIND = 64, 0.4  # the likeliest in a word's place; the cosine of their embeddings to its own
_FLOOR, _MOST_LIFT = -16.0, 6.0  # nats. Beyond these a word is only rarer


class _Word(NamedTuple):
    text: str
    tokens: Sequence[int]
    columns: list[int]  # that foresee its tokens, in both rows that read
    asked: int  # the column of the answer


class Reading(NamedTuple):
    evidence: Evidence
    rivals: tuple[str, ...]  # other words of its kind that could stand there, likeliest first


@torch.no_grad()
def read(
    network: VlmNetwork,
    latents: Latents,
    model: LanguageModel,
    image: Tensor,
    texts: Sequence[Sequence[str]],
    alone: bool,
    lifted: bool,
) -> list[Reading]:
    """For each content word of the ``texts``. Those that stand ``alone`` are keywords, and no sentences."""
    prefixes = shared_prefixes(model)
    rows = seeing, asking, blind = [Row(prefixes.start, prefixes.turn) for _ in range(3)]
    opening = seeing.read(Cursor(()), [prefixes.start, *model.encode(ANYWHERE * alone)], BARE)
    question, words = asking.read(Cursor(()), model.encode(_QUESTION), BARE), list[_Word]()
    for text in (_as_read(text, alone) for text in texts):
        cursor = opening
        for place, tokens in enumerate(_spelled(text, model)):
            before, cursor = cursor, seeing.read(cursor, tokens, BARE)
            if is_content_word(text[place]):
                phrase = " " + join_tokens(text[max(0, place - _BEFORE) : place + 1]).lower()
                asked = [*model.encode(phrase)[-2 * _LONGEST_WORD :], *model.encode("?"), *prefixes.hand_over]
                columns = [before.column, *range(cursor.column + 1 - len(tokens), cursor.column)]
                words.append(_Word(text[place].lower(), tokens, columns, asking.read(question, asked, BARE).column))
    blind.new, topic = [*seeing.new], seeing.add_topic()

    prefix = prefixes.without_prompt(prefixes(network, [image, image, torch.zeros_like(image)][: 2 + lifted]), 1)
    laid_out, shifts = take_tokens(rows[: 2 + lifted], prefix.present, prefix.ends)
    states, _ = network(laid_out.to(network.roles.device), network.remember(prefix.keys_values, latents), latents)
    own = [column for word in words for column in word.columns]
    wanted = [topic, *own, *(c + shifts[2] for c in own * lifted), *(word.asked + shifts[1] for word in words)]
    scores = network.backbone.head(states[wanted]).float().cpu().nan_to_num(NEVER).log_softmax(-1)
    topics, seen, unseen, answers = scores.split([1, len(own), len(own) * lifted, len(words)])
    unseen = unseen if lifted else seen
    lengths, (yes, no) = [len(word.tokens) for word in words], (model.encode(a)[0] for a in _ANSWERS)
    parts = zip(words, seen.split(lengths), unseen.split(lengths), answers[:, yes] - answers[:, no], strict=True)
    return [_reading(word, here, anywhere, topics[0], float(answer), model) for word, here, anywhere, answer in parts]


@torch.no_grad()
def likelihoods(
    network: VlmNetwork, latents: Latents, model: LanguageModel, image: Tensor, texts: Sequence[Sequence[str]]
) -> list[float]:
    """Of each text, given the image. Those that begin alike share their tokens."""
    prefixes = shared_prefixes(model)
    row, spelled = Row(prefixes.start, prefixes.turn), [(*chain(*_spelled(_as_read(t, False), model)),) for t in texts]
    cursors: dict[tuple[int, ...], Cursor] = {(): row.read(Cursor(()), [prefixes.start], BARE)}
    for start in (tokens[:length] for tokens in spelled for length in range(1, len(tokens))):
        cursors[start] = cursors.get(start) or row.read(cursors[start[:-1]], start[-1:], BARE)
    prefix = prefixes(network, [image])
    laid_out, _ = take_tokens([row], prefix.present, prefix.ends)
    states, _ = network(laid_out.to(network.roles.device), network.remember(prefix.keys_values, latents), latents)
    scores = network.backbone.head(states).float().cpu().nan_to_num(NEVER).log_softmax(-1)
    return [
        sum(float(scores[cursors[tokens[:i]].column, token]) for i, token in enumerate(tokens)) for tokens in spelled
    ]


def _reading(
    word: _Word, here: Tensor, anywhere: Tensor, topics: Tensor, answer: float, model: LanguageModel
) -> Reading:
    """``here`` and ``anywhere`` have the log-probabilities at each of the word's tokens."""
    steps, first = torch.arange(len(word.tokens)), model.encode(f" {word.text}")[0]
    own, lift = here[0, word.tokens[0]], (here - anywhere)[steps, [*word.tokens]].sum()
    content = here[0].masked_fill(~opens_content_word(model), NEVER)
    scores, candidates = content.topk(min(_CANDIDATES, len(content)))
    meanings = F.normalize(model.embedded([first, *candidates.tolist()]).cpu() - _mean_embedding(model), dim=1)
    spellings = [model.spellings[token].strip().lower() for token in candidates.tolist()]
    others = torch.tensor([not (same_but_for_number(s, word.text) or word.text.startswith(s)) for s in spellings])
    likeness = meanings[1:] @ meanings[0]
    evidence = Evidence(
        expected=max(_FLOOR, float(topics[first])),
        lift=float(lift.clamp(-_MOST_LIFT, _MOST_LIFT)),
        likely=float((own - content.logsumexp(0)).clamp(_FLOOR, 0)),
        rivalry=float((own - own.logaddexp(scores[others & (likeness > _SAME_KIND)].logsumexp(0))).clamp_min(_FLOOR)),
        choice=float(torch.special.entr(scores.softmax(0)).sum()),
        answer=answer,
    )
    nearest = (scores - _FLOOR * likeness.clamp_max(_SAME_KIND)).argsort(descending=True).tolist()
    return Reading(evidence, tuple(dict.fromkeys(spellings[i] for i in nearest if others[i])))


def _as_read(text: Sequence[str], alone: bool) -> list[str]:
    """Capitals are a matter of wording, and a shop's would make every word a name."""
    words = [word.lower() if word[1:].islower() else word for word in text]
    return words if alone else [words[0][0].upper() + words[0][1:], *words[1:]]


def _spelled(text: Sequence[str], model: LanguageModel) -> Iterator[Sequence[int]]:
    """Each word's or mark's tokens, with the space before it."""
    so_far = [f" {join_tokens(text[:count])}" if count else "" for count in range(len(text) + 1)]
    return (model.encode(longer[len(shorter) :])[:_LONGEST_WORD] for shorter, longer in pairwise(so_far))


@lru_cache(maxsize=1)
def _mean_embedding(model: LanguageModel) -> Tensor:
    return model.embedded(range(0, model.subwords, 16)).mean(0).cpu()
