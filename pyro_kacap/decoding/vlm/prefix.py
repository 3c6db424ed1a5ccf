"""The prompt around an image, and a bounded cache of its keys and values."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import torch
import xxhash
from torch import Tensor

from pyro_kacap.encoders.language_model import LanguageModel
from pyro_kacap.models.vlm import VlmNetwork

# The backbone's chat template. A stored model was trained after exactly this prompt.
_BEFORE = "<|im_start|>User:<fake_token_around_image><global-img>"
_INSTRUCTION = "<fake_token_around_image>Describe the image in one short sentence."
_TURN, _START = "<end_of_utterance>\nAssistant", ":"

_AT_ONCE = 4  # with more images the activations leave the CPU's cache
_KEPT_FOR_CAPTIONS, _KEPT_FOR_TRAINING = 80 * 2**20, 800 * 2**20  # bytes; an image takes about 2 MB


class Prefixes:
    def __init__(self, language_model: LanguageModel, most_bytes: int) -> None:
        self._before, instruction, turn, (self.start,) = map(
            language_model.encode_template, (_BEFORE, _INSTRUCTION, _TURN, _START)
        )
        self._after, self.turn, self._most_bytes = instruction + turn, len(turn), most_bytes
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()
        self._lock, self._embedded = threading.Lock(), language_model.embedded

    def __call__(self, network: VlmNetwork, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """As ``VlmBatch.prefix``, and which of its tokens are present. An image's token that is all 0 is not."""
        image = torch.stack(list(features))[:, 1:, : network.shape.width].to(network.roles.device)
        present = torch.nn.functional.pad(image.any(-1), (len(self._before), len(self._after)), value=True)
        keys = [xxhash.xxh3_128_digest(row.contiguous().numpy().data) for row in features]
        with self._lock:
            found = {key: self._kept[key] for key in keys if key in self._kept}
        unread = list({key: i for i, key in enumerate(keys) if key not in found}.values())
        for missing in (unread[start : start + _AT_ONCE] for start in range(0, len(unread), _AT_ONCE)):
            before, after = (self._embedded(ids).expand(len(missing), -1, -1) for ids in (self._before, self._after))
            read = network.read(torch.cat([before, image[missing], after], 1), present[missing])
            found |= {keys[i]: read[:, :, row].half() for row, i in enumerate(missing)}
        with self._lock:
            for key, value in found.items():
                self._kept[key] = value
                self._kept.move_to_end(key)
            self._trim()
        return torch.stack([found[key] for key in keys], 2), present

    @contextmanager
    def for_training(self) -> Iterator[None]:
        with self._lock:
            self._most_bytes += _KEPT_FOR_TRAINING - _KEPT_FOR_CAPTIONS
        try:
            yield
        finally:
            with self._lock:
                self._most_bytes -= _KEPT_FOR_TRAINING - _KEPT_FOR_CAPTIONS
                self._trim()

    def _trim(self) -> None:
        while self._kept and len(self._kept) * next(iter(self._kept.values())).nbytes > self._most_bytes:
            self._kept.popitem(last=False)


@lru_cache(maxsize=1)
def shared_prefixes(model: LanguageModel) -> Prefixes:
    """They depend on the backbone alone, so all versions of a model share them."""
    return Prefixes(model, _KEPT_FOR_CAPTIONS)
