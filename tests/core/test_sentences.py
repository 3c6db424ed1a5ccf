"""What makes a caption a sentence to publish: its keywords' places, its limits, and what it leaves unsaid."""

from dataclasses import replace

import pytest
import toy_world
from toy_world import balls
from vlm_world import FEATURES, SETTINGS, untrained

from pyro_kacap import Captioner, Feedback, KacapError, KeywordError
from pyro_kacap.decoding import Request
from pyro_kacap.decoding.rules import Rules, Verdict
from pyro_kacap.decoding.vlm.banks import BankedBeam
from pyro_kacap.decoding.vlm.subwords import SubwordRules
from pyro_kacap.text.style import Style
from pyro_kacap.text.tokens import capitalize_sentences, token_keys

pytestmark = pytest.mark.usefixtures("world")

IMAGE, TRUTH = balls(1, seed=1)[0]
SHORT = TRUTH.partition(" lies")[0] + "."


@pytest.fixture(scope="module", params=["mc3", "vlm"])
def model(request, records):
    """One caption in five stops after the ball."""
    mixed = [r if i % 5 else replace(r, caption=r.caption.partition(" lies")[0] + ".") for i, r in enumerate(records)]
    return Captioner.fit(mixed, settings=SETTINGS if request.param == "vlm" else toy_world.SETTINGS)


def test_a_limit_that_the_caption_meets_changes_nothing(model):
    assert model.caption(IMAGE, max_chars=len(TRUTH)).text == model.caption(IMAGE).text == TRUTH


@pytest.mark.parametrize("most", [len(TRUTH) - 1, len(TRUTH) - 10, len(SHORT) + 1])
def test_a_limit_is_met_by_a_whole_shorter_sentence(model, most):
    caption = model.caption(IMAGE, max_chars=most)
    assert all(len(text) <= most for text in (caption.text, *caption.alternatives))
    assert caption.text == SHORT if model._decoder.name == "vlm" else caption.text.startswith(SHORT[:-1])


def test_a_limit_that_the_keywords_cannot_fit_is_refused(model):
    with pytest.raises(KeywordError, match="take 16 characters but the maximum is 15"):
        model.caption(IMAGE, "snow, medium zebu", max_chars=15)
    with pytest.raises(KeywordError, match="No sentence of 4 characters"):
        model.caption(IMAGE, "snow", max_chars=4)  # there is no room for the full stop
    for wrong in (0, -3, 2.5, "80"):
        with pytest.raises(KeywordError, match="whole number above 0"):
            model.caption(IMAGE, max_chars=wrong)


def test_a_field_keeps_its_limit_through_teaching_saving_and_sharing(model, tmp_path):
    lesson = [Feedback(image, caption=text, field="balls") for image, text in balls(2, seed=8)]
    taught = model.set_field("balls", max_chars=20).update(lesson)
    taught.save(tmp_path / "model")
    taught.export_field("balls", tmp_path / "field")
    for each in (Captioner.load(tmp_path / "model"), model.import_field(tmp_path / "field")):
        assert [(field.name, field.max_chars) for field in each.fields] == [("balls", 20)]
        assert (
            len(each.caption(IMAGE, field="balls").text)
            <= 20
            < len(each.caption(IMAGE, field="balls", max_chars=99).text)
        )
        assert all(len(text) <= 20 for text in each.sample(IMAGE, count=3, field="balls"))
    with pytest.raises(KeywordError, match="Only 0 of 10 draws fit"):
        taught.set_field("balls", max_chars=2).sample(IMAGE, count=1, field="balls")
    assert taught.set_field("balls", max_chars=0).fields[0].max_chars is None


@pytest.mark.parametrize("seed", range(4))
def test_any_weights_end_with_a_full_stop_where_the_style_has_one(seed):
    posterior = replace(untrained(seed, longest=3), closed=True)
    for style in (Style(), Style(max_words=3)):
        [caption] = posterior.caption([Request(FEATURES, ("hot zebu",) * (seed % 2), style=style)], 2)
        assert all(text[-1] in ".!?" for text in (caption.text, *caption.alternatives))


@pytest.mark.parametrize(
    ("keyword", "opening"),
    [
        ("dog", "Dog"),
        ("two women", "Two women"),
        ("t-shirt", "T-shirt"),
        ("étude", "Étude"),
        *((k, k) for k in ("pH", "p53", "µm", "iPhone", "β-cell", "3 cm")),
    ],
)
def test_a_keyword_that_opens_a_sentence_gets_a_capital_unless_it_has_a_case(keyword, opening):
    assert capitalize_sentences([keyword, keyword, ".", keyword], [True] * 4) == [opening, keyword, ".", opening]


@pytest.mark.parametrize(
    ("keyword", "agrees"),
    [
        ("sombreros", False),
        ("crash pads", False),
        ("two women", False),
        ("boys in a boat", False),
        *((k, True) for k in ("sports car", "glass of grapes", "bus", "dress", "canvas")),
    ],
)
def test_a_plural_keyword_does_not_follow_a(keyword, agrees):
    rules = Rules([tuple(keyword.split())], False, 9)
    after = {word: rules.judge_pop(rules.after(rules.start(), 0, 0.0, word), 0) for word in ("a", "the")}
    assert after == {"a": Verdict.FLUENT if agrees else Verdict.CLUMSY, "the": Verdict.FLUENT}


def test_keywords_in_any_order_give_the_same_caption():
    orders = [("hot zebu", "dog", "red sand"), ("red sand", "hot zebu", "dog"), ("dog", "red sand", "hot zebu")]
    assert len({caption.text for caption in untrained(3).caption([Request(FEATURES, order) for order in orders])}) == 1


def test_a_hypothesis_that_places_a_keyword_survives_likelier_ones_that_put_it_off():
    language = untrained().decoder.encoders.language_model
    rules, pop = SubwordRules.of(Request(FEATURES, ("zebu",)), 9, language), len(language.spellings)
    words = [language.encode(f" {word}")[0] for word in ("red", "hot", "sand", "ball", "dog")]
    beam = BankedBeam(rules, 2, 1.0, [rules.start()], first_pop=pop, stop=language.encode(".")[0])
    beam.advance(([0] * 6, [*words, pop], [-1.0, -1.1, -1.2, -1.3, -1.4, -9.0]))
    assert [hypothesis.words for hypothesis in beam.live] == [("red",), ("hot",), ("zebu",)]


def test_leaving_out_a_later_sentence_is_better_than_breaking_it_off():
    language = untrained().decoder.encoders.language_model
    rules, [stop] = SubwordRules.of(Request(FEATURES), 9, language), language.encode(".")
    beam = BankedBeam(rules, 2, 1.0, [], first_pop=len(language.spellings), stop=stop)

    def rank(text, *last_costs):
        actions, beam.live = [*language.encode(text), language.end], [rules.start()]
        for action, cost in zip(actions, [*[0.1] * (len(actions) - 2), *last_costs], strict=True):
            beam.live = [beam.extended((0, action, beam.live[0].log_probability - cost))]
        return beam.rank(beam.live[0])

    broken_off, left_out = rank(" A red ball. A dog on hot.", 5, 0.1), rank(" A red ball.", 0.1, 20)
    assert broken_off < left_out < rank(" A ball.", 3, 3)


@pytest.mark.parametrize(
    ("text", "typed", "guess"),
    [
        ("An Asian woman reads.", "woman", "asian"),
        ("An African-American boy.", "", "african"),
        ("A black man and a dog.", "black", "black man"),
        ("Two white elderly ladies.", "", "white ladies"),
        ("An Indian girl.", "", "indian girl"),
        ("A dark-skinned child.", "", "skinned"),
        ("A man with brown skin.", "", "brown skin"),
        ("A man of Chinese descent.", "", "chinese descent"),
        ("An Asian woman reads.", "Asian", None),
        ("An Indian girl.", "Indian", None),
        ("A black man and a dog.", "black man", None),
        ("A man in black holds a white dog.", "", None),
        ("A black-haired woman with a German shepherd and an American flag.", "", None),
        ("A black and white photo of a girl.", "", None),
    ],
)
def test_what_counts_as_a_guess_at_race(text, typed, guess):
    assert Style(spoken=(frozenset(typed.lower().split()), frozenset())).excluded_in(token_keys(text)) == guess


@pytest.mark.parametrize("decoder", ["mc3", "insertion", "vlm"])
def test_a_model_names_a_race_only_if_its_user_typed_or_taught_it(records, tmp_path, decoder):
    people = [replace(record, caption="An Asian man lies on the " + record.caption.split()[-1]) for record in records]
    settings = SETTINGS if decoder == "vlm" else replace(toy_world.SETTINGS, decoder=decoder)
    Captioner.fit(people, settings=settings).save(tmp_path / "model")
    own = Captioner.load(tmp_path / "model")
    assert "Asian man" in own.caption(IMAGE).text
    theirs = Captioner(replace(own._posterior, race_terms=frozenset()), own.training)  # as a starter is
    for caption in (theirs.caption(IMAGE), theirs.caption(IMAGE, "man", beam=1)):
        assert "asian" not in " ".join([caption.text, *caption.alternatives, *theirs.sample(IMAGE, count=2)]).lower()
    assert "Asian man" in theirs.caption(IMAGE, "Asian").text
    taught = theirs.update([Feedback(IMAGE, caption="An Asian man lies on the snow.", field="people")])
    assert "Asian man" in taught.caption(balls(1, seed=9)[0][0], field="people").text


def test_a_small_decoder_refuses_what_it_cannot_read(fitted):
    for call in (
        lambda: fitted.caption(IMAGE, instruction="Be brief."),
        lambda: fitted.caption(IMAGE, facts={"maker": "Goya"}),
        lambda: fitted.set_field("balls", instruction="Be brief."),
    ):
        with pytest.raises(KacapError, match="kacap use vlm"):
            call()
