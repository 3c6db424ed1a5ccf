"""Judging an update by feedback that it has not seen."""

import math
from collections.abc import Sequence, Set
from statistics import fmean, stdev
from typing import NamedTuple

from torch.nn import functional as F

from pyro_kacap.decoding import Example, Posterior, Request
from pyro_kacap.decoding.examples import features_of, pooled_of
from pyro_kacap.decoding.support import own_logits
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.text.english import is_content_word, same_but_for_number
from pyro_kacap.text.tokens import token_keys, tokenize

FEWEST_TO_HOLD_OUT, FEWEST_TO_CROSS_VALIDATE = 20, 4
_SHARE, _MOST = 0.16, 60
_LOW_AGREEMENT = 0.2
_LESS_TRUE = 0.15  # half of what is lost when every image gets another's caption; a new style alone costs less


class Check(NamedTuple):
    """Of the automatic caption for one image, each from 0 to 1."""

    agreement: float  # the F-score of its content words against the person's caption, or its recall of their keywords
    truth: float  # the share of its content words that are borne out; NaN if the encoder cannot compare words
    words: Sequence[tuple[float, bool]] = ()  # in a taught field: each one's logit of support, and whether it was said


def held_out_count(examples: int) -> int:
    return 0 if examples < FEWEST_TO_HOLD_OUT else min(_MOST, max(5, round(_SHARE * examples)))


def checked(
    posterior: Posterior, examples: Sequence[Example], field: int | None, peers: Sequence[Example]
) -> list[Check]:
    """The likelihood would not do: it peaks long before the captions are at their best, and it needs a caption.

    A word is borne out if the person used it for the image, or if SigLIP sees more of it there than in the average of
    the ``peers``. So a caption is not less true for saying less, and one of another image scores little over a half.
    """
    encoders, results = posterior.decoder.encoders, []
    requests = [Request(features_of([example])[0], field=field) for example in examples]
    for example, request, (best, *_) in zip(examples, requests, posterior.complete(requests, beam=2), strict=True):
        written, wanted = sorted(set(filter(is_content_word, token_keys(best.text)))), example.content
        out_of = (len(written) + len(wanted)) / 2 if example.tokens else len(wanted)
        truth = math.nan
        if encoders.compares_words:
            others = [word.lower() for word in written if word not in wanted]
            truth = 1 - _unseen(others, example, peers, encoders) / max(1, len(written))
        words = _labelled_words(posterior, request, best.text, wanted) if example.tokens else []
        results.append(Check(len(wanted.intersection(written)) / max(1, out_of), truth, words))
    return results


def agreement(checks: Sequence[Check]) -> float:
    return fmean(check.agreement for check in checks)


def truth(checks: Sequence[Check]) -> float:
    return fmean(check.truth for check in checks)


def measure_name(examples: Sequence[Example]) -> str:
    names = {"word F-score" if example.tokens else "keyword recall" for example in examples}
    return " and ".join(sorted(names))


def choose_stage(before: Sequence[Check], stages: Sequence[Sequence[Check]]) -> int:
    """The gentlest stage if none beats the old model. Otherwise the last that is not clearly behind the best."""
    best = max(stages, key=agreement)
    if _lead(best, before) < 1:
        return 0
    return max(number for number, stage in enumerate(stages) if _lead(best, stage) < 1.5)


def only_recites(stages: Sequence[Sequence[Check]]) -> bool:
    """Where each caption is one of a kind, agreement stays low, and more training teaches only to recite them."""
    return len(stages) >= 2 and max(map(agreement, stages)) < _LOW_AGREEMENT


def clearly_better(before: Sequence[Check], after: Sequence[Check]) -> bool:
    return _lead(after, before) > 2


def clearly_worse(before: Sequence[Check], after: Sequence[Check]) -> bool:
    return _lead(before, after) > 2.5


def less_true(before: Sequence[Check], after: Sequence[Check]) -> bool:
    losses = [old.truth - new.truth for old, new in zip(before, after, strict=True)]
    return fmean(losses) > _LESS_TRUE and _in_standard_errors(losses) > 2.5


def _labelled_words(posterior: Posterior, request: Request, text: str, said: Set[str]) -> list[tuple[float, bool]]:
    if not (judge := posterior.judge(request)).field:
        return []
    tokens, weights = tokenize(text), posterior.decoder.recipe.support
    values = own_logits(judge.evidence(tokens, lifted=False, matched=False), weights).tolist()
    words = zip(values, filter(is_content_word, tokens), strict=True)
    return [(value, any(same_but_for_number(word.lower(), own.lower()) for own in said)) for value, word in words]


def _unseen(words: list[str], example: Example, peers: Sequence[Example], encoders: Encoders) -> int:
    """How many of the words SigLIP sees no more of in this image than in the others."""
    if not words:
        return 0
    images = F.normalize(pooled_of([example, *(peer for peer in peers if peer.has_image)]), dim=-1)
    meanings = encoders.meanings(words)
    return int((meanings @ (images[0] - images[1:].mean(0))[: meanings.shape[1]] <= 0).sum())


def _lead(first: Sequence[Check], second: Sequence[Check]) -> float:
    """By how many standard errors ``first`` agrees better with the person than ``second``, on the same images."""
    return _in_standard_errors([a.agreement - b.agreement for a, b in zip(first, second, strict=True)])


def _in_standard_errors(differences: Sequence[float]) -> float:
    return fmean(differences) / (stdev(differences) / math.sqrt(len(differences)) + 1e-6)
