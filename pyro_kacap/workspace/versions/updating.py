"""Making a version by learning feedback: what is pending, or in a rebuild all of it again."""

import logging
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pyro_kacap.errors import ModelError
from pyro_kacap.feedback import Feedback
from pyro_kacap.workspace.results import FeedbackItem, UpdateOutcome, Version, plural
from pyro_kacap.workspace.storage import feedback
from pyro_kacap.workspace.storage.database import hold_back_answers
from pyro_kacap.workspace.storage.store import Store
from pyro_kacap.workspace.versions import fields

if TYPE_CHECKING:
    from pyro_kacap.captioner import Captioner

log = logging.getLogger(__name__)


def update(store: Store, field: str | None, rebuild: bool, force: bool, device: str, **options: Any) -> UpdateOutcome:
    """``options`` are those of ``Captioner.update``."""
    current, (_, pending, _) = store.current(), feedback.counts(store)
    if not pending and not (rebuild and current and current.learned):
        return UpdateOutcome(None, None)  # before the lock, which would create a workspace
    from pyro_kacap.workspace.storage import identity

    with store.model_lock():
        if field:
            feedback.name_pending(store, field)
        # Read under the lock, since the run that we waited for may have learned it all.
        # Whatever arrives after this line is not in the snapshot, and so stays pending.
        examples, current = feedback.snapshot(store), store.current()
        parent = store.usable(current.fitted if rebuild and current else None)
        if options["method"] == "paper" or not store.reads_text(parent):
            examples = _without_sentences(examples)
        examples = identity.with_sound_copies(store, examples)
        new = {item: example for item, example in examples.items() if rebuild or item.pending}
        if not new:
            return UpdateOutcome(None if parent.current else _without_feedback(store, parent, device), None)

        if rebuild and current:
            new = _in_their_fields(store, current, new, device)
            start = fields.with_changes(store, store.load(parent, device))
        else:
            if left := _moved_from(store, parent):
                new = _in_their_fields(store, left, new, device)
            start = store.load(parent, device)
        start = fields.with_kept_settings(store, start, {example.field for example in new.values()})
        # A corrected image is among the learned too: an older model cannot tell it from a near twin by itself.
        with store.reading() as db:
            corrected = set() if rebuild else feedback.learned_ids(db)
        learned = [item for item in examples if item not in new or (item.has_image and item.id in corrected)]
        known = _to_rehearse(start, [examples[item] for item in learned])
        captioner = start.update(list(new.values()), learned=known, **options)
        report = captioner.report
        assert report is not None
        if report.clearly_worse and not force:
            with store.writing() as db:
                hold_back_answers(db)
            return UpdateOutcome(None, report)
        # The terms of each step are long, and the model's folder has them.
        details = {"seed": options["seed"], "report": {k: v for k, v in asdict(report).items() if k != "elbo_terms"}}
        version = store.add_version(captioner, "rebuild" if rebuild else "update", parent, details, list(new))
        return UpdateOutcome(version, report)


def _without_sentences(examples: dict[FeedbackItem, Feedback]) -> dict[FeedbackItem, Feedback]:
    if waiting := sum(item.pending and not item.has_image for item in examples):
        sentences = plural(waiting, "sentence")
        log.warning("Left %s pending: only a vlm model learns without images, and only by growing.", sentences)
    return {item: example for item, example in examples.items() if item.has_image}


def _without_feedback(store: Store, fitted: Version, device: str) -> Version:
    """With no feedback left, a rebuild is the fitted version itself, but for what was done to its fields."""
    if fields.changes(store):
        plain = store.load(fitted, device)
        if (changed := fields.with_changes(store, plain)) is not plain:
            return store.add_version(changed, "rebuild", fitted, {})
    return store.make_current(fitted)


def _moved_from(store: Store, version: Version) -> Version | None:
    """The taught version that this starter has taken the place of."""
    before = next((other for other in store.versions() if other.number == version.previous), None)
    return before if version.kind == "starter" and before and before.learned else None


def _in_their_fields(
    store: Store, current: Version, examples: dict[FeedbackItem, Feedback], device: str
) -> dict[FeedbackItem, Feedback]:
    """Learned all at once and with no names, fields that were apart would become one."""
    if current.pruned or all(item.field for item in examples):
        return examples
    try:
        model = store.load(current, device)
    except ModelError:  # a rebuild is also the way out of a damaged version
        log.warning("Version %s cannot be read, so images whose field was never named are sorted anew.", current.number)
        return examples
    return {item: replace(example, field=fields.field_of(model, example)) for item, example in examples.items()}


def _to_rehearse(model: "Captioner", learned: list[Feedback]) -> list[Feedback]:
    """An item may have been named under another version. This one knows where it put the image."""
    names = {field.name for field in model.fields}
    return [
        example if example.field in names else replace(example, field=None)
        for example in learned
        if example.field in names or example.image is not None
    ]
