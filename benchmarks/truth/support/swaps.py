"""True captions with one noun, colour or count swapped for another of its kind."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pyro_kacap.text.english import wrong_article
from pyro_kacap.text.tokens import join_tokens, tokenize

# Each line is a kind. Words joined by "/" could be true of the same thing, so neither replaces the other.
_KINDS = {
    "colour": "red/pink/orange blue green yellow/orange/gold black/dark white/cream brown/tan/beige grey/gray purple",
    "count": "two three four five six",
    "noun": """man/guy/boy/men/person/people woman/lady/girl/women/person/people baby/child/kid/toddler/boy/girl
        men/guys/boys/man/people women/ladies/girls/woman/people
        dog/puppy/dogs cat horse/horses bird/duck/birds cow sheep bear
        dogs/dog cats horses/horse birds/bird cows
        bike/bicycle/motorcycle car/truck boat/ship/canoe/kayak/boats bus train skateboard surfboard
        shirt/top/sweater dress/skirt jacket/coat/suit/sweater hat/cap/helmet scarf shorts/pants/jeans sunglasses
        beach/sand/shore/ocean/sea field/grass/park/yard/garden/meadow street/road/sidewalk/city/town snow \
            forest/woods/trees pool/water lake/river/water/pond/ocean/sea mountain/hill/rock/mountains kitchen/room
        ball frisbee stick/branch book/newspaper camera guitar/violin umbrella bottle/cup/glass flag
        table/desk bench/chair/couch bed fence/wall/bridge window/door vase
        flowers/roses/plants trees/bushes/plants houses/buildings boats/ships clouds apples/fruits/fruit""",
}
_RIVALS = [
    (kind, [choice.split("/") for choice in line.split()])
    for kind, text in _KINDS.items()
    for line in text.splitlines()
]


class Swap(NamedTuple):
    kind: str
    place: int  # among the caption's tokens
    true: str
    false: str


def swapped(references: Sequence[str], kind: str, counts: Counter[str], rng: random.Random) -> Swap | None:
    """Of one image's captions. The new word is in none of them, nor is any that means much the same.

    It is drawn as often as the data set ``counts`` it, or the rarer word would mostly be the false one.
    """
    said = {token for text in references for token in tokenize(text.lower())}
    options = [
        (tokens, place, rivals)
        for tokens in map(tokenize, references)
        for place, token in enumerate(tokens)
        for own_kind, choices in _RIVALS
        if own_kind == kind and any(token.lower() == words[0] for words in choices)
        if (rivals := [words[0] for words in choices if said.isdisjoint(words) and counts[words[0]]])
    ]
    if not options:
        return None
    tokens, place, rivals = rng.choice(options)
    word, other = rng.choices(rivals, [counts[word] for word in rivals])[0], [*tokens]
    other[place] = word.capitalize() if tokens[place][0].isupper() else word
    if place and (article := other[place - 1]).lower() in ("a", "an") and wrong_article(article.lower(), word):
        other[place - 1] = article[0] + "n" * (len(article) == 1)
    return Swap(kind, place, join_tokens(tokens), join_tokens(other))


def swaps(references: Sequence[str], counts: Counter[str], rng: random.Random) -> list[Swap]:
    """One of each kind that the captions allow."""
    return [swap for kind in _KINDS if (swap := swapped(references, kind, counts, rng))]
