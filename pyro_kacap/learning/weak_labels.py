"""Captions to learn from when a person gave only keywords: the model's own completions, weighted by λ (Eq. 20)."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch.nn import functional as F

from pyro_kacap.decoding import Candidate, Meanings, Request, complete
from pyro_kacap.learning.examples import Example
from pyro_kacap.learning.lessons import Lesson, pooled
from pyro_kacap.posterior import Posterior
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, token_keys, tokenize

_BEAM, _BEAMS_KEPT = 4, 2
_NEIGHBOURS, _LEAST_COSINE = 4, 0.3
_PEERS, _CLOSE_PEERS = 24, 6  # whose captions can be taken, and taken on little evidence
_MOST_KEYWORDS, _LEAST_VOTE, _VOTE_TEMPERATURE = 6, 0.2, 0.1
_UNUSED_WORD_PENALTY = 6.0  # nats

Neighbours = list[tuple[Lesson, float]]  # nearest first, each with its cosine


def plain_labels(posterior: Posterior, meanings: Meanings, lessons: Sequence[Lesson]) -> list[list[Example]]:
    """The paper's: every beam of the completion of each lesson's own keywords."""
    requests = [Request(lesson.features, lesson.keywords, field=0) for lesson in lessons]
    return _completions(posterior, meanings, requests, _BEAM)


def informed_labels(
    posterior: Posterior, meanings: Meanings, lessons: Sequence[Lesson], peers: Sequence[Lesson], field: int
) -> list[list[Example]]:
    """Labels that draw on what the person said about similar images among ``peers``.

    Two or three keywords leave the rest of the sentence to a model that does not know the field, and it fills the
    gaps with things from the photos it was fitted on. So keywords that the nearest peers agree on are added, and
    content words that the person has not used for any of them are discouraged. Better still is a sentence that the
    person wrote for a similar image, if it bears the keywords out.
    """
    vocabulary = posterior.vocabulary
    content = torch.tensor([is_content_word(token_key(word)) for word in vocabulary.spellings])
    labels: dict[Lesson, list[Example]] = {}
    requests: dict[Lesson, Request] = {}
    for lesson, ranked in zip(lessons, _ranked_peers(posterior, lessons, peers), strict=True):
        if sentences := _fitting_captions(lesson, ranked):
            labels[lesson] = [Example.of(0, sentence, (), vocabulary) for sentence in sentences]
            continue
        neighbours, unused = ranked[:_NEIGHBOURS], content.clone()
        keywords = _with_borrowed(lesson, neighbours)
        # A phrase is written whole. Left free, its words would be the cheapest filler: "a cm lesion of 3 cm".
        in_phrases = {key for keys in map(token_keys, keywords) if len(keys) > 1 for key in keys}
        used = lesson.content.union(*(peer.content for peer, _ in neighbours)) - in_phrases
        unused[[vocabulary.id(key) for key in used]] = False
        requests[lesson] = Request(lesson.features, keywords, field=field, word_bias=-_UNUSED_WORD_PENALTY * unused)
    labels.update(zip(requests, _completions(posterior, meanings, list(requests.values()), _BEAMS_KEPT), strict=True))
    return [labels[lesson] for lesson in lessons]


def _ranked_peers(posterior: Posterior, lessons: Sequence[Lesson], peers: Sequence[Lesson]) -> list[Neighbours]:
    centre = posterior.network.feature_mean[0].cpu()
    closeness = F.normalize(pooled(lessons) - centre, dim=-1) @ F.normalize(pooled(peers) - centre, dim=-1).T
    cosines, order = closeness.topk(min(len(peers), _PEERS))
    return [
        [
            (peers[i], cosine)
            for i, cosine in zip(*row, strict=True)
            if peers[i] is not lesson and cosine > _LEAST_COSINE
        ]
        for lesson, *row in zip(lessons, order.tolist(), cosines.tolist(), strict=True)
    ]


def _fitting_captions(lesson: Lesson, ranked: Neighbours) -> list[list[str]]:
    """Peers' captions that hold most of the lesson's keywords, or some of them if the images are nearest neighbours."""
    wanted = lesson.content
    return [
        peer.caption
        for rank, (peer, _) in enumerate(ranked)
        if peer.caption and len(wanted & peer.content) > (0.3 if rank < _CLOSE_PEERS else 0.6) * len(wanted)
    ][:_BEAMS_KEPT]


def _with_borrowed(lesson: Lesson, neighbours: Neighbours) -> tuple[str, ...]:
    votes: Counter[str] = Counter()
    weights = (torch.tensor([cosine for _, cosine in neighbours]) / _VOTE_TEMPERATURE).softmax(0).tolist()
    for (peer, _), weight in zip(neighbours, weights, strict=True):
        votes.update(dict.fromkeys(peer.keywords, weight))
    backers = Counter(keyword for peer, _ in neighbours for keyword in peer.keywords)
    keywords, said = list(lesson.keywords), set(map(token_key, lesson.typed))
    for keyword, vote in votes.most_common():
        agreed = vote >= _LEAST_VOTE and backers[keyword] > 1
        if agreed and len(keywords) < _MOST_KEYWORDS and said.isdisjoint(token_keys(keyword)):
            keywords.append(keyword)
            said.update(token_keys(keyword))
    return tuple(keywords)


def _completions(posterior: Posterior, meanings: Meanings, requests: list[Request], kept: int) -> list[list[Example]]:
    completions = complete(posterior, meanings, requests, _BEAM, measured=kept)
    return [[_example(candidate, posterior.vocabulary) for candidate in found[:kept]] for found in completions]


def _example(candidate: Candidate, vocabulary: Vocabulary) -> Example:
    """Keywords have no uncertainty, so their λ is 1. The caller fills in the image."""
    ids = [tuple(map(vocabulary.id, tokenize(word.text))) for word in candidate.words]
    weights = [1 - word.uncertainty for word, tokens in zip(candidate.words, ids, strict=True) for _ in tokens]
    keywords = tuple(tokens for word, tokens in zip(candidate.words, ids, strict=True) if word.keyword)
    return Example(0, tuple(token for tokens in ids for token in tokens), keywords, (*weights, 1.0))
