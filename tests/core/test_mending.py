"""A sentence with one word replaced or taken out."""

import pytest
from vlm_world import FEATURES, untrained

from pyro_kacap.decoding import Request
from pyro_kacap.decoding.mending import mended
from pyro_kacap.text.mending import with_word, without


def marked(text):
    return text.replace("*", ""), (text.index("*"), text.rindex("*") - 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A *red* apple on a table.", "An apple on a table."),
        ("*Two* dogs run in the snow.", "Dogs run in the snow."),
        ("A man with a *hat* on a bench.", "A man on a bench."),
        ("A dog on a wooden *bench*.", "A dog."),
        ("A black and *white* dog.", "A black dog."),
        ("A *black* and white dog.", "A white dog."),
        ("*Puma* Men's Blue T-shirt", "Men's Blue T-shirt"),
        ("A dog. *Snow*. A ball.", "A dog. A ball."),
    ],
)
def test_a_word_is_taken_out_with_what_would_dangle(text, expected):
    assert without(*marked(text))[0] == expected


def test_a_replacement_keeps_the_capital_and_mends_the_article():
    assert with_word(*marked("A *red* ball,"), "orange") == "An orange ball,"
    assert with_word(*marked("*Puma* Men's Shoe"), "nike") == "Nike Men's Shoe"
    assert without(*marked("*Snow*.")) == []


@pytest.mark.usefixtures("world")
def test_the_backbone_scores_sentences_together_as_it_does_each_alone():
    posterior, texts = untrained(), [["A", "red", "ball", "."], ["A", "red", "dog"], ["A", "ball"]]
    decoder, request = posterior.decoder, Request(FEATURES)
    alone = [decoder.likelihoods(request, [text])[0] for text in texts]
    assert decoder.likelihoods(request, texts) == pytest.approx(alone, abs=0.02)
    assert "A ball." in [each.text for each in mended(posterior.judge(request), *marked("A *red* ball."))]
