"""COCO's captions without their slips, and the parts of speech that their own statistics give away."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import DANGLING, is_content_word, word_set, wrong_article
from pyro_kacap.text.tokens import is_word, token_key, tokenize

Caption = list[str]

COLOURS = word_set("black white brown gray grey red orange yellow green blue purple pink")
_ABOUT_THE_PHOTO = word_set("there this these picture image photo photograph shot view close closeup")
_RAREST, _SHORTEST, _LONGEST = 4, 7, 17
_BEFORE_NOUNS = word_set("a an the some two three his her their its of with in on at")
# They place or count a thing, and nobody would type them for it.
_NO_THINGS = word_set(
    """group couple pair bunch lot lots number top front back side middle edge end background foreground distance
    close full several many various different few multiple together ready like just another one get gets getting"""
)
_PLACING = word_set("in on at with by near under over to from into through behind beside down")
_AUXILIARIES = word_set("is are has have was were can")
_VERB_BELOW = 0.06


def cleaned(photos: list[list[str]]) -> list[list[Caption]]:
    """Each word in its commonest spelling, one capital and one full stop. A sentence with a likely slip is dropped."""
    tokenized = [[tokenize(text.strip().rstrip(". ")) for text in photo] for photo in photos]
    counts = Counter(map(token_key, chain.from_iterable(chain.from_iterable(tokenized))))
    usual = Vocabulary().extended(chain.from_iterable(tokenized))

    def is_sound(keys: list[str]) -> bool:
        return (
            _SHORTEST <= len(keys) <= _LONGEST
            and all(counts[key] >= _RAREST and (is_word(key) or key in (",", "'s")) for key in keys)
            and not any(first == second or wrong_article(first, second) for first, second in pairwise(keys))
            and is_word(keys[0])
            and keys[-1] not in DANGLING
            and _ABOUT_THE_PHOTO.isdisjoint(keys[:5])
            and sum(key.isupper() for key in keys) < 2
        )

    def respelled(keys: list[str]) -> Caption:
        first, *rest = (usual.spellings[usual.id(key)] for key in keys)
        return [first[0].upper() + first[1:], *rest, "."]

    keyed = [[list(map(token_key, tokens)) for tokens in photo] for photo in tokenized]
    return [[respelled(keys) for keys in photo if is_sound(keys)] for photo in keyed]


class Grammar:
    """A verb has a verb's ending or follows a plural. It seldom opens a noun phrase, and seldom ends a sentence."""

    def __init__(self, captions: Sequence[Caption]) -> None:
        counts, opening, last, after_plural = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
        for keys in ([*map(token_key, caption)] for caption in captions):
            counts.update(keys)
            opening.update([keys[0], *(word for before, word in pairwise(keys) if before in _BEFORE_NOUNS)])
            after_plural.update(word for before, word in pairwise(keys) if before.endswith(("s", "men", "ple", "to")))
            last[keys[-2]] += 1
        self._verbs = {
            word
            for word, count in counts.items()
            if (word.endswith(("ing", "ed", "s")) or 3 * after_plural[word] > count)
            and opening[word] < _VERB_BELOW * count * (1 if word.endswith("s") else 3)
            and last[word] < 2 * _VERB_BELOW * count * (2 if word.endswith("ing") else 1)
        }
        nouns = [noun for caption in captions for noun in self._nouns(caption)]
        uses, bare = Counter(noun for noun, _ in nouns), Counter(noun for noun, is_bare in nouns if is_bare)
        self._counted = {noun for noun in uses if 4 * bare[noun] < uses[noun] and not noun.endswith("s")}

    def is_verb(self, caption: Caption, place: int) -> bool:
        return token_key(caption[place]) in self._verbs and token_key(caption[place - 1]) not in _BEFORE_NOUNS

    def is_polished(self, caption: Caption) -> bool:
        """It leaves out no article, as "Man on bench" does, and is not padded, as "A man that is sitting" is."""
        dropped = any(is_bare and noun in self._counted for noun, is_bare in self._nouns(caption))
        return not dropped and not any(
            first in ("that", "who") and second in _AUXILIARIES for first, second in pairwise(caption)
        )

    def as_phrase(self, caption: Caption) -> Caption | None:
        """What could follow "a drawing of", without the full stop: "a dog running" for "A dog is running."."""
        words = [token_key(caption[0])]
        for place, word in enumerate(caption[1:-1], 1):
            if word in ("is", "are") and caption[place + 1].endswith(("ing", "ed")):
                continue
            if word in _AUXILIARIES or (self.is_verb(caption, place) and not word.endswith(("ing", "ed"))):
                return None
            words.append(word)
        return words

    def things(self, caption: Caption) -> list[tuple[int, int]]:
        """Where each noun stands with the words that describe it: "two young girls", "black and white cat"."""
        keys, spans = [*map(token_key, caption)], list[tuple[int, int]]()
        for place, key in enumerate(keys):
            joins = key == "and" and keys[place - 1] in COLOURS and keys[place + 1] in COLOURS
            if joins or (is_content_word(key) and key not in _NO_THINGS and not self.is_verb(caption, place)):
                start = spans.pop()[0] if spans and spans[-1][1] == place else place
                spans.append((start, place + 1))
        return spans

    def _nouns(self, caption: Caption) -> list[tuple[str, bool]]:
        """Each with whether it stands bare: at the opening, or after a verb or a preposition."""
        return [
            (
                token_key(caption[end - 1]),
                not start or caption[start - 1] in _PLACING or self.is_verb(caption, start - 1),
            )
            for start, end in self.things(caption)
        ]
