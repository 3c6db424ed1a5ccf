"""Taking a person's answers in at once. Only the facts learn them, each by a small step, and nothing is checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pyro_kacap.decoding import Example, Posterior
from pyro_kacap.decoding.examples import identities_in, pooled_of
from pyro_kacap.errors import KacapError
from pyro_kacap.feedback import Feedback
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.identity import identities_of
from pyro_kacap.learning.facts import stepped_facts
from pyro_kacap.learning.update.assignment import assigned
from pyro_kacap.learning.update.passes import lesson_of
from pyro_kacap.learning.update.training import with_lesson
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.english import is_content_word
from pyro_kacap.text.tokens import join_tokens, token_key, training_tokens


class Answered(NamedTuple):
    before: Posterior  # without any answer. An update starts from this
    after: Posterior
    answers: dict[str, tuple[str | None, Example]]  # by the image's identity, each with the name of its field


def answered(so_far: Answered, feedback: Sequence[Feedback]) -> Answered:
    """The answers are sorted into fields all together, as an update would sort them."""
    before, last = so_far.before, so_far.after
    if not (feedback and before.decoder.reads_facts):
        return so_far
    if not (answers := so_far.answers | _read(feedback, before)):
        return so_far
    named = [Feedback(None, field=name) for name, _ in answers.values()]
    after, groups = assigned(before, named, [example for _, example in answers.values()], [], [])
    router, earlier = before.router, {field.name: field for field in last.fields.values()}
    for number, (examples, _) in groups.items():
        router = router.with_images(pooled_of(examples), number, identities_in(examples))
        after = with_lesson(after, lesson_of(examples), number)

    def stepped(field: TaughtField) -> TaughtField:
        if (own := earlier.get(field.name)) and own.lesson.digest == field.lesson.digest:
            return replace(own, number=field.number) if own.number != field.number else own
        return replace(field, facts=stepped_facts(field.lesson, own, before.decoder.encoders))

    same = (number for number, field in last.fields.items() if field.name == after.fields.get(number, field).name)
    router = replace(
        router,
        unworded=frozenset(groups.keys() - before.router.spreads.keys()),
        last_spreads={number: last.router.spreads[number] for number in same if number in last.router.spreads},
    )
    fields = {number: stepped(field) for number, field in after.fields.items()}
    return Answered(before, replace(after, router=router, fields=fields), answers)


def _read(feedback: Sequence[Feedback], posterior: Posterior) -> dict[str, tuple[str | None, Example]]:
    """A new caption counts as the keywords that it holds, since its wording waits for an update."""
    images = [item.image for item in feedback if item.image is not None]
    if len(images) < len(feedback):
        raise KacapError("An answer is about an image; give sentences without one to an update.")
    pooled = posterior.decoder.encoders.pooled(images, posterior.router.landmarks.shape[1]).numpy()
    learned = {
        row for f in posterior.fields.values() for row in zip(f.lesson.identities, f.lesson.captions, strict=True)
    }
    answers = {}
    for item, image, features, tokens in zip(
        feedback, images, pooled, training_tokens(item.caption for item in feedback), strict=True
    ):
        keywords, identity = parse_keywords(item.keywords), identities_of(image)[0]
        if tokens and (identity, join_tokens(tokens)) not in learned:
            keywords, tokens = (*keywords, *filter(is_content_word, [token_key(tokens[0]), *tokens[1:]])), []
        if keywords or tokens:
            answers[identity] = item.field, Example(features[None], tokens, keywords, identity=identity)
    return answers
