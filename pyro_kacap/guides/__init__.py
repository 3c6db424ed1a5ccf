"""Variational families for the models, and the step that turns a learned guide into the next prior."""

from pyro_kacap.guides.inheritance import inherit, initial_pair, without_updates
from pyro_kacap.guides.mc3 import BankGuide, MC3Guide, WordGuide

__all__ = ["BankGuide", "MC3Guide", "WordGuide", "inherit", "initial_pair", "without_updates"]
