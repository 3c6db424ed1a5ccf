"""The facts of a field, on made-up features in which it is known what each image shows."""

from dataclasses import replace

import pytest
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO
from torch.nn import functional as F

from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.guides.facts import FactGuide
from pyro_kacap.learning.facts import learn_facts, stepped_facts
from pyro_kacap.learning.svi import ExactKL_ELBO
from pyro_kacap.models.facts import FactBatch, FactModel

COLOURS, BRANDS, WIDTH = ["red", "green", "blue", "black"], ["acme", "zenith"], 24


class Sight:
    """It sees each colour along an axis of the image's feature, and is blind to every other word."""

    def meanings(self, words, progress=False):
        return torch.eye(WIDTH)[[COLOURS.index(word) if word in COLOURS else WIDTH - 1 for word in words]]


def products(count, seed):
    """The brand shows along an axis that no word means."""
    generator = torch.Generator().manual_seed(seed)
    colours, brands = torch.arange(count) % 4, torch.arange(count) // 4 % 2
    noise = 0.02 * torch.randn(count, WIDTH, generator=generator)
    pooled = 0.08 * torch.eye(WIDTH)[colours] + 0.2 * torch.eye(WIDTH)[8 + brands] + torch.eye(WIDTH)[12] + noise / 2
    return pooled, [(BRANDS[b], COLOURS[c]) for b, c in zip(brands.tolist(), colours.tolist(), strict=True)]


def lesson(texts, pooled, typed):
    return Lesson(tuple(texts), tuple(typed), tuple(typed), tuple(map(str, range(len(texts)))), pooled[:, None])


def chances_of_the_truth(facts):
    pooled, truth = products(16, seed=1)
    true = torch.tensor([[word in own for word in facts.words] for own in truth])
    return facts.chances(pooled)[true], facts.chances(pooled)[~true]


def test_a_word_that_siglip_cannot_see_gets_weights_of_its_own_and_a_detail_of_one_image_does_not():
    pooled, truth = products(64, seed=0)
    texts = [" ".join([*own, f"detail{n}"]) for n, own in enumerate(truth)]
    facts = learn_facts(lesson(texts, pooled, [False] * 64), Sight())
    right, wrong = chances_of_the_truth(facts)
    assert right.mean() > 0.9
    assert wrong.mean() < 0.02
    own = {word for word, active in zip(facts.words, facts.guide.own.active, strict=True) if active}
    assert set(BRANDS) <= own
    assert own.isdisjoint(facts.words[-20:])


def test_a_word_that_was_not_typed_is_not_thereby_false():
    pooled, truth = products(64, seed=0)
    texts = [own[n // 8 % 2] for n, own in enumerate(truth)]  # each image has one of its two facts
    as_keywords, as_captions = (learn_facts(lesson(texts, pooled, [typed] * 64), Sight()) for typed in (True, False))
    assert chances_of_the_truth(as_keywords)[0].mean() > 0.75
    assert chances_of_the_truth(as_captions)[0].mean() < 0.6
    assert chances_of_the_truth(as_keywords)[1].mean() < 0.15


def test_a_word_that_was_said_once_is_expected_less_often_than_that():
    pooled, _ = products(12, seed=0)
    facts = learn_facts(lesson([f"detail{n}" for n in range(12)], pooled, [False] * 12), Sight())
    assert facts.chances(products(16, seed=1)[0]).mean() < 0.5 / 12


def test_only_a_persons_words_are_facts_and_they_are_spelled_as_the_field_does():
    texts, pooled = ("Acme Red Shoe", "Zenith Shoe", "sole, red", "A guess"), torch.eye(4)[:, None]
    mixed = Lesson(texts, (False, False, True, True), (False, False, True, False), ("a", "b", "b", "c"), pooled)
    assert mixed.said == {0: {"acme", "red", "shoe"}, 1: {"zenith", "shoe", "sole", "red"}}
    assert (mixed.words, mixed.image_count) == (("Red", "Shoe", "Acme", "Sole", "Zenith"), 3)
    assert lesson(["Brick houses near Paris."], pooled[:1, 0], [False]).words == ("brick", "houses", "Paris")


def test_answers_that_come_one_by_one_teach_what_they_would_together():
    (pooled, truth), field = products(32, seed=0), None
    for count in range(1, 33):
        so_far = lesson([", ".join(own) for own in truth[:count]], pooled[:count], [True] * count)
        field = TaughtField(1, "shop", so_far, stepped_facts(so_far, field, Sight()))
    stepped, together = (chances_of_the_truth(facts) for facts in (field.facts, learn_facts(so_far, Sight())))
    assert stepped[0].mean() > 0.95 * together[0].mean()
    assert stepped[1].mean() < together[1].mean() + 0.03


def test_in_a_large_field_an_answer_moves_its_own_words_alone(monkeypatch):
    monkeypatch.setattr("pyro_kacap.learning.facts._MOST_CELLS", 100)
    pooled, truth = products(41, seed=0)
    texts = [", ".join(own) for own in truth[:40]]
    old, new = lesson(texts, pooled[:40], [True] * 40), lesson([*texts, "red, suede"], pooled, [True] * 41)
    before = learn_facts(old, Sight())
    after = stepped_facts(new, TaughtField(1, "shop", old, before), Sight())
    rows = [{w: facts.guide.words.loc[i].tolist() for i, w in enumerate(facts.words)} for facts in (before, after)]
    moved = {word for word in rows[1] if rows[1][word] != pytest.approx(rows[0].get(word, [0, 0, 0]))}
    assert moved == {"red", "suede"}
    assert torch.equal(before.guide.field.loc, after.guide.field.loc)


def test_a_guide_says_the_same_after_the_axes_have_turned():
    pooled, truth = products(40, seed=0)
    facts = learn_facts(lesson([" ".join(own) for own in truth[:30]], pooled[:30], [False] * 30), Sight())
    turned = FactModel.around(facts.model.meanings, F.normalize(pooled, dim=1))
    guide = facts.guide.carried_over(facts.model, turned, torch.arange(len(facts.words)))
    assert facts.guide.own.active.any()
    torch.testing.assert_close(
        replace(facts, model=turned, guide=guide).chances(pooled), facts.chances(pooled), atol=1e-3, rtol=0
    )


def test_its_loss_is_pyros_own_mean_field_elbo():
    pooled = F.normalize(products(8, seed=0)[0], dim=1)
    model = FactModel.around(Sight().meanings(COLOURS), pooled)
    guide, flags = FactGuide(4, model.axes.shape[1]), torch.arange(8) % 2 == 0
    batch, losses = FactBatch(*model.read(pooled), torch.eye(4).repeat(2, 1), flags, flags.float(), ~flags, 20), []
    for elbo in (ExactKL_ELBO(), TraceMeanField_ELBO()):
        with torch.no_grad(), poutine.seed(rng_seed=0):
            losses.append(elbo.loss(model, guide, batch))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
