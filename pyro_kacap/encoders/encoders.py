"""Features and meanings on demand. A tower is loaded only when the cache lacks something."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from pyro_kacap.data import ImageLike, StoredImage, image_digest, load_image
from pyro_kacap.devices import fast_precision, uses_bfloat16
from pyro_kacap.encoders import towers
from pyro_kacap.encoders.cache import RowCache
from pyro_kacap.encoders.sources import Source
from pyro_kacap.errors import ImageError
from pyro_kacap.progress import Bar
from pyro_kacap.settings import DEFAULT_ENCODER

_IMAGE_BATCH, _WORD_BATCH = 4, 16
_towers: WeakValueDictionary[tuple, Callable] = WeakValueDictionary()
_loading = threading.Lock()


@dataclass(frozen=True)
class FeatureRows:
    """The features of a list of images, left on disk until they are asked for."""

    table: np.ndarray
    rows: np.ndarray  # for each image, its row of the table; -1 where it could not be read
    failures: dict[int, ImageError]

    def __getitem__(self, images: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.table[self.rows[list(images)]]).float()

    def pooled(self, images: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.table[self.rows[list(images)], 0]).float()

    def complete(self) -> "FeatureRows":
        """Itself, or the first failure."""
        for error in self.failures.values():
            raise error
        return self


class Encoders:
    def __init__(self, images: Source, words: Source, device: torch.device) -> None:
        self.images, self.words, self.device = images, words, device
        precision = "bfloat16" if uses_bfloat16(device) else "float32"
        self._features = RowCache(f"images-{images.fingerprint}-{precision}")
        self._meanings = RowCache(f"words-{words.fingerprint}-{precision}")

    @classmethod
    def named(cls, name: str | None, device: torch.device) -> "Encoders":
        """A timm model has no text tower, so its words take their meanings from the default encoder's."""
        images = Source.find(name or DEFAULT_ENCODER)
        return cls(images, images if images.family == "siglip" else Source.find(DEFAULT_ENCODER), device)

    @property
    def aligned(self) -> bool:
        return self.images == self.words

    def features(self, images: Sequence[ImageLike], progress: bool = False) -> FeatureRows:
        failures: dict[int, ImageError] = {}
        keys: dict[int, str] = {}
        originals = self._features.find(image.original_digest for image in images if isinstance(image, StoredImage))
        for i, image in enumerate(images):
            try:
                # A stored copy stands for its original while that one's features last.
                original = image.original_digest if isinstance(image, StoredImage) else ""
                keys[i] = original if original in originals else image_digest(image)
            except ImageError as error:
                failures[i] = error
        rows = self._features.find(keys.values())
        missing = [i for i, key in keys.items() if key not in rows]
        for chunk in _chunks(missing, _IMAGE_BATCH, "Encoding images", progress):
            loaded = {}
            for i in chunk:
                try:
                    if keys[i] not in rows:
                        loaded[keys[i]] = load_image(images[i])
                except ImageError as error:
                    failures[i] = error
            if loaded:
                with torch.inference_mode(), fast_precision(self.device):
                    rows |= self._features.add(list(loaded), self._image_tower(list(loaded.values())).numpy())
        table = self._features.mapped() if rows else np.zeros((0, 1, 1), np.float16)
        return FeatureRows(table, np.array([rows.get(keys.get(i, ""), -1) for i in range(len(images))]), failures)

    def encoded_words(self, words: Sequence[str]) -> set[str]:
        return set(self._meanings.find(words))

    def meanings(self, words: Sequence[str], progress: bool = False) -> Tensor:
        """Unit vectors, (words, meaning width), for at least one word."""
        rows = self._meanings.find(words)
        missing = [word for word in dict.fromkeys(words) if word not in rows]
        for chunk in _chunks(missing, _WORD_BATCH, "Encoding words", progress):
            with torch.inference_mode(), fast_precision(self.device):
                rows |= self._meanings.add(chunk, self._text_tower(chunk).cpu().numpy())
        return torch.from_numpy(self._meanings.mapped()[[rows[word] for word in words]]).float()

    @cached_property
    def _image_tower(self) -> towers.ImageTower:
        load = towers.siglip_image_tower if self.images.family == "siglip" else towers.timm_image_tower
        return _shared(load, self.images, self.device)

    @cached_property
    def _text_tower(self) -> towers.TextTower:
        return _shared(towers.siglip_text_tower, self.words, self.device)


def _shared(load: Callable[[Path, torch.device], Callable], source: Source, device: torch.device) -> Callable:
    """Towers are frozen, so all the models in a process can use one copy."""
    with _loading:
        tower = _towers.get((load, source, device)) or load(source.folder(), device)
        return _towers.setdefault((load, source, device), tower)


def _chunks(items: list, size: int, description: str, progress: bool) -> Iterator[list]:
    if not items:
        return
    with Bar(description, len(items), progress and len(items) > size) as bar:
        for start in range(0, len(items), size):
            yield items[start : start + size]
            bar.update(len(items[start : start + size]))
