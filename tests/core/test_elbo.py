import math
import random

import pytest
import torch
from pyro import poutine
from pyro.infer import TraceMeanField_ELBO
from torch.distributions import kl_divergence
from toy_world import example, random_posterior

from pyro_kacap.guides import inherit
from pyro_kacap.learning.svi import ExactKL_ELBO
from pyro_kacap.models import Bank, Tempering
from pyro_kacap.models.distributions import Choice, Mask
from pyro_kacap.models.priors import stick_breaking_logits

WORDS = ["red", "dog", "runs", "on", "grass"]
EXAMPLES = [example("red dog runs"), example("dog runs on grass", seed=1), example("dog runs", (), (0.5, 0.25, 1.0), 2)]


def toy_batch(decoder, total=30):
    return decoder.batcher(EXAMPLES, 0.0)(EXAMPLES, total, random.Random(1))


def elbo_by_hand(decoder, batch, sampled, tempering):
    """Eqs. 15 to 18 in scalar arithmetic, given the guide's samples."""
    loss, banks = 0.0, {}
    for name, guide in decoder.guide.banks.items():
        sticks, mask, weights = (sampled[f"{name}.{site}"]["value"] for site in ("sticks", "mask", "weights"))
        banks[name] = Bank(weights, mask)
        prior_scales = [1.0] * 8 if name.endswith("tokens") else [8**-0.5] * 9 + [6**-0.5] * 8
        for c in range(len(mask)):
            a, b = guide.log_stick_a[c].exp().item(), guide.log_stick_b[c].exp().item()
            psi_a, psi_b, psi_sum = torch.tensor([a, b, a + b]).digamma().tolist()
            log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
            loss += tempering.mask * (-log_beta + (a - 1) * psi_a + (b - 1) * psi_b + (2 - a - b) * psi_sum)
            kappa, pi = guide.mask_logit[c].sigmoid().item(), math.prod(sticks[: c + 1].tolist())
            loss += tempering.mask * (kappa * math.log(kappa / pi) + (1 - kappa) * math.log((1 - kappa) / (1 - pi)))
            for mu, sigma, s0 in zip(
                guide.loc[c].tolist(), guide.log_scale[c].exp().tolist(), prior_scales, strict=True
            ):
                kl = math.log(s0 / sigma) + (sigma**2 + mu**2) / (2 * s0**2) - 0.5
                loss += tempering.gaussian * (mask[c].item() if tempering.slab else 1) * kl
    context = decoder.network.read(batch.prompt, decoder.model.latents(banks, torch.zeros(0, 9), 0))
    actions, topics = decoder.network(context, batch.actions), decoder.network.keyword_logits(context)
    for i in range(3):
        for t, action in enumerate(batch.actions[i].tolist()):
            loss -= batch.total / 3 * batch.action_weights[i, t].item() * actions[i, t].log_softmax(0)[action].item()
        loss -= batch.total / 3 * sum(topics[i].log_softmax(0)[word].item() for word in batch.topics[i] if word)
    return loss


@pytest.mark.parametrize("tempering", [Tempering(), Tempering(0.1, 0.5), Tempering(slab=False)])
@pytest.mark.parametrize("temperature", [None, 0.5])
def test_loss_is_the_elbo_worked_out_by_hand(tempering, temperature):
    decoder = random_posterior(WORDS, tempering=tempering).decoder
    decoder.guide.temperature = temperature
    batch = toy_batch(decoder)
    torch.manual_seed(5)
    sampled = poutine.trace(decoder.guide).get_trace(batch).nodes
    torch.manual_seed(5)
    loss = ExactKL_ELBO().differentiable_loss(decoder.model, decoder.guide, batch).item()
    assert loss == pytest.approx(elbo_by_hand(decoder, batch, sampled, tempering), rel=1e-4)


@pytest.mark.parametrize("temperature", [None, 0.5])
def test_loss_and_gradient_are_those_of_pyros_mean_field_elbo(temperature):
    decoder = random_posterior(WORDS, tempering=Tempering(0.1, 1.0)).decoder
    decoder.guide.temperature = temperature
    batch, parameters = toy_batch(decoder), [p for p in decoder.guide.parameters() if p.numel()]
    torch.manual_seed(2)
    ours = ExactKL_ELBO().differentiable_loss(decoder.model, decoder.guide, batch)
    torch.manual_seed(2)
    pyros = TraceMeanField_ELBO().differentiable_loss(decoder.model, decoder.guide, batch)
    torch.testing.assert_close(ours, pyros)
    gradients = torch.autograd.grad(ours, parameters)
    torch.testing.assert_close(gradients, torch.autograd.grad(pyros, parameters), rtol=1e-3, atol=1e-4)
    assert all(gradient.any() for gradient in gradients)


def test_mask_kl_matches_a_monte_carlo_estimate():
    torch.manual_seed(0)
    q, p = Mask(torch.tensor([-2.0, 0.3, 3.0])), Mask(torch.tensor([1.0, -4.0, 0.0]))
    draws = q.sample((100_000,))
    estimate = (q.log_prob(draws) - p.log_prob(draws)).mean(0)
    torch.testing.assert_close(kl_divergence(q, p), estimate, atol=0.03, rtol=0)


def test_mask_kl_and_its_gradient_stay_finite_where_the_sticks_run_out():
    sticks = torch.cat([torch.ones(2), torch.full((2000,), 0.1)]).requires_grad_()
    kl = kl_divergence(Mask(torch.zeros(2002)), Mask(stick_breaking_logits(sticks)))
    assert kl.isfinite().all()
    assert torch.autograd.grad(kl.sum(), sticks)[0].isfinite().all()


def test_kl_is_zero_at_inherited_sites_and_woken_members_widen_a_full_bank():
    old = random_posterior(WORDS).decoder
    model, guide = inherit(old.model, old.guide, old.network, Tempering(), field=1, wake={"units": 5}, words=[4])
    batch = toy_batch(old)
    guide_trace = poutine.trace(guide).get_trace(batch)
    model_trace = poutine.trace(poutine.replay(model, trace=guide_trace)).get_trace(batch)
    assert len(model.banks["layer0_units"].owner) == 3 + 5
    assert (model.banks["layer0_units"].owner == 1).sum() == 5
    for name, prior in model.banks.items():
        assert prior.inherited.sum() == old.guide.banks[name].active.sum() > 0
        for site in (f"{name}.sticks", f"{name}.mask", f"{name}.weights"):
            kl = kl_divergence(guide_trace.nodes[site]["fn"], model_trace.nodes[site]["fn"])
            assert kl[prior.inherited].abs().max() < 1e-4
            assert (kl[prior.owner == 1] > 1e-3).all()


@pytest.mark.parametrize("rows", [(3, 1), (3, 4), (4,), (1,)])
def test_a_choice_scores_as_torchs_categorical_however_it_is_broadcast(rows):
    generator = torch.Generator().manual_seed(0)
    logits, values = torch.randn(*rows, 7, generator=generator), torch.randint(7, (2, 3, 4), generator=generator)
    expected = torch.distributions.Categorical(logits=logits).log_prob(values)
    torch.testing.assert_close(Choice(logits).expand((2, 3, 4)).log_prob(values), expected)
