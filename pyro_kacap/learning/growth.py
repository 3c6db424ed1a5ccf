"""The default update: wake members for one field, and train those alone."""

import copy
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pyro_kacap.encoders import Encoders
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
from pyro_kacap.learning.lessons import Lesson
from pyro_kacap.learning.svi import Schedule, Trainer
from pyro_kacap.learning.weak_labels import informed_labels
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.posterior import Posterior
from pyro_kacap.progress import Bar

# Under the fit's weights, 150 captions cannot pay for more than a handful of units, and the words' offsets do it all.
_TEMPERING = Tempering(gaussian=0.001, mask=0.05)
_MOST_WOKEN = {"units": 128, "tokens": 4}  # in each layer
_STAGES, _STAGES_WITH_CAPTIONS = 4, 6  # a person's captions bear longer training than weak labels do
_OPEN_SHARE = 0.7  # of the steps; the rest are the closing phase


def grow(
    old: Posterior,
    encoders: Encoders,
    new: list[Lesson],
    earlier: list[Lesson],
    field: int,
    rng: random.Random,
    progress: bool,
) -> Outcome:
    """Learn ``new`` lessons of ``field``, and rehearse its ``earlier`` ones.

    Training goes in stages, with some lessons held out to say after which stage it was best. From there a closing
    phase learns all lessons, on the pruned network.
    """
    wake = {kind: round(most * min(1.0, 0.25 + len(new) / 60)) for kind, most in _MOST_WOKEN.items()}
    posterior = open_course(old, encoders, new + earlier, field, _TEMPERING, wake, progress)
    untrained = replace(posterior, guide=copy.deepcopy(posterior.guide))
    unseen = rng.sample(new, held_out.held_out_count(len(new)))
    stage = round(planned_steps(len(new) + len(earlier) // 2) * _OPEN_SHARE / _STAGES)
    captioned = bool(unseen) and 2 * sum(bool(lesson.caption) for lesson in new) > len(new)
    stages = _STAGES_WITH_CAPTIONS if captioned else _STAGES
    trainer = Trainer(posterior, _schedule(stages * stage), point_estimates=False, only_field=field)

    def taught(fresh: list[Lesson]) -> tuple[Posterior, Iterator[Batch]]:
        # However much is rehearsed, about a third of what is seen is new.
        mix = fresh * max(1, round(len(earlier) / (2 * len(fresh)))) + earlier
        # The model as it was completes the keywords: one that is half trained on the field rambles.
        label = partial(informed_labels, untrained, encoders.meanings, peers=fresh + earlier, field=field)
        choices = labelled(posterior, mix, label)
        return with_room_for(posterior, choices), lesson_batches(posterior, mix, choices, field, rng)

    before, after = held_out.scores(old, encoders.meanings, unseen, None), []
    with Bar("Learning", trainer.schedule.steps, progress) as bar:
        posterior, source = taught([lesson for lesson in new if lesson not in unseen])
        scores, snapshots = [], []
        for _ in range(stages):
            train(trainer, source, stage, bar)
            scores.append(held_out.scores(posterior, encoders.meanings, unseen, field))
            snapshots.append(copy.deepcopy(posterior.guide.state_dict()))
            if diffuse := captioned and held_out.only_recites(scores):
                break
        if unseen:
            chosen = held_out.choose_stage(before, scores)
            posterior.guide.load_state_dict(snapshots[chosen])
            after, trainer.steps_taken = scores[chosen], (chosen + 1) * stage
            trainer.schedule = _schedule(trainer.steps_taken)
            posterior, source = taught(new)
            bar.total = bar.done + trainer.schedule.steps - trainer.steps_taken
        train(trainer, source, trainer.schedule.steps - trainer.steps_taken, bar)
    if captioned:
        posterior = replace(posterior, diffuse_fields=_marked(old.diffuse_fields, field, diffuse))
    if unseen and (field in old.atlas.narrow_fields or _known_already(old, new, field)):
        narrow = _marked(old.atlas.narrow_fields, field, not held_out.clearly_better(before, after))
        posterior = replace(posterior, atlas=replace(posterior.atlas, narrow_fields=narrow))
    return Outcome(posterior, trainer.steps_taken, len(earlier), unseen, before, after)


def _known_already(old: Posterior, lessons: list[Lesson], field: int) -> bool:
    """Whether a new field is of a kind that the fit covered. What it learned from far more data is then at stake."""
    return field not in old.atlas.fields and 2 * sum(old.is_familiar(item.features) for item in lessons) > len(lessons)


def _marked(fields: frozenset[int], field: int, mark: bool) -> frozenset[int]:
    return fields | {field} if mark else fields - {field}


def _schedule(open_steps: int) -> Schedule:
    steps = round(open_steps / _OPEN_SHARE)
    return Schedule(
        steps=steps,
        learning_rate=1e-2,
        word_pace=0.3,
        masks_from=0.15,
        pruned_from=open_steps / steps,
        decay_from=open_steps / steps,
        mask_travel=40.0,
        scale_travel=5.0,
    )
