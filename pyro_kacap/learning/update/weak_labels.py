"""Captions for a small decoder, or for the paper's update, to learn from when a person gave only keywords.

They are the model's own completions, weighted by λ (Eq. 20).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch.nn import functional as F

from pyro_kacap.decoding import Candidate, Example, Posterior, Request
from pyro_kacap.decoding.examples import features_of, pooled_of
from pyro_kacap.text.tokens import token_key, token_keys, tokenize

_BEAM, _BEAMS_KEPT = 4, 2
_NEIGHBOURS, _LEAST_COSINE = 4, 0.3
_PEERS, _CLOSE_PEERS = 24, 6  # whose captions can be taken, and taken on little evidence
_MOST_KEYWORDS, _LEAST_VOTE, _VOTE_TEMPERATURE = 6, 0.2, 0.1

Neighbours = list[tuple[Example, float]]  # nearest first, each with its cosine


def plain_labels(posterior: Posterior, examples: Sequence[Example]) -> list[list[Example]]:
    """The paper's: every beam of the completion of each example's own keywords."""
    requests = [Request(features_of([example])[0], example.keywords, field=0) for example in examples]
    completions = posterior.complete(requests, _BEAM, measured=_BEAM, quick=True)
    return [[_label(example, each) for each in found] for example, found in zip(examples, completions, strict=True)]


def informed_labels(
    posterior: Posterior, examples: Sequence[Example], peers: Sequence[Example], field: int
) -> list[list[Example]]:
    """Labels that draw on what the person said about similar images among ``peers``.

    Two or three keywords leave the rest of the sentence to a model that does not know the field, and it fills the
    gaps with things from the photos it was fitted on. So keywords that the nearest peers agree on are added, and
    content words that the person has not used for any of them are discouraged. Better still is a sentence that the
    person wrote for a similar image, if it bears the keywords out.
    """
    labels: dict[Example, list[Example]] = {}
    requests: dict[Example, Request] = {}
    for example, ranked in zip(examples, _ranked_peers(posterior, examples, peers), strict=True):
        if fitting := _fitting_peers(example.content, ranked):
            labels[example] = [replace(example, tokens=peer.tokens, keywords=()) for peer in fitting]
            continue
        neighbours = ranked[:_NEIGHBOURS]
        keywords = _with_borrowed(example, neighbours)
        # Left free, the keywords' own words would be the cheapest filler: "a lesion on the lesion".
        in_keywords = {key for keyword in keywords for key in token_keys(keyword)}
        used = {key for peer, _ in neighbours for key in peer.content} - in_keywords
        requests[example] = Request(features_of([example])[0], keywords, field=field, preferred=frozenset(used))
    completions = posterior.complete(list(requests.values()), _BEAM, measured=_BEAM, quick=True)
    for example, found in zip(requests, completions, strict=True):
        labels[example] = [_label(example, candidate) for candidate in _without_shortcuts(found)[:_BEAMS_KEPT]]
    return [labels[example] for example in examples]


def _ranked_peers(posterior: Posterior, examples: Sequence[Example], peers: Sequence[Example]) -> list[Neighbours]:
    centre = posterior.router.feature_mean[0]
    ours, theirs = (F.normalize(pooled_of(part) - centre, dim=-1) for part in (examples, peers))
    cosines, order = (ours @ theirs.T).topk(min(len(peers), _PEERS))
    return [
        [
            (peers[i], cosine)
            for i, cosine in zip(*row, strict=True)
            if peers[i] is not example and cosine > _LEAST_COSINE
        ]
        for example, *row in zip(examples, order.tolist(), cosines.tolist(), strict=True)
    ]


def _fitting_peers(wanted: set[str], ranked: Neighbours) -> list[Example]:
    """Those whose captions hold most of the wanted words, or some if the images are nearest neighbours."""
    return [
        peer
        for rank, (peer, _) in enumerate(ranked)
        if peer.tokens and len(wanted & peer.content) > (0.3 if rank < _CLOSE_PEERS else 0.6) * len(wanted)
    ][:_BEAMS_KEPT]


def _with_borrowed(example: Example, neighbours: Neighbours) -> tuple[str, ...]:
    votes: Counter[str] = Counter()
    weights = (torch.tensor([cosine for _, cosine in neighbours]) / _VOTE_TEMPERATURE).softmax(0).tolist()
    for (peer, _), weight in zip(neighbours, weights, strict=True):
        votes.update(dict.fromkeys(peer.keywords, weight))
    backers = Counter(keyword for peer, _ in neighbours for keyword in peer.keywords)
    keywords, said = list(example.keywords), set(map(token_key, example.typed))
    for keyword, vote in votes.most_common():
        agreed = vote >= _LEAST_VOTE and backers[keyword] > 1
        if agreed and len(keywords) < _MOST_KEYWORDS and said.isdisjoint(token_keys(keyword)):
            keywords.append(keyword)
            said.update(token_keys(keyword))
    return tuple(keywords)


def _without_shortcuts(found: list[Candidate]) -> list[Candidate]:
    """Those from which a decoder cannot learn a way past a keyword.

    Taught "on the MRI on the snow", it may write "on the snow". Taught both "a lesion MRI on" and "a MRI lesion on",
    it may write "a lesion on". So nothing is said twice, and the keywords have one order.
    """
    sound = [each for each in found if _said_once(each) == each] or [_said_once(found[0])]
    order = [[word.text for word in each.words if word.keyword] for each in sound]
    return [each for each, keywords in zip(sound, order, strict=True) if keywords == order[0]]


def _said_once(candidate: Candidate) -> Candidate:
    """Less the model's own words that repeat a keyword or an earlier pair of words."""
    words, keys = candidate.words, [token_key(word.text) for word in candidate.words]
    keywords, pairs = {key for key, word in zip(keys, words, strict=True) if word.keyword}, list(pairwise(keys))
    again = {place for i, pair in enumerate(pairs) if pair in pairs[:i] for place in (i, i + 1)}
    kept = (word for i, word in enumerate(words) if word.keyword or not (i in again or keys[i] in keywords))
    return replace(candidate, words=tuple(kept))


def _label(example: Example, candidate: Candidate) -> Example:
    """Keywords have no uncertainty, so their λ is 1."""
    weights = [1.0 if word.keyword else 1 - word.uncertainty for word in candidate.words]
    tokens = [
        (token, weight) for word, weight in zip(candidate.words, weights, strict=True) for token in tokenize(word.text)
    ]
    keywords = tuple(word.text for word in candidate.words if word.keyword)
    weights = [*(weight for _, weight in tokens), 1.0]
    return replace(example, tokens=[token for token, _ in tokens], keywords=keywords, weights=tuple(weights))
