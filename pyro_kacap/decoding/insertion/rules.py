"""A caption that grows by insertion, and the rules for what a slot may take.

The keyword guarantee: a hypothesis starts with every keyword, the slots inside a phrase are closed, and only the
model's own words are ever removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pyro_kacap.text import Vocabulary
from pyro_kacap.text.english import DANGLING, same_but_for_number, wrong_article
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import SENTENCE_ENDS, is_word, takes_a_space

_LONGEST_STUTTER = 3


class Cell(NamedTuple):
    number: int  # as in ``Prompt.keywords``
    word: str  # in lower case; empty for <start> and <end>
    stage: int = 0  # 0 for all but the model's own words
    open: bool = True  # the slot after it can take a word
    keyword: str = ""  # on the first word of a keyword: all of it, as typed


Cells = tuple[Cell, ...]


class Hypothesis(NamedTuple):
    cells: Cells
    log_probability: float

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(cell.word for cell in self.cells[1:-1])


def canvas_row(cells: Sequence[Cell]) -> list[tuple[int, bool, bool]]:
    return [(cell.number, bool(cell.word) and not cell.stage, cell.open) for cell in cells]


@dataclass(frozen=True)
class SlotRules:
    """A slot is named by the place of the cell on its left."""

    vocabulary: Vocabulary
    style: Style
    most_words: int  # of the model's own, marks included
    room: int | None  # the user's limit on those of them that stand after a space

    def allowance(self, cells: Cells) -> int:
        """How many more words the hypothesis can take. Every stage but the last uses some, so the search must end."""
        own = [cell.word for cell in cells if cell.stage]
        if self.room is None:
            return self.most_words - len(own)
        return min(self.most_words - len(own), self.room - sum(map(takes_a_space, own)))

    def may_insert(self, cells: Cells, slot: int, word: str) -> bool:
        if same_but_for_number(cells[slot].word, word) or same_but_for_number(word, cells[slot + 1].word):
            return False
        # A keyword beyond a full stop would be tacked on as a fragment.
        if word in SENTENCE_ENDS and any(cell.keyword for cell in cells[slot + 1 :]):
            return False
        return not self._excluded((*cells[: slot + 1], Cell(0, word), *cells[slot + 1 :]))

    def needs_word(self, cells: Cells, slot: int) -> bool:
        """Whether leaving the slot empty would stop the caption too early, or leave two keywords badly joined."""
        left, right = cells[slot], cells[slot + 1]
        if not right.word or right.word in SENTENCE_ENDS:
            # A prefix alone is no caption.
            said = any(cell.keyword or (cell.stage and is_word(cell.word)) for cell in cells)
            return not said or (left.stage > 0 and left.word in DANGLING)
        if same_but_for_number(left.word, right.word):
            return True
        before, after = cells[: slot + 1], cells[slot + 1 :]
        return self._excluded(cells) and not any(map(self._excluded, (before, after)))

    def finished(self, cells: Cells) -> Cells | None:
        """The cells tidied of what parallel choices get wrong, or None if they break the user's style."""
        tidy = [self._agreeing(*pair) for pair in pairwise(_trimmed(_unstuttered(cells)))] + [cells[-1]]
        return None if self._excluded(tidy) else tuple(tidy)

    def _agreeing(self, cell: Cell, following: Cell) -> Cell:
        """An article can be inserted before the word that will follow it."""
        other = "an" if cell.word == "a" else "a"
        if cell.stage and following.word and wrong_article(cell.word, following.word) and other in self.vocabulary:
            return cell._replace(number=self.vocabulary.id(other), word=other)
        return cell

    def _excluded(self, cells: Sequence[Cell]) -> bool:
        return self.style.excluded_in([cell.word for cell in cells if cell.word]) is not None


def _unstuttered(cells: Cells) -> Cells:
    """Without the model's own half of each "on the on the"."""
    words = [cell.word for cell in cells]
    for run in range(1, _LONGEST_STUTTER + 1):
        for start in range(1, len(cells) - 2 * run):
            if words[start : start + run] == words[start + run : start + 2 * run]:
                for first in (start + run, start):
                    if all(cell.stage for cell in cells[first : first + run]):
                        return _unstuttered(cells[:first] + cells[first + run :])
    return cells


def _trimmed(cells: Cells) -> Cells:
    """Without a mark before the first word, or a dangling word that a limit kept from being completed."""
    start, end = 1, len(cells) - 1 - (cells[-2].word in SENTENCE_ENDS)
    ending = cells[end:]
    while start < end and cells[start].stage and not takes_a_space(cells[start].word):
        start += 1
    while start < end and cells[end - 1].stage and (cells[end - 1].word in DANGLING | SENTENCE_ENDS):
        end -= 1
    return (cells[0], *cells[start:end], *ending) if start < end else cells
