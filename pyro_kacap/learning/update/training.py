"""What every method of updating needs: examples, a posterior to start from, and steps on its batches."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.decoder import Recipe
from pyro_kacap.decoding.examples import identities_in, pooled_of, shuffled_batches
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.fields.identity import UNKNOWN, identities_of
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.svi import Schedule, Trainer
from pyro_kacap.learning.update.held_out import Check
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.progress import Bar
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import token_key, training_tokens

# Under the fit's weights, 150 captions cannot pay for more than a handful of units, and the words' offsets do it all.
_TEMPERING = Tempering(gaussian=0.001, mask=0.05)
OPEN_SHARE = 0.7  # of the steps; the rest are the closing phase

Labels = dict[Example, list[Example]]  # the captions to learn for each example
Terms = list[dict[str, float]]


@dataclass(frozen=True)
class Outcome:
    posterior: Posterior
    terms: Terms  # of the ELBO, for each step that the posterior descends from
    rehearsed: int = 0
    held_out: Sequence[Example] = ()
    before: Sequence[Check] = ()  # of each held-out example
    after: Sequence[Check] = ()
    cross_validated: bool = False


def examples_of(feedback: Sequence[Feedback], posterior: Posterior, progress: bool) -> list[Example]:
    keywords = [parse_keywords(item.keywords) for item in feedback]
    captions = training_tokens(item.caption for item in feedback)
    for i, (typed, caption) in enumerate(zip(keywords, captions, strict=True)):
        if not typed and not caption:
            raise KacapError(f"Feedback item {i + 1} has neither keywords nor a caption; give it one or leave it out.")
        if feedback[i].image is None and not (caption and feedback[i].field):
            raise KacapError(f"Feedback item {i + 1} has no image, so it needs a caption and the name of a field.")

    def stand_in(caption: Sequence[str]) -> np.ndarray:
        words = list(filter(is_content_word, map(token_key, caption)))
        random.Random(" ".join(words)).shuffle(words)
        return posterior.decoder.stand_in(posterior.decoder.encoders, words, posterior.router.feature_mean.shape)

    features = {i: stand_in(captions[i]) for i, item in enumerate(feedback) if item.image is None}
    images = {i: item.image for i, item in enumerate(feedback) if item.image is not None}
    encoded = posterior.decoder.encoders.features([*images.values()], progress).complete()
    features |= {i: encoded.on_disk(row) for row, i in enumerate(images)}
    identities = [UNKNOWN if item.image is None else identities_of(item.image)[0] for item in feedback]
    return [Example(features[i], captions[i], keywords[i], identity=identities[i]) for i in range(len(feedback))]


def woken_share(examples: int) -> float:
    """Of the most members that an update can wake: the more, the more is new."""
    return min(1.0, 0.25 + examples / 60)


def woken(old: Posterior, examples: list[Example], field: int, share: float, progress: bool) -> Posterior:
    wake = {kind: round(most * share) for kind, most in old.decoder.recipe.most_woken.items()}
    return before_update(old, examples, field, _TEMPERING, wake, progress)


def before_update(
    old: Posterior, examples: Sequence[Example], field: int, tempering: Tempering, wake: dict[str, int], progress: bool
) -> Posterior:
    """A new posterior that starts at ``old``, knows the examples' words, and routes their images to ``field``."""
    decoder = old.decoder.grown(examples, field, tempering, wake, progress)
    router = old.router.with_images(pooled_of(examples), field, identities_in(examples))
    return replace(old, decoder=decoder, router=router)


def labelled(examples: Sequence[Example], weak_labels: Callable[[list[Example]], list[list[Example]]]) -> Labels:
    """The person's caption for each example, or weak labels for one that has none."""
    labels = {example: [example] for example in examples}
    if uncaptioned := [example for example in labels if not example.tokens]:
        labels.update(zip(uncaptioned, weak_labels(uncaptioned), strict=True))
    return labels


def with_room_for(posterior: Posterior, labels: Labels) -> Posterior:
    """A completion of keywords may be longer than any caption so far, and must later be written without them."""
    longest = max(len(label.tokens) for captions in labels.values() for label in captions)
    return replace(posterior, longest_caption=max(posterior.longest_caption, longest))


def with_lesson(posterior: Posterior, lesson: Lesson, field: int) -> Posterior:
    """It joins the field's, and any other field forgets that it was taught those images."""
    for each in posterior.fields.values():
        own = (
            each.lesson.joined(lesson)
            if each.number == field
            else each.lesson.without(lesson.images, lesson.identities)
        )
        posterior = posterior.with_field(replace(each, lesson=own))
    return posterior


def endless_batches(
    posterior: Posterior, examples: Sequence[Example], labels: Labels, field: int, rng: random.Random
) -> Iterator[list[Batch]]:
    """Each in its parts. An example that is listed twice is seen twice as often."""
    corpus, recipe = [captions[0] for captions in labels.values()], posterior.decoder.recipe
    batcher = posterior.decoder.field_batcher(corpus, recipe.update_unaided, posterior.fields.get(field))
    while True:
        # One candidate at random is Eq. 20's average over the beam, in expectation.
        chosen = [rng.choice(labels[example]) for example in examples]
        for chunk in shuffled_batches(chosen, recipe.update_batch, rng):
            yield [batcher(part, len(labels), rng, field) for part in _parts(chunk, recipe.characters_at_once)]


def _parts(examples: list[Example], most_characters: float) -> Iterator[list[Example]]:
    part, size = list[Example](), 0
    for example in examples:
        if (size := size + (own := len(" ".join(example.tokens)))) > most_characters and part:
            yield part
            part, size = [], own
        part.append(example)
    yield part


def train(trainer: Trainer, batches: Iterator[list[Batch]], steps: int, bar: Bar) -> Terms:
    terms = []
    for parts in islice(batches, steps):
        terms.append(trainer.step(*parts))
        bar.update()
    return terms


def schedule(open_steps: int, recipe: Recipe) -> Schedule:
    steps = round(open_steps / OPEN_SHARE)
    return Schedule(
        steps=steps,
        learning_rate=recipe.update_rate,
        word_pace=0.3,
        masks_from=0.15,
        pruned_from=open_steps / steps,
        decay_from=open_steps / steps,
        mask_travel=40.0,
        fastest_masks=recipe.update_mask_step,
        scale_travel=5.0,
    )


def planned_steps(posterior: Posterior, examples: int) -> int:
    """Even one example needs a hundred steps or so to carry new units and words from nothing to certainty."""
    return round(posterior.decoder.recipe.update_pace * min(800, 130 + examples // 2))
