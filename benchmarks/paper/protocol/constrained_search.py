"""Constrained beam search (Anderson et al., 2017): a beam for each subset of the keywords, over a keyword-blind model.

It gets MC³'s rules of fluency, ranking and embeddings for unseen words, so that only the use of keywords differs.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding import Posterior, Request
from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.mc3.decoder import MC3Decoder
from pyro_kacap.decoding.mc3.search import WordRules
from pyro_kacap.decoding.rules import Hypothesis, Verdict
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.decoding.small.networks import with_vocabulary
from pyro_kacap.models import CaptionModel
from pyro_kacap.text.tokens import join_tokens
from pyro_kacap.text.vocabulary import END, START

BEAM, _WORDS_TRIED = 4, 12


@torch.no_grad()
def constrained_captions(posterior: Posterior, requests: Sequence[Request]) -> list[list[str]]:
    """Each request's finished captions, best first. Every keyword must be a single word."""
    old = posterior.decoder
    vocabulary = old.network.vocabulary.extended((), typed=[word for request in requests for word in request.keywords])
    wider = with_vocabulary(old.network, vocabulary, old.encoders, False, fitted=True)
    decoder = MC3Decoder(
        CaptionModel(wider, old.model.banks, old.model.words, old.model.tempering), old.guide, old.encoders
    )
    network, captions, stack = decoder.network, [], FrozenStack(wider, decoder.latents(0))
    for request in requests:
        cache = KVCache(network, network.read(decoder.prompt([Request(request.features)]), decoder.latents(0)), stack)
        # In the rules a keyword is a pop. To this model it is an ordinary word.
        words = [*range(len(vocabulary)), *map(vocabulary.id, request.keywords)]
        rules, finished = decoder.rules(request, posterior.longest_caption), list[Hypothesis]()
        live = [rules.start()]
        while live and not _settled(live, finished):
            previous = np.array(
                [[words[hypothesis.actions[-1]] if hypothesis.actions else START for hypothesis in live]]
            )
            logits = cache.step(previous, np.zeros((1, len(live), 1), bool))
            extended = _extend(rules, live, logits[0].log_softmax(-1)[:, words])
            finished += [hypothesis for _, hypothesis in extended if hypothesis.actions[-1] == END]
            live = [hypothesis for _, hypothesis in extended if hypothesis.actions[-1] != END]
            if live:
                cache.keep([0], [[parent for parent, hypothesis in extended if hypothesis.actions[-1] != END]])
        spellings = [*vocabulary.spellings, *request.keywords]
        best = sorted(finished, key=_score, reverse=True)[:BEAM]
        captions.append([join_tokens(spellings[action] for action in hypothesis.actions[:-1]) for hypothesis in best])
    return captions


def _extend(rules: WordRules, live: list[Hypothesis], log_probabilities: Tensor) -> list[tuple[int, Hypothesis]]:
    """The best extensions in each state, with their parents."""
    size = len(rules.vocabulary)
    always = torch.tensor([END, *range(size, size + len(rules.keywords))]).expand(len(live), -1)
    actions = torch.cat([END + 1 + log_probabilities[:, END + 1 : size].topk(_WORDS_TRIED).indices, always], 1)
    totals = log_probabilities.gather(1, actions) + torch.tensor([[hypothesis.log_probability] for hypothesis in live])
    options = [
        (total, parent, action)
        for parent, row in enumerate(zip(totals.tolist(), actions.tolist(), strict=True))
        for total, action in zip(*row, strict=True)
    ]
    states: dict[tuple[bool, ...], dict[Verdict, list[tuple[int, int, float]]]] = {}
    for total, parent, action in sorted(options, reverse=True):
        pending = tuple(waiting and k != action - size for k, waiting in enumerate(live[parent].pending))
        by_verdict = states.setdefault(pending, {verdict: [] for verdict in Verdict})
        if len(by_verdict[Verdict.FLUENT]) < BEAM:
            by_verdict[rules.judge(live[parent], action)].append((parent, action, total))
    return [
        (parent, rules.extend(live[parent], action, total))
        for by_verdict in states.values()
        for parent, action, total in next(filter(None, (by_verdict[v] for v in list(Verdict)[:-1])), [])[:BEAM]
    ]


def _settled(live: list[Hypothesis], finished: list[Hypothesis]) -> bool:
    complete = [hypothesis for hypothesis in live if not any(hypothesis.pending)]
    return len(finished) >= BEAM and max(map(_score, complete or live)) < max(map(_score, finished))


def _score(hypothesis: Hypothesis) -> float:
    return hypothesis.score(length_exponent=1.0)
