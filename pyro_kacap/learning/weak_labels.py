"""Captions to learn from when a person gave only keywords: the model's own completions, weighted by λ (Eq. 20)."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.decoding import Candidate, Request, complete
from pyro_kacap.decoding.captions import Meanings
from pyro_kacap.learning.examples import Example
from pyro_kacap.learning.lessons import Lesson, pooled
from pyro_kacap.posterior import Posterior
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, token_keys, tokenize

BEAM = 4
K = dict(neighbours=6, temp=0.1, want=5, vote=0.3, penalty=6.0, keep=2)


def plain_labels(posterior: Posterior, meanings: Meanings, lessons: Sequence[Lesson]) -> list[list[Example]]:
    """The paper's: every beam of the completion of each lesson's own keywords."""
    requests = [Request(lesson.features, lesson.keywords, field=0) for lesson in lessons]
    return _labels(posterior, meanings, requests, BEAM)


def informed_labels(
    posterior: Posterior, meanings: Meanings, lessons: Sequence[Lesson], peers: Sequence[Lesson], field: int
) -> list[list[Example]]:
    """Completions that draw on what the person said about similar images, ``peers``, which include ``lessons``.

    Two or three keywords leave the rest of the sentence to a model that does not know the field, and it fills the
    gaps with things from the photos it was fitted on. So keywords that the nearest peers agree on are added, and
    content words that the person has not used for any of them are discouraged.
    """
    vocabulary = posterior.vocabulary
    content = torch.tensor([is_content_word(token_key(word)) for word in vocabulary.spellings])
    closeness = _closeness(posterior, lessons, peers)
    requests = []
    for lesson, row in zip(lessons, closeness, strict=True):
        cosines, nearest = row.topk(min(K["neighbours"] + 1, len(peers)))
        neighbours = [(peers[i], c) for i, c in zip(nearest.tolist(), cosines.tolist(), strict=True) if c > 0.3]
        unused = content.clone()
        unused[[vocabulary.id(key) for peer, _ in [(lesson, 1), *neighbours] for key in peer.content]] = False
        keywords = _with_borrowed(lesson, [pair for pair in neighbours if pair[0] is not lesson])
        requests.append(Request(lesson.features, keywords, field=field, word_bias=-K["penalty"] * unused))
    return _labels(posterior, meanings, requests, K["keep"])


def _closeness(posterior: Posterior, lessons: Sequence[Lesson], peers: Sequence[Lesson]) -> Tensor:
    centre = posterior.network.feature_mean[0].cpu()
    return F.normalize(pooled(lessons) - centre, dim=-1) @ F.normalize(pooled(peers) - centre, dim=-1).T


def _with_borrowed(lesson: Lesson, neighbours: list[tuple[Lesson, float]]) -> tuple[str, ...]:
    votes: Counter[str] = Counter()
    weights = (torch.tensor([cosine for _, cosine in neighbours]) / K["temp"]).softmax(0).tolist()
    for (peer, _), weight in zip(neighbours, weights, strict=True):
        votes.update(dict.fromkeys(peer.keywords, weight))
    backers = Counter(keyword for peer, _ in neighbours for keyword in peer.keywords)
    keywords, said = list(lesson.keywords), set(map(token_key, lesson.typed))
    for keyword, vote in votes.most_common():
        if (
            len(keywords) < K["want"]
            and vote >= K["vote"]
            and backers[keyword] > 1
            and said.isdisjoint(token_keys(keyword))
        ):
            keywords.append(keyword)
            said.update(token_keys(keyword))
    return tuple(keywords)


def _labels(posterior: Posterior, meanings: Meanings, requests: list[Request], kept: int) -> list[list[Example]]:
    completions = complete(posterior, meanings, requests, BEAM, measured=kept)
    return [[_example(candidate, posterior.vocabulary) for candidate in found[:kept]] for found in completions]


def _example(candidate: Candidate, vocabulary: Vocabulary) -> Example:
    """Keywords have no uncertainty, so their λ is 1. The caller fills in the image."""
    ids = [tuple(map(vocabulary.id, tokenize(word.text))) for word in candidate.words]
    weights = [1 - word.uncertainty for word, tokens in zip(candidate.words, ids, strict=True) for _ in tokens]
    keywords = tuple(tokens for word, tokens in zip(candidate.words, ids, strict=True) if word.keyword)
    return Example(0, tuple(token for tokens in ids for token in tokens), keywords, (*weights, 1.0))
