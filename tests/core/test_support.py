"""Each word's support, a caption's confidence, their calibration, and the advice after an update."""

import math
import random

import pytest
import torch
from toy_world import balls, scans
from vlm_world import FEATURES, untrained

from pyro_kacap import Feedback, KacapError, Word
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.support import confidence
from pyro_kacap.fields import curves
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.calibration import calibrated
from pyro_kacap.models.support import Calibration
from pyro_kacap.text.english import FUNCTION_WORDS

pytestmark = pytest.mark.usefixtures("even_match")


def supports(caption):
    return {word.text: word.support for word in caption.words}


def test_confidence_comes_from_the_words_and_a_function_word_has_no_support(fitted):
    caption = fitted.caption(balls(1, seed=1)[0][0])
    found = supports(caption)
    assert [word for word in found if found[word] is None] == ["A", "on", "the", "."]
    assert caption.confidence == pytest.approx(math.prod(filter(None, found.values())))
    assert set(supports(fitted.preview(balls(1, seed=1)[0][0])).values()) == {None}


def test_a_swapped_word_has_less_support_and_a_false_keyword_stays(fitted):
    for image, text in balls(6, seed=2):
        colour = text.split()[1]
        other = "blue" if colour == "red" else "red"
        true, false = fitted.check(image, text), fitted.check(image, text.replace(colour, other))
        assert supports(false)[other] < supports(true)[colour]
        assert false.confidence < true.confidence
        assert supports(fitted.caption(image, other))[other] < supports(fitted.caption(image, colour))[colour]


def test_a_stutter_and_a_caption_that_says_nothing_are_doubtful():
    def of(*words):
        return confidence([Word(word, False, 0.0, None if word == "a" else 1.0) for word in words])

    assert of("a", "T-shirt") == 1
    assert max(of("T-T-T-shirt"), of("kitchen", "kitchen"), of("a"), of()) < 0.5


@pytest.mark.usefixtures("world")
def test_the_backbone_judges_keywords_together_as_it_does_each_alone(monkeypatch):
    monkeypatch.setattr("pyro_kacap.decoding.vlm.evidence._ANSWERS", (" red", " blue"))  # whole tokens of the toy's
    judge, keywords = untrained().judge(Request(FEATURES)), ["red ball", "sand", "Zürich"]
    together = [each for keyword in judge.evidence_alone(keywords) for each in keyword]
    alone = [each for keyword in keywords for each in judge.evidence_alone([keyword])[0]]
    assert torch.allclose(torch.tensor(together), torch.tensor(alone), atol=0.02)
    assert len({each.answer for each in together}) == 4


@pytest.mark.usefixtures("world")
@pytest.mark.parametrize("text", ["", "...", "the", "腫瘍 🙂", "<image> dog", "A red ball. " * 30, "x" * 900])
def test_any_text_can_be_checked(text):
    checked = untrained().check(Request(FEATURES), text)
    assert checked.text == text
    assert 0 <= checked.confidence <= 1
    assert all(0 <= word.support <= 1 for word in checked.words if word.support is not None)


def test_corrections_move_a_fields_calibration_the_way_that_they_point():
    def chance(calibration):
        return float(calibration.applied(torch.tensor(2.0)).sigmoid())

    corrected, agreed = (calibrated(Calibration(), [(2.0, i % 10 < said) for i in range(200)]) for said in (2, 9))
    assert chance(corrected) + 0.2 < chance(Calibration()) < chance(agreed)
    assert corrected.scale[0] < Calibration().scale[0]
    assert chance(calibrated(corrected, [(2.0, True)])) == pytest.approx(chance(corrected), abs=0.05)


def test_keywords_come_from_the_field_once_it_is_taught_or_from_a_list(fitted):
    image, text = balls(1, seed=3)[0]
    assert text.split()[1] in [keyword.text for keyword in fitted.keywords(image, 4)]
    assert fitted.keywords(image, 1, terms=["blue", "Red", "green"])[0].text == "Red"
    taught = fitted.update([Feedback(image, caption=text) for image, text in scans(3, seed=0)])
    assert "lesion" in [keyword.text for keyword in taught.keywords(scans(1, seed=1)[0][0])]
    assert taught.report.advice[0].startswith("Teach whole captions next")
    with pytest.raises(KacapError, match="at most 50,000 terms"):
        fitted.keywords(image, terms=map("term {}".format, range(50_001)))


@pytest.mark.parametrize(
    ("kinds", "phrasings", "advised"),
    [(4, 1, "unlikely to help"), (40, 1, "keywords nearly as much"), (4, 60, "whole captions more")],
)
def test_advice_follows_what_is_still_being_learned(kinds, phrasings, advised):
    rng, looks = random.Random(0), torch.randn(kinds, 64, generator=torch.Generator().manual_seed(0))
    links = sorted(filter(str.isalpha, FUNCTION_WORDS))[:17]
    forms, drawn = [" ".join(rng.sample(links, 5)) for _ in range(phrasings)], rng.choices(range(kinds), k=80)
    captions = tuple(f"red{kind} big{kind} {rng.choice(forms)} thing{kind}" for kind in drawn)
    lesson = Lesson(captions, (False,) * 80, (False,) * 80, tuple(map(str, range(80))), looks[drawn][:, None])
    assert advised in curves.advice("toys", lesson)
