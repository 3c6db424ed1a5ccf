import pytest
from hypothesis import given, settings, strategies as st

from pyro_kacap.errors import KeywordError
from pyro_kacap.text import Vocabulary, join_keywords, parse_keywords
from pyro_kacap.text.tokens import join_tokens, tokenize
from pyro_kacap.text.vocabulary import STRANGER


@pytest.mark.parametrize(
    "text",
    [
        "Axial T2-weighted MRI: a 3.5 cm mass (arrow), i.e. 40% larger.",
        "The dog's café says \"no cats\"; don't ask!",
        "腫瘍 and/or 1,000 cysts",
        "At -5 °C, a T1+C scan of pH<7 water.",
        "CD4+ and ER-, ±2 mm (+/- 1), 5%-10% of .5 cm², ≥3 at 20°C, €5, R&D",
    ],
)
def test_case_and_punctuation_survive(text):
    assert join_tokens(tokenize(text)) == text


@pytest.mark.parametrize(
    ("typed", "keywords"),
    [
        (" dog ,, ball, ", ("dog", "ball")),
        ("dog; ball", ("dog", "ball")),
        ("dog, dog, Dog", ("dog",)),
        ("US, us", ("US", "us")),
        ("dog, hot  dog", ("dog", "hot dog")),
        ("1,000 m,3.5 cm", ("1,000 m", "3.5 cm")),
        ("腫瘍、脳", ("腫瘍", "脳")),
        (["red, wet", ""], ("red, wet",)),
        ('"Rivera, Ana", ball', ("Rivera, Ana", "ball")),
        ('"Hamlet", "STOP" sign, 12" record', ('"Hamlet"', '"STOP" sign', '12" record')),
        (None, ()),
    ],
)
def test_keywords_are_cleaned(typed, keywords):
    assert parse_keywords(typed) == keywords


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.text('a1 ,;"、', max_size=6), max_size=4))
def test_a_list_of_keywords_survives_being_written_as_text(items):
    keywords = parse_keywords(items)
    assert parse_keywords(join_keywords(keywords)) == keywords


@pytest.mark.parametrize(
    ("typed", "limit"),
    [("x" * 10**6, "4,000"), (",".join(f"w{i}" for i in range(101)), "100"), ("a b " * 101, "200")],
    ids=["characters", "keywords", "words"],
)
def test_too_many_keywords_are_refused_by_name_of_the_limit(typed, limit):
    with pytest.raises(KeywordError, match=f"at most {limit} "):
        parse_keywords(typed)


def test_vocabulary_keeps_real_capitals_and_its_numbers_as_it_grows():
    first = Vocabulary().extended(map(tokenize, ["Dogs near a Boeing.", "An MRI of us"]))
    second = first.extended([tokenize("the US of dogs")], typed=["Ewing"])
    assert {"dogs", "Boeing", "MRI", "an"} <= set(first.words)
    assert second.spellings[: len(first)] == first.spellings
    assert set(second.spellings[len(first) :]) == {"the", "US", "Ewing"}
    assert second.id("<end>") == STRANGER
