"""Records from a caption file, made ready to fit on: split, tokenized, and with their images' features."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from pyro_kacap.data import Record
from pyro_kacap.decoding.examples import Example, features_of
from pyro_kacap.encoders.encoders import Encoders
from pyro_kacap.errors import DataError, KeywordError
from pyro_kacap.learning.distributed import ALONE, ProcessGroup
from pyro_kacap.progress import Bar
from pyro_kacap.text import parse_keywords
from pyro_kacap.text.tokens import training_tokens

logger = logging.getLogger(__name__)

_MOST_VALIDATION_IMAGES = 500
_MOST_SUMMARISED = 8_000  # images that set the features' scale and the router
_EACH = 32  # images that a process encodes between two exchanges


@dataclass(frozen=True)
class Corpus:
    training: list[Example]
    validation: list[Example]  # empty if there are too few images to spare any

    @classmethod
    def of(
        cls, records: Sequence[Record], encoders: Encoders, seed: int, progress: bool, group: ProcessGroup = ALONE
    ) -> "Corpus":
        training, validation = _split([record for record in records if (record.caption or "").strip()], seed)
        images = list(dict.fromkeys(record.image for record in training + validation))
        if group.size > 1:
            _share_features(encoders, images, group, progress)
        features = encoders.features(images, progress)
        for error in features.failures.values():
            logger.warning("Left out: %s", error)
        rows = {image: features.on_disk(i) for i, image in enumerate(images) if i not in features.failures}

        def examples(part: list[Record]) -> list[Example]:
            readable = [record for record in part if record.image in rows]
            tokens = training_tokens(record.caption for record in readable)
            return [Example(rows[r.image], t, _keywords(r)) for r, t in zip(readable, tokens, strict=True)]

        corpus = cls(examples(training), examples(validation))
        if not corpus.training:
            raise DataError("There is no readable image with a caption to train on; check the captions and splits.")
        return corpus


def one_for_each_image(examples: Sequence[Example]) -> list[Example]:
    return list({id(example.features): example for example in examples}.values())


def spread_of_features(examples: Sequence[Example]) -> Tensor:
    distinct = one_for_each_image(examples)
    return features_of(distinct[:: len(distinct) // _MOST_SUMMARISED + 1])


def _share_features(encoders: Encoders, images: Sequence[Path], group: ProcessGroup, progress: bool) -> None:
    """The processes share out the encoding. Each ends with every image in its own machine's cache."""
    group.agree((encoders.images.fingerprint, encoders.precision), "encoder, or the same KACAP_PRECISION")
    group.agree(len(images), "images")
    wanted = sorted(set().union(*group.gather(encoders.uncached(images))))
    with Bar("Encoding images", len(wanted), progress and bool(wanted)) as bar:
        for start in range(0, len(wanted), _EACH * group.size):
            chunk = [images[i] for i in wanted[start : start + _EACH * group.size]]
            for rows in group.gather(encoders.rows_by_digest(group.part(chunk))):
                encoders.adopt(rows)
            bar.update(len(chunk))


def _keywords(record: Record) -> tuple[str, ...]:
    try:
        return parse_keywords(record.keywords) if record.keywords else ()
    except KeywordError as error:
        logger.warning("The keywords of %s are ignored: %s", record.image, error)
        return ()


def _split(records: list[Record], seed: int) -> tuple[list[Record], list[Record]]:
    """The file's own splits where it has them. Without validation images, a tenth of the images is held out."""
    training = [record for record in records if record.split == "train"]
    unmarked = [record for record in records if record.split is None]
    if training and unmarked:
        logger.warning("%d captions belong to no split and are left out.", len(unmarked))
    training = training or unmarked
    validation = [record for record in records if record.split == "val"]
    images = list(dict.fromkeys(record.image for record in validation or training))
    count = min(_MOST_VALIDATION_IMAGES, len(images) if validation else len(images) // 10 * (len(images) >= 30))
    held_out = set(random.Random(seed).sample(images, count))
    if validation:
        return training, [record for record in validation if record.image in held_out]
    return [r for r in training if r.image not in held_out], [r for r in training if r.image in held_out]
