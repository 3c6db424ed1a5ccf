"""Constrained beam search (Anderson et al., 2017): a beam for each subset of the keywords, over a keyword-blind model.

It gets MC³'s rules of fluency, ranking and embeddings for unseen words, so that only the use of keywords differs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.decoding import Request
from pyro_kacap.decoding.drafts import Draft, Rules, Verdict
from pyro_kacap.decoding.requests import make_prompt, make_rules
from pyro_kacap.decoding.search import LENGTH_EXPONENT
from pyro_kacap.encoders import Encoders
from pyro_kacap.learning.starting import with_vocabulary
from pyro_kacap.models.steps import Steps
from pyro_kacap.posterior import Posterior
from pyro_kacap.text.tokens import join_tokens
from pyro_kacap.text.vocabulary import END, START

BEAM, _WORDS_TRIED = 4, 12


@torch.no_grad()
def constrained_captions(posterior: Posterior, encoders: Encoders, requests: Sequence[Request]) -> list[list[str]]:
    """Each request's finished captions, best first. Every keyword must be a single word."""
    vocabulary = posterior.vocabulary.extended((), typed=[word for request in requests for word in request.keywords])
    network = with_vocabulary(posterior.network, len(posterior.vocabulary), vocabulary, encoders, False, fitted=True)
    wider = replace(posterior, vocabulary=vocabulary)
    captions = []
    for request in requests:
        blind = make_prompt(wider, encoders.meanings, [Request(request.features)], 0)
        steps = Steps(network.eval(), network.read(blind, posterior.latents(0)))  # type: ignore[arg-type]
        # In the rules a keyword is a pop. To this model it is an ordinary word.
        words = [*range(len(vocabulary)), *map(vocabulary.id, request.keywords)]
        rules, finished = make_rules(wider, request), list[Draft]()
        live = [rules.start()]
        while live and not _settled(live, finished):
            previous = np.array([[words[draft.actions[-1]] if draft.actions else START for draft in live]])
            logits = steps(previous, np.zeros((1, len(live), 1), bool))
            extended = _extend(rules, live, logits[0].log_softmax(-1)[:, words])
            finished += [draft for _, draft in extended if draft.actions[-1] == END]
            live = [draft for _, draft in extended if draft.actions[-1] != END]
            if live:
                steps.keep([0], [[parent for parent, draft in extended if draft.actions[-1] != END]])
        spellings = [*vocabulary.spellings, *request.keywords]
        best = sorted(finished, key=_score, reverse=True)[:BEAM]
        captions.append([join_tokens(spellings[action] for action in draft.actions[:-1]) for draft in best])
    return captions


def _extend(rules: Rules, live: list[Draft], log_probabilities: Tensor) -> list[tuple[int, Draft]]:
    """The best extensions in each state, with their parents."""
    size = len(rules.vocabulary)
    always = torch.tensor([END, *range(size, size + len(rules.keywords))]).expand(len(live), -1)
    actions = torch.cat([END + 1 + log_probabilities[:, END + 1 : size].topk(_WORDS_TRIED).indices, always], 1)
    totals = log_probabilities.gather(1, actions) + torch.tensor([[draft.log_probability] for draft in live])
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


def _settled(live: list[Draft], finished: list[Draft]) -> bool:
    complete = [draft for draft in live if not any(draft.pending)]
    return len(finished) >= BEAM and max(map(_score, complete or live)) < max(map(_score, finished))


def _score(draft: Draft) -> float:
    return draft.score(LENGTH_EXPONENT)
