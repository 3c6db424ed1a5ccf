"""What captioning asks of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyro_kacap.decoding.draws import Draws
from pyro_kacap.decoding.requests import Request
from pyro_kacap.models import Prompt
from pyro_kacap.models.network import Context


class Piece(NamedTuple):
    text: str  # a word, a mark, or a whole keyword
    keyword: bool
    stage: int  # the pass of the network that wrote it; 0 if it was there before the first


class Written(NamedTuple):
    pieces: list[Piece]  # those after the prefix
    path: Any  # the decoder's own record of how it wrote them


class Decoder(ABC):
    def __init__(self, draws: Draws) -> None:
        self.draws, self.posterior = draws, draws.posterior

    @abstractmethod
    def search(
        self,
        prompt: Prompt,
        context: Context,
        requests: Sequence[Request],
        beam: int | None,
        noise: torch.Generator | None = None,
    ) -> list[list[Written]]:
        """Each request's captions, best first, all with every keyword.

        The context is the posterior mean's, unless ``noise`` is given, which also makes the choices random draws.
        """

    @abstractmethod
    def retrace(self, context: Context, captions: Sequence[Written]) -> Tensor:
        """The logits that each piece but the keywords was chosen from. The context has a row for each caption."""
