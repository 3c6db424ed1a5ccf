"""The update, by the paper's method or by growth, and its report."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.fields import curves
from pyro_kacap.learning.calibration import calibrated
from pyro_kacap.learning.storage import as_stored
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.learning.update import held_out
from pyro_kacap.learning.update.assignment import assigned
from pyro_kacap.learning.update.training import (
    Outcome,
    before_update,
    endless_batches,
    examples_of,
    labelled,
    planned_steps,
    train,
    with_room_for,
)
from pyro_kacap.learning.update.weak_labels import plain_labels
from pyro_kacap.models import Tempering
from pyro_kacap.progress import Bar
from pyro_kacap.results import UpdateReport
from pyro_kacap.text.style import race_terms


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
    if method == "paper" and any(item.image is None for item in feedback):
        raise KacapError("The paper's method learns no sentences without images; use the method 'grow'.")
    with old.decoder.encoders.borrowing_image_tower():
        examples, outcomes, names = examples_of(feedback, old, progress), list[Outcome](), []
        known = examples_of(learned, old, progress) if method == "grow" else []
    with old.decoder.learning():
        if method == "paper":
            with _from_seed(seed) as rng:
                outcomes.append(_as_in_paper(old, examples, rng, progress))
        else:
            posterior, groups = assigned(old, feedback, examples, learned, known)
            for field, (new, earlier) in groups.items():
                # Each field is learned as by an update of its own, so that a rebuild does not draw its luck anew.
                start = replace(as_stored(posterior), fields=posterior.fields) if outcomes else posterior
                with _from_seed(seed) as rng:
                    outcomes.append(_with_calibration(_grow(start, new, earlier, field, rng, progress), field))
                posterior = outcomes[-1].posterior
                names.append(posterior.fields[field].name)
    taught = outcomes[-1].posterior
    advice = tuple(curves.advice(name, taught.fields[taught.field_named(name)].lesson) for name in names)
    return taught, replace(_report(old, method, examples, outcomes), fields=tuple(names), advice=advice)


@contextmanager
def _from_seed(seed: int) -> Iterator[random.Random]:
    with seeded((rng := random.Random(seed)).getrandbits(63)):
        yield rng


def _as_in_paper(old: Posterior, examples: list[Example], rng: random.Random, progress: bool) -> Outcome:
    """Every Bayesian weight moves, for every image, held back by the KL at full weight."""
    posterior = before_update(old, examples, 0, Tempering(slab=old.decoder.model.tempering.slab), {}, progress)
    posterior = with_room_for(posterior, {example: [example] for example in examples})
    said = (tokens for example in examples for tokens in (example.tokens, example.typed))
    posterior = replace(posterior, race_terms=old.race_terms | race_terms(said))
    steps = planned_steps(old, len(examples))
    trainer = Trainer(posterior.decoder, Schedule(steps=steps, learning_rate=1e-3), point_estimates=False, only_field=0)
    labels = labelled(examples, partial(plain_labels, posterior))
    with Bar("Learning", steps, progress) as bar:
        terms = train(trainer, endless_batches(posterior, examples, labels, 0, rng), steps, bar)
    return Outcome(with_room_for(posterior, labels), terms)


def _grow(
    old: Posterior, new: list[Example], earlier: list[Example], field: int, rng: random.Random, progress: bool
) -> Outcome:
    """Where too few images are new to hold some out, each half of them is learned apart and tried on the other."""
    grow = resolve_name(old.decoder.growth)
    outcome = grow(old, new, earlier, field, rng, progress)
    images = [example for example in new if example.has_image]
    if outcome.held_out or len(images) < held_out.FEWEST_TO_CROSS_VALIDATE:
        return outcome
    rng.shuffle(images)
    after: list[held_out.Check] = []
    for unseen in (images[: len(images) // 2], images[len(images) // 2 :]):
        fold = grow(old, [example for example in new if example not in unseen], earlier, field, rng, progress)
        after += held_out.checked(fold.posterior, unseen, None, new)
    before = held_out.checked(old, images, None, new)
    return replace(outcome, held_out=images, before=before, after=after, cross_validated=True)


def _with_calibration(outcome: Outcome, field: int) -> Outcome:
    """The check's captions were written before their images were learned, so the person's words are fair labels."""
    taught, words = outcome.posterior.fields[field], [word for check in outcome.after for word in check.words]
    taught = replace(taught, calibration=calibrated(taught.calibration, words))
    return replace(outcome, posterior=outcome.posterior.with_field(taught))


def _report(old: Posterior, method: str, examples: list[Example], outcomes: list[Outcome]) -> UpdateReport:
    new, terms = outcomes[-1].posterior.decoder, [step for outcome in outcomes for step in outcome.terms]
    images = [example for example in examples if example.has_image]
    captioned = sum(bool(example.tokens) for example in images)
    report = UpdateReport(
        method=method,
        captioned=captioned,
        keywords_only=len(images) - captioned,
        sentences=len(examples) - len(images),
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
    truths = [None if math.isnan(truth := held_out.truth(checks)) else truth for checks in (before, after)]
    # Half of a few lessons says too little of the whole's agreement, but a field that is less true is not let through.
    disagrees = not all(o.cross_validated for o in outcomes if o.held_out) and held_out.clearly_worse(before, after)
    less_true = any(held_out.less_true(outcome.before, outcome.after) for outcome in outcomes if outcome.held_out)
    return replace(
        report,
        held_out=len(unseen),
        measure=held_out.measure_name(unseen),
        score_before=held_out.agreement(before),
        score_after=held_out.agreement(after),
        truth_before=truths[0],
        truth_after=truths[1],
        clearly_worse=disagrees or less_true,
    )
