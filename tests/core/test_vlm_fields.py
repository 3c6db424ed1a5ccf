"""What a field adds to the pretrained decoder: its wording, its facts in the search, and lessons without images."""

import json
import math
import random
from dataclasses import replace

import pytest
import torch
from PIL import Image
from pyro import poutine
from toy_world import scans
from vlm_world import FEATURES, untrained

from pyro_kacap import Captioner, Feedback, analysis
from pyro_kacap.decoding import Candidate, Example, Request
from pyro_kacap.decoding.rules import Verdict
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.decoding.vlm.search import SubwordRules
from pyro_kacap.decoding.vlm.taught import sure_facts, taught_caption
from pyro_kacap.decoding.vlm.worth import Worth
from pyro_kacap.fields.field import TaughtField
from pyro_kacap.fields.lessons import Lesson
from pyro_kacap.learning.facts import learn_facts
from pyro_kacap.learning.svi import Schedule, Trainer
from pyro_kacap.learning.update import held_out
from pyro_kacap.models.support import Calibration
from pyro_kacap.models.wording import left_out
from pyro_kacap.results import Word
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import join_tokens, tokenize

pytestmark = pytest.mark.usefixtures("world")


def lesson_of(captions, pooled):
    no = (False,) * len(captions)
    return Lesson(tuple(captions), no, no, tuple(map(str, range(len(captions)))), pooled[:, None])


def field_of(captions):
    lesson = lesson_of(captions, torch.randn(len(captions), 64, generator=torch.Generator().manual_seed(1)))
    return TaughtField(1, "toys", lesson, learn_facts(lesson, untrained().decoder.encoders))


def test_the_units_learn_a_shared_word_and_only_that_some_word_stands_where_a_rare_one_does(monkeypatch):
    monkeypatch.setattr("pyro_kacap.decoding.vlm.batches.left_out", lambda *_: 0.0)
    decoder, captions = untrained().decoder, ["A red ball", "A blue ball", "A blue ball", "A green ball"]
    model, examples = decoder.encoders.language_model, [Example(FEATURES.numpy(), tokenize(t)) for t in captions[:2]]
    batcher = decoder.field_batcher(examples, 1.0, TaughtField(1, "toys", lesson_of(captions, torch.eye(64)[:4])))
    batch = batcher(examples, 2, random.Random(0), 1)
    assert batch.action_weights.tolist() == [1, 0, 0.75, 1, 1, 0.5, 0.75, 1]
    assert batch.stand_ins.places.tolist() == [1, 2, 5, 6]
    assert batch.stand_ins.shares.sum(1).tolist() == pytest.approx([1, 0.25, 0.5, 0.25])
    likeliest = batch.stand_ins.tokens[batch.stand_ins.shares > 1e-4].tolist()
    assert {model.spellings[token] for token in likeliest}.isdisjoint({" A", " on", " the", "."})
    assert poutine.trace(decoder.model).get_trace(batch).nodes["stand_ins"]["is_observed"]


def test_the_units_learn_to_do_without_a_word_that_the_next_one_does_not_need():
    decoder, titles = untrained().decoder, ["Red ball on sand"] * 6
    model, rng = decoder.encoders.language_model, random.Random(0)
    field = TaughtField(1, "toys", lesson_of(titles, torch.eye(64)[:6]))

    def learned(*typed, beside="Blue ball on sand"):
        examples = [Example(FEATURES.numpy(), tokenize(titles[0]), typed)]
        batcher = decoder.field_batcher([*examples, Example(FEATURES.numpy(), tokenize(beside))], not typed, field)
        drawn = (batcher(examples, 1, rng, 1).actions.tolist()[:-1] for _ in range(30))
        return {"".join(model.spellings[a] if a < len(model.spellings) else " *" for a in each) for each in drawn}

    assert learned() == {" Red ball on sand", " Ball on sand"}
    assert learned(beside="Red ball") == {" Red ball on sand"}
    assert learned("red") == {" * ball on sand"}


def test_a_usual_word_is_left_out_only_as_far_as_the_facts_can_bring_it_back():
    assert [left_out(0.5, share, novelty) for share, novelty in [(0, 1), (1, 0), (1, 1)]] == [0.5, 0.5, 0]


def test_what_every_caption_begins_with_is_likely_whatever_the_units_say():
    model, captions = untrained().decoder.encoders.language_model, [f"A ball on {w}" for w in ("sand", "snow") * 3]
    field, (a, ball) = field_of(captions), model.encode(" A ball")
    worth, logits = Worth.of(field, [field.usual_chances], model), torch.zeros(1, 3, len(model.spellings))
    shares = worth._with_opening(logits, torch.tensor([[[1, 0], [1, a], [1, ball]]]))[0].softmax(1)
    assert [shares[0, a], shares[1, ball], shares[2].max()] == pytest.approx([6 / 7, 6 / 7, 1 / logits.shape[2]], 1e-4)
    assert lesson_of([*captions, "A dog"], torch.eye(64)[:7]).opening == []


def test_a_doubtful_fact_costs_and_a_likely_one_earns_once():
    field, model = field_of(["red ball", "blue ball"] * 5), untrained().decoder.encoders.language_model
    red, blue, ball, on, sand = (model.encode(f" {word}")[0] for word in ("red", "blue", "ball", "on", "sand"))
    chances = torch.tensor([{"red": 0.9, "blue": 0.1, "ball": 1.0}[word] for word in field.words])
    worth, flat = Worth.of(field, [chances], model), torch.zeros(1, 2, len(model.spellings))
    (logits, _), (fresh, again) = (part[0] for part in worth.weighed(flat, torch.tensor([[[0], [red]]])))
    assert logits[red] > logits[on] == 0 > logits[blue]
    assert logits[blue] < logits[sand] < 0
    assert fresh[ball] > fresh[red] > fresh[on] == 0 > fresh[blue]
    assert again[red] < 0
    assert fresh[model.encode(" 2019")[0]] < 0
    assert fresh[model.encode("R")[0]] < 0  # an unlikely piece, such as would glue a word to the last
    flat[..., sand] = 30  # the backbone is sure of a word that the lesson lacks
    assert worth.weighed(flat, torch.zeros(1, 2, 1, dtype=torch.long))[1][0, 0, sand] == 0


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, ["hot dog"]),
        ({"keywords": ("Dog",)}, ["hot"]),
        ({"keywords": ("dogs",)}, ["hot"]),
        ({"keywords": tuple("abcde")}, []),
        ({"style": Style(exclude=("dog",))}, []),
        ({"style": Style(max_words=3)}, []),
    ],
)
def test_sure_facts_that_the_units_cannot_reach_are_placed_unless_the_user_asked_otherwise(request_, expected):
    field = field_of(["A red ball"] * 8 + ["A hot dog", "A hot dog on sand"])
    chances = {"red": 0.9, "ball": 0.9, "hot": 0.8, "dog": 0.9, "sand": 0.1}
    assert list(sure_facts(field, Request(FEATURES, **request_), chances)) == expected


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, "A red ball lies on the coal."),
        ({"keywords": ("Coal", "red ball")}, "A red ball lies on the Coal."),
        ({"keywords": ("coal", "red"), "ordered": True}, None),
        ({"keywords": ("snow",)}, None),
        ({"style": Style(exclude=("coal",))}, None),
        ({"style": Style(max_words=6)}, None),
        ({"style": Style(prefix="The")}, None),
    ],
)
def test_a_taught_image_gets_its_own_caption_if_that_obeys_the_request(request_, expected):
    field = TaughtField(1, "toys", lesson_of(["A red ball lies on the coal."], torch.eye(64)[:1]))
    pieces = taught_caption(field, Request(FEATURES, identities=("0",), **request_), {})
    assert (pieces and join_tokens(piece.text for piece in pieces)) == expected
    assert {piece.text for piece in pieces or () if piece.keyword} == set(request_.get("keywords", ()) * bool(pieces))
    assert taught_caption(field, Request(FEATURES), {}) is None


def test_a_stock_sentence_is_given_only_in_a_field_that_has_them_and_if_the_facts_bear_it_out():
    def sentence(kind, place):
        return f"A kind{kind} with colour{kind} on place{place}"

    stock, unique = (field_of([sentence(n % 8, place(n)) for n in range(32)]) for place in (lambda n: n % 8, int))
    seen, request = {"kind3": 0.6, "colour3": 0.5, "place3": 0.3, "kind2": 0.3}, Request(FEATURES)
    assert (stock.facts.has_stock_sentences, unique.facts.has_stock_sentences) == (True, False)
    assert join_tokens(piece.text for piece in taught_caption(stock, request, seen)) == sentence(3, 3)
    assert taught_caption(stock, request, {"kind2": 0.3}) is None
    assert taught_caption(unique, request, seen) is None


@pytest.mark.parametrize(
    ("taught", "text", "fluent"),
    [
        ("Red ball", "red ball on red", False),
        ("Red ball", "red ball on reds", False),
        ("Red ball", "a red on a", True),
        ("Red ball", "t-T-T", True),
        ("Red ball", "t-T-T-T", False),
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


@pytest.mark.parametrize(("limit", "fluent"), [(None, [False, True]), (20, [True, True])])
def test_a_caption_has_as_many_sentences_as_the_fields_unless_its_length_is_limited(limit, fluent):
    model, lesson = untrained().decoder.encoders.language_model, lesson_of(["A ball. A dog."] * 5, torch.eye(64)[:5])
    rules = SubwordRules.of(Request(FEATURES, style=Style(max_words=limit)), 30, model, lesson)
    hypothesis, verdicts = rules.start(), []
    for sentence in (" A ball.", " A dog."):
        for token in model.encode(sentence):
            hypothesis = rules.extend(hypothesis, token, 0.0)
        verdicts.append(rules.judge(hypothesis, model.end) == Verdict.FLUENT)
    assert verdicts == fluent


@pytest.fixture
def bare(monkeypatch):
    # Two random layers need more units, and larger steps, than thirty pretrained ones.
    monkeypatch.setattr(VlmDecoder, "recipe", VlmDecoder.recipe._replace(update_rate=0.03, most_woken={"units": 128}))
    return Captioner(untrained(gain=0.0), {"precisions": [], "epochs": []})


def test_sentences_without_images_teach_a_named_field_its_style(bare):
    places = ["sand", "snow", "coal", "red", "green", "blue"]
    image, sentences = scans(1, seed=0)[0][0], [f"A hot dog lies on the {place}." for place in places]
    taught = bare.update([Feedback(None, caption=text, field="menu") for text in sentences])
    assert (taught.report.sentences, taught.fields[0].images) == (6, 0)
    assert taught.caption(image, field="menu").text.startswith("A hot dog lies on the ")
    assert taught.caption(image).text == bare.caption(image).text


@pytest.mark.parametrize(("top", "layers"), [(1, {1}), (16, {0, 1})])
def test_an_update_wakes_units_in_the_top_layers_alone(bare, monkeypatch, top, layers):
    monkeypatch.setattr("pyro_kacap.decoding.vlm.decoder._LAYERS_TAUGHT", top)
    taught = bare.update([Feedback(scans(1, seed=0)[0][0], caption="A hot dog lies on the sand.")])
    assert {*analysis.mask_probabilities(taught).query("field > 0").layer} == layers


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


def test_a_field_keeps_the_calibration_of_its_last_check_wherever_it_goes(bare, tmp_path):
    # Of one kind, since only a caption that the check wrote for the field can calibrate it.
    lessons = [Feedback(image, caption=text, field="scans") for image, text in scans(10, seed=0)[::2]]
    taught = bare.update(lessons[:4])
    unchecked = taught.update(lessons[4:], learned=lessons[:4])
    unchecked.export_field("scans", tmp_path / "field")
    bare.import_field(tmp_path / "field").save(tmp_path / "model")
    [field] = Captioner.load(tmp_path / "model")._posterior.fields.values()
    assert (taught.report.held_out, unchecked.report.held_out) == (4, 0)
    assert field.calibration == taught._posterior.fields[1].calibration != Calibration()


def test_fields_that_are_learned_together_come_out_as_they_did_in_turn(bare):
    images, texts = (image for image, _ in scans(2, seed=0)), {"menu": "A hot dog.", "toys": "A red ball lies."}
    first, second = (
        Feedback(image, caption=texts[name], field=name) for image, name in zip(images, texts, strict=True)
    )
    in_turn, together = bare.update([first]).update([second], learned=[first]), bare.update([first, second])
    assert in_turn.fields == together.fields
    for ours, theirs in zip(in_turn.guide.parameters(), together.guide.parameters(), strict=True):
        assert torch.equal(ours, theirs)


def tinted(colour, shade):
    return Image.new("RGB", (24, 24), {"sand": (230, 200 + shade, 40), "snow": (40, 200 + shade, 230)}[colour])


@pytest.fixture
def by_keywords(bare):
    return bare.update(
        [Feedback(tinted(word, n), word, field="grounds") for word in ("sand", "snow") for n in range(9)]
    )


def test_keywords_alone_teach_facts_and_no_unit_and_no_text_of_the_models(by_keywords):
    [field], unseen = by_keywords._posterior.fields.values(), [tinted(word, 12) for word in ("sand", "snow")]
    assert (by_keywords.report.steps, by_keywords.fields[0].units) == (0, 0)
    assert set(field.lesson.captions) == {"sand", "snow"}
    assert [by_keywords.suggest_keywords(image, 1, field="grounds") for image in unseen] == [["sand"], ["snow"]]
    for image, word in zip(unseen, ("sand", "snow"), strict=True):
        caption = by_keywords.caption(image, field="grounds")
        assert word in caption.text.lower()
        assert not any(each.keyword for each in caption.words)


def test_the_words_with_weights_of_their_own_are_listed_and_drawn(by_keywords):
    table = analysis.word_masks(by_keywords)
    assert table[["field", "word", "active"]].values.tolist() == [["grounds", "sand", True], ["grounds", "snow", True]]
    [axes] = analysis.plot_words(table).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["sand", "snow"]


def test_facts_are_stored_and_are_learned_anew_when_the_lesson_has_lost_rows(by_keywords, tmp_path):
    by_keywords.save(tmp_path)
    pooled = by_keywords.encode(tinted("sand", 12)).pooled[None]
    ours, theirs = (model.facts["grounds"].chances(pooled) for model in (by_keywords, Captioner.load(tmp_path)))
    assert torch.equal(ours, theirs)
    description = json.loads((tmp_path / "model.json").read_bytes())
    description["fields"][0]["captions"] = [text.replace("sand", "") for text in description["fields"][0]["captions"]]
    (tmp_path / "model.json").write_text(json.dumps(description))
    assert Captioner.load(tmp_path).facts["grounds"].words == ("snow",)


def test_a_later_update_counts_earlier_feedback_once(bare, monkeypatch):
    first, second = ([Feedback(image, caption=text, field="scans")] for image, text in scans(2, seed=0))
    taught, seen, batcher = bare.update(first), [], VlmDecoder.field_batcher
    monkeypatch.setattr(VlmDecoder, "field_batcher", lambda *given: seen.extend(given[1]) or batcher(*given))
    later = taught.update(second, learned=first)
    assert [join_tokens(example.tokens) for example in seen] == [second[0].caption]
    assert (later.report.rehearsed, later.fields[0].images) == (0, 2)
    at_once = bare.update(first + second).facts["scans"].tensors()
    torch.testing.assert_close(later.facts["scans"].tensors(), at_once, atol=0.05, rtol=0.05)


def test_truth_counts_what_the_person_said_or_siglip_sees_and_a_clear_loss_refuses_the_update(bare, monkeypatch):
    posterior, words = bare._posterior, ["red", "blue", "sand", "snow"]
    meanings = posterior.decoder.encoders.meanings(words)
    pooled = torch.nn.functional.pad(torch.linalg.pinv(meanings).T, (0, 16))  # each image shows one of the words
    examples = [Example(row.expand(5, -1).numpy(), ["dog"]) for row in pooled]

    def checks(texts):
        candidates = [[Candidate(tuple(Word(word, False, 0.0) for word in text.split()), ())] for text in texts]
        with monkeypatch.context() as patch:
            patch.setattr(type(posterior), "complete", lambda *_, **__: candidates)
            return held_out.checked(posterior, examples, None, examples)

    true, swapped = checks([f"a {word}" for word in words]), checks([f"a {word} dog" for word in words[::-1]])
    assert (held_out.truth(true), held_out.truth(swapped)) == (1, 0.5)
    assert held_out.agreement(swapped) > held_out.agreement(true)
    for before, after, refused in ((true, swapped, True), (swapped, true, False)):
        found = {True: iter(before), False: iter(after)}
        monkeypatch.setattr(
            held_out,
            "checked",
            lambda p, some, *_, f=found: [next(f[not p.fields or not p.fields[1].facts]) for _ in some],
        )
        report = bare.update([Feedback(image, "sand") for image, _ in scans(4, seed=0)]).report
        assert (report.clearly_worse, report.truth_after) == (refused, held_out.truth(after))


def test_one_more_caption_joins_many_and_replaces_what_was_learned_of_its_image(bare):
    first = [Feedback(image, caption=text, field="scans") for image, text in scans(19, seed=0)]
    taught = bare._posterior.with_field(replace(field_of(["A red ball"] * 40), name="scans"))
    correction = Feedback(first[0].image, caption="A hot dog.", field="scans")
    updated = Captioner(taught, bare.training).update([correction], learned=first)
    assert 0 < updated.report.steps < 5
    assert updated.fields[0].images == 59
    caption, unmeasured = updated.caption(first[0].image), updated.preview(first[0].image)
    assert (caption.text, {word.uncertainty for word in caption.words}) == ("A hot dog.", {0})
    assert all(math.isnan(word.uncertainty) for word in unmeasured.words)


def test_a_batch_in_parts_takes_the_step_of_the_whole():
    examples = [Example(FEATURES.numpy(), tokenize(text)) for text in ("A red ball", "A dog", "A ball on the sand")]

    def gradients(*parts):
        decoder = untrained().decoder
        trainer = Trainer(decoder, Schedule(steps=9, learning_rate=0.0, pruned_from=0.01), point_estimates=False)
        decoder.guide.fix({f"{name}.weights": bank.loc.detach().clone() for name, bank in decoder.guide.banks.items()})
        batcher = decoder.batcher(examples, 1.0)
        batches = (batcher(part, 3, random.Random(0)) for part in parts)
        terms = trainer.step(*(replace(batch, topics=0 * batch.topics) for batch in batches))
        return terms["caption"], trainer.optimizer.state[decoder.guide.banks["layer0_units"].loc]["exp_avg"]

    torch.testing.assert_close(gradients(examples[:1], examples[1:]), gradients(examples), rtol=1e-3, atol=1e-4)
