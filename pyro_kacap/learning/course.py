"""What every kind of update needs: a posterior to start from, batches of lessons, and a record of the outcome."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch

from pyro_kacap.encoders import Encoders
from pyro_kacap.guides import inherit
from pyro_kacap.learning.examples import Example, shuffled_batches
from pyro_kacap.learning.lessons import Lesson, pooled
from pyro_kacap.learning.makers import batch_maker
from pyro_kacap.learning.starting import with_vocabulary
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.posterior import Posterior
from pyro_kacap.progress import Bar

BATCH_SIZE = 32
_UNAIDED_SHARE = 0.9  # the rest keep the field's new units in practice with keywords

Labeller = Callable[[list[Lesson]], list[list[Example]]]
Choices = dict[Lesson, list[Example]]  # in the order of the examples' image numbers


@dataclass(frozen=True)
class Outcome:
    posterior: Posterior
    steps: int
    rehearsed: int = 0
    held_out: Sequence[Lesson] = ()
    before: Sequence[float] = ()  # the score of each held-out lesson
    after: Sequence[float] = ()


def open_course(
    old: Posterior,
    encoders: Encoders,
    lessons: Sequence[Lesson],
    field: int,
    tempering: Tempering,
    wake: dict[str, int],
    progress: bool,
) -> Posterior:
    """A new posterior that starts at ``old``, knows the lessons' words, and routes their images to ``field``."""
    typed = [token for lesson in lessons for token in lesson.typed]
    vocabulary = old.vocabulary.extended((lesson.caption for lesson in lessons), typed=typed)
    network = with_vocabulary(old.network, len(old.vocabulary), vocabulary, encoders, progress, fitted=False)
    words = [vocabulary.id(token) for lesson in lessons for token in lesson.caption + lesson.typed]
    model, guide = inherit(old.model, old.guide, network, tempering, field=field, wake=wake, words=words)
    longest = max(old.longest_caption, *(len(lesson.caption) for lesson in lessons))
    atlas = old.atlas.with_images(pooled(lessons), field)
    return Posterior(model.eval(), guide, vocabulary, atlas, longest, old.capitalized, old.diffuse_fields).to(
        old.device
    )


def labelled(posterior: Posterior, lessons: Sequence[Lesson], label: Labeller) -> Choices:
    """The person's caption for each lesson, or what ``label`` makes of one that has none."""
    distinct = list(dict.fromkeys(lessons))
    uncaptioned = [lesson for lesson in distinct if not lesson.caption]
    weak = dict(zip(uncaptioned, label(uncaptioned) if uncaptioned else (), strict=True))
    return {
        lesson: [replace(example, image=i) for example in weak[lesson]]
        if lesson in weak
        else [Example.of(i, lesson.caption, (), posterior.vocabulary)]
        for i, lesson in enumerate(distinct)
    }


def with_room_for(posterior: Posterior, choices: Choices) -> Posterior:
    """A completion of keywords may be longer than any caption so far, and must later be written without them."""
    longest = max(len(example.words) for examples in choices.values() for example in examples)
    return replace(posterior, longest_caption=max(posterior.longest_caption, longest))


def lesson_batches(
    posterior: Posterior, lessons: Sequence[Lesson], choices: Choices, field: int, rng: random.Random
) -> Iterator[Batch]:
    """Endless batches. A lesson listed twice is seen twice as often."""
    corpus = [examples[0] for examples in choices.values()]
    maker = batch_maker(posterior, corpus, _UNAIDED_SHARE)
    features = torch.stack([lesson.features for lesson in choices])
    while True:
        # One candidate at random is Eq. 20's average over the beam, in expectation.
        for chunk in shuffled_batches([rng.choice(choices[lesson]) for lesson in lessons], BATCH_SIZE, rng):
            yield maker.batch(chunk, features[[example.image for example in chunk]], len(choices), rng, field)


def train(trainer: Trainer, batches: Iterator[Batch], steps: int, bar: Bar) -> None:
    for batch in islice(batches, steps):
        trainer.step(batch)
        bar.update()


def planned_steps(lessons: int) -> int:
    """Even one lesson needs a hundred steps or so to carry new units and words from nothing to certainty."""
    return min(800, 130 + lessons // 2)
