"""Which field each piece of feedback teaches, and what is rehearsed beside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import identities_in, pooled_of
from pyro_kacap.feedback import Feedback, field_name
from pyro_kacap.fields.identity import identified
from pyro_kacap.fields.lessons import Lesson, unnamed
from pyro_kacap.text.tokens import tokenize

Groups = dict[int, tuple[list[Example], list[Example]]]  # each field's new examples, and its earlier ones


def assigned(
    old: Posterior,
    feedback: Sequence[Feedback],
    examples: Sequence[Example],
    learned: Sequence[Feedback],
    earlier: Sequence[Example],
) -> tuple[Posterior, Groups]:
    """An item joins the field that it names, or else the one that it resembles. The rest found a new field together.

    The posterior has an empty lesson for each new field.
    """
    old = _with_identities(old, examples, earlier)
    lessons, groups = dict(old.lessons), Groups()
    numbers = {lesson.name: field for field, lesson in lessons.items()}
    wanted = {field_name(item.field) for item in feedback if item.field is not None}
    founded = unnamed(max(lessons, default=0) + 1, {*numbers, *wanted})

    nameless = [e for item, e in zip([*feedback, *learned], [*examples, *earlier], strict=True) if item.field is None]
    found = old.router.fields_to_teach(pooled_of(nameless), identities_in(nameless)) if nameless else []
    nearest = dict(zip(nameless, found, strict=True))

    def name_for(item: Feedback, example: Example) -> str:
        if item.field is not None:
            return field_name(item.field)
        return lessons[field].name if (field := nearest[example]) else founded

    for item, example in zip(feedback, examples, strict=True):
        if (name := name_for(item, example)) not in numbers:
            numbers[name] = max(lessons, default=0) + 1
            lessons[numbers[name]] = Lesson(name)
        groups.setdefault(numbers[name], ([], []))[0].append(example)
    for item, example in zip(learned, earlier, strict=True):
        if (field := numbers.get(name_for(item, example))) in groups:
            groups[field][1].append(example)
    if old.decoder.recipe.kept_image_tokens is None:
        at_hand = [*examples, *earlier]
        for field, (_, rehearsed) in groups.items():
            rehearsed += _kept_examples(lessons[field].without(pooled_of(at_hand), identities_in(at_hand)))
    return replace(old, lessons=lessons), groups


def _with_identities(old: Posterior, examples: Sequence[Example], earlier: Sequence[Example]) -> Posterior:
    """For the images of a model that stored none."""
    at_hand, learned = [*examples, *earlier], [False] * len(examples) + [True] * len(earlier)
    identify = partial(identified, images=identities_in(at_hand), pooled=pooled_of(at_hand), learned=learned)
    lessons = {n: replace(each, identities=identify(each.identities, each.images)) for n, each in old.lessons.items()}
    taught = old.router.landmarks * (old.router.fields > 0)[:, None]
    return replace(old, lessons=lessons, router=replace(old.router, identities=identify(old.router.identities, taught)))


def _kept_examples(lesson: Lesson) -> list[Example]:
    """For what a model learned elsewhere, or from feedback that is not at hand."""
    rows = zip(lesson.features, map(tokenize, lesson.captions), lesson.weak, lesson.identities, strict=True)
    return [
        Example(features.numpy(), tokens, (), (1.0,) * (len(tokens) + 1) if weak else None, identity)
        for features, tokens, weak, identity in rows
    ]
