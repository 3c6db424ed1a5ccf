"""The frozen language model of a SmolVLM backbone, and its tokenizer."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from pyro_kacap.encoders.towers import quiet_transformers


class Bfloat16Linear(nn.Linear):
    """Only its product is rounded. The backbone's weights are published in bfloat16, so they lose nothing."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.bfloat16(), self.weight, self.bias).float()


class LanguageModel:
    """Its weights are loaded at their first use."""

    def __init__(self, folder: Path, device: torch.device, bfloat16: bool) -> None:
        from transformers import Idefics3Config

        self._folder, self._device, self._bfloat16 = folder, device, bfloat16
        with quiet_transformers():
            self.config = Idefics3Config.from_pretrained(folder).text_config
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.subwords = self._tokenizer.get_vocab_size(with_added_tokens=False)  # the end token lies beyond these
        [self.end] = self.encode_template("<end_of_utterance>")
        self.encode = lru_cache(1 << 16)(self._encode)

    @cached_property
    def network(self) -> Any:
        from transformers import LlamaForCausalLM

        names = {r"^model\.text_model\.": "model."}
        with quiet_transformers(), torch.inference_mode(False), torch.random.fork_rng([]):
            network = LlamaForCausalLM.from_pretrained(
                self._folder, config=self.config, key_mapping=names, dtype="auto", use_safetensors=True
            )
            for layer in network.modules():
                if self._bfloat16 and isinstance(layer, nn.Linear):
                    layer.bfloat16().__class__ = Bfloat16Linear
                elif not any(layer.children()):
                    layer.float()
            return network.requires_grad_(False).to(self._device)

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """Of each token. A special one is empty, and a part of a character is U+FFFD."""
        return tuple(self._tokenizer.decode_batch([[token] for token in range(self.config.vocab_size)]))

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
