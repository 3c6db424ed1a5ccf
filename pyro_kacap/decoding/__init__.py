"""From a posterior, an image and keywords to captions that are certain to contain the keywords."""

from pyro_kacap.decoding.advice import suggestions
from pyro_kacap.decoding.captions import Candidate, complete, describe, sample
from pyro_kacap.decoding.requests import Meanings, Request
from pyro_kacap.decoding.uncertainty import Draws

__all__ = ["Candidate", "Draws", "Meanings", "Request", "complete", "describe", "sample", "suggestions"]
