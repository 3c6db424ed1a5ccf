"""Pyro models: priors, likelihoods and the networks inside them. Equation numbers are those of Zheng et al. (2023)."""

from pyro_kacap.models.batch import Batch, Prompt
from pyro_kacap.models.mc3 import MC3Model
from pyro_kacap.models.network import Architecture, MC3Network
from pyro_kacap.models.priors import Bank, BankPrior, Tempering, WordPrior

__all__ = ["Architecture", "Bank", "BankPrior", "Batch", "MC3Model", "MC3Network", "Prompt", "Tempering", "WordPrior"]
