"""What a researcher tries with the model and the guide."""

import copy
import pickle
from dataclasses import replace

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceMeanField_ELBO
from pyro.infer.autoguide import AutoNormal
from toy_world import SETTINGS, balls, scans

from pyro_kacap import Captioner, ExactKL_ELBO, Feedback, KacapError, analysis
from pyro_kacap.decoding.small import decoder as small

IMAGE, TRUTH = balls(1, seed=1)[0]
OTHER = "A blue ball lies on the coal."


@pytest.fixture(scope="module")
def taught(fitted):
    return fitted.update([Feedback(image, caption=caption) for image, caption in scans(4, seed=0)])


@pytest.fixture(scope="module")
def inserting(records, fitted):
    return Captioner.fit(records[:24], settings=replace(SETTINGS, decoder="insertion", epochs=1), start=fitted)


@pytest.fixture
def load(fitted, tmp_path):
    torch.manual_seed(0)
    fitted.save(tmp_path / "model")
    return lambda: Captioner.load(tmp_path / "model")


def batch_of(captioner, **options):
    return captioner.batch([Feedback(image, caption=caption) for image, caption in balls(3, seed=2)], **options)


@pytest.mark.parametrize("optimizer", [pyro.optim.Adam, pyro.optim.ClippedAdam])
def test_stock_svi_trains_the_guide_and_no_other_models(load, optimizer):
    other, trained = load(), load()
    # Drawn keywords would give the colours away, and leave next to nothing to learn.
    batch, elbo = trained.batch([Feedback(IMAGE, "ball", OTHER)], total=100), TraceMeanField_ELBO(num_particles=4)
    SVI(other.model, other.guide, optimizer({"lr": 0.0}), elbo).step(batch)  # its parameters reach the store first
    before, start = trained.caption(IMAGE), elbo.loss(trained.model, trained.guide, batch)
    svi = SVI(trained.model, trained.guide, optimizer({"lr": 0.03}), TraceMeanField_ELBO())
    for _ in range(20):
        svi.step(batch)
    assert elbo.loss(trained.model, trained.guide, batch) < start - 50  # most of it is the keyword head's, which stays
    untouched = load()
    for name, value in untouched.guide.named_parameters():
        assert not value.numel() or not torch.equal(trained.guide.get_parameter(name), value)
        assert torch.equal(other.guide.get_parameter(name), value)
    torch.testing.assert_close(trained.model.state_dict(), untouched.model.state_dict(), atol=0, rtol=0)
    assert trained.caption(IMAGE, "ball").text == OTHER
    assert trained.caption(IMAGE).text != before.text == other.caption(IMAGE).text == TRUTH
    assert pickle.loads(pickle.dumps(trained.guide)).active_counts() == trained.active_counts()


def test_in_training_mode_stock_svi_trains_the_point_estimates_too(load):
    captioner = load()
    before = captioner.model.network.pooled.weight.clone()
    SVI(captioner.model.train(), captioner.guide, pyro.optim.Adam({}), ExactKL_ELBO()).step(batch_of(captioner))
    assert not torch.equal(captioner.model.network.pooled.weight, before)


def test_the_total_scales_the_likelihood_and_not_the_kl(load):
    captioner, terms = load(), []
    for total in (None, 300):
        torch.manual_seed(0)
        (elbo := ExactKL_ELBO()).loss(captioner.model, captioner.guide, batch_of(captioner, total=total))
        terms.append({name: term.item() for name, term in elbo.terms.items()})
    assert terms[1]["caption"] == pytest.approx(100 * terms[0]["caption"], rel=1e-4)
    assert terms[1]["weights"] == terms[0]["weights"]
    with pytest.raises(KacapError, match="total"):
        batch_of(captioner, total=2)


def test_the_concentration_is_the_priors_and_is_saved(records, load, tmp_path):
    def sticks(captioner):
        trace = poutine.trace(captioner.model).get_trace(batch_of(captioner))
        return set(trace.nodes["layer0_units.sticks"]["fn"].concentration1.tolist())

    def reloaded(captioner, name):
        captioner.save(tmp_path / name)
        return Captioner.load(tmp_path / name)

    few, many = (Captioner.fit(records[:40], settings=replace(SETTINGS, epochs=4, concentration=a)) for a in (1, 30))
    assert many.training["epochs"][0]["terms"]["sticks"] < few.training["epochs"][0]["terms"]["sticks"] / 2
    assert sticks(reloaded(many, "fit")) == {30}
    feedback = [Feedback(IMAGE, caption=OTHER)]
    assert sticks(many.update(feedback)) == {30}
    assert (sticks(many.update(feedback, concentration=5)), sticks(many)) == ({5}, {30})
    (edited := load()).model.concentration = 7
    assert sticks(reloaded(edited, "edited")) == {7}
    with pytest.raises(KacapError, match="above 0"):
        many.update(feedback, concentration=0)


def test_captions_follow_ones_own_latent_values(load):
    captioner = load()
    bank = captioner.guide.banks["layer0_units"]
    shut = captioner.given({"layer0_units.mask": torch.zeros(len(bank.loc))})
    assert shut.active_counts()["layer0_units"] == 0 < captioner.active_counts()["layer0_units"]
    assert shut.caption(IMAGE).words != captioner.caption(IMAGE).words

    draw = Predictive(captioner.guide, num_samples=1)(batch := batch_of(captioner))
    given, conditioned = captioner.given(draw), poutine.condition(captioner.model, {k: v[0] for k, v in draw.items()})
    expected = poutine.trace(conditioned).get_trace(batch).nodes["caption"]["fn"].logits
    torch.testing.assert_close(given.model.network.predict(batch, given._decoder.mean(0))["caption"], expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"layer9_units.mask": torch.ones(32)}, "no latent site"),
        ({"layer0_units.mask": torch.ones(2, 32)}, "shape"),
        ({"layer0_units.mask": torch.full((32,), 0.5)}, "0 or 1"),
    ],
)
def test_values_that_fit_no_site_are_refused(fitted, values, message):
    with pytest.raises(KacapError, match=message):
        fitted.given(values)


def test_reading_the_model_keeps_what_captions_reuse_and_an_edit_renews_it(load, monkeypatch):
    captioner, built, stack = load(), [], small.FrozenStack
    monkeypatch.setattr(small, "FrozenStack", lambda *arguments: built.append(1) or stack(*arguments))
    guide = captioner.guide
    first, second = captioner.caption(IMAGE), (captioner.model, captioner.caption(IMAGE))[1]
    assert (len(built), second) == (1, first)
    assert copy.deepcopy(captioner).caption(IMAGE) == first
    guide.banks["layer0_units"].loc.data.neg_()  # torch does not count this as an edit
    assert captioner.caption(IMAGE).words != first.words


@pytest.mark.parametrize("name", ["taught", "inserting"])
def test_each_parallel_sample_is_what_its_latent_values_give_alone(request, name):
    captioner = request.getfixturevalue(name)
    model, batch = captioner.model, batch_of(captioner)
    draws = Predictive(captioner.guide, num_samples=3, parallel=True)(batch)
    together = Predictive(model, draws, parallel=True).get_vectorized_trace(batch).nodes["caption"]["fn"].logits
    for i in range(3):
        alone = poutine.trace(poutine.condition(model, {site: value[i].squeeze(0) for site, value in draws.items()}))
        torch.testing.assert_close(together[i].squeeze(0), alone.get_trace(batch).nodes["caption"]["fn"].logits)
    drawn = Predictive(model, guide=captioner.guide, num_samples=4, parallel=True)(batch, observe=False)["caption"]
    assert drawn.squeeze().shape == (4, *batch.actions.shape)


@pytest.mark.parametrize("name", ["taught", "inserting"])
@pytest.mark.parametrize("kind", [TraceMeanField_ELBO, ExactKL_ELBO])
def test_vectorised_particles_estimate_the_same_elbo(request, name, kind):
    captioner = request.getfixturevalue(name)
    arguments = captioner.model, captioner.guide, batch_of(captioner)
    torch.manual_seed(0)
    with torch.no_grad():
        assert kind(60, vectorize_particles=True).loss(*arguments) == pytest.approx(kind(60).loss(*arguments), rel=0.1)


def test_a_continuous_autoguide_is_refused_the_masks_and_takes_the_rest(load):
    captioner = load()
    with pytest.raises(ValueError, match=r"discrete sample site 'layer0_tokens\.mask'"):
        AutoNormal(captioner.model)(batch := batch_of(captioner))
    masks = {f"{name}.mask": bank.active.float() for name, bank in captioner.guide.banks.items()}
    draw = AutoNormal(poutine.block(poutine.condition(captioner.model, masks), hide=list(masks)))(batch)
    assert captioner.given(draw | masks).caption(IMAGE).words != captioner.caption(IMAGE).words


def test_the_rendered_model_has_the_edges_of_the_generative_story(load):
    captioner = load()
    edges = pyro.render_model(captioner.model, (batch_of(captioner),)).source.replace('"', "")
    assert "layer0_units.sticks -> layer0_units.mask" in edges
    assert "layer0_units.weights -> caption" in edges
    assert "layer0_units.weights -> keywords" not in edges


def test_an_updates_terms_are_in_its_report_step_by_step(fitted, taught):
    terms = analysis.terms_over_update(taught)
    assert list(terms.step) == list(range(1, taught.report.steps + 1))
    assert set(terms) == {"step", "sticks", "mask", "weights", "offsets", "keywords", "caption"}
    assert terms.caption.iloc[-10:].mean() < terms.caption.iloc[0] / 5
    assert analysis.terms_over_update(fitted).empty
