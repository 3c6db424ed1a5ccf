"""Variational families for the models, and the step that turns a learned guide into the next prior."""

from pyro_kacap.guides.inheritance import inherit, initial_pair, without_updates
from pyro_kacap.guides.mean_field import BankGuide, CaptionGuide, WordGuide

__all__ = ["BankGuide", "CaptionGuide", "WordGuide", "inherit", "initial_pair", "without_updates"]
