"""Pyro models: priors, likelihoods and the networks inside them.

Equation numbers are those of Zheng et al. (2023), except where a module names the other paper.
"""

from pyro_kacap.models.model import Batch, CaptionModel, Latents, Network
from pyro_kacap.models.priors import Bank, BankPrior, BankShape, Tempering, WordPrior

__all__ = ["Bank", "BankPrior", "BankShape", "Batch", "CaptionModel", "Latents", "Network", "Tempering", "WordPrior"]
