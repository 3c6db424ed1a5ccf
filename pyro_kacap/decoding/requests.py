"""A request for a caption, as the network reads it and as the search's rules judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pyro_kacap.decoding.drafts import Rules
from pyro_kacap.models import Prompt
from pyro_kacap.models.batch import pad_keywords
from pyro_kacap.posterior import Posterior
from pyro_kacap.text import Vocabulary
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import token_keys, tokenize

Meanings = Callable[[Sequence[str]], Tensor]


@dataclass(frozen=True)
class Request:
    features: Tensor  # (image tokens, feature width)
    keywords: tuple[str, ...] = ()
    ordered: bool = False
    style: Style = field(default_factory=Style)
    field: int | None = None  # None: the atlas decides
    word_bias: Tensor | None = None  # (vocabulary,), added to the words' logits during the search

    def slots(self, vocabulary: Vocabulary) -> tuple[str, ...]:
        """What the network can pop: the prefix's unknown words, which have no other action, and then the keywords."""
        unknown = (token for token in tokenize(self.style.prefix) if token not in vocabulary)
        return (*unknown, *self.style.still_to_place(self.keywords, self.ordered))


def field_of(posterior: Posterior, request: Request) -> int:
    if request.field is not None:
        return request.field
    return int(posterior.atlas.locate(request.features[:1])[0]) if posterior.atlas.fields.any() else 0


def make_prompt(posterior: Posterior, meanings: Meanings, requests: Sequence[Request], field: int) -> Prompt:
    vocabulary = posterior.vocabulary
    tokens = [[tokenize(keyword) for keyword in request.slots(vocabulary)] for request in requests]
    strangers = sorted({word for image in tokens for keyword in image for word in keyword if word not in vocabulary})
    numbers = {word: 2 * len(vocabulary) + s for s, word in enumerate(strangers)}
    ids = [[[numbers.get(word) or vocabulary.id(word) for word in keyword] for keyword in image] for image in tokens]
    return Prompt(
        features=torch.stack([request.features for request in requests]),
        keywords=pad_keywords(ids),
        strangers=meanings(strangers) if strangers else torch.zeros(0, posterior.network.architecture.meaning_width),
        ordered=torch.tensor([request.ordered for request in requests]),
        field=field,
    ).to(posterior.device)


def room_left(request: Request) -> int | None:
    """How many words the user's limit leaves beside the prefix and the keywords."""
    style = request.style
    given = (style.prefix, *style.still_to_place(request.keywords, request.ordered))
    return None if style.max_words is None else style.max_words - sum(len(text.split()) for text in given)


def make_rules(posterior: Posterior, request: Request) -> Rules:
    vocabulary, style = posterior.vocabulary, request.style
    pops = iter(range(len(vocabulary), len(vocabulary) + len(style.prefix)))
    return Rules(
        vocabulary.lower_case,
        [tuple(key.lower() for key in token_keys(keyword)) for keyword in request.slots(vocabulary)],
        request.ordered,
        posterior.longest_caption,
        opening=tuple(vocabulary.id(word) if word in vocabulary else next(pops) for word in tokenize(style.prefix)),
        room=room_left(request),
        style=style,
    )
