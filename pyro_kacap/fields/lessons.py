"""What a field was taught, as a model keeps it: captions and sets of keywords, each with features of its image."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.fields.identity import UNKNOWN, among, own_row
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.style import race_terms
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_closed, mostly_closed, token_keys, tokenize
from pyro_kacap.text.vocabulary import Vocabulary

MOST_WORDS = 2_000  # that have facts; the rarest beyond these are left to the backbone
_FEWEST_FOR_STYLE, _LONGER = 5, 1.2


@dataclass(frozen=True, eq=False)
class Lesson:
    """Each row is a person's caption, a person's keywords, or the model's completion of those."""

    captions: tuple[str, ...] = ()
    weak: tuple[bool, ...] = ()  # it is no caption that a person wrote
    typed: tuple[bool, ...] = ()  # it is their keywords, parted by commas
    identities: tuple[str, ...] = ()  # of its image. One with a caption and keywords has two rows, in that order
    # (rows, the first image tokens, feature width). The pooled one is 0 for a sentence without an image.
    features: Tensor = field(default_factory=lambda: torch.zeros(0, 1, 1))

    @classmethod
    def of(cls, stored: Mapping[str, Any], features: Tensor) -> "Lesson":
        """Earlier formats have no keywords and no identities."""
        captions, weak = tuple(map(str, stored["captions"])), tuple(stored["weak"])
        typed = tuple(stored.get("typed", [False] * len(features)))
        identities = tuple(map(str, stored.get("identities", [UNKNOWN] * len(features))))
        if features.dim() != 3 or {*map(len, (captions, weak, typed, identities))} != {len(features)}:
            raise ValueError("a field's captions do not match its images")
        return cls(captions, weak, typed, identities, features.float()).only([bool(text) for text in captions])

    def stored(self) -> dict[str, Any]:
        """All but its features."""
        return {name: getattr(self, name) for name in ("captions", "weak", "typed", "identities")}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.stored()).encode()).hexdigest()

    @cached_property
    def images(self) -> Tensor:
        """Unit vectors, (rows, feature width)."""
        return F.normalize(self.features[:, 0], dim=-1)

    @property
    def sentences(self) -> int:
        """How many of its captions have no image."""
        return int((~self.images.any(1)).sum())

    @property
    def image_count(self) -> int:
        known = [identity for identity in self.identities if identity != UNKNOWN]
        return len(self.captions) - self.sentences - len(known) + len(set(known))

    @cached_property
    def contents(self) -> list[frozenset[str]]:
        """Each row's content words, in lower case."""
        return [*map(_contents, self.captions)]

    @cached_property
    def said(self) -> dict[int, frozenset[str]]:
        """The content words that a person used for each image, by its first row."""
        said, first = dict[int, frozenset[str]](), dict[str | int, int]()
        for row in self.images.any(1).nonzero()[:, 0].tolist():
            if self.typed[row] or not self.weak[row]:
                own = first.setdefault(self.identities[row] or row, row)
                said[own] = said.get(own, frozenset()) | self.contents[row]
        return said

    @cached_property
    def said_by_image(self) -> dict[str | int, frozenset[str]]:
        return {self.identities[row] or row: words for row, words in self.said.items()}

    def said_table(self, words: Sequence[str]) -> Tensor:
        """(images, words) bool, in the order of ``said``."""
        columns = {word.lower(): column for column, word in enumerate(words)}
        cells = [(i, columns[word]) for i, own in enumerate(self.said.values()) for word in own if word in columns]
        table = np.zeros((len(self.said), len(words)), bool)
        table[*np.array(cells, int).reshape(-1, 2).T] = True
        return torch.from_numpy(table)

    @cached_property
    def words(self) -> tuple[str, ...]:
        """All that were ``said``, commonest first, and spelled as the field spells them within a caption."""
        counts = Counter(word for words in self.said.values() for word in words)
        captions = [tokenize(text) for text, weak in zip(self.captions, self.weak, strict=True) if not weak]
        keywords = (token for text in compress(self.captions, self.typed) for token in tokenize(text))
        known = Vocabulary().extended(captions, typed=keywords)
        spellings = {word.lower(): word for word in reversed(known.words)}
        within = [token for tokens in captions for token in tokens[1:] if is_content_word(token)]
        titles = 2 * sum(token[0].isupper() for token in within) > len(within)
        words = (spellings.get(key, key) for key in sorted(counts, key=lambda key: (-counts[key], key))[:MOST_WORDS])
        return tuple(word[0].upper() + word[1:] if titles and word.isascii() else word for word in words)

    @cached_property
    def typed_phrases(self) -> tuple[str, ...]:
        """The keywords of several words that people typed."""
        keywords = (each.strip() for text in compress(self.captions, self.typed) for each in text.split(", "))
        return tuple({keyword.lower(): keyword for keyword in keywords if " " in keyword}.values())

    @cached_property
    def novelty(self) -> float:
        """The chance that the next word said of an image is a new one: the share that were said once (Good–Turing)."""
        counts = Counter(word for words in self.said.values() for word in words)
        return (1 + sum(count == 1 for count in counts.values())) / (1 + counts.total())

    @cached_property
    def written(self) -> list[list[str]]:
        """The tokens of the captions that a person wrote, in lower case."""
        return [tokenize(text.lower()) for text, weak in zip(self.captions, self.weak, strict=True) if not weak]

    @cached_property
    def uses(self) -> Counter[str]:
        """How many of those have each content word."""
        return Counter(word for row, words in enumerate(self.contents) if not self.weak[row] for word in words)

    @property
    def styled(self) -> bool:
        """Whether a person wrote enough captions to show the field's style."""
        return len(self.written) >= _FEWEST_FOR_STYLE

    @cached_property
    def opening(self) -> list[str]:
        """The tokens that all of a person's captions begin with, if those are more than an article or the like."""
        captions = (tokenize(text) for text, weak in zip(self.captions, self.weak, strict=True) if not weak)
        shared = [same[0] for same in takewhile(lambda same: len({*same}) == 1, zip(*captions, strict=False))]
        return shared if self.styled and any(map(is_content_word, shared)) else []

    @cached_property
    def race_terms(self) -> frozenset[str]:
        """Those that a person used of people, in captions or keywords."""
        rows = zip(self.captions, self.weak, self.typed, strict=True)
        return frozenset[str]().union(*(_race_terms(text) for text, weak, typed in rows if typed or not weak))

    @cached_property
    def fewest_sentences(self) -> int:
        """As many as three quarters of its captions have."""
        counts = sorted(sum(token in SENTENCE_ENDS for token in tokens) for tokens in self.written)
        return counts[len(counts) // 4] if self.styled else 0

    @cached_property
    def most_repeats(self) -> float:
        """How often one content word may stand in a caption, singular or plural: enough for nine in ten of its own."""
        stems = ([word.removesuffix("s") for word in tokens if is_content_word(word)] for tokens in self.written)
        counts = sorted(max(Counter(caption).values(), default=1) for caption in stems)
        return counts[len(counts) * 9 // 10] if self.styled else math.inf

    def closed(self, otherwise: bool) -> bool:
        """Whether its captions end with a full stop."""
        return mostly_closed(self.written) if self.styled else otherwise and all(map(is_closed, self.written))

    def longest(self, otherwise: int) -> int:
        """The usual limit on a caption's tokens."""
        own = math.ceil(_LONGER * max(map(len, self.written), default=0))
        return own if self.styled else max(own, otherwise)

    def cosines(self, pooled: Tensor) -> Tensor:
        """(..., rows), for (..., feature width) pooled features."""
        if not self.captions:
            return pooled.new_zeros(*pooled.shape[:-1], 0)
        return F.normalize(pooled, dim=-1) @ self.images.T

    def row_of(self, pooled: Tensor, identities: Sequence[str]) -> int | None:
        """The first that was taught for this very image."""
        return own_row(self.identities, self.cosines(pooled), identities)

    def without(self, pooled: Tensor, identities: Sequence[str]) -> "Lesson":
        """Less what it says of these images."""
        return self.only([not found for found in among(self.identities, self.images, identities, pooled)])

    def joined(self, new: "Lesson") -> "Lesson":
        """The new rows replace what it said of the same images, and the same sentences without images."""
        old, again = self.without(new.images, new.identities), set(new.captions)
        rows = zip(old.captions, old.images, strict=True)
        if not (old := old.only([bool(image.any()) or text not in again for text, image in rows])).captions:
            return new
        columns = {name: column + new.stored()[name] for name, column in old.stored().items()}
        return Lesson(**columns, features=torch.cat([old.features, new.features]))

    def only(self, kept: Sequence[bool]) -> "Lesson":
        columns = {name: tuple(compress(column, kept)) for name, column in self.stored().items()}
        return Lesson(**columns, features=self.features[torch.tensor(kept, dtype=torch.bool)])


@lru_cache(maxsize=1 << 15)  # each answer makes a new lesson of the same texts
def _contents(text: str) -> frozenset[str]:
    return frozenset(filter(is_content_word, token_keys(text.lower())))


@lru_cache(maxsize=1 << 15)
def _race_terms(text: str) -> frozenset[str]:
    return race_terms([token_keys(text)])
