"""Turning a field's search towards those of its words that SigLIP sees in the image.

A few captions teach a field's favourite phrases long before they teach where each is true. Left alone, the search
would give every bird a white belly.
"""

from collections import Counter
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import tokenize

_MOST_WORDS = 300  # the commonest; each is encoded once on a machine
_NATS = 60.0  # for each unit of cosine: about half of SigLIP's own log-odds


def word_guidance(pooled: Tensor, lesson: Lesson | None, encoders: Encoders) -> Tensor:
    """For each token: how much better the word that it opens suits this image than it suits the taught ones."""
    bias = torch.zeros(encoders.language_model.config.vocab_size)
    if lesson is None or (found := _words(lesson, encoders)) is None:
        return bias
    tokens, meanings, usual_image = found
    gains = _NATS * meanings @ (F.normalize(pooled, dim=0) - usual_image)[: meanings.shape[1]]
    return bias.scatter_reduce(0, tokens, gains, "amax", include_self=False)


@lru_cache(maxsize=8)
def _words(lesson: Lesson, encoders: Encoders) -> tuple[Tensor, Tensor, Tensor] | None:
    """Their first tokens, their meanings less the mean one, and the mean taught image."""
    counts = Counter(word for caption in lesson.captions for word in tokenize(caption) if is_content_word(word.lower()))
    words, images = [word for word, _ in counts.most_common(_MOST_WORDS)], lesson.images[lesson.images.any(1)]
    if not words or not len(images):
        return None
    meanings = encoders.meanings([word.lower() for word in words])
    tokens = torch.tensor([encoders.language_model.encode(f" {word}")[0] for word in words])
    return tokens, meanings - meanings.mean(0), images.mean(0)
