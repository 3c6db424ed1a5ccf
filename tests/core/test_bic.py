import math

import pandas as pd
import pytest
import torch

from pyro_kacap import KacapError
from pyro_kacap.analysis import BicStudy, study_bic
from pyro_kacap.analysis.bic import captioner, linear
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.models import BankPrior, Tempering


@pytest.fixture
def prior():
    """Three fresh members, around one that is inherited."""
    torch.manual_seed(0)
    prior = BankPrior(4, torch.tensor([0.3, 0.5]))
    prior.inherited[1], prior.mask_logit[1], prior.loc[1], prior.stick_a[2] = True, 1.0, 0.4, 3.0
    return prior


def test_enumeration_gives_the_evidence_that_sampling_the_prior_gives(prior):
    inputs, outputs, masks = torch.randn(6, 4), torch.randn(6, 2), linear.all_masks(4)
    draws = [prior("units", Tempering()) for _ in range(4000)]
    means = torch.stack([inputs @ (draw.weights * draw.mask[:, None]) for draw in draws])
    sampled = torch.distributions.Normal(means, 1).log_prob(outputs).sum((1, 2)).logsumexp(0) - math.log(len(draws))
    evidence = linear.log_joints(linear.Regression.of(inputs, outputs), prior, masks).logsumexp(0)
    assert evidence.item() == pytest.approx(sampled.item(), abs=0.08)
    probabilities = linear.mask_probabilities(prior, masks)
    assert probabilities.sum().item() == pytest.approx(1)
    assert (probabilities @ masks).tolist() == pytest.approx([1 / 2, 0.7311, 3 / 8, 3 / 16], abs=1e-4)


def test_the_maximum_likelihood_is_that_of_least_squares(prior):
    inputs, outputs = torch.randn(20, 4), torch.randn(20, 2)
    means = inputs[:, [0, 2]] @ torch.linalg.lstsq(inputs[:, [0, 2]], outputs).solution
    found = linear.maximum_log_likelihoods(linear.Regression.of(inputs, outputs), linear.all_masks(4))[0b101]
    assert found.item() == pytest.approx(torch.distributions.Normal(means, 1).log_prob(outputs).sum().item(), abs=1e-3)


def test_the_elbo_is_a_close_lower_bound_and_finds_the_planted_size(tmp_path):
    study = study_bic(widths=[8], sizes=[100, 1000, 10_000], repeats=1)
    assert (study.runs.evidence - study.runs.ELBO).between(-1.5, 6).all()  # the ELBO is a Monte-Carlo estimate
    assert list(study.runs["size by ELBO"]) == list(study.runs.planted)
    assert study.slopes().slope[0] == pytest.approx(3 * 8 / 2, rel=0.15)
    assert {file.suffix for file in study.save(tmp_path)} == {".csv", ".png", ".txt"}


@pytest.mark.parametrize(
    ("slope", "noise", "verdict"),
    [(1.5, 0.1, "Theorem 1 holds:"), (6, 0.1, "does not hold"), (1.5, 30, "is not judged")],
)
def test_the_verdict_follows_the_numbers(slope, noise, verdict):
    fixed = {"case": "fit", "width": 4, "planted": 3, "neurons": 3, "parameters": 12, "new parameters": 12}
    fixed |= {f"size by {name}": 3 for name in ("ELBO", "BIC by neurons", "BIC by parameters")}
    rows = [{"D": 10**k, "log-likelihood": 0, "ELBO": -slope * math.log(10**k) + noise * (-1) ** k} for k in range(5)]
    assert verdict in BicStudy(pd.DataFrame([fixed | row for row in rows])).verdict()


def test_a_captioner_pays_a_penalty_for_its_members(records, monkeypatch):
    encoders = Encoders.named(None, torch.device("cpu"))
    with pytest.raises(KacapError, match="at least 600 captions"):
        next(captioner.runs(records, encoders, 0, False))
    for name, value in {"FEWEST_CAPTIONS": 100, "SUBSETS": 1, "_STEPS": 40}.items():
        monkeypatch.setattr(captioner, name, value)
    [run] = captioner.runs(records, encoders, 0, False)
    assert run["D"] == 120
    assert run["ELBO"] < run["log-likelihood"] < 0
    for count in ("neurons", "parameters"):
        assert run[f"BIC by {count}"] == pytest.approx(run["log-likelihood"] - run[count] * math.log(120) / 2)
    # Some of the 36 members are worth their price. If a few fit the toy perfectly, both criteria choose those.
    assert 0 < run["size by BIC by neurons"] < 36
    assert run["size by BIC by parameters"] <= run["size by BIC by neurons"]
