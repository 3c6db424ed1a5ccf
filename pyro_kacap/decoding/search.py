"""Batched beam search over MC³'s actions, with a key/value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pyro_kacap.decoding.drafts import Draft, Rules, Verdict
from pyro_kacap.models import MC3Network
from pyro_kacap.models.layers import KeysValues
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.network import Context
from pyro_kacap.text.tokens import is_word
from pyro_kacap.text.vocabulary import END, START

LENGTH_EXPONENT, DIFFUSE_LENGTH_EXPONENT = 1.0, 1.5
# What placing a keyword is expected to cost, in nats. Without it the beam fills with drafts that put that cost off.
PENDING_COST = 1.3
_SPARE_WORDS = 12  # words considered beyond the beam's width, since the rules turn some down


@dataclass
class _Beam:
    """The search for one image."""

    rules: Rules
    width: int
    length_exponent: float
    pending_cost: float
    live: list[Draft]
    finished: dict[tuple[str, ...], Draft] = field(default_factory=dict)

    def advance(self, options: list[list[tuple[int, float, float]]]) -> list[int]:
        """Extend the live drafts by their (action, log-probability, rank) options. Returns the new ones' parents."""
        if (forced := self.rules.forced(self.live[0])) is not None:
            self.live = [self.rules.extend(self.live[0], forced, 0.0)]
            return [0]
        ranked = sorted(
            (
                (self._outlook(draft, action) + rank, parent, action, draft.log_probability + log_probability)
                for parent, draft in enumerate(self.live)
                for action, log_probability, rank in options[parent]
            ),
            reverse=True,
        )
        by_verdict: dict[Verdict, list[tuple[int, int, float]]] = {verdict: [] for verdict in Verdict}
        for _, parent, action, total in ranked:
            by_verdict[self.rules.judge(self.live[parent], action)].append((parent, action, total))
            if len(by_verdict[Verdict.FLUENT]) == self.width:
                break
        chosen = next(filter(None, by_verdict.values()), [])[: self.width]

        if self.rules.room is not None:
            # A complete short sentence is seldom among the likeliest, but it is better than a long one cut off.
            chosen += [
                (parent, END, total)
                for _, parent, action, total in ranked
                if action == END and self.rules.judge(self.live[parent], END) == Verdict.FLUENT
            ]

        live, parents = [], []
        for parent, action, total in chosen:
            draft = self.rules.extend(self.live[parent], action, total)
            if action == END:
                self._finish(draft)
            else:
                live.append(draft)
                parents.append(parent)
        if len(self.finished) >= self.width and live and self._score(live[0]) < self._score(self.best()[0]):
            live, parents = [], []
        self.live = live
        return parents

    def best(self) -> list[Draft]:
        return sorted(self.finished.values(), key=self._score, reverse=True)[: self.width]

    def _outlook(self, draft: Draft, action: int) -> float:
        pending = sum(draft.pending) - (action >= len(self.rules.vocabulary))
        return draft.log_probability - self.pending_cost * pending

    def _finish(self, draft: Draft) -> None:
        if self.rules.style.excluded_in(draft.words):
            return
        # Drafts that differ only in punctuation, or in which "a" was the keyword, are one sentence.
        sentence = tuple(filter(is_word, draft.words))
        self.finished[sentence] = max(self.finished.get(sentence, draft), draft, key=self._score)

    def _score(self, draft: Draft) -> float:
        return draft.score(self.length_exponent)


def beam_search(
    network: MC3Network,
    context: Context,
    rules: Sequence[Rules],
    width: int,
    *,
    length_exponent: float = LENGTH_EXPONENT,
    noise: torch.Generator | None = None,
) -> list[list[Draft]]:
    """Each image's finished drafts, best first. With ``noise`` and a width of 1 it draws each action at random."""
    pending_cost = PENDING_COST if noise is None else 0.0
    beams = [_Beam(rule, width, length_exponent, pending_cost, [rule.start()]) for rule in rules]
    device, slots = context.present.device, context.present.shape[1]
    cache: list[KeysValues] | None = None
    running = beams
    while running:
        # Short beams are filled up with empty drafts, whose results nobody reads.
        filled = max(len(beam.live) for beam in running)
        rows = [[*beam.live, *[Draft(())] * (filled - len(beam.live))] for beam in running]
        previous = [[draft.actions[-1] if draft.actions else START for draft in row] for row in rows]
        pending = [[[*draft.pending, *[False] * (slots - len(draft.pending))] for draft in row] for row in rows]
        logits, cache = network.step(
            context, torch.tensor(previous, device=device), torch.tensor(pending, device=device), cache
        )
        options = _options(logits.cpu(), slots, width + _SPARE_WORDS, noise)
        parents = [beam.advance(choices) for beam, choices in zip(running, options, strict=True)]

        unfinished = [image for image, found in enumerate(parents) if found]
        if len(unfinished) < len(running):
            running = [running[image] for image in unfinished]
            context = context.select(torch.tensor(unfinished, dtype=torch.long, device=device))
        most = max(map(len, parents))
        sources = [image * filled + parent for image in unfinished for parent in [*parents[image], *[0] * most][:most]]
        index = torch.tensor(sources, dtype=torch.long, device=device)
        cache = [KeysValues(keys.index_select(0, index), values.index_select(0, index)) for keys, values in cache]
    return [beam.best() for beam in beams]


def _options(
    logits: Tensor, slots: int, count: int, noise: torch.Generator | None
) -> list[list[list[tuple[int, float, float]]]]:
    """The likeliest words of each (image, beam), and always <end> and every pop, so that one option is legal."""
    log_probabilities = logits.log_softmax(-1).nan_to_num(NEVER).clamp_min(NEVER)
    ranks = log_probabilities
    if noise is not None:  # the Gumbel-max trick
        ranks = ranks - torch.empty_like(ranks).exponential_(generator=noise).log()
    size = logits.shape[-1] - slots
    words = END + 1 + ranks[..., END + 1 : size].topk(min(count, size - END - 1)).indices
    actions = torch.cat([words, torch.tensor([END, *range(size, size + slots)]).expand(*words.shape[:2], -1)], -1)
    columns = actions.tolist(), log_probabilities.gather(-1, actions).tolist(), ranks.gather(-1, actions).tolist()
    return [
        [list(zip(*beam, strict=True)) for beam in zip(*image, strict=True)] for image in zip(*columns, strict=True)
    ]
