"""Scoring captions against references, with intervals and tests. Nothing here imports torch."""

from pyro_kacap.evaluation.metrics import Measurement, measure
from pyro_kacap.evaluation.report import compare, contains_all, simulated_keywords, summarise

__all__ = ["Measurement", "compare", "contains_all", "measure", "simulated_keywords", "summarise"]
