"""Growth for a pretrained decoder: a few passes over the feedback, which teach a field's style and leave it its sight.

There is no stage to choose. How far a field's captions can be copied is learned, as the weights of its recall.
"""

import math
import random
from dataclasses import replace
from functools import partial

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.fields.lessons import FEWEST_FOR_STYLE
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.learning.update import held_out, training
from pyro_kacap.learning.update.training import (
    OPEN_SHARE,
    Labels,
    Outcome,
    Terms,
    endless_batches,
    labelled,
    train,
    with_lesson,
    woken,
)
from pyro_kacap.learning.update.weak_labels import completed_labels, has_stock_sentences, informed_labels
from pyro_kacap.progress import Bar

_FEWEST_STEPS, _MOST_STEPS = 18, 400
_WEAK_PASSES = 0.6  # relative to those over a person's caption
_MOST_REPEATS = 2  # of a person's caption in a pass, so that weak labels do not drown it
_FEWEST_REHEARSED = 16  # the others are still recalled


def grow(
    old: Posterior, new: list[Example], earlier: list[Example], field: int, rng: random.Random, progress: bool
) -> Outcome:
    """People's captions come first, so that keywords are completed in their style. What is held out comes last."""
    recipe, images = old.decoder.recipe, [example for example in new if example.has_image]
    earlier = rng.sample(earlier, min(len(earlier), max(_FEWEST_REHEARSED, len(new))))
    posterior, unseen = (
        woken(old, new, earlier, field, progress),
        rng.sample(images, held_out.held_out_count(len(images))),
    )
    seen = [example for example in new + earlier if example not in unseen]
    captioned, labels = [example for example in seen if example.tokens], Labels()
    styled = len(captioned) + old.lessons[field].weak.count(False) >= FEWEST_FOR_STYLE

    def steps_for(examples: list[Example]) -> int:
        worth = sum(1 if example.tokens else _WEAK_PASSES for example in examples)
        steps = (recipe.update_passes or 1) * math.ceil(worth / recipe.update_batch)
        return min(_MOST_STEPS, max(_FEWEST_STEPS, steps))

    def learn(examples: list[Example], steps: int) -> Terms:
        nonlocal posterior
        weak = partial(_weak_labels, posterior, peers=examples, field=field)
        labels.update(labelled([example for example in examples if example not in labels], weak))
        posterior = with_lesson(posterior, labels, field)
        own = [example for example in examples if example.tokens]
        again = min(_MOST_REPEATS, (len(examples) - len(own)) // max(1, 3 * len(own)))
        return train(trainer, endless_batches(posterior, examples + again * own, labels, field, rng), steps, bar)

    style_steps = steps_for(captioned) if styled and 0 < len(captioned) < len(seen) else 0
    open_steps = style_steps + round(OPEN_SHARE * steps_for(new + earlier))
    trainer = Trainer(posterior.decoder, training.schedule(open_steps, recipe), point_estimates=False, only_field=field)
    with Bar("Learning", trainer.schedule.steps, progress) as bar:
        terms = learn(captioned, style_steps) if style_steps else []
        terms += learn(seen, open_steps - style_steps)
        before, after = held_out.scores(old, unseen, None), held_out.scores(posterior, unseen, field)
        terms += learn(seen + unseen, trainer.schedule.steps - open_steps)
    return Outcome(posterior, terms, len(earlier), unseen, before, after)


def _weak_labels(
    posterior: Posterior, examples: list[Example], peers: list[Example], field: int
) -> list[list[Example]]:
    """Where each image has a caption of its own, a borrowed one is false. Where sentences recur, it is the best."""
    lesson = posterior.lessons[field]
    if lesson.styled and not has_stock_sentences(posterior, [peer for peer in peers if not peer.tokens], peers):
        labels = completed_labels(posterior, examples, field)
    else:
        labels = informed_labels(posterior, examples, peers, field)
    return [[_opened(label, lesson.capitalized) for label in candidates] for candidates in labels]


def _opened(label: Example, with_capital: bool) -> Example:
    """As the person opens a sentence, whether a keyword or the model's own word stands first."""
    first, *rest = label.tokens
    if first[1:] == first[1:].lower():
        first = first.capitalize() if with_capital else first.lower()
    return replace(label, tokens=[first, *rest])
