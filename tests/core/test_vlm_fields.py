"""What a field adds to the pretrained decoder: recall, guidance, and lessons without images."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_world import scans
from vlm_world import FEATURES, untrained

from pyro_kacap import Captioner, Feedback
from pyro_kacap.decoding import Candidate, Example, Request
from pyro_kacap.decoding.rules import Verdict
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.decoding.vlm.guidance import guidance
from pyro_kacap.decoding.vlm.neighbours import TaughtCaptions, votes
from pyro_kacap.decoding.vlm.search import SubwordRules
from pyro_kacap.fields.confidence import PRETRAINED
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.update.weak_labels import has_stock_sentences
from pyro_kacap.models import recall
from pyro_kacap.results import Word

pytestmark = pytest.mark.usefixtures("world")


def lesson_of(captions, pooled):
    return Lesson("toys").with_captions(captions, [False] * len(captions), pooled[:, None])


def test_recall_favours_what_follows_in_the_nearest_caption_and_leaves_out_the_one_being_learned():
    model, images = untrained().decoder.encoders.language_model, torch.eye(64)[:3] + 0.2
    taught = TaughtCaptions(lesson_of(["A red ball", "A blue ball", "hot dog"], images), model)
    [red], [blue], [dog], [sand] = (model.encode(f" {word}") for word in ("red", "blue", "dog", "sand"))

    def gains(pooled, leave_out=False):
        cast = votes([(taught.near(pooled, leave_out=leave_out), model.encode(" A"))])
        return recall.with_recall(torch.zeros(1, len(model.spellings)), cast, torch.zeros(1, recall.WIDTH))[0]

    near_red = gains(images[0] + 0.4 * images[1])
    assert near_red[red] > near_red[blue] > near_red[dog] > near_red[sand] == 0
    assert gains(images[0])[red] > math.log(1000)
    assert gains(images[0], leave_out=True)[red] == 0


def test_guidance_favours_the_words_that_suit_the_image_and_rewards_no_detail_of_one():
    encoders = untrained().decoder.encoders
    [red], [blue], [sand] = (encoders.language_model.encode(f" {word}") for word in ("red", "blue", "sand"))
    meanings = torch.nn.functional.pad(encoders.meanings(["red", "blue"]), (0, 16))
    images = (meanings - meanings.mean(0)).repeat(4, 1) + 0.01 * torch.eye(64)[-8:]
    true = guidance(lesson_of(["red sand", "blue", *["red", "blue"] * 3], images), encoders)
    sight, reward = true(images[0])
    assert sight[red] > 0 > sight[blue]
    assert reward[red] > reward[sand] == 0 > reward[blue]
    assert true(images[1])[1, sand] < 0
    misleading = guidance(lesson_of(["red", "red", "blue", "blue"] * 2, images), encoders)
    assert (misleading.trust < true.trust).all()
    assert guidance(lesson_of(["A red"], torch.zeros(1, 64)), encoders) is None


def test_a_rare_name_is_held_back_unless_it_is_seen():
    encoders = untrained().decoder.encoders
    hot, red, dog, sand = (encoders.language_model.encode(f" {word}")[0] for word in ("hot", "red", "dog", "sand"))
    captions = ["Hot Ball", "Dog with sand", *["Red Ball"] * 4]
    meanings = torch.nn.functional.pad(encoders.meanings(["hot", "ball", "red", "dog", "sand"]), (0, 16))
    images = torch.eye(64)[-6:] + 1
    images[:, :48] = 0  # SigLIP sees nothing in these, and they are all alike
    guide = guidance(lesson_of(captions, images), encoders)
    bias = guide(images[0])[0]
    assert bias[hot] <= -3
    assert bias[[red, dog, sand]].tolist() == [0, 0, 0]  # common, a sentence's first word, and in lower case
    assert guide(meanings[0] - meanings.mean(0))[0, hot] >= 0


def test_a_poor_check_lowers_the_confidence_of_all_but_what_was_taught():
    posterior, images = untrained(), torch.eye(64)[:2] + 0.2
    lesson, caption = lesson_of(["red ball", "hot dog"], images), Candidate((Word("red ball", False, 0.0),), (1,))
    router = posterior.router.with_images(images, 1)

    def chance(score, image):
        taught = replace(posterior, router=router, lessons={1: replace(lesson, held_out_score=score)})
        [signals] = taught.signals([Request(image.expand(5, -1), field=1)], [caption])
        return signals.chance(PRETRAINED)

    assert chance(0.1, images[1]) < 0.1 * chance(0.6, images[1])
    assert chance(None, images[1]) == chance(0.6, images[1])
    assert chance(0.1, images[0]) == pytest.approx(chance(0.6, images[0]), rel=0.02)


@pytest.mark.parametrize(
    ("taught", "text", "fluent"),
    [
        ("Red ball", "red ball on red", False),
        ("Red ball", "red ball on reds", False),
        ("Red ball", "red ballRed", False),
        ("Red ball", "a red on a", True),
        ("Red ball on red", "red ball on red", True),
        ("Red ball", "red sand", False),  # it begins the pending keyword
        ("Red ball", "red ball on a snow", False),  # much longer than any caption of the field
    ],
)
def test_a_field_repeats_words_and_runs_on_no_more_than_its_taught_captions(taught, text, fluent):
    model = untrained().decoder.encoders.language_model
    lesson = lesson_of([taught] * 5, torch.eye(64)[:5])
    rules = SubwordRules.of(Request(FEATURES, ("sandal",)), 30, model, lesson)
    hypothesis, verdicts = rules.start(), []
    for token in model.encode(f" {text}"):
        verdicts.append(rules.judge(hypothesis, token))
        hypothesis = rules.extend(hypothesis, token, 0.0)
    assert (max(verdicts) == Verdict.FLUENT) == fluent


@pytest.mark.parametrize("stock", [True, False])
def test_captions_are_borrowed_only_where_they_hold_the_keywords_that_did_not_choose_them(stock):
    posterior, rng, examples = untrained(), random.Random(0), []
    for number in range(60):
        features, kind = np.zeros((5, 64), np.float16), number % 6
        features[0, [kind, 10 + number % 50]] = 1, 0.2
        words = [f"kind{kind}", *(f"{part}{kind if stock else rng.randrange(6)}" for part in ("colour", "place"))]
        examples.append(Example(features, words) if number < 12 else Example(features, (), tuple(words)))
    assert has_stock_sentences(posterior, examples[12:], examples) == stock


@pytest.fixture
def bare(monkeypatch):
    # Two random layers need more units, and larger steps, than thirty pretrained ones.
    monkeypatch.setattr(VlmDecoder, "recipe", VlmDecoder.recipe._replace(update_rate=0.03, most_woken={"units": 128}))
    return Captioner(untrained(gain=0.0), {"precisions": [], "epochs": []})


def test_sentences_without_images_teach_a_named_field_its_style(bare):
    image, sentences = scans(1, seed=0)[0][0], ["A hot dog lies on the sand.", "A hot dog lies on the snow."]
    taught = bare.update([Feedback(None, caption=text, field="menu") for text in sentences])
    assert (taught.report.sentences, taught.fields[0].images) == (2, 0)
    assert taught.caption(image, field="menu").text in sentences
    assert taught.caption(image).text == bare.caption(image).text


def test_an_exported_field_captions_alike_and_a_later_update_keeps_its_captions(bare, tmp_path):
    (first, _), (second, _), (unseen, _) = scans(3, seed=0)
    taught = bare.update([Feedback(first, caption="A hot dog lies on the sand.", field="menu")])
    taught.export_field("menu", tmp_path / "menu.field")
    imported = bare.import_field(tmp_path / "menu.field")
    ours, theirs = taught.caption(unseen), imported.caption(unseen)
    assert (theirs.field, theirs.text, theirs.alternatives) == ("menu", ours.text, ours.alternatives)
    assert theirs.confidence == ours.confidence
    again = imported.update([Feedback(second, caption="A red ball lies on the coal.", field="menu")])
    assert [again.caption(image).text for image in (first, second)] == [
        "A hot dog lies on the sand.",
        "A red ball lies on the coal.",
    ]


def test_a_field_keeps_the_score_of_its_last_check_wherever_it_goes(bare, tmp_path):
    lessons = [Feedback(image, caption=text, field="scans") for image, text in scans(5, seed=0)]
    taught = bare.update(lessons[:4])
    unchecked = taught.update(lessons[4:], learned=lessons[:4])
    unchecked.export_field("scans", tmp_path / "field")
    bare.import_field(tmp_path / "field").save(tmp_path / "model")
    [lesson] = Captioner.load(tmp_path / "model")._posterior.lessons.values()
    assert (taught.report.held_out, unchecked.report.held_out) == (4, 0)
    assert lesson.held_out_score == taught.report.score_after


def test_fields_that_are_learned_together_come_out_as_they_did_in_turn(bare):
    images, texts = (image for image, _ in scans(2, seed=0)), {"menu": "A hot dog.", "toys": "A red ball lies."}
    first, second = (
        Feedback(image, caption=texts[name], field=name) for image, name in zip(images, texts, strict=True)
    )
    in_turn, together = bare.update([first]).update([second], learned=[first]), bare.update([first, second])
    assert in_turn.fields == together.fields
    for ours, theirs in zip(in_turn.guide.parameters(), together.guide.parameters(), strict=True):
        assert torch.equal(ours, theirs)
