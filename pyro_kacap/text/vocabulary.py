"""The words that a model can write. It only ever grows at its end, so a word keeps its number."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

from pyro_kacap.text.tokens import SENTENCE_ENDS, token_key

# These have numbers but no key, so nothing that a person types can be taken for one of them.
START, END, STRANGER = range(3)
SPECIAL_NAMES = ("<start>", "<end>", "<stranger>")


class Vocabulary:
    def __init__(self, words: Iterable[str] = ()) -> None:
        self.words = tuple(words)
        self.spellings = SPECIAL_NAMES + self.words
        self.lower_case = tuple(token_key(word).lower() for word in self.spellings)
        self._ids = {token_key(word): i for i, word in enumerate(self.words, len(SPECIAL_NAMES))}

    def __len__(self) -> int:
        return len(self.spellings)

    def __contains__(self, token: str) -> bool:
        return token_key(token) in self._ids

    def id(self, token: str) -> int:
        return self._ids.get(token_key(token), STRANGER)

    def extended(
        self, sentences: Iterable[Sequence[str]], *, typed: Iterable[str] = (), min_count: int = 1
    ) -> "Vocabulary":
        """Add the words that ``sentences`` use ``min_count`` times, and every ``typed`` word, commonest first."""
        sentences = list(sentences)
        # A capital that opens a sentence says nothing about the word.
        opening = Counter(chain.from_iterable(map(_openers, sentences)))
        counts: Counter[str] = Counter()
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for token, count in Counter(chain.from_iterable(sentences)).items():
            counts[token_key(token)] += count
            if count > opening[token]:
                spellings[token_key(token)][token] = count - opening[token]
        for token in typed:
            counts[token_key(token)] += min_count
            spellings[token_key(token)][token] += 1
        new = [key for key, count in counts.most_common() if count >= min_count and key not in self._ids]
        return Vocabulary(
            [*self.words, *(max(spellings[key], key=spellings[key].__getitem__, default=key) for key in new)]
        )


def _openers(tokens: Sequence[str]) -> Sequence[str]:
    if SENTENCE_ENDS.isdisjoint(tokens[:-1]):
        return tokens[:1]
    return [tokens[0], *(token for before, token in pairwise(tokens) if before in SENTENCE_ENDS)]
