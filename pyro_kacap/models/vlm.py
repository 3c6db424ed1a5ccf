"""The pretrained decoder: expandable layers and MC³ inside a frozen vision-language model.

The image and the instruction are the *prefix*. Only the backbone acts on it, so its keys and values never change.
The expandable layers act on what follows: the keywords, and the caption. With V tokens in the backbone, an action
below V writes that token, and action V + k pops keyword k, which the caption then stops seeing.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.models.layers import KeysValues, Layout, feed_forward, for_each_row
from pyro_kacap.models.lexicon import NEVER
from pyro_kacap.models.model import Batch, Latents, Network, Tensors, observe_in_one_row, observe_keywords
from pyro_kacap.models.priors import SHUT, Bank, BankShape
from pyro_kacap.models.wording import StandIns, observe_stand_ins
from pyro_kacap.text import Vocabulary

MOST_COUNTED = 5  # more pending keywords look like this many. Roles up to it are a caption's tokens, by that count
KEYWORD, TOPIC = MOST_COUNTED + 1, MOST_COUNTED + 2
BARE = TOPIC + 1  # nothing that was learned acts on such a token
_UNIT_GAIN = 0.3  # the units' output is relative to the size of a token's state, which grows a hundredfold with depth
_BEHIND_SINK = 3.0  # nats
_POINTER_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class VlmShape:
    layers: int
    width: int
    key_width: int  # of all key heads together
    units: int  # in each layer, at the fit
    pseudo_tokens: int
    expandable_units: bool = True
    standard_normal_prior: bool = False


@dataclass(frozen=True)
class Tokens(Tensors):
    """A row of tokens for each image. A row may hold several captions, since ``visible`` keeps them apart."""

    ids: Tensor  # (images, tokens)
    positions: Tensor
    roles: Tensor
    present: Tensor  # bool: not padding
    visible: Tensor  # (images, tokens, earlier keys + tokens) bool


@dataclass(frozen=True)
class Choices(Tensors):
    """The places where an action is chosen, and what the pending keywords allow at each."""

    first_tokens: Tensor  # (places, keywords)
    poppable: Tensor  # (places, keywords) bool
    barred: Tensor  # (places, keywords + 1): a pending keyword's only token, and the end; otherwise token 0


@dataclass(frozen=True)
class VlmBatch(Batch):
    """Its ``actions`` and their weights are (places,). A column counts the present tokens of all rows."""

    prefix: Tensor  # (layers, 2, images, key heads, prefix length, head width)
    tokens: Tokens
    choices: Choices
    columns: Tensor  # (places,): the token that chooses
    keyword_columns: Tensor  # (places, keywords): each keyword's last token
    topic_columns: Tensor  # (batch,)
    topics: Tensor  # (batch, topics): the first tokens of the words that the keyword head should predict
    stand_ins: StandIns | None = None  # in a taught field

    def __len__(self) -> int:
        return len(self.topics)


class Memory(NamedTuple):
    """What one layer attends to: its pseudo-tokens, the prefix, and the tokens so far."""

    cache: KeysValues
    shown: Tensor  # (images, 1, 1, pseudo-tokens): their attention bias


class VlmNetwork(Network):
    pretrained = True
    strength: Tensor  # (roles,): a factor on the units' output

    def __init__(self, shape: VlmShape, vocabulary: Vocabulary, encoders: Any) -> None:
        """``encoders.language_model.backbone`` is no submodule, so it is never stored or copied."""
        super().__init__()
        self.shape, self._encoders, width = shape, encoders, shape.width
        self.vocabulary = vocabulary  # the words that it has learned from; it can write any other too
        self.roles = nn.Parameter(torch.zeros(TOPIC + 1, width))
        self.register_buffer("strength", torch.ones(TOPIC + 1))
        self.pointer = nn.Linear(width, _POINTER_WIDTH + 1)
        self.pointed = nn.Linear(width, _POINTER_WIDTH, bias=False)
        for parameter in self.pointer.parameters():
            nn.init.zeros_(parameter)
        self.plain_units = nn.ParameterList()  # point estimates, for a network without expandable units
        for _ in range(shape.layers * (not shape.expandable_units)):
            self.plain_units.append(F.pad(self._bank("units").initial_rows(shape.units)[:, : width + 1], (0, width)))

    def banks(self) -> dict[str, BankShape]:
        kinds = ["tokens"] * (self.shape.pseudo_tokens > 0) + ["units"] * self.shape.expandable_units
        return {f"layer{i}_{kind}": self._bank(kind) for i in range(self.shape.layers) for kind in kinds}

    def predict(self, batch: VlmBatch, latents: Latents) -> dict[str, Tensor]:
        states, _ = self(batch.tokens, self.remember(batch.prefix, latents), latents)
        return {
            "keywords": self.keyword_logits(states[batch.topic_columns]),
            "caption": self.logits(states[batch.columns], states[batch.keyword_columns], batch.choices),
        }

    def likelihood(self, batch: VlmBatch, predicted: dict[str, Tensor], captions: pyro.plate, observe: bool) -> Tensor:
        with captions:
            observe_keywords(batch.topics, predicted["keywords"], observe)
        if batch.stand_ins:
            observe_stand_ins(batch.stand_ins, predicted["caption"], batch.total / len(batch), observe)
        return observe_in_one_row(batch, "actions", predicted["caption"], observe)

    @torch.no_grad()
    def read(self, inputs: Tensor, positions: Tensor, present: Tensor) -> Tensor:
        """The keys and values of prefixes, as in ``VlmBatch.prefix``.

        ``inputs`` is (images, length, width), or a multiple as wide if more is to be added after the first layers.
        """
        (images, length), device = present.shape, present.device
        visible = present[:, None] & torch.ones(length, length, dtype=torch.bool, device=device).tril()
        positions = positions[:, None].expand(-1, images, -1).to(device)
        _, memories = self._through_layers(inputs, positions, present, visible)
        return torch.stack([torch.stack(memory.cache) for memory in memories])

    def remember(self, prefix: Tensor, latents: Latents) -> list[Memory]:
        """Eqs. 2, 6 and 7. A pseudo-token is an offset from the first token's key and value.

        Attention that has nothing to read rests on that token, so a row of zeros changes next to nothing.
        """
        memories, (images, heads) = [], prefix.shape[2:4]
        for i, (keys, values) in enumerate(prefix.float()):
            bank = latents.banks.get(f"layer{i}_tokens") or Bank(
                keys.new_zeros(0, 2 * self.shape.key_width), keys.new_zeros(0)
            )
            rows, mask = (for_each_row(part if bank.stacked else part[None], images) for part in bank)
            offsets = rows.unflatten(-1, (2, heads, keys.shape[-1])).permute(2, 0, 3, 1, 4)
            size = values[:, :, 1:3].square().mean((2, 3), keepdim=True).sqrt()  # these tokens come before the image
            cache = KeysValues(
                torch.cat([keys[:, :, :1] + offsets[0], keys], 2),
                torch.cat([values[:, :, :1] + size * offsets[1], values], 2),
            )
            memories.append(Memory(cache, (mask + SHUT).log()[:, None, None] - _BEHIND_SINK))
        return memories

    def forward(self, tokens: Tokens, memories: list[Memory], latents: Latents) -> tuple[Tensor, list[Memory]]:
        """The final state of each present token, and the memories with these tokens added."""
        inputs = self.backbone.embed(tokens.ids) + F.embedding(tokens.roles, F.pad(self.roles, (0, 0, 0, 1)))
        return self._through_layers(
            inputs,
            tokens.positions[None],
            tokens.present,
            tokens.visible,
            memories,
            latents,
            tokens.roles,
        )

    def logits(self, states: Tensor, keywords: Tensor, choices: Choices) -> Tensor:
        """Eq. 13. A pop is scored like its keyword's first token, plus a pointer at the keyword's own state."""
        words = self.backbone.head(states)
        query, urge = self.pointer(_unit_size(states)).split([_POINTER_WIDTH, 1], -1)
        pointed = (self.pointed(_unit_size(keywords)) @ query[..., None])[..., 0] * _POINTER_WIDTH**-0.5
        pops = torch.where(choices.poppable, words.gather(1, choices.first_tokens) + urge + pointed, NEVER)
        logits = torch.cat([words, pops.to(words.dtype)], 1)
        return logits.scatter_add_(1, choices.barred, logits.new_full(choices.barred.shape, NEVER))

    def keyword_logits(self, topic_states: Tensor) -> Tensor:
        """p(Z | image) of Eq. 15, over the keywords' first tokens."""
        return self.backbone.head(topic_states)

    @property
    def backbone(self) -> Any:
        return self._encoders.language_model.backbone

    def _through_layers(
        self,
        inputs: Tensor,
        positions: Tensor,
        present: Tensor,
        visible: Tensor,
        memories: list[Memory] | None = None,
        latents: Latents | None = None,
        roles: Tensor | None = None,
    ) -> tuple[Tensor, list[Memory]]:
        """The backbone's own layers, with our memories, masks and units."""
        backbone, layout, extended = self.backbone, Layout(present), list[Memory]()
        (x, *added), rotary = layout.tokens(inputs).split(self.shape.width, -1), backbone.rotary(positions)
        bias = torch.where(visible, 0.0, -1e9)[:, None]
        roles = torch.full_like(present, BARE, dtype=torch.long) if roles is None else roles
        gain = _UNIT_GAIN * self.shape.width**-0.5 * layout.tokens(F.pad(self.strength, (0, 1))[roles][..., None])
        unshown = torch.where(roles == BARE, -1e9, 0.0)[:, None, :, None]

        def remember(earlier: KeysValues | None, shown: Tensor, keys: Tensor, values: Tensor) -> KeysValues:
            cache = KeysValues(keys, values.to(keys.dtype))
            if earlier:
                cache = KeysValues(*(torch.cat(pair, 2) for pair in zip(earlier, cache, strict=True)))
            extended.append(Memory(cache, shown))
            return cache

        for i, layer in enumerate(backbone.layers):
            earlier, shown = memories[i] if memories else (None, bias[:, :, :1, :0])
            mask = torch.cat([shown + unshown, bias], -1)
            x = x + layer.attention(layer.attention_norm(x), layout, rotary, mask, partial(remember, earlier, shown))
            normed = layer.mlp_norm(x)
            change = layer.mlp(normed)
            if latents:  # Eqs. 8 and 9
                size = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True)
                change = change + gain * size * feed_forward(_unit_size(normed), self._units(i, latents))
            x = x + change + added[i] if i < len(added) else x + change
        return backbone.norm(x), extended

    def _units(self, layer: int, latents: Latents) -> Bank:
        if self.shape.expandable_units:
            return latents.banks[f"layer{layer}_units"]
        return Bank(self.plain_units[layer], self.roles.new_ones(self.shape.units))

    def _bank(self, kind: str) -> BankShape:
        shape = self.shape
        if kind == "tokens":
            members, scale, outputs = shape.pseudo_tokens, torch.ones(2 * shape.key_width), slice(None)
        else:
            members, outputs = shape.units, slice(shape.width + 1, None)
            scale = torch.full((2 * shape.width + 1,), shape.width**-0.5)
        return BankShape(members, scale, torch.ones_like(scale) if shape.standard_normal_prior else scale, outputs)


def _unit_size(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)
