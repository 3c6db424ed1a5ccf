"""A backbone's frozen language model, and its tokenizer."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders
from torch import Tensor

from pyro_kacap.encoders.backbones.family import TextConfig, family_named, library_model
from pyro_kacap.encoders.backbones.layers import Backbone, of_library
from pyro_kacap.encoders.backbones.packed import packed
from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.errors import ModelError


class LanguageModel:
    """Its weights are loaded at their first use."""

    def __init__(self, folder: Path, family: str, device: torch.device, precision: str) -> None:
        self.folder, self.family, self._device, self._precision = folder, family_named(family), device, precision
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        try:
            self.config = TextConfig.of(Checkpoint(folder).config())
            self._check_tokenizer()
        except ValueError as error:
            raise ModelError(f"The backbone in {folder} cannot be used, since {error}; choose another.") from error
        self.subwords = self._tokenizer.get_vocab_size(with_added_tokens=False)  # the end token lies beyond these
        [self.end] = self.encode_template(self.family.chat.end)
        self.image_width = self.config.hidden_size * self.family.depth(Checkpoint(folder).config())
        self.encode = lru_cache(1 << 16)(self._encode)

    @cached_property
    def backbone(self) -> Backbone:
        if self._precision == "float32" or not self.config.usual:
            whole = library_model(self.folder)
            return of_library(whole.get_submodule(self.family.stack).to(self._device), whole.lm_head.to(self._device))
        with torch.inference_mode(False):
            return packed(Checkpoint(self.folder), self.family.stack, self.config, self._precision)

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """Of each token. A special one is empty, and a part of a character is U+FFFD."""
        return tuple(self._tokenizer.decode_batch([[token] for token in range(self.config.vocab_size)]))

    def embedded(self, tokens: Sequence[int]) -> Tensor:
        return self.backbone.embed(torch.tensor(tokens, dtype=torch.long, device=self._device))

    def decode(self, tokens: tuple[int, ...]) -> str:
        """Without any character that is not complete."""
        return self._tokenizer.decode(tokens).replace("\ufffd", "")

    def encode_template(self, text: str) -> list[int]:
        """For our own prompts, whose special tokens are meant."""
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _encode(self, text: str) -> tuple[int, ...]:
        """It passes by the special tokens, so that text which spells one stays text."""
        pieces = self._tokenizer.pre_tokenizer.pre_tokenize_str(text)
        return tuple(token.id for piece, _ in pieces for token in self._tokenizer.model.tokenize(piece))

    def _check_tokenizer(self) -> None:
        if not isinstance(self._tokenizer.decoder, decoders.ByteLevel):
            raise ValueError("its tokenizer does not work on bytes, so it could not spell every keyword")
        for token in re.findall(r"<[^<>]+>", "".join(self.family.chat)):
            if self._tokenizer.token_to_id(token) is None:
                raise ValueError(f"its tokenizer lacks {token}, so it is not made for its family's chat template")
