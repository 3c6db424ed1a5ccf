"""MC³ as a ``Decoder``."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyro_kacap.decoding.decoder import Decoder, Piece, Written
from pyro_kacap.decoding.drafts import Draft
from pyro_kacap.decoding.requests import Request, make_rules
from pyro_kacap.decoding.search import DIFFUSE_LENGTH_EXPONENT, LENGTH_EXPONENT, beam_search
from pyro_kacap.models import Prompt
from pyro_kacap.models.batch import pad_rows
from pyro_kacap.models.mc3_network import MC3Context, MC3Network
from pyro_kacap.models.network import Context
from pyro_kacap.models.steps import Steps
from pyro_kacap.text.vocabulary import END

DEFAULT_BEAM = 4


class LeftToRight(Decoder):
    def search(
        self,
        prompt: Prompt,
        context: Context,
        requests: Sequence[Request],
        beam: int | None,
        noise: torch.Generator | None = None,
    ) -> list[list[Written]]:
        network, rules = self.posterior.network, [make_rules(self.posterior, request) for request in requests]
        assert isinstance(network, MC3Network) and isinstance(context, MC3Context)
        exponent = DIFFUSE_LENGTH_EXPONENT if prompt.field in self.posterior.diffuse_fields else LENGTH_EXPONENT
        steps = Steps(network, context, self.draws.frozen(prompt.field) if noise is None else None)
        found = beam_search(steps, rules, beam or DEFAULT_BEAM, length_exponent=exponent, noise=noise)
        return [
            [self._written(draft, request, len(rule.opening)) for draft in drafts]
            for drafts, request, rule in zip(found, requests, rules, strict=True)
        ]

    def retrace(self, context: Context, captions: Sequence[Written]) -> Tensor:
        actions = pad_rows([caption.path for caption in captions], END).to(self.posterior.device)
        guessed = [
            row * actions.shape[1] + place
            for row, (pieces, path) in enumerate(captions)
            for place, piece in enumerate(pieces, len(path) - len(pieces) - 1)
            if not piece.keyword
        ]
        return self.posterior.network(context, actions).flatten(0, 1)[guessed]

    def _written(self, draft: Draft, request: Request, opening: int) -> Written:
        spellings, slots = self.posterior.vocabulary.spellings, request.slots(self.posterior.vocabulary)
        pieces = [
            Piece(spellings[action], False, stage)
            if action < len(spellings)
            else Piece(slots[action - len(spellings)], True, stage)
            for stage, action in enumerate(draft.actions[opening:-1], 1)
        ]
        return Written(pieces, draft.actions)
