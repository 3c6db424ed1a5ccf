"""Predictions averaged over draws from the posterior, and their entropy (Eq. 19)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pyro_kacap.decoding.decoder import Decoder, Written
from pyro_kacap.decoding.draws import POSTERIOR_SAMPLES, Draws
from pyro_kacap.models.network import Context

_WORDS_AT_ONCE = 128  # each is predicted under every sample, over the whole vocabulary


def under_samples(draws: Draws, field: int, context: Context, rows: Sequence[int]) -> Context:
    """``context``'s ``rows`` once for each sample, so that one pass covers them all. It was read at the mean."""
    samples = draws.samples(field)
    repeated = context.select(torch.tensor([*rows] * POSTERIOR_SAMPLES, device=context.image.device))
    return replace(repeated, latents=samples, words=context.words.varied(context.latents.words, samples.words))


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp_min(1e-30).log()).sum(-1)


def uncertainties(
    draws: Draws, decoder: Decoder, field: int, context: Context, captions: Sequence[tuple[int, Written]]
) -> Iterator[float]:
    """Eq. 19 over ln V, for each piece that is no keyword. Each caption comes with its row of the context."""
    guessed = [(row, written) for row, written in captions if not all(piece.keyword for piece in written.pieces)]
    count = max(1, _WORDS_AT_ONCE // max((len(written.pieces) for _, written in guessed), default=1))
    for start in range(0, len(guessed), count):
        rows, written = zip(*guessed[start : start + count], strict=True)
        logits = decoder.retrace(under_samples(draws, field, context, rows), written * POSTERIOR_SAMPLES)
        mean = logits.softmax(-1).unflatten(0, (POSTERIOR_SAMPLES, -1)).mean(0)
        yield from (entropy(mean) / math.log(len(draws.posterior.vocabulary))).nan_to_num(1.0).clamp(0, 1).tolist()
