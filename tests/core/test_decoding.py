import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings, strategies as st
from toy_world import example, holds, placed_keywords, random_posterior

from pyro_kacap.decoding import Request, Search
from pyro_kacap.decoding.decoder import POSTERIOR_SAMPLES
from pyro_kacap.decoding.insertion.fast import FastInsertion
from pyro_kacap.decoding.mc3.cache import KVCache
from pyro_kacap.decoding.mc3.search import WordRules, beam_search
from pyro_kacap.decoding.rules import Verdict
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.encoders import products
from pyro_kacap.errors import KeywordError
from pyro_kacap.models import Bank, Tempering
from pyro_kacap.models.insertion import Canvas
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.style import Style
from pyro_kacap.text.vocabulary import END, START

WORDS = ["a", "with", "dog", "hot", "kitchen", "red", "runs", "sand", "ball", "."]
FEATURES = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
FLOAT16_WEIGHTS = {"atol": 5e-3, "rtol": 1e-5}
DECODERS = ("mc3", "insertion")
DECODER = st.sampled_from(DECODERS)
either_decoder = pytest.mark.parametrize("decoder", DECODERS)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def caption(keywords, *, ordered=False, beam=4, **model):
    request = Request(FEATURES, parse_keywords(keywords), ordered)
    return random_posterior(WORDS, **model).caption([request], beam)[0]


def read(decoder, keywords, latents=None):
    return decoder.network.read(decoder.prompt([Request(FEATURES, keywords)]), latents or decoder.latents(0))


def fast(path, decoder, context):
    return path(decoder.network, context, FrozenStack(decoder.network, context.latents))


@settings(max_examples=160, deadline=None, derandomize=True, database=None)
@given(
    typed=st.lists(st.text(max_size=8) | st.lists(st.sampled_from(WORDS), max_size=3).map(" ".join), max_size=8),
    seed=st.integers(0, 1000),
    gain=st.sampled_from([0.0, 1.0, 30.0, 1e20, float("nan")]),
    ordered=st.booleans(),
    beam=st.none() | st.integers(1, 4),
    longest=st.integers(1, 6),
    decoder=DECODER,
)
def test_every_keyword_is_in_the_caption_for_any_keywords_and_weights(
    typed, seed, gain, ordered, beam, longest, decoder
):
    try:
        keywords = parse_keywords(typed)
    except KeywordError:
        assume(False)
    result = caption(keywords, ordered=ordered, beam=beam, seed=seed, gain=gain, longest=longest, decoder=decoder)
    placed = placed_keywords(result)
    assert placed == list(keywords) if ordered else sorted(placed) == sorted(keywords)
    assert all(holds(text, keyword) for keyword in keywords for text in (result.text, *result.alternatives))
    assert all(word.keyword or word.text.lower() in WORDS for word in result.words)
    assert all(0 <= word.uncertainty <= 1 for word in result.words)


@pytest.mark.parametrize(
    "typed",
    [
        "medulloblastoma",
        "red umbrella, on the wet sand",
        "MRI, T2-weighted, t-shirt, dog's, 3.5 cm, café, Boeing 747, 腫瘍",
        "dog, hot dog",
        "<null>, <end>, <script>",
        "a",
        "kitchen",
        ", ".join(f"word{i}" for i in range(15)),
    ],
)
@pytest.mark.parametrize("seed", range(3))
@either_decoder
def test_keywords_stand_as_typed_in_sentences_that_neither_stutter_nor_dangle(typed, seed, decoder):
    result = caption(typed, seed=seed, gain=3.0, decoder=decoder)
    assert sorted(placed_keywords(result)) == sorted(parse_keywords(typed))
    texts = [result.text, *result.alternatives]
    assert len({text.lower() for text in texts}) == len(texts)
    assert not any(re.search(r"\b(\w+) \1\b", text.lower()) for text in texts)
    pieces = [word.text for word in result.words]
    assert "." not in pieces[: max(i for i, word in enumerate(result.words) if word.keyword)]
    last = [word for word in result.words if word.text != "."][-1]
    assert last.keyword or last.text.lower() not in ("a", "with")


@either_decoder
def test_the_same_input_gives_the_same_caption_whatever_the_random_state(decoder):
    posterior, request = random_posterior(WORDS, decoder=decoder), Request(FEATURES, ("dog",))
    first = posterior.caption([request], 4)
    torch.manual_seed(99)
    assert posterior.caption([request], 4) == first


@either_decoder
def test_a_batch_gives_what_its_members_give_alone(decoder):
    posterior = random_posterior(WORDS, gain=2.0, decoder=decoder)
    requests = [Request(FEATURES), Request(-FEATURES, ("hot dog", "zebu")), Request(FEATURES, ("sand", "red"), True)]
    for request, together in zip(requests, posterior.caption(requests, 3), strict=True):
        [alone] = posterior.caption([request], 3)
        assert together.text == alone.text
        assert [w.uncertainty for w in together.words] == pytest.approx([w.uncertainty for w in alone.words], abs=1e-4)


@either_decoder
def test_posterior_samples_vary_and_keep_the_keywords(decoder):
    drawn = random_posterior(WORDS, decoder=decoder).sample(Request(FEATURES, ("zebu",)), 8, seed=0)
    assert len(set(drawn)) > 4
    assert all("zebu" in text for text in drawn)


@pytest.mark.parametrize(
    "shape", [{}, {"expandable_units": False, "expandable_tokens": False}, {"multiplicative_residual": True}]
)
@pytest.mark.parametrize("slots", [2, 7])
def test_cached_steps_equal_the_whole_pass_as_beams_swap_and_outgrow_the_cache(shape, slots):
    decoder = random_posterior(WORDS, **shape).decoder
    context, size = read(decoder, ("hot dog", "zebu", *"vwxyz")[:slots]), len(decoder.vocabulary)
    beams = [[3, size + 1, 9, size, *[5, 7] * 20, END], [4, 6, size, 8, *[9, 3] * 20, END]]
    wholes = [decoder.network(context, torch.tensor([actions]))[0] for actions in beams]
    cache = fast(KVCache, decoder, context)
    cache.step(np.array([[START]]), np.ones((1, 1, slots), bool))
    for t in range(1, len(beams[0])):
        cache.keep([0], [[0, 0] if t == 1 else [1, 0]])
        beams, wholes = beams[::-1], wholes[::-1]
        pending = [[size + k not in actions[:t] for k in range(slots)] for actions in beams]
        logits = cache.step(np.array([[actions[t - 1] for actions in beams]]), np.array([pending]))
        torch.testing.assert_close(logits[0], torch.stack([whole[t] for whole in wholes]), **FLOAT16_WEIGHTS)


@pytest.mark.parametrize("images", [[0], [0, 0, 0], [1, 0, 1], [1, 0, 1, 0]])
def test_a_fast_stage_equals_the_readable_one(images):
    decoder = random_posterior(WORDS, decoder="insertion").decoder
    requests = [Request(FEATURES), Request(-FEATURES)][: max(images) + 1]
    context = decoder.network.read(decoder.prompt(requests), decoder.latents(0))
    disguised = [(len(decoder.vocabulary) + 5, True, True), *[(4, False, True)] * 20]
    bodies = [[(6, True, False), (5, True, True), (9, False, True)], [], [(4, False, True)], disguised][: len(images)]
    canvas = Canvas.of([[(START, False, True), *body, (END, False, False)] for body in bodies], images)
    quick, readable = fast(FastInsertion, decoder, context)(canvas), decoder.network(context, canvas)
    torch.testing.assert_close(quick.clamp_min(-100), readable.clamp_min(-100), **FLOAT16_WEIGHTS)


def test_captions_are_the_same_where_weights_cannot_be_packed(monkeypatch):
    packed = caption("hot dog, zebu", gain=2.0)
    monkeypatch.setattr(products, "_works", lambda pack: False)
    assert caption("hot dog, zebu", gain=2.0).text == packed.text


@either_decoder
def test_all_samples_in_one_pass_equal_each_sample_alone(decoder):
    old, generator = random_posterior(WORDS, decoder=decoder).decoder, torch.Generator().manual_seed(0)
    decoder = old.grown([example("a dog runs")], 1, Tempering(), {"units": 2}, False)
    decoder.guide.words.log_scale.fill_(-1.0)
    requests = [Request(FEATURES), Request(-FEATURES)]
    context = decoder.network.read(prompt := decoder.prompt(requests), decoder.mean(1))
    stack = FrozenStack(decoder.network, context.latents)
    written = [best for best, *_ in decoder.write(prompt, context, stack, requests, Search(1, 6, beam=2))]

    together = decoder.retrace(decoder.under_samples(context, 1, [0, 1]), written * POSTERIOR_SAMPLES)
    samples = [decoder.network.read(prompt, decoder.latents(1, generator)) for _ in range(POSTERIOR_SAMPLES)]
    alone = torch.cat([decoder.retrace(sample, written) for sample in samples])
    torch.testing.assert_close(together.softmax(-1), alone.softmax(-1), atol=1e-5, rtol=1e-3)


def test_the_pruned_network_equals_the_masked_one():
    decoder = random_posterior(WORDS).decoder
    pruned = decoder.latents(0)
    masked = pruned._replace(banks={n: Bank(b.loc, b.active.float()) for n, b in decoder.guide.banks.items()})
    assert all(len(pruned.banks[name].mask) < len(bank.mask) for name, bank in masked.banks.items())
    actions = torch.tensor([[3, 5, 9, END]])
    outputs = [decoder.network(read(decoder, (), latents), actions) for latents in (pruned, masked)]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed):
    decoder = random_posterior(["cat", "sits"], seed=seed, gain=2.0).decoder
    context = read(decoder, ("zebu",))
    rules = WordRules([("zebu",)], ordered=False, free_words=2, vocabulary=decoder.vocabulary)
    best = (-torch.inf, ())
    for actions in ((*body, END) for n in range(1, 5) for body in itertools.product((3, 4, 5), repeat=n)):
        hypothesis = rules.start()
        for action in actions:
            if rules.judge(hypothesis, action) != Verdict.FLUENT:
                break
            hypothesis = rules.extend(hypothesis, action, 0.0)
        else:
            log_probabilities = decoder.network(context, torch.tensor([actions]))[0].log_softmax(-1)
            best = max(best, (log_probabilities[range(len(actions)), actions].sum().item(), actions))
    found = beam_search(fast(KVCache, decoder, context), [rules], 30, length_exponent=0.0)[0][0]
    assert found.actions == best[1]
    assert found.log_probability == pytest.approx(best[0], abs=1e-2)


def styled(keywords="", *, exclude=None, prefix=None, max_words=None, **model):
    style, keywords = Style.of(exclude, prefix, max_words), parse_keywords(keywords)
    style.check(keywords)
    return random_posterior(WORDS, **model).caption([Request(FEATURES, keywords, style=style)], 4)[0]


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    keywords=st.lists(st.sampled_from([*WORDS[2:-1], "zebu", "hot dog"]), max_size=3),
    exclude=st.lists(st.sampled_from(["A", "sand", "red ball", "dog runs", "with"]), max_size=3),
    prefix=st.sampled_from(["", "A dog", "sks,", "My Zebu's kitchen."]),
    max_words=st.none() | st.integers(1, 9),
    seed=st.integers(0, 100),
    decoder=DECODER,
)
def test_a_style_holds_beside_the_keywords(keywords, exclude, prefix, max_words, seed, decoder):
    try:
        result = styled(
            keywords, exclude=exclude, prefix=prefix, max_words=max_words, seed=seed, gain=3.0, decoder=decoder
        )
    except KeywordError:
        assume(False)
    assume(not isinstance(result, KeywordError))
    for text in (result.text, *result.alternatives):
        assert text.startswith(prefix)
        assert all(holds(text, keyword) for keyword in keywords)
        assert not any(re.search(rf"\b{phrase}\b", text, re.IGNORECASE) for phrase in exclude)
        assert max_words is None or len(text.split()) <= max_words


@either_decoder
def test_a_keyword_that_the_prefix_holds_is_not_placed_again(decoder):
    result = styled("zebu, ball", prefix="A zebu", decoder=decoder)
    assert result.text.count("zebu") == 1
    assert [word.text for word in result.words if word.keyword] == ["A zebu", "ball"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keywords": "t-shirt", "exclude": "Shirt"}, "is excluded"),
        ({"prefix": "A red ball", "exclude": "red ball"}, "is excluded"),
        ({"keywords": "hot dog, ball", "prefix": "Look:", "max_words": 3}, "take 4 words"),
        ({"max_words": 0}, "at least one word"),
    ],
)
def test_a_style_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(KeywordError, match=message):
        styled(**options)


@either_decoder
def test_keywords_that_can_only_form_an_excluded_phrase_give_an_error_and_no_caption(decoder):
    assert isinstance(styled("red, ball", exclude="red ball, ball red, .", max_words=2, decoder=decoder), KeywordError)


@pytest.mark.parametrize("seed", range(3))
def test_articles_agree_and_no_word_is_echoed(seed):
    posterior = random_posterior(["a", "an", "and", "road", "roads"], seed=seed, gain=3.0)
    [result] = posterior.caption([Request(FEATURES, ("airport", "tank"))], 4)
    assert not re.search(r"\b(a a|an tank|roads? (and )?road)", " | ".join([result.text, *result.alternatives]).lower())


@pytest.mark.parametrize("decoder", DECODERS)
def test_after_a_label_the_caption_is_the_one_without_it(decoder):
    plain, labelled = (styled("ball", prefix=prefix, decoder=decoder).text for prefix in (None, "zxq style,"))
    assert labelled.lower() == f"zxq style, {plain.lower()}"


@pytest.mark.parametrize("decoder", DECODERS)
def test_attention_masks_are_contiguous_as_cuda_needs_them(decoder, monkeypatch):
    masks, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(queries, keys, values, attn_mask=None, **options):
        masks.append(attn_mask)
        return attend(queries, keys, values, attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    random_posterior(WORDS, decoder=decoder).complete([Request(FEATURES, ("ball",))] * 2, measured=1)
    assert {mask.is_contiguous() for mask in masks if mask is not None} == {True}
