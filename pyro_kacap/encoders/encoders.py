"""Features and meanings on demand. A tower is loaded only when the cache lacks something."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyro_kacap.data import ImageLike, StoredImage, load_image
from pyro_kacap.data.images import reading_key
from pyro_kacap.encoders import towers
from pyro_kacap.encoders.backbones.family import family_named
from pyro_kacap.encoders.backbones.language_model import LanguageModel
from pyro_kacap.encoders.cache import RowCache, as_stored
from pyro_kacap.encoders.devices import image_precision, uses_bfloat16
from pyro_kacap.encoders.sources import Source
from pyro_kacap.encoders.workers import side_by_side
from pyro_kacap.errors import ImageError
from pyro_kacap.progress import Bar
from pyro_kacap.settings import DEFAULT_ENCODER

_IMAGE_BATCH, _WORD_BATCH = 8, 16
_DECODED_SIDE = 1.5  # a JPEG is decoded at no less than this many times the network's size

Tower = TypeVar("Tower")
_towers: WeakValueDictionary[tuple, Any] = WeakValueDictionary()
_loading = threading.RLock()


@dataclass(frozen=True)
class FeatureRows:
    """The features of a list of images, left on disk until they are asked for."""

    table: np.ndarray
    rows: np.ndarray  # for each image, its row of the table; -1 where it could not be read
    failures: dict[int, ImageError]

    def __getitem__(self, images: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.table[self.rows[list(images)]]).float()

    def on_disk(self, image: int) -> np.ndarray:
        return self.table[self.rows[image]]

    def complete(self) -> "FeatureRows":
        """Itself, or the first failure."""
        for error in self.failures.values():
            raise error
        return self


class Encoders:
    def __init__(self, images: Source, words: Source, device: torch.device, precision: str | None = None) -> None:
        self.images, self.words, self.device = images, words, device
        self.precision = image_precision(images.family, device, precision)
        # A backbone has no pooled vector that tells kinds of image apart, so SigLIP's goes before its tokens.
        self.fingerprint = images.fingerprint + words.fingerprint * images.is_backbone
        self._features = RowCache(f"images-{self.fingerprint}-{self.precision}")
        # The small decoders store their words' meanings, and so get exact ones. The pretrained one only compares them.
        self._text_precision = self.precision if images.is_backbone else None
        self._text_in_bfloat16 = uses_bfloat16(device) and self.precision != "float32" and not self._text_precision
        kind = f"fast-{self.precision}" if self._text_precision else "bfloat16" if self._text_in_bfloat16 else "float32"
        self._meanings = RowCache(f"words-{words.fingerprint}-{kind}")

    @classmethod
    def named(cls, name: str | None, device: torch.device, precision: str | None = None) -> "Encoders":
        """Only SigLIP has a text tower, so other encoders' words take their meanings from the default encoder's."""
        images = Source.find(name or DEFAULT_ENCODER)
        return cls(images, images if images.family == "siglip" else Source.find(DEFAULT_ENCODER), device, precision)

    @property
    def aligned(self) -> bool:
        return self.images == self.words

    @property
    def compares_words(self) -> bool:
        """Whether an image's pooled feature begins with a vector in the space of the words' meanings."""
        return self.aligned or self.images.is_backbone

    def features(self, images: Sequence[ImageLike], progress: bool = False, passing: bool = False) -> FeatureRows:
        """``passing`` is for a few images that may not be needed again. They are not added to a cache that is full."""
        keys, failures = self._keys(images)
        rows, unkept = self._features.find(keys.values()), dict[str, np.ndarray]()
        if missing := {key: images[i] for i, key in keys.items() if key not in rows}:
            keep = not (passing and self._features.is_full())
            for new, values in self._encode(missing, progress):
                if keep:
                    rows |= self._features.add(new, values)
                else:
                    unkept |= zip(new, as_stored(values), strict=True)
        table = np.asarray(self._features.mapped()) if rows else np.zeros((0, 1, 1), np.float16)
        if unkept:
            unkept |= {key: table[row] for key, row in rows.items()}
            table, rows = np.stack([*unkept.values()]), {key: row for row, key in enumerate(unkept)}
        failures |= {i: self._failure(images[i]) for i, key in keys.items() if key not in rows}
        return FeatureRows(table, np.array([rows.get(keys.get(i, ""), -1) for i in range(len(images))]), failures)

    @contextmanager
    def borrowing_image_tower(self) -> Iterator[None]:
        """If it is loaded only for this, it is let go afterwards, so that training has its memory."""
        borrowed = "_image_tower" not in vars(self)
        yield
        if borrowed:
            vars(self).pop("_image_tower", None)

    def uncached(self, images: Sequence[ImageLike]) -> set[int]:
        keys, _ = self._keys(images)
        rows = self._features.find(keys.values())
        return {i for i, key in keys.items() if key not in rows}

    def pooled(self, images: Sequence[ImageLike], width: int) -> Tensor:
        """The first token of each one's features. SigLIP alone reads a new image, which is quick."""
        new, found = self.uncached(images), torch.zeros(len(images), width)
        for encoders, rows in ((self._siglip, sorted(new)), (self, [i for i in range(len(images)) if i not in new])):
            if rows:
                features = encoders.features([images[i] for i in rows]).complete()
                found[rows, : features.table.shape[-1]] = torch.from_numpy(features.table[features.rows, 0]).float()
        return found

    def pooled_rows(self, images: Sequence[ImageLike], cache: RowCache) -> list[int | ImageError]:
        """Each one's row in a ``cache`` of SigLIP's unit vectors. SigLIP alone reads a new image, which is quick."""
        keys, failures = self._keys(images)
        rows = cache.find(keys.values())

        def add(new: list[str], features: np.ndarray) -> None:
            pooled = torch.from_numpy(features[:, 0, : self.meaning_width]).float()
            rows.update(cache.add(new, F.normalize(pooled, dim=-1).numpy()))

        if self.compares_words and (seen := self._features.find({*keys.values()} - rows.keys())):
            add([*seen], self._features.mapped()[[*seen.values()], :1])
        if missing := {key: images[i] for i, key in keys.items() if key not in rows}:
            for new, features in self._siglip._encode(missing, False):
                add(new, features)
        failures |= {i: self._siglip._failure(images[i]) for i, key in keys.items() if key not in rows}
        return [failures.get(i) or rows[keys[i]] for i in range(len(images))]

    @cached_property
    def meaning_width(self) -> int:
        return self.meanings(["picture"]).shape[1]

    def rows_by_digest(self, images: Sequence[ImageLike]) -> dict[str, np.ndarray]:
        """The readable images' features, for another machine to ``adopt``."""
        features, (keys, _) = self.features(images), self._keys(images)
        return {
            key: np.array(features.table[features.rows[i]]) for i, key in keys.items() if i not in features.failures
        }

    def adopt(self, rows: dict[str, np.ndarray]) -> None:
        if new := sorted(rows.keys() - self._features.find(rows).keys()):
            self._features.add(new, np.stack([rows[key] for key in new]))

    def encoded_words(self, words: Sequence[str]) -> set[str]:
        return set(self._meanings.find(words))

    def meanings(self, words: Sequence[str], progress: bool = False) -> Tensor:
        """Unit vectors, (words, meaning width), for at least one word."""
        rows = self._meanings.find(words)
        missing = [word for word in dict.fromkeys(words) if word not in rows]
        for chunk in _chunks(missing, _WORD_BATCH, "Encoding words", progress):
            rows |= self._meanings.add(chunk, self.sentences(chunk).numpy())
        return torch.from_numpy(self._meanings.mapped()[[rows[word] for word in words]]).float()

    def sentences(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors in the space of SigLIP's pooled features. Sentences seldom recur, so they are not cached."""
        tower = self._text_tower

        def encode(chunk: list[str]) -> Tensor:
            with torch.inference_mode(), torch.autocast("cpu", enabled=self._text_in_bfloat16):
                return tower(chunk).cpu()

        return torch.cat([*side_by_side(encode, [*_chunks([*texts], _WORD_BATCH, "", False)])])

    def _keys(self, images: Sequence[ImageLike]) -> tuple[dict[int, str], dict[int, ImageError]]:
        keys, failures = {}, {}
        originals = self._features.find(image.reading for image in images if isinstance(image, StoredImage))
        for i, image in enumerate(images):
            try:
                # A stored copy stands for its original while that one's features last.
                original = image.reading if isinstance(image, StoredImage) else ""
                keys[i] = original if original in originals else reading_key(image)
            except ImageError as error:
                failures[i] = error
        return keys, failures

    def _encode(self, images: dict[str, ImageLike], progress: bool) -> Iterator[tuple[list[str], np.ndarray]]:
        """Batches of keys with their features, without the images that cannot be read."""
        tower, at_once = self._image_tower, 1 if self.device.type == "cpu" else _IMAGE_BATCH
        rounded = self.precision == "bfloat16" and self.images.family == "timm"  # the others see to it themselves

        def encode(keys: list[str]) -> dict[str, np.ndarray]:
            pixels = {key: found for key in keys if isinstance(found := self._prepared(images[key]), Tensor)}
            if not pixels:
                return {}
            with torch.inference_mode(), torch.autocast("cpu", enabled=rounded):
                return dict(zip(pixels, tower.encode(torch.stack([*pixels.values()])).numpy(), strict=True))

        with closing(side_by_side(encode, [*_chunks([*images], at_once, "", False)])) as encoded:
            for keys in _chunks(list(images), _IMAGE_BATCH, "Encoding images", progress):
                if rows := dict(item for part in islice(encoded, -(-len(keys) // at_once)) for item in part.items()):
                    yield [*rows], np.stack([*rows.values()])

    def _prepared(self, image: ImageLike) -> Tensor | ImageError:
        tower = self._image_tower
        try:
            return tower.prepare(load_image(image, round(_DECODED_SIDE * tower.side)))
        except ImageError as error:
            return error

    def _failure(self, image: ImageLike) -> ImageError:
        """It is read again, because copies of one bad file share a key and each needs an error with its own name."""
        error = self._prepared(image)
        return error if isinstance(error, ImageError) else ImageError(f"{image} changed; try again.")

    def __deepcopy__(self, memo: dict) -> "Encoders":
        return self  # nothing here is ever changed

    @cached_property
    def language_model(self) -> LanguageModel:
        return _shared(LanguageModel, self.images, self.images.family, self.device, self.precision)

    @cached_property
    def _siglip(self) -> "Encoders":
        return self if self.aligned else Encoders(self.words, self.words, self.device, self.precision)

    @cached_property
    def _image_tower(self) -> towers.ImageTower:
        if self.images.family == "siglip":
            return _shared(towers.siglip_image_tower, self.images, self.device, self.precision)
        if self.images.is_backbone:
            return _shared(_backbone_tower, self.images, self.images.family, self.words, self.device, self.precision)
        return _shared(towers.timm_image_tower, self.images, self.device)

    @cached_property
    def _text_tower(self) -> towers.TextTower:
        return _shared(towers.siglip_text_tower, self.words, self.device, self._text_precision or "float32")


def _shared(load: Callable[..., Tower], source: Source, *options: object) -> Tower:
    """Towers are frozen, so all the models in a process can use one copy."""
    with _loading:
        tower = _towers.get((load, source, options)) or load(source.folder(), *options)
        return _towers.setdefault((load, source, options), tower)


def _backbone_tower(
    folder: Path, family: str, siglip: Source, device: torch.device, precision: str
) -> towers.ImageTower:
    pooling = _shared(towers.siglip_image_tower, siglip, device, precision)
    return towers.joined(pooling, family_named(family).image_tower(folder, device, precision))


def _chunks(items: list, size: int, description: str, progress: bool) -> Iterator[list]:
    if not items:
        return
    with Bar(description, len(items), progress and len(items) > size) as bar:
        for start in range(0, len(items), size):
            yield items[start : start + size]
            bar.update(len(items[start : start + size]))
