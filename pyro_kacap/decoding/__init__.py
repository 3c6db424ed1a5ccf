"""The decoders, and what they share: their interface, the rules of the search, and the way to a caption."""

from pyro_kacap.decoding.decoder import Decoder, Piece, Request, Search, decoder_class
from pyro_kacap.decoding.examples import Example
from pyro_kacap.decoding.posterior import Candidate, Posterior

__all__ = ["Candidate", "Decoder", "Example", "Piece", "Posterior", "Request", "Search", "decoder_class"]
