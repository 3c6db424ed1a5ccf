"""Words that are one slip of the fingers from a known word."""

from rapidfuzz import process
from rapidfuzz.distance import OSA

from pyro_kacap.text.vocabulary import Vocabulary

_ENDINGS = ("s", "d", "r", "y", "n", "l", "c", "e")  # as in cells, dilated, larger, sandy, wooden, axial


def near_spellings(word: str, vocabulary: Vocabulary) -> set[int]:
    """The known words that differ from an unknown one by a letter added, dropped, changed or swapped.

    Acronyms and other forms of the same word are left out. So are the changes that turn one short word into another.
    """
    if word in vocabulary or not (word.isalpha() and word[1:].islower() and len(word) > 2):
        return set()
    near = process.extract(word.lower(), vocabulary.lower_case, scorer=OSA.distance, score_cutoff=1, limit=None)
    return {i for known, _, i in near if known.isalpha() and vocabulary.id(known) == i and _slip(word.lower(), known)}


def _slip(typed: str, known: str) -> bool:
    if len(typed) == len(known):
        return sorted(typed) == sorted(known) or (len(typed) > 4 and (typed[0], typed[-1]) == (known[0], known[-1]))
    short, long = sorted((typed, known), key=len)
    another_form = long[:-1] == short and long[-1] in _ENDINGS and long[-1] != short[-1]
    return len(typed) > 3 and typed[0] == known[0] and not another_form
