"""Offline knowledge acquisition (Eq. 20): learning from feedback with the learned guide as the prior."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from pyro_kacap.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.learning import held_out
from pyro_kacap.learning.course import (
    Outcome,
    labelled,
    lesson_batches,
    open_course,
    planned_steps,
    train,
    with_room_for,
)
from pyro_kacap.learning.growth import grow
from pyro_kacap.learning.lessons import Lesson, by_field, prepare
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.learning.weak_labels import plain_labels
from pyro_kacap.models import Tempering
from pyro_kacap.posterior import Posterior
from pyro_kacap.progress import Bar
from pyro_kacap.results import UpdateReport


def update(
    old: Posterior,
    encoders: Encoders,
    feedback: Sequence[Feedback],
    learned: Sequence[Feedback] = (),
    method: str = "grow",
    seed: int = 0,
    progress: bool = False,
) -> tuple[Posterior, UpdateReport]:
    if method not in ("grow", "paper"):
        raise KacapError(f"The update's method is 'grow' or 'paper', not {method!r}.")
    if not feedback:
        raise KacapError("There is no feedback to learn from; give keywords or a caption for at least one image.")
    lessons = prepare(feedback, encoders, progress)
    rng, outcomes, posterior = random.Random(seed), [], old
    with seeded(rng.getrandbits(63)):
        if method == "paper":
            outcomes.append(_as_in_paper(old, encoders, lessons, rng, progress))
        else:
            earlier = by_field(old.atlas, prepare(learned, encoders, progress))
            for field, group in by_field(old.atlas, lessons).items():
                outcomes.append(grow(posterior, encoders, group, earlier.get(field, []), field, rng, progress))
                posterior = outcomes[-1].posterior
    return outcomes[-1].posterior, _report(old, method, lessons, outcomes)


def _as_in_paper(
    old: Posterior, encoders: Encoders, lessons: list[Lesson], rng: random.Random, progress: bool
) -> Outcome:
    """Every Bayesian weight moves, for every image, held back by the KL at full weight."""
    posterior = open_course(old, encoders, lessons, 0, Tempering(slab=old.model.tempering.slab), {}, progress)
    steps = planned_steps(len(lessons))
    trainer = Trainer(posterior, Schedule(steps=steps, learning_rate=1e-3), point_estimates=False, only_field=0)
    choices = labelled(posterior, lessons, partial(plain_labels, posterior, encoders.meanings))
    with Bar("Learning", steps, progress) as bar:
        train(trainer, lesson_batches(posterior, lessons, choices, 0, rng), steps, bar)
    return Outcome(with_room_for(posterior, choices), steps)


def _report(old: Posterior, method: str, lessons: list[Lesson], outcomes: list[Outcome]) -> UpdateReport:
    new = outcomes[-1].posterior
    captioned = sum(bool(lesson.caption) for lesson in lessons)
    report = UpdateReport(
        method=method,
        captioned=captioned,
        keywords_only=len(lessons) - captioned,
        rehearsed=sum(outcome.rehearsed for outcome in outcomes),
        new_words=new.vocabulary.spellings[len(old.vocabulary) :],
        units_before=sum(old.guide.active_counts().values()),
        units_after=sum(new.guide.active_counts().values()),
        steps=sum(outcome.steps for outcome in outcomes),
    )
    unseen = [lesson for outcome in outcomes for lesson in outcome.held_out]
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
