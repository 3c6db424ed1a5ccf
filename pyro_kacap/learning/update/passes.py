"""Growth for a pretrained decoder. All feedback teaches the field's facts, and people's captions teach its wording.

The units see the new captions alone, since their prior already holds the earlier ones.
"""

import math
import random
from dataclasses import replace

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import identities_in, pooled_of
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.facts import with_facts
from pyro_kacap.learning.svi import Trainer
from pyro_kacap.learning.update import held_out, training
from pyro_kacap.learning.update.training import OPEN_SHARE, Outcome, Terms, endless_batches, train, with_lesson, woken
from pyro_kacap.progress import Bar
from pyro_kacap.text.tokens import join_tokens

_STEPS_FOR_STYLE, _PASSES, _MOST_STEPS = 30, 2.5, 400


def grow(
    old: Posterior, new: list[Example], earlier: list[Example], field: int, rng: random.Random, progress: bool
) -> Outcome:
    """What is held out joins the lesson after the check, and the units learn it in the closing phase."""
    recipe, images = old.decoder.recipe, [example for example in new if example.has_image]
    unseen = rng.sample(images, held_out.held_out_count(len(images)))
    seen, captions = [example for example in new if example not in unseen], sum(bool(e.tokens) for e in new)
    # A few captions that join many others have little to add to the style.
    share = captions / max(1, captions + len(old.fields[field].lesson.written))
    steps = min(_MOST_STEPS, math.ceil(share * _STEPS_FOR_STYLE + _PASSES * captions / recipe.update_batch))
    posterior, terms = woken(old, new + earlier, field, share * training.woken_share(captions), progress), Terms()
    schedule = training.schedule(max(2, round(OPEN_SHARE * steps)), recipe)  # with fewer it could not close
    trainer = Trainer(posterior.decoder, schedule, point_estimates=False, only_field=field)

    def learn(examples: list[Example], steps: int) -> None:
        nonlocal posterior
        posterior = with_lesson(posterior, lesson_of(earlier + examples), field)
        if labels := {example: [example] for example in examples if example.tokens}:
            posterior = posterior.with_field(replace(own := posterior.fields[field], worded_for=own.instruction))
            terms.extend(train(trainer, endless_batches(posterior, [*labels], labels, field, rng), steps, bar))

    with Bar("Learning", schedule.steps, progress and captions > 0) as bar:
        before = after = held_out.checked(old, unseen, None, new)
        if unseen:
            learn(seen, round(OPEN_SHARE * schedule.steps))
            after = held_out.checked(with_facts(posterior, progress), unseen, field, new)
        learn(new, schedule.steps - trainer.steps_taken)
    return Outcome(with_facts(posterior, progress), terms, 0, unseen, before, after)


def lesson_of(examples: list[Example]) -> Lesson:
    """A row for each caption, and one for keywords that say more than that."""
    rows = []
    for example in examples:
        rows += [(example, join_tokens(example.tokens), False)] * bool(example.tokens)
        if not example.tokens or (example.has_image and example.content != replace(example, keywords=()).content):
            rows.append((example, ", ".join(example.keywords), True))
    sources, texts, typed = zip(*rows, strict=True)
    return Lesson(texts, typed, typed, tuple(identities_in(sources)), pooled_of(sources)[:, None])
