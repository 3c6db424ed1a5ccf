"""From a posterior, an image and keywords to captions that are certain to contain the keywords."""

from pyro_kacap.decoding.advice import suggestions
from pyro_kacap.decoding.captions import Candidate, complete, describe, sample
from pyro_kacap.decoding.draws import Draws
from pyro_kacap.decoding.requests import Meanings, Request

__all__ = ["Candidate", "Draws", "Meanings", "Request", "complete", "describe", "sample", "suggestions"]
