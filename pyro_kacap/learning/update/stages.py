"""Growth for a decoder that learns a field from nothing: long training, in stages that held-out feedback judges."""

import copy
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import features_of, identities_in, pooled_of
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.fields.router import Router
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.learning.update import held_out, training
from pyro_kacap.learning.update.training import (
    OPEN_SHARE,
    Labels,
    Outcome,
    Terms,
    endless_batches,
    labelled,
    planned_steps,
    train,
    with_lesson,
    with_room_for,
    woken,
)
from pyro_kacap.learning.update.weak_labels import informed_labels
from pyro_kacap.models import Batch
from pyro_kacap.progress import Bar
from pyro_kacap.text.tokens import join_tokens, tokenize

_STAGES, _STAGES_WITH_CAPTIONS = 4, 6  # a person's captions bear longer training than weak labels do


def grow(
    old: Posterior, new: list[Example], earlier: list[Example], field: int, rng: random.Random, progress: bool
) -> Outcome:
    """Wake members for ``field`` and train those alone, on its ``new`` examples and its ``earlier`` ones.

    Training goes in stages, with some examples held out to say after which stage it was best. From there a closing
    phase learns all examples, on the pruned network.
    """
    recipe, at_hand = old.decoder.recipe, new + earlier
    earlier = earlier + _kept_examples(old.fields[field].lesson.without(pooled_of(at_hand), identities_in(at_hand)))
    posterior = woken(old, new + earlier, field, training.woken_share(len(new)), progress)
    posterior = with_room_for(posterior, {example: [example] for example in new + earlier})
    untrained, guide = posterior.copy(), posterior.decoder.guide
    unseen = rng.sample(new, held_out.held_out_count(len(new)))
    stage = round(planned_steps(old, len(new) + len(earlier) // 2) * OPEN_SHARE / _STAGES)
    captioned = bool(unseen) and 2 * sum(bool(example.tokens) for example in new) > len(new)
    stages = _STAGES_WITH_CAPTIONS if captioned else _STAGES
    trainer = Trainer(
        posterior.decoder, training.schedule(stages * stage, recipe), point_estimates=False, only_field=field
    )

    def taught(fresh: list[Example]) -> tuple[Posterior, Iterator[list[Batch]]]:
        # However much is rehearsed, about a third of what is seen is new.
        mix = fresh * max(1, round(len(earlier) / (2 * len(fresh)))) + earlier
        # The model as it was completes the keywords: one that is half trained on the field rambles.
        labels = labelled(mix, partial(informed_labels, untrained, peers=fresh + earlier, field=field))
        informed = with_room_for(with_lesson(posterior, _lesson(labels), field), labels)
        return informed, endless_batches(posterior, mix, labels, field, rng)

    before, after, terms = held_out.checked(old, unseen, None, new), [], Terms()
    with Bar("Learning", trainer.schedule.steps, progress) as bar:
        posterior, source = taught([example for example in new if example not in unseen])
        scores, snapshots = [], []
        for _ in range(stages):
            terms += train(trainer, source, stage, bar)
            scores.append(held_out.checked(posterior, unseen, field, new))
            snapshots.append(copy.deepcopy(guide.state_dict()))
            if diffuse := captioned and held_out.only_recites(scores):
                break
        if unseen:
            chosen = held_out.choose_stage(before, scores)
            guide.load_state_dict(snapshots[chosen])
            after, trainer.steps_taken = scores[chosen], (chosen + 1) * stage
            trainer.schedule, terms = training.schedule(trainer.steps_taken, recipe), terms[: trainer.steps_taken]
            posterior, source = taught(new)
            bar.total = bar.done + trainer.schedule.steps - trainer.steps_taken
        terms += train(trainer, source, trainer.schedule.steps - trainer.steps_taken, bar)
    if captioned:
        posterior = posterior.with_field(replace(posterior.fields[field], diffuse=diffuse))
    if unseen and (field in old.router.narrow_fields or _known_already(old.router, new, field)):
        narrow = _marked(old.router.narrow_fields, field, not held_out.clearly_better(before, after))
        posterior = replace(posterior, router=replace(posterior.router, narrow_fields=narrow))
    return Outcome(posterior, terms, len(earlier), unseen, before, after)


def _lesson(labels: Labels) -> Lesson:
    """Each example's first label, with all of its image's features, so that it can be rehearsed."""
    captions = tuple(join_tokens(first.tokens) for first, *_ in labels.values())
    weak = tuple(not example.tokens or example.weights is not None for example in labels)
    return Lesson(captions, weak, (False,) * len(weak), tuple(identities_in(labels)), features_of([*labels]))


def _kept_examples(lesson: Lesson) -> list[Example]:
    """For what a model learned elsewhere, or from feedback that is not at hand."""
    rows = zip(lesson.features, map(tokenize, lesson.captions), lesson.weak, lesson.identities, strict=True)
    return [
        Example(features.numpy(), tokens, (), (1.0,) * (len(tokens) + 1) if weak else None, identity)
        for features, tokens, weak, identity in rows
    ]


def _known_already(router: Router, examples: list[Example], field: int) -> bool:
    """Whether a new field is of a kind that the fit covered. What it learned from far more data is then at stake."""
    return field not in router.fields and 2 * sum(map(router.is_familiar, features_of(examples))) > len(examples)


def _marked(fields: frozenset[int], field: int, mark: bool) -> frozenset[int]:
    return fields | {field} if mark else fields - {field}
