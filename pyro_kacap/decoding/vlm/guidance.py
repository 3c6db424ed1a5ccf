"""Turning a field's search towards those of its words that suit the image.

A few captions teach a field's favourite phrases long before they teach where each is true, and a beam prefers a stock
sentence to a true one. So two witnesses speak for each taught word: SigLIP, and the captions of similar images.
"""

from collections import Counter
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.lessons import Lesson, neighbour_weights
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import tokenize

_MOST_MEANINGS = 300  # the commonest words; each is encoded once on a machine
_MOST_LEFT_OUT = 300
_NATS = 60.0  # for each unit of cosine: about half of SigLIP's own log-odds
_DOUBT = 0.1  # the share of its chance that a word keeps if no similar image has it
_USUAL_TRUST, _TRUST_SCALE = 0.5, 0.3
# Where SigLIP earns little trust, as on aerial images, its errors outweigh its help. Where it earns more, its bias
# needs more than that weight, since it is normalised away wherever the network is sure.
_LEAST_SIGHT, _SIGHT = 0.2, 3.0
_RARE, _RARE_SHARE = 2, 0.25  # of the captions
_NAME_SEEN_FROM, _UNSEEN_NAME = 2.0, 3.0  # nats: SigLIP's log-odds, and the cost of a name that falls short of them


class Guidance:
    """Like the router, it follows from the lesson and is no part of the Pyro model."""

    def __init__(self, captions: list[list[str]], images: Tensor, encoders: Encoders) -> None:
        """``captions`` are the content words that were taught for each of ``images``."""
        keys = [dict.fromkeys(map(str.lower, caption)) for caption in captions]
        counts, model = Counter(key for caption in keys for key in caption), encoders.language_model
        numbers = {word: i for i, (word, _) in enumerate(counts.most_common())}
        self._uses = torch.tensor([(i, numbers[key]) for i, caption in enumerate(keys) for key in caption]).T
        self._images, self._counts = images, self._uses[1].bincount().float()
        meanings = encoders.meanings([*numbers][:_MOST_MEANINGS])
        self._meanings, self._size = meanings - meanings.mean(0), model.config.vocab_size
        forms = sorted(
            {
                (form, word)
                for words in captions
                for word in words
                for form in (word, word.lower(), word[0].upper() + word[1:])
            }
        )
        self._tokens = torch.tensor([model.encode(f" {form}")[0] for form, _ in forms])
        self._words = torch.tensor([numbers[word.lower()] for _, word in forms])
        ordinary = {word.lower() for caption in captions for word in _ordinary_words(caption)}
        rare = (self._counts <= _RARE) & (self._counts < _RARE_SHARE * len(captions))
        self._rare_names = rare & torch.tensor([word not in ordinary for word in numbers])
        self.trust = self._fitted_trust()

    def __call__(self, pooled: Tensor) -> Tensor:
        """(2, tokens): a bias on the logits, and a reward after they are normalised."""
        image = F.normalize(pooled, dim=0)[None]
        weights = neighbour_weights(image @ self._images.T)
        sight, support = self._evidence(image, weights, self._counts / len(self._images))[0].T
        unseen = self._rare_names & (sight < _NAME_SEEN_FROM)
        sight, support = _SIGHT * (self.trust[0] - _LEAST_SIGHT).clamp_min(0) * sight, self.trust[1] * support
        # What one caption alone has is never rewarded, or a detail of its image would be pasted onto others.
        by_word = torch.stack([sight, support]).minimum(torch.where(self._counts > 1, torch.inf, 0.0))
        # A brand or a maker is a fact of the images that it was taught for, however alike others look.
        by_word = by_word.where(~unseen, by_word.clamp_max(0) - torch.tensor([[_UNSEEN_NAME], [0.0]]))
        return torch.zeros(2, self._size).scatter_reduce(
            1, self._tokens.expand(2, -1), by_word[:, self._words], "amax", include_self=False
        )

    def _evidence(self, images: Tensor, weights: Tensor, shares: Tensor) -> Tensor:
        """(images, words, 2): each witness's log-odds against the usual image. ``weights`` are on the taught ones."""
        sight = _NATS * (images - self._images.mean(0))[:, : self._meanings.shape[1]] @ self._meanings.T
        ratio = self._used(weights) / shares.clamp_min(1e-9)
        support = ((ratio + _DOUBT) / (1 + _DOUBT)).log().clamp_max(1)
        return torch.stack([F.pad(sight, (0, support.shape[1] - sight.shape[1])), support], -1)

    def _used(self, weights: Tensor) -> Tensor:
        return weights.new_zeros(len(weights), len(self._counts)).index_add(1, self._uses[1], weights[:, self._uses[0]])

    def _fitted_trust(self) -> Tensor:
        """The two weights that best predict each caption's words when it is left out, by Newton's method."""
        count, trust = len(self._images), torch.full((2,), _USUAL_TRUST)
        if count < 2 or not (shared := self._counts > 1).any():
            return trust
        rows = torch.arange(0, count, 1 + count // _MOST_LEFT_OUT)
        own, images = F.one_hot(rows, count).float(), self._images[rows]
        weights = neighbour_weights((images @ self._images.T).masked_fill(own > 0, -torch.inf))
        said = self._used(own)
        shares = (self._counts - said) / (count - 1)
        evidence, said, base = (
            self._evidence(images, weights, shares)[:, shared],
            said[:, shared],
            shares[:, shared].log(),
        )
        for _ in range(20):
            chances = (base + evidence @ trust).softmax(1)
            centred = evidence - (chances[..., None] * evidence).sum(1, keepdim=True)
            slope = torch.einsum("iw,iwa->a", said, centred) - (trust - _USUAL_TRUST) / _TRUST_SCALE**2
            curvature = torch.einsum("iw,iwa,iwb->ab", chances * said.sum(1, keepdim=True), centred, centred)
            trust = trust + torch.linalg.solve(curvature + torch.eye(2) / _TRUST_SCALE**2, slope).clamp(-0.2, 0.2)
        return trust.clamp_min(0)


def _ordinary_words(caption: list[str]) -> list[str]:
    """Those that can be no name. The capital that opens a sentence says nothing, unless the next word has one too."""
    in_sentence_case = not any(word[0].isupper() for word in caption[1:2])
    return [word for i, word in enumerate(caption) if not word[0].isupper() or (i == 0 and in_sentence_case)]


@lru_cache(maxsize=8)
def guidance(lesson: Lesson, encoders: Encoders) -> Guidance | None:
    seen = lesson.images.any(1)
    captions = [
        [word for word in tokenize(caption) if is_content_word(word.lower())]
        for caption, has_image in zip(lesson.captions, seen.tolist(), strict=True)
        if has_image
    ]
    return Guidance(captions, lesson.images[seen], encoders) if any(captions) else None
