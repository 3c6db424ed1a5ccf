"""The insertion transformer as a ``Decoder``. The keywords are its first stage."""

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.decoding.decoder import Piece, Request, Search
from pyro_kacap.decoding.examples import Example
from pyro_kacap.decoding.insertion.batches import InsertionBatcher
from pyro_kacap.decoding.insertion.fast import FastInsertion
from pyro_kacap.decoding.insertion.rules import Cell, Cells, Hypothesis, SlotRules, canvas_row
from pyro_kacap.decoding.insertion.search import WIDEST_ADAPTIVE, Beam, stage_search
from pyro_kacap.decoding.small.decoder import SmallDecoder, Written
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.models.insertion import Canvas, InsertionNetwork
from pyro_kacap.models.transformer import Context, Prompt
from pyro_kacap.text.tokens import token_keys, tokenize
from pyro_kacap.text.vocabulary import END, START

_STAGES_PER_DOUBLING = 2  # a stage can double the caption; twice as many as that would need is the limit


class InsertionDecoder(SmallDecoder):
    name, network_class = "insertion", InsertionNetwork
    stored_names: ClassVar[dict[str, str]] = SmallDecoder.stored_names | {
        "regions.query": "regions.query",
        "regions.key_value": "regions.key_value",
        "regions.output": "regions.output",
        "log_bag_size": "log_bag_size",
        "order": "order",
        "neighbours": "neighbours",
        "canvas_length": "canvas_length",
        "marks": "marks",
        "slot": "slot",
    }

    def batcher(self, corpus: Sequence[Example], unaided: float) -> InsertionBatcher:
        return InsertionBatcher(self, corpus, unaided)

    def write(
        self, prompt: Prompt, context: Context, stack: FrozenStack, requests: Sequence[Request], search: Search
    ) -> list[list[Written]]:
        network, beam, longest = self.network, search.beam, search.longest
        # A fixed beam needs no estimator, and keywords need no ordering unless there are several.
        uncertainties = np.zeros((len(requests), 0)) if beam else network.word_uncertainty(context).cpu().numpy()
        precedences: list[list[list[float]]] = [[] for _ in requests]
        if prompt.keywords.shape[1] > 1:
            logits = network.precedence(context, prompt.keywords).nan_to_num(0.0)
            precedences = F.logsigmoid(logits).clamp_min(-30).tolist()
        beams = []
        for row, (request, numbers) in enumerate(zip(requests, prompt.keywords.tolist(), strict=True)):
            rules = SlotRules(network.vocabulary, request.style, longest + 2 * len(request.keywords), request.room)
            beams.append(Beam(rules, beam, uncertainties[row], self._starts(request, numbers, precedences[row], beam)))
            del beams[-1].live[beams[-1].current_width() :]
        most_stages = _STAGES_PER_DOUBLING * longest.bit_length()
        found = stage_search(FastInsertion(network, context, stack), beams, most_stages, search.noise)
        return [[self._written(cells) for cells, _ in hypotheses] for hypotheses in found]

    def retrace(self, context: Context, captions: Sequence[Written]) -> Tensor:
        """A word that shares its slot with another, since a repeat between them was removed, shares its logits too."""
        rows, images, slot_of, slots = [], [], {}, 0
        for image, caption in enumerate(captions):
            for stage in sorted({cell.stage for cell in caption.path} - {0}):
                earlier = list[Cell]()
                for place, cell in enumerate(caption.path):
                    if cell.stage < stage:
                        earlier.append(cell._replace(open=False))
                    elif cell.stage == stage:
                        slots += not earlier[-1].open
                        earlier[-1], slot_of[image, place] = earlier[-1]._replace(open=True), slots - 1
                rows.append(canvas_row(earlier))
                images.append(image)
        canvas, order = Canvas.of(rows, images).to(self.encoders.device), [slot_of[key] for key in sorted(slot_of)]
        return self.network(context, canvas)[order]

    def _starts(
        self, request: Request, numbers: list[list[int]], precedence: list[list[float]], beam: int | None
    ) -> list[Hypothesis]:
        """The prefix and then the keywords, in each of their likeliest orders."""
        vocabulary, prefix, slots = self.network.vocabulary, request.style.opening, self.poppable(request)
        unknown = iter(range(len(slots)))  # the first slots are the prefix's unknown words
        opening = [Cell(START, "")] + [
            Cell(vocabulary.id(word) if word in vocabulary else numbers[next(unknown)][0], key.lower())
            for word, key in zip(tokenize(prefix), token_keys(prefix), strict=True)
        ]
        phrases = {
            k: _unbroken(
                [Cell(n, key.lower()) for n, key in zip(numbers[k], token_keys(slots[k]), strict=False)], slots[k]
            )
            for k in unknown
        }
        orders = [(0.0, tuple(phrases))] if request.ordered else _orders(list(phrases), precedence, beam or 0)
        first, end = _unbroken(opening, ""), Cell(END, "", open=False)
        return [Hypothesis((*first, *(c for k in order for c in phrases[k]), end), score) for score, order in orders]

    def _written(self, cells: Cells) -> Written:
        spellings = self.vocabulary
        pieces = [Piece(c.keyword or spellings[c.number], not c.stage, c.stage) for c in cells if c.stage or c.keyword]
        return Written(pieces, cells)


def _unbroken(cells: list[Cell], keyword: str) -> list[Cell]:
    cells = [cells[0]._replace(keyword=keyword), *cells[1:]]
    return [*(cell._replace(open=False) for cell in cells[:-1]), cells[-1]]


def _orders(keywords: list[int], precedence: list[list[float]], count: int) -> list[tuple[float, tuple[int, ...]]]:
    """Beam search that puts each keyword among the earlier ones. An order's score sums those of all its pairs."""
    orders: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for new in keywords:
        longer = []
        for score, order in orders:
            moves = (precedence[old][new] - precedence[new][old] for old in order)
            totals = accumulate(moves, initial=score + sum(precedence[new][old] for old in order))
            longer += [(total, (*order[:place], new, *order[place:])) for place, total in enumerate(totals)]
        orders = sorted(longer, reverse=True)[: max(count, WIDEST_ADAPTIVE)]
    return orders
