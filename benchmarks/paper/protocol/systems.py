"""Each system's captions: online with keywords, unaided before its update, and unaided after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.paper.protocol.constrained_search import constrained_captions
from benchmarks.paper.protocol.groups import Division
from benchmarks.paper.protocol.soft_context import SoftBatcher, soft_captions, softened
from benchmarks.paper.rivals import adapter, kacap_update, writer
from pyro_kacap import Feedback, FitSettings
from pyro_kacap.decoding import Example, Posterior, Request
from pyro_kacap.decoding.mc3.decoder import MC3Batcher
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.learning.fit.corpus import Corpus
from pyro_kacap.learning.fit.training import UNAIDED_SHARE, before_fit, train
from pyro_kacap.learning.svi import seeded
from pyro_kacap.text.tokens import tokenize

SETTINGS = FitSettings(width=128, layers=2, units=256, pseudo_tokens=24, batch_size=48, learning_rate=3e-3)
STEPS = 500
_MC3_BATCHER = partial(MC3Batcher, unaided=UNAIDED_SHARE)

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
        captions["online"] = [best.text for best, *_ in posterior.complete(self.requests, 4)]
        captions["paper's update"] = kacap_update("paper", posterior, self.feedback, 0)(self.unseen)
        return captions | self._before_and_after(posterior)

    def variant(self, **changes: Any) -> Captions:
        return self._before_and_after(self._fit(**changes))

    def constrained(self) -> Captions:
        return self._rival(self._fit(partial(MC3Batcher, unaided=1.0)), constrained_captions)

    def soft(self) -> Captions:
        return self._rival(self._fit(partial(SoftBatcher, unaided=UNAIDED_SHARE), softened), soft_captions)

    def _fit(
        self,
        batcher: Callable = _MC3_BATCHER,
        alter: Callable[[Posterior], Posterior] = lambda posterior: posterior,
        **changes: Any,
    ) -> Posterior:
        size = min(SETTINGS.batch_size, max(8, len(self.corpus.training) // 32))
        steps_per_epoch = max(32, len(self.corpus.training) // size)
        settings = replace(SETTINGS, batch_size=size, epochs=max(1, round(STEPS / steps_per_epoch)), **changes)
        with seeded(0):
            posterior = alter(before_fit(self.corpus, self.encoders, settings, None, False))
        train(posterior, self.corpus, settings, batcher(posterior.decoder, self.corpus.training))
        return posterior

    def _updated(self, posterior: Posterior) -> list[str]:
        return kacap_update("grow", posterior, self.feedback, 0)(self.unseen)

    def _before_and_after(self, posterior: Posterior) -> Captions:
        before = writer(posterior)(self.unseen)
        return {"before": before, "after": self._updated(posterior), "active": posterior.decoder.guide.active_counts()}

    def _rival(
        self, posterior: Posterior, online: Callable[[Posterior, Sequence[Request]], list[list[str]]]
    ) -> Captions:
        """As in the paper, a rival learns from its own completions through an Adapter."""
        beams = online(posterior, self.requests)

        def labels(_: Posterior, examples: list[Example]) -> list[list[Example]]:
            return [
                [Example(example.features, words, weights=(1.0,) * (len(words) + 1)) for words in map(tokenize, found)]
                for example, found in zip(examples, beams, strict=True)
            ]

        return {
            "online": [best for best, *_ in beams],
            "before": writer(posterior)(self.unseen),
            "after": adapter(posterior, self.feedback, 0, labels)(self.unseen),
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
