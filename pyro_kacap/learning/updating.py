"""Offline knowledge acquisition (Eq. 20): learning from feedback with the learned guide as the prior."""

import copy
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor
from tqdm import tqdm

from pyro_kacap.encoders import Encoders
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.learning import held_out
from pyro_kacap.learning.course import lesson_batches, open_course
from pyro_kacap.learning.lessons import Lesson, by_field, prepare
from pyro_kacap.learning.svi import Schedule, Trainer, seeded
from pyro_kacap.learning.weak_labels import informed_labels, plain_labels
from pyro_kacap.models import Batch, Tempering
from pyro_kacap.posterior import Posterior
from pyro_kacap.results import UpdateReport

METHODS = ("grow", "paper")
K = dict(kl=0.01, mask=1.0, lr=5e-3, stage=0.4, units=128, tokens=4, travel=40.0, scale=5.0)
_STAGES = 4
_CLOSING_SHARE = 0.3


@dataclass(frozen=True)
class _Outcome:
    posterior: Posterior
    steps: int
    rehearsed: int = 0
    held_out: Sequence[Lesson] = ()
    before: Tensor = torch.zeros(0)
    after: Tensor = torch.zeros(0)


def update(
    old: Posterior,
    encoders: Encoders,
    feedback: Sequence[Feedback],
    learned: Sequence[Feedback] = (),
    method: str = "grow",
    seed: int = 0,
    progress: bool = False,
) -> tuple[Posterior, UpdateReport]:
    if method not in METHODS:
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
                outcomes.append(_grow(posterior, encoders, group, earlier.get(field, []), field, rng, progress))
                posterior = outcomes[-1].posterior
    return outcomes[-1].posterior, _report(old, method, lessons, outcomes)


def _as_in_paper(
    old: Posterior, encoders: Encoders, lessons: list[Lesson], rng: random.Random, progress: bool
) -> _Outcome:
    """Every Bayesian weight moves, for every image, held back by the KL at full weight."""
    posterior = open_course(old, encoders, lessons, 0, Tempering(slab=old.model.tempering.slab), {}, progress)
    steps = _STAGES * _stage_steps(len(lessons))
    trainer = Trainer(posterior, Schedule(steps=steps, learning_rate=1e-3), point_estimates=False, only_field=0)
    batches = lesson_batches(posterior, lessons, lambda weak: plain_labels(posterior, encoders.meanings, weak), 0, rng)
    with _bar(steps, progress) as bar:
        _train(trainer, batches, steps, bar)
    return _Outcome(posterior, steps)


def _grow(
    old: Posterior,
    encoders: Encoders,
    new: list[Lesson],
    earlier: list[Lesson],
    field: int,
    rng: random.Random,
    progress: bool,
) -> _Outcome:
    """Wake members for ``field`` and train those alone.

    Training goes in stages, with some lessons held out to say after which stage it was best. From there a closing
    phase learns all lessons, on the pruned network.
    """
    share = min(1.0, 0.25 + len(new) / 60)
    wake = {"units": round(share * K["units"]), "tokens": round(share * K["tokens"])}
    posterior = open_course(old, encoders, new + earlier, field, Tempering(K["kl"], K["mask"]), wake, progress)
    unseen = rng.sample(new, held_out.held_out_count(len(new)))
    stage = _stage_steps(len(new) + len(earlier) // 2)
    schedule = _schedule(_STAGES * stage)
    trainer = Trainer(posterior, schedule, point_estimates=False, only_field=field)

    def batches(fresh: list[Lesson], captioned_only: bool = False) -> Iterator[Batch]:
        # However much is rehearsed, about a third of what is seen is new.
        mix = fresh * max(1, round(len(earlier) / (2 * len(fresh)))) + earlier
        mix = [lesson for lesson in mix if lesson.caption or not captioned_only] or mix
        peers = fresh + earlier
        return lesson_batches(
            posterior, mix, lambda weak: informed_labels(posterior, encoders.meanings, weak, peers, field), field, rng
        )

    seen = [lesson for lesson in new if lesson not in unseen]
    results, snapshots = [], []
    with _bar(schedule.steps, progress) as bar:
        # People's captions come first, so that the keywords are completed in their style.
        source = batches(seen, captioned_only=True)
        for number in range(_STAGES):
            if number == 1 and any(lesson.caption for lesson in seen + earlier):
                source = batches(seen)
            _train(trainer, source, stage, bar)
            if unseen:
                results.append(held_out.scores(posterior, encoders.meanings, unseen, field))
                snapshots.append(copy.deepcopy(posterior.guide.state_dict()))
        before = after = torch.zeros(0)
        if unseen:
            before = held_out.scores(old, encoders.meanings, unseen, None)
            chosen = _choose_stage(before, results)
            if K.get("log"):
                print(before.mean(), [round(float(r.mean()), 3) for r in results], chosen)
            posterior.guide.load_state_dict(snapshots[chosen])
            after, trainer.steps_taken = results[chosen], (chosen + 1) * stage
            trainer.schedule = _schedule(trainer.steps_taken)
        _train(trainer, batches(new), trainer.schedule.steps - trainer.steps_taken, bar)
    return _Outcome(posterior, trainer.steps_taken, len(earlier), unseen, before, after)


def _choose_stage(before: Tensor, results: list[Tensor]) -> int:
    """The gentlest stage if none beats the old model. Otherwise the last that is not clearly behind the best."""
    best = max(results, key=torch.mean)
    if held_out.lead(best, before) < 1:
        return 0
    return max(number for number, result in enumerate(results) if held_out.lead(best, result) < 1.5)


def _stage_steps(lessons: int) -> int:
    return min(150, 12 + round(K["stage"] * min(lessons, 120) + 0.1 * max(0, lessons - 120)))


def _schedule(steps_before_closing: int) -> Schedule:
    steps = round(steps_before_closing / (1 - _CLOSING_SHARE))
    closing = steps_before_closing / steps
    return Schedule(
        steps=steps,
        learning_rate=K["lr"],
        masks_from=0.15,
        pruned_from=closing,
        decay_from=closing,
        mask_travel=K["travel"],
        scale_travel=K["scale"],
    )


def _train(trainer: Trainer, batches: Iterator[Batch], steps: int, bar: tqdm) -> None:
    for batch in islice(batches, steps):
        trainer.step(batch)
        bar.update()


def _bar(steps: int, progress: bool) -> tqdm:
    return tqdm(total=steps, desc="Learning", leave=False, disable=None if progress else True)


def _report(old: Posterior, method: str, lessons: list[Lesson], outcomes: list[_Outcome]) -> UpdateReport:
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
    before, after = torch.cat([o.before for o in outcomes]), torch.cat([o.after for o in outcomes])
    return replace(
        report,
        held_out=len(unseen),
        measure=held_out.measure_name(unseen),
        score_before=float(before.mean()),
        score_after=float(after.mean()),
        clearly_worse=held_out.lead(before, after) > 2.5,
    )
