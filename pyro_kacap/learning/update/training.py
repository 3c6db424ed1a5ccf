"""What every method of updating needs: examples, a posterior to start from, and steps on its batches."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import features_of, shuffled_batches
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.progress import Bar
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.tokens import training_tokens

_UNAIDED_SHARE = 0.9  # the rest keep the field's new units in practice with keywords

Labels = dict[Example, list[Example]]  # the captions to learn for each example
Terms = list[dict[str, float]]


@dataclass(frozen=True)
class Outcome:
    posterior: Posterior
    terms: Terms  # of the ELBO, for each step that the posterior descends from
    rehearsed: int = 0
    held_out: Sequence[Example] = ()
    before: Sequence[float] = ()  # the score of each held-out example
    after: Sequence[float] = ()


def examples_of(feedback: Sequence[Feedback], encoders: Encoders, progress: bool) -> list[Example]:
    keywords = [parse_keywords(item.keywords) for item in feedback]
    captions = training_tokens(item.caption for item in feedback)
    for i, (typed, caption) in enumerate(zip(keywords, captions, strict=True)):
        if not typed and not caption:
            raise KacapError(f"Feedback item {i + 1} has neither keywords nor a caption; give it one or leave it out.")
    features = encoders.features([item.image for item in feedback], progress).complete()
    return [Example(features.on_disk(i), captions[i], keywords[i]) for i in range(len(feedback))]


def before_update(
    old: Posterior, examples: Sequence[Example], field: int, tempering: Tempering, wake: dict[str, int], progress: bool
) -> Posterior:
    """A new posterior that starts at ``old``, has room for the examples, and routes their images to ``field``."""
    decoder = old.decoder.grown(examples, field, tempering, wake, progress)
    router = old.router.with_images(features_of(examples)[:, 0], field)
    return with_room_for(replace(old, decoder=decoder, router=router), {example: [example] for example in examples})


def labelled(examples: Sequence[Example], weak_labels: Callable[[list[Example]], list[list[Example]]]) -> Labels:
    """The person's caption for each example, or weak labels for one that has none."""
    labels = {example: [replace(example, keywords=())] for example in examples}
    if uncaptioned := [example for example in labels if not example.tokens]:
        labels.update(zip(uncaptioned, weak_labels(uncaptioned), strict=True))
    return labels


def with_room_for(posterior: Posterior, labels: Labels) -> Posterior:
    """A completion of keywords may be longer than any caption so far, and must later be written without them."""
    longest = max(len(label.tokens) for captions in labels.values() for label in captions)
    return replace(posterior, longest_caption=max(posterior.longest_caption, longest))


def endless_batches(
    posterior: Posterior, examples: Sequence[Example], labels: Labels, field: int, rng: random.Random
) -> Iterator[Batch]:
    """An example that is listed twice is seen twice as often."""
    batcher = posterior.decoder.batcher([captions[0] for captions in labels.values()], _UNAIDED_SHARE)
    while True:
        # One candidate at random is Eq. 20's average over the beam, in expectation.
        chosen = [rng.choice(labels[example]) for example in examples]
        for chunk in shuffled_batches(chosen, posterior.decoder.recipe.update_batch, rng):
            yield batcher(chunk, len(labels), rng, field)


def train(trainer: Trainer, batches: Iterator[Batch], steps: int, bar: Bar) -> Terms:
    terms = []
    for batch in islice(batches, steps):
        terms.append(trainer.step(batch))
        bar.update()
    return terms


def planned_steps(posterior: Posterior, examples: int) -> int:
    """Even one example needs a hundred steps or so to carry new units and words from nothing to certainty."""
    return round(posterior.decoder.recipe.update_pace * min(800, 130 + examples // 2))
