"""Pyro models: priors, likelihoods and the networks inside them.

Equation numbers are those of Zheng et al. (2023), except where a module names the other paper.
"""

from pyro_kacap.models.batch import Batch, Prompt
from pyro_kacap.models.captioning import CaptionModel
from pyro_kacap.models.decoders import new_model, new_network
from pyro_kacap.models.network import Architecture, Network
from pyro_kacap.models.priors import Bank, BankPrior, Tempering, WordPrior

__all__ = [
    "Architecture",
    "Bank",
    "BankPrior",
    "Batch",
    "CaptionModel",
    "Network",
    "Prompt",
    "Tempering",
    "WordPrior",
    "new_model",
    "new_network",
]
