"""Each system's captions: online with keywords, unaided before its update, and unaided after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.protocol.constrained_search import constrained_captions
from benchmarks.protocol.groups import Division
from benchmarks.protocol.soft_context import SoftTuples, soft_captions, softened
from benchmarks.rivals import adapter, kacap_update, writer
from pyro_kacap import Feedback, FitSettings
from pyro_kacap.decoding import Request, complete
from pyro_kacap.encoders import Encoders
from pyro_kacap.learning import fitting
from pyro_kacap.learning.corpus import Corpus
from pyro_kacap.learning.examples import Example, TupleMaker
from pyro_kacap.learning.starting import before_fit
from pyro_kacap.learning.svi import seeded
from pyro_kacap.posterior import Posterior
from pyro_kacap.text.tokens import tokenize

SETTINGS = FitSettings(width=128, layers=2, units=256, pseudo_tokens=24, batch_size=48, learning_rate=3e-3)
STEPS = 500
_MC3_TUPLES = partial(TupleMaker, unaided=fitting.UNAIDED_SHARE)

Captions = dict[str, Any]  # by stage


class Trial:
    def __init__(self, division: Division, encoders: Encoders) -> None:
        self.encoders, self.corpus = encoders, Corpus.of(division.pretraining, encoders, 0, False)
        self.unseen = [item.image for item in division.held_out]
        self.feedback = [Feedback(item.image, tuple(item.keywords)) for item in division.interaction]
        features = encoders.features([item.image for item in division.interaction]).complete()
        self.requests = [Request(features[[i]][0], tuple(item.keywords)) for i, item in enumerate(self.feedback)]

    def mc3(self) -> Captions:
        posterior, captions = self._fit(), Captions()
        captions["online"] = [best.text for best, *_ in complete(posterior, self.encoders.meanings, self.requests, 4)]
        captions["paper's update"] = kacap_update("paper", posterior, self.encoders, self.feedback, 0)(self.unseen)
        return captions | self._before_and_after(posterior)

    def variant(self, **changes: Any) -> Captions:
        return self._before_and_after(self._fit(**changes))

    def constrained(self) -> Captions:
        return self._rival(self._fit(partial(TupleMaker, unaided=1.0)), constrained_captions)

    def soft(self) -> Captions:
        return self._rival(self._fit(partial(SoftTuples, unaided=fitting.UNAIDED_SHARE), softened), soft_captions)

    def _fit(
        self,
        tuples: Callable = _MC3_TUPLES,
        alter: Callable[[Posterior], Posterior] = lambda posterior: posterior,
        **changes: Any,
    ) -> Posterior:
        steps_per_epoch = max(32, len(self.corpus.training) // SETTINGS.batch_size)
        settings = replace(SETTINGS, epochs=max(1, round(STEPS / steps_per_epoch)), **changes)
        with seeded(0):
            posterior = alter(before_fit(self.corpus, self.encoders, settings, None, False))
        fitting.train(posterior, self.corpus, settings, tuples)
        return posterior

    def _updated(self, posterior: Posterior) -> list[str]:
        return kacap_update("grow", posterior, self.encoders, self.feedback, 0)(self.unseen)

    def _before_and_after(self, posterior: Posterior) -> Captions:
        before = writer(posterior, self.encoders)(self.unseen)
        return {"before": before, "after": self._updated(posterior), "active": posterior.guide.active_counts()}

    def _rival(
        self, posterior: Posterior, online: Callable[[Posterior, Encoders, Sequence[Request]], list[list[str]]]
    ) -> Captions:
        """As in the paper, a rival learns from its own completions through an Adapter."""
        beams = online(posterior, self.encoders, self.requests)

        def labels(course: Posterior, *_: object) -> list[list[Example]]:
            examples = [[Example.of(0, tokenize(text), (), course.vocabulary) for text in found] for found in beams]
            return [[replace(e, weights=(1.0,) * (len(e.words) + 1)) for e in found] for found in examples]

        return {
            "online": [best for best, *_ in beams],
            "before": writer(posterior, self.encoders)(self.unseen),
            "after": adapter(posterior, self.encoders, self.feedback, 0, labels)(self.unseen),
        }


SYSTEMS: dict[str, Callable[[Trial], Captions]] = {
    "MC³": Trial.mc3,
    "constrained search": Trial.constrained,
    "soft context": Trial.soft,
    "embedding only": partial(Trial.variant, expandable_units=False),
    "feed-forward only": partial(Trial.variant, expandable_tokens=False),
    "neither": partial(Trial.variant, expandable_units=False, expandable_tokens=False),
    "paper's priors": partial(Trial.variant, priors="paper"),
}
