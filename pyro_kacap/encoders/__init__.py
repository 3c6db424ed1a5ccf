"""The frozen encoders that turn images into features and words into meanings, and the cache of their results."""

from pyro_kacap.encoders.encoders import Encoders, FeatureRows
from pyro_kacap.encoders.sources import Source

__all__ = ["Encoders", "FeatureRows", "Source"]
