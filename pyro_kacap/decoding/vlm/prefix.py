"""The prompt around an image, and a bounded cache of its keys and values."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import torch
import xxhash
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.cache import cache_folder
from pyro_kacap.decoding.decoder import Request
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.models.vlm import VlmNetwork

INSTRUCTION = "Describe the image in one short sentence."  # a stored model was trained after exactly this one

_AT_ONCE = 4  # with more images the activations leave the CPU's cache
_IN_MEMORY, _ON_DISK = 120 * 2**20, 2 * 2**30  # bytes; an image takes about 3.5 MB

Key = tuple[bytes, str]  # a digest of the image, and the prompt


class Prefix(NamedTuple):
    keys_values: Tensor  # as ``VlmBatch.prefix``
    present: Tensor  # (images, length). An image's token that is all 0 is not, nor what fills up a shorter prompt
    ends: Tensor  # (images,): the position of the next token

    def of(self, images: list[int]) -> "Prefix":
        return Prefix(self.keys_values[:, :, images], self.present[images], self.ends[images])


def prompt_of(request: Request) -> str:
    """Facts come after the image, since the backbone passes over those that stand before it."""
    known = "".join(f"{fact.column.name}: {fact.value}\n" for fact in request.seen)
    return known + (request.style.instruction or INSTRUCTION)


class _Spill(NamedTuple):
    file: IO[bytes]
    places: dict[Key, tuple[int, torch.Size]]

    def add(self, key: Key, value: Tensor) -> None:
        """Where the disk is full, the prefix is worked out again."""
        if key not in self.places and (end := self.file.seek(0, os.SEEK_END)) < _ON_DISK:
            with suppress(OSError):
                if self.file.write(value.cpu().numpy().tobytes()) == value.nbytes:
                    self.places[key] = end, value.shape

    def read(self, keys: set[Key], device: torch.device) -> dict[Key, Tensor]:
        def at(start: int, shape: torch.Size) -> Tensor:
            self.file.seek(start)
            return torch.frombuffer(bytearray(self.file.read(2 * shape.numel())), dtype=torch.half).view(shape)

        return {key: at(*self.places[key]).to(device) for key in keys & self.places.keys()}


class Prefixes:
    def __init__(self, language_model: LanguageModel, most_bytes: int) -> None:
        chat, self._model, self._most_bytes = language_model.family.chat, language_model, most_bytes
        self._before, self._after, self._turn, (self.start,) = map(
            language_model.encode_template, (chat.before_image, chat.after_image, chat.turn, ":")
        )
        self.turn, self._lock = len(self._turn), threading.Lock()
        self.hand_over = (*self._turn, self.start)  # from the user's last word to the answer's first
        self._kept: OrderedDict[Key, Tensor] = OrderedDict()
        self._spill: _Spill | None = None

    def __call__(self, network: VlmNetwork, features: Sequence[Tensor], prompts: Sequence[str] = ()) -> Prefix:
        """A prompt is what the user's turn says after the image. It is read as plain text, whatever it spells."""
        prompts, image = prompts or [INSTRUCTION] * len(features), torch.stack(list(features))[:, 1:]
        image = image[..., : self._model.image_width].to(network.roles.device)
        texts = [[*self._after, *self._model.encode(prompt), *self._turn] for prompt in prompts]
        digests = (xxhash.xxh3_128_digest(row.contiguous().numpy().data) for row in features)
        keys = list(zip(digests, prompts, strict=True))
        with self._lock:
            found = {key: self._kept[key] for key in keys if key in self._kept}
            if self._spill:
                found |= self._spill.read({*keys} - found.keys(), image.device)
        unread = {key: i for i, key in enumerate(keys) if key not in found}.values()
        for _, (*alike,) in groupby(unread, lambda i: len(texts[i])):
            for missing in (alike[start : start + _AT_ONCE] for start in range(0, len(alike), _AT_ONCE)):
                read = self._read(network, image[missing], [texts[i] for i in missing])
                found |= {keys[i]: read[:, :, row].half() for row, i in enumerate(missing)}
        with self._lock:
            for key, value in found.items():
                self._kept[key] = value
                self._kept.move_to_end(key)
            self._trim()
        gaps = [max(map(len, texts)) - len(text) for text in texts]
        present = [self._present(*each)[:, None] for each in zip(image, texts, strict=True)]
        return Prefix(
            torch.stack([*map(self._filled_up, (found[key] for key in keys), gaps)], 2),
            torch.stack([*map(self._filled_up, present, gaps)])[..., 0],
            torch.tensor([int(self._positions(image, text).max()) + 1 for text in texts]),
        )

    def without_prompt(self, prefix: Prefix, row: int) -> Prefix:
        """That row ends with its image, so that a question can follow in place of the usual instruction."""
        length = len(self._model.encode(INSTRUCTION)) + self.turn
        present, ends = prefix.present.clone(), prefix.ends.clone()
        present[row, -length:], ends[row] = False, ends[row] - length
        return Prefix(prefix.keys_values, present, ends)

    @contextmanager
    def for_training(self) -> Iterator[None]:
        """The same images come again and again, so what leaves the memory waits in a nameless file."""
        if self._spill:  # another thread's
            yield
            return
        cache_folder().mkdir(parents=True, exist_ok=True)
        with TemporaryFile(buffering=0, dir=cache_folder()) as file:
            self._spill = _Spill(file, {})
            try:
                yield
            finally:
                with self._lock:
                    self._spill = None

    def _read(self, network: VlmNetwork, image: Tensor, texts: list[list[int]]) -> Tensor:
        def embedded(rows: list[list[int]]) -> Tensor:
            tokens = torch.stack([*map(self._model.embedded, rows)])
            return F.pad(tokens, (0, image.shape[-1] - tokens.shape[-1]))

        inputs = torch.cat([embedded([self._before] * len(image)), image, embedded(texts)], 1)
        return network.read(inputs, self._positions(image, texts[0]), self._present(image, texts[0]))

    def _positions(self, image: Tensor, text: list[int]) -> Tensor:
        return self._model.family.positions(len(self._before), image.shape[1], len(text))

    def _present(self, image: Tensor, text: list[int]) -> Tensor:
        return F.pad(image.any(-1), (len(self._before), len(text)), value=True)

    def _filled_up(self, rows: Tensor, gap: int) -> Tensor:
        """Before the turn, so that this ends every prefix of a batch."""
        body, turn = rows.tensor_split([-self.turn], -2)
        return torch.cat([F.pad(body, (0, 0, 0, gap)), turn], -2) if gap else rows

    def _trim(self) -> None:
        excess = sum(value.nbytes for value in self._kept.values()) - self._most_bytes
        while excess > 0:
            key, value = self._kept.popitem(last=False)
            excess -= value.nbytes
            if self._spill:
                self._spill.add(key, value)


@lru_cache(maxsize=1)
def shared_prefixes(model: LanguageModel) -> Prefixes:
    """They depend on the backbone alone, so all versions of a model share them."""
    return Prefixes(model, _IN_MEMORY)
