"""The update, by the paper's method or by growth, and its report."""

import copy
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import features_of
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.fields.router import Router
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.learning.update import held_out
from pyro_kacap.learning.update.training import (
    Outcome,
    Terms,
    before_update,
    endless_batches,
    examples_of,
    labelled,
    planned_steps,
    train,
    with_room_for,
)
from pyro_kacap.learning.update.weak_labels import informed_labels, plain_labels
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.progress import Bar
from pyro_kacap.results import UpdateReport

# Under the fit's weights, 150 captions cannot pay for more than a handful of units, and the words' offsets do it all.
_TEMPERING = Tempering(gaussian=0.001, mask=0.05)
_STAGES, _STAGES_WITH_CAPTIONS = 4, 6  # a person's captions bear longer training than weak labels do
_OPEN_SHARE = 0.7  # of the steps; the rest are the closing phase


def update(
    old: Posterior,
    feedback: Sequence[Feedback],
    learned: Sequence[Feedback] = (),
    method: str = "grow",
    concentration: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> tuple[Posterior, UpdateReport]:
    if method not in ("grow", "paper"):
        raise KacapError(f"The update's method is 'grow' or 'paper', not {method!r}.")
    if not feedback:
        raise KacapError("There is no feedback to learn from; give keywords or a caption for at least one image.")
    if concentration is not None:
        if not 0 < concentration < math.inf:
            raise KacapError(f"The concentration must be a number above 0, not {concentration}.")
        old = old.copy()
        old.decoder.model.concentration = concentration
    encoders = old.decoder.encoders
    examples, rng, outcomes, posterior = examples_of(feedback, encoders, progress), random.Random(seed), [], old
    with seeded(rng.getrandbits(63)):
        if method == "paper":
            outcomes.append(_as_in_paper(old, examples, rng, progress))
        else:
            earlier = _by_field(old.router, examples_of(learned, encoders, progress))
            for field, new in _by_field(old.router, examples).items():
                outcomes.append(_grow(posterior, new, earlier.get(field, []), field, rng, progress))
                posterior = outcomes[-1].posterior
    return outcomes[-1].posterior, _report(old, method, examples, outcomes)


def _as_in_paper(old: Posterior, examples: list[Example], rng: random.Random, progress: bool) -> Outcome:
    """Every Bayesian weight moves, for every image, held back by the KL at full weight."""
    posterior = before_update(old, examples, 0, Tempering(slab=old.decoder.model.tempering.slab), {}, progress)
    steps = planned_steps(old, len(examples))
    trainer = Trainer(posterior.decoder, Schedule(steps=steps, learning_rate=1e-3), point_estimates=False, only_field=0)
    labels = labelled(examples, partial(plain_labels, posterior))
    with Bar("Learning", steps, progress) as bar:
        terms = train(trainer, endless_batches(posterior, examples, labels, 0, rng), steps, bar)
    return Outcome(with_room_for(posterior, labels), terms)


def _grow(
    old: Posterior, new: list[Example], earlier: list[Example], field: int, rng: random.Random, progress: bool
) -> Outcome:
    """Wake members for ``field`` and train those alone, on its ``new`` examples and its ``earlier`` ones.

    Training goes in stages, with some examples held out to say after which stage it was best. From there a closing
    phase learns all examples, on the pruned network.
    """
    recipe = old.decoder.recipe
    wake = {kind: round(most * min(1.0, 0.25 + len(new) / 60)) for kind, most in recipe.most_woken.items()}
    posterior = before_update(old, new + earlier, field, _TEMPERING, wake, progress)
    untrained, guide = posterior.copy(), posterior.decoder.guide
    unseen = rng.sample(new, held_out.held_out_count(len(new)))
    stage = round(planned_steps(old, len(new) + len(earlier) // 2) * _OPEN_SHARE / _STAGES)
    captioned = bool(unseen) and 2 * sum(bool(example.tokens) for example in new) > len(new)
    stages = _STAGES_WITH_CAPTIONS if captioned else _STAGES
    trainer = Trainer(
        posterior.decoder, _schedule(stages * stage, recipe.update_rate), point_estimates=False, only_field=field
    )

    def taught(fresh: list[Example]) -> tuple[Posterior, Iterator[Batch]]:
        # However much is rehearsed, about a third of what is seen is new.
        mix = fresh * max(1, round(len(earlier) / (2 * len(fresh)))) + earlier
        # The model as it was completes the keywords: one that is half trained on the field rambles.
        labels = labelled(mix, partial(informed_labels, untrained, peers=fresh + earlier, field=field))
        return with_room_for(posterior, labels), endless_batches(posterior, mix, labels, field, rng)

    before, after, terms = held_out.scores(old, unseen, None), [], Terms()
    with Bar("Learning", trainer.schedule.steps, progress) as bar:
        posterior, source = taught([example for example in new if example not in unseen])
        scores, snapshots = [], []
        for _ in range(stages):
            terms += train(trainer, source, stage, bar)
            scores.append(held_out.scores(posterior, unseen, field))
            snapshots.append(copy.deepcopy(guide.state_dict()))
            if diffuse := captioned and held_out.only_recites(scores):
                break
        if unseen:
            chosen = held_out.choose_stage(before, scores)
            guide.load_state_dict(snapshots[chosen])
            after, trainer.steps_taken = scores[chosen], (chosen + 1) * stage
            trainer.schedule, terms = _schedule(trainer.steps_taken, recipe.update_rate), terms[: trainer.steps_taken]
            posterior, source = taught(new)
            bar.total = bar.done + trainer.schedule.steps - trainer.steps_taken
        terms += train(trainer, source, trainer.schedule.steps - trainer.steps_taken, bar)
    if captioned:
        posterior = replace(posterior, diffuse_fields=_marked(old.diffuse_fields, field, diffuse))
    if unseen and (field in old.router.narrow_fields or _known_already(old.router, new, field)):
        narrow = _marked(old.router.narrow_fields, field, not held_out.clearly_better(before, after))
        posterior = replace(posterior, router=replace(posterior.router, narrow_fields=narrow))
    return Outcome(posterior, terms, len(earlier), unseen, before, after)


def _by_field(router: Router, examples: Sequence[Example]) -> dict[int, list[Example]]:
    """An example joins the taught field that it resembles. Those that resemble none found a new field together."""
    groups: dict[int, list[Example]] = {}
    if examples:
        for example, field in zip(examples, router.fields_to_teach(features_of(examples)[:, 0]).tolist(), strict=True):
            groups.setdefault(field, []).append(example)
    return groups


def _known_already(router: Router, examples: list[Example], field: int) -> bool:
    """Whether a new field is of a kind that the fit covered. What it learned from far more data is then at stake."""
    return field not in router.fields and 2 * sum(map(router.is_familiar, features_of(examples))) > len(examples)


def _marked(fields: frozenset[int], field: int, mark: bool) -> frozenset[int]:
    return fields | {field} if mark else fields - {field}


def _schedule(open_steps: int, learning_rate: float) -> Schedule:
    steps = round(open_steps / _OPEN_SHARE)
    return Schedule(
        steps=steps,
        learning_rate=learning_rate,
        word_pace=0.3,
        masks_from=0.15,
        pruned_from=open_steps / steps,
        decay_from=open_steps / steps,
        mask_travel=40.0,
        scale_travel=5.0,
    )


def _report(old: Posterior, method: str, examples: list[Example], outcomes: list[Outcome]) -> UpdateReport:
    new, terms = outcomes[-1].posterior.decoder, [step for outcome in outcomes for step in outcome.terms]
    captioned = sum(bool(example.tokens) for example in examples)
    report = UpdateReport(
        method=method,
        captioned=captioned,
        keywords_only=len(examples) - captioned,
        rehearsed=sum(outcome.rehearsed for outcome in outcomes),
        new_words=new.words[len(old.decoder.words) :],
        units_before=sum(old.decoder.guide.active_counts().values()),
        units_after=sum(new.guide.active_counts().values()),
        steps=len(terms),
        elbo_terms=tuple(terms),
    )
    unseen = [example for outcome in outcomes for example in outcome.held_out]
    if not unseen:
        return report
    before = [score for outcome in outcomes for score in outcome.before]
    after = [score for outcome in outcomes for score in outcome.after]
    return replace(
        report,
        held_out=len(unseen),
        measure=held_out.measure_name(unseen),
        score_before=fmean(before),
        score_after=fmean(after),
        clearly_worse=held_out.clearly_worse(before, after),
    )
