"""The frozen language model of a SmolVLM backbone, and its tokenizer."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from pyro_kacap.encoders import backbone
from pyro_kacap.encoders.checkpoints import Checkpoint
from pyro_kacap.encoders.devices import uses_bfloat16
from pyro_kacap.encoders.towers import quiet_transformers


class LanguageModel:
    """Its weights are loaded at their first use."""

    def __init__(self, folder: Path, device: torch.device, exact: bool) -> None:
        self._folder, self._device, self._exact = folder, device, exact
        self.config = backbone.TextConfig.of(Checkpoint(folder).config()["text_config"])
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.subwords = self._tokenizer.get_vocab_size(with_added_tokens=False)  # the end token lies beyond these
        [self.end] = self.encode_template("<end_of_utterance>")
        self.encode = lru_cache(1 << 16)(self._encode)

    @cached_property
    def backbone(self) -> backbone.Backbone:
        if self._exact or not self.config.usual:
            return backbone.plain(self.library_model())
        with torch.inference_mode(False):
            return backbone.packed(Checkpoint(self._folder), self.config, uses_bfloat16(self._device))

    def library_model(self) -> Any:
        """A new copy of transformers' own, in float32."""
        from transformers import Idefics3Config, LlamaForCausalLM

        names = {r"^model\.text_model\.": "model."}
        with quiet_transformers(), torch.inference_mode(False), torch.random.fork_rng([]):
            config = Idefics3Config.from_pretrained(self._folder).text_config
            network = LlamaForCausalLM.from_pretrained(
                self._folder, config=config, key_mapping=names, dtype=torch.float32, use_safetensors=True
            )
            return network.requires_grad_(False).to(self._device)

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
