"""Scoring captions against references, with intervals and tests. Nothing here imports torch."""

from pyro_kacap.evaluation.metrics import Measurement, measure
from pyro_kacap.evaluation.simulation import contains_all, simulated_keywords
from pyro_kacap.evaluation.statistics import compare, summarise

__all__ = ["Measurement", "compare", "contains_all", "measure", "simulated_keywords", "summarise"]
