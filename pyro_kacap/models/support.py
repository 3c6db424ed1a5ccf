"""Support: the chance that a word is true of an image. It judges a caption, and never changes one.

    logit = weights · evidence

The weights are constants, with one set for each kind of word. A model's own word was chosen for being likely, so its
likelihood says far less of it than of a person's. In a taught field the logit of the model's own words is then shifted
and stretched, by what people said of images that the model had captioned before it learned them.

A caption that is checked may be another image's altogether. So its words' chances are mixed over both cases.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_kacap.models.priors import gaussian_rows


class Evidence(NamedTuple):
    """Of one word, with 0 for whatever is not at hand. Or the weight of each."""

    constant: float = 1.0
    expected: float = 0.0  # the keyword head's log-probability
    lift: float = 0.0  # how much the image raises its log-probability over having no image
    likely: float = 0.0  # its log-probability among the content words that could stand in its place
    rivalry: float = 0.0  # and among those of its kind, such as the other colours
    choice: float = 0.0  # the entropy of those content words
    answer: float = 0.0  # the backbone's log-odds of "Yes", when it is asked whether the image shows this
    answers: float = 0.0  # their mean over the caption
    place: float = 0.0  # from 0 to 1, among the caption's content words: guesses come late
    match: float = 0.0  # SigLIP's cosine between the whole caption and the image
    strangeness: float = 0.0  # of the image, from 0 to 1
    taught: float = 0.0  # 1 if its field's lesson has the word
    fact: float = 0.0  # then the log-probability that a person would say it of this image
    unusual: float = 0.0  # and how much that exceeds the field's usual
    contest: float = 0.0  # and the log of its share among the field's words that exclude it
    untaught: float = 0.0  # otherwise, how sure it is that the lesson would have had a true word


class Weights(NamedTuple):
    """From ``python -m benchmarks truth support DATA RESULTS fit --split val``."""

    own: Evidence
    taught: Evidence  # the model's own, where its field's lesson has the word
    given: Evidence  # a keyword in a caption, or any word of a caption that is checked
    belongs: Evidence  # that such a caption is of this image at all, from the mean of its words' evidence
    moved: Evidence  # a word of one that is not
    alone: Evidence  # a keyword that is suggested


# fmt: off
PRETRAINED = Weights(
    Evidence(3.37, 0.03, 0.0, 0.0, 0.39, -0.39, 0.24, 0.14, -1.72, 0.0, -0.67, 0.0, 0.0, 0.0, 0.0, 0.0),
    Evidence(3.14, 0.1, 0.0, 0.0, 0.0, 0.0, 0.24, 0.0, 0.0, 0.0, -1.22, 0.0, 0.19, 0.0, 1.92, 0.0),
    Evidence(3.95, 0.0, 0.14, 0.06, 0.13, 0.0, 0.45, 0.0, 0.0, 0.0, 0.0, 1.68, 0.0, 1.16, 0.19, 0.0),
    Evidence(4.21, 0.38, 0.29, 0.0, 0.19, 0.0, 0.03, 0.03, 0.0, 33.38, 0.0, -0.92, 0.0, 0.95, 0.29, -0.14),
    Evidence(2.7, 0.42, 0.11, 0.09, 0.11, -0.26, 0.22, 0.0, 0.0, 0.0, 0.0, 3.71, 0.32, 0.39, 0.18, -1.22),
    Evidence(1.04, 0.05, 0.0, 0.07, 0.0, 0.0, 0.32, 0.0, 0.0, 8.31, 0.0, 1.7, 0.16, 0.48, 0.34, -1.07),
)
SMALL = Weights(
    Evidence(3.4, 0.47, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.97, 0.0, 0.0, 0.0, 0.0, 0.0),
    Evidence(3.92, 0.79, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.63, 0.0, 0.46, 0.0, 0.0, 0.0),
    Evidence(2.72, 0.0, 0.32, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.1, -0.53, 0.0, 0.3, 0.0, 0.0),
    Evidence(2.23, 0.22, 0.22, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 34.47, 0.0, -1.72, 0.17, 1.16, 0.0, 0.0),
    Evidence(0.92, 0.45, 0.24, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.02, 0.18, 0.0, 0.0, 0.0),
    Evidence(1.4, 0.18, 0.2, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 9.96, 0.0, -0.53, 0.09, 0.28, 0.0, -0.4),
)
# fmt: on


class Calibration(NamedTuple):
    """Independent Gaussians over a field's shift, its stretch, and the log-odds that a true word is said."""

    loc: tuple[float, ...] = (0.0, 0.0, 0.8)
    scale: tuple[float, ...] = (1.0, 0.2, 0.6)

    @classmethod
    def of(cls, stored: Sequence[Sequence[float]]) -> "Calibration":
        loc, scale = (tuple(map(float, part)) for part in stored)
        if not (len(loc) == len(scale) == 3 and all(map(math.isfinite, loc + scale)) and min(scale) > 0):
            raise ValueError("a field's calibration is not three Gaussians")
        return cls(loc, scale)

    def applied(self, logits: Tensor) -> Tensor:
        return self.loc[0] + (1 + self.loc[1]) * logits


def calibration_model(logits: Tensor, said: Tensor, prior: Calibration) -> None:
    """``said`` is 1 for each word that the person's caption has too. One that it lacks may still be true."""
    shift, stretch, mentioned = pyro.sample("support.calibration", gaussian_rows(*map(torch.tensor, prior)))
    with pyro.plate("written_words", len(logits)):
        chances = (shift + (1 + stretch) * logits).sigmoid() * mentioned.sigmoid()
        pyro.sample("support.said", dist.Bernoulli(chances.clamp(1e-6, 1 - 1e-6)), obs=said)
