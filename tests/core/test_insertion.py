import copy
import json
import random
from dataclasses import replace

import pytest
import torch
import toy_world
from click.testing import CliRunner
from pyro import poutine
from pyro.infer import Predictive, TraceMeanField_ELBO
from toy_world import random_posterior

from pyro_kacap import Captioner, Feedback, KacapError, Workspace
from pyro_kacap.cli import main
from pyro_kacap.decoding import Request, Search
from pyro_kacap.decoding.insertion.rules import Cell, Hypothesis
from pyro_kacap.decoding.insertion.search import Beam
from pyro_kacap.decoding.small.frozen import FrozenStack
from pyro_kacap.learning.svi import ExactKL_ELBO
from pyro_kacap.models.insertion import Canvas

WORDS = ["a", "with", "dog", "hot", "kitchen", "red", "runs", "sand", "ball", "."]
FEATURES = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
SETTINGS = replace(toy_world.SETTINGS, decoder="insertion", epochs=24)


@pytest.fixture(scope="module")
def inserting(records, fitted):
    return Captioner.fit(records, settings=replace(SETTINGS, distil=True, epochs=12), start=fitted)


def biased(*, none=0.0, word=None, longest=20):
    posterior = random_posterior(WORDS, decoder="insertion", longest=longest)
    posterior.decoder.network.slot[-1].bias.data[-1] = none
    if word:
        posterior.decoder.network.lexicon.bias.data[posterior.decoder.vocabulary.index(word)] = 50.0
    return posterior


def written(posterior, keywords=(), beam=1):
    return posterior.caption([Request(FEATURES, keywords)], beam)[0]


@pytest.mark.parametrize("beam", [1, 3, None])
def test_it_learns_the_task_from_an_mc3_model_in_few_stages(inserting, beam):
    for image, truth in toy_world.balls(6, seed=9):
        caption = inserting.caption(image, beam=beam)
        assert caption.text == caption.stages[-1] == truth
        assert len(caption.stages) <= 5 < len(caption.words)


def test_keywords_in_any_order_are_the_first_stage(inserting):
    image, truth = toy_world.ball("red", "snow", random.Random(1))
    for keywords in ("snow, red ball", "red ball, snow"):
        caption = inserting.caption(image, keywords)
        assert (caption.stages[0], caption.text) == ("red ball snow", truth)
    assert inserting.caption(image, "snow, red", keep_order=True).stages[0] == "snow red"


def test_from_scratch_the_estimator_is_surest_of_what_is_there_and_least_sure_of_stop_words(records):
    captioner = Captioner.fit(records[:96], settings=replace(SETTINGS, epochs=6))
    image, truth = toy_world.ball("red", "snow", random.Random(1))
    decoder = captioner._decoder
    context = decoder.network.read(captioner.batch([Feedback(image, caption=truth)]).prompt, decoder.latents(0))
    doubt = dict(zip(captioner.vocabulary, decoder.network.word_uncertainty(context)[0].tolist(), strict=True))
    assert doubt["red"] < doubt["green"]
    assert max(doubt["red"], doubt["snow"]) < min(doubt["a"], doubt["the"], doubt["."])


def test_it_is_a_pyro_model_whose_loss_is_pyros_elbo(inserting):
    batch = inserting.batch([Feedback(image, caption=text) for image, text in toy_world.balls(5, seed=2)])
    model, guide = inserting.model, copy.deepcopy(inserting.guide)
    guide.temperature = 0.5
    sites = poutine.trace(model).get_trace(batch).observation_nodes
    assert {"keywords", "bag", "order", "caption"} <= set(sites)
    torch.manual_seed(0)
    ours = ExactKL_ELBO().loss(model, guide, batch)
    torch.manual_seed(0)
    assert ours == pytest.approx(TraceMeanField_ELBO().loss(model, guide, batch), rel=1e-4)
    drawn = Predictive(model, guide=guide, num_samples=3, return_sites=["caption"])(batch, observe=False)["caption"]
    assert drawn.flatten(1).shape == (3, len(batch.actions))


def test_the_commands_work_with_it(inserting, tmp_path, monkeypatch):
    def kacap(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--workspace", "w"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    inserting.save("model")
    kacap("import", "model")
    balls = toy_world.write_records(tmp_path / "balls", toy_world.balls(4, seed=3))
    lines = kacap("caption", balls[0].image, "--stages", "--keywords", "snow", "--no-record").splitlines()
    assert (lines[0], lines[-1]) == ("snow", balls[0].caption)
    for _ in range(2):  # the second time from the workspace
        kept = json.loads(kacap("caption", "balls", "--stages", "--json").splitlines()[0])
        assert len(kept["stages"]) > 2
        assert kept["stages"][-1] == kept["caption"]

    scans = toy_world.write_records(tmp_path / "scans", toy_world.scans(4, seed=0))
    for record in scans:
        kacap("teach", record.image, "--caption", record.caption)
    kacap("update")
    assert kacap("caption", scans[0].image).strip() == scans[0].caption
    for record in balls:
        record.image.with_suffix(".txt").write_text(record.caption)
    assert Workspace("w").evaluate("balls").scores["BLEU-4"].value > 0.99
    kacap("analyze", "masks", "--out", "masks")
    assert list((tmp_path / "masks").glob("*.png"))


def test_distilling_needs_a_teacher(records):
    with pytest.raises(KacapError, match="needs a model to learn from"):
        Captioner.fit(records, settings=replace(SETTINGS, distil=True))


def test_a_model_that_always_says_none_still_writes_a_word_and_parts_twin_keywords():
    assert written(biased(none=1e3)).words
    assert "dog dog" not in written(biased(none=1e3), ("hot dog", "dog runs")).text


@pytest.mark.parametrize("beam", [1, 4, None])
def test_a_model_that_never_says_none_stops(beam):
    assert 10 < len(written(biased(none=-1e3), beam=beam).words) <= 20


def test_two_slots_of_a_stage_never_take_the_same_content_word():
    caption = written(biased(none=-1e3, word="ball"), ("zebu", "yak", "gnu"))
    stages = [stage for word, stage in zip(caption.words, caption.word_stages, strict=True) if "all" in word.text]
    assert len(stages) == len(set(stages)) > 1


def test_the_adaptive_beam_widens_from_one_to_five_with_the_uncertainty():
    def width(*numbers):
        cells = tuple(Cell(number, "") for number in (0, *numbers, 1))
        return Beam(
            None, None, torch.tensor([1, 1, 1, 0.0, 0.7, 1, 0.1]).numpy(), [Hypothesis(cells, 0.0)]
        ).current_width()

    assert [width(), width(3), width(6), width(3, 5), width(4), width(5), width(99)] == [1, 1, 2, 2, 3, 5, 5]


@torch.no_grad()
def test_a_slot_sees_words_on_its_right_and_no_padding():
    decoder = biased().decoder
    context = decoder.network.read(decoder.prompt([Request(FEATURES)]), decoder.latents(0))

    def logits(*sentences):
        rows = [[(word, False, word != 1) for word in (0, *words, 1)] for words in sentences]
        return decoder.network(context, Canvas.of(rows, [0] * len(rows)))

    assert not torch.allclose(logits([3, 4, 5, 6])[0], logits([3, 4, 5, 7])[0], atol=1e-4)
    torch.testing.assert_close(logits([3], [4, 5, 6]), torch.cat([logits([3]), logits([4, 5, 6])]))


def test_retracing_gives_the_logits_that_each_word_was_chosen_from(inserting):
    decoder, (image, _) = inserting._decoder, toy_world.balls(1, seed=4)[0]
    requests = [Request(inserting._encoders.features([image])[[0]][0], ("ball",))]
    with torch.no_grad():
        context = decoder.network.read(prompt := decoder.prompt(requests), decoder.latents(0))
        stack = FrozenStack(decoder.network, context.latents)
        [[caption]] = decoder.write(prompt, context, stack, requests, Search(0, 8, beam=1))
        likeliest = [inserting.vocabulary[word] for word in decoder.retrace(context, [caption]).argmax(1)]
    assert likeliest == [piece.text for piece in caption.pieces if not piece.keyword]
