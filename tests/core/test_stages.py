import random
from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings, strategies as st
from toy_world import example, random_posterior

from pyro_kacap.decoding.insertion.batches import heaviest_apart, insertion_stages, without_waiting
from pyro_kacap.models.insertion import NONE
from pyro_kacap.text import Vocabulary

WEIGHTS = st.lists(st.integers(1, 4) | st.floats(0.01, 1.0), max_size=10)
quickly = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def apart(places):
    return all(b - a > 1 for a, b in pairwise(places))


@quickly
@given(WEIGHTS)
def test_the_dynamic_programme_matches_exhaustive_search(weights):
    subsets = (subset for size in range(6) for subset in combinations(range(len(weights)), size) if apart(subset))
    found = heaviest_apart(weights)
    assert apart(found)
    assert sum(weights[i] for i in found) == pytest.approx(max(sum(weights[i] for i in subset) for subset in subsets))


@quickly
@given(WEIGHTS, st.sets(st.integers(0, 9)))
def test_replaying_the_stages_rebuilds_the_caption_with_one_word_to_a_slot(weights, keywords):
    deleted = insertion_stages(weights, keywords)
    early = without_waiting(deleted)
    assert all(a <= b for a, b in zip(early, deleted, strict=True))
    for stages in (deleted, early):
        canvas = sorted(keywords & set(range(len(weights))))
        assert canvas == [place for place, stage in enumerate(stages) if stage == 0]
        for stage in range(1, max(stages, default=0) + 1):
            slots = {sum(old < place for old in canvas): place for place, at in enumerate(stages) if at == stage}
            assert slots
            for slot in sorted(slots, reverse=True):
                canvas.insert(slot, slots[slot])
        assert canvas == list(range(len(weights)))


def test_the_surest_word_comes_first_and_the_most_uncertain_last():
    assert insertion_stages([1.0, 0.1, 1.0, 0.3, 1.0]) == [3, 1, 3, 2, 3]
    assert insertion_stages([1.0, 0.3, 1.0, 0.1, 1.0]) == [3, 2, 3, 1, 3]


@pytest.mark.parametrize("keywords", [(), ("wet sand", "dog")])
def test_the_pairs_lead_from_the_first_stage_to_a_closing_pair_that_inserts_nothing(keywords):
    caption = example("a red dog runs over the wet sand.", keywords)
    vocabulary = Vocabulary().extended([caption.tokens])
    decoder, size = random_posterior(vocabulary.words, decoder="insertion").decoder, len(vocabulary)
    batch = decoder.batcher([caption], unaided=not keywords)([caption] * 80, 80, random.Random(0))

    actions, following = iter(batch.actions.tolist()), {}
    for words, present, slots in zip(batch.canvas.words % size, batch.canvas.present, batch.canvas.open, strict=True):
        grown = []
        for word, is_open in zip(words[present].tolist(), slots.tolist(), strict=False):
            grown += [word] if not is_open or (action := next(actions)) == NONE else [word, action]
            assert not (is_open and keywords and word == vocabulary.id("wet"))
        following[tuple(words[present].tolist())] = tuple(grown)

    canvas = min(following, key=len)
    assert [vocabulary.spellings[word] for word in canvas[1:-1]] == (["dog", "wet", "sand"] if keywords else [])
    while following[canvas] != canvas:
        canvas = following[canvas]
    assert canvas[1:-1] == tuple(map(vocabulary.id, caption.tokens))
