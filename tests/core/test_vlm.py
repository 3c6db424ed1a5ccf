"""The pretrained decoder, on a tiny random backbone."""

import re
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner
from hypothesis import assume, given, settings, strategies as st
from PIL import Image
from pyro import poutine
from pyro.infer import Predictive, TraceMeanField_ELBO
from toy_world import balls, holds, placed_keywords, scans
from vlm_world import FEATURES, SETTINGS, logits, untrained, written

from pyro_kacap import Captioner, ExactKL_ELBO, Feedback, FitSettings, KacapError, KeywordError, Workspace
from pyro_kacap.cli import main
from pyro_kacap.decoding import Request, Search
from pyro_kacap.decoding.decoder import POSTERIOR_SAMPLES
from pyro_kacap.decoding.rules import Verdict
from pyro_kacap.decoding.vlm import reader
from pyro_kacap.decoding.vlm.batches import Written
from pyro_kacap.decoding.vlm.decoder import VlmDecoder
from pyro_kacap.decoding.vlm.prefix import Prefixes
from pyro_kacap.decoding.vlm.rows import Keywords, Row
from pyro_kacap.decoding.vlm.search import beam_search
from pyro_kacap.decoding.vlm.subwords import SubwordRules
from pyro_kacap.models import Bank
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.style import Style

pytestmark = pytest.mark.usefixtures("world")

WORDS = ["a", "with", "dog", "hot", "red", "sand", "ball", "zebu", "."]


@pytest.fixture(scope="module")
def vlm(records):
    return Captioner.fit(records, settings=replace(SETTINGS, epochs=24))  # the keywords are learned last


def test_captions_that_share_a_row_or_a_batch_do_not_see_each_other():
    decoder = untrained().decoder
    captions = [written(decoder, " a|1| with|0", ["hot zebu", "dog"]), written(decoder, "0| ball|1", ["red", "yak"], 1)]
    captions.append(written(decoder, "1|0", ["sand", "gnu"]))
    alone = [logits(decoder, [c._replace(image=0)], features=[FEATURES * (1 - 2 * c.image)]) for c in captions]
    torch.testing.assert_close(
        logits(decoder, captions, features=[FEATURES, -FEATURES]), torch.cat(alone), atol=0.02, rtol=0
    )


def test_a_keyword_is_seen_until_it_is_popped_and_their_order_is_not():
    decoder = untrained().decoder
    first, swapped = (
        logits(decoder, [written(decoder, *given)]) for given in ((" a|0", ["dog", "hot"]), (" a|1", ["hot", "dog"]))
    )
    torch.testing.assert_close(first[:, :-2], swapped[:, :-2], atol=1e-3, rtol=0)
    other = logits(decoder, [written(decoder, " a|0", ["dog", "red"])])
    assert not torch.allclose(first[0, 2:200], other[0, 2:200], atol=1e-2)
    keywords = Keywords(row := Row(start=0, turn=2), [[5], [6, 7]], ordered=False)
    keywords.after(keywords.open(), 101, size=100)
    assert [token.sees & 0b111 for token in row.new[3:]] == [0b111, 0b001, 0b001]


def test_the_pruned_network_equals_the_masked_one():
    decoder = untrained().decoder
    pruned, caption = decoder.latents(0), [written(decoder, " a red|0", ["dog"])]
    masked = pruned._replace(banks={n: Bank(b.loc, b.active.float()) for n, b in decoder.guide.banks.items()})
    assert all(len(pruned.banks[name].mask) < len(bank.mask) for name, bank in masked.banks.items())
    torch.testing.assert_close(logits(decoder, caption, pruned), logits(decoder, caption, masked), atol=1e-3, rtol=0)


def test_all_samples_in_one_pass_equal_each_sample_alone():
    decoder, generator = untrained().decoder, torch.Generator().manual_seed(0)
    caption, count = written(decoder, " a red|0", ["hot dog"]), POSTERIOR_SAMPLES
    together = logits(
        decoder, [caption._replace(image=i) for i in range(count)], decoder.samples(0), [FEATURES] * count
    )
    alone = [logits(decoder, [caption], decoder.latents(0, generator)) for _ in range(count)]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_cached_search_scores_its_captions_as_whole_passes_of_the_decoder_and_the_bare_backbone_do():
    decoder = untrained().decoder
    model, requests = decoder.encoders.language_model, [Request(FEATURES, ("hot zebu", "dog")), Request(-FEATURES)]
    prefixes, given = Prefixes(model, 10**6), [[model.encode(f" {k}") for k in r.keywords] for r in requests]
    starts = [(k, k.open()) for k in (Keywords(Row(prefixes.start, prefixes.turn), tokens, False) for tokens in given)]
    rules, prefix = [SubwordRules.of(r, 4, model) for r in requests], prefixes(decoder.network, [FEATURES, -FEATURES])
    found = beam_search(
        decoder.network, decoder.latents(0), prefix, starts, rules, None, Search(0, 4, beam=3, closed=True)
    )
    size = len(model.spellings)

    def read(request, before, keyword):
        """The bare backbone's log-probability of a keyword after some tokens."""
        caption = Written(0, [], False, [*before, *keyword], [1.0] * (len(before) + len(keyword)))
        scores = logits(decoder.bare(), [caption], features=[request.features]).log_softmax(-1)
        return scores[range(len(before), len(caption.actions)), keyword].sum().item()

    for request, tokens, hypotheses in zip(requests, given, found, strict=True):
        assert hypotheses
        for hypothesis in hypotheses:
            actions = list(hypothesis.actions)
            scores = logits(
                decoder, [Written(0, tokens, False, actions, [1.0] * len(actions))], features=[request.features]
            ).log_softmax(-1)
            text, gain = [], 0.0
            for action in actions:
                if action >= size:
                    keyword = tokens[action - size]
                    gain += read(request, text, keyword) - read(request, model.encode(reader.ANYWHERE), keyword)
                text += tokens[action - size] if action >= size else [action]
            assert not tokens or abs(gain) > 0.5
            expected = scores[range(len(actions)), actions].sum().item() + reader.WEIGHT * gain
            assert hypothesis.log_probability == pytest.approx(expected, abs=0.05)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(
    typed=st.lists(st.text(max_size=8) | st.lists(st.sampled_from(WORDS), max_size=3).map(" ".join), max_size=6),
    exclude=st.lists(st.sampled_from(["A", "e", "sand", "red ball", "with"]), max_size=3),
    prefix=st.sampled_from(["", "", "A dog", "sks,", "My Zebu's kitchen."]),
    max_words=st.none() | st.integers(1, 12),
    gain=st.sampled_from([0.0, 1.0, 30.0, float("nan")]),
    ordered=st.booleans(),
    beam=st.integers(1, 3),
)
def test_keywords_and_style_hold_for_any_keywords_and_weights(typed, exclude, prefix, max_words, gain, ordered, beam):
    try:
        style, keywords = Style.of(exclude, prefix, max_words), parse_keywords(typed)
        style.check(keywords, ordered)
    except KeywordError:
        assume(False)
    request = Request(FEATURES, keywords, ordered, style)
    [result] = untrained(len(typed), gain, longest=3).caption([request], beam)
    assume(not (exclude and isinstance(result, KeywordError)))
    placed = placed_keywords(result, skip=bool(prefix))
    assert placed == list(request.pending) if ordered else sorted(placed) == sorted(request.pending)
    assert all(0 <= word.uncertainty <= 1 for word in result.words)
    for text in (result.text, *result.alternatives):
        assert text.startswith(prefix)
        assert all(holds(text, k, r"(?!\w)" * k[-1].isalnum()) for k in keywords)
        assert not any(re.search(rf"(?<![\w'’]){phrase}(?![\w'’])", text, re.IGNORECASE) for phrase in exclude)
        assert max_words is None or len(text.split()) <= max_words


@pytest.mark.parametrize(
    "typed",
    [
        "medulloblastoma",
        "red umbrella, on the wet sand",
        "MRI, T2-weighted, t-shirt, dog's, 3.5 cm, café, Boeing 747, 腫瘍",
        "ball, red ball",
        "<null>, <end_of_utterance>, <script>",
        "a",
        ", ".join(f"word{i}" for i in range(15)),
    ],
)
def test_keywords_stand_as_typed_in_sentences_that_neither_stutter_nor_dangle(vlm, typed):
    result = vlm.caption(balls(1, seed=1)[0][0], typed)
    assert sorted(placed_keywords(result)) == sorted(parse_keywords(typed))
    texts = [result.text, *result.alternatives]
    assert len({text.lower() for text in texts}) == len(texts)
    assert not any(re.search(r"\b(\w+) \1\b", text.lower()) for text in texts)
    last = [word for word in result.words if word.text != "."][-1]
    assert last.keyword or last.text.lower() not in ("a", "the", "on")


def test_the_rules_hold_on_pieces_of_words():
    model = untrained().decoder.encoders.language_model
    rules = SubwordRules.of(Request(FEATURES, ("dog",), style=Style(exclude=("zebu",))), 9, model)

    def verdict(*actions):
        so_far = rules.start()
        for action in actions[:-1]:
            so_far = rules.extend(so_far, action, 0.0)
        return rules.judge(so_far, actions[-1])

    pop, zebu = len(model.spellings), model.encode(" zebu")
    assert (verdict(*zebu[:-1]), verdict(*zebu)) == (Verdict.FLUENT, Verdict.ILLEGAL)
    assert [verdict(pop, *model.encode(text)) for text in ("s", " s", ",")] == [
        Verdict.ILLEGAL,
        Verdict.FLUENT,
        Verdict.FLUENT,
    ]
    assert verdict(pop, model.encode_template("<image>")[0]) == verdict(pop, *model.encode("\n")) == Verdict.ILLEGAL
    assert max(model.encode("<end_of_utterance><|im_start|>")) < model.subwords
    assert model.encode_template("<|im_start|>")[0] not in model.encode("<|im_start|>")
    actions = [*model.encode(" café,"), pop, *model.encode(" 腫瘍"), model.end]
    assert [piece.text for piece in rules.pieces(actions, ["dog"], [0.0] * len(actions))] == [
        "café",
        ",",
        "dog",
        "腫瘍",
    ]


def test_the_cache_of_prefixes_is_bounded():
    decoder = untrained().decoder
    one = Prefixes(decoder.encoders.language_model, 10**6)(decoder.network, [FEATURES])[0].nbytes
    prefixes = Prefixes(decoder.encoders.language_model, 3 * one)
    assert prefixes(decoder.network, [FEATURES * i for i in range(1, 9)])[0].shape[2] == 8
    assert len(prefixes._kept) == 3


def test_a_fit_learns_the_task_and_its_pops(vlm):
    unseen = balls(6, seed=1)
    assert [vlm.caption(image).text for image, _ in unseen] == [caption for _, caption in unseen]
    caption = vlm.caption(unseen[0][0], "coal, blue")
    assert caption.text == "A blue ball lies on the coal."
    assert caption.stages[:2] == ("A", "A blue")
    for image, text in unseen:
        _, colour, *_, ground = text.rstrip(".").split()
        assert {colour, ground} <= set(vlm.suggest_keywords(image, 4))
    assert all("zebu" in text for text in vlm.sample(unseen[0][0], "zebu", count=3))


def test_an_update_teaches_new_words_forgets_nothing_and_is_saved(vlm, tmp_path, monkeypatch):
    # Two random layers need more units, and larger steps, than thirty pretrained ones.
    monkeypatch.setattr(VlmDecoder, "recipe", VlmDecoder.recipe._replace(update_rate=0.03, most_woken={"units": 128}))
    pairs = [(image, "A lesion lies on the MRI.") for image, _ in scans(8, seed=0)[::2]]
    taught = vlm.update([Feedback(image, caption=caption) for image, caption in pairs])
    taught.save(tmp_path / "model")
    loaded = Captioner.load(tmp_path / "model")
    assert loaded.report.new_words == ("lesion", "MRI")
    assert loaded.caption(scans(1, seed=3)[0][0]).text == pairs[0][1]
    assert loaded.caption(pairs[0][0]) == taught.caption(pairs[0][0])
    assert [loaded.caption(image).text for image, _ in balls(6, seed=1)] == [text for _, text in balls(6, seed=1)]

    workspace = Workspace(tmp_path / "workspace")
    workspace.import_model(tmp_path / "model")
    result = CliRunner().invoke(main, ["analyze", "masks", "--out", tmp_path, "--workspace", workspace.folder])
    assert [Image.open(file).width < 2_500 for file in result.stdout.split() if file.endswith("png")] == [True] * 7


def test_a_fit_goes_on_from_a_model_in_bfloat16(vlm, records, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True, raising=False)
    renamed = [replace(record, caption=record.caption.replace("ball", "dog")) for record in records[:24]]
    continued = Captioner.fit(
        renamed, settings=replace(SETTINGS, decoder=None, epochs=12, learning_rate=0.01), start=vlm
    )
    assert continued.caption(records[0].image).text == renamed[0].caption


def test_it_is_a_pyro_model_with_the_released_sites(vlm):
    batch = vlm.batch([Feedback(image, caption=caption) for image, caption in balls(3, seed=2)], total=30)
    sites = poutine.trace(vlm.model).get_trace(batch).nodes
    assert {"layer1_units.sticks", "layer0_tokens.mask", "layer0_units.weights", "keywords", "caption"} <= set(sites)
    losses = []
    for elbo in (ExactKL_ELBO(), TraceMeanField_ELBO()):
        torch.manual_seed(0)
        with torch.no_grad():
            losses.append(elbo.loss(vlm.model, vlm.guide, batch))
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    drawn = Predictive(vlm.model, guide=vlm.guide, num_samples=4, parallel=True)(batch, observe=False)["caption"]
    assert (drawn.squeeze() == batch.actions).float().mean() > 0.5


def test_the_two_kinds_of_decoder_cannot_start_from_each_other(records, fitted, vlm):
    for start, decoder in ((fitted, "vlm"), (vlm, "insertion")):
        with pytest.raises(KacapError, match="cannot start from"):
            Captioner.fit(records[:8], settings=FitSettings(decoder=decoder), start=start)
    with pytest.raises(KacapError, match="needs a backbone with a language model"):
        Captioner.fit(records[:8], settings=SETTINGS, encoder="google/siglip-base-patch16-224")


def test_in_training_a_prefix_that_leaves_the_memory_is_not_read_again(monkeypatch):
    decoder = untrained().decoder
    prefixes, images = Prefixes(decoder.encoders.language_model, 0), [FEATURES, 2 * FEATURES]
    with prefixes.for_training():
        first = prefixes(decoder.network, images)
        monkeypatch.setattr(decoder.network, "read", pytest.fail)
        assert torch.equal(prefixes(decoder.network, images[::-1]).keys_values.flip(2), first.keys_values)
