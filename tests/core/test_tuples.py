import random

from toy_world import example, random_posterior

from pyro_kacap.text import Vocabulary
from pyro_kacap.text.tokens import tokenize
from pyro_kacap.text.vocabulary import END

TOKENS = tokenize("a small red dog chases a big dog over the wet sand near two old boats.")
VOCABULARY = Vocabulary().extended([TOKENS])


def draw(keywords=(), unaided=0.3):
    """Each of 300 tuples as its keywords and the caption that its actions spell."""
    size, caption = len(VOCABULARY), example(" ".join(TOKENS), keywords)
    batcher = random_posterior(VOCABULARY.words).decoder.batcher([caption], unaided)
    batch = batcher([caption] * 300, 300, random.Random(0))
    for padded, actions in zip(batch.prompt.keywords.tolist(), batch.actions.tolist(), strict=True):
        drawn = [[VOCABULARY.spellings[word % size] for word in keyword if word] for keyword in padded if any(keyword)]
        pieces = [drawn[a - size] if a >= size else [VOCABULARY.spellings[a]] for a in actions if a != END]
        yield [" ".join(keyword) for keyword in drawn], [word for piece in pieces for word in piece]


def test_actions_spell_the_caption_with_zero_to_five_informative_keywords():
    tuples = list(draw())
    assert all(spelled == TOKENS for _, spelled in tuples)
    assert {len(keywords) for keywords, _ in tuples} == set(range(6))
    seen = {keyword for keywords, _ in tuples for keyword in keywords}
    assert {"dog", "chases", "wet", "wet sand"} <= seen
    assert seen.isdisjoint({"a", "the", "over", "."})


def test_a_keywords_column_is_used_in_any_order():
    orders = {tuple(keywords) for keywords, _ in draw(["big dog", "dog", "absent"], unaided=0.0)}
    assert orders == {("big dog", "dog"), ("dog", "big dog")}
