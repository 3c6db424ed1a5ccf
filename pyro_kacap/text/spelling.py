"""Words that are one slip of the fingers from a known word."""

from string import ascii_lowercase

from pyro_kacap.text.vocabulary import Vocabulary

_SHORTEST, _LONGEST = 3, 30
_ENDINGS = ("s", "d", "r", "y", "n", "l", "c", "e")  # as in cells, dilated, larger, sandy, wooden, axial


def near_spellings(word: str, vocabulary: Vocabulary) -> set[int]:
    """The known words that differ from an unknown one by a letter added, dropped, changed or swapped.

    Acronyms and other forms of the same word are left out. So are the changes that turn one short word into another.
    """
    plain = word.lower()
    if word in vocabulary or not (word.isalpha() and word[1:].islower() and _SHORTEST <= len(word) <= _LONGEST):
        return set()
    cuts = [(plain[:i], plain[i:]) for i in range(len(plain) + 1)]
    slips = {left + right[1] + right[0] + right[2:] for left, right in cuts if len(right) > 1}
    if len(word) > 3:
        slips |= {left + right[1:] for left, right in cuts if left and right and right not in _ENDINGS}
        slips |= {
            left + c + right for left, right in cuts if left for c in ascii_lowercase if right or c not in _ENDINGS
        }
    if len(word) > 4:
        slips |= {left + c + right[1:] for left, right in cuts if left and len(right) > 1 for c in ascii_lowercase}
    return {vocabulary.id(slip) for slip in slips if slip in vocabulary}
