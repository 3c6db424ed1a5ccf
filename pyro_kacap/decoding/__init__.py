"""From a posterior, an image and keywords to captions that are certain to contain the keywords."""

from pyro_kacap.decoding.captions import Candidate, Request, complete, describe, sample

__all__ = ["Candidate", "Request", "complete", "describe", "sample"]
