"""A beam in which hypotheses compete with those that have placed as many keywords.

In one common beam, a sentence that puts an awkward keyword off always looks best, until the keyword must be tacked on.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from pyro_kacap.decoding.beam import Beam, Option, Options
from pyro_kacap.decoding.rules import Hypothesis, Verdict

PENDING_COST = 3.0  # nats. What placing a keyword is expected to cost, where banks must be compared after all
_WIDER = 2  # all banks together hold so many times the beam's width
_HOPELESS = 10.0  # nats behind the best
_ABRUPT = math.log(0.02)  # a sentence that stops where that is less likely has been cut short


@dataclass(kw_only=True)
class BankedBeam(Beam):
    first_pop: int  # the actions from here on are pops
    stop: int  # the action that writes a full stop
    _abrupt: set[tuple[int, ...]] = field(default_factory=set)

    def chosen(self, options: Options) -> list[Option]:
        """The best of each bank comes before the second best of any."""
        sizes, ranked, best = Counter[int](), list[tuple[int, Option]](), -math.inf
        # A full stop is offered twice if it is among the likeliest words.
        offered = [option for option in dict.fromkeys(zip(*options, strict=True)) if option[0] < len(self.live)]
        for option in offered:
            parent, action, total = option
            bank = sum(self.live[parent].pending) - (action >= self.first_pop)
            if (outlook := total - PENDING_COST * bank) < best - _HOPELESS and len(ranked) >= self.width:
                break
            if sizes[bank] < self.width and self.rules.judge(self.live[parent], action) == Verdict.FLUENT:
                ranked.append((sizes[bank], option))
                sizes[bank], best = sizes[bank] + 1, max(best, outlook)
                if not any(any(hypothesis.pending) for hypothesis in self.live) and len(ranked) == self.width:
                    break
        kept = {option for _, option in sorted(ranked, key=lambda entry: entry[0])[: _WIDER * self.width]}
        chosen = [option for _, option in ranked if option in kept] or super().chosen(options)
        if self.rules.room is not None or 2 * self.live[0].written > self.rules.free_words:
            # A whole short sentence is seldom among the likeliest beginnings, but it is better than a long one cut off.
            stops = (option for option in offered if option[1] == self.stop and option not in chosen)
            chosen += [option for option in stops if self.is_fluent(option) and not self._is_abrupt(option)][:1]
        return chosen

    def extended(self, option: Option) -> Hypothesis:
        hypothesis = super().extended(option)
        if self._is_abrupt(option):
            self._abrupt.add(hypothesis.actions)
        return hypothesis

    def rank(self, hypothesis: Hypothesis) -> tuple[int, float]:
        actions = hypothesis.actions
        whole = 2 * self._abrupt.isdisjoint((actions, actions[:-1]))
        # Where the backbone would go on and on, leaving its later sentences out is better than breaking one off.
        whole = whole or int(actions[-2:] == (self.stop, self.rules.end) and actions[:-1] not in self._abrupt)
        # The reader's gains can lift all sentences alike. Divided by the length, that would favour the shortest.
        lift = max([0.0, hypothesis.popped, *(other.popped for other in self.finished.values())])
        outlook = hypothesis.log_probability - lift - PENDING_COST * sum(hypothesis.pending)
        return whole, hypothesis._replace(log_probability=outlook).score(self.length_exponent)

    def _is_abrupt(self, option: Option) -> bool:
        parent, action, total = option
        return action in (self.stop, self.rules.end) and total - self.live[parent].log_probability < _ABRUPT
