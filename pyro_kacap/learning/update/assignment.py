"""Which field each piece of feedback teaches."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import identities_in, pooled_of
from pyro_kacap.feedback import Feedback, field_name
from pyro_kacap.fields.field import TaughtField, unnamed
from pyro_kacap.fields.identity import UNKNOWN, identified

Groups = dict[int, tuple[list[Example], list[Example]]]  # each field's new examples, and its earlier ones


def assigned(
    old: Posterior,
    feedback: Sequence[Feedback],
    examples: Sequence[Example],
    learned: Sequence[Feedback],
    earlier: Sequence[Example],
) -> tuple[Posterior, Groups]:
    """An item joins the field that it names, or else the one that it resembles. The rest found a new field together.

    The posterior has each new field, still empty. Its lessons no longer hold what they said of the new images.
    """
    old = _with_identities(old, examples, earlier)
    anew, groups = (pooled_of(examples), identities_in(examples)), Groups()
    fields = {number: replace(field, lesson=field.lesson.without(*anew)) for number, field in old.fields.items()}
    numbers = {field.name: number for number, field in fields.items()}
    wanted = {field_name(item.field) for item in feedback if item.field is not None}
    founded = unnamed(max(fields, default=0) + 1, {*numbers, *wanted})

    nameless = [e for item, e in zip([*feedback, *learned], [*examples, *earlier], strict=True) if item.field is None]
    found = old.router.fields_to_teach(pooled_of(nameless), identities_in(nameless)) if nameless else []
    nearest = dict(zip(nameless, found, strict=True))

    def name_for(item: Feedback, example: Example) -> str:
        if item.field is not None:
            return field_name(item.field)
        return fields[field].name if (field := nearest[example]) else founded

    for item, example in zip(feedback, examples, strict=True):
        if (name := name_for(item, example)) not in numbers:
            numbers[name] = max(fields, default=0) + 1
            fields[numbers[name]] = TaughtField(numbers[name], name)
        groups.setdefault(numbers[name], ([], []))[0].append(example)
    replaced = set(identities_in(examples)) - {UNKNOWN}
    for item, example in zip(learned, earlier, strict=True):
        if (field := numbers.get(name_for(item, example))) in groups and example.identity not in replaced:
            groups[field][1].append(example)
    return replace(old, fields=fields), groups


def _with_identities(old: Posterior, examples: Sequence[Example], earlier: Sequence[Example]) -> Posterior:
    """For the images of a model that stored none."""
    at_hand, known = [*examples, *earlier], set(identities_in(earlier))
    learned = [example.identity in known for example in at_hand]
    identify = partial(identified, images=identities_in(at_hand), pooled=pooled_of(at_hand), learned=learned)
    for field in old.fields.values():
        lesson = replace(field.lesson, identities=identify(field.lesson.identities, field.lesson.images))
        old = old.with_field(replace(field, lesson=lesson))
    taught = old.router.landmarks * (old.router.fields > 0)[:, None]
    return replace(old, router=replace(old.router, identities=identify(old.router.identities, taught)))
