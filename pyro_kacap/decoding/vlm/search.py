"""The search over subword tokens: the network's steps for the beams of a few images at once."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding.beam import DEFAULT_BEAM, Beam, best_options
from pyro_kacap.decoding.decoder import Search
from pyro_kacap.decoding.rules import Hypothesis
from pyro_kacap.decoding.vlm.banks import PENDING_COST, BankedBeam
from pyro_kacap.decoding.vlm.prefix import Prefix
from pyro_kacap.decoding.vlm.reader import ANYWHERE, Reader
from pyro_kacap.decoding.vlm.rows import Cursor, Keywords, choices, take_tokens
from pyro_kacap.decoding.vlm.subwords import SubwordRules
from pyro_kacap.decoding.vlm.worth import Worth
from pyro_kacap.models import Latents
from pyro_kacap.models.layers import KeysValues
from pyro_kacap.models.model import pad_rows
from pyro_kacap.models.vlm import Memory, VlmNetwork

_UNAIDED = 0.5  # of the length's exponent


class _Running(NamedTuple):
    beam: Beam
    keywords: Keywords
    cursors: list[Cursor]  # of the beam's live hypotheses
    reader: Reader


@torch.inference_mode()
def beam_search(
    network: VlmNetwork,
    latents: Latents,
    prefix: Prefix,
    starts: Sequence[tuple[Keywords, Cursor]],
    rules: Sequence[SubwordRules],
    worth: Worth | None,
    search: Search,
    on_settled: Callable[[Sequence[int]], object] | None = None,
) -> list[list[Hypothesis]]:
    """Each image's finished hypotheses, best first. ``on_settled`` hears how all of the first image's begin."""
    width, model, device = search.beam or DEFAULT_BEAM, rules[0].language_model, prefix.keys_values.device
    size, [stop] = len(model.spellings), model.encode(".")
    kind = Beam if search.noise else partial(BankedBeam, first_pop=size, stop=stop)  # a draw has no rivals
    beams = [kind(rule, width, _length_exponent(rule, search), [rule.start()]) for rule in rules]
    memories, present, ends = network.remember(prefix.keys_values, latents), prefix.present, prefix.ends
    # The backbone knows how sentences go, and would put a shop's title, or a field's own facts, out of order.
    anywhere = model.encode(ANYWHERE) if search.closed else None
    running = [
        _Running(beam, keywords, [cursor], Reader(keywords, cursor, anywhere if rule.typed else None))
        for beam, rule, (keywords, cursor) in zip(beams, rules, starts, strict=True)
    ]
    slots, keyword_states = max(1, *(len(keywords.tokens) for keywords, _ in starts)), None
    while running:
        tokens, shifts = take_tokens([each.keywords.row for each in running], present, ends)
        states, memories = network(tokens.to(device), memories, latents)
        if keyword_states is None:
            last = [[*k.last_columns, *[0] * (slots - len(k.tokens))] for k, _ in starts]
            keyword_states = states[torch.tensor(last) + torch.tensor(shifts)[:, None]]

        # Short beams are filled up with their first hypothesis, whose second results nobody reads.
        filled = max(len(each.cursors) for each in running)
        places = [(k, c) for _, k, cursors, _ in running for c in [*cursors, *cursors[:1] * (filled - len(cursors))]]
        columns = [cursor.column + shifts[i // filled] for i, (_, cursor) in enumerate(places)]
        allowed = choices(places, model.end, slots).to(device)
        logits = network.logits(states[columns], keyword_states.repeat_interleave(filled, 0), allowed)
        logits, rewards = logits.view(len(running), filled, -1).float().cpu(), None
        if worth:
            written = pad_rows([cursor.tokens for _, cursor in places], 0)
            logits, rewards = worth.weighed(logits, written.view(len(running), filled, -1))
        if read := [c + shift for each, shift in zip(running, shifts, strict=True) for c in each.reader.columns()]:
            rewards = torch.zeros_like(logits) if rewards is None else rewards
            _hear_readers(running, network.backbone.head(states[read]).float().cpu(), rewards[..., size:])
        pending = np.array([c.pending + (False,) * (slots - len(c.pending)) for _, c in places])
        so_far = [[h.log_probability for h in beam.live] + [0.0] * (filled - len(beam.live)) for beam, *_ in running]
        options = best_options(
            logits,
            np.array(so_far)[..., None],
            pending.reshape(len(running), filled, -1),
            width,
            slice(0, model.subwords),
            (model.end, stop),
            search.noise,
            PENDING_COST,
            rewards if search.noise is None else None,  # a draw from the posterior predictive weighs no costs
        )

        for (beam, keywords, cursors, reader), offered in zip(running, options, strict=True):
            extended = zip(parents := beam.advance(offered), beam.live, strict=True)
            cursors[:] = [keywords.after(cursors[parent], h.actions[-1], size) for parent, h in extended]
            reader.follow(parents, cursors)
        if on_settled and beams[0].live:
            steps = zip(*(h.actions for h in (*beams[0].live, *beams[0].finished.values())), strict=False)
            on_settled([same[0] for same in takewhile(lambda same: len({*same}) == 1, steps)])
        if len(stay := [i for i, (beam, *_) in enumerate(running) if beam.live]) < len(running):
            running, present, ends = [running[i] for i in stay], present[stay], ends[stay]
            keyword_states, worth = keyword_states[stay], worth and worth.only(stay)
            memories = [Memory(KeysValues(keys[stay], values[stay]), shown[stay]) for (keys, values), shown in memories]
    return [beam.best() for beam in beams]


def _length_exponent(rules: SubwordRules, search: Search) -> float:
    """Where nothing asks for length, the backbone would pad a caption with guesses, such as "in front of a crowd"."""
    if rules.style.instruction or (search.taught and search.taught.lesson.styled):
        return search.length_exponent
    return 0.0 if rules.typed else _UNAIDED * search.length_exponent


def _hear_readers(running: Sequence[_Running], logits: Tensor, rewards: Tensor) -> None:
    """Adds to the (images, hypotheses, keywords) ``rewards`` of the pops, and to the hypotheses' own scores."""
    parts = logits.split([len(each.reader.columns()) for each in running])
    for (beam, _, _, reader), part, own in zip(running, parts, rewards, strict=True):
        gains, pops = reader.judge(part)
        own[: len(pops), : pops.shape[1]] += pops
        beam.live = [
            h._replace(log_probability=h.log_probability + gain, popped=h.popped + gain)
            for h, gain in zip(beam.live, gains, strict=True)
        ]
